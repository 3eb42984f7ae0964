"""The embedded store: one SQLite file for each collection."""

import itertools
import math
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from voxsieve.schema.errors import DamagedStoreError, StoreError, StoreUnavailableError
from voxsieve.state.stores.base import (
    ALL_BUCKETS,
    FIELDS,
    FIRST_PAGE_ENTRIES,
    RECEIPT_SECONDS,
    Change,
    Cursor,
    Damage,
    Entry,
    Field,
    MaterializedView,
    Page,
    Shard,
    Watermarks,
    describe_missing_collection,
    get_bucket,
)
from voxsieve.state.stores.checksums import hash_text
from voxsieve.state.stores.key_versions import (
    KeyVersionError,
    ValueRewriter,
    hash_receipt_name,
    hash_value_name,
    may_be_counter,
    require_plaintext,
)
from voxsieve.state.stores.legacy import UpgradeHook
from voxsieve.state.stores.sqlite_batch import ChangeBatch, are_plain_inserts
from voxsieve.state.stores.sqlite_database import BUSY_MILLISECONDS, SqliteDatabase
from voxsieve.state.stores.sqlite_log import MAX_SEQUENCE, EntryLog, measure_rows
from voxsieve.state.stores.sqlite_map import ChecksummedMap
from voxsieve.state.stores.sqlite_upgrade import MARKER_SCHEMA, upgrade_database
from voxsieve.state.stores.sqlite_views import VIEW_SCHEMA, SpanResult, ViewCache
from voxsieve_engine.common.packing import pack

_SCHEMA = [
    *ChecksummedMap.build_schema("named_values"),
    *ChecksummedMap.build_schema("request_receipts"),
    *VIEW_SCHEMA,
    *MARKER_SCHEMA,
]
# Views are cached by spans of this many sequence numbers.
SPAN = 8192
_MIN_TAIL_ROWS = 256  # The last span's view is extended once this many rows have been appended.
_VIEW_BUSY_MILLISECONDS = 200  # Caching is optional, so a search hardly waits for the write lock.
_MIN_COMPACTION_BYTES = 1 << 20
_CHECK_BATCH_ENTRIES = 1024
_KEY_VERSION_ID = hash_text("key version")
_encode_integer = struct.Struct(">Q").pack


class _SectionState(msgspec.Struct, array_like=True):
    """A section has tables once it has this value."""

    head: int = 0  # The last sequence number.
    entry_count: int = 0
    current_bytes: int = 0
    superseded_bytes: int = 0


class SqliteStore:
    def __init__(self, database: SqliteDatabase, section: str = "") -> None:
        self.database, self._section = database, section
        self._values = ChecksummedMap(database, "named_values")
        self._receipts = ChecksummedMap(database, "request_receipts")
        self._sequences = ChecksummedMap(database, f"keys_{section}")  # From each key to its row in the log.
        self._tombstones = ChecksummedMap(database, f"tombstones_{section}")
        self._log, self._views = EntryLog(database, f"log_{section}"), ViewCache(database, section)
        self._state_id, self._fence_id = hash_text(f"section:{section}"), hash_text(f"fence:{section}")
        self._may_compact = True

    @staticmethod
    def get_path(directory: Path, collection: str) -> Path:
        return directory / f"{collection}.sqlite"

    @classmethod
    def open(cls, directory: Path, collection: str, on_upgrade: UpgradeHook) -> SqliteStore:
        def upgrade(database: SqliteDatabase) -> None:
            upgrade_database(database, cls(database), on_upgrade)

        return cls(SqliteDatabase(cls.get_path(directory, collection), _SCHEMA, upgrade))

    @property
    def location(self) -> str:
        return str(self.database.path)

    def describe_missing(self) -> str:
        path = self.database.path
        others = [name for name in self.list_collections() if name != path.stem]
        return describe_missing_collection(path.stem, str(path.parent), others)

    def list_collections(self) -> list[str]:
        return sorted(path.stem for path in self.database.path.parent.glob("*.sqlite"))

    def get_section(self, name: str) -> SqliteStore:
        return SqliteStore(self.database, name)

    def get_value(self, name: str) -> bytes | None:
        return require_plaintext(self.read_stored_value(name), self.location)

    def read_stored_value(self, name: str) -> bytes | None:
        with self.database.open_transaction():
            return self._values.get(hash_value_name(name))

    def compare_and_swap(self, name: str, old: bytes | None, new: bytes | None, key_version: int | None = 0) -> bool:
        with self.database.open_transaction(write=True):
            if key_version is not None:
                self._check_key_version(key_version)
            if self._values.get(value_id := hash_value_name(name)) != old:
                return False
            if new is None:
                self._values.delete(value_id)
            else:
                self._values.write([(value_id, new)])
            return True

    def raise_key_version(self, key_version: int) -> None:
        with self.database.open_transaction(write=True):
            self._values.write([(_KEY_VERSION_ID, _encode_integer(max(key_version, self._read_key_version())))])

    def rewrite_values(self, rewrite: ValueRewriter, key_version: int) -> None:
        def rewrite_unless_counter(value_id: int, data: bytes) -> bytes:
            return data if may_be_counter(data) else rewrite(value_id, data)

        with self.database.open_transaction(write=True):
            self._check_key_version(key_version)
            self._values.rewrite_rows(rewrite_unless_counter)
            self._receipts.rewrite_rows(rewrite)
            self.database.execute("DELETE FROM views")

    def read_entries(self, keys: Sequence[int], fields: Sequence[Field]) -> Page:
        with self.database.open_transaction():
            sequences = self._read_sequences(keys) if self._read_state() else {}
            page = self._log.read_rows(sequences, fields) if sequences else Page.from_entries({}, fields)
        columns = {name: dict(zip(page.keys, column, strict=True)) for name, column in page.columns.items()}
        return Page(list(keys), {name: list(map(values.get, keys)) for name, values in columns.items()})

    def iter_changes(self, cursor: Cursor, fields: Sequence[Field], shard: Shard = ALL_BUCKETS) -> Iterator[Page]:
        pages = self._iter_pages(cursor, fields, MAX_SEQUENCE, FIRST_PAGE_ENTRIES)
        return pages if shard == ALL_BUCKETS else _select_shard(pages, shard)

    def iter_view[T](self, cursor: Cursor, view: MaterializedView[T], shard: Shard = ALL_BUCKETS) -> Iterator[list[T]]:
        with self.database.open_transaction():
            head = (self._read_state() or _SectionState()).head
        if cursor.get(0, 0) >= head:
            return
        may_cache, page_size = True, FIRST_PAGE_ENTRIES
        while shard == ALL_BUCKETS and (after := cursor.get(0, 0)) < head:
            span = (after + 1) // SPAN
            is_whole, last = after < max(span * SPAN, 1), min((span + 1) * SPAN - 1, head)
            cached = self._views.get(span, view) if is_whole else None
            result = cached or SpanResult(after, 0, [])
            new_row_count = 0
            for page in self._iter_pages({0: result.last}, view.fields, last, page_size):
                result.pages.append(view.compute(page))
                new_row_count, page_size = new_row_count + len(page.keys), page.next_size()
            result.last, result.row_count = max(last, result.last), result.row_count + new_row_count
            if is_whole and may_cache and new_row_count >= (_MIN_TAIL_ROWS if span == head // SPAN else 1):
                may_cache = self._cache_view(span, view, result)
            if result.pages:
                yield result.pages
            cursor[0] = result.last
        yield from ([view.compute(page)] for page in self.iter_changes(cursor, view.fields, shard))

    def list_latest_keys(self, count: int) -> list[int]:
        with self.database.open_transaction():
            cursor = {0: max(0, (self._read_state() or _SectionState()).head - count)}
            pages = self.iter_changes(cursor, ["profile"])
            return [key for page in pages for key, entry in page.iter_entries() if entry]

    def write_changes(self, changes: Sequence[Change]) -> list[bool]:
        if not changes:
            return []
        with self.database.open_transaction(write=True):
            self._check_key_version(changes[0].key_version, len(changes))
            state, fence = self._read_state() or self._create_section(), self.get_fence()
            sequences = self._read_sequences([change.key for change in changes])
            stored = dict(self._log.read_rows(sequences, FIELDS).iter_entries()) if sequences else {}
            keys = [change.key for change in changes if change.tombstone or change.expected_tombstone is not None]
            tombstones = _decode_integers(self._tombstones.read(keys))
            if not (sequences or tombstones) and are_plain_inserts(changes, fence):
                self._append_entries(state, {change.key: change.replace for change in changes})
                self._sequences.set_expiries([(change.key, change.expires) for change in changes if change.expires])
                return [True] * len(changes)
            watermarks = self.read_watermarks(
                list({(get_bucket(change.key), change.watermark.partition) for change in changes if change.watermark})
            )
            batch = ChangeBatch(dict(stored), dict(tombstones), dict(watermarks))
            results = [(c.epoch is None or c.epoch >= fence) and batch.apply_change(c) for c in changes]
            self._write_receipts(list(itertools.compress(changes, results)))
            self._tombstones.write(
                (key, _encode_integer(t)) for key, t in batch.tombstones.items() - tombstones.items()
            )
            self._values.write(
                (self._hash_watermark(*request), mark)
                for request, mark in batch.watermarks.items() - watermarks.items()
            )
            self._write_entries(state, batch, stored, sequences)
        self._compact_if_needed(state)
        return results

    def discard_entries(self, keys: Sequence[int]) -> None:
        with self.database.open_transaction(write=True):
            state, sequences = self._read_state() or self._create_section(), self._read_sequences(keys)
            stored: dict[int, Entry] = {}
            for key, sequence in sequences.items():
                try:
                    stored |= self._log.read_rows({key: sequence}, ["profile"]).iter_entries()
                except DamagedStoreError:
                    stored[key] = {}
                    state.entry_count -= 1
            batch = ChangeBatch({key: {} for key in stored}, {}, {}, dict.fromkeys(stored, True), dict.fromkeys(stored))
            self._write_entries(state, batch, stored, sequences)

    def get_fence(self) -> int:
        with self.database.open_transaction():
            return int.from_bytes(self._values.get(self._fence_id) or b"")

    def raise_fence(self, epoch: int) -> None:
        with self.database.open_transaction(write=True):
            self._values.write([(self._fence_id, _encode_integer(max(epoch, self.get_fence())))])

    def read_receipts(self, requests: Sequence[tuple[int, str]]) -> list[bytes | None]:
        ids = [self._hash_receipt(*request) for request in requests]
        with self.database.open_transaction():
            return list(map(self._receipts.read(ids).get, ids))

    def read_tombstones(self, keys: Sequence[int]) -> list[int]:
        with self.database.open_transaction():
            tombstones = _decode_integers(self._tombstones.read(keys)) if self._read_state() else {}
        return [tombstones.get(key, 0) for key in keys]

    def list_tombstones(self) -> dict[int, int]:
        with self.database.open_transaction():
            return _decode_integers(self._tombstones.read_all()) if self._read_state() else {}

    def read_watermarks(self, requests: Sequence[tuple[int, int]]) -> Watermarks:
        ids = {self._hash_watermark(*request): request for request in requests}
        with self.database.open_transaction():
            return {ids[value_id]: mark for value_id, mark in self._values.read(ids).items()}

    def count_entries(self) -> int:
        with self.database.open_transaction():
            return (self._read_state() or _SectionState()).entry_count

    def list_expired_keys(self, now: float) -> list[int]:
        with self.database.open_transaction():
            return self._sequences.list_expired_ids(now) if self._read_state() else []

    def find_damaged_entries(self) -> list[Damage]:
        """Follows the key index, since a scan of the log cannot continue past a damaged page."""
        with self.database.open_transaction():
            sequences = _decode_integers(self._sequences.read_all()) if self._read_state() else {}
        batches = itertools.batched(sorted(sequences, key=sequences.__getitem__), _CHECK_BATCH_ENTRIES, strict=False)
        return [damage for keys in batches for damage in self._verify_entries(keys)]

    def check_structure(self) -> None:
        with self.database.open_transaction():
            self._values.read_all()
            self._receipts.read_all()
            self.database.check_integrity()

    def get_run_id_and_uptime(self) -> tuple[str, float]:
        return "file", math.inf

    def scrub_files(self) -> str | None:
        """Each write has already zeroed what it replaced."""
        return None

    resume_scrub = check_scrub = scrub_files

    def close(self) -> None:
        self.database.connection.close()

    def _read_state(self) -> _SectionState | None:
        data = self._values.get(self._state_id)
        return msgspec.msgpack.decode(data, type=_SectionState) if data else None

    def _read_key_version(self) -> int:
        return int.from_bytes(self._values.get(_KEY_VERSION_ID) or b"")

    def _check_key_version(self, key_version: int, change_count: int = 0) -> None:
        if key_version != self._read_key_version():
            raise KeyVersionError(self.location, [None] * change_count)

    def _create_section(self) -> _SectionState:
        self._log.create_table()
        for table in ("keys", "tombstones"):
            for statement in ChecksummedMap.build_schema(f"{table}_{self._section}"):
                self.database.execute(statement)
        self._values.write([(self._state_id, pack(state := _SectionState()))])
        return state

    def _read_sequences(self, keys: Sequence[int]) -> dict[int, int]:
        return _decode_integers(self._sequences.read(keys))

    def _iter_pages(self, cursor: Cursor, fields: Sequence[Field], last: int, page_size: int) -> Iterator[Page]:
        while cursor.get(0, 0) < last:
            with self.database.open_transaction():
                head = (self._read_state() or _SectionState()).head
                if cursor.get(0, 0) >= head:
                    return
                page, reached = self._log.scan(cursor.get(0, 0), last, head, page_size, fields)
            if page.keys:
                yield page
                page_size = page.next_size()
            cursor[0] = reached

    def _cache_view[T](self, span: int, view: MaterializedView[T], result: SpanResult[T]) -> bool:
        """Return False if the file is read-only, full, locked, damaged or has another key. That fails no search."""
        self.database.execute(f"PRAGMA busy_timeout = {_VIEW_BUSY_MILLISECONDS}")
        try:
            with self.database.open_transaction(write=True):
                self._check_key_version(view.cipher.key_version)
                # If a row has been superseded since it was read, the view would outlive an erasure.
                if self._log.count_current_rows(span * SPAN, result.last) == result.row_count:
                    self._views.put(span, view, result)
        except StoreUnavailableError, DamagedStoreError, KeyVersionError:
            return False
        finally:
            self.database.execute(f"PRAGMA busy_timeout = {BUSY_MILLISECONDS}")
        return True

    def _write_receipts(self, changes: Sequence[Change]) -> None:
        now = time.time()
        self._receipts.delete_expired(now)
        receipts = [(self._hash_receipt(c.key, name), data) for c in changes for name, data in c.receipts.items()]
        self._receipts.write(receipts, now + RECEIPT_SECONDS)

    def _write_entries(
        self, state: _SectionState, batch: ChangeBatch, stored: Mapping[int, Entry], sequences: Mapping[int, int]
    ) -> None:
        appended, overwritten = {}, []
        for key, is_logged in batch.is_logged.items():
            new, old = batch.entries[key], stored.get(key)
            if not is_logged and old and all(len(new.get(name, b"")) == len(old.get(name, b"")) for name in FIELDS):
                overwritten.append((sequences[key], key, new))
                continue
            appended[key] = new
        self._log.overwrite(overwritten)
        if not appended:
            return
        previous = [stored[key] for key in appended if key in stored]
        state.entry_count -= sum(map(bool, previous))
        state.current_bytes -= measure_rows(previous)
        state.superseded_bytes += measure_rows(previous)
        superseded = [sequences[key] for key in appended if key in sequences]
        self._views.invalidate({sequence // SPAN for sequence in superseded})
        self._log.supersede(superseded)
        self._append_entries(state, appended)
        self._sequences.set_expiries([item for item in batch.expiries.items() if item[1] or item[0] in stored])

    def _append_entries(self, state: _SectionState, entries: Mapping[int, Entry]) -> None:
        self._log.append(state.head, entries)
        self._sequences.write(zip(entries, map(_encode_integer, itertools.count(state.head + 1)), strict=False))
        state.head += len(entries)
        state.entry_count += sum(map(bool, entries.values()))
        state.current_bytes += measure_rows(entries.values())
        self._values.write([(self._state_id, pack(state))])

    def _compact_if_needed(self, state: _SectionState) -> None:
        """A compaction copies no more bytes than were superseded since the last one, so its cost is amortised.

        It has its own transaction, so that a disk with no space for the copy does not fail the write.
        """
        if not (self._may_compact and _needs_compaction(state)) or self.database.connection.in_transaction:
            return
        self._may_compact = False  # After a failure, this object does not try again.
        with suppress(StoreError):
            with self.database.open_transaction(write=True):
                if (current := self._read_state()) and _needs_compaction(current):
                    self._log.compact(current.head)
                    current.superseded_bytes = 0
                    self._values.write([(self._state_id, pack(current))])
            self._may_compact = True

    def _verify_entries(self, keys: Sequence[int]) -> list[Damage]:
        try:
            with self.database.open_transaction():
                self._log.read_rows(self._read_sequences(keys), FIELDS)
        except DamagedStoreError as error:
            if len(keys) == 1:
                return [Damage(error.reason, keys[0])]
            return self._verify_entries(keys[: len(keys) // 2]) + self._verify_entries(keys[len(keys) // 2 :])
        return []

    def _hash_receipt(self, key: int, request: str) -> int:
        return hash_receipt_name(self._section, key, request)

    def _hash_watermark(self, bucket: int, partition: int) -> int:
        return hash_text(f"watermark:{self._section}:{bucket}:{partition}")


def _needs_compaction(state: _SectionState) -> bool:
    return state.superseded_bytes > max(state.current_bytes, _MIN_COMPACTION_BYTES)


def _decode_integers(values: Mapping[int, bytes]) -> dict[int, int]:
    return {key: int.from_bytes(data) for key, data in values.items()}


def _select_shard(pages: Iterator[Page], shard: Shard) -> Iterator[Page]:
    for page in pages:
        if entries := {key: entry for key, entry in page.iter_entries() if get_bucket(key) in shard.buckets}:
            yield Page.from_entries(entries, page.columns)
