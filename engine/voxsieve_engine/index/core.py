"""The one index interface. An index is a ranker, and may have a shortlist that prunes the rows to score."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from voxsieve_engine.common.arrays import Array, iter_blocks
from voxsieve_engine.common.packing import SerializableStruct
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.index.row_ids import RowIdMap
from voxsieve_engine.index.top_k import TopK

ENCODED_BATCH_FORMAT = 2
_RECALL_BLOCK_ROWS = 4096
# An exact search sizes its row blocks so that their scores fit in cache, within these bounds.
_BLOCK_SCORE_COUNT, _MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 1 << 18, 512, 1 << 15


@dataclass(frozen=True)
class SpeakerBatch:
    """Speakers with all of their recordings. Speaker i has the next `counts[i]` recordings."""

    keys: Array
    counts: Array
    voiceprints: Voiceprints
    codes: Array | None = None  # One `CODES` record per recording, for the indexes that use them.


class EncodedBatch(SerializableStruct, frozen=True):
    """A `SpeakerBatch`, projected and quantised into the form that an index holds.

    Stores keep these between runs, so a change in what they hold needs a new `ENCODED_BATCH_FORMAT`.
    """

    keys: Array
    counts: Array
    columns: list[Array]  # From `Ranker.encode_columns`, with a row for each speaker.
    codes: Array | None
    query_moment: Array | None = None  # The sum of q·qᵀ, where q is a recording's query row followed by a 1.


class Ranking(NamedTuple):
    keys: Array  # Best first.
    scores: Array
    eligible_count: int  # The speakers that passed the filter.
    scored_count: int  # Those of them that the ranker scored.


class TopRows(NamedTuple):
    """Each query's best rows, best first. Unused entries have the score −∞."""

    rows: Array
    scores: Array
    scored_counts: Array


class RowStorage(Protocol):
    def write_rows(self, rows: Array, batch: EncodedBatch) -> None:
        """Fill empty rows, one per speaker."""

    def erase_rows(self, rows: Array) -> None:
        """Overwrite these rows with zeros."""


class Ranker(RowStorage, Protocol):
    def encode_columns(self, batch: SpeakerBatch) -> list[Array]:
        """The arrays that `write_rows` stores for these speakers."""

    def prepare_queries(self, voiceprints: Voiceprints) -> Array:
        """The per-query computation that does not depend on the gallery."""

    def score_rows(self, queries: Array, rows: slice | Array) -> Array:
        """Score prepared queries, as (queries, rows)."""


class Shortlist(RowStorage, Protocol):
    def find_candidates(
        self, voiceprints: Voiceprints, top: int, row_mask: Array | None, breadth: float | None
    ) -> Iterable[Array]:
        """At least `top` distinct rows for each query. `row_mask` is a mask with more than `top` rows set."""


class Index:
    def __init__(self, ranker: Ranker, shortlist: Shortlist | None = None) -> None:
        self.ranker, self.shortlist = ranker, shortlist
        self._storages: list[RowStorage] = [ranker, shortlist] if shortlist else [ranker]
        self._row_ids = RowIdMap()

    def __len__(self) -> int:
        return len(self._row_ids)

    def put(self, batch: SpeakerBatch) -> Array:
        """Add speakers, or replace their rows. Return their rows."""
        return self.add_encoded(self.encode_batch(batch))

    def encode_batch(self, batch: SpeakerBatch) -> EncodedBatch:
        """The first half of `put`, which does not depend on the index's contents."""
        return EncodedBatch(batch.keys, batch.counts, self.ranker.encode_columns(batch), batch.codes)

    def add_encoded(self, batch: EncodedBatch) -> Array:
        self.remove(batch.keys)
        rows = self._row_ids.allocate_rows(batch.keys)
        for storage in self._storages:
            storage.write_rows(rows, batch)
        return rows

    def remove(self, keys: Array) -> Array:
        if len(rows := self._row_ids.release_rows(keys)):
            for storage in reversed(self._storages):  # A shortlist may need to read the ranker's row.
                storage.erase_rows(rows)
        return rows

    def find_rows(self, keys: Array) -> tuple[Array, Array]:
        """Return (is_found, rows). A row is valid only where `is_found` is true."""
        return self._row_ids.find_rows(keys)

    def prepare_search(self) -> None:
        """Build any acceleration structures before the first search."""

    def search(
        self, voiceprints: Voiceprints, top: int, *, allowed_keys: Array | None = None, breadth: float | None = None
    ) -> list[Ranking]:
        """The `top` speakers for each voiceprint, out of the keys in `allowed_keys` if given.

        `breadth` is the fraction of the gallery that a shortlist aims to keep. At 1 it keeps everything.
        """
        return self._search_queries(self.ranker.prepare_queries(voiceprints), voiceprints, top, allowed_keys, breadth)

    def search_prepared(self, queries: Array, top: int) -> list[Ranking]:
        """For queries that are already in the ranker's form. No shortlist is used."""
        return self._search_queries(queries, None, top, None, None)

    def _search_queries(
        self,
        queries: Array,
        voiceprints: Voiceprints | None,
        top: int,
        allowed_keys: Array | None,
        breadth: float | None,
    ) -> list[Ranking]:
        row_mask = None if allowed_keys is None else self._row_ids.build_mask(allowed_keys)
        eligible_count = len(self) if row_mask is None else int(np.count_nonzero(row_mask))
        if not eligible_count:
            return [Ranking(np.empty(0, np.int64), np.empty(0, "f"), 0, 0)] * len(queries)
        rows, scores, scored_counts = self._select_rows(queries, voiceprints, top, row_mask, eligible_count, breadth)
        all_keys, rankings = self._row_ids.get_keys(rows), []
        for index, scored_count in enumerate(scored_counts.tolist()):
            keys, query_scores = all_keys[index], scores[index]
            if not query_scores.item(-1) > -np.inf:
                result_count = np.count_nonzero(query_scores > -np.inf)
                keys, query_scores = keys[:result_count], query_scores[:result_count]
            rankings.append(Ranking(keys, query_scores, eligible_count, scored_count))
        return rankings

    def iter_trials(
        self, voiceprints: Voiceprints, top: int, breadth: float | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """For evaluation: every key that a search for each voiceprint would score, and the scores."""
        queries, all_rows = self.ranker.prepare_queries(voiceprints), np.flatnonzero(self._row_ids.in_use)
        if self.shortlist and len(self) > top:
            for query, rows in zip(
                queries, self.shortlist.find_candidates(voiceprints, top, None, breadth), strict=True
            ):
                yield self._row_ids.get_keys(rows), self.ranker.score_rows(query[None], rows)[0]
        else:
            keys = self._row_ids.get_keys(all_rows)
            for block in iter_blocks(len(queries), 64):
                yield from ((keys, scores) for scores in self.ranker.score_rows(queries[block], all_rows))

    def iter_miss_counts(self, voiceprint: Voiceprints, ranking: Ranking) -> Iterator[int]:
        """Re-run an unfiltered search exhaustively, a block at a time, so that the caller can do other work between.

        Each value is how many of the true best speakers so far are missing from `ranking`.
        """
        query, missed_scores = self.ranker.prepare_queries(voiceprint), np.empty(0, np.float32)
        for block in iter_blocks(self._row_ids.end_row, _RECALL_BLOCK_ROWS):
            scores = self.ranker.score_rows(query, block)[0]
            better_rows = np.flatnonzero((scores > ranking.scores[-1]) & self._row_ids.in_use[block])
            missed_scores = np.append(
                missed_scores,
                scores[better_rows[~np.isin(self._row_ids.get_keys(better_rows + block.start), ranking.keys)]],
            )
            top_indexes = np.argsort(-np.append(ranking.scores, missed_scores), kind="stable")[: len(ranking.keys)]
            yield int(np.count_nonzero(top_indexes >= len(ranking.keys)))

    def _select_rows(
        self,
        queries: Array,
        voiceprints: Voiceprints | None,
        top: int,
        row_mask: Array | None,
        eligible_count: int,
        breadth: float | None,
    ) -> TopRows:
        if not self.shortlist or voiceprints is None or eligible_count <= top:
            return self._score_top_rows(queries, None if row_mask is None else np.flatnonzero(row_mask), top)
        shortlists = self.shortlist.find_candidates(voiceprints, top, row_mask, breadth)
        results = [
            self._score_top_rows(query[None], rows, top) for query, rows in zip(queries, shortlists, strict=True)
        ]
        return TopRows(*map(np.concatenate, zip(*results, strict=True)))

    def _score_top_rows(self, queries: Array, rows: Array | None, top: int) -> TopRows:
        top_k, has_gaps = TopK(len(queries), top), rows is None and len(self) < self._row_ids.end_row
        size = max(_MIN_BLOCK_ROWS, min(_BLOCK_SCORE_COUNT // len(queries), _MAX_BLOCK_ROWS))
        for block in iter_blocks(self._row_ids.end_row if rows is None else len(rows), size):
            scores = self.ranker.score_rows(queries, block if rows is None else rows[block])
            if has_gaps:
                scores[:, ~self._row_ids.in_use[block]] = -np.inf
            top_k.add_scores(scores, block.start)
        indexes, top_scores = top_k.collect_results()
        scored_counts = np.full(len(queries), len(self) if rows is None else len(rows))
        return TopRows(indexes if rows is None else rows[indexes], top_scores, scored_counts)
