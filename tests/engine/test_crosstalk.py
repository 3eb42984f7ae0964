"""Cancellation of the leak between the two sides of a stereo call."""

import numpy as np
import pytest

from tests.support.samples import encode_wav, get_sample_path, read_waveform, stack_channels
from voxsieve_engine.audio.crosstalk import cancel_crosstalk
from voxsieve_engine.audio.decode import Audio
from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.common.errors import AudioError
from voxsieve_engine.diarization.diarizer import diarize
from voxsieve_engine.extraction.batch import extract_recordings

JOHN, CORI, NORMAN = (0.5 * read_waveform(get_sample_path(voice, 2)) for voice in ("john", "cori", "norman"))
CALL = stack_channels(JOHN, np.concatenate([np.zeros(len(JOHN) - RATE, "f"), CORI]))  # With 1 s of double talk.
LEAKS = pytest.mark.parametrize(("decibels", "delay"), [(10, 0), (3, 0), (15, 3203)])


def add_leak(tracks, decibels, delay):
    return tracks + np.pad(tracks[:, ::-1], ((delay, 0), (0, 0)))[: len(tracks)] * 10 ** (-decibels / 20)


def run_canceller(samples, chunk_count=1):
    return np.concatenate(list(cancel_crosstalk(iter(np.array_split(samples, chunk_count)))))


@LEAKS
def test_a_leaking_call_has_the_voices_times_and_voiceprints_of_the_clean_call(model, decibels, delay):
    clean, leaking = encode_wav(CALL), encode_wav(add_leak(CALL, decibels, delay))
    voices = diarize(model, Audio(leaking)).voices
    assert [voice.channel for voice in voices] == [1, 2]
    actual_seconds = [np.diff(voice.turns).sum() for voice in voices]
    np.testing.assert_allclose(actual_seconds, [len(JOHN) / RATE, len(CORI) / RATE], rtol=0.1)
    for channel in 1, 2:
        extractions = extract_recordings(model, [Audio(data, channel=channel) for data in (clean, leaking)])
        assert np.vdot(*(model.backend.compute_directions(item.voiceprints) for item in extractions)) > 0.97


@LEAKS
def test_a_monologue_longer_than_a_block_is_cancelled_too(decibels, delay):
    expected = np.concatenate([np.resize(stack_channels(JOHN, 0 * JOHN), (40 * RATE, 2)), CALL, CALL])
    actual = run_canceller(add_leak(expected, decibels, delay), chunk_count=7)
    assert np.square(actual - expected).sum() < 0.003 * np.square(expected).sum()


@pytest.mark.parametrize(
    "samples",
    [
        CALL,
        CALL + np.random.default_rng(0).normal(0, 0.01, CALL.shape).astype("f"),
        stack_channels(JOHN, CORI),
        stack_channels(JOHN, JOHN),
        stack_channels(JOHN, 0.4 * JOHN),
        np.concatenate([add_leak(CALL, 3, 0), stack_channels(NORMAN, NORMAN)]),
        CALL[:100],
        0 * CALL,
    ],
    ids=["clean", "noisy", "simultaneous", "copy", "quieter copy", "three panned voices", "short", "silent"],
)
def test_other_stereo_audio_is_unchanged(samples):
    np.testing.assert_array_equal(run_canceller(samples, chunk_count=3), samples)


def test_samples_before_a_decoding_error_are_delivered():
    def iter_chunks():
        yield CALL
        raise AudioError("damaged")

    blocks = cancel_crosstalk(iter_chunks())
    np.testing.assert_array_equal(next(blocks), CALL)
    with pytest.raises(AudioError, match="damaged"):
        next(blocks)
