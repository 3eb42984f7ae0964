"""Each watchlist's members, followed from the store's change log."""

import numpy as np

from voxsieve.state.profiles import decode_profile
from voxsieve.state.stores.base import ALL_BUCKETS, Cursor, MaterializedView, Page, Shard, Store
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.packing import SerializableStruct


class _MembershipUpdate(SerializableStruct, frozen=True):
    changed: Array  # Keys.
    members: dict[str, list[int]]  # Those of them that are on each watchlist.

    @classmethod
    def from_page(cls, page: Page) -> _MembershipUpdate:
        members: dict[str, list[int]] = {}
        for key, profile in zip(page.keys, page.columns["profile"], strict=True):
            for name in decode_profile(profile).watchlists if profile else ():
                members.setdefault(name, []).append(key)
        return cls(np.array(page.keys, np.int64), members)


_VIEW = MaterializedView("watchlists", "1", ["profile"], _MembershipUpdate.from_page, _MembershipUpdate)


class WatchlistIndex:
    def __init__(self, store: Store, shard: Shard = ALL_BUCKETS) -> None:
        self._store, self._shard = store, shard
        self._cursor: Cursor = {}
        self._members: dict[str, set[int]] = {}

    def get_members(self, watchlist: str) -> Array:
        for updates in self._store.iter_view(self._cursor, _VIEW, self._shard):
            for update in updates:
                changed = set(update.changed.tolist())
                for members in self._members.values():
                    members -= members & changed
                for name, keys in update.members.items():
                    self._members.setdefault(name, set()).update(keys)
        return np.fromiter(self._members.get(watchlist, ()), np.int64)
