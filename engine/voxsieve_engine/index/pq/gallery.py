"""The arrays that a compiled search reads."""

from typing import NamedTuple

from voxsieve_engine.common.arrays import Array


class Quantizer(NamedTuple):
    bounds: Array
    centroids: Array  # On the axes of a rotated query.
    boost_ratio: float  # Of the boost for each multiple of the median residual norm, to the rotated query's norm.


class Partition(NamedTuple):
    centroids: Array  # (leading axes, blocks), in `CENTROID_STEPS_PER_STD`.
    spreads: Array  # Each block's standard deviation, as a multiple of the typical one.
    axis_variances: Array  # Within a block.
    dominant_axis_count: int  # The first axes, which have far more variance than the next.


class Gallery(NamedTuple):
    mean: Array  # Of the rows.
    codes: Array  # (blocks, pairs, BLOCK_ROWS), two codes to a byte.
    sq4_codes: Array  # By slot, as `codes` are.
    slot_rows: Array
    quantized_rows: Array
    scales: Array
    slot_bits: Array  # (tiles, TILE_WORDS), set for the eligible rows.
    block_counts: Array  # Of eligible rows.
    sampled_tiles: Array  # Those that give the histogram of estimates.
    eligible_count: int


class Settings(NamedTuple):
    first_band_ratio: float  # Of the first band's size to √(top × eligible rows).
    miss_fraction: float  # Of the true neighbours, in expectation. At 1, only the first band is scored.
    skipped_fraction: float  # Of the true neighbours, the fraction that the skipped blocks are expected to hold.
    sq4_standard_errors: float  # A row is pruned if its SQ4 score is this many standard errors below the k-th best.
