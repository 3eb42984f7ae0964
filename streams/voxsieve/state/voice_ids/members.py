"""Each archived voice's id, followed from the change log, and the members of any cluster."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec
import numpy as np

from voxsieve.state.collection import Collection
from voxsieve.state.records import RecordCodec
from voxsieve.state.stores.base import ARCHIVED_VOICES, VOICE_IDS, Cursor, MaterializedView, Page
from voxsieve.state.voice_ids.aliases import AliasTable
from voxsieve_engine.common.arrays import Array, iter_blocks, sort_unique
from voxsieve_engine.common.packing import SerializableStruct
from voxsieve_engine.decision.linkage import compute_directions
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.index.columns import ensure_capacity
from voxsieve_engine.index.row_ids import RowIdMap
from voxsieve_engine.scoring.scorer import Scorer

UNASSIGNED, _ERASED = -1, -2
_VIEW_FORMAT = "1"
_MAX_ADDED_ROWS = 48
_READ_BLOCK_VOICES = 4096
_MIN_RECENT_ROWS, _RECENT_ROWS_DIVISOR = 1024, 128


def quantize_directions(scorer: Scorer, voiceprints: Voiceprints) -> Array:
    """Eight bits an axis change a cosine by about 0.001. `normalize_length` restores the scale."""
    directions = compute_directions(scorer, voiceprints)
    return np.rint(directions * (127 / np.abs(directions).max(axis=1, keepdims=True).clip(1e-12))).astype(np.int8)


@dataclass
class _Projector:
    codec: RecordCodec
    scorer: Scorer
    # By key, the direction and the seconds of speech of the voices that this process has just projected and stored.
    known: Mapping[int, tuple[Array, float]] = field(default_factory=dict)

    def project_page(self, page: Page) -> tuple[Array, Array]:
        if all(key in self.known for key in page.keys) and all(page.columns["vectors"]):
            directions, seconds = zip(*(self.known[key] for key in page.keys), strict=True)
            return np.array(directions), np.array(seconds, "f")
        voiceprints = self.codec.decode(page).speakers.voiceprints
        return quantize_directions(self.scorer, voiceprints), voiceprints.seconds.copy()


class _RecordingId(msgspec.Struct, gc=False):
    id: str


class _Member(msgspec.Struct, gc=False):
    """The fields of a `VoiceProfile` that the table needs. Decoding skips the others."""

    recording: _RecordingId
    turns: tuple[tuple[float, float], ...]
    voice_id: int | None = None


_decode_member = msgspec.json.Decoder(_Member).decode


class _MemberUpdate(SerializableStruct, frozen=True):
    deleted: Array  # Keys.
    keys: Array
    columns: dict[str, Array]

    @classmethod
    def from_page(cls, projector: _Projector | None, page: Page) -> _MemberUpdate:
        voice_ids, recording_keys, seconds = [], [], []
        # One at a time, since a page's turns together would trigger many garbage collections.
        for voice in map(_decode_member, filter(None, page.columns["profile"])):
            voice_ids.append(UNASSIGNED if voice.voice_id is None else voice.voice_id)
            recording_keys.append(int(voice.recording.id, 16))
            seconds.append(sum([end - start for start, end in voice.turns]))
        keys, is_live = np.array(page.keys, np.int64), np.array(list(map(bool, page.columns["profile"])), bool)
        columns = {
            "voice_ids": np.array(voice_ids, np.int64),
            "recording_keys": np.array(recording_keys, np.int64),
            "seconds": np.array(seconds, "f"),
        }
        if projector and voice_ids:
            columns["directions"], columns["speech_seconds"] = projector.project_page(page)
        return cls(keys[~is_live], keys[is_live], columns)


class MemberTable:
    """Its `columns` have a row for each voice. `with_directions` keeps those that clustering needs in memory."""

    def __init__(self, collection: Collection, *, with_directions: bool) -> None:
        self.version = self.compute_version(collection)
        self.aliases = AliasTable(collection.store.get_section(VOICE_IDS))
        self.row_ids, self.unassigned_count = RowIdMap(), 0
        self.columns = {name: np.empty(0, np.int64) for name in ("voice_ids", "recording_keys")}
        self.columns["seconds"] = np.empty(0, "f")
        self._collection, self._store = collection, collection.store.get_section(ARCHIVED_VOICES)
        self._cursor: Cursor = {}
        self._changed_ids: list[Array] = []
        self._added_rows: list[int] | None = []
        # The rows in the order of their ids as last sorted, and the rows whose ids have been set since.
        self._sorted_ids = self._sorted_rows = self._recent_rows = np.empty(0, np.int64)
        self._is_sorted = True
        self._projector = _Projector(collection.codec, collection.scorer) if with_directions else None
        decode_page = partial(_MemberUpdate.from_page, self._projector)
        self._view = MaterializedView("voice ids", _VIEW_FORMAT, ["profile"], decode_page, _MemberUpdate)
        if with_directions:
            backend = collection.scorer.backend
            self.columns |= {"directions": np.empty((0, backend.dim), np.int8), "speech_seconds": np.empty(0, "f")}
            version = f"{_VIEW_FORMAT} {backend.digest}"
            self._view = replace(self._view, name="voice directions", version=version, fields=["profile", "vectors"])

    @staticmethod
    def compute_version(collection: Collection) -> tuple[str, str, str]:
        """It includes the store's run id, since a rollback removes voices without a record in the change log."""
        return collection.settings.id, collection.settings.backends[-1], collection.store.get_run_id_and_uptime()[0]

    def read_directions(self, rows: Array) -> tuple[Array, Array]:
        """Return quantised directions and seconds of speech. Both are zero for a voice that has just been erased."""
        if self._projector:
            return self.columns["directions"][rows], self.columns["speech_seconds"][rows]
        codec, scorer = self._collection.codec, self._collection.scorer
        directions, seconds = np.zeros((len(rows), scorer.backend.dim), np.int8), np.zeros(len(rows), "f")
        for block in iter_blocks(len(rows), _READ_BLOCK_VOICES):
            page = self._store.read_entries(self.row_ids.get_keys(rows[block]).tolist(), ["vectors"])
            if len(indexes := block.start + np.flatnonzero(list(map(bool, page.columns["vectors"])))):
                directions[indexes], seconds[indexes] = _Projector(codec, scorer).project_page(page)
        return directions, seconds

    def sync_voices(self) -> int:
        """Return how many voices were added or changed."""
        count, view = 0, self._view
        # Cached views only help the first load, and checking for them takes as long as reading a few changes.
        updates: Iterable[_MemberUpdate] = map(view.compute, self._store.iter_changes(self._cursor, view.fields))
        if not self._cursor:
            updates = itertools.chain.from_iterable(self._store.iter_view(self._cursor, view))
        for update in updates:
            self._apply_update(update)
            count += len(update.keys)
        return count

    def sync_own_voices(self, keys: list[int], directions: Array, seconds: Array) -> int:
        """Like `sync_voices`, but without projecting again the voices that the caller has just stored."""
        if not self._projector:
            return self.sync_voices()
        self._projector.known = dict(zip(keys, zip(directions, seconds.tolist(), strict=True), strict=True))
        try:
            return self.sync_voices()
        finally:
            self._projector.known = {}

    def set_voice_ids(self, rows: Array, voice_ids: Array) -> None:
        previous = self.columns["voice_ids"][rows]
        self.unassigned_count += int((voice_ids == UNASSIGNED).sum() - (previous == UNASSIGNED).sum())
        self.columns["voice_ids"][rows] = voice_ids
        self._changed_ids += [previous, voice_ids]
        added = self._added_rows
        is_addition = added is not None and len(added) + len(rows) <= _MAX_ADDED_ROWS and (previous == _ERASED).all()
        self._added_rows = [*(added or []), *rows.tolist()] if is_addition else None
        limit = max(_MIN_RECENT_ROWS, self.row_ids.end_row // _RECENT_ROWS_DIVISOR)
        self._is_sorted &= len(self._recent_rows) + len(rows) <= limit
        if self._is_sorted:
            self._recent_rows = np.concatenate([self._recent_rows, rows])

    def pop_changed_ids(self) -> Array:
        """The ids, roots or not, whose members or aliases have changed since the last call."""
        voice_ids = np.concatenate([*self._changed_ids, np.fromiter(self.aliases.changed_ids, np.int64)])
        return sort_unique(voice_ids[voice_ids >= 0]) if self.discard_changed_ids() else voice_ids

    def get_added_rows(self) -> list[int] | None:
        """The voices since the last `pop_changed_ids`, provided that nothing else has changed and they are few."""
        return None if self.aliases.changed_ids else self._added_rows

    def discard_changed_ids(self) -> bool:
        """Return whether there were any."""
        has_changed = bool(self._changed_ids or self.aliases.changed_ids)
        self._changed_ids, self.aliases.changed_ids, self._added_rows = [], set(), []
        return has_changed

    def list_rows(self, *, is_assigned: bool) -> Array:
        voice_ids = self.columns["voice_ids"][: self.row_ids.end_row]
        return np.flatnonzero(voice_ids >= 0 if is_assigned else voice_ids == UNASSIGNED)

    def find_roots(self, voice_ids: Array) -> Array:
        parents, roots = self.aliases.parents, voice_ids.copy()
        indexes = np.arange(len(voice_ids))
        if len(voice_ids) > len(parents):
            indexes = np.flatnonzero(np.isin(voice_ids, np.fromiter(parents, np.int64)))
        roots[indexes] = list(map(self.aliases.find_root, voice_ids[indexes].tolist()))
        return roots

    def list_members(self, roots: Array) -> tuple[Array, Array]:
        """Return rows and counts. Each of the distinct `roots` has the next `counts[i]` rows, in key order."""
        column = self.columns["voice_ids"]
        if not self._is_sorted:
            self._sorted_rows = np.argsort(column[: self.row_ids.end_row])
            self._sorted_ids, self._recent_rows = column[self._sorted_rows], self._recent_rows[:0]
            self._is_sorted = True
        pairs = [(item, i) for i, root in enumerate(roots.tolist()) for item in self.aliases.list_aliases(root)]
        aliases, alias_owners = np.array(pairs, np.int64).reshape(-1, 2).T
        order = np.argsort(voice_ids := np.concatenate([roots, aliases]))
        voice_ids, owners = voice_ids[order], np.concatenate([np.arange(len(roots)), alias_owners])[order]
        starts = self._sorted_ids.searchsorted(voice_ids)
        sizes = self._sorted_ids.searchsorted(voice_ids, "right") - starts
        rows = self._sorted_rows[np.repeat(starts - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())]
        rows = np.concatenate([rows, self._recent_rows])
        rows = sort_unique(rows[voice_ids.take(voice_ids.searchsorted(column[rows]), mode="clip") == column[rows]])
        owners = owners[voice_ids.searchsorted(column[rows])]
        return rows[np.lexsort((self.row_ids.get_keys(rows), owners))], np.bincount(owners, minlength=len(roots))

    def _apply_update(self, update: _MemberUpdate) -> None:
        if len(update.deleted):
            rows = self.row_ids.release_rows(update.deleted)
            self.set_voice_ids(rows, np.full(len(rows), _ERASED))
            for name in self.columns.keys() - {"voice_ids"}:
                self.columns[name][rows] = 0
        if len(update.keys):
            is_found, rows = self.row_ids.find_rows(update.keys)
            rows[~is_found] = new_rows = self.row_ids.allocate_rows(update.keys[~is_found])
            if self.row_ids.end_row > len(self.columns["voice_ids"]):
                self.columns = {name: ensure_capacity(column, rows) for name, column in self.columns.items()}
            self.columns["voice_ids"][new_rows] = _ERASED
            self.set_voice_ids(rows, update.columns["voice_ids"])
            for name, values in update.columns.items():
                self.columns[name][rows] = values
