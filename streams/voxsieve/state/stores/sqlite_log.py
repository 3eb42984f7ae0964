"""The append-only table that holds one section's entries, in the order of their last change.

Deleting or resizing a row makes SQLite rebalance its b-tree, which leaves copies of neighbouring rows in unallocated
space where `secure_delete` does not reach. Appending does not, and neither does overwriting with the same size. So a
superseded row is overwritten with zeros, and `compact` reclaims the space by copying the other rows to a new table.
"""

import itertools
import struct
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from voxsieve.state.stores.base import FIELDS, FIRST_PAGE_ENTRIES, Entry, Field, Page
from voxsieve.state.stores.checksums import compute_checksum
from voxsieve.state.stores.sqlite_database import SqliteDatabase
from voxsieve.state.stores.sqlite_map import IN_LIST, encode_list

MAX_SEQUENCE = 2**63 - 1
_SUPERSEDED_KEY = -1
# A row's `header` column: its sequence number, its key and each field's checksum, then a CRC-32 of those.
_HEADER = struct.Struct(f"<qq{len(FIELDS)}Q")
_HEADER_DTYPE = np.dtype([("sequence", "<i8"), ("key", "<i8"), *((name, "<u8") for name in FIELDS), ("crc", "<u4")])
_CRC_RESIDUE = 0x2144DF1C  # The CRC-32 of any message followed by its own CRC-32.
# Small fields come first, so that reading them seldom follows overflow pages.
_COLUMNS: tuple[Field, ...] = ("profile", "sources", "codes", "vectors", "kernel", "staged")
_ROW_OVERHEAD_BYTES = 90
_EMPTY_CHECKSUM = compute_checksum(b"")

_Row = tuple[Any, ...]


def measure_rows(entries: Collection[Entry]) -> int:
    return _ROW_OVERHEAD_BYTES * len(entries) + sum(map(len, itertools.chain.from_iterable(map(dict.values, entries))))


class EntryLog:
    """A deleted entry is a row with empty fields. Each row names the `previous` one, so a scan detects a lost row."""

    def __init__(self, database: SqliteDatabase, table: str) -> None:
        self._database, self._table = database, table

    def create_table(self) -> None:
        self._database.execute(
            f"CREATE TABLE {self._table} "
            f"(sequence INTEGER PRIMARY KEY, previous, is_superseded, header, {', '.join(_COLUMNS)})"
        )

    def append(self, head: int, entries: Mapping[int, Entry]) -> None:
        """The rows get the sequence numbers that follow `head`."""
        sequences = range(head + 1, head + 1 + len(entries))
        headers, columns = _encode_rows(sequences, list(entries), entries.values())
        # Binding a blob is slow, even an empty one.
        values = ", ".join("?" if any(column) else "x''" for column in columns)
        rows = zip(sequences, range(head, sequences.stop - 1), headers, *filter(any, columns), strict=True)
        self._database.execute_many(f"INSERT INTO {self._table} VALUES (?, ?, 0, ?, {values})", rows)

    def overwrite(self, rows: Sequence[tuple[int, int, Entry]]) -> None:
        """Each row is (sequence, key, entry), and each field must have the size of the stored one."""
        assignments = ", ".join(f"{name} = ?" for name in ("header", *_COLUMNS))
        query = f"UPDATE {self._table} SET {assignments} WHERE sequence = ?"
        if rows:
            sequences, keys, entries = zip(*rows, strict=True)
            headers, columns = _encode_rows(sequences, keys, entries)
            self._database.execute_many(query, zip(headers, *columns, sequences, strict=True))

    def supersede(self, sequences: Sequence[int]) -> None:
        zeros = ", ".join(f"{name} = zeroblob(length(CAST({name} AS BLOB)))" for name in _COLUMNS)
        query = f"UPDATE {self._table} SET is_superseded = 1, header = ?, {zeros} WHERE sequence = ?"
        if count := len(sequences):
            headers, _ = _encode_rows(sequences, [_SUPERSEDED_KEY] * count, [{}] * count)
            self._database.execute_many(query, zip(headers, sequences, strict=True))

    def read_rows(self, sequences: Mapping[int, int], fields: Sequence[Field]) -> Page:
        """Read the row that `sequences` gives for each key, in the order of the sequence numbers."""
        query = f"SELECT {', '.join(['header', *fields])} FROM {self._table} WHERE sequence {IN_LIST}"
        rows = self._database.execute(query, encode_list(sequences.values()))
        headers, *columns = zip(*rows, strict=True) if rows else [()] * (1 + len(fields))
        decoded = _decode_headers(headers)
        keys = [] if decoded is None else decoded["key"].tolist()
        if decoded is None or dict(zip(keys, decoded["sequence"].tolist(), strict=True)) != sequences:
            damaged_keys = list(sequences)
            if len(sequences) > 1:
                damaged_keys = [key for key, sequence in sequences.items() if not self._has_row(key, sequence)]
            raise self._database.build_damage_error("an entry's row is missing or unreadable", damaged_keys)
        return self._build_page(decoded, fields, columns)

    def scan(self, after: int, last: int, head: int, limit: int, fields: Sequence[Field]) -> tuple[Page, int]:
        """Read up to `limit` rows in the range (`after`, `last`]. Also return the last sequence number covered."""
        columns = [f"iif(is_superseded, NULL, {name})" for name in fields]
        decoded, values, reached = self._scan_rows(after, last, head, limit, columns)
        if not (is_current := decoded["key"] != _SUPERSEDED_KEY).all():
            mask = is_current.tolist()
            decoded, values = decoded[is_current], [tuple(itertools.compress(column, mask)) for column in values]
        return self._build_page(decoded, fields, values), reached

    def count_current_rows(self, first: int, last: int) -> int:
        query = f"SELECT count(*) FROM {self._table} WHERE sequence BETWEEN ? AND ? AND NOT is_superseded"
        return self._database.execute(query, first, last)[0][0]

    def compact(self, head: int) -> None:
        """Keeps the sequence numbers, so cursors and cached views stay valid, and copies checksums unchanged."""
        target = EntryLog(self._database, "compacting")
        target.create_table()
        after = previous = 0
        while after < head:
            sequences = []
            decoded, _, after = self._scan_rows(after, head, head, 16 * FIRST_PAGE_ENTRIES, [])
            for sequence in decoded["sequence"][decoded["key"] != _SUPERSEDED_KEY].tolist():
                sequences.append((previous, sequence))
                previous = sequence
            self._database.execute_many(
                f"INSERT INTO compacting SELECT sequence, ?, 0, header, {', '.join(_COLUMNS)} "
                f"FROM {self._table} WHERE sequence = ?",
                sequences,
            )
        self._database.execute(f"DROP TABLE {self._table}")
        self._database.execute(f"ALTER TABLE compacting RENAME TO {self._table}")

    def _has_row(self, key: int, sequence: int) -> bool:
        rows = self._database.execute(f"SELECT header FROM {self._table} WHERE sequence = ?", sequence)
        decoded = _decode_headers([header for (header,) in rows])
        return decoded is not None and decoded[["sequence", "key"]].tolist() == [(sequence, key)]

    def _scan_rows(
        self, after: int, last: int, head: int, limit: int, columns: Sequence[str]
    ) -> tuple[np.ndarray, list[_Row], int]:
        execute, selection = self._database.execute, ", ".join(["previous", "header", *columns])
        query = f"SELECT {selection} FROM {self._table} WHERE sequence > ? AND sequence <= ? ORDER BY sequence LIMIT ?"
        rows = execute(query, after, last, limit)
        previous, headers, *values = zip(*rows, strict=True) if rows else [()] * (2 + len(columns))
        if (decoded := _decode_headers(headers)) is None:
            raise self._database.build_damage_error("an entry's row is unreadable")
        sequences = decoded["sequence"].tolist()
        links = list(previous)
        if len(rows) < limit:  # The next row, or else the head, tells where the range ends.
            following = execute(
                f"SELECT previous FROM {self._table} WHERE sequence > ? ORDER BY sequence LIMIT 1", last
            )
            links.append(following[0][0] if following else head)
        # Compaction may have removed the row at `after`.
        if not (isinstance(links[0], int) and links[0] <= after and links[1:] == sequences[: len(links) - 1]):
            raise self._database.build_damage_error("an entry's row is missing")
        if sequences and not after < sequences[0] <= sequences[-1] <= last:
            raise self._database.build_damage_error("the entries' rows are out of order")
        return decoded, values, sequences[-1] if len(rows) == limit else min(last, head)

    def _build_page(self, headers: np.ndarray, fields: Sequence[Field], columns: Sequence[_Row]) -> Page:
        keys = headers["key"].tolist()
        page = Page(keys, {})
        for name, column in zip(fields, columns, strict=True):
            expected = headers[name].tolist()
            if (actual := _compute_checksums(column)) != expected:
                damaged_keys = [key for key, a, b in zip(keys, actual, expected, strict=True) if a != b]
                raise self._database.build_damage_error(f"an entry's {name} field fails its checksum", damaged_keys)
            page.columns[name] = list(column) if all(column) else [value or None for value in column]
        return page


def _encode_rows(
    sequences: Sequence[int], keys: Sequence[int], entries: Collection[Entry]
) -> tuple[list[bytes], list[list[bytes]]]:
    """Return the `header` column, and those of `_COLUMNS`."""
    used_fields, count = set[Field]().union(*entries), len(entries)  # Most fields are empty in every entry.
    columns = {name: [e.get(name, b"") for e in entries] if name in used_fields else [b""] * count for name in FIELDS}
    checksums = [map(compute_checksum, columns[n]) if n in used_fields else [_EMPTY_CHECKSUM] * count for n in FIELDS]
    headers = map(_HEADER.pack, sequences, keys, *checksums, strict=True)
    return [header + zlib.crc32(header).to_bytes(4, "little") for header in headers], [columns[c] for c in _COLUMNS]


def _decode_headers(headers: Sequence[Any]) -> np.ndarray | None:
    """None if one of them is damaged."""
    try:
        is_valid = set(map(zlib.crc32, headers)) <= {_CRC_RESIDUE}
        return np.frombuffer(b"".join(headers), _HEADER_DTYPE) if is_valid else None
    except TypeError, ValueError:
        return None


def _compute_checksums(column: _Row) -> list[int | None]:
    try:
        return list(map(compute_checksum, column))
    except TypeError:  # Damage has changed a value's type.
        return [compute_checksum(value) if isinstance(value, bytes) else None for value in column]
