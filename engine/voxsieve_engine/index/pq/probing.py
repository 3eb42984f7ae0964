"""Chooses the blocks that a query scans.

A block's scores are modelled as normal, around its centroid's score. That gives each block's expected number of the
query's neighbours, and the blocks that together hold few enough of them are skipped.

The query's own speaker is an outlier to that model. If enrolled over another channel, they are in a block whose
score is low. Channels show on the dominant axes, so a query also scans the blocks that it would without those.
"""

import math

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.index.pq.gallery import Partition
from voxsieve_engine.index.pq.jit import compile_function, inline_function
from voxsieve_engine.index.pq.layout import BLOCK_ROWS, BLOCK_WORDS, CENTROID_STEPS_PER_STD, TILE_BLOCKS, TILE_WORDS

# A priority is a block's quantised score. An empty block has 0, and one outside the partition has the highest.
MIN_PRIORITY, _UNPARTITIONED_PRIORITY = 1, 255
_NO_STEP = np.int32(-(2**31))
_STEPS_PER_STD = 24  # Of the scores within a block.
_SPREAD_STANDARD_DEVIATIONS = 3.5  # About how far a neighbour's score is above its block's.
_MAX_THRESHOLD = _UNPARTITIONED_PRIORITY + 7 * _STEPS_PER_STD
# At `_MAX_THRESHOLD` + priority − threshold: the probability that a row of such a block exceeds the threshold.
_TAIL_PROBABILITIES = np.array(
    [math.erfc(steps / _STEPS_PER_STD / math.sqrt(2)) / 2 for steps in range(_MAX_THRESHOLD, -256, -1)], "f"
)
_MIN_TOP = 10  # With fewer neighbours, the same fraction would miss the best one too often.
# The neighbours' mean priority must exceed the cutoff by this fraction of what the model predicts.
_MIN_MARGIN_RATIO = 0.75


@compile_function
def prioritize_blocks(
    rotated: Array, partition: Partition, block_counts: Array, top: int, skipped_fraction: float, priorities: Array
) -> tuple[int, float]:
    """Fill `priorities`. Return the lowest one to scan, and the lowest plausible mean priority of the neighbours."""
    block_count, variance = len(partition.spreads), 1e-30
    for block in range(block_count, len(priorities)):
        priorities[block] = _UNPARTITIONED_PRIORITY * (block_counts[block] > 0)
    if not block_count:
        return MIN_PRIORITY, 0.0
    for axis in range(len(rotated)):
        variance += rotated[axis] * rotated[axis] * partition.axis_variances[axis]
    scale = np.float32(_STEPS_PER_STD / CENTROID_STEPS_PER_STD / math.sqrt(variance))
    scores, speaker_priorities = np.zeros(block_count, np.float32), np.empty(block_count, np.uint8)
    for axis in range(partition.dominant_axis_count, len(partition.centroids)):
        _add_axis(scores, partition.centroids[axis], scale * rotated[axis])
    speaker_cutoff, _ = _quantize_scores(scores, block_counts, top, skipped_fraction, speaker_priorities)
    for axis in range(partition.dominant_axis_count):
        _add_axis(scores, partition.centroids[axis], scale * rotated[axis])
    for block in range(block_count):  # A block with a wider spread needs a lower score to hold a neighbour.
        scores[block] += np.float32(_STEPS_PER_STD * _SPREAD_STANDARD_DEVIATIONS) * partition.spreads[block]
    cutoff, min_mean_priority = _quantize_scores(scores, block_counts, top, skipped_fraction, priorities)
    for block in range(block_count):
        priorities[block] = max(priorities[block], np.uint8(cutoff * (speaker_priorities[block] >= speaker_cutoff)))
    return cutoff, min_mean_priority


@compile_function
def is_model_plausible(priorities: Array, neighbor_slots: Array, min_mean_priority: float) -> bool:
    """It is not when the neighbours' scores come from axes that the partition ignores, such as a rare channel's."""
    excess = 0.0
    for slot in neighbor_slots:
        priority = priorities[slot // BLOCK_ROWS]
        if priority < _UNPARTITIONED_PRIORITY:
            excess += priority - min_mean_priority
    return excess >= 0


@compile_function
def list_blocks(priorities: Array, min_priorities: Array) -> tuple[Array, Array]:
    """The blocks that any of the queries scans, and for each a bit mask of those queries."""
    blocks, query_masks = np.empty(priorities.shape[1], np.int64), np.zeros(priorities.shape[1], np.int64)
    for query in range(len(priorities)):
        min_priority = min_priorities[query]
        for block in range(len(blocks)):
            query_masks[block] |= np.int64(priorities[query, block] >= min_priority) << query
    count = np.uint64(0)
    for block in range(len(blocks)):
        mask = query_masks[block]
        blocks[count], query_masks[count] = block, mask
        count += np.uint64(mask != 0)
    return blocks[:count], query_masks[:count]


@compile_function
def gather_slot_bits(slot_bits: Array, blocks: Array) -> Array:
    """The bits of `blocks`, in the layout of their window."""
    bits = np.zeros((-(-len(blocks) // TILE_BLOCKS), TILE_WORDS), np.int64)
    source, target = slot_bits.reshape(-1, BLOCK_WORDS), bits.reshape(-1, BLOCK_WORDS)
    for index in range(len(blocks)):
        block = np.uint64(blocks[index])
        for word in range(BLOCK_WORDS):
            target[index, word] = source[block, word]
    return bits


@inline_function
def _add_axis(scores: Array, coordinates: Array, weight: np.float32) -> None:
    for block in range(len(scores)):
        scores[block] += weight * np.float32(coordinates[block])


@compile_function
def _quantize_scores(
    scores: Array, block_counts: Array, top: int, skipped_fraction: float, priorities: Array
) -> tuple[int, float]:
    """As `prioritize_blocks`, from scores in steps of priority."""
    max_step = _NO_STEP  # A maximum of integers vectorises, unlike one of floats.
    for block in range(len(scores)):
        max_step = max(max_step, np.int32(scores[block]) if block_counts[block] else _NO_STEP)
    if max_step == _NO_STEP:
        priorities[: len(scores)] = 0
        return MIN_PRIORITY, 0.0
    offset = np.float32(_UNPARTITIONED_PRIORITY - 2 - max_step)
    for block in range(len(scores)):
        priority = min(max(np.int32(scores[block] + offset), np.int32(MIN_PRIORITY)), np.int32(_UNPARTITIONED_PRIORITY))
        priorities[block] = priority * (block_counts[block] > 0)
    row_counts = np.zeros(_UNPARTITIONED_PRIORITY + 1, np.int32)
    for block in range(len(scores)):
        row_counts[priorities[block]] += block_counts[block]
    return _find_cutoff(row_counts, max(top, _MIN_TOP), skipped_fraction)


@compile_function
def _find_cutoff(row_counts: Array, top: int, skipped_fraction: float) -> tuple[int, float]:
    """`row_counts` is by priority."""
    threshold, high = np.int64(0), np.int64(_MAX_THRESHOLD)
    while high - threshold > 1:  # Find the highest threshold that `top` rows should exceed.
        middle = (threshold + high) // 2
        threshold, high = (middle, high) if _count_neighbors(row_counts, middle) >= top else (threshold, middle)
    probabilities, total = _TAIL_PROBABILITIES[_MAX_THRESHOLD - threshold :], _count_neighbors(row_counts, threshold)
    cutoff, cumulative_count, priority_sum = MIN_PRIORITY, 0.0, 0.0
    for priority in range(MIN_PRIORITY, len(row_counts)):
        if cumulative_count <= skipped_fraction * total:
            cutoff = priority
        cumulative_count += row_counts[priority] * probabilities[priority]
        priority_sum += row_counts[priority] * probabilities[priority] * priority
    return cutoff, cutoff + _MIN_MARGIN_RATIO * (priority_sum / total - cutoff)


@compile_function
def _count_neighbors(row_counts: Array, threshold: int) -> float:
    probabilities, count = _TAIL_PROBABILITIES[_MAX_THRESHOLD - threshold :], np.float32(0)
    for priority in range(len(row_counts)):
        count += np.float32(row_counts[priority]) * probabilities[priority]
    return float(count)
