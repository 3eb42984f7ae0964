"""Scores rows in bands, best estimates first, until few true neighbours can be left.

The scan keeps only a window of 16 estimates, from a base that a scan of a few tiles chooses. If a search needs
rows below the window, it scans again with a lower base.
"""

import math
from typing import NamedTuple

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.index.pq.codebook import LEVEL_COUNT
from voxsieve_engine.index.pq.depth import (
    add_error_samples,
    build_histogram,
    compute_neighbor_estimate,
    find_final_estimate,
    find_quantile,
)
from voxsieve_engine.index.pq.gallery import Gallery, Partition, Quantizer, Settings
from voxsieve_engine.index.pq.jit import compile_function
from voxsieve_engine.index.pq.layout import BLOCK_ROWS, TILE_BLOCKS, TILE_WORDS, WINDOW_TOP
from voxsieve_engine.index.pq.probing import (
    MIN_PRIORITY,
    gather_slot_bits,
    is_model_plausible,
    list_blocks,
    prioritize_blocks,
)
from voxsieve_engine.index.pq.rerank import find_cutoff, score_candidates
from voxsieve_engine.index.pq.scan import (
    DROPPED_DIGITS,
    ESTIMATE_DIGITS,
    allocate_vectors,
    find_rows_in_range,
    scan_blocks,
)
from voxsieve_engine.index.pq.sq4 import prepare_sq4_query, score_sq4_codes
from voxsieve_engine.index.pq.tables import fill_tables

_FIRST_BAND_OFFSET = 10  # From the base.
_BAND_GROWTH = 8
_EXTRA_INITIAL_ROWS = 6


class _Query(NamedTuple):
    vector: Array
    rotated: Array
    tables: Array  # (1, codes, LEVEL_COUNT)
    step: float  # The score for each step of an estimate.
    boost: float  # For each multiple of the median residual norm.
    sample: Array  # The estimates of the sampled tiles.
    base: int
    window: Array  # (1, tiles, WINDOW_DIGITS, TILE_WORDS), for the blocks that it scans.
    priorities: Array  # (1, blocks)
    min_priorities: Array  # (1,)


def search_codes(
    queries: Array,
    rotated: Array,
    quantizer_fields: Quantizer,
    partition_fields: Partition,
    gallery_fields: Gallery,
    settings_fields: Settings,
    windows: Array,
    top: int,
) -> tuple[Array, Array, Array]:
    """Return each query's best rows and their scores, best first, and how many rows it examined.

    The fields are plain tuples, which numba unboxes faster. `windows` is a scratch buffer, with a window for each of
    the queries that share a scan.
    """
    quantizer, gallery, settings = Quantizer(*quantizer_fields), Gallery(*gallery_fields), Settings(*settings_fields)
    partition = Partition(*partition_fields)
    rows, scores = np.zeros((len(queries), top), np.int64), np.empty((len(queries), top), np.float32)
    scored_counts = np.zeros(len(queries), np.int64)
    first_band_size = int(settings.first_band_ratio * math.sqrt(top * gallery.eligible_count)) + 1
    for first in range(0, len(queries), len(windows)):
        count = min(len(windows), len(queries) - first)
        tables = np.empty((count, len(quantizer.bounds), LEVEL_COUNT), np.uint8)
        units, boosts, min_mean_priorities = np.empty((3, count))
        priorities, min_priorities = np.empty((count, len(gallery.block_counts)), np.uint8), np.empty(count, np.uint8)
        for index in range(count):
            units[index], boosts[index] = fill_tables(rotated[first + index], quantizer, tables[index])
            min_priorities[index], min_mean_priorities[index] = prioritize_blocks(
                rotated[first + index],
                partition,
                gallery.block_counts,
                top,
                settings.skipped_fraction,
                priorities[index],
            )
        samples, bases = _scan_sample(gallery, tables, first_band_size)
        blocks, query_masks = list_blocks(priorities, min_priorities)
        scan_blocks(gallery.codes, blocks, query_masks, tables, bases, windows)
        for index in range(count):
            best_slots, best_scores, alone = rows[first + index], scores[first + index], slice(index, index + 1)
            query = _Query(
                queries[first + index],
                rotated[first + index],
                tables[alone],
                units[index] * (1 << DROPPED_DIGITS),
                boosts[index],
                samples[index],
                bases[index],
                windows[alone],
                priorities[alone],
                min_priorities[alone],
            )
            while True:
                scored_counts[first + index] += _score_bands(
                    query, gallery, settings, first_band_size, best_slots, best_scores
                )
                if min_priorities[index] == MIN_PRIORITY or (
                    best_scores[-1] > -np.inf
                    and is_model_plausible(priorities[index], best_slots, min_mean_priorities[index])
                ):
                    break
                min_priorities[index] = MIN_PRIORITY
                _scan_query(query, gallery, query.base)
            for rank in range(top):
                best_slots[rank] = gallery.slot_rows[best_slots[rank]]
    return rows, scores, scored_counts


@compile_function
def _scan_sample(gallery: Gallery, tables: Array, first_band_size: int) -> tuple[Array, Array]:
    """Return each query's estimates of the sampled tiles, and the base of its window."""
    query_count, tiles = len(tables), gallery.sampled_tiles
    blocks, query_masks = np.empty((2, len(tiles) * TILE_BLOCKS), np.int64)
    for index in range(len(blocks)):
        blocks[index] = tiles[index // TILE_BLOCKS] * TILE_BLOCKS + index % TILE_BLOCKS
        query_masks[index] = (1 << query_count) - 1
    buffer, bases = allocate_vectors(query_count * len(tiles) * ESTIMATE_DIGITS), np.zeros(query_count, np.int64)
    samples = buffer.reshape(query_count, len(tiles), ESTIMATE_DIGITS, TILE_WORDS)
    scan_blocks(gallery.codes, blocks, query_masks, tables, bases, samples)
    for index in range(query_count):
        bases[index] = max(0, find_quantile(samples[index], gallery, first_band_size) - _FIRST_BAND_OFFSET)
    return samples, bases


@compile_function
def _scan_query(query: _Query, gallery: Gallery, base: int) -> None:
    bases = np.empty(1, np.int64)
    bases[0] = base
    blocks, query_masks = list_blocks(query.priorities, query.min_priorities)
    scan_blocks(gallery.codes, blocks, query_masks, query.tables, bases, query.window)


@compile_function
def _score_bands(
    query: _Query,
    gallery: Gallery,
    settings: Settings,
    first_band_size: int,
    best_slots: Array,
    best_scores: Array,
) -> int:
    """Fill `best_slots` and `best_scores`. Return the number of rows examined."""
    best_scores[:] = -np.inf
    sq4_query, mean_score = prepare_sq4_query(query.rotated, gallery.sq4_codes.shape[1]), 0.0
    for dim in range(len(query.vector)):
        mean_score += query.vector[dim] * gallery.mean[dim]
    base, window, moments = query.base, query.window[0], (0.0, 0.0, 0.0, 0.0)
    histogram = build_histogram(query.sample, gallery, base)
    blocks, _ = list_blocks(query.priorities, query.min_priorities)
    eligible_bits = gather_slot_bits(gallery.slot_bits, blocks)
    scored_count, band_stop, final_estimate = 0, len(histogram), 0
    while final_estimate < band_stop:
        if base and band_stop == base + 1:  # The window's lowest value stands for all lower estimates too.
            base = max(0, band_stop - WINDOW_TOP)
            _scan_query(query, gallery, base)
            histogram = build_histogram(query.sample, gallery, base)
        lowest, target_size = max(final_estimate, base + (base > 0)), max(first_band_size, _BAND_GROWTH * scored_count)
        band_start, band_size = band_stop - 1, histogram[band_stop - 1]
        while band_start > lowest and band_size < target_size:
            band_start, band_size = band_start - 1, band_size + histogram[band_start - 1]
        offsets = find_rows_in_range(window, eligible_bits, band_start - base, band_stop - base)
        slots = np.empty(len(offsets), np.uint32)
        for index in range(len(offsets)):
            slots[index] = blocks[np.uint64(offsets[index] // BLOCK_ROWS)] * BLOCK_ROWS + offsets[index] % BLOCK_ROWS
        scores, errors = score_sq4_codes(sq4_query, gallery.sq4_codes, slots)
        moments = add_error_samples(
            moments,
            (offsets, slots, scores, errors),
            sq4_query[-1],
            window,
            gallery.sq4_codes,
            (base, query.step, query.boost),
        )
        if len(slots) and not scored_count:
            # Scoring the highest rows first gives a threshold that prunes most others. It also measures any negative
            # bias of the SQ4 scores, as when the query and newer rows share a channel absent from the codebook.
            cutoff = find_cutoff(scores, len(best_scores) + _EXTRA_INITIAL_ROWS)
            offset = score_candidates(query.vector, slots, scores, cutoff, gallery, best_slots, best_scores)
            mean_score = max(mean_score, offset)
        for index in range(len(slots)):
            scores[index] += np.float32(settings.sq4_standard_errors) * errors[index]
        cutoff = np.float32(best_scores[-1] - mean_score)
        score_candidates(query.vector, slots, scores, cutoff, gallery, best_slots, best_scores)
        scored_count, band_stop = scored_count + len(slots), band_start
        if settings.miss_fraction == 1 and best_scores[-1] > -np.inf:
            break
        neighbor_estimate = base + compute_neighbor_estimate(window, blocks, best_slots)
        final_estimate = find_final_estimate(
            histogram[:band_stop],
            moments,
            query.step,
            best_scores,
            neighbor_estimate,
            mean_score,
            settings.miss_fraction,
        )
    return scored_count
