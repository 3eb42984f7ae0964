"""The store as a collection's handlers use it, which makes a change of model atomic for them.

Writes of voiceprints carry the collection's epoch, so a process that has not seen a switch cannot write across it.
Between a switch and the end of its promotion pass, reads return each entry as it will be once it is promoted.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol

from msgspec.structs import replace

from voxsieve.schema.errors import ModelMismatchError
from voxsieve.state.records import has_model_tag
from voxsieve.state.settings import Settings
from voxsieve.state.staging import build_promotion
from voxsieve.state.stores.base import (
    ALL_BUCKETS,
    FIELDS,
    Change,
    Cursor,
    Field,
    MaterializedView,
    Page,
    Shard,
    Store,
)
from voxsieve.state.stores.proxy import StoreProxy


class SettingsSource(Protocol):
    @property
    def exists(self) -> bool: ...

    @property
    def settings(self) -> Settings: ...

    def wait_for_epoch(self, epoch: int) -> None: ...


class FencedStore(StoreProxy):
    def __init__(self, store: Store, collection: SettingsSource, section: str = "") -> None:
        self._store, self._collection, self._section = store, collection, section

    def get_section(self, name: str) -> FencedStore:
        return FencedStore(self._store.get_section(name), self._collection, name)

    def read_entries(self, keys: Sequence[int], fields: Sequence[Field]) -> Page:
        if model := self._get_outgoing_model():
            return self._apply_promotions(self._store.read_entries(keys, FIELDS), fields, model)
        return self._store.read_entries(keys, fields)

    def iter_changes(self, cursor: Cursor, fields: Sequence[Field], shard: Shard = ALL_BUCKETS) -> Iterator[Page]:
        if model := self._get_outgoing_model():
            return (
                self._apply_promotions(page, fields, model) for page in self._store.iter_changes(cursor, FIELDS, shard)
            )
        return self._store.iter_changes(cursor, fields, shard)

    def iter_view[T](self, cursor: Cursor, view: MaterializedView[T], shard: Shard = ALL_BUCKETS) -> Iterator[list[T]]:
        if self._get_outgoing_model():  # The cached views are of the previous model. Promotion drops them.
            return ([view.compute(page)] for page in self.iter_changes(cursor, view.fields, shard))
        return self._store.iter_view(cursor, view, shard)

    def write_changes(self, changes: Sequence[Change]) -> list[bool]:
        """Raise `ModelMismatchError` if the collection has another model than the voiceprints in `changes`."""
        self.promote([change.key for change in changes])
        results, pending = [False] * len(changes), list(range(len(changes)))
        while pending:
            stamped = [self._add_epoch(changes[index]) for index in pending]
            if all(written := self._store.write_changes(stamped)) and len(pending) == len(changes):
                return written
            for index, is_written in zip(pending, written, strict=True):
                results[index] = is_written
            if not self._wait_if_fenced(stamped, written):
                break
            pending = [index for index in pending if not results[index]]
        return results

    def promote(self, keys: Sequence[int]) -> None:
        """Store the promotion of those entries that still hold the previous model's voiceprints."""
        while model := self._get_outgoing_model():
            promotions = self._build_promotions(self._store.read_entries(list(set(keys)), FIELDS), model)
            changes = [replace(change, epoch=self._collection.settings.epoch) for change in promotions.values()]
            if not changes or all(written := self._store.write_changes(changes)):
                return
            self._wait_if_fenced(changes, written)

    def _get_outgoing_model(self) -> str | None:
        """The previous model's fingerprint, for as long as some entries may hold its voiceprints."""
        migration = self._collection.settings.migration if self._collection.exists else None
        return migration.source_model if migration and migration.state == "promoting" else None

    def _build_promotions(self, page: Page, outgoing_model: str) -> dict[int, Change]:
        return {
            key: build_promotion(self._section, key, entry)
            for key, entry in page.iter_entries()
            if has_model_tag(entry.get("vectors", b""), outgoing_model)
        }

    def _apply_promotions(self, page: Page, fields: Sequence[Field], outgoing_model: str) -> Page:
        promotions = self._build_promotions(page, outgoing_model)
        entries = [
            entry if key not in promotions else {} if promotions[key].delete else entry | promotions[key].replace
            for key, entry in page.iter_entries()
        ]
        return Page(page.keys, {name: [entry.get(name) or None for entry in entries] for name in fields})

    def _add_epoch(self, change: Change) -> Change:
        """Erasures and changes to a profile do not depend on the model, so they never wait for a switch."""
        vectors = change.replace.get("vectors") or change.append.get("vectors")
        if not (vectors or "codes" in change.replace):
            return change
        settings = self._collection.settings
        if vectors and not has_model_tag(vectors, settings.model):
            raise ModelMismatchError(
                f"these voiceprints were not made by the collection's model, {settings.model_name}"
            )
        # As when an expired speaker is enrolled again: the staged voiceprints are obsolete too.
        if change.expected and "vectors" in change.replace:
            return replace(change, replace=change.replace | {"staged": b""}, epoch=settings.epoch)
        return replace(change, epoch=settings.epoch)

    def _wait_if_fenced(self, changes: Sequence[Change], written: Sequence[bool]) -> bool:
        """If the fence refused a change, wait until the collection's epoch has reached it, and return True."""
        epochs = [c.epoch for c, ok in zip(changes, written, strict=True) if not ok and c.epoch is not None]
        if not epochs or (fence := self._store.get_fence()) <= epochs[0]:
            return False
        self._collection.wait_for_epoch(fence)
        return True
