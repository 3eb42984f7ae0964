"""A SQLite table from integer ids to checksummed bytes."""

from collections.abc import Callable, Collection, Iterable
from operator import itemgetter
from typing import Any

import msgspec

from voxsieve.state.stores.checksums import compute_checksum
from voxsieve.state.stores.sqlite_database import SqliteDatabase

IN_LIST = "IN (SELECT value FROM json_each(?))"
_MIN_BULK_IDS = 256


def encode_list(values: Iterable[int]) -> str:
    """The parameter of `IN_LIST`. SQLite builds a b-tree of it, which is quicker in order."""
    return msgspec.json.encode(sorted(values)).decode()


class ChecksummedMap:
    """A checksum cannot detect a row that damage has removed, so a second b-tree of the ids confirms each absence."""

    def __init__(self, database: SqliteDatabase, table: str) -> None:
        self._database, self._table = database, table
        self._select_ids = f"SELECT id FROM {table} INDEXED BY {table}_ids"

    @staticmethod
    def build_schema(table: str) -> list[str]:
        return [
            f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, expires REAL, checksum INTEGER, data BLOB)",
            f"CREATE INDEX {table}_ids ON {table} (id)",
            f"CREATE INDEX {table}_expiry ON {table} (expires) WHERE expires IS NOT NULL",
        ]

    def get(self, row_id: int) -> bytes | None:
        return self.read([row_id]).get(row_id)

    def read(self, ids: Collection[int]) -> dict[int, bytes]:
        """Absent ids have no item."""
        if not ids or (len(ids) > _MIN_BULK_IDS and self._is_empty()):
            return {}
        execute, query = self._database.execute, f"SELECT id, checksum, data FROM {self._table} WHERE id {IN_LIST}"
        found = self._verify_rows(execute(query, encoded_ids := encode_list(ids)))
        if found:
            encoded_ids = encode_list(row_id for row_id in ids if row_id not in found)
        if encoded_ids != "[]" and execute(f"{self._select_ids} WHERE id {IN_LIST}", encoded_ids):
            raise self._database.build_damage_error(f"a row of the table {self._table} is missing")
        return found

    def read_all(self) -> dict[int, bytes]:
        found = self._verify_rows(self._database.execute(f"SELECT id, checksum, data FROM {self._table}"))
        if found.keys() != {row_id for (row_id,) in self._database.execute(self._select_ids)}:
            raise self._database.build_damage_error(f"the table {self._table} does not match its index")
        return found

    def write(self, items: Iterable[tuple[int, bytes]], expires: float | None = None) -> None:
        """An existing row keeps its expiry."""
        rows = [(row_id, expires, compute_checksum(data, row_id) >> 1, data) for row_id, data in items]
        rows.sort(key=itemgetter(0))  # Neighbouring ids share pages.
        self._database.execute_many(
            f"INSERT INTO {self._table} VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET checksum = excluded.checksum, data = excluded.data",
            rows,
        )

    def rewrite_rows(self, rewrite: Callable[[int, bytes], bytes]) -> None:
        """Emptying the table zeroes all its pages, including the copies of rows that rebalancing has left."""
        rows = [(row_id, rewrite(row_id, data)) for row_id, data in self.read_all().items()]
        expiries = self._database.execute(f"SELECT id, expires FROM {self._table} WHERE expires IS NOT NULL")
        self._database.execute(f"DELETE FROM {self._table}")
        self.write(rows)
        self.set_expiries(expiries)

    def set_expiries(self, items: Iterable[tuple[int, float | None]]) -> None:
        self._database.execute_many(f"UPDATE {self._table} SET expires = ?2 WHERE id = ?1 AND expires IS NOT ?2", items)

    def list_expired_ids(self, now: float) -> list[int]:
        return [row_id for (row_id,) in self._database.execute(f"SELECT id FROM {self._table} WHERE expires <= ?", now)]

    def delete_expired(self, now: float) -> None:
        self._database.execute(f"DELETE FROM {self._table} WHERE expires <= ?", now)

    def delete(self, row_id: int) -> None:
        self._database.execute(f"DELETE FROM {self._table} WHERE id = ?", row_id)

    def _is_empty(self) -> bool:
        queries = f"SELECT id FROM {self._table} NOT INDEXED LIMIT 1", f"{self._select_ids} LIMIT 1"
        return not any(map(self._database.execute, queries))

    def _verify_rows(self, rows: list[tuple[Any, ...]]) -> dict[int, bytes]:
        found = {
            row_id: data
            for row_id, checksum, data in rows
            if type(data) is bytes and type(row_id) is int and compute_checksum(data, row_id) >> 1 == checksum
        }
        if len(found) < len(rows):
            raise self._database.build_damage_error(f"a row of the table {self._table} fails its checksum")
        return found
