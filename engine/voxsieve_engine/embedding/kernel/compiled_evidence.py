"""The inner loop of `comparison`. Importing this module compiles it, or loads it from the cache."""

from functools import partial

import numba
import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.jit import compile_cached

# The matrices are too small to vectorise one by one, so this many are factored together, one per SIMD lane.
_LANES = 64


@numba.njit(inline="always")
def _subtract_scaled(row: Array, pivot_row: Array, factor: Array) -> None:
    for lane in range(_LANES):
        row[lane] -= factor[lane] * pivot_row[lane]


@partial(compile_cached, signature="f4[:,::1](f4[:,:], f4[:,:], i8)", fastmath=True, nogil=True, error_model="numpy")
def compute_pairwise_evidence(queries: Array, targets: Array, rank: int) -> Array:
    """g(query + target) by symmetric elimination, which gives the determinant and the quadratic form at once."""
    count, width = targets.shape
    linear_start = width - rank
    result = np.empty((len(queries), count), np.float32)
    target_lanes = np.zeros((width, _LANES), np.float32)
    work = np.empty((width, _LANES), np.float32)
    inverse = np.empty(_LANES, np.float32)
    factor = np.empty(_LANES, np.float32)
    quadratic = np.empty(_LANES, np.float64)
    determinant = np.empty(_LANES, np.float64)
    for start in range(0, count, _LANES):
        lane_count = min(_LANES, count - start)
        for lane in range(lane_count):  # An assignment of slices would take seconds to compile.
            for cell in range(width):
                target_lanes[cell, lane] = targets[start + lane, cell]
        for query in range(len(queries)):
            for cell in range(width):
                value = queries[query, cell]
                for lane in range(_LANES):
                    work[cell, lane] = target_lanes[cell, lane] + value
            quadratic[:] = 0
            determinant[:] = 1
            pivot = 0
            for k in range(rank):
                for lane in range(_LANES):
                    diagonal = work[pivot, lane] + np.float32(1)
                    inverse[lane] = np.float32(1) / diagonal
                    determinant[lane] *= np.sqrt(diagonal)
                    quadratic[lane] += np.float64(work[linear_start + k, lane]) ** 2 / diagonal
                cell = pivot + rank - k
                for i in range(1, rank - k):
                    for lane in range(_LANES):
                        factor[lane] = work[pivot + i, lane] * inverse[lane]
                    _subtract_scaled(work[linear_start + k + i], work[linear_start + k], factor)
                    for j in range(i, rank - k):
                        _subtract_scaled(work[cell], work[pivot + j], factor)
                        cell += 1
                pivot += rank - k
            for lane in range(lane_count):
                result[query, start + lane] = 0.5 * quadratic[lane] - np.log(determinant[lane])
    return result
