"""Inverted-file and LSH shortlists, over each recording's stored cluster or hash key."""

from collections.abc import Callable, Iterator

import numpy as np

from voxsieve_engine.common.arrays import Array, find_top_k, normalize_length, sum_by_label
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.index.core import EncodedBatch
from voxsieve_engine.index.encoder import CODE_DTYPE
from voxsieve_engine.index.rankers import HammingRanker, InnerProductRanker
from voxsieve_engine.scoring.calibration import CALIBRATION_DIMS

CLUSTER_BREADTH = 0.25
HASH_BREADTH = 0.1
# The sorted keys propose about this many times the shortlist size, and Hamming distance chooses among them.
_OVERSAMPLING = 6
PERMUTATIONS = 80
# Sorting on this many leading bits separates 16 million keys, and float32 holds them exactly.
_PREFIX_BITS = 24
_ROW_MASK = (1 << 32) - 1


class _Postings:
    """One sorted array of `value << 32 | row`, with an entry for each value that a row's recordings have."""

    def __init__(self) -> None:
        self._entries = np.empty(0, np.int64)
        self._pending: list[Array] = []
        self._end_row = 0

    def add_entries(self, values: Array, rows: Array, counts: Array) -> None:
        self._pending.append((values.astype(np.int64) << 32 | np.repeat(rows, counts)[:, None]).ravel())
        self._end_row = max(self._end_row, int(rows.max(initial=-1)) + 1)

    def remove_entries(self, rows: Array) -> Array:
        """Return the removed entries."""
        is_removed_row = np.zeros(self._end_row, bool)
        is_removed_row[rows] = True
        entries = self.get_entries(None)
        removed = is_removed_row[entries & _ROW_MASK]
        self._entries = entries[~removed]
        return entries[removed]

    def get_entries(self, row_mask: Array | None) -> Array:
        if self._pending:
            added = np.sort(np.concatenate(self._pending))
            self._pending = []
            old = self._entries
            self._entries = np.insert(old, old.searchsorted(added), added) if len(old) else added
        return self._entries if row_mask is None else self._entries[row_mask[self._entries & _ROW_MASK]]

    def collect_rows(self, entries: Array, starts: Array, stops: Array) -> Array:
        """The distinct rows in several ranges of `entries`."""
        lengths = stops - starts
        indexes = np.arange(lengths.sum()) + np.repeat(starts - np.cumsum(lengths) + lengths, lengths)
        is_found = np.zeros(self._end_row, bool)
        is_found[entries[indexes] & _ROW_MASK] = True
        return np.flatnonzero(is_found)


class ClusterShortlist(_Postings):
    """Ma and others' pruning: the recordings of the clusters whose means are nearest by cosine.

    The means are those of the clusters' current members. So they follow the gallery between retrainings,
    and are right even for a small one, whose clusters were learnt from other people.
    """

    def __init__(self, ranker: InnerProductRanker, field: str, cluster_count: int) -> None:
        super().__init__()
        self._ranker, self._field = ranker, field
        self._sums = np.zeros((cluster_count, ranker.quantized_rows.shape[1] - CALIBRATION_DIMS))
        self._means: Array | None = None

    def write_rows(self, rows: Array, batch: EncodedBatch) -> None:
        assert batch.codes is not None
        self.add_entries(batch.codes[self._field][:, None], rows, batch.counts)
        self._update_sums(batch.codes[self._field], np.repeat(rows, batch.counts), 1)

    def erase_rows(self, rows: Array) -> None:
        removed = self.remove_entries(rows)
        self._update_sums(removed >> 32, removed & _ROW_MASK, -1)

    def find_candidates(
        self, voiceprints: Voiceprints, top: int, row_mask: Array | None, breadth: float | None
    ) -> Iterator[Array]:
        entries = self.get_entries(row_mask)
        bounds = entries.searchsorted(np.arange(len(self._sums) + 1) << 32)
        if self._means is None:
            self._means = normalize_length(self._sums).astype("f")
        for similarities in self._ranker.prepare_queries(voiceprints)[:, :-CALIBRATION_DIMS] @ self._means.T:
            nearest = np.argsort(-similarities)
            # Clusters differ in size, so probe as many as hold the fraction `breadth` of the entries.
            cumulative_sizes = np.cumsum(np.diff(bounds)[nearest])
            probe_count = int(cumulative_sizes.searchsorted((breadth or CLUSTER_BREADTH) * len(entries))) + 1
            while (
                len(
                    rows := self.collect_rows(entries, bounds[nearest[:probe_count]], bounds[nearest[:probe_count] + 1])
                )
                < top
            ):
                probe_count += 1 + probe_count // 8
            yield rows

    def _update_sums(self, labels: Array, rows: Array, sign: int) -> None:
        directions = normalize_length(self._ranker.dequantize_rows(rows)[:, :-CALIBRATION_DIMS].astype(float))
        self._sums += sign * sum_by_label(directions, labels, len(self._sums))
        self._means = None


class PermutationShortlist(_Postings):
    """Charikar's search: keys sorted under random permutations of their bits, and a query's neighbours in each."""

    def __init__(
        self, keys: Callable[[Voiceprints], Array], field: str, bits: int, permutations: int = PERMUTATIONS
    ) -> None:
        super().__init__()
        self._hamming, self._field = HammingRanker(keys, field, CODE_DTYPE[field].itemsize), field
        self._row_count, rng = 0, np.random.default_rng(0)
        # Multiplying a key's bits by this matrix gives the leading bits of every permutation, as numbers.
        self._bit_weights = np.zeros((bits, permutations), np.float32)
        for column in self._bit_weights.T:
            leading = rng.permutation(bits)[:_PREFIX_BITS]
            column[leading] = 2.0 ** (_PREFIX_BITS - 1 - np.arange(len(leading)))

    def write_rows(self, rows: Array, batch: EncodedBatch) -> None:
        assert batch.codes is not None
        self.add_entries(self._compute_prefixes(batch.codes[self._field]), rows, batch.counts)
        self._hamming.write_rows(rows, batch)
        self._row_count += len(rows)

    def erase_rows(self, rows: Array) -> None:
        self.remove_entries(rows)
        self._hamming.erase_rows(rows)
        self._row_count -= len(rows)

    def find_candidates(
        self, voiceprints: Voiceprints, top: int, row_mask: Array | None, breadth: float | None
    ) -> Iterator[Array]:
        entries, permutations = self.get_entries(row_mask), self._bit_weights.shape[1]
        count = len(entries) // permutations
        run_starts = np.arange(permutations) * count
        # Independent windows that each cover a fraction s leave (1 - s)^permutations uncovered.
        window_fraction = 1 - (1 - (breadth := breadth or HASH_BREADTH)) ** (_OVERSAMPLING / PERMUTATIONS)
        shortlist_size = max(
            top, round(breadth * (self._row_count if row_mask is None else int(np.count_nonzero(row_mask))))
        )
        keys = self._hamming.prepare_queries(voiceprints)
        for key, prefixes in zip(keys, self._compute_prefixes(keys), strict=True):
            indexes = entries.searchsorted(prefixes << 32)
            width = max(1, round(window_fraction * count))
            while True:
                starts = (indexes - width // 2).clip(run_starts, run_starts + count - width)
                if len(rows := self.collect_rows(entries, starts, starts + width)) >= top:
                    break
                width = min(2 * width, count)
            yield rows[find_top_k(self._hamming.score_rows(key[None], rows)[0], shortlist_size)]

    def _compute_prefixes(self, keys: Array) -> Array:
        bits, permutations = self._bit_weights.shape
        leading = np.unpackbits(keys, axis=1, count=bits).astype("f") @ self._bit_weights
        return np.arange(permutations) << _PREFIX_BITS | leading.astype(np.int64)
