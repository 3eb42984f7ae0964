"""A streaming top-k for each of several queries, so that memory does not grow with queries × gallery."""

import numpy as np

from voxsieve_engine.common.arrays import Array


class TopK:
    """Few scores exceed the current k-th best, so those that do are buffered and merged in batches."""

    def __init__(self, query_count: int, top: int) -> None:
        self._scores = np.full((query_count, top), -np.inf, np.float32)
        self._indexes = np.zeros((query_count, top), np.intp)
        self._pending: list[tuple[Array, Array, Array]] = []  # Queries, scores and indexes.
        self._pending_count = 0

    def add_scores(self, scores: Array, first_index: int) -> None:
        """`scores` is (queries, candidates)."""
        top, is_candidate = self._scores.shape[1], scores > self._scores[:, -1:]
        if np.count_nonzero(is_candidate) > 4 * self._scores.size:
            is_candidate &= scores >= np.partition(scores, -top, axis=1)[:, -top, None]
        hits = np.flatnonzero(is_candidate)
        queries, indexes = np.divmod(hits, scores.shape[1])
        self._pending.append((queries, scores.take(hits), indexes + first_index))
        self._pending_count += len(hits)
        if 2 * self._pending_count >= self._scores.size:
            self.collect_results()

    def collect_results(self) -> tuple[Array, Array]:
        """Return the indexes and their scores, best first. Unused entries have the score −∞."""
        if self._pending_count:
            count, top = self._scores.shape
            current = np.arange(count).repeat(top), self._scores.ravel(), self._indexes.ravel()
            queries, scores, indexes = map(np.concatenate, zip(current, *self._pending, strict=True))
            order = _sort_descending(scores)
            order = order[queries.astype(np.min_scalar_type(count))[order].argsort(kind="stable")]  # A radix sort.
            best = order[queries[order].searchsorted(np.arange(count))[:, None] + np.arange(top)]
            self._scores, self._indexes = scores[best], indexes[best]
        self._pending, self._pending_count = [], 0
        return self._indexes, self._scores


def _sort_descending(scores: Array) -> Array:
    """A stable order. NumPy sorts integers with SIMD, several times as fast as `argsort` or `lexsort` on floats."""
    bits = (0 - scores).astype("f", copy=False).view(np.int32)  # Unlike negation, this gives one sign for zero.
    keys = (bits ^ (bits >> 31 & 0x7FFFFFFF)).astype(np.int64) << 32 | np.arange(len(scores))
    keys.sort()
    return keys & 0xFFFFFFFF
