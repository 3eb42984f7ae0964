"""Short-time power spectra, framed as Kaldi frames them, which is also what neural speaker models expect."""

from functools import cache
from typing import Literal

import numpy as np
from scipy import fft

from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.common.arrays import Array, iter_blocks

FRAME_SAMPLES, HOP_SAMPLES, FFT_SIZE = 400, 160, 512
FRAMES_PER_SECOND = RATE // HOP_SAMPLES
BIN_COUNT = FFT_SIZE // 2 + 1
BIN_HERTZ = np.arange(BIN_COUNT) * RATE / FFT_SIZE

Window = Literal["hamming", "povey"]

_PRE_EMPHASIS = np.float32(0.97)
_OFFSET_WEIGHTS = np.full(FRAME_SAMPLES, (1 - _PRE_EMPHASIS) / FRAME_SAMPLES, "f")
_BLOCK_FRAMES = 128
_GROUP_BANDS = 8


def count_frames(sample_count: int) -> int:
    return max(0, (sample_count - FRAME_SAMPLES) // HOP_SAMPLES + 1)


def compute_power_spectra(samples: Array, window: Window) -> Array:
    """(frames, BINS). Each frame has its mean removed, and is pre-emphasised and windowed."""
    samples, count = np.ascontiguousarray(samples, np.float32), count_frames(len(samples))
    power = np.empty((count, BIN_COUNT), np.float32)
    # Frames overlap, so the signal is pre-emphasised once. A frame's mean passes that filter as a constant offset.
    offsets = np.vecdot(_view_frames(samples, count), _OFFSET_WEIGHTS)[:, None]
    first_samples = (1 - _PRE_EMPHASIS) * samples[: count * HOP_SAMPLES : HOP_SAMPLES] - offsets[:, 0]
    padded = np.zeros((min(count, _BLOCK_FRAMES), FFT_SIZE), np.float32)
    with np.errstate():
        # With a buffer larger than a row, NumPy copies strided operands, which doubles the time of `subtract`.
        np.setbufsize(256)
        for block in iter_blocks(count, _BLOCK_FRAMES):
            frames = padded[: block.stop - block.start]
            segment = samples[block.start * HOP_SAMPLES : (block.stop - 1) * HOP_SAMPLES + FRAME_SAMPLES]
            emphasised = _view_frames(_apply_pre_emphasis(segment), len(frames))
            np.subtract(emphasised, offsets[block], out=frames[:, :FRAME_SAMPLES])
            frames[:, 0] = first_samples[block]
            frames *= _get_tiled_window(window)[: len(frames)]
            components = fft.rfft(frames).view(np.float32).ravel()  # NumPy's FFT takes 40% longer.
            np.square(components, out=components)
            np.add(components[::2], components[1::2], out=power[block].ravel())
    return power


def _apply_pre_emphasis(samples: Array) -> Array:
    emphasised = np.empty_like(samples)
    emphasised[0] = 0
    np.multiply(samples[:-1], -_PRE_EMPHASIS, out=emphasised[1:])
    emphasised += samples
    return emphasised


def _view_frames(samples: Array, count: int) -> Array:
    return np.ndarray((count, FRAME_SAMPLES), "f", samples, strides=(HOP_SAMPLES * samples.itemsize, samples.itemsize))


@cache
def _get_tiled_window(name: Window) -> Array:
    """One row for each frame of a block, since a flat product is faster than a broadcast one."""
    shape = np.hamming(FRAME_SAMPLES) if name == "hamming" else np.hanning(FRAME_SAMPLES) ** 0.85
    return np.tile(np.pad(shape, (0, FFT_SIZE - FRAME_SAMPLES)).astype("f"), (_BLOCK_FRAMES, 1))


def build_mel_filters(count: int, low: float, high: float) -> Array:
    """(BINS, count) triangles, evenly spaced and straight on the mel scale."""
    mels = np.log1p(BIN_HERTZ / 700)[:, None]
    centres, step = np.linspace(np.log1p(low / 700), np.log1p(high / 700), count + 2, retstep=True)
    return (1 - np.abs(mels - centres[1:-1]) / step).clip(0).astype("f")


class FilterBank:
    """Applies (BINS, bands) filters. Each group of bands reads only the bins under it, which halves the time."""

    def __init__(self, filters: Array) -> None:
        self._band_count = filters.shape[1]
        self._groups = []
        for bands in iter_blocks(self._band_count, _GROUP_BANDS):
            nonzero_bins = np.flatnonzero(filters[:, bands].any(axis=1))
            bins = slice(nonzero_bins[0], nonzero_bins[-1] + 1)
            self._groups.append((bands, bins, np.ascontiguousarray(filters[bins, bands].T)))

    def compute_energies(self, power: Array) -> Array:
        """(bands, frames)."""
        energies = np.empty((self._band_count, len(power)), np.float32)
        for bands, bins, weights in self._groups:
            np.matmul(weights, power[:, bins].T, out=energies[bands])
        return energies
