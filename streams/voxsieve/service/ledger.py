"""Applies each write once and in order, under concurrent writers, replays and restores.

A write's change, receipt, watermark and tombstone are stored in one atomic step. A command that changes several
entries makes idempotent writes first, and then one that commits it: see `Ledger.run_once`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, cast

from voxsieve.schema.base import Command, Result
from voxsieve.schema.errors import StoreRollbackError
from voxsieve.service.receipts import RequestReceipts
from voxsieve.service.requests import IN_PROCESS, Origin, Position, Request, decode_watermark
from voxsieve.state.collection import Collection
from voxsieve.state.stores.base import BUCKETS, Change, Entry, Field, Store, Watermarks, WatermarkUpdate, get_bucket

# For the commit record of a command that has no entry of its own.
COMMIT_KEY = 0
_FIRST_TIMESTAMP_RECEIPT = "first"

Outcome = Literal["written", "unchanged", "erased"]


class Write[R](ABC):
    """A change to one entry, as a function of that entry's current fields."""

    is_erasure = False  # An erasure does not lose to a tombstone.
    receipts: RequestReceipts | None = None

    def __init__(self, key: int, origin: Origin) -> None:
        self.key, self.origin = key, origin

    @abstractmethod
    def plan_change(self, entry: Entry, change: Change) -> R:
        """Fill in `change`. `entry` is empty if absent. Called again if a concurrent write changed the entry."""

    @abstractmethod
    def build_erased_result(self) -> R:
        """The result if the entry was erased after `origin.timestamp`."""


class EntryWrite(Write[Outcome]):
    """One step of a command. `plan` leaves its `Change` empty if the step is already done."""

    def __init__(self, key: int, origin: Origin, plan: Callable[[Entry, Change], object]) -> None:
        super().__init__(key, origin)
        self._plan = plan

    def plan_change(self, entry: Entry, change: Change) -> Outcome:
        self._plan(entry, change)
        return "written" if change.action else "unchanged"

    def build_erased_result(self) -> Outcome:
        return "erased"


class TombstoneWrite(EntryWrite):
    """Stores a tombstone, and leaves any entry with that key unchanged."""

    def __init__(self, key: int, timestamp: int, origin: Origin = IN_PROCESS) -> None:
        def plan_tombstone(entry: Entry, change: Change) -> None:
            change.tombstone = timestamp

        super().__init__(key, origin.for_erasure_step(), plan_tombstone)


class CommandWrite[C: Command[Any], R: Result](Write[R]):
    def __init__(self, collection: Collection, key: int, request: Request[C]) -> None:
        super().__init__(key, request.origin)
        self.command = request.command
        self.receipts = RequestReceipts(collection, request) if request.origin.request_id else None

    def build_erased_result(self) -> R:
        reason = f"the {self.command.route.key_field} was deleted after this was sent"
        return cast(R, self.command.build_rejection("deleted", reason, self.command.key))


class _Commit[R: Result](CommandWrite[Command[R], R]):
    is_erasure = True  # Its steps check the tombstones of the entries that they change.
    result: R | None = None

    def plan_change(self, entry: Entry, change: Change) -> R:
        assert self.result
        return self.result


class Ledger:
    """For one section of a store. `fields` are those that its writes' plans read."""

    def __init__(self, store: Store, fields: Sequence[Field] = ("profile",)) -> None:
        self._store, self._fields = store, fields
        self._known_watermarks: Watermarks = {}

    def apply_writes[W: Write[Any]](
        self, writes: Sequence[W], prepare: Callable[[list[W]], object] | None = None
    ) -> list[Any]:
        """Return each write's result. It is None for a replay whose receipt has expired or is not needed.

        `prepare` does the slow work for the writes that are not replays, before their plans.
        """
        results: dict[int, Any] = {}
        while pending := [index for index in range(len(writes)) if index not in results]:
            attempted = self._attempt_writes([writes[index] for index in pending], prepare)
            results |= {pending[index]: result for index, result in attempted.items()}
        return [results[index] for index in range(len(writes))]

    def run_once[R: Result](
        self, collection: Collection, key: int, request: Request[Command[R]], action: Callable[[], R]
    ) -> R | None:
        """Run an idempotent `action` unless the request is a replay, then store its receipt and watermark."""
        if not (request.origin.request_id or request.origin.position):
            return action()
        commit = _Commit(collection, key, request)

        def run_action(writes: list[_Commit[R]]) -> None:
            if writes and commit.result is None:
                commit.result = action()

        return self.apply_writes([commit], run_action)[0]

    def record_first_timestamp(self, key: int, timestamp: int) -> int:
        """Return the first timestamp that was recorded under `key`, which has no entry. It expires like a receipt."""
        if stored := self._store.read_receipts([(key, _FIRST_TIMESTAMP_RECEIPT)])[0]:
            return min(int(stored), timestamp)
        self._store.write_changes([Change(key, None, receipts={_FIRST_TIMESTAMP_RECEIPT: b"%d" % timestamp})])
        return timestamp

    def is_erased_after(self, keys: list[int], origin: Origin) -> bool:
        """Whether a write with `origin` would lose to the tombstone of any of `keys`."""
        tombstones = zip(keys, self._store.read_tombstones(keys), strict=True)
        return any(self._loses_to_tombstone(key, origin, tombstone) for key, tombstone in tombstones)

    def is_applied(self, key: int, position: Position) -> bool:
        slot = get_bucket(key), position.partition
        return not position.is_after(self._read_watermarks([slot]).get(slot))

    def advance_all_watermarks(self, position: Position) -> None:
        """After a command that may have written to any cluster node, so that a rollback of any of them shows."""
        origin = Origin(position=position)
        self.apply_writes([EntryWrite(bucket, origin, lambda entry, change: None) for bucket in range(BUCKETS)])

    def is_partly_applied(self, position: Position) -> bool:
        """Whether the commit's bucket has `position`, and another bucket lacks it."""
        if not self.is_applied(COMMIT_KEY, position):
            return False
        watermarks = self._read_watermarks(slots := [(bucket, position.partition) for bucket in range(BUCKETS)])
        return any(position.is_after(watermarks.get(slot)) for slot in slots)

    def get_resume_point(self, partition: int) -> tuple[int, int]:
        """The earliest offset and timestamp that the store may lack. From now on, a rollback is detected."""
        watermarks = self._read_watermarks(slots := [(bucket, partition) for bucket in range(BUCKETS)])
        offsets, timestamps = zip(*(decode_watermark(watermarks.get(slot)) for slot in slots), strict=True)
        return min(offsets) + 1, min(timestamps)

    def check_for_rollback(self) -> None:
        self._read_watermarks(list(self._known_watermarks))

    def clear_known_watermarks(self) -> None:
        self._known_watermarks = {}

    def _read_watermarks(self, slots: list[tuple[int, int]]) -> Watermarks:
        watermarks = self._store.read_watermarks(slots) if slots else {}
        for slot in self._known_watermarks.keys() & slots:
            # A further write would advance the watermark past the lost messages, which would then look applied.
            if Position(slot[1], *decode_watermark(self._known_watermarks[slot])).is_after(watermarks.get(slot)):
                raise StoreRollbackError("the store has lost acknowledged writes")
        self._known_watermarks |= watermarks  # Including those of writes whose confirmation was lost.
        return watermarks

    def _attempt_writes[W: Write[Any]](
        self, writes: list[W], prepare: Callable[[list[W]], object] | None
    ) -> dict[int, Any]:
        """Return the results of the replays, and of the writes whose conditions held."""
        entries = dict(self._store.read_entries(list({write.key for write in writes}), self._fields).iter_entries())
        watermarks = self._read_watermarks(list({slot for write in writes if (slot := _get_slot(write))}))

        def is_replay(write: W) -> bool:
            position = write.origin.position
            return position is not None and not position.is_after(watermarks.get(_get_slot(write)))  # type: ignore[arg-type]

        def find_result(write: W) -> Result | None:
            if not (receipts and write.receipts):
                return None
            return write.receipts.find_result(lambda name: receipts.get((write.key, name)), is_replay=is_replay(write))

        receipts, tombstones = self._read_receipts(writes, is_replay), self._read_tombstones(writes)
        known_results = list(map(find_result, writes))
        if prepare:
            prepare([item for item, known in zip(writes, known_results, strict=True) if not (known or is_replay(item))])
        results: dict[int, Any] = {}
        planned: list[tuple[int, Any, Change]] = []
        for index, write in enumerate(writes):
            entry, origin, result = entries[write.key], write.origin, known_results[index] or find_result(write)
            if is_replay(write):
                results[index] = None if origin.is_recovery else result
                continue
            change = Change(write.key, entry.get("profile"))
            if must_run := result is None:
                result = self._plan_write(write, entry, tombstones.get(write.key), change)
                if write.receipts and (name := write.receipts.planned_name):
                    result = write.receipts.select_result(result, receipts.get((COMMIT_KEY, name)))
                # Later writes of the batch see this one's effects.
                _apply_to_entry(change, entry)
                if change.tombstone and write.key in tombstones:
                    tombstones[write.key] = max(tombstones[write.key], change.tombstone)
            if write.receipts:
                change.receipts |= write.receipts.encode_receipts(cast(Result, result), has_run=must_run)
                receipts |= {(write.key, name): receipt for name, receipt in change.receipts.items()}
            if origin.position and (slot := _get_slot(write)):
                old = watermarks.get(slot)
                watermarks[slot] = origin.position.advance_watermark(old)
                change.watermark = WatermarkUpdate(origin.position.partition, old, watermarks[slot])
            planned.append((index, result, change))
        # A change with no effect needs no transaction, which a read-only store would refuse.
        changes = [change for *_, change in planned if _has_effect(change)]
        written = iter(self._store.write_changes(changes) if changes else [])
        for index, result, change in planned:
            if not _has_effect(change) or next(written):
                results[index] = result
                if change.watermark:
                    self._known_watermarks[get_bucket(change.key), change.watermark.partition] = change.watermark.new
        return results

    def _read_receipts[W: Write[Any]](
        self, writes: Sequence[W], is_replay: Callable[[W], bool]
    ) -> dict[tuple[int, str], bytes]:
        names = [
            (write.key, name)
            for write in writes
            if write.receipts and not (write.origin.is_recovery and is_replay(write))
            for name in write.receipts.list_names(is_replay=is_replay(write))
        ]
        names += [(COMMIT_KEY, name) for write in writes if write.receipts and (name := write.receipts.planned_name)]
        receipts = self._store.read_receipts(names) if names else []
        return {name: receipt for name, receipt in zip(names, receipts, strict=True) if receipt}

    def _read_tombstones(self, writes: Sequence[Write[Any]]) -> dict[int, int]:
        keys = list({write.key for write in writes if write.origin.timestamp is not None and not write.is_erasure})
        return dict(zip(keys, self._store.read_tombstones(keys), strict=True)) if keys else {}

    def _plan_write[R](self, write: Write[R], entry: Entry, tombstone: int | None, change: Change) -> R:
        timestamp = None if write.is_erasure else write.origin.timestamp
        if not write.is_erasure and self._loses_to_tombstone(write.key, write.origin, tombstone or 0):
            return write.build_erased_result()
        result = write.plan_change(entry, change)
        change.expected_tombstone = None if timestamp is None else tombstone
        if change.tombstone and (position := write.origin.message_position):
            change.receipts[_get_erasure_receipt_name(change.tombstone, position)] = b"%d" % position.offset
        return result

    def _loses_to_tombstone(self, key: int, origin: Origin, tombstone: int) -> bool:
        if origin.timestamp is None or origin.timestamp >= tombstone:
            return False
        if not (position := origin.message_position):
            return True
        # With clock skew, an erasure at a lower offset of the same partition can have a higher timestamp.
        (offset,) = self._store.read_receipts([(key, _get_erasure_receipt_name(tombstone, position))])
        return offset is None or int(offset) >= position.offset


def _get_erasure_receipt_name(tombstone: int, position: Position) -> str:
    return f"erased-{tombstone}-{position.partition}"


def _has_effect(change: Change) -> bool:
    return bool(change.action or change.receipts or change.watermark or change.tombstone)


def _get_slot(write: Write[Any]) -> tuple[int, int] | None:
    return (get_bucket(write.key), position.partition) if (position := write.origin.position) else None


def _apply_to_entry(change: Change, entry: Entry) -> None:
    if change.delete:
        entry.clear()
    entry |= change.replace
    entry |= {name: entry.get(name, b"") + data for name, data in change.append.items()}
