"""An index with one row for each cluster: the mean of its members' directions."""

from collections.abc import Iterator

import numpy as np

from voxsieve.state.collection import Collection
from voxsieve.state.stores.base import ALL_BUCKETS, BUCKETS, Shard
from voxsieve.state.voice_ids.members import MemberTable
from voxsieve_engine.common.arrays import Array, iter_blocks, normalize_length, sort_unique
from voxsieve_engine.decision.linkage import MIN_LINKAGE, NEIGHBOR_CLUSTERS, ClusterStatistics
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.index.columns import ensure_capacity
from voxsieve_engine.index.core import Ranking, SpeakerBatch
from voxsieve_engine.index.pq.index import MIN_QUANTIZED_ROWS, AutoIndex
from voxsieve_engine.index.rankers import InnerProductRanker

# A cluster's statistics come from the members with the smallest keys: a random sample, the same in every process.
MAX_SAMPLED_MEMBERS = 128
_BLOCK_CLUSTERS = 8192
# Adding one row to the index costs nearly as much as adding this many, so changed clusters wait beside it.
_MAX_RECENT_CLUSTERS = 64


def build_statistics(directions: Array, seconds: Array, counts: Array) -> ClusterStatistics:
    """From quantised `directions`."""
    return ClusterStatistics.from_members(normalize_length(directions.astype("f")), seconds, counts)


def iter_statistics(table: MemberTable, roots: Array) -> Iterator[tuple[Array, ClusterStatistics]]:
    """Yield blocks of those of the distinct `roots` that have members, with their statistics."""
    if not len(roots):
        return
    rows, counts = table.list_members(roots)
    roots, counts = roots[counts > 0], counts[counts > 0]
    if counts.max(initial=0) > MAX_SAMPLED_MEMBERS:
        ranks = np.arange(len(rows)) - np.repeat(counts.cumsum() - counts, counts)
        rows, counts = rows[ranks < MAX_SAMPLED_MEMBERS], counts.clip(max=MAX_SAMPLED_MEMBERS)
    offset = 0
    for block in iter_blocks(len(roots), _BLOCK_CLUSTERS):
        members = rows[offset : (offset := offset + int(counts[block].sum()))]
        yield roots[block], build_statistics(*table.read_directions(members), counts[block])


class ClusterIndex:
    """A changed cluster is computed again from its members, so an erased voice leaves no trace in it.

    A shard has the clusters whose roots are in its buckets. Their members lie in any bucket, so it reads their
    directions from the store.
    """

    def __init__(self, collection: Collection, shard: Shard = ALL_BUCKETS) -> None:
        self.table, self._shard = MemberTable(collection, with_directions=shard.count == 1), shard
        dim = collection.scorer.backend.dim
        ranker = InnerProductRanker(lambda means: means.embeddings, lambda means, _: means.embeddings.copy(), dim)
        self._index = AutoIndex(ranker, is_adaptive=False)
        self._counts, self._durations = np.empty(0, "f"), np.empty(0, "f")  # By the index's rows.
        self._recent_roots = np.empty(0, np.int64)
        self._recent = ClusterStatistics(np.empty((0, dim), "f"), self._counts, self._durations)

    def __len__(self) -> int:
        return len(self._index) + len(self._recent_roots)

    def update_clusters(self) -> None:
        """Apply the changes that `table` has read."""
        table = self.table
        if not len(changed_ids := table.pop_changed_ids()):
            return
        roots = sort_unique(table.find_roots(changed_ids))
        self._remove_clusters(sort_unique(np.concatenate([changed_ids, roots])))
        if self._shard.count > 1:
            roots = roots[np.isin(roots % BUCKETS, self._shard.buckets)]
        for block_roots, clusters in iter_statistics(table, roots):
            self._add_clusters(block_roots, clusters)

    def update_if_near(self, means: Array) -> None:
        """In a large archive, a few new voices that are unlike every query change no cohort, so they can wait."""
        if len(self) >= MIN_QUANTIZED_ROWS and (rows := self.table.get_added_rows()) is not None:
            directions = normalize_length(self.table.columns["directions"][rows].astype("f"))
            if (directions @ means.T).max(initial=0) < MIN_LINKAGE:
                return
        self.update_clusters()

    def prepare_search(self) -> None:
        self._index.prepare_search()

    def find_neighbors(self, means: Array) -> list[Array]:
        """For each row, ids that include its nearest clusters, with one to spare in case the row is a cluster."""
        return [ranking.keys for ranking in self.rank_clusters(means, NEIGHBOR_CLUSTERS + 1)]

    def rank_clusters(self, means: Array, depth: int) -> list[Ranking]:
        """For each row, clusters that include its `depth` nearest, with their linkages. They are not sorted."""
        indexed_rankings = self._index.search_prepared(means, depth)
        if not len(self._recent_roots):
            return indexed_rankings
        rankings, cluster_count = [], len(self)
        for ranking, linkages in zip(indexed_rankings, means @ self._recent.means.T, strict=True):
            is_near = linkages > (ranking.scores[-1] if len(ranking.keys) >= depth else -np.inf)
            keys = np.concatenate([ranking.keys, self._recent_roots[is_near]])
            scores = np.concatenate([ranking.scores, linkages[is_near]])
            rankings.append(Ranking(keys, scores, cluster_count, ranking.scored_count + len(linkages)))
        return rankings

    def contains_roots(self, voice_ids: Array) -> Array:
        return self._index.find_rows(voice_ids)[0] | (voice_ids[:, None] == self._recent_roots).any(axis=1)

    def get_statistics(self, roots: Array) -> ClusterStatistics:
        is_indexed, rows = self._index.find_rows(roots)
        rows = rows[is_indexed]
        indexed = ClusterStatistics(self._index.ranker.dequantize_rows(rows), self._counts[rows], self._durations[rows])
        if len(rows) == len(roots):
            return indexed
        recent = self._recent[np.nonzero(roots[~is_indexed, None] == self._recent_roots)[1]]
        return ClusterStatistics.concatenate(recent, indexed)[is_indexed.argsort(kind="stable").argsort()]

    def _remove_clusters(self, voice_ids: Array) -> None:
        """`voice_ids` are sorted."""
        self._index.remove(voice_ids)
        is_kept = voice_ids.take(voice_ids.searchsorted(self._recent_roots), mode="clip") != self._recent_roots
        if not is_kept.all():
            self._recent_roots, self._recent = self._recent_roots[is_kept], self._recent[is_kept]

    def _add_clusters(self, roots: Array, clusters: ClusterStatistics) -> None:
        roots = np.concatenate([self._recent_roots, roots])
        clusters = ClusterStatistics.concatenate(self._recent, clusters)
        if len(roots) > _MAX_RECENT_CLUSTERS:
            batch = SpeakerBatch(roots, np.ones(len(roots), int), Voiceprints.from_embeddings(clusters.means, 0))
            rows = self._index.put(batch)
            self._counts, self._durations = ensure_capacity(self._counts, rows), ensure_capacity(self._durations, rows)
            self._counts[rows], self._durations[rows] = clusters.counts, clusters.durations
            roots, clusters = roots[:0].copy(), clusters[[]]
        self._recent_roots, self._recent = roots, clusters
