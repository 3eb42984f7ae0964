"""Extraction that runs the diarizer only on the recordings that need it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from voxsieve_engine.audio.decode import Audio
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.errors import AudioError, ModelError, SeveralVoicesError
from voxsieve_engine.diarization.diarizer import Diarization, diarize
from voxsieve_engine.diarization.segmentation import load_segmentation_model
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.extraction.batch import Extraction, Spans, VoiceTimes, extract_recordings
from voxsieve_engine.extraction.segment_vectors import get_clustering_model
from voxsieve_engine.extraction.spans import Selection, extract_spans
from voxsieve_engine.models.model import Model

# `if_mixed`, for a search: a channel seems to hold several voices. `if_several` and `always` are for selecting one
# voice, and the first also applies where the channels hold different voices.
DiarizerUse = Literal["never", "if_mixed", "if_several", "always"]

_MAX_ANNOUNCEMENT_SHARE = 1 / 3


def extract_voices(
    model: Model,
    audios: Sequence[Audio],
    *,
    kernel: bool,
    use: DiarizerUse,
    hashes: bool = True,
    on_progress: Callable[[float], object] = float,
) -> list[Extraction]:
    """`extract_recordings`, with a voiceprint for each voice where it runs the diarizer, which calls `on_progress`."""
    extractions = extract_recordings(model, audios, kernel=kernel, check_voices=use != "never", hashes=hashes)
    return [
        _separate_voices(model, audio, extraction, kernel, use, on_progress)
        if _needs_diarizer(extraction, use)
        else extraction
        for audio, extraction in zip(audios, extractions, strict=True)
    ]


def list_voice_times(diarization: Diarization) -> tuple[VoiceTimes, ...]:
    return tuple(
        VoiceTimes(number, round_spans(voice.turns), round_spans(voice.exclusive_turns))
        for number, voice in enumerate(diarization.voices, 1)
    )


def sum_seconds(spans: Spans) -> float:
    return sum(end - start for start, end in spans)


def _needs_diarizer(extraction: Extraction, use: DiarizerUse) -> bool:
    has_several_channels = use == "if_several" and len(extraction.channels) > 1
    return not extraction.error and (use == "always" or extraction.is_mixed or has_several_channels)


def _separate_voices(
    model: Model,
    audio: Audio,
    whole: Extraction,
    kernel: bool,
    use: DiarizerUse,
    on_progress: Callable[[float], object],
) -> Extraction:
    try:
        load_segmentation_model()
    except ModelError as error:
        if not whole.is_mixed:
            return replace(whole, diarizer_error=str(error))
        return _reject_extraction(
            whole,
            SeveralVoicesError(
                f"it seems to hold several voices, and separating them needs the diarizer: {error}. "
                "If it is one voice, pass --one-voice (the option one_voice)"
            ),
        )
    try:
        diarization = diarize(model, audio, on_progress, voiceprint_model=get_clustering_model(model))
        channels, voices = [voice.channel for voice in diarization.voices], list_voice_times(diarization)
        if not channels:
            return replace(whole, diarizer_error="the diarizer found no speech")
        if channels == whole.channels:
            return replace(whole, voices=tuple(voice._replace(spans=None) for voice in voices))
        if use != "if_mixed":
            voices = _omit_announcements(channels, voices)
        voiceprints = _extract_voiceprints(model, audio, channels, voices, kernel)
    except AudioError as error:
        return _reject_extraction(whole, error)
    return replace(whole, voiceprints=voiceprints, channels=channels, voices=voices)


def _omit_announcements(channels: list[int], voices: tuple[VoiceTimes, ...]) -> tuple[VoiceTimes, ...]:
    """Leave out the turn that opens a shared channel, where its voice has enough other speech.

    A prompt is too short to be told from a similar caller, whose voiceprint would then match every call's prompt.
    """
    results = list(voices)
    for row in {channels.index(channel) for channel in channels if channels.count(channel) > 1}:
        first_turn, spans = voices[row].turns[0], voices[row].spans or []
        later_spans = [span for span in spans if span[0] >= first_turn[1]]
        if sum_seconds(later_spans) >= (1 - _MAX_ANNOUNCEMENT_SHARE) * sum_seconds(spans):
            results[row] = voices[row]._replace(spans=later_spans, omitted_turn=first_turn)
    return tuple(results)


def _extract_voiceprints(
    model: Model, audio: Audio, channels: list[int], voices: Sequence[VoiceTimes], kernel: bool
) -> Voiceprints:
    """Features are normalised over 3 s, so the diarizer's statistics carry traces of the neighbouring turns."""
    selections = [Selection(channel, voice.spans or []) for channel, voice in zip(channels, voices, strict=True)]
    whole_audio = replace(audio, start=0.0, end=None)
    extractions = extract_spans(model, whole_audio, selections, kernel=kernel, min_seconds=0.01)
    if error := next((extraction.error for extraction in extractions if extraction.error), None):
        raise error
    return Voiceprints.concatenate([extraction.voiceprints for extraction in extractions])


def _reject_extraction(whole: Extraction, error: AudioError) -> Extraction:
    return replace(Extraction.from_error(error, whole.audio_seconds), warnings=whole.warnings)


def round_spans(spans: Array) -> Spans:
    return [(round(start, 2), round(end, 2)) for start, end in spans.tolist()]
