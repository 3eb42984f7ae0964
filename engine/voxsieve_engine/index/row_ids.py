"""Maps speaker keys to index rows, in a few bytes each where a dict would take a hundred."""

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.index.columns import ensure_capacity

_FREE_KEY = -1


class RowIdMap:
    """Gives each speaker's key (a non-negative int64) a row that is stable until it is released."""

    def __init__(self) -> None:
        self._keys = np.empty(0, np.int64)
        self._in_use = np.empty(0, bool)
        self._free_rows: list[int] = []
        self.end_row = 0  # One past the last row ever used.
        # Two sorted runs of (keys, rows): adding to the short one is cheap, and it is merged rarely.
        # A pair is current only while its row still holds its key.
        self._recent_run = self._merged = (np.empty(0, np.int64), np.empty(0, np.int32))

    def __len__(self) -> int:
        return self.end_row - len(self._free_rows)

    def get_keys(self, rows: Array) -> Array:
        return self._keys[rows]

    @property
    def in_use(self) -> Array:
        """A mask over the rows."""
        return self._in_use[: self.end_row]

    def build_mask(self, keys: Array) -> Array:
        is_found, rows = self.find_rows(keys)
        mask = np.zeros_like(self.in_use)
        mask[rows[is_found]] = True
        return mask

    def find_rows(self, keys: Array) -> tuple[Array, Array]:
        """Return (is_found, rows). A row is valid only where `is_found` is true."""
        is_found, rows = np.zeros(len(keys), bool), np.zeros(len(keys), np.intp)
        order = np.argsort(keys)  # Look-ups in order stay in cache.
        ordered = keys[order]
        for run_keys, run_rows in (self._merged, self._recent_run):
            if len(run_keys):
                positions = run_keys.searchsorted(ordered).clip(max=len(run_keys) - 1)
                hits = np.flatnonzero(run_keys[positions] == ordered)
                candidate_rows = run_rows[positions[hits]]
                is_current = self._keys[candidate_rows] == ordered[hits]
                rows[order[hits[is_current]]], is_found[order[hits[is_current]]] = candidate_rows[is_current], True
        return is_found, rows

    def allocate_rows(self, keys: Array) -> Array:
        """Give rows to keys that have none."""
        reused = [self._free_rows.pop() for _ in range(min(len(keys), len(self._free_rows)))]
        new_rows = np.arange(self.end_row, self.end_row + len(keys) - len(reused))
        rows = np.concatenate([np.array(reused, np.intp), new_rows])
        self.end_row += len(new_rows)
        self._keys = ensure_capacity(self._keys, rows)
        self._in_use = ensure_capacity(self._in_use, rows)
        self._keys[rows], self._in_use[rows] = keys, True
        order = np.argsort(keys)
        self._recent_run = self._merge_runs(self._recent_run, (keys[order], rows[order]))
        if len(self._recent_run[0]) ** 2 > 4096 * max(4096, len(self._merged[0])):
            runs = [self._merged, self._recent_run]
            if len(runs[0][0]) + len(runs[1][0]) > len(self):
                runs = list(map(self._drop_stale_pairs, runs))
            self._merged, self._recent_run = self._merge_runs(*runs), (keys[:0], np.empty(0, np.int32))
        return rows

    def release_rows(self, keys: Array) -> Array:
        """Free the rows of those keys that have one, and return the rows."""
        is_found, rows = self.find_rows(keys)
        rows = np.unique(rows[is_found])
        self._keys[rows], self._in_use[rows] = _FREE_KEY, False
        self._free_rows += rows.tolist()
        return rows

    def _drop_stale_pairs(self, run: tuple[Array, Array]) -> tuple[Array, Array]:
        keys, rows = run
        current = self._keys[rows] == keys
        return keys[current], rows[current]

    @staticmethod
    def _merge_runs(old: tuple[Array, Array], new: tuple[Array, Array]) -> tuple[Array, Array]:
        # A new pair is inserted before a stale one with the same key, so a lookup finds it first.
        positions = old[0].searchsorted(new[0])
        return np.insert(old[0], positions, new[0]), np.insert(old[1], positions, new[1])
