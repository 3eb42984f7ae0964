"""Gives archived voices their ids: those of a new recording, and those that an earlier format stored without one.

A voice's id is in its own entry, so no crash separates the two. Merges follow, and name the recording that caused them,
so that a retry can announce them.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from voxsieve.schema.errors import StoreUnavailableError
from voxsieve.service.voice_ids.planner import AssignmentPlan, AssignmentPlanner, VoiceBatch
from voxsieve.service.voice_ids.writer import VoiceIdWriter
from voxsieve.state.archive import Archive
from voxsieve.state.archive_indexes import ArchiveSource
from voxsieve.state.collection import Collection
from voxsieve.state.profiles import RecordingProfile, VoiceIdProfile
from voxsieve.state.remote_clusters import AnyClusterIndex, RemoteClusterIndex
from voxsieve.state.voice_ids.cluster_index import ClusterIndex, build_statistics
from voxsieve.state.voice_ids.members import MemberTable, quantize_directions
from voxsieve.state.voice_ids.names import VoiceNameIndex
from voxsieve_engine.common.arrays import Array, sort_unique
from voxsieve_engine.common.progress import Progress
from voxsieve_engine.decision.linkage import LinkageWeights
from voxsieve_engine.embedding.voiceprints import Voiceprints

# A larger batch costs less for each voice. It stays a small fraction of the voices that have ids, so that most of a
# voice's neighbours are whole clusters.
_MIN_BATCH_VOICES, _MAX_BATCH_VOICES, _BATCH_DIVISOR = 256, 2048, 8


class VoiceIdAssigner:
    def __init__(self, collection: Collection, archive: Archive, shards: ArchiveSource | None = None) -> None:
        self.names, self.writer, self.weights = VoiceNameIndex(collection), VoiceIdWriter(archive), LinkageWeights()
        self._collection, self._archive, self._shards = collection, archive, shards
        self._index: AnyClusterIndex | None = None
        self._has_unstored_ids = False

    def sync(self) -> None:
        """If the index is loaded, so that an erasure soon reaches this process's memory."""
        if self._index is not None:
            self._sync_table().update_clusters()

    def release_index(self) -> None:
        self._index, self._has_unstored_ids = None, False

    def load_index(self, progress: Progress, *, allow_unstored: bool = False) -> AnyClusterIndex:
        """Every voice then has an id. With `allow_unstored`, ids that the store refuses are kept in memory."""
        (index := self._assign_missing_ids(progress, allow_unstored)).update_clusters()
        return index

    def assign_recording(
        self,
        recording: RecordingProfile,
        voiceprints: Voiceprints,
        write_voices: Callable[[list[int]], object],
        progress: Progress,
        plan: AssignmentPlan | None = None,
    ) -> MemberTable:
        """`write_voices` stores the voices with the given ids. The returned table has them, and their merges."""
        index, keys = self._assign_missing_ids(progress, allow_unstored=False), np.array(recording.voice_keys)
        directions = quantize_directions(self._collection.scorer, voiceprints)
        statistics = build_statistics(directions, voiceprints.seconds, np.ones(len(keys), int))
        index.update_if_near(statistics.means)
        planner, table = self._build_planner(index), index.table
        batch = VoiceBatch(keys, np.full(len(keys), recording.key), statistics, voiceprints)
        plan = plan or planner.plan_assignment(batch)
        write_voices(plan.voice_ids)
        self.writer.merge_ids(plan.merges, recording.key)
        # Of two processes that store the same new voice at once, at least one reads the other's write here.
        has_concurrent_writes = table.sync_own_voices(keys.tolist(), directions, voiceprints.seconds) > len(keys)
        if plan.merges or has_concurrent_writes:
            table.aliases.sync()
        if has_concurrent_writes:
            index.update_clusters()
            roots = sort_unique(table.find_roots(np.array(plan.voice_ids)))
            if len(roots := roots[index.contains_roots(roots)]) and (merges := planner.plan_merges(roots)):
                self.writer.merge_ids(merges, recording.key)
                table.aliases.sync()
        return table

    def _assign_missing_ids(self, progress: Progress, allow_unstored: bool) -> AnyClusterIndex:
        if self._has_unstored_ids and not allow_unstored:
            self.release_index()
        while (index := self._sync_table()).table.unassigned_count:
            self._backfill_ids(index, progress("Assigning voice ids", index.table.unassigned_count), allow_unstored)
        return index

    def _sync_table(self) -> AnyClusterIndex:
        if self._index is None or self._index.table.version != MemberTable.compute_version(self._collection):
            collection, self._has_unstored_ids = self._collection, False
            self._index = RemoteClusterIndex(collection, self._shards) if self._shards else ClusterIndex(collection)
        self._index.table.sync_voices()
        self._index.table.aliases.sync()
        return self._index

    def _build_planner(self, index: AnyClusterIndex) -> AssignmentPlanner:
        return AssignmentPlanner(self._collection, self._archive, index, self.names, self.weights)

    def _backfill_ids(self, index: AnyClusterIndex, on_progress: Callable[[int], object], allow_unstored: bool) -> None:
        """The batches depend only on the voices' keys, so the result is the same in any store, and after a crash."""
        table, planner = index.table, self._build_planner(index)
        for keys in _iter_unassigned_keys(table):
            index.update_clusters()
            is_found, rows = table.row_ids.find_rows(keys)
            # Another process may have erased or assigned some meanwhile.
            if len(rows := rows[is_found & (table.columns["voice_ids"][rows] < 0)]):
                directions, seconds = table.read_directions(rows)
                statistics = build_statistics(directions, seconds, np.ones(len(rows), int))
                batch = VoiceBatch(table.row_ids.get_keys(rows), table.columns["recording_keys"][rows], statistics)
                self._store_backfill(index, rows, planner.plan_assignment(batch), allow_unstored)
                table.sync_own_voices(batch.keys.tolist(), directions, seconds)
                self._sync_table()
            on_progress(len(keys))

    def _store_backfill(self, index: AnyClusterIndex, rows: Array, plan: AssignmentPlan, allow_unstored: bool) -> None:
        table, keys = index.table, index.table.row_ids.get_keys(rows).tolist()
        if not self._has_unstored_ids:
            try:
                self.writer.merge_ids(plan.merges)
                self.writer.set_voice_ids(dict(zip(keys, plan.voice_ids, strict=True)), overwrite=False)
            except StoreUnavailableError:
                if not allow_unstored:
                    raise
                self._has_unstored_ids = True
        if self._has_unstored_ids:
            table.set_voice_ids(rows, np.array(plan.voice_ids))
            for source, target in plan.merges:
                table.aliases.apply_profile(source, VoiceIdProfile(merged_into=target))


def _iter_unassigned_keys(table: MemberTable) -> Iterator[Array]:
    """Batches of whole recordings."""
    rows = table.list_rows(is_assigned=False)
    keys, recording_keys = table.row_ids.get_keys(rows), table.columns["recording_keys"][rows]
    order = np.lexsort((keys, recording_keys))
    keys, recording_keys, offsets = keys[order], recording_keys[order], [0]
    while offsets[-1] < len(keys):
        assigned_count = len(table.row_ids) - len(keys) + offsets[-1]
        batch_size = min(max(assigned_count // _BATCH_DIVISOR, _MIN_BATCH_VOICES), _MAX_BATCH_VOICES)
        last_key = recording_keys[min(offsets[-1] + batch_size, len(keys)) - 1]
        offsets.append(int(recording_keys.searchsorted(last_key, "right")))
    return (keys[start:end] for start, end in itertools.pairwise(offsets))
