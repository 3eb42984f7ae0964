"""Evaluates the conditions of a batch of changes in memory, within the SQLite store's write transaction."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from voxsieve.state.stores.base import Change, Entry, Watermarks, get_bucket


@dataclass
class ChangeBatch:
    """The effect of a batch of changes, which is written once they have all been evaluated."""

    entries: dict[int, Entry]
    tombstones: dict[int, int]
    watermarks: Watermarks
    is_logged: dict[int, bool] = field(default_factory=dict)  # By changed key, in the order of the last change.
    expiries: dict[int, float | None] = field(default_factory=dict)

    def apply_change(self, change: Change) -> bool:
        key, update, entry = change.key, change.watermark, self.entries.get(change.key, {})
        if entry.get("profile") != change.expected:
            return False
        if change.expected_tombstone not in (None, self.tombstones.get(key, 0)):
            return False
        if update:
            if self.watermarks.get((get_bucket(key), update.partition)) != update.old:
                return False
            self.watermarks[get_bucket(key), update.partition] = update.new
        if change.tombstone:
            self.tombstones[key] = max(change.tombstone, self.tombstones.get(key, 0))
        if action := change.action:
            entry = entry | change.replace
            for name, data in change.append.items():
                entry[name] = entry.get(name, b"") + data
            self.entries[key] = entry if entry.get("profile") and action != "delete" else {}
            self.is_logged[key] = self.is_logged.pop(key, False) or action != "unlogged"
            if action == "delete" or change.sets_expiry:
                self.expiries[key] = None if action == "delete" else change.expires
        return True


def are_plain_inserts(changes: Sequence[Change], fence: int) -> bool:
    """Whether every change applies and only stores `replace`, provided that no key has a row or a tombstone."""
    return len({change.key for change in changes}) == len(changes) and all(
        c.expected is None
        and c.replace.get("profile")
        and (c.epoch is None or c.epoch >= fence)
        and not (c.append or c.delete or c.receipts or c.watermark or c.tombstone or c.expected_tombstone)
        and not c.is_rewrite
        for c in changes
    )
