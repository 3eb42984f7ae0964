"""Exhaustive comparisons: by calibrated inner product, by the utterance kernel, and by Hamming distance."""

from collections.abc import Callable

import numpy as np

from voxsieve_engine.common.arrays import Array, iter_blocks, sum_runs
from voxsieve_engine.embedding.kernel.comparison import compute_log_evidence, compute_log_kernel
from voxsieve_engine.embedding.kernel.statistics import compute_traces, scale_to_trace
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.index.columns import ensure_capacity
from voxsieve_engine.index.core import EncodedBatch, SpeakerBatch

_INT16_MAX = 32767
# Rows are converted to float32 this many at a time, so that BLAS reads them from cache.
_CONVERSION_BLOCK_ROWS = 512


class InnerProductRanker:
    """PLDA and cosine scores. Rows are 16-bit fixed point: half the memory, and accurate to about four digits."""

    def __init__(
        self,
        build_query_rows: Callable[[Voiceprints], Array],
        build_speaker_rows: Callable[[Voiceprints, Array], Array],
        width: int,
    ) -> None:
        self.prepare_queries, self._build_speaker_rows = build_query_rows, build_speaker_rows
        self.quantized_rows = np.empty((0, width), np.int16)
        self.scales = np.empty(0, np.float32)

    def encode_columns(self, batch: SpeakerBatch) -> list[Array]:
        vectors = self._build_speaker_rows(batch.voiceprints, batch.counts)
        scales = np.abs(vectors).max(axis=1).clip(1e-20) / _INT16_MAX
        vectors /= scales[:, None]
        return [np.rint(vectors, out=vectors).astype(np.int16), scales]

    def write_rows(self, rows: Array, batch: EncodedBatch) -> None:
        self.quantized_rows = ensure_capacity(self.quantized_rows, rows)
        self.scales = ensure_capacity(self.scales, rows)
        self.quantized_rows[rows], self.scales[rows] = batch.columns

    def erase_rows(self, rows: Array) -> None:
        self.quantized_rows[rows] = self.scales[rows] = 0

    def dequantize_rows(self, rows: slice | Array) -> Array:
        vectors = self._read_rows(rows).astype("f")
        vectors *= self.scales[rows, None]
        return vectors

    def score_rows(self, queries: Array, rows: slice | Array) -> Array:
        quantized = self._read_rows(rows)
        scores = np.empty((len(queries), len(quantized)), np.float32)
        for block in iter_blocks(len(quantized), _CONVERSION_BLOCK_ROWS):
            np.matmul(queries, quantized[block].astype("f").T, out=scores[:, block])
        scores *= self.scales[rows]
        return scores

    def _read_rows(self, rows: slice | Array) -> Array:
        return self.quantized_rows[rows] if isinstance(rows, slice) else self.quantized_rows.take(rows, axis=0)


class KernelRanker:
    """LIN: the logarithm of eq. 8. A speaker's statistics are the sum of their recordings'.

    Eq. 8 assumes independent frames and no session variability, so it is overconfident on long recordings, and a short
    non-target enrolment outscores a long target one. Statistics are therefore scaled down to at most `max_trace`.
    """

    def __init__(self, width: int, max_trace: float) -> None:
        self._max_trace = max_trace
        self._statistics = np.empty((0, width), np.float32)
        self._log_evidence = np.empty(0, np.float32)

    def encode_columns(self, batch: SpeakerBatch) -> list[Array]:
        pooled = self._limit_trace(sum_runs(batch.voiceprints.kernel, batch.counts))
        # Voiceprints that came without audio have no statistics, and must rank last.
        return [pooled, np.where(pooled.any(axis=1), compute_log_evidence(pooled), 1e6)]

    def write_rows(self, rows: Array, batch: EncodedBatch) -> None:
        self._statistics = ensure_capacity(self._statistics, rows)
        self._log_evidence = ensure_capacity(self._log_evidence, rows)
        self._statistics[rows], self._log_evidence[rows] = batch.columns

    def erase_rows(self, rows: Array) -> None:
        self._statistics[rows] = self._log_evidence[rows] = 0

    def prepare_queries(self, voiceprints: Voiceprints) -> Array:
        return self._limit_trace(voiceprints.kernel)

    def score_rows(self, queries: Array, rows: slice | Array) -> Array:
        return compute_log_kernel(queries, self._statistics[rows], self._log_evidence[rows])

    def _limit_trace(self, statistics: Array) -> Array:
        return scale_to_trace(statistics, compute_traces(statistics).clip(max=self._max_trace))


class HammingRanker:
    """LINH: minus the Hamming distance between hash keys. A speaker's key is their recordings' majority."""

    def __init__(self, compute_keys: Callable[[Voiceprints], Array], field: str, width: int) -> None:
        self.prepare_queries, self._field = compute_keys, field
        self._keys = np.empty((0, width), np.uint8)

    def encode_columns(self, batch: SpeakerBatch) -> list[Array]:
        return []

    def write_rows(self, rows: Array, batch: EncodedBatch) -> None:
        assert batch.codes is not None
        keys = batch.codes[self._field]
        if len(keys) > len(rows):
            votes = sum_runs(np.unpackbits(keys, axis=1).astype(np.int32), batch.counts)
            keys = np.packbits(votes > batch.counts[:, None] // 2, axis=1)
        self._keys = ensure_capacity(self._keys, rows)
        self._keys[rows] = keys

    def erase_rows(self, rows: Array) -> None:
        self._keys[rows] = 0

    def score_rows(self, queries: Array, rows: slice | Array) -> Array:
        scores = np.zeros((len(queries), len(keys := self._keys[rows])), np.float32)
        for query_words, key_words in zip(queries.view(np.uint64).T, keys.view(np.uint64).T, strict=True):
            scores -= np.bitwise_count(query_words[:, None] ^ key_words)
        return scores
