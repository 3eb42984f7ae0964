"""The layout of an utterance's kernel statistics: the packed matrix L, then the vector d."""

import numpy as np

from voxsieve_engine.common.arrays import Array, pack_symmetric, unpack_symmetric


def get_statistics_width(rank: int) -> int:
    return rank * (rank + 3) // 2


def get_rank(statistics: Array) -> int:
    return round((np.sqrt(9 + 8 * statistics.shape[-1]) - 3) / 2)


def compute_posterior_means(statistics: Array) -> Array:
    """J·d of eq. 9: the speaker factors' expected value."""
    rank = get_rank(statistics)
    precisions = unpack_symmetric(statistics[:, :-rank]) + np.eye(rank, dtype="f")
    return np.linalg.solve(precisions, statistics[:, -rank:, None])[..., 0]


def compute_traces(statistics: Array) -> Array:
    """The trace of L. It is proportional to the frame count."""
    rank = get_rank(statistics)
    return statistics[:, :-rank] @ pack_symmetric(np.eye(rank, dtype="f"))


def scale_to_trace(statistics: Array, trace: float | Array) -> Array:
    """Scale each utterance's statistics so that the trace of L is `trace`."""
    return (statistics * (trace / compute_traces(statistics).clip(1e-9))[:, None]).astype("f")
