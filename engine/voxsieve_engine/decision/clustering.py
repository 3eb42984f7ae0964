"""Incremental average-linkage clustering. Clusters only merge, so a voice never leaves the one that it was given."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from voxsieve_engine.common.arrays import Array, iter_blocks
from voxsieve_engine.decision.cohort import MIN_COHORT_SIZE
from voxsieve_engine.decision.linkage import (
    CANDIDATE_COUNT,
    MIN_LINKAGE,
    NEIGHBOR_CLUSTERS,
    ClusterStatistics,
    LinkageWeights,
    compute_margins,
)

# Diarization has told the voices of one recording apart, but it sometimes splits one person in two.
_SHARED_RECORDING_MARGIN = 0.2
# Without a cohort, the cohesion test cannot tell how alike the channel makes strangers. This is for a bad channel.
_NO_LOCATION_MARGIN = 0.12
_BLOCK_QUERIES = 64  # So that their neighbourhoods stay in cache.
_MIN_LARGE_ROWS = 1024  # From this many rows, a change to a cohort alone does not outdate a margin.
_MAX_EARLIER_QUERIES = 32  # As candidates, for a query whose neighbours from the index already fill its neighbourhood.


class MergeEvidence(Protocol):
    """What the vectors do not tell. Each argument lists the rows that have been merged into one cluster so far."""

    def is_forbidden(self, first: list[int], second: list[int]) -> bool: ...

    def measure_shared_recordings(self, first: list[int], second: list[int]) -> float:
        """The fraction of the smaller cluster's recordings in which the other also speaks."""

    def passes_pair_test(self, first: list[int], second: list[int]) -> bool: ...


type _Margin = tuple[int, float, float]  # A candidate's index in its neighbourhood; its cohort and cohesion margins.


@dataclass(slots=True)
class _Query:
    row: int
    candidate_rows: Array
    has_merged: bool = False
    is_small_archive: bool = False


class Agglomerator:
    """Merges the rows of `clusters` in place. They are a batch of queries and their nearest clusters."""

    def __init__(self, clusters: ClusterStatistics, evidence: MergeEvidence, weights: LinkageWeights) -> None:
        self._clusters, self._evidence, self._weights = clusters, evidence, weights
        self._roots = np.arange(len(clusters.counts))
        self._merged_rows: dict[int, list[int]] = {}  # By root.

    def merge_queries(self, query_rows: Array, neighbor_rows: Sequence[Array]) -> list[list[int]]:
        """Return the rows of each cluster that has a query. `neighbor_rows` are each query's nearest clusters."""
        pending = deque(self._iter_queries(query_rows, neighbor_rows))
        batch_size = 1
        while pending:
            batch = [pending.popleft() for _ in range(min(batch_size, len(pending)))]
            unfinished, conflict_count = self._merge_batch(batch)
            pending.extendleft(reversed(unfinished))
            # In a small archive most neighbourhoods overlap, and a large batch would be computed in vain.
            batch_size = min(max(1, 2 * (len(batch) - 2 * conflict_count)), _BLOCK_QUERIES)
        return list(map(self._list_rows, dict.fromkeys(self._roots[query_rows].tolist())))

    def _iter_queries(self, query_rows: Array, neighbor_rows: Sequence[Array]) -> Iterator[_Query]:
        """The earlier queries are candidates too, but no index has seen them."""
        means = self._clusters.means[query_rows]
        for block in iter_blocks(len(query_rows), _BLOCK_QUERIES):
            for index, linkages in enumerate(means[block] @ means[: block.stop].T, block.start):
                earlier_rows = query_rows[:index]
                if index > _MAX_EARLIER_QUERIES and len(neighbor_rows[index]) > NEIGHBOR_CLUSTERS:
                    nearest = linkages[:index].argpartition(-_MAX_EARLIER_QUERIES)[-_MAX_EARLIER_QUERIES:]
                    earlier_rows = earlier_rows[nearest]
                yield _Query(int(query_rows[index]), np.concatenate([neighbor_rows[index], earlier_rows]))

    def _merge_batch(self, queries: list[_Query]) -> tuple[list[_Query], int]:
        """Compute all margins at once. Return the queries to repeat, and how many of them had outdated margins."""
        neighborhoods, sizes = self._select_neighborhoods(queries)
        all_rows = [rows[:size] for rows, size in zip(neighborhoods.tolist(), sizes, strict=True)]
        unfinished, changed_rows, conflict_count = [], set[int](), 0
        is_large = len(self._roots) >= _MIN_LARGE_ROWS
        for query, rows, margins in zip(queries, all_rows, self._compute_margins(neighborhoods, sizes), strict=True):
            if not query.has_merged:
                query.is_small_archive = len(rows) <= NEIGHBOR_CLUSTERS
            # Where a cohort is the nearest of many clusters, one member more or less in it hardly changes a margin.
            if not changed_rows.isdisjoint(rows[: 1 + CANDIDATE_COUNT] if is_large else rows):
                conflict_count += 1
            elif (target := self._select_target(rows, margins, query.is_small_archive)) is not None:
                self._merge_clusters(rows[0], target)
                changed_rows |= {rows[0], target}
                # A merged cluster has a less noisy mean, which may show that a further one is the same person.
                query.candidate_rows, query.has_merged = np.array(rows), True
            else:
                continue
            unfinished.append(query)
        return unfinished, conflict_count

    def _select_neighborhoods(self, queries: list[_Query]) -> tuple[Array, list[int]]:
        """For each query, its root and then the nearest other roots. Also return how many of those are valid."""
        roots = self._roots[[query.row for query in queries]][:, None]
        rows = roots.repeat(max(len(query.candidate_rows) for query in queries), axis=1)
        for padded_rows, query in zip(rows, queries, strict=True):
            padded_rows[: len(query.candidate_rows)] = query.candidate_rows
        rows = np.sort(self._roots[rows])
        is_excluded = rows == roots
        is_excluded[:, 1:] |= rows[:, 1:] == rows[:, :-1]
        linkages = np.matvec(self._clusters.means.take(rows, axis=0), self._clusters.means[roots[:, 0]])
        linkages[is_excluded] = -np.inf
        nearest = np.take_along_axis(rows, (-linkages).argsort(kind="stable")[:, :NEIGHBOR_CLUSTERS], axis=1)
        return np.hstack([roots, nearest]), (1 + (~is_excluded).sum(axis=1).clip(max=NEIGHBOR_CLUSTERS)).tolist()

    def _compute_margins(self, neighborhoods: Array, sizes: list[int]) -> list[list[_Margin]]:
        """For each neighbourhood, its candidates. There are none if the nearest is below `MIN_LINKAGE`."""
        results: list[list[_Margin]] = [[] for _ in sizes]
        for size in set(sizes) - {1}:
            indexes = [index for index, item in enumerate(sizes) if item == size]
            margins = compute_margins(self._clusters[neighborhoods[indexes, :size]], self._weights)
            for index, candidates, linkages, *values in zip(indexes, *(item.tolist() for item in margins), strict=True):
                if linkages[0] >= MIN_LINKAGE:
                    results[index] = list(zip(candidates, *values, strict=True))
        return results

    def _select_target(self, rows: list[int], margins: list[_Margin], is_small_archive: bool) -> int | None:
        has_cohort = len(rows) - 1 > MIN_COHORT_SIZE
        for candidate, cohort_margin, cohesion_margin in sorted(margins, key=lambda margin: -min(margin[1:])):
            passes_cohort_test = has_cohort and cohort_margin > 0
            if cohesion_margin <= 0 or not (passes_cohort_test or is_small_archive):
                continue
            pair = self._list_rows(rows[0]), self._list_rows(target := rows[candidate])
            required = _SHARED_RECORDING_MARGIN * math.sqrt(self._evidence.measure_shared_recordings(*pair))
            if cohesion_margin <= required or self._evidence.is_forbidden(*pair):
                continue
            if passes_cohort_test and cohort_margin > required:
                return target
            # A small archive's cohort is missing, or is mostly the same person's other clusters.
            is_cohesive = cohesion_margin > _NO_LOCATION_MARGIN * (not has_cohort)
            if is_small_archive and is_cohesive and not required and self._evidence.passes_pair_test(*pair):
                return target
        return None

    def _list_rows(self, root: int) -> list[int]:
        return self._merged_rows.get(root, [root])

    def _merge_clusters(self, source: int, target: int) -> None:
        self._clusters.merge_rows(source, target)
        self._merged_rows[target] = self._list_rows(target) + self._list_rows(source)
        self._roots[self._merged_rows[target]] = target
