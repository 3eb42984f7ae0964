"""The check for several voices, which needs no download."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.support.networks import build_tiny_network
from tests.support.samples import VOICES, encode_wav, get_sample_path, read_waveform
from voxsieve_engine.audio.decode import Audio
from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.extraction import segmenting
from voxsieve_engine.extraction.batch import extract_recordings
from voxsieve_engine.extraction.streaming import Segment, StreamingExtractor, compute_voiceprints
from voxsieve_engine.extraction.voices import _match_voiceprints, find_voices, list_turns
from voxsieve_engine.models.catalog import open_model


def join_samples(*items):
    return np.concatenate([read_waveform(get_sample_path(*item)) for item in items])


def accumulate_channel(model, samples, chunk_length):
    accumulate = partial(segmenting.accumulate_segments, segment_model=model)
    extractor = StreamingExtractor(model, block_frames=400, accumulate=accumulate)
    for start in range(0, len(samples), chunk_length):
        extractor.feed(samples[start : start + chunk_length, None])
    return extractor.compute_channel_statistics()[0]


def test_the_check_passes_one_voice_and_leaves_its_voiceprint_unchanged(model):
    audios = [Audio(encode_wav(join_samples((voice, 1), (voice, 2), (voice, 3)))) for voice in VOICES]
    audios.append(Audio(encode_wav(join_samples(("john", 1), ("cori", 1)))))
    checked, unchecked = (extract_recordings(model, audios, kernel=True, check_voices=flag) for flag in (True, False))
    assert [extraction.is_mixed for extraction in checked] == [False, False, False, False, True]
    for actual, expected in zip(checked, unchecked, strict=True):
        np.testing.assert_allclose(actual.voiceprints.embeddings, expected.voiceprints.embeddings, atol=1e-3)
        np.testing.assert_array_equal(actual.voiceprints.seconds, expected.voiceprints.seconds)
        np.testing.assert_array_equal(actual.voiceprints.kernel, expected.voiceprints.kernel)


def test_a_late_voice_is_found_in_bounded_memory_regardless_of_chunking(model, monkeypatch):
    for name, count in {"_MAX_SEGMENTS": 9, "_MERGED_SEGMENTS": 4, "_NEWEST_SEGMENTS": 2}.items():
        monkeypatch.setattr(segmenting, name, count)
    first = join_samples(("john", 1), ("john", 2), ("john", 3))
    samples = np.concatenate([first, join_samples(("cori", 1))])
    channels = [accumulate_channel(model, samples, length) for length in (4001, len(samples))]
    assert len(channels[0].segments) < 16 < sum(len(segment.spans) for segment in channels[0].segments)
    turns, unchunked_turns = (list_turns([voice.spans for voice in find_voices(model, item)]) for item in channels)
    assert turns == unchunked_turns
    ((_, first_end),), ((second_start, _),) = turns
    assert [first_end, second_start] == pytest.approx([len(first) / RATE] * 2, abs=1.5)


def test_looped_audio_is_one_voice(model):
    samples = np.tile(join_samples(("john", 1)), 5)
    assert not extract_recordings(model, [Audio(encode_wav(samples))], check_voices=True)[0].is_mixed


def test_another_model_gets_its_own_statistics_for_each_voice(tmp_path):
    (path := tmp_path / "network.onnx").write_bytes(build_tiny_network())
    model = open_model(path)
    channel = accumulate_channel(model, join_samples(("john", 1), ("cori", 1)), RATE)
    voices = find_voices(model, channel)
    assert compute_voiceprints(model, [voice.statistics for voice in voices]).embeddings.shape == (2, model.dim)
    assert sum(voice.statistics.seconds for voice in voices) == pytest.approx(channel.seconds)


@pytest.mark.parametrize(("second_voice", "expected_labels"), [("cori", [0, 0]), ("kristin", [0, 1])])
def test_two_long_clusters_are_one_voice_if_their_voiceprints_match_strongly(model, second_voice, expected_labels):
    clusters = []
    for item, frame_count in [(("cori", 1), 6000), ((second_voice, 2), 3000)]:
        statistics = accumulate_channel(model, join_samples(item), RATE)
        clusters.append(Segment(replace(statistics, audible_frame_count=frame_count), ((0, frame_count),)))
    assert _match_voiceprints(model, clusters, 0).tolist() == expected_labels
