"""From recordings to voiceprints."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from voxsieve_engine.audio.decode import Audio
from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.audio.warnings import AudioWarning, WarningLog
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.errors import AudioError, TooLittleSpeechError
from voxsieve_engine.common.threads import limit_blas_threads
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.extraction.segment_vectors import get_clustering_model
from voxsieve_engine.extraction.segmenting import accumulate_segments
from voxsieve_engine.extraction.segments import SegmentReader, get_reading_order
from voxsieve_engine.extraction.streaming import (
    MIN_SPEECH_SECONDS,
    StreamingExtractor,
    SufficientStatistics,
    accumulate_block,
    compute_voiceprints,
)
from voxsieve_engine.extraction.voices import find_voices, prepare_channels
from voxsieve_engine.models.model import Model

_VOICE_CHECK_RECORDINGS = 8  # They share a matrix product, and their segments are in memory until then.

Spans = list[tuple[float, float]]  # Start and end, in seconds from the file's start.


class VoiceTimes(NamedTuple):
    number: int  # Counted from 1 over all channels.
    turns: Spans
    spans: Spans | None  # What the voiceprint comes from. None is the whole channel.
    omitted_turn: tuple[float, float] | None = None  # The first of `turns`, if it was left out of `spans`.


@dataclass(frozen=True)
class Extraction:
    """The result for one recording: a voiceprint for each non-duplicate channel with speech, or an error.

    Once its voices are separated, there is a voiceprint and an item of `channels` for each of `voices`.
    """

    voiceprints: Voiceprints
    channels: list[int]  # Counted from 1.
    audio_seconds: float = 0.0
    digest: int = 0
    error: AudioError | None = None
    sha256: str = ""  # Of the file, if there was one.
    warnings: tuple[AudioWarning, ...] = ()
    is_mixed: bool = False  # `check_voices` found several voices on one channel.
    voices: tuple[VoiceTimes, ...] = ()
    diarizer_error: str | None = None  # Why there are no `voices`, although they were requested.

    @classmethod
    def from_error(cls, error: AudioError, audio_seconds: float = 0.0) -> Extraction:
        return cls(
            Voiceprints.from_embeddings(np.empty((0, 0), "f"), 0), [], audio_seconds, error=error.with_traceback(None)
        )

    @property
    def single_speaker_error(self) -> AudioError | None:
        """The error if this result is not exactly one voiceprint."""
        if len(self.channels) <= 1:
            return self.error
        listed = " and ".join(map(str, self.channels))
        return AudioError(f"channels {listed} hold different voices; choose one with --channel or a channel column")


@dataclass(frozen=True)
class _RecordingStatistics:
    by_channel: dict[int, SufficientStatistics]
    seconds: float
    digest: int
    sha256: str
    is_mixed: bool = False


def extract_recordings(
    model: Model, audios: Sequence[Audio], *, kernel: bool = False, check_voices: bool = False, hashes: bool = True
) -> list[Extraction]:
    """With `kernel`, also compute the utterance kernel's statistics, which enrolment and its indexes need.

    Without `hashes`, the results have no `digest` or `sha256`, so they cannot be stored.
    """
    with limit_blas_threads(1):
        warning_logs = [WarningLog() for _ in audios]
        reader = SegmentReader()
        by_index: dict[int, _RecordingStatistics | Extraction] = {}
        for indexes in itertools.batched(get_reading_order(audios), _VOICE_CHECK_RECORDINGS, strict=False):
            group = [
                _accumulate_recording(model, audios[index], kernel, reader, warning_logs[index], check_voices, hashes)
                for index in indexes
            ]
            by_index.update(zip(indexes, _check_voices(model, group) if check_voices else group, strict=True))
        results = [by_index[index] for index in range(len(audios))]
        statistics = [
            item
            for result in results
            if isinstance(result, _RecordingStatistics)
            for item in result.by_channel.values()
        ]
        voiceprints = compute_voiceprints(model, statistics, kernel=kernel)
    extractions, start = [], 0
    for result, warning_log in zip(results, warning_logs, strict=True):
        if isinstance(result, _RecordingStatistics):
            rows, start = slice(start, start + len(result.by_channel)), start + len(result.by_channel)
            result = Extraction(
                voiceprints[rows],
                list(result.by_channel),
                result.seconds,
                result.digest,
                sha256=result.sha256,
                is_mixed=result.is_mixed,
            )
        extractions.append(replace(result, warnings=warning_log.get_warnings()))
    return extractions


def _accumulate_recording(
    model: Model,
    audio: Audio,
    kernel: bool,
    reader: SegmentReader,
    warning_log: WarningLog | None = None,
    check_voices: bool = False,
    hashes: bool = False,
) -> _RecordingStatistics | Extraction:
    extractor, sample_count = None, 0
    accumulate = (
        partial(accumulate_segments, segment_model=get_clustering_model(model)) if check_voices else accumulate_block
    )
    try:
        for samples in reader.decode(audio, warning_log):
            extractor = extractor or StreamingExtractor(model, samples.shape[1], kernel=kernel, accumulate=accumulate)
            extractor.feed(samples)
            sample_count += len(samples)
        by_channel = extractor.compute_channel_statistics() if extractor else {0: SufficientStatistics()}
        if not (longest := max(by_channel.values(), key=lambda item: item.audible_frame_count)).has_enough_speech:
            raise build_too_little_speech_error(longest)
        by_number = {audio.channel or channel + 1: item for channel, item in by_channel.items()}
        content = reader.hash_content(audio) if hashes else None
        digest, sha256 = (content.compute_digest(audio.channel), content.sha256) if content else (0, "")
        return _RecordingStatistics(by_number, sample_count / RATE, digest, sha256)
    except AudioError as error:
        return Extraction.from_error(error, sample_count / RATE)
    except OSError as error:
        return Extraction.from_error(AudioError(f"cannot read the file: {error.strerror}"))


def _check_voices(
    model: Model, results: list[_RecordingStatistics | Extraction]
) -> list[_RecordingStatistics | Extraction]:
    """Set `is_mixed`, and release the segments."""

    def check_recording(result: _RecordingStatistics) -> _RecordingStatistics:
        is_mixed = any(find_voices(model, item) for item in result.by_channel.values())
        by_channel = {channel: replace(item, segments=()) for channel, item in result.by_channel.items()}
        return replace(result, by_channel=by_channel, is_mixed=is_mixed)

    usable = [result for result in results if isinstance(result, _RecordingStatistics)]
    prepare_channels(model, (item for result in usable for item in result.by_channel.values()))
    return [check_recording(result) if isinstance(result, _RecordingStatistics) else result for result in results]


def extract_kernel_frames(model: Model, audio: Audio) -> Array:
    """The voiced frames of a recording of one voice, for the baseline that scores frames."""
    result = _accumulate_recording(model, audio, kernel=True, reader=SegmentReader())
    if isinstance(result, Extraction):
        raise result.error or AudioError()
    (statistics,) = result.by_channel.values()
    return np.concatenate(statistics.kernel_frames)


def build_too_little_speech_error(statistics: SufficientStatistics) -> TooLittleSpeechError:
    description = f"only {statistics.seconds:.2f} s of speech" if statistics.audible_frame_count else "no speech"
    error = TooLittleSpeechError(f"found {description}, and a voiceprint needs at least {MIN_SPEECH_SECONDS} s")
    error.speech_seconds = statistics.seconds
    return error
