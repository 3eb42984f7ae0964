"""Refuses a write that was planned from reads of a Redis that has since restarted or failed over."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from voxsieve.schema.errors import StoreRollbackError
from voxsieve.state.stores.base import ALL_BUCKETS, Change, Cursor, Field, MaterializedView, Page, Shard, Store
from voxsieve.state.stores.proxy import StoreProxy


@dataclass
class RunGuard:
    expected_run_id: str = ""  # While it is empty, nothing is checked.


class RunGuardedStore(StoreProxy):
    """The check follows the reads. If the store rolls back after it, the write's own conditions refuse it."""

    def __init__(self, store: Store, guard: RunGuard) -> None:
        self._store, self._guard = store, guard

    def get_section(self, name: str) -> RunGuardedStore:
        return RunGuardedStore(self._store.get_section(name), self._guard)

    def read_entries(self, keys: Sequence[int], fields: Sequence[Field]) -> Page:
        return self._store.read_entries(keys, fields)

    def iter_changes(self, cursor: Cursor, fields: Sequence[Field], shard: Shard = ALL_BUCKETS) -> Iterator[Page]:
        return self._store.iter_changes(cursor, fields, shard)

    def iter_view[T](self, cursor: Cursor, view: MaterializedView[T], shard: Shard = ALL_BUCKETS) -> Iterator[list[T]]:
        return self._store.iter_view(cursor, view, shard)

    def compare_and_swap(self, name: str, old: bytes | None, new: bytes | None) -> bool:
        self._check_run_id()
        return self._store.compare_and_swap(name, old, new)

    def write_changes(self, changes: Sequence[Change]) -> list[bool]:
        self._check_run_id()
        return self._store.write_changes(changes)

    def _check_run_id(self) -> None:
        if (expected := self._guard.expected_run_id) and (run_id := self.get_run_id_and_uptime()[0]) != expected:
            raise StoreRollbackError(f"the store's run id has changed from {expected} to {run_id}")
