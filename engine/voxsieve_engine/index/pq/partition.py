"""Groups similar rows into the scan's blocks, so that a search can skip the blocks that are far from its query.

Rows are clustered on the directions in which queries differ. Those in which all queries agree, such as PLDA's bias,
have the most variance in the score, but say little about which rows a given query needs.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from voxsieve_engine.common.arrays import Array, compute_symmetric_power, iter_blocks
from voxsieve_engine.index.pq.codebook import Codebook
from voxsieve_engine.index.pq.gallery import Partition
from voxsieve_engine.index.pq.layout import BLOCK_ROWS, CENTROID_STEPS_PER_STD
from voxsieve_engine.index.pq.lloyd import compute_affinities, fit_lloyd

_AXIS_FRACTION = 1 / 3  # Further axes hardly improve the clusters.
_MIN_GROUP_BLOCKS = 96  # Rows are first clustered into groups of about this many blocks, or √blocks if that is more.
_MAX_GROUP_RATIO = 3  # A group that exceeds that size by this ratio is split arbitrarily, to bound time and memory.
_SAMPLES_PER_CENTROID, _ITERATIONS = 96, 3
_MAX_ASSIGNMENT_ROUNDS = 8
_DOMINANT_SCALE_RATIO, _REFERENCE_AXES = 1.3, 24  # To the median scale of this many leading axes.
_PROJECTION_BLOCK_ROWS = 2048


def build_empty_partition() -> Partition:
    return Partition(np.empty((0, 0), np.int8), np.empty(0, "f"), np.empty(0, "f"), 0)


def partition_rows(
    rows: Array, read_rows: Callable[[Array], Array], codebook: Codebook, query_covariance: Array
) -> tuple[Partition, Array, Array]:
    """Return the partition, the rows of its blocks in order, and the rows that are in no block."""
    axis_count = math.ceil(_AXIS_FRACTION * len(codebook.mean))
    covariance = codebook.from_axes.T @ query_covariance @ codebook.from_axes
    projection = (codebook.to_axes @ compute_symmetric_power(covariance, 0.5)).astype("f")

    def project_rows(indexes: Array) -> Array:
        blocks, leading_axes = iter_blocks(len(indexes), _PROJECTION_BLOCK_ROWS), projection[:, :axis_count]
        return np.concatenate([(read_rows(indexes[block]) - codebook.mean) @ leading_axes for block in blocks])

    block_rows, remainders, means, variances = [], [], [], []
    for group in _iter_groups(rows, project_rows):
        if block_count := len(group) // BLOCK_ROWS:
            group = group[_order_by_block(project_rows(group), block_count)]
        block_rows.append(group[: block_count * BLOCK_ROWS])
        remainders.append(group[block_count * BLOCK_ROWS :])
        for block in iter_blocks(block_count * BLOCK_ROWS, _PROJECTION_BLOCK_ROWS):
            vectors = read_rows(group[block]).reshape(-1, BLOCK_ROWS, len(codebook.mean))
            means.append(vectors.mean(axis=1))
            deviations = ((vectors - means[-1][:, None]) @ projection).reshape(len(vectors), -1)
            variances.append(np.vecdot(deviations, deviations) + 1e-20)
    centroids = (np.concatenate(means) - codebook.mean) @ codebook.to_axes[:, :axis_count]
    axis_variances, block_variances = np.ones(len(codebook.mean), "f"), np.concatenate(variances)
    axis_variances[:axis_count] = (1 - centroids.var(axis=0)).clip(min=CENTROID_STEPS_PER_STD**-2)
    scales = codebook.axis_scales[:axis_count]
    partition = Partition(
        np.ascontiguousarray(_quantize_centroids(centroids).T),
        np.sqrt(block_variances / block_variances.mean()),
        axis_variances,
        int(np.count_nonzero(scales > _DOMINANT_SCALE_RATIO * np.median(scales[:_REFERENCE_AXES]))),
    )
    return partition, np.concatenate(block_rows), np.concatenate(remainders)


def update_centroid(partition: Partition, codebook: Codebook, block: int, vectors: Array) -> None:
    """From the block's remaining rows. If one person filled it, the old centroid would outlive their erasure."""
    mean = (vectors - codebook.mean).sum(axis=0) / max(len(vectors), 1)
    partition.centroids[:, block] = _quantize_centroids(mean @ codebook.to_axes[:, : len(partition.centroids)])


def _quantize_centroids(centroids: Array) -> Array:
    return np.rint(CENTROID_STEPS_PER_STD * centroids).clip(-127, 127).astype(np.int8)


def _iter_groups(rows: Array, project_rows: Callable[[Array], Array]) -> Iterator[Array]:
    group_size = BLOCK_ROWS * max(_MIN_GROUP_BLOCKS, math.isqrt(len(rows) // BLOCK_ROWS))
    group_count = math.ceil(len(rows) / group_size)
    sample = np.random.default_rng(0).choice(rows, 4 * _SAMPLES_PER_CENTROID * group_count)
    centroids = _fit_centroids(project_rows(sample), group_count, 2 * _ITERATIONS)
    blocks = iter_blocks(len(rows), _PROJECTION_BLOCK_ROWS)
    labels = np.concatenate([compute_affinities(project_rows(rows[b]), centroids).argmax(axis=1) for b in blocks])
    for group in np.split(rows[labels.astype(np.uint16).argsort(kind="stable")], np.bincount(labels).cumsum()[:-1]):
        yield from (group[block] for block in iter_blocks(len(group), _MAX_GROUP_RATIO * group_size))


def _fit_centroids(sample: Array, count: int, iteration_count: int) -> Array:
    # In many dimensions, a centroid that starts on a point far from the mean attracts no other point.
    initial_centroids = 0.3 * sample[:count] + 0.7 * sample.mean(axis=0)
    return fit_lloyd(sample, initial_centroids, iteration_count)[0]


def _order_by_block(points: Array, block_count: int) -> Array:
    """A permutation of the points: `BLOCK_ROWS` for each block, and then the remaining ones."""
    sample = np.random.default_rng(0).choice(points, _SAMPLES_PER_CENTROID * block_count, replace=False)
    affinities = compute_affinities(points, _fit_centroids(sample, block_count, _ITERATIONS))
    labels, capacities = np.full(len(points), block_count), np.full(block_count, BLOCK_ROWS)
    pending = np.arange(len(points))
    for _ in range(_MAX_ASSIGNMENT_ROUNDS):
        if not capacities.any():
            break
        # Each pending point chooses its nearest open block, which accepts those that would lose the most elsewhere.
        affinities[:, capacities == 0] = np.finfo("f").min
        indexes, choices = np.arange(len(pending)), affinities.argmax(axis=1)
        best_affinities = affinities[indexes, choices]
        affinities[indexes, choices] = np.finfo("f").min
        order = np.lexsort((affinities[indexes, affinities.argmax(axis=1)] - best_affinities, choices))
        counts = np.bincount(choices, minlength=block_count)
        is_accepted = indexes - np.repeat(counts.cumsum() - counts, counts) < capacities[choices[order]]
        labels[pending[order[is_accepted]]] = choices[order[is_accepted]]
        capacities -= np.minimum(counts, capacities)
        pending, affinities = pending[order[~is_accepted]], affinities[order[~is_accepted]]
    labels[pending[: capacities.sum()]] = np.repeat(np.arange(block_count), capacities)
    return labels.astype(np.uint16).argsort(kind="stable")
