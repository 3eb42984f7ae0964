"""Compiled code that uses the centroids: encoding rows, and making a query's look-up tables."""

import math

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.index.pq.codebook import LEVEL_COUNT, RESIDUAL_NORM_LEVELS
from voxsieve_engine.index.pq.gallery import Quantizer
from voxsieve_engine.index.pq.intrinsics import add_scaled_line, get_address
from voxsieve_engine.index.pq.jit import compile_function

MAX_SUM = 255
_MAX_ENTRY = MAX_SUM // 2  # So that two entries add up within a byte.


def quantize_points(points: Array, bounds: Array, centroids: Array) -> tuple[Array, Array]:
    """Return the codes, with a last row reserved for the residual norm's code, and the squared residual norms.

    `points` is (axes, rows), so that the work vectorises across rows.
    """
    count = points.shape[1]
    distances, min_distances = np.zeros(count, np.float32), np.zeros(count, np.float32)
    squared_errors, codes = np.zeros(count, np.float32), np.zeros((len(bounds), count), np.int32)
    for code in range(len(bounds) - 1):
        min_distances[:] = np.inf
        levels = codes[code]
        for level in range(LEVEL_COUNT):
            distances[:] = 0
            for axis in range(bounds[code], bounds[code + 1]):
                coordinates, centre = points[axis], centroids[axis, level]
                for i in range(count):
                    distances[i] += (coordinates[i] - centre) * (coordinates[i] - centre)
            for i in range(count):
                levels[i] = level if distances[i] < min_distances[i] else levels[i]
                min_distances[i] = min(min_distances[i], distances[i])
        for i in range(count):
            squared_errors[i] += min_distances[i]
    for axis in range(bounds[-1], len(points)):
        for i in range(count):
            squared_errors[i] += points[axis, i] * points[axis, i]
    return codes, squared_errors


@compile_function
def fill_tables(rotated: Array, quantizer: Quantizer, tables: Array) -> tuple[float, float]:
    """Write each level's deficit from its code's best level, in units.

    Return the score for a unit, and the boost for each multiple of the median residual norm.
    """
    bounds, centroids = quantizer.bounds, quantizer.centroids
    contributions, squared_norm = np.zeros((len(tables), LEVEL_COUNT), np.float32), np.float32(0)
    for code in range(len(tables) - 1):
        total = get_address(contributions) + code * contributions.strides[0]
        for axis in range(bounds[code], bounds[code + 1]):  # The levels of an axis fill a cache line.
            add_scaled_line(total, get_address(centroids) + axis * centroids.strides[0], rotated[np.uint64(axis)])
    for axis in range(len(rotated)):
        squared_norm += rotated[axis] * rotated[axis]
    boost, score_range = math.sqrt(squared_norm) * quantizer.boost_ratio, np.float32(1e-20)
    for level in range(LEVEL_COUNT):
        contributions[-1, level] = boost * (RESIDUAL_NORM_LEVELS[level] - 1)
    for code in range(len(tables)):
        max_contribution = np.float32(0)
        for level in range(LEVEL_COUNT):
            max_contribution = max(max_contribution, contributions[code, level])
        for level in range(LEVEL_COUNT):
            contributions[code, level] = max_contribution - contributions[code, level]
        score_range += max_contribution
    # Rows below the average all get an estimate of 0, which leaves finer units for the rows that matter.
    inverse_unit, deficits, entries = np.float32(MAX_SUM) / score_range, contributions.ravel(), tables.ravel()
    for index in range(len(entries)):
        entries[index] = min(np.int32(deficits[index] * inverse_unit + np.float32(0.5)), np.int32(_MAX_ENTRY))
    return float(score_range) / MAX_SUM, boost
