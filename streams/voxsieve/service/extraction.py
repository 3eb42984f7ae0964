"""Runs the collection's model on audio: in a process pool, or one tracked batch at a time for a worker."""

import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from voxsieve.schema.base import Notice
from voxsieve.schema.voices import Voice
from voxsieve.service.poison import PoisonMessageTracker
from voxsieve.service.tracing import trace_stage
from voxsieve.state.collection import Collection
from voxsieve_engine.audio.decode import Audio
from voxsieve_engine.audio.warnings import AudioWarning
from voxsieve_engine.common.errors import AudioError
from voxsieve_engine.common.parallel import map_in_parallel
from voxsieve_engine.diarization.diarizer import MAX_HOURS, Diarization, diarize
from voxsieve_engine.diarization.segmentation import load_segmentation_model
from voxsieve_engine.diarization.separation import DiarizerUse, extract_voices, sum_seconds
from voxsieve_engine.extraction.batch import Extraction
from voxsieve_engine.extraction.parallel import extract_batches
from voxsieve_engine.extraction.segments import SegmentReader, split_batches
from voxsieve_engine.models.model import Model


class Observer:
    """Receives the service's measurements. This base class only adds stages to the current trace."""

    def time_stage(self, stage: str) -> AbstractContextManager[object]:
        return trace_stage(stage)

    def count_audio(self, seconds: float) -> None:
        """Also a sign of progress during a long recording."""


class AudioExtractor:
    def __init__(
        self, collection: Collection, jobs: int, observer: Observer, tracker: PoisonMessageTracker | None
    ) -> None:
        self._collection, self._jobs, self._observer, self._tracker = collection, jobs, observer, tracker

    def iter_batches(
        self, audios: Sequence[Audio], *, kernel: bool, use: DiarizerUse, hashes: bool = True
    ) -> Iterator[list[Extraction]]:
        extract = partial(extract_voices, use=use, hashes=hashes)
        if self._tracker:
            return iter([self._extract_tracked(self._tracker, audios, partial(extract, kernel=kernel))])
        return extract_batches(self._collection.model, audios, kernel=kernel, jobs=self._jobs, extract=extract)

    def extract_recordings(self, audios: Sequence[Audio], *, kernel: bool, use: DiarizerUse) -> list[Extraction]:
        return [extraction for batch in self.iter_batches(audios, kernel=kernel, use=use) for extraction in batch]

    def iter_diarizations(
        self, audios: Sequence[Audio], tags: Sequence[bytes], on_progress: Callable[[int], object]
    ) -> Iterator[Diarization | AudioError]:
        """`tags` identify the audios across restarts. `on_progress` receives seconds of audio."""
        model = self._collection.model
        if audios:
            load_segmentation_model()  # If it is unavailable, the batch fails once.
        if self._jobs > 1 and len(audios) > 1:
            model.extractor.warm_up()  # The pool then shares one loaded model.
            # A task is one recording, or a job's share of the consecutive time ranges of one file.
            tasks = [
                task
                for ranges in split_batches(audios, 1)
                for task in itertools.batched(ranges, math.ceil(len(ranges) / self._jobs), strict=False)
            ]
            yield from itertools.chain.from_iterable(map_in_parallel(partial(_diarize_all, model), tasks, self._jobs))
            return

        def report_progress(seconds: float) -> None:
            self._observer.count_audio(seconds)
            on_progress(round(seconds))

        reader = SegmentReader()
        for audio, tag in zip(audios, tags, strict=True):
            result: Diarization | AudioError
            try:
                with self._tracker.track_tags([tag]) if self._tracker else nullcontext():  # noqa: SIM117
                    with self._observer.time_stage("extract"):
                        result = _diarize_or_fail(model, report_progress, audio, reader)
            except AudioError as error:
                result = error
            yield result

    def _extract_tracked(
        self, tracker: PoisonMessageTracker, audios: Sequence[Audio], extract: Callable[..., list[Extraction]]
    ) -> list[Extraction]:
        tags = [_compute_tag(audio) for audio in audios]
        if len(audios) > 1 and any(tag in tracker.crash_counts for tag in tags):
            return [self._extract_tracked(tracker, [audio], extract)[0] for audio in audios]
        try:
            with tracker.track_tags(tags), self._observer.time_stage("extract"):
                extractions = extract(
                    self._collection.model, audios, on_progress=lambda _: self._observer.count_audio(0)
                )
        except AudioError as error:
            return [Extraction.from_error(error) for _ in audios]
        self._observer.count_audio(sum(extraction.audio_seconds for extraction in extractions))
        return extractions


def convert_warnings(warnings: Iterable[AudioWarning]) -> list[Notice]:
    return [Notice(code=item.code, message=item.message, start=item.start, end=item.end) for item in warnings]


def describe_voices(extraction: Extraction) -> list[Voice]:
    """One for each voiceprint. `seconds` is the length of its turns or, without those, of its speech."""
    if not extraction.voices:
        pairs = zip(extraction.channels, extraction.voiceprints.seconds.tolist(), strict=True)
        return [Voice(channel=channel, seconds=round(seconds, 2)) for channel, seconds in pairs]
    return [
        build_voice(voice.number, channel, voice.turns)
        for channel, voice in zip(extraction.channels, extraction.voices, strict=True)
    ]


def build_voice(number: int, channel: int, turns: list[tuple[float, float]]) -> Voice:
    return Voice(voice=number, channel=channel, seconds=round(sum_seconds(turns), 2), turns=turns)


def _compute_tag(audio: Audio) -> bytes:
    """From the content, since a download's path is not the same after a restart."""
    return b"%d" % zlib.crc32(audio.data) if isinstance(audio.data, bytes) else audio.hash_content().sha256.encode()


def _diarize_all(model: Model, audios: Sequence[Audio]) -> list[Diarization | AudioError]:
    reader = SegmentReader()
    return [_diarize_or_fail(model, float, audio, reader) for audio in audios]


def _diarize_or_fail(
    model: Model, on_progress: Callable[[float], object], audio: Audio, reader: SegmentReader
) -> Diarization | AudioError:
    try:
        return diarize(model, replace(audio, max_hours=MAX_HOURS), on_progress, reader)
    except AudioError as error:
        return error.with_traceback(None)
