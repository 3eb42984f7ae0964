"""Random curves and noise, and simulated rooms and telephone lines."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator
from scipy import fft, signal

from voxsieve_engine.common.arrays import Array

RATE = 8000  # The detector uses only the telephone band, so a higher rate would be wasted work.

_TELEPHONE_BAND = signal.butter(6, [300, 3400], "bandpass", fs=RATE, output="sos")


def draw_bool(rng: Generator, probability: float) -> bool:
    return rng.random() < probability


def draw_choice[T](rng: Generator, options: Sequence[T]) -> T:
    return options[rng.integers(len(options))]


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def build_time_axis(length: int) -> Array:
    return np.arange(length) / RATE


def integrate_phase(hertz: Array) -> Array:
    """The phase of an oscillator whose frequency changes from sample to sample."""
    return (2 * np.pi / RATE * np.cumsum(hertz, axis=-1)).astype("f")


def normalise_level(sound: Array) -> Array:
    return (sound / (sound.std() + 1e-9)).astype("f")


def convert_db_to_gain(gain: float) -> float:
    return 10 ** (gain / 20)


def draw_random_curve(rng: Generator, length: int, knots_per_second: float) -> Array:
    """A random piecewise-linear curve between -1 and 1."""
    knot_count = int(length / RATE * knots_per_second) + 2
    return np.interp(np.linspace(0, knot_count - 1, length), np.arange(knot_count), rng.uniform(-1, 1, knot_count))


def draw_ramp_wave(rng: Generator, cycles: Array) -> Array:
    return signal.sawtooth(2 * np.pi * cycles, draw_choice(rng, [0, 0.5, 1]))


def compute_resonance_gain(relative_frequency: Array, sharpness: float) -> Array:
    """The gain of a resonant low-pass filter."""
    return 1 / np.hypot(1 - relative_frequency**2, relative_frequency / sharpness)


def generate_coloured_noise(rng: Generator, length: int) -> Array:
    """Anything from slightly blue to brown."""
    slope = rng.uniform(-0.3, 1.1)
    white = rng.standard_normal(length, np.float32)
    return normalise_level(_apply_filter(white, lambda frequency: (frequency + 0.01) ** -slope))


def apply_random_equaliser(rng: Generator, sound: Array, spread_db: float) -> Array:
    log_gains = rng.normal(0, np.log(convert_db_to_gain(spread_db)), 7)
    bands = np.linspace(0, 1, len(log_gains))
    # The power makes low bands narrower than high ones.
    return _apply_filter(sound, lambda frequency: np.exp(np.interp(frequency**0.6, bands, log_gains)))


def apply_reverb(rng: Generator, sound: Array) -> Array:
    reverb_seconds, direct_db = rng.uniform(0.15, 0.9), rng.uniform(-5, 12)
    time = build_time_axis(int(reverb_seconds * RATE))
    response = rng.standard_normal(len(time)) * 10 ** (-3 * time / reverb_seconds)
    response /= np.linalg.norm(response)
    response[0] = convert_db_to_gain(direct_db)
    response /= np.linalg.norm(response)
    return signal.fftconvolve(sound.astype("f"), response.astype("f"))[: len(sound)]


def simulate_telephone(sound: Array) -> Array:
    """Band-limit, then round to 8-bit μ-law."""
    sound = signal.sosfilt(_TELEPHONE_BAND, sound).clip(-1, 1)
    levels = np.round(np.log1p(255 * np.abs(sound)) / np.log(256) * 127) / 127
    return (np.sign(sound) * (256**levels - 1) / 255).astype("f")


def _apply_filter(sound: Array, compute_gains: Callable[[Array], Array]) -> Array:
    """`compute_gains` takes frequencies as fractions of the Nyquist frequency."""
    size = fft.next_fast_len(len(sound), real=True)
    gains = compute_gains(np.linspace(0, 1, size // 2 + 1)).astype("f")
    return fft.irfft(fft.rfft(sound.astype("f"), size) * gains, size)[: len(sound)]
