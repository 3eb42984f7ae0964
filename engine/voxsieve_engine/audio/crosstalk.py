"""Cancels the crosstalk and echo between the two sides of a stereo call. Other audio passes through unchanged."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from voxsieve_engine.audio.leak_paths import (
    FRAME_SAMPLES,
    MAX_DELAY_SAMPLES,
    LeakPath,
    compute_energies,
    compute_nearby_max,
    detect_loud_frames,
    estimate_leak_path,
    split_frames,
)
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.errors import AudioError

_BLOCK_SAMPLES = 960 * FRAME_SAMPLES  # 31 s. Paths are estimated again for each block.
_MAX_PENDING_BLOCKS = 8
_MIN_DIRECT_FRAME_COUNT = 10
_MAX_SHARED_FRACTION = 0.1
_MAX_LOOP_GAIN = 0.8
_MIN_GATE_RATIO, _GATE_MARGIN = 0.01, 8.0


class _Block(NamedTuple):
    original: Array
    cancelled: Array  # `original` itself if nothing leaks.
    has_two_sources: bool = False
    has_shared_source: bool = False  # A third source remains in both channels, as in a stereo mix.


def cancel_crosstalk(chunks: Iterator[Array]) -> Iterator[Array]:
    """`chunks` are (samples, 2).

    A channel that holds only a leak cannot be told from a quieter copy of a mono recording, which must stay usable.
    So blocks with a leak are held back until that channel has speech of its own, and are unchanged if it has none.
    """
    pending: list[_Block] = []
    is_cancelling: bool | None = None
    errors: list[Exception] = []
    for samples, context_count in _iter_blocks(chunks, errors):
        if is_cancelling is False:
            yield samples[context_count:]
            continue
        pending.append(block := _cancel_block(samples, context_count))
        if is_cancelling is None:
            if block.has_shared_source or len(pending) > _MAX_PENDING_BLOCKS:
                is_cancelling = False
            elif block.has_two_sources:
                is_cancelling = True
            elif pending[0].cancelled is not pending[0].original:
                continue
        yield from (item.cancelled if is_cancelling else item.original for item in pending)
        pending.clear()
    yield from (item.original for item in pending)
    if errors:
        raise errors[0]


def _iter_blocks(chunks: Iterator[Array], errors: list[Exception]) -> Iterator[tuple[Array, int]]:
    """Blocks with the count of their leading context samples. The last is at least half as long as the others.

    A decoding error is put in `errors`, so that the samples before it are still delivered.
    """
    buffer, context_count = np.empty((0, 2), np.float32), 0
    try:
        for chunk in chunks:
            buffer = np.concatenate([buffer, chunk])
            while len(buffer) >= context_count + _BLOCK_SAMPLES * 3 // 2:
                yield buffer[: (stop := context_count + _BLOCK_SAMPLES)], context_count
                context_count = MAX_DELAY_SAMPLES + FRAME_SAMPLES
                buffer = buffer[stop - context_count :]
    except (AudioError, OSError) as error:
        errors.append(error)
    if len(buffer):
        yield buffer, context_count


def _cancel_block(samples: Array, context_count: int) -> _Block:
    original, channels = samples[context_count:], np.ascontiguousarray(samples.T)
    paths = [estimate_leak_path(channels[1 - target], channels[target]) for target in range(2)]
    if not any(paths):
        return _Block(original, original)
    cancelled, has_two_sources = _invert_mixing(channels, paths), False
    for path, target, residual in zip(paths, channels, cancelled, strict=True):
        if path:
            leak_peaks = compute_nearby_max(compute_energies(target - residual), 8, 2)
            has_two_sources |= _has_direct_speech(target, residual, leak_peaks)
            residual[:] *= _compute_gate(residual, leak_peaks, path)
    return _Block(original, cancelled.T[context_count:], has_two_sources, _has_shared_source(*cancelled))


def _invert_mixing(channels: Array, paths: list[LeakPath | None]) -> Array:
    """Solve left = a + H₁b and right = b + H₂a for a and b, at each frequency."""
    sample_count = channels.shape[1]
    fft_size = 1 << (sample_count + 2 * MAX_DELAY_SAMPLES).bit_length()
    spectra = np.fft.rfft(channels, fft_size)
    responses = np.array([path.compute_response(fft_size) if path else 0 * spectra[0] for path in paths])
    loop_gain = responses.prod(axis=0)
    # The estimates are arbitrary at frequencies without speech.
    loop_gain /= np.maximum(1, np.abs(loop_gain) / _MAX_LOOP_GAIN)
    return np.fft.irfft((spectra - responses * spectra[::-1]) / (1 - loop_gain))[:, :sample_count]


def _has_direct_speech(target: Array, residual: Array, leak_peaks: Array) -> bool:
    energies = compute_energies(target)
    is_direct = detect_loud_frames(energies) & (np.minimum(energies, compute_energies(residual)) > 2 * leak_peaks)
    return bool(is_direct.sum() >= _MIN_DIRECT_FRAME_COUNT)


def _compute_gate(residual: Array, leak_peaks: Array, path: LeakPath) -> Array:
    """Gains that mute what a codec leaves of the leak. Speech detection ignores gain, so it would find that too."""
    gate_ratio = max(_MIN_GATE_RATIO, _GATE_MARGIN * path.residual_ratio)
    is_open = compute_nearby_max(compute_energies(residual), 6, 4) > gate_ratio * leak_peaks
    return np.interp(np.arange(len(residual)) / FRAME_SAMPLES - 0.5, np.arange(len(is_open)), is_open)


def _has_shared_source(left: Array, right: Array) -> bool:
    left_energies, right_energies = compute_energies(left), compute_energies(right)
    products = np.vecdot(split_frames(left), split_frames(right))
    is_shared = (
        detect_loud_frames(np.maximum(left_energies, right_energies))
        & (np.minimum(left_energies, right_energies) > 0.25 * np.maximum(left_energies, right_energies))
        & (products**2 > 0.8 * left_energies * right_energies)
    )
    return is_shared.sum() > _MAX_SHARED_FRACTION * detect_loud_frames(left_energies + right_energies).sum()
