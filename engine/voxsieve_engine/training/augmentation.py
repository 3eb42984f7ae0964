"""Simulated microphones, rooms, noise and telephony. They add sessions to corpora with one session per speaker."""

from collections.abc import Sequence

import numpy as np
import soxr
from scipy import fft, signal

from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.training.codecs import NARROWBAND_CODECS, WIDEBAND_CODECS, Codec, transcode
from voxsieve_engine.training.noises import (
    draw_gains,
    generate_babble,
    generate_coloured_noise,
    generate_hum,
    generate_music,
)

_TELEPHONE_RATE = 8000
_SMALL_ROOM_SAMPLES = RATE // 2
_TELEPHONE_PROBABILITY = 0.25
# The probability that a channel's main distortion is each of these.
DISTORTIONS = {
    "room": 0.15,
    "noise": 0.15,
    "babble": 0.1,
    "music": 0.1,
    "hum": 0.05,
    "microphone": 0.14,
    "clipping": 0.11,
    "low_pass": 0.08,
    "codec": 0.12,
}
_SECONDARY_FACTOR = 0.6  # Each other distortion is added, at most half as severe, with its probability times this.


def change_speed(samples: Array, speed: float) -> Array:
    """Resample, so that pitch and formants move together, which makes a new voice."""
    return samples if speed == 1 else soxr.resample(samples, RATE * speed, RATE)


def simulate_session(samples: Array, rng: np.random.Generator) -> Array:
    """What differs between two ordinary sessions: a random smooth filter, and sometimes a small room and some noise."""
    size = fft.next_fast_len(len(samples) + _SMALL_ROOM_SAMPLES, real=True)
    spectrum = fft.rfft(samples, size)
    spectrum *= _draw_filter_gains(len(spectrum), rng)
    if rng.random() < 0.4:
        spectrum *= fft.rfft(_draw_small_room_response(rng), size)
    if rng.random() < 0.5:
        noise = rng.standard_normal(2 * len(spectrum), "f").view(np.complex64)
        noise *= draw_gains(np.full(5, 2.0), len(spectrum), rng, slope=rng.uniform(0, 1))
        level = np.linalg.norm(spectrum) / np.linalg.norm(noise) * 10 ** (-rng.uniform(12, 40) / 20)
        spectrum += noise * np.float32(level)
    return fft.irfft(spectrum, size)[: len(samples)]


def simulate_bad_channel(
    samples: Array, rng: np.random.Generator, voices: Sequence[Array], *, telephone: bool
) -> Array:
    """Random severe distortions. With `telephone`, some channels also have a line, with or without a low-rate codec."""
    severities = draw_severities(rng)
    if not telephone or rng.random() > _TELEPHONE_PROBABILITY:
        return apply_channel(samples, severities, rng, voices)
    if rng.random() < 0.4:
        return simulate_telephone(apply_channel(samples, 0.7 * severities, rng, voices), rng)
    samples = apply_channel(samples, 0.2 * severities, rng, voices)
    return _apply_codec(samples, NARROWBAND_CODECS, rng.uniform(0.3, 1), rng)


def draw_severities(rng: np.random.Generator) -> Array:
    """For each of `DISTORTIONS`, a severity from 0 (absent) to 1."""
    probabilities = np.array(list(DISTORTIONS.values()))
    severities = rng.uniform(0, 0.5, len(probabilities))
    severities *= rng.random(len(probabilities)) < _SECONDARY_FACTOR * probabilities
    severities[rng.choice(len(probabilities), p=probabilities)] = rng.uniform(0.3, 1)
    return severities


def apply_channel(samples: Array, severities: Array, rng: np.random.Generator, voices: Sequence[Array]) -> Array:
    """A random smooth filter and the distortions in `severities`. `voices` are the sources of babble.

    Generators with equal seeds give the same channel, whatever the length of `samples`.
    """
    severity = dict(zip(DISTORTIONS, map(float, severities), strict=True))
    generator = dict(zip(DISTORTIONS, rng.spawn(len(DISTORTIONS)), strict=True))
    count = len(samples)
    if severity["room"]:
        samples = signal.fftconvolve(samples, _draw_room_response(severity["room"], generator["room"]))[:count]
    # The signal-to-noise ratio in dB, at severities 0 and 1.
    for name, generate, (highest_snr, lowest_snr) in (
        ("noise", generate_coloured_noise, (32, 0)),
        ("babble", lambda count, rng: generate_babble(count, rng, voices), (28, 5)),
        ("music", generate_music, (28, 3)),
        ("hum", generate_hum, (35, 5)),
    ):
        if severity[name]:
            noise = generate(count, generator[name])
            snr = highest_snr + severity[name] * (lowest_snr - highest_snr)
            samples = samples + noise * np.float32(samples.std() / (noise.std() + 1e-9) * 10 ** (-snr / 20))
    size = fft.next_fast_len(count + 512, real=True)
    gains = _draw_filter_gains(size // 2 + 1, rng)
    if severity["microphone"]:
        gains *= _draw_microphone_gains(severity["microphone"], len(gains), generator["microphone"])
    samples = fft.irfft(fft.rfft(samples, size) * gains, size)[:count]
    if severity["clipping"]:
        limit = np.float32(samples.std() * 5 * 0.05 ** severity["clipping"] + 1e-9)
        samples = samples.clip(-limit, limit) if generator["clipping"].random() < 0.7 else np.tanh(samples / limit)
    if severity["low_pass"]:
        rate = round(15_000 - 5_500 * severity["low_pass"], -2)
        samples = soxr.resample(soxr.resample(samples, RATE, rate), rate, RATE)
    if severity["codec"]:
        samples = _apply_codec(samples, WIDEBAND_CODECS, severity["codec"], generator["codec"])
    return samples * np.float32(0.5 / (np.abs(samples).max() + 1e-9))


def simulate_telephone(samples: Array, rng: np.random.Generator) -> Array:
    """8 kHz and µ-law. Mostly with a band-pass, since some lines have none and no two have the same."""
    signal_8k = soxr.resample(samples, RATE, _TELEPHONE_RATE)
    if (draw := rng.random()) < 0.85:
        order, band = (6, [300, 3400]) if draw < 0.5 else (rng.integers(3, 8), rng.uniform([150, 3200], [350, 3800]))
        signal_8k = signal.sosfilt(
            signal.butter(order, band, "bandpass", fs=_TELEPHONE_RATE, output="sos"), signal_8k
        ).astype("f")
    signal_8k *= 10 ** rng.uniform(-1.1, -0.1) / (np.abs(signal_8k).max() + 1e-9)
    step = np.float32(np.log(256) / 127)
    quantised = np.sign(signal_8k) * np.expm1(np.round(np.log1p(255 * np.abs(signal_8k)) / step) * step) / 255
    return soxr.resample(quantised, _TELEPHONE_RATE, RATE)


def _draw_filter_gains(bin_count: int, rng: np.random.Generator) -> Array:
    return draw_gains(rng.uniform(0.3, 1.5) * 3 / np.arange(1, 13) ** 0.8, bin_count, rng)


def _draw_small_room_response(rng: np.random.Generator) -> Array:
    """RT60 is 0.1 to 0.6 s, and the direct path is 0 to 15 dB above the tail."""
    decay_seconds, times = rng.uniform(0.1, 0.6), np.arange(_SMALL_ROOM_SAMPLES) / RATE
    response = rng.standard_normal(len(times)) * 10 ** (-3 * times / decay_seconds)
    response[: rng.integers(16, 120)] = 0
    response *= 10 ** (-rng.uniform(0, 15) / 20) / np.linalg.norm(response)
    response[0] = 1
    return response.astype("f")


def _apply_codec(samples: Array, codecs: Sequence[Codec], severity: float, rng: np.random.Generator) -> Array:
    codec = codecs[int(rng.integers(len(codecs)))]
    return transcode(samples, codec, codec.bit_rates[int((1 - severity) * (len(codec.bit_rates) - 1e-6))])


def _draw_room_response(severity: float, rng: np.random.Generator) -> Array:
    """A direct path, early reflections, and a tail whose high frequencies decay faster. RT60 is 0.1 to 1.5 s."""
    decay_seconds = 0.1 + 1.4 * severity * rng.uniform(0.4, 1)
    direct_to_reverberant_db = 12 - 20 * severity + rng.uniform(-4, 4)
    times = np.arange(int(0.7 * decay_seconds * RATE)) / RATE
    noise = rng.standard_normal(len(times))
    low = signal.lfilter([0.4], [1, -0.6], noise)
    envelope = 10 ** (-3 * times / decay_seconds)
    response = low * envelope + (noise - low) * envelope ** rng.uniform(1, 2)
    response[: rng.integers(8, 160)] = 0
    response /= np.linalg.norm(response)
    response[rng.integers(16, 640, 6)] += rng.normal(0, rng.uniform(0, 0.3), 6)
    response *= 10 ** (-direct_to_reverberant_db / 20) / np.linalg.norm(response)
    response[0] = 1
    return response.astype("f")


def _draw_microphone_gains(severity: float, bin_count: int, rng: np.random.Generator) -> Array:
    """A band-pass with one to three resonances or notches."""
    hertz = np.linspace(1, RATE / 2, 513)
    low, high = 60 + 600 * severity * rng.random(), 8000 - 4500 * severity * rng.random()
    gains = ((1 + (low / hertz) ** (2 * rng.integers(1, 4))) * (1 + (hertz / high) ** (2 * rng.integers(1, 4)))) ** -0.5
    for _ in range(rng.integers(1, 4)):
        centre, quality = 300 * 20 ** rng.random(), rng.uniform(1, 7)
        peak_db = severity * rng.uniform(-12, 20)
        gains *= 10 ** (peak_db / 20 / (1 + (quality * (hertz / centre - centre / hertz)) ** 2))
    return np.interp(np.linspace(1, RATE / 2, bin_count), hertz, gains).astype("f")
