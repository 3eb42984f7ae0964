"""Growable arrays for an index's rows."""

import contextlib
import math
import mmap
import sys
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from voxsieve_engine.common.arrays import Array, iter_blocks

CACHE_LINE_BYTES = 64
_COPY_BLOCK_BYTES = 1 << 22


def allocate_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line, and take no memory until they are written."""
    buffer = mmap.mmap(-1, max(1, math.prod(shape) * np.dtype(dtype).itemsize), access=mmap.ACCESS_COPY)
    if sys.platform == "linux" and len(buffer) >= _COPY_BLOCK_BYTES:
        with contextlib.suppress(OSError):  # Not every kernel has huge pages.
            buffer.madvise(mmap.MADV_HUGEPAGE)  # They halve the cost of reading scattered rows.
    return np.ndarray(shape, dtype, buffer)


def ensure_capacity(column: Array, rows: Array) -> Array:
    """Return `column`, or a longer replacement, with capacity for `rows`. The initial column must be empty.

    The old pages are released as they are copied, so memory never doubles.
    """
    required_count = int(rows.max(initial=-1)) + 1
    if required_count <= len(column):
        return column
    grown = allocate_zeros((required_count + required_count // 2, *column.shape[1:]), column.dtype)
    old, new = (array.reshape(-1).view(np.uint8) for array in (column, grown))
    for block in iter_blocks(len(old), _COPY_BLOCK_BYTES):
        new[block] = old[block]
        if sys.platform == "linux":
            cast(mmap.mmap, column.base).madvise(mmap.MADV_DONTNEED, block.start, block.stop - block.start)
    return grown
