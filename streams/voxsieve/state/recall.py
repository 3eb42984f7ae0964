"""Measures an index's recall in service, by repeating a sample of its searches exhaustively."""

import time
from collections.abc import Iterator

from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.index.core import Index, Ranking

# The longest that one call to `advance_check` delays a request.
_SLICE_SECONDS = 0.003


class RecallSampler:
    """Checks one search at a time, and samples the first search that follows each check."""

    def __init__(self) -> None:
        self._miss_counts: Iterator[int] | None = None
        self._result_count = self._miss_count = 0

    def sample_search(self, index: Index, voiceprint: Voiceprints, ranking: Ranking) -> None:
        if self._miss_counts is None and len(ranking.keys):
            is_pruned = ranking.scored_count < ranking.eligible_count
            self._miss_counts = index.iter_miss_counts(voiceprint, ranking) if is_pruned else iter(())
            self._result_count, self._miss_count = len(ranking.keys), 0

    def advance_check(self) -> tuple[int, int]:
        """When a check ends, return the number of true neighbours and the number found. Otherwise return zeros."""
        if self._miss_counts is None:
            return 0, 0
        deadline = time.monotonic() + _SLICE_SECONDS
        for self._miss_count in self._miss_counts:  # noqa: B020
            if time.monotonic() > deadline:
                return 0, 0
        self._miss_counts = None
        return self._result_count, self._result_count - self._miss_count
