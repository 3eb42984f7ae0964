"""Decides the ids of a batch of voices, and which clusters they show to be one person. It writes nothing."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voxsieve.state.archive import Archive
from voxsieve.state.collection import Collection
from voxsieve.state.records import hash_name
from voxsieve.state.remote_clusters import AnyClusterIndex
from voxsieve.state.voice_ids.names import VoiceNameIndex
from voxsieve_engine.common.arrays import Array, iter_blocks, sort_unique
from voxsieve_engine.decision.clustering import Agglomerator
from voxsieve_engine.decision.linkage import ClusterStatistics, LinkageWeights
from voxsieve_engine.embedding.voiceprints import Voiceprints

_PAIR_TEST_FALSE_ALARM = 0.01
_MAX_PAIR_TEST_VOICES = 16  # Of each cluster.
_SEARCH_BLOCK_QUERIES = 256  # It bounds the size of a request to the shards.


class VoiceBatch(NamedTuple):
    """Voices that have no id yet. A recording's voices are all in one batch."""

    keys: Array
    recording_keys: Array
    statistics: ClusterStatistics  # Each voice as a cluster.
    voiceprints: Voiceprints | None = None  # None if they are in the store.


class AssignmentPlan(NamedTuple):
    voice_ids: list[int]  # One for each voice of the batch.
    merges: list[tuple[int, int]]  # An existing id, and the one that it becomes an alias of.


@dataclass(frozen=True)
class AssignmentPlanner:
    collection: Collection
    archive: Archive
    index: AnyClusterIndex
    names: VoiceNameIndex
    weights: LinkageWeights

    def plan_assignment(self, batch: VoiceBatch) -> AssignmentPlan:
        return self._cluster_queries(batch, batch.keys[:0])

    def plan_merges(self, roots: Array) -> list[tuple[int, int]]:
        """Compare existing clusters with their neighbours again."""
        return self._cluster_queries(
            VoiceBatch(roots[:0], roots[:0], self.index.get_statistics(roots[:0])), roots
        ).merges

    def _cluster_queries(self, batch: VoiceBatch, query_roots: Array) -> AssignmentPlan:
        """The rows are the existing clusters that are involved, then the batch's voices."""
        means = self.index.get_statistics(query_roots).means if len(query_roots) else batch.statistics.means
        blocks = iter_blocks(len(means), _SEARCH_BLOCK_QUERIES)
        neighbors = [item for block in blocks for item in self.index.find_neighbors(means[block])]
        roots = sort_unique(np.concatenate([query_roots, *neighbors]))
        clusters = ClusterStatistics.concatenate(self.index.get_statistics(roots), batch.statistics)
        counts, voice_rows = clusters.counts.copy(), len(roots) + np.arange(len(batch.keys))
        agglomerator = Agglomerator(clusters, _BatchEvidence(self, roots, batch), self.weights)
        query_rows = np.concatenate([roots.searchsorted(query_roots), voice_rows])
        voice_ids, merges, founders = [0] * len(batch.keys), [], []
        for rows in agglomerator.merge_queries(query_rows, list(map(roots.searchsorted, neighbors))):
            # The largest cluster keeps its id, so that the fewest published ids become aliases.
            existing_rows = sorted((row for row in rows if row < len(roots)), key=lambda row: (-counts[row], row))
            indexes = sorted(row - len(roots) for row in rows if row >= len(roots))
            if existing_rows:
                survivor, *others = roots[existing_rows].tolist()
                merges += [(other, survivor) for other in others]
                for index in indexes:
                    voice_ids[index] = survivor
            else:
                founders.append(indexes)
        new_ids = self._derive_new_ids(batch.keys[[indexes[0] for indexes in founders]].tolist())
        for indexes, voice_id in zip(founders, new_ids, strict=True):
            for index in indexes:
                voice_ids[index] = voice_id
        return AssignmentPlan(voice_ids, merges)

    def _derive_new_ids(self, keys: list[int]) -> list[int]:
        """A new id is its first voice's key, unless that is used. So a rebuilt archive has the same ids."""
        if not keys:
            return []
        parents, tombstones = self.index.table.aliases.parents, self.archive.voice_ids.read_tombstones(keys)
        is_used = self.index.contains_roots(np.array(keys)) | np.array(tombstones, bool) | [k in parents for k in keys]
        retried = iter(self._derive_new_ids([hash_name(f"voice id {keys[i]}") for i in np.flatnonzero(is_used)]))
        return [next(retried) if is_used[index] else key for index, key in enumerate(keys)]


class _BatchEvidence:
    """The `MergeEvidence` for rows that are `roots`, and then the voices of `batch`."""

    def __init__(self, planner: AssignmentPlanner, roots: Array, batch: VoiceBatch) -> None:
        self._planner, self._batch, self._table = planner, batch, planner.index.table
        self._roots, self._recording_keys = roots.tolist(), batch.recording_keys.tolist()

    def is_forbidden(self, first: list[int], second: list[int]) -> bool:
        """A user has split them, or named them as different speakers."""
        aliases, sides = self._table.aliases, [set(self._get_roots(rows)) for rows in (first, second)]
        if not all(sides):
            return False
        if any(aliases.list_distinct_roots(root) & sides[1 - side] for side in (0, 1) for root in sides[side]):
            return True
        voice_ids = [item for root in sides[0] | sides[1] for item in (root, *aliases.list_aliases(root))]
        return len(set(self._planner.names.read_names(voice_ids).values())) > 1

    def measure_shared_recordings(self, first: list[int], second: list[int]) -> float:
        sides = [{self._recording_keys[index] for index in self._get_indexes(rows)} for rows in (first, second)]
        roots = [self._get_roots(rows) for rows in (first, second)]
        if all(roots):  # No existing cluster has a voice from the batch's recordings.
            for side, side_roots in zip(sides, roots, strict=True):
                side.update(self._table.columns["recording_keys"][self._list_member_rows(side_roots)].tolist())
            return len(sides[0] & sides[1]) / min(map(len, sides))
        sizes = [math.inf if side_roots else len(side) for side, side_roots in zip(sides, roots, strict=True)]
        return len(sides[0] & sides[1]) / min(sizes)

    def passes_pair_test(self, first: list[int], second: list[int]) -> bool:
        policy, (query, candidate) = self._planner.collection.policy, map(self._read_voiceprints, (first, second))
        if not (len(query) and len(candidate)):  # They have been erased since the index was synchronised.
            return False
        speaker = policy.prepare_speakers(candidate, np.array([len(candidate)]))
        trial_count = max(1, len(self._roots) + len(self._batch.keys) - 1)
        decision = policy.decide(policy.prepare_pooled_query(query)[0], speaker, _PAIR_TEST_FALSE_ALARM, trial_count)
        return decision.outcome == "match"

    def _get_roots(self, rows: list[int]) -> list[int]:
        return [self._roots[row] for row in rows if row < len(self._roots)]

    def _list_member_rows(self, roots: list[int]) -> Array:
        return self._table.list_members(np.array(roots))[0]

    def _get_indexes(self, rows: list[int]) -> list[int]:
        return [row - len(self._roots) for row in rows if row >= len(self._roots)]

    def _read_voiceprints(self, rows: list[int]) -> Voiceprints:
        batch, indexes, keys = self._batch, self._get_indexes(rows), []
        if roots := self._get_roots(rows):
            keys = self._table.row_ids.get_keys(self._list_member_rows(roots)).tolist()
        if batch.voiceprints is None:
            keys += batch.keys[indexes].tolist()
        stored = self._planner.archive.read_voiceprints(keys[:_MAX_PAIR_TEST_VOICES]).voiceprints
        return stored if batch.voiceprints is None else Voiceprints.concatenate([stored, batch.voiceprints[indexes]])
