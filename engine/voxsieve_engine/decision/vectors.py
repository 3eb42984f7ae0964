"""The decision policy's input for each query and each speaker."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from voxsieve_engine.common.arrays import Array


@dataclass(frozen=True, slots=True)
class ScoringVectors:
    """Queries or speakers, one per row. An integer index gives one of them, as one-dimensional arrays."""

    rows: Array  # The product of a query's row and a speaker's row is their score.
    directions: Array  # Unit vectors, whose products are the cosines of the cohort test.
    channels: Array  # The components in which speakers vary least. The width is 0 without PLDA.
    narrowband: Array  # The fraction of the speech that is narrowband.

    @classmethod
    def concatenate(cls, batches: Sequence[ScoringVectors]) -> ScoringVectors:
        return cls(*(np.concatenate([getattr(batch, name) for batch in batches]) for name in cls.__slots__))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int | slice | Array | list[int]) -> ScoringVectors:
        return ScoringVectors(self.rows[index], self.directions[index], self.channels[index], self.narrowband[index])
