"""Decides how deep a search goes.

The rows scored so far give the estimates' error distribution, and a scan of a few tiles gives a histogram of the
estimates. Together they give the expected number of neighbours still missing.
"""

import math

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.index.pq.codebook import RESIDUAL_NORM_LEVELS
from voxsieve_engine.index.pq.gallery import Gallery
from voxsieve_engine.index.pq.jit import compile_function
from voxsieve_engine.index.pq.layout import BLOCK_ROWS, WINDOW_TOP
from voxsieve_engine.index.pq.scan import count_rows_at_least, get_estimate
from voxsieve_engine.index.pq.sq4 import get_residual_code

_TOP_1_MISS_RATIO = 1 / 8  # Of the rate at which the best row is missed, to the fraction of neighbours missed.
_HISTOGRAM_MARGIN = 6  # The histogram extends this far below the base, and its lowest bin has all the remaining rows.
_ERROR_SAMPLE_ROWS = 256  # Of each band, at most.
_MIN_ERROR_SAMPLES = 48
# Rows that share a channel with the query have larger errors than the sampled ones. So a search also goes this far
# below the estimates of the neighbours that it has found.
_NEIGHBOR_STANDARD_ERRORS = 1.7
_ERROR_WEIGHTS = RESIDUAL_NORM_LEVELS**-2

# The count of sampled errors, and the weighted sums of their 0th, 1st and 2nd powers.
ErrorMoments = tuple[float, float, float, float]


@compile_function
def find_quantile(sample: Array, gallery: Gallery, row_count: int) -> int:
    """The highest estimate that about `row_count` rows reach. `sample` has the estimates of the sampled tiles."""
    tiles, slot_bits, estimate = gallery.sampled_tiles, gallery.slot_bits, np.int64(0)
    min_count = count_rows_at_least(sample, tiles, slot_bits, estimate) * row_count / gallery.eligible_count
    for digit in range(sample.shape[1] - 1, -1, -1):
        if count_rows_at_least(sample, tiles, slot_bits, estimate | 1 << digit) >= min_count:
            estimate |= 1 << digit
    return int(estimate)


@compile_function
def build_histogram(sample: Array, gallery: Gallery, base: int) -> Array:
    """The number of eligible rows with each estimate, up to the top of the window that starts at `base`."""
    histogram, higher_count = np.zeros(base + WINDOW_TOP + 1, np.float64), 0
    lowest = max(0, base - _HISTOGRAM_MARGIN)
    for estimate in range(base + WINDOW_TOP, lowest - 1, -1):
        count = count_rows_at_least(sample, gallery.sampled_tiles, gallery.slot_bits, estimate * (estimate > lowest))
        histogram[estimate], higher_count = count - higher_count, count
    for estimate in range(lowest, len(histogram)):
        histogram[estimate] *= gallery.eligible_count / higher_count
    return histogram


@compile_function
def add_error_samples(
    moments: ErrorMoments,
    band: tuple[Array, Array, Array, Array],
    excess: float,
    window: Array,
    sq4_codes: Array,
    scale: tuple[int, float, float],
) -> ErrorMoments:
    """`band` is rows' offsets in the window, their slots, SQ4 scores and standard errors. `scale` is the window's base,
    the score for each step of an estimate, and the boost for each multiple of the median residual norm.
    """
    (count, weight_sum, error_sum, squared_error_sum), (offsets, slots, scores, errors) = moments, band
    base, step, boost = scale
    for index in range(0, len(slots), 1 + len(slots) // _ERROR_SAMPLE_ROWS):
        position = np.uint64(index)
        estimate, code = get_estimate(window, offsets[position]), get_residual_code(sq4_codes, slots[position])
        error = scores[position] + boost * (RESIDUAL_NORM_LEVELS[code] - 1) - step * (base + estimate)
        weight = _ERROR_WEIGHTS[code] * (estimate < WINDOW_TOP)
        count, weight_sum, error_sum = count + (estimate < WINDOW_TOP), weight_sum + weight, error_sum + weight * error
        squared_error_sum += weight * (error * error - excess * errors[position] * errors[position])
    return count, weight_sum, error_sum, squared_error_sum


@compile_function
def compute_neighbor_estimate(window: Array, blocks: Array, best_slots: Array) -> float:
    """The mean estimate of the lower half of the best rows. `blocks` are those of `window`, in ascending order."""
    slots, total = best_slots[len(best_slots) // 2 :], 0
    for slot in slots:
        low, high = 0, len(blocks)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if blocks[middle] <= slot // BLOCK_ROWS else (low, middle)
        total += get_estimate(window, low * BLOCK_ROWS + slot % BLOCK_ROWS)
    return total / len(slots)


@compile_function
def find_final_estimate(
    histogram: Array,
    moments: ErrorMoments,
    step: float,
    best_scores: Array,
    neighbor_estimate: float,
    mean_score: float,
    miss_fraction: float,
) -> int:
    """The highest estimate below which few enough rows should belong in `best_scores`."""
    count, weight_sum, error_sum, squared_error_sum = moments
    if count < _MIN_ERROR_SAMPLES:
        return 0
    # For the median residual norm. The boosts give other rows about the same miss probability.
    error_std = math.sqrt(max((squared_error_sum - error_sum * error_sum / weight_sum) / count, 0.1 * step * step))
    last_misses, first_misses = 0.0, 0.0
    for estimate in range(len(histogram)):
        if estimate + 0.5 >= neighbor_estimate - _NEIGHBOR_STANDARD_ERRORS * error_std / step:
            return estimate
        if histogram[estimate]:
            score = mean_score + error_sum / weight_sum + step * estimate
            last_misses += histogram[estimate] * _compute_tail((best_scores[-1] - score) / error_std)
            first_misses += histogram[estimate] * _compute_tail((best_scores[0] - score) / error_std)
            if last_misses >= miss_fraction * len(best_scores) or first_misses >= miss_fraction * _TOP_1_MISS_RATIO:
                return estimate
    return len(histogram)


@compile_function
def _compute_tail(deviation: float) -> float:
    """The probability that a standard normal variable exceeds `deviation`."""
    return 0.0 if deviation > 7 else 0.5 * math.erfc(deviation * math.sqrt(0.5))
