"""Maps an index's rows to slots, which are the positions of their codes.

The slots have three regions: the partition's blocks, a random sample of rows, and a tail. Every search scans the last
two. A new row goes to the tail, since no block's centroid would describe it.
"""

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.index.columns import ensure_capacity
from voxsieve_engine.index.pq.layout import BLOCK_ROWS, TILE_ROWS, TILE_WORDS

# The sample gives the histogram of estimates. It has about this many rows, unless a limit on its stride applies.
_SAMPLED_ROWS, _MIN_STRIDE, _MAX_STRIDE = 6000, 4, 64


def split_sample(rows: Array) -> tuple[Array, Array]:
    """Return whole tiles of random rows, and the other rows."""
    sample_size = TILE_ROWS * round(len(rows) / _compute_stride(len(rows)) / TILE_ROWS)
    indexes = np.random.default_rng(0).choice(len(rows), sample_size, replace=False)
    return rows[indexes], np.delete(rows, indexes)


def _compute_stride(row_count: int) -> int:
    return min(max(row_count // _SAMPLED_ROWS, _MIN_STRIDE), _MAX_STRIDE)


class SlotMap:
    def __init__(self, partitioned_rows: Array, sampled_rows: Array, tail_rows: Array) -> None:
        self.rows = self._slots = np.empty(0, np.int32)  # By slot, and by row.
        self._in_use = np.empty(0, bool)
        self._free_slots: list[int] = []  # Only the tail's are reused.
        self.end_slot = 0
        self.allocate_slots(partitioned_rows)
        self.end_slot += -self.end_slot % TILE_ROWS
        self._sample_start = self.end_slot
        self.allocate_slots(sampled_rows)
        self._tail_start, self._stride = self.end_slot, _compute_stride(self.end_slot)
        self.allocate_slots(tail_rows)

    @property
    def tile_count(self) -> int:
        return -(-self.end_slot // TILE_ROWS)

    @property
    def in_use(self) -> Array:
        """A mask over the slots."""
        return self._in_use[: self.end_slot]

    def allocate_slots(self, rows: Array) -> Array:
        reused = [self._free_slots.pop() for _ in range(min(len(rows), len(self._free_slots)))]
        new_slots = np.arange(self.end_slot, self.end_slot + len(rows) - len(reused))
        slots = np.concatenate([np.array(reused, np.int64), new_slots])
        self.end_slot += len(new_slots)
        self.rows, self._in_use = ensure_capacity(self.rows, slots), ensure_capacity(self._in_use, slots)
        self._slots = ensure_capacity(self._slots, rows)
        self.rows[slots], self._in_use[slots], self._slots[rows] = rows, True, slots
        return slots

    def release_slots(self, rows: Array) -> Array:
        slots = self._slots[rows]
        self._in_use[slots] = False
        self._free_slots += slots[slots >= self._tail_start].tolist()
        return slots

    def list_block_rows(self, block: int) -> Array:
        slots = slice(block * BLOCK_ROWS, (block + 1) * BLOCK_ROWS)
        return self.rows[slots][self._in_use[slots]]

    def build_slot_bits(self, row_mask: Array | None) -> Array:
        """(tiles, TILE_WORDS), set for the slots of the rows in `row_mask`, or of all rows."""
        mask = self.in_use
        if row_mask is not None:
            mask = np.zeros_like(mask)
            mask[self._slots[np.flatnonzero(row_mask)]] = True
        bits = np.zeros((self.tile_count, TILE_WORDS), "<i8")
        bits.view(np.uint8).ravel()[: -(-len(mask) // 8)] = np.packbits(mask, bitorder="little")
        return bits

    def select_sampled_tiles(self, occupied_tiles: Array, eligible_count: int) -> Array:
        """Tiles whose eligible rows represent all of them. There is at least one."""
        bounds = occupied_tiles.searchsorted([self._sample_start // TILE_ROWS, self._tail_start // TILE_ROWS])
        sample, others, stride = occupied_tiles[bounds[0] : bounds[1]], occupied_tiles[bounds[1] :], self._stride
        if not len(sample):
            others, stride = occupied_tiles, _compute_stride(eligible_count)
        return np.concatenate([sample, others[min(stride, len(others)) // 2 :: stride]])
