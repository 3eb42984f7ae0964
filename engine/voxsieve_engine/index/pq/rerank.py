"""Scores candidates exactly, if their SQ4 scores leave them a chance, and keeps the best."""

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.index.columns import CACHE_LINE_BYTES
from voxsieve_engine.index.pq.gallery import Gallery
from voxsieve_engine.index.pq.intrinsics import get_address, prefetch
from voxsieve_engine.index.pq.jit import compile_function, inline_function

_PREFETCH_ROWS = 8
_MAX_BISECTIONS = 12


@compile_function
def find_cutoff(values: Array, count: int) -> np.float32:
    """A value that at least `count` of `values` exceed, and if possible few more. This is quicker than a selection."""
    if len(values) <= count:
        return np.float32(-np.inf)
    low, high = values[0], values[0]
    for index in range(len(values)):
        low, high = min(low, values[index]), max(high, values[index])
    cutoff = np.float32(-np.inf)
    for _ in range(_MAX_BISECTIONS):
        middle, higher_count = (low + high) * np.float32(0.5), 0
        for index in range(len(values)):
            higher_count += values[index] > middle
        if higher_count < count:
            high = middle
        else:
            cutoff = low = middle
            if higher_count <= count + count // 4:
                break
    return cutoff


@compile_function
def score_candidates(
    query: Array,
    slots: Array,
    bounds: Array,
    cutoff: np.float32,
    gallery: Gallery,
    best_slots: Array,
    best_scores: Array,
) -> float:
    """Score the rows whose `bounds` exceed `cutoff`, and set their bounds to −∞.

    Return the mean of their scores minus their bounds.
    """
    quantized_rows, scales, slot_rows = gallery.quantized_rows, gallery.scales, gallery.slot_rows
    candidates, count = np.empty(len(slots) + 1, np.uint32), 0
    for index in range(len(slots)):
        candidates[np.uint64(count)] = index
        count += bounds[index] > cutoff
    for position in range(count):
        prefetch(get_address(slot_rows) + slots[candidates[position]] * slot_rows.itemsize)
    row_bytes, offset, distance = quantized_rows.strides[0], 0.0, min(_PREFETCH_ROWS, count)
    for position in range(-distance, count):
        if position + distance < count:
            row = np.uint32(slot_rows[slots[candidates[np.uint64(position + distance)]]])
            for line in range(row_bytes // CACHE_LINE_BYTES + 1):
                prefetch(get_address(quantized_rows) + row * row_bytes + line * CACHE_LINE_BYTES)
            prefetch(get_address(scales) + row * scales.itemsize)
        if position >= 0:
            index = candidates[np.uint64(position)]
            row, score = np.uint32(slot_rows[slots[index]]), np.float32(0)
            for dim in range(len(query)):
                score += query[dim] * np.float32(quantized_rows[row, dim])
            score *= scales[row]
            offset, bounds[index] = offset + score - bounds[index], -np.inf
            if score > best_scores[-1]:
                _insert_sorted(best_slots, best_scores, slots[index], score)
    return offset / max(1, count)


@inline_function
def _insert_sorted(slots: Array, scores: Array, slot: int, score: float) -> None:
    """Insert into arrays in descending order of score, dropping the last entry."""
    rank, one = np.uint64(len(scores) - 1), np.uint64(1)  # Unsigned indexes need no check for a negative value.
    while rank and score > scores[rank - one]:
        scores[rank], slots[rank], rank = scores[rank - one], slots[rank - one], rank - one
    scores[rank], slots[rank] = score, slot
