"""Keeps the compact codes consistent with the rows, and decides when to build and use them."""

import numpy as np
from msgspec.structs import replace

from voxsieve_engine.common.arrays import Array, iter_blocks
from voxsieve_engine.common.background_compiler import CompiledModule
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.index.columns import CACHE_LINE_BYTES, allocate_zeros, ensure_capacity
from voxsieve_engine.index.core import EncodedBatch, Index, SpeakerBatch, TopRows
from voxsieve_engine.index.pq.codebook import Codebook
from voxsieve_engine.index.pq.gallery import Gallery, Settings
from voxsieve_engine.index.pq.layout import BLOCK_ROWS, BLOCK_WORDS, TILE_BLOCKS, TILE_WORDS, WINDOW_DIGITS
from voxsieve_engine.index.pq.partition import build_empty_partition, partition_rows, update_centroid
from voxsieve_engine.index.pq.slots import SlotMap, split_sample
from voxsieve_engine.index.rankers import InnerProductRanker

KERNELS = CompiledModule("voxsieve_engine.index.pq.kernels")

# Below this many eligible speakers a search is exact, or uses the codes with `_STRICT_SETTINGS`.
MIN_QUANTIZED_ROWS = 20_000
MIN_STRICT_ROWS = 8192
_MAX_TOP = 1024  # Above this, exact search is faster.
_TRAINING_ROWS = 8192
_SAMPLED_QUERIES = 1024  # Of a batch, at most.
_RETRAINING_GROWTH = 4
_MIN_PARTITIONED_ROWS = 80_000  # With fewer, a search could skip too few blocks.
# Encoding costs about this many exact passes over the rows, and loading the compiled code as much as a pass over this
# many rows. So encoding waits until exact searches have cost as much.
_PASSES_TO_ENCODE, _ROWS_TO_LOAD = 40, 10_000_000
_QUERIES_PER_PASS = 16
_ENCODING_BLOCK_ROWS = 1024
_QUERIES_PER_SCAN = 16

_DEFAULT_SETTINGS = Settings(first_band_ratio=0.4, miss_fraction=0.006, skipped_fraction=0.02, sq4_standard_errors=3.0)
_STRICT_SETTINGS = _DEFAULT_SETTINGS._replace(miss_fraction=1e-5, skipped_fraction=0.0, sq4_standard_errors=4.5)
_FIXED_COST_SETTINGS = _DEFAULT_SETTINGS._replace(miss_fraction=1.0, sq4_standard_errors=0.5)

_NO_ROWS = np.empty(0, np.int64)

_KernelArguments = list[tuple[object, ...]]  # The fields of `Quantizer`, `Partition`, `Gallery` and `Settings`.


class AutoIndex(Index):
    ranker: InnerProductRanker

    def __init__(self, ranker: InnerProductRanker, *, is_adaptive: bool = True) -> None:
        """Without `is_adaptive` a search has a fixed cost. It finds a row that stands out, and a sample of the next."""
        super().__init__(ranker)
        self._is_adaptive = is_adaptive
        self._min_encoded_rows = MIN_STRICT_ROWS if is_adaptive else MIN_QUANTIZED_ROWS
        width = ranker.quantized_rows.shape[1]
        self._query_moment = np.zeros((width + 1, width + 1))
        self._codebook: Codebook | None = None
        self._partition, self._slots = build_empty_partition(), SlotMap(_NO_ROWS, _NO_ROWS, _NO_ROWS)
        self._next_training_size, self._exact_pass_count = self._min_encoded_rows, 0.0
        self._codes = np.empty((0, 0, BLOCK_ROWS), np.uint8)
        # Four bits an axis.
        self._sq4_codes = np.empty((0, CACHE_LINE_BYTES * max(1, round(width / (2 * CACHE_LINE_BYTES)))), np.uint8)
        self._windows = np.empty((0, 0), np.int64)  # Kept between searches, to avoid page faults.
        self._unfiltered_arguments: _KernelArguments | None = None

    def encode_batch(self, batch: SpeakerBatch) -> EncodedBatch:
        # Queries resemble enrolled recordings, so a sample of these estimates the queries' second moment.
        stride = 1 + len(batch.voiceprints) // _SAMPLED_QUERIES
        queries = self.ranker.prepare_queries(batch.voiceprints[::stride])
        queries = np.column_stack([queries, np.ones(len(queries), "f")])
        return replace(super().encode_batch(batch), query_moment=stride * (queries.T @ queries))

    def add_encoded(self, batch: EncodedBatch) -> Array:
        assert batch.query_moment is not None
        rows = super().add_encoded(batch)
        self._unfiltered_arguments = None
        self._query_moment += batch.query_moment
        if self._codebook:
            self._write_codes(self._codebook, self._slots.allocate_slots(rows))
        return rows

    def remove(self, keys: Array) -> Array:
        rows = super().remove(keys)
        if len(rows) and self._codebook:
            self._unfiltered_arguments = None
            slots = self._slots.release_slots(rows)
            self._codes[slots // BLOCK_ROWS, :, slots % BLOCK_ROWS] = self._sq4_codes[slots] = 0
            for block in {block for block in (slots // BLOCK_ROWS).tolist() if block < len(self._partition.spreads)}:
                vectors = self.ranker.dequantize_rows(self._slots.list_block_rows(block))
                update_centroid(self._partition, self._codebook, block, vectors)
        return rows

    def prepare_search(self) -> None:
        """This does nothing, and searches stay exact, until the compiled code is in the cache."""
        if len(self) < self._next_training_size or not KERNELS.load_if_cached():
            return
        rows = np.flatnonzero(self._row_ids.in_use)
        sample = self.ranker.dequantize_rows(np.random.default_rng(0).choice(rows, _TRAINING_ROWS))
        moment = self._query_moment / np.trace(self._query_moment[:-1, :-1])
        self._codebook = codebook = Codebook.fit(sample, moment[:-1, :-1], len(rows))
        self._codes = np.empty((0, codebook.code_byte_count, BLOCK_ROWS), np.uint8)
        self._sq4_codes = np.empty((0, self._sq4_codes.shape[1]), np.uint8)
        self._partition, regions = build_empty_partition(), (_NO_ROWS, _NO_ROWS, rows)
        if len(rows) >= _MIN_PARTITIONED_ROWS:
            sampled_rows, other_rows = split_sample(rows)
            covariance = moment[:-1, :-1] - np.outer(moment[-1, :-1], moment[-1, :-1]) / moment[-1, -1]
            self._partition, partitioned_rows, tail_rows = partition_rows(
                other_rows, self.ranker.dequantize_rows, codebook, covariance
            )
            regions = partitioned_rows, sampled_rows, tail_rows
        self._slots = SlotMap(*regions)
        self._next_training_size, self._unfiltered_arguments = _RETRAINING_GROWTH * len(rows), None
        self._write_codes(codebook, np.flatnonzero(self._slots.in_use))

    def _select_rows(
        self,
        queries: Array,
        voiceprints: Voiceprints | None,
        top: int,
        row_mask: Array | None,
        eligible_count: int,
        breadth: float | None,
    ) -> TopRows:
        if self._row_ids.end_row >= self._next_training_size:
            self._exact_pass_count += 1 + len(queries) / _QUERIES_PER_PASS
            if self._exact_pass_count > _PASSES_TO_ENCODE + _ROWS_TO_LOAD / self._row_ids.end_row:
                self.prepare_search()
        # A scan reads every row, so it does not pay for a filter that keeps few.
        min_count = self._min_encoded_rows if row_mask is None else MIN_QUANTIZED_ROWS
        if not (codebook := self._codebook) or eligible_count < min_count or top > _MAX_TOP or breadth == 1:
            return super()._select_rows(queries, voiceprints, top, row_mask, eligible_count, breadth)
        if row_mask is None:
            arguments = self._unfiltered_arguments or self._build_arguments(codebook, None)
            self._unfiltered_arguments = arguments
        else:
            arguments = self._build_arguments(codebook, row_mask)
        queries = np.ascontiguousarray(queries, np.float32)
        rotated = queries.dot(codebook.from_axes)
        return TopRows._make(KERNELS.load().search_codes(queries, rotated, *arguments, self._windows, top))

    def _build_arguments(self, codebook: Codebook, row_mask: Array | None) -> _KernelArguments:
        bits = self._slots.build_slot_bits(row_mask)
        block_counts = np.bitwise_count(bits.view(np.uint64)).reshape(-1, BLOCK_WORDS) @ np.ones(BLOCK_WORDS, np.int32)
        occupied_tiles, row_count = np.flatnonzero(bits.any(axis=1)), int(block_counts.sum())
        gallery = Gallery(
            codebook.mean,
            self._codes,
            self._sq4_codes,
            self._slots.rows,
            self.ranker.quantized_rows,
            self.ranker.scales,
            bits,
            block_counts,
            self._slots.select_sampled_tiles(occupied_tiles, row_count),
            row_count,
        )
        settings = _DEFAULT_SETTINGS if row_count >= MIN_QUANTIZED_ROWS else _STRICT_SETTINGS
        settings = settings if self._is_adaptive else _FIXED_COST_SETTINGS
        return list(map(tuple, (codebook.quantizer, self._partition, gallery, settings)))

    def _write_codes(self, codebook: Codebook, slots: Array) -> None:
        kernels, tile_count = KERNELS.load(), self._slots.tile_count
        self._codes = ensure_capacity(self._codes, np.array([tile_count * TILE_BLOCKS - 1]))
        self._sq4_codes = ensure_capacity(self._sq4_codes, slots)
        if self._windows.shape[1] < tile_count:
            capacity = len(self._codes) // TILE_BLOCKS | 1  # An odd count puts the windows in different cache sets.
            self._windows = allocate_zeros((_QUERIES_PER_SCAN, capacity, WINDOW_DIGITS, TILE_WORDS), np.int64)
        offsets = (codebook.mean @ codebook.to_axes)[:, None]
        for block in iter_blocks(len(slots), _ENCODING_BLOCK_ROWS):
            points = codebook.to_axes.T @ self.ranker.dequantize_rows(self._slots.rows[slots[block]]).T
            points -= offsets
            scaled_points = points * codebook.axis_scales[:, None]
            codes, squared_norms = kernels.quantize_points(scaled_points, codebook.bounds, codebook.centroids)
            codes = codes.astype(np.uint8)
            codes[-1] = codebook.encode_residual_norms(np.sqrt(squared_norms))
            self._codes[slots[block] // BLOCK_ROWS, :, slots[block] % BLOCK_ROWS] = (codes[::2] | codes[1::2] << 4).T
            kernels.write_sq4_codes(points, codes[-1], slots[block], self._sq4_codes)
