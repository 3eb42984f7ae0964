"""Groups a channel's segments into voices, without the diarizer's downloaded model.

It decides whether a file needs the diarizer, and it separates the voices of a live call. Most recordings of one voice
fail a cheap test for a split, and are never clustered.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.extraction.clusters import Clusterer, Clusters, estimate_weight_factors
from voxsieve_engine.extraction.segment_vectors import fill_segment_moments, get_clustering_model, get_speaker_variances
from voxsieve_engine.extraction.segmenting import merge_segments
from voxsieve_engine.extraction.similarity import compute_normalized_llrs
from voxsieve_engine.extraction.streaming import Segment, SufficientStatistics, select_band
from voxsieve_engine.features.spectrum import FRAMES_PER_SECOND
from voxsieve_engine.models.model import Model
from voxsieve_engine.scoring.scorer import Scorer

_MIN_SEGMENTS = 4
_MIN_VOICE_SECONDS = 1.5
_MAX_SPLIT_LLR = 2.0
# Two voices need a calibrated log-likelihood ratio below this offset, plus this gain times the shorter one's seconds.
_MAX_LLR_OFFSET, _MAX_LLR_GAIN = -7.0, 2.0
_MAX_LLR = 16.0  # However long they are. In simulated conversations on one channel, two speakers reached 13.
_ANNOUNCEMENT_LLR_MARGIN, _MAX_ANNOUNCEMENT_SHARE = 3.0, 0.4
_MAX_LINKED_GAP_FRAMES, _LINK = 20, 3.0
_MAX_GAP_FRAMES = 200


def prepare_channels(model: Model, channels: Iterable[SufficientStatistics]) -> None:
    """Do the first step of `find_voices` for many channels, which is several times cheaper than for each."""
    segments = (segment for item in channels if len(item.segments) >= _MIN_SEGMENTS for segment in item.segments)
    fill_segment_moments(model, segments)


def find_voices(model: Model, channel: SufficientStatistics) -> list[Segment]:
    """The voices in order of first appearance, or an empty list for one voice."""
    if len(segments := sorted(channel.segments, key=lambda segment: segment.spans[0])) < _MIN_SEGMENTS:
        return []
    prepare_channels(model := get_clustering_model(model), [channel])
    clusterer = Clusterer(model, band := select_band(model, channel))
    if not _has_split(items := _build_clusters(segments, band), band):
        return []
    statistics = [segment.statistics.get_clustering_statistics(band) for segment in segments]
    clusters = items.merge_clusters(labels := clusterer.label_segments(items, statistics))
    if np.count_nonzero(is_voice := clusters.seconds >= _MIN_VOICE_SECONDS) < 2:
        return []
    labels = clusterer.absorb_short_clusters(clusters, is_voice)[labels]
    voices = [_set_bandwidth(voice, channel) for voice in _merge_by_label(segments, labels)]
    voices = _merge_by_label(voices, _match_voiceprints(model, voices, band))
    return voices if len(voices) > 1 else []


def list_turns(voices: Sequence[Sequence[tuple[int, int]]], offset: float = 0.0) -> list[list[tuple[float, float]]]:
    """From each voice's spans in frames to its turns in seconds: consecutive spans, joined across short pauses."""
    turns: list[list[tuple[float, float]]] = [[] for _ in voices]
    previous_index, previous_stop = -1, 0
    for start, stop, index in sorted((*span, index) for index, voice in enumerate(voices) for span in voice):
        is_continued = index == previous_index and start - previous_stop <= _MAX_GAP_FRAMES
        turn_start = turns[index].pop()[0] if is_continued else offset + start / FRAMES_PER_SECOND
        turns[index].append((turn_start, offset + stop / FRAMES_PER_SECOND))
        previous_index, previous_stop = index, stop
    return turns


def _merge_by_label(segments: list[Segment], labels: Array) -> list[Segment]:
    """In the order of each label's first segment."""
    groups = (np.flatnonzero(labels == label) for label in dict.fromkeys(labels.tolist()))
    return [merge_segments([segments[row] for row in rows]) for rows in groups]


def _build_clusters(segments: list[Segment], band: int) -> Clusters:
    """Segments with no pause between them are linked, unless one is merged from several."""
    moments = np.array([segment.moments[band] for segment in segments])
    seconds = np.array([segment.statistics.seconds for segment in segments], "f")
    starts, stops = np.array([segment.spans[0] if len(segment.spans) == 1 else (np.nan,) * 2 for segment in segments]).T
    is_next = np.triu(starts - stops[:, None] <= _MAX_LINKED_GAP_FRAMES, 1)
    links = np.zeros((len(segments), len(segments), 2), "f")
    links[is_next | is_next.T, 0] = _LINK
    factor, shares = estimate_weight_factors(moments, links)
    return Clusters(moments * (factor * shares[:, None]), seconds * shares, links)


def _has_split(segments: Clusters, band: int) -> bool:
    """Whether a cut along the first principal component, or in time, gives two sides that may be different voices."""
    weights, sums = segments.moments[:, :1] + 1e-6, segments.moments[:, 1:]
    centred = (sums - weights * (sums.sum(axis=0) / weights.sum())) / np.sqrt(weights)
    component = np.linalg.eigh(centred @ centred.T)[1][:, -1] / np.sqrt(weights[:, 0])
    # The cuts in time find an announcement, which is too short to dominate the component.
    masks = np.concatenate([component <= np.sort(component)[:-1, None], np.tri(len(sums) - 1, len(sums), dtype=bool)])
    sides: Array = np.array([masks, ~masks], "f")
    llrs = compute_normalized_llrs(get_speaker_variances(band), *(sides @ segments.moments))
    return bool((llrs[(sides @ segments.seconds).min(axis=0) >= _MIN_VOICE_SECONDS] < _MAX_SPLIT_LLR).any())


def _match_voiceprints(model: Model, voices: list[Segment], band: int) -> Array:
    """Labels that give each voice to a longer one with a similar voiceprint.

    A cluster with little speech may be one emotion or sentence of a person, which voiceprints allow for better.
    """
    statistics = np.array([voice.statistics.get_clustering_statistics(band) for voice in voices])
    seconds, scorer = np.array([voice.statistics.seconds for voice in voices]), Scorer(model.backend, "plda")
    voiceprints = Voiceprints.from_embeddings(model.extractor.compute_embeddings(statistics, band), seconds, band > 0)
    terms, calibration = scorer.compute_query_terms(voiceprints), scorer.effective_calibration
    llrs = calibration.build_query_rows(*terms) @ calibration.build_speaker_rows(*terms).T
    if voices[0].spans[-1] < voices[1].spans[0] and seconds[0] < _MAX_ANNOUNCEMENT_SHARE * seconds.sum():
        llrs[0] -= _ANNOUNCEMENT_LLR_MARGIN
    labels, order = np.arange(len(voices)), np.argsort(-seconds)
    for rank, row in enumerate(order[1:].tolist(), 1):
        nearest = order[llrs[row, order[:rank]].argmax()]
        if llrs[row, nearest] >= min(_MAX_LLR_OFFSET + _MAX_LLR_GAIN * seconds[row], _MAX_LLR):
            labels[row] = labels[nearest]
    return labels


def _set_bandwidth(voice: Segment, channel: SufficientStatistics) -> Segment:
    """The last block has statistics only for the channel's band, so each voice must select that band."""
    wideband_frame_count = 0 if channel.narrowband else voice.statistics.audible_frame_count
    return replace(voice, statistics=replace(voice.statistics, wideband_frame_count=wideband_frame_count))
