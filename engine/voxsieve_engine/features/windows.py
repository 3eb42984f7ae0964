"""Running windows down the rows of an array. Row i's window is rows i - before to i + after.

Each pass doubles the span that a row covers, so a window of w rows takes about log2(w) passes.
scipy.ndimage has the same filters, but is slow to import.
"""

import numpy as np

from voxsieve_engine.common.arrays import Array


def compute_running_max(values: Array, before: int, after: int) -> Array:
    """Windows stop at the array's edges."""
    return _compute_running_extreme(np.maximum, values, before, after)


def compute_running_min(values: Array, before: int, after: int) -> Array:
    """Windows stop at the array's edges."""
    return _compute_running_extreme(np.minimum, values, before, after)


def compute_running_mean(values: Array, before: int, after: int) -> Array:
    """Rows beyond the array's edges count as zeros.

    A cumulative sum would be shorter, but its rounding depends on where the array starts, and a
    recording must give the same result however it is cut into chunks.
    """
    count, width = len(values), before + after + 1
    sums = np.zeros((before + count + after, *values.shape[1:]), np.result_type(values, np.float32))
    sums[before : before + count] = values
    total = np.zeros((count, *values.shape[1:]), sums.dtype)
    span, covered = 1, 0
    while covered < width:
        if width & span:  # The window is tiled by one span for each binary digit of its width.
            total += sums[covered : covered + count]
            covered += span
        if covered < width:
            sums = sums[:-span] + sums[span:]
            span *= 2
    total /= width
    return total


def _compute_running_extreme(reducer: np.ufunc, values: Array, before: int, after: int) -> Array:
    if not len(values):
        return values.copy()
    extremes = np.empty((before + len(values) + after, *values.shape[1:]), values.dtype)
    end = before + len(values)
    extremes[:before], extremes[before:end], extremes[end:] = values[0], values, values[-1]
    span, width = 1, before + after + 1
    while span < width:
        shift = min(span, width - span)  # The last two spans may overlap, which an extreme ignores.
        extremes = reducer(extremes[:-shift], extremes[shift:])
        span += shift
    return extremes
