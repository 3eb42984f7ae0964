"""Random additive noises for augmentation. Each function returns `sample_count` samples at an arbitrary level."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.common.arrays import Array

_MELS = np.linspace(0, 1, 129)
_HERTZ = 700 * ((1 + RATE / 2 / 700) ** _MELS - 1)
_WAVETABLE_SIZE = 1024


def draw_gains(ripple_db: Array, bin_count: int, rng: np.random.Generator, slope: float = 0) -> Array:
    """A smooth frequency response: cosines on the mel scale with standard deviations `ripple_db`, times f^-slope."""
    decibels = np.cos(np.pi * np.outer(_MELS, np.arange(1, len(ripple_db) + 1))) @ rng.normal(0, ripple_db)
    gains = 10 ** (decibels / 20) * (_HERTZ + 100) ** -slope
    return np.interp(np.linspace(0, RATE / 2, bin_count), _HERTZ, gains).astype("f")


def generate_coloured_noise(sample_count: int, rng: np.random.Generator) -> Array:
    """From white to brown, and in 30% of cases with a fluctuating level."""
    size = 1 << 15
    gains = draw_gains(np.full(6, rng.uniform(0, 3)), size // 2 + 1, rng, slope=rng.uniform(-0.1, 1.2))
    noise = np.resize(fft.irfft(rng.standard_normal(size + 2, "f").view(np.complex64) * gains), sample_count)
    if rng.random() < 0.3:
        knots = np.arange(0, sample_count + RATE, RATE / rng.uniform(1, 8))
        noise *= np.interp(np.arange(sample_count), knots, 10 ** rng.normal(0, 0.25, len(knots)))
    return noise


def generate_hum(sample_count: int, rng: np.random.Generator) -> Array:
    """Mains hum, or a machine's buzz at another fundamental."""
    fundamental = float(rng.choice(np.array([50, 60, 100, 120, rng.uniform(40, 250)])))
    wavetable = _draw_wavetable(int(rng.integers(2, min(40, int(7000 // fundamental)))), rng)
    return _play_wavetable(wavetable, fundamental, sample_count)


def generate_music(sample_count: int, rng: np.random.Generator) -> Array:
    """One to four instruments, each with a random timbre, register, tempo and decay."""
    music = np.zeros(sample_count, "f")
    for _ in range(rng.integers(1, 5)):
        lowest_hertz = 55 * 2 ** rng.uniform(0, 3.3)
        wavetable = _draw_wavetable(int(rng.integers(2, min(16, int(3500 // lowest_hertz)))), rng)
        note_length = int(RATE * 2 ** rng.uniform(-2.5, 0.5))
        envelope = np.exp(np.arange(note_length, dtype="f") * np.float32(-rng.uniform(0, 6) / RATE))
        for start in range(0, sample_count, note_length):
            note = music[start : start + note_length]
            hertz = lowest_hertz * 2 ** (rng.integers(15) / 12)
            note += _play_wavetable(wavetable, hertz, len(note)) * envelope[: len(note)]
    return music


def generate_babble(sample_count: int, rng: np.random.Generator, voices: Sequence[Array]) -> Array:
    """The sum of 3 to 10 of `voices`, which have unit variance."""
    babble = np.zeros(sample_count, "f")
    for index in rng.integers(len(voices), size=rng.integers(3, 11)):
        babble += np.resize(np.roll(voices[index], rng.integers(len(voices[index]))), sample_count)
    return babble


def _draw_wavetable(harmonic_count: int, rng: np.random.Generator) -> Array:
    harmonics = np.arange(1, harmonic_count + 1)
    amplitudes = harmonics ** -rng.uniform(0.3, 1.8) * 10 ** rng.normal(0, 0.2, harmonic_count)
    wavetable = fft.irfft([0, *amplitudes * np.exp(2j * np.pi * rng.random(harmonic_count))], _WAVETABLE_SIZE)
    return (wavetable / wavetable.std()).astype("f")


def _play_wavetable(wavetable: Array, hertz: float, sample_count: int) -> Array:
    phases = (np.arange(sample_count) * (hertz * _WAVETABLE_SIZE / RATE)).astype(np.intp)
    return wavetable[phases & (_WAVETABLE_SIZE - 1)]
