"""Estimates every row's score from its four-bit codes.

The estimates are stored bit-sliced: for each tile, a vector for each binary digit. So a comparison takes a few
operations for a whole tile.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.index.columns import CACHE_LINE_BYTES
from voxsieve_engine.index.pq.codebook import LEVEL_COUNT
from voxsieve_engine.index.pq.intrinsics import count_ones, get_address, prefetch
from voxsieve_engine.index.pq.jit import compile_function, inline_function
from voxsieve_engine.index.pq.layout import BLOCK_ROWS, TILE_BLOCKS, TILE_ROWS, TILE_WORDS, WINDOW_DIGITS
from voxsieve_engine.index.pq.simd import (
    VECTOR_BYTES,
    add_saturating,
    count_vector_ones,
    fill_vector,
    load_table,
    load_vector,
    mask_nonzero_words,
    store_top_bits,
    store_vector,
    subtract_packed,
    subtract_unpacked,
    unpack_codes,
)
from voxsieve_engine.index.pq.tables import MAX_SUM

DROPPED_DIGITS = 2  # An estimate is a row's 8-bit sum without this many low digits, which are mostly noise.
ESTIMATE_DIGITS = 8 - DROPPED_DIGITS
_PREFETCH_BLOCKS = 4  # For a lone query.


@compile_function
def allocate_vectors(count: int) -> Array:
    """Uninitialised words that start on a cache line."""
    buffer = np.empty(count * TILE_WORDS + CACHE_LINE_BYTES // 8, np.int64)
    start = -get_address(buffer) % CACHE_LINE_BYTES // 8
    return buffer[start : start + count * TILE_WORDS]


@compile_function
def scan_blocks(codes: Array, blocks: Array, query_masks: Array, tables: Array, bases: Array, estimates: Array) -> None:
    """Fill `estimates`, (queries, tiles, digits, TILE_WORDS), with each row's estimate minus its query's base.

    Query q scans `blocks[i]` if bit q of `query_masks[i]` is set, and its blocks' estimates are consecutive. The
    differences saturate at 0 and at the largest that the digits hold. `tables` is (queries, codes, LEVEL_COUNT).
    """
    pair_count, digit_count, buffer = codes.shape[1], estimates.shape[2], allocate_vectors(tables.shape[1])
    block_counts, distance = np.zeros(len(bases), np.int64), _PREFETCH_BLOCKS if len(bases) == 1 else 1
    for index in range(len(blocks)):
        mask, packed = query_masks[index], get_address(codes) + blocks[index] * codes.strides[0]
        upcoming = get_address(codes) + blocks[np.uint64(min(index + distance, len(blocks) - 1))] * codes.strides[0]
        query_count = count_ones(mask)
        if query_count > 2:  # The queries share the unpacking.
            for pair in range(pair_count):
                unpack_codes(packed + pair * VECTOR_BYTES, get_address(buffer) + 2 * pair * VECTOR_BYTES)
        for rank in range(query_count):
            query, mask = trailing_zeros(mask), mask & (mask - 1)
            tile, block = block_counts[query] // TILE_BLOCKS, block_counts[query] % TILE_BLOCKS
            block_counts[query] += 1
            output = get_address(estimates) + query * estimates.strides[0] + tile * estimates.strides[1]
            for line in range(2):  # Over a tile's blocks, this covers the next tile's window.
                prefetch(output + estimates.strides[1] + (2 * block + line) * CACHE_LINE_BYTES)
            totals = fill_vector(MAX_SUM - (bases[query] << DROPPED_DIGITS))
            table = get_address(tables) + query * tables.strides[0]
            if query_count > 2:
                # Each query prefetches its share of the next block. All of it at once would stall the processor.
                offset = rank * VECTOR_BYTES
                while offset < codes.strides[0]:
                    _prefetch_vector(upcoming + offset)
                    offset += query_count * VECTOR_BYTES
                for pair in range(pair_count):
                    low, high = _load_tables(table, pair)
                    totals = subtract_unpacked(totals, low, high, get_address(buffer) + 2 * pair * VECTOR_BYTES)
            else:
                for pair in range(pair_count):
                    low, high = _load_tables(table, pair)
                    _prefetch_vector(upcoming + pair * VECTOR_BYTES)
                    totals = subtract_packed(totals, low, high, packed + pair * VECTOR_BYTES)
            if digit_count == WINDOW_DIGITS:  # A constant count unrolls the loops.
                _store_digits(output + block * (BLOCK_ROWS // 8), totals, np.int64(WINDOW_DIGITS))
            else:
                _store_digits(output + block * (BLOCK_ROWS // 8), totals, digit_count)


@inline_function
def _load_tables(tables: int, pair: int) -> tuple[Any, Any]:
    return load_table(tables + 2 * pair * LEVEL_COUNT), load_table(tables + (2 * pair + 1) * LEVEL_COUNT)


@inline_function
def _prefetch_vector(address: int) -> None:
    for offset in range(0, VECTOR_BYTES, CACHE_LINE_BYTES):
        prefetch(address + offset)


@inline_function
def _store_digits(output: int, totals: Any, digit_count: int) -> None:
    for _ in range(ESTIMATE_DIGITS - digit_count):
        totals = add_saturating(totals, totals)
    for digit in range(digit_count - 1, -1, -1):
        store_top_bits(output + digit * VECTOR_BYTES, totals)
        totals = totals + totals


@inline_function
def _select_at_least(digits: int, digit_count: int, minimum: int) -> Any:
    """The bits of a tile's rows whose estimates, at the address `digits`, are at least `minimum`."""
    result = fill_vector(255 if minimum >> digit_count == 0 else 0)
    for digit in range(digit_count if minimum >> digit_count == 0 else 0):
        bits = load_vector(digits + digit * VECTOR_BYTES)
        result = result & bits if minimum >> digit & 1 else result | bits
    return result


@compile_function
def count_rows_at_least(estimates: Array, tiles: Array, row_bits: Array, minimum: int) -> int:
    """Count the eligible rows of `tiles`. `estimates` is one query's, and `row_bits` is (all tiles, TILE_WORDS)."""
    count = 0
    for index in range(len(tiles)):
        bits = _select_at_least(get_address(estimates) + index * estimates.strides[0], estimates.shape[1], minimum)
        count += count_vector_ones(bits & load_vector(get_address(row_bits) + tiles[index] * VECTOR_BYTES))
    return count


@compile_function
def find_rows_in_range(window: Array, row_bits: Array, start: int, stop: int) -> Array:
    """The offsets in `window` of the rows that are set in `row_bits`, and have `start` ≤ estimate < `stop`."""
    first_rows, masks = np.empty(row_bits.size, np.uint32), np.empty(row_bits.size + TILE_WORDS, np.int64)
    mask_count, row_count = np.uint64(0), 0
    for tile in range(len(row_bits)):
        digits = get_address(window) + tile * window.strides[0]
        bits = _select_at_least(digits, WINDOW_DIGITS, start) ^ _select_at_least(digits, WINDOW_DIGITS, stop)
        bits = bits & load_vector(get_address(row_bits) + tile * VECTOR_BYTES)
        store_vector(get_address(masks) + row_bits.nbytes, bits)  # Past the last mask.
        words = mask_nonzero_words(bits)
        while words:
            word, words = trailing_zeros(words), words & (words - 1)
            first_rows[mask_count] = tile * TILE_ROWS + word * 64
            masks[mask_count] = mask = masks[np.uint64(row_bits.size + word)]
            mask_count, row_count = mask_count + np.uint64(1), row_count + count_ones(mask)
    # A branch on each row could not be predicted. So this writes whether or not there is one, and overwrites.
    rows, end = np.empty(row_count + 3, np.uint32), np.uint64(0)
    for index in range(mask_count):
        mask = masks[index]
        position, end = end, end + np.uint64(count_ones(mask))
        while mask:
            for _ in range(3):
                rows[position] = first_rows[index] + trailing_zeros(mask)
                position, mask = position + np.uint64(1), mask & (mask - 1)
    return rows[:row_count]


@inline_function
def get_estimate(window: Array, row: int) -> int:
    estimate, tile, word = 0, np.uint64(row // TILE_ROWS), np.uint64(row // 64 % TILE_WORDS)
    for digit in range(WINDOW_DIGITS):
        estimate |= (window[tile, digit, word] >> (row & 63) & 1) << digit
    return estimate
