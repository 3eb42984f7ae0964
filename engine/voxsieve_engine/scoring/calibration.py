"""Turns raw scores into log-likelihood ratios that allow for duration, bandwidth and distortion.

    llr = a(x)·a(y)·(raw − pivot) + c(x) + c(y) + shared·narrow(x)·narrow(y)

Here a and c depend on one side's quality measures alone: `compute_quality_measures`, then the distortion. That keeps
the result an inner product of two vectors, one per side, so an index ranks by the calibrated score at no extra cost.
"""

import msgspec
import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.packing import SerializableStruct

CALIBRATION_DIMS = 5
NARROWBAND_COLUMN = 2  # Its column in `compute_quality_measures`.


def compute_quality_measures(seconds: Array, narrowband: Array, counts: Array | None = None) -> Array:
    """Duration, bandwidth and recording-count terms. Each is bounded, so no duration is far from the training range."""
    duration_term = 3 / (3 + seconds)
    pooling_term = np.zeros(len(seconds)) if counts is None else 1 - 1 / counts
    return np.column_stack(
        [np.ones(len(seconds)), duration_term, narrowband, duration_term * narrowband, pooling_term]
    ).astype("f")


class Calibration(SerializableStruct, frozen=True):
    log_scale: Array  # log a = measures @ log_scale
    offset: Array  # c = measures @ offset
    pivot: float
    narrowband_pair_offset: float = msgspec.field(name="shared")

    @classmethod
    def create_identity(cls) -> Calibration:
        return cls(np.zeros(5, "f"), np.zeros(5, "f"), 0.0, 0.0)

    def build_query_rows(self, vectors: Array, biases: Array, measures: Array) -> Array:
        scaled, scale, bias, offset = self._compute_terms(vectors, biases, measures)
        return _stack_columns(
            scaled,
            bias,
            scale,
            offset,
            np.ones_like(scale),
            self.narrowband_pair_offset * measures[:, NARROWBAND_COLUMN],
        )

    def build_speaker_rows(self, vectors: Array, biases: Array, measures: Array) -> Array:
        scaled, scale, bias, offset = self._compute_terms(vectors, biases, measures)
        return _stack_columns(scaled, scale, bias, np.ones_like(scale), offset, measures[:, NARROWBAND_COLUMN])

    def _compute_terms(self, vectors: Array, biases: Array, measures: Array) -> tuple[Array, Array, Array, Array]:
        measures = measures[:, : len(self.offset)]  # The identity has no weights for the back end's measures.
        scale = np.exp(measures @ self.log_scale)
        return vectors * scale[:, None], scale, scale * (biases - self.pivot / 2), measures @ self.offset


def _stack_columns(*columns: Array) -> Array:
    return np.column_stack(columns).astype("f", copy=False)
