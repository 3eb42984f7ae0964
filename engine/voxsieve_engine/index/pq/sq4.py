"""A 4-bit scalar quantisation (SQ4) of each row, in whole cache lines.

The scan's candidates are scattered in memory, so their cost is the cache lines read. An SQ4 code prunes nearly all of
them for a fraction of what their rows would cost.
"""

import math

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.index.columns import CACHE_LINE_BYTES
from voxsieve_engine.index.pq.intrinsics import dot_shifted_words, get_address, prefetch
from voxsieve_engine.index.pq.jit import compile_function, inline_function
from voxsieve_engine.index.pq.layout import SQ4_STEP_BYTES

_PREFETCH_ROWS = 40
_MAX_LINE_WEIGHT = 4000  # Of all the weights for one line, so that its products add up within 16 bits.
_ZERO_LEVEL = 7.5
_STEPS_PER_STD = 2.7  # For a Gaussian row, whose largest axis reaches the last step.
_LINE_AXES, _LINE_FLOATS = 2 * CACHE_LINE_BYTES, CACHE_LINE_BYTES // 4


def write_sq4_codes(points: Array, residual_codes: Array, slots: Array, sq4_codes: Array) -> None:
    """`points` is (axes, len(slots)), so that the work vectorises across rows. Axis i is a code's nibble i."""
    (axis_count, count), byte_count = points.shape, sq4_codes.shape[1] - SQ4_STEP_BYTES
    largest, omitted_energy = np.zeros(count, np.float32), np.zeros(count, np.float32)
    for axis in range(min(axis_count, 2 * byte_count)):
        for i in range(count):
            largest[i] = max(largest[i], abs(points[axis, i]))
    for axis in range(2 * byte_count, axis_count):
        for i in range(count):
            omitted_energy[i] += points[axis, i] * points[axis, i]
    inverses, floats = np.zeros(count, np.float32), sq4_codes.view(np.float32)
    for i in range(count):
        # A row that is large on the omitted axes gets a large step, and so a large standard error.
        omitted_std = math.sqrt(omitted_energy[i] / max(1, axis_count - 2 * byte_count))
        step = max(largest[i] / _ZERO_LEVEL, omitted_std / _STEPS_PER_STD, 1e-20)
        floats[slots[i], -1], inverses[i] = step, 1 / step
    packed = np.zeros((byte_count, count), np.uint8)
    for axis in range(min(axis_count, 2 * byte_count)):
        for i in range(count):
            level = np.int32(points[axis, i] * inverses[i] + np.float32(_ZERO_LEVEL + 0.5))
            packed[axis // 2, i] |= level << 4 * (axis % 2)
    for i in range(count):
        for byte in range(byte_count):
            sq4_codes[slots[i], byte] = packed[byte, i]
        # The lowest byte of the step hardly matters, so it holds this, which then costs no further cache line.
        sq4_codes[slots[i], byte_count] = residual_codes[i]


# A query's weights, each line's sum of them, their unit, the standard error of a score for a step of 1, and an excess.
# Rounding makes SQ4 scores vary more than exact ones, and omitting axes makes them vary less. The excess is the net
# result, as a fraction of the squared standard error.
Sq4Query = tuple[Array, Array, float, float, float]


@compile_function
def prepare_sq4_query(rotated: Array, code_bytes: int) -> Sq4Query:
    line_count, axis_count = code_bytes // CACHE_LINE_BYTES, min(len(rotated), 2 * (code_bytes - SQ4_STEP_BYTES))
    max_line_sum, rounding_variance, omitted_variance = 1e-30, 1e-30, 0.0
    for line in range(line_count):
        line_sum = 0.0
        for value in rotated[line * _LINE_AXES : min(axis_count, (line + 1) * _LINE_AXES)]:
            line_sum, rounding_variance = line_sum + abs(value), rounding_variance + value * value * (1 / 12)
        max_line_sum = max(max_line_sum, line_sum)
    for value in rotated[axis_count:]:
        omitted_variance += value * value * _STEPS_PER_STD**2
    unit, variance = max_line_sum / _MAX_LINE_WEIGHT, rounding_variance + omitted_variance
    weights, weight_sums = np.zeros((line_count, 4, _LINE_AXES // 4), np.int16), np.zeros(line_count, np.int32)
    for axis in range(axis_count):
        line, word, nibble = axis // _LINE_AXES, axis % _LINE_AXES // 4, axis % 4
        weight = np.int32(np.rint(rotated[axis] * (1 / unit)))
        weight_sums[line] += weight
        weights[line, nibble, word] += weight
        if nibble < 3:  # Nibble j is (word >> 4j) − 16 × (word >> 4(j + 1)), so the words need no masking.
            weights[line, nibble + 1, word] -= 16 * weight
    return weights, weight_sums, unit, math.sqrt(variance), (rounding_variance - omitted_variance) / variance


@compile_function
def score_sq4_codes(query: Sq4Query, sq4_codes: Array, slots: Array) -> tuple[Array, Array]:
    """Return each row's approximate score minus the mean row's, and its standard error."""
    weights, weight_sums, unit, unit_error, _ = query
    scores, errors = np.zeros(len(slots), np.float32), np.empty(len(slots), np.float32)
    code_bytes, floats, offset = sq4_codes.shape[1], sq4_codes.view(np.float32), np.float32(0)
    partial_sums = np.empty(len(slots), np.int64)
    for line in range(len(weights)):
        codes, line_weights = get_address(sq4_codes) + line * CACHE_LINE_BYTES, get_address(weights[line])
        zero_dot = 8 * weight_sums[line]
        offset += np.float32((8 - _ZERO_LEVEL) * weight_sums[line])
        # The rows are scattered in memory, and without prefetching their latency would exceed the scan's time.
        for index in range(min(_PREFETCH_ROWS, len(slots))):
            prefetch(codes + slots[index] * code_bytes)
        for index in range(len(slots)):
            prefetch(codes + slots[np.uint64(min(index + _PREFETCH_ROWS, len(slots) - 1))] * code_bytes)
            partial_sums[index] = dot_shifted_words(codes + slots[index] * code_bytes, line_weights)
            errors[index] = floats[
                slots[index], np.uint64(line * _LINE_FLOATS + _LINE_FLOATS - 1)
            ]  # The last is valid.
        for index in range(len(slots)):
            sums = partial_sums[index]
            scores[index] += np.int16(sums + (sums >> 16) + (sums >> 32) + (sums >> 48) - zero_dot)
    for index in range(len(slots)):
        scores[index] = (scores[index] + offset) * errors[index] * np.float32(unit)
        errors[index] *= np.float32(unit_error)
    return scores, errors


@inline_function
def get_residual_code(sq4_codes: Array, slot: int) -> int:
    code: int = sq4_codes[slot, -SQ4_STEP_BYTES]
    return code
