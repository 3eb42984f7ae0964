"""Estimates the delay and filter through which one channel leaks into another."""

from dataclasses import dataclass

import numpy as np

from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.common.arrays import Array

FRAME_SAMPLES = 512
MAX_DELAY_SAMPLES = 20 * FRAME_SAMPLES  # 640 ms
FILTER_RADIUS = 128
_DECIMATION = 8
_MIN_CORRELATION = 0.1
_MIN_FRAME_COUNT = RATE // 2 // FRAME_SAMPLES
# Energy ratios. A leak is 1 to 30 dB weaker than its source, and a source's speech is within 20 dB of its peaks.
_MIN_LEAK_RATIO, _MAX_LEAK_RATIO, _MIN_SPEECH_RATIO = 1e-3, 0.8, 1e-2
_MAX_RESIDUAL_RATIO = 0.25
_MAX_FITTED_FRAME_COUNT = 200
_REWEIGHTING_ROUNDS = 4


@dataclass(frozen=True)
class LeakPath:
    delay: int  # In samples.
    taps: Array  # For the lags from -FILTER_RADIUS to FILTER_RADIUS around `delay`.
    residual_ratio: float  # The median fraction of the leak's energy that the filter does not explain.

    def compute_response(self, fft_size: int) -> Array:
        return np.fft.rfft(np.roll(np.pad(self.taps, (0, fft_size - len(self.taps))), self.delay - FILTER_RADIUS))


def split_frames(samples: Array, frame_samples: int = FRAME_SAMPLES) -> Array:
    return samples[: len(samples) // frame_samples * frame_samples].reshape(-1, frame_samples)


def compute_energies(samples: Array, frame_samples: int = FRAME_SAMPLES) -> Array:
    frames = split_frames(samples, frame_samples)
    return np.vecdot(frames, frames)


def compute_nearby_max(values: Array, before: int, after: int) -> Array:
    return np.lib.stride_tricks.sliding_window_view(np.pad(values, (before, after)), before + after + 1).max(axis=1)


def detect_loud_frames(energies: Array) -> Array:
    return energies > _MIN_SPEECH_RATIO * np.sort(energies)[-_MIN_FRAME_COUNT // 2]


def estimate_leak_path(source: Array, target: Array) -> LeakPath | None:
    """None unless a filtered copy of `source` explains most frames in which `target` is the weaker channel."""
    if len(source) < _MIN_FRAME_COUNT * FRAME_SAMPLES or _is_isolated(source, target):
        return None
    if (delay := _estimate_delay(source, target)) is None:
        return None
    source = np.pad(source, (delay, 0))[: len(source)]
    source_energies, target_energies = compute_energies(source), compute_energies(target)
    rows = np.flatnonzero(
        detect_loud_frames(source_energies)
        & (target_energies < _MAX_LEAK_RATIO * source_energies)
        & (target_energies > _MIN_LEAK_RATIO * source_energies)
    )
    if len(rows) < _MIN_FRAME_COUNT:
        return None
    rows = rows[:: 1 + len(rows) // _MAX_FITTED_FRAME_COUNT]
    inputs, outputs = (np.fft.rfft(split_frames(item)[rows] * np.hanning(FRAME_SAMPLES)) for item in (source, target))
    response, residual_ratios = _fit_response(inputs, outputs)
    if (residual_ratio := float(np.median(residual_ratios))) > _MAX_RESIDUAL_RATIO:
        return None
    taps = np.fft.irfft(response)[np.arange(-FILTER_RADIUS, FILTER_RADIUS + 1)]
    return LeakPath(delay, taps.astype("f"), residual_ratio)


def _is_isolated(source: Array, target: Array) -> bool:
    """A cheap test that ends most clean calls: `target` often stays too quiet after speech to hold a leak of it."""
    source_energies = compute_energies(source)
    following_peaks = compute_nearby_max(compute_energies(target), 0, MAX_DELAY_SAMPLES // FRAME_SAMPLES)
    is_loud = detect_loud_frames(source_energies)
    return bool((following_peaks < _MIN_LEAK_RATIO * source_energies)[is_loud].sum() >= 0.1 * is_loud.sum())


def _estimate_delay(source: Array, target: Array) -> int | None:
    """The peak of the cross-correlation. A low sample rate is precise enough, since the filter spans more."""
    frame_samples, max_lag = FRAME_SAMPLES // _DECIMATION, MAX_DELAY_SAMPLES // _DECIMATION
    source, target = (split_frames(item, _DECIMATION) @ np.ones(_DECIMATION, "f") for item in (source, target))
    # Differencing removes the offset and rumble that both channels may share.
    source, target = np.diff(source), np.diff(target)
    source_energies, target_energies = compute_energies(source, frame_samples), compute_energies(target, frame_samples)
    peaks = compute_nearby_max(source_energies, max_lag // frame_samples, 0)
    is_loud = detect_loud_frames(source_energies)
    is_weaker = detect_loud_frames(peaks) & (target_energies < _MAX_LEAK_RATIO * peaks) & (target_energies > 0)
    if not (is_weaker.any() and is_loud.any()):
        return None
    # Each frame has unit energy, so that the target's own speech cannot outweigh a weak leak.
    size = 1 << (len(source) + max_lag).bit_length()
    source_spectrum, target_spectrum = (
        np.fft.rfft((split_frames(item, frame_samples) * (mask / np.sqrt(energies + 1e-20))[:, None]).ravel(), size)
        for item, energies, mask in ((source, source_energies, is_loud), (target, target_energies, is_weaker))
    )
    correlation = np.abs(np.fft.irfft(target_spectrum * source_spectrum.conj())[:max_lag])
    if correlation.max() < _MIN_CORRELATION * np.sqrt(is_loud.sum() * is_weaker.sum()):
        return None
    return int(correlation.argmax()) * _DECIMATION


def _fit_response(inputs: Array, outputs: Array) -> tuple[Array, Array]:
    """Reweighted least squares in each bin, which discounts double talk. Also return each frame's residual ratio."""
    powers, products = np.abs(inputs) ** 2, outputs * inputs.conj()
    residuals = output_energies = np.square(np.abs(outputs)).sum(axis=1)
    for _ in range(_REWEIGHTING_ROUNDS):
        weights = 1 / (residuals + 1e-4 * output_energies)
        total_powers = weights @ powers
        response = weights @ products / (total_powers + 1e-6 * total_powers.mean())
        residuals = np.square(np.abs(outputs - response * inputs)).sum(axis=1)
    return response, residuals / output_energies
