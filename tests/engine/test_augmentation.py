import numpy as np
import pytest

from tests.support.samples import VOICES, get_sample_path, read_waveform
from voxsieve_engine.training.augmentation import DISTORTIONS, apply_channel, simulate_bad_channel
from voxsieve_engine.training.codecs import NARROWBAND_CODECS, WIDEBAND_CODECS, transcode


@pytest.fixture(scope="module")
def voices():
    excerpts = [read_waveform(get_sample_path(voice, 1))[:48_000] for voice in VOICES]
    return [excerpt / excerpt.std() for excerpt in excerpts]


def compute_envelope(samples):
    return np.square(samples[:40_000]).reshape(-1, 2000).mean(axis=1) ** 0.5


@pytest.mark.parametrize("distortion", DISTORTIONS)
def test_each_distortion_changes_the_samples_and_keeps_silence_finite(voices, distortion):
    def apply_distortion(samples, severity):
        severities = severity * np.array([name == distortion for name in DISTORTIONS])
        return apply_channel(samples, severities, np.random.default_rng(0), voices)

    plain, distorted = (apply_distortion(voices[0], severity)[:40_000] for severity in (0, 1))
    assert distorted.dtype == np.float32
    assert np.linalg.norm(distorted - plain) > 0.01 * np.linalg.norm(plain)
    assert np.isfinite(apply_distortion(np.zeros(8000, "f"), 1)).all()


@pytest.mark.parametrize("distortion", ["room", "microphone"])
def test_equal_seeds_give_the_same_response_at_any_length(distortion):
    severities = np.array([name == distortion for name in DISTORTIONS], float)
    short, long = (
        apply_channel(np.eye(1, length, 1000, "f")[0], severities, np.random.default_rng(3), [])[:8000]
        for length in (8000, 30_000)
    )
    np.testing.assert_allclose(short, long, atol=2e-3)


@pytest.mark.parametrize("codec", WIDEBAND_CODECS + NARROWBAND_CODECS, ids=lambda codec: codec.encoder)
def test_every_bit_rate_round_trips_speech(voices, codec):
    for bit_rate in codec.bit_rates:
        decoded = transcode(voices[0], codec, bit_rate)
        delayed_envelopes = (compute_envelope(decoded[delay:]) for delay in range(0, 2500, 250))
        assert max(np.corrcoef(compute_envelope(voices[0]), envelope)[0, 1] for envelope in delayed_envelopes) > 0.9


@pytest.mark.parametrize("seed", range(20))
def test_a_bad_channel_is_deterministic(voices, seed):
    first, second = (
        simulate_bad_channel(voices[0][:16_000], np.random.default_rng(seed), voices, telephone=True) for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)
    assert first.std() > 0
