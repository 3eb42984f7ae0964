"""A voicing measure: the correlation of a frame's low spectrum with a harmonic comb."""

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.features.spectrum import BIN_HERTZ

_PITCHES = np.geomspace(65, 420, 96)
_BINS = np.arange(2, 56)  # Up to 1,750 Hz. Higher harmonics blur within a frame.


def _build_bases() -> tuple[Array, Array]:
    smoothing = (1 - np.abs(_BINS[:, None] - _BINS) / 8).clip(0)
    taper = np.minimum(1, (_BINS[-1] + 1 - _BINS) / 32)
    combs = np.cos(2 * np.pi * BIN_HERTZ[_BINS, None] / _PITCHES) * (taper / taper.sum())[:, None]
    return (smoothing / smoothing.sum(axis=0)).astype("f"), combs.astype("f")


_SMOOTHING, _COMBS = _build_bases()


def compute_harmonicity(power: Array, rows: Array) -> Array:
    """The best comb's fit to each row's fine structure: near 0 for noise, and near 1 for a steady vowel."""
    magnitude = np.sqrt(power[rows, _BINS[0] : _BINS[-1] + 1])
    fine_structure = magnitude / (magnitude @ _SMOOTHING + np.float32(1e-12)) - 1
    return (_COMBS.T @ fine_structure.T).max(axis=0)
