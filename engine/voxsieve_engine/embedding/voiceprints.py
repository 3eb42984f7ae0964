"""The stored representation of recordings."""

from collections.abc import Sequence

import msgspec
import numpy as np

from voxsieve_engine.common.arrays import Array


class Voiceprints(msgspec.Struct, frozen=True, eq=False):
    """A batch, one row per recording."""

    embeddings: Array  # (n, dim), as extracted: before any projection, so that adaptation needs no audio.
    seconds: Array  # (n,), of speech
    narrowband: Array  # (n,), true where the top of the spectrum is missing, as on a telephone line
    kernel: Array  # (n, width): the utterance kernel's statistics. The width is 0 if they were not requested.

    @classmethod
    def from_embeddings(
        cls, embeddings: Array, seconds: float | Array, narrowband: bool | Array = False
    ) -> Voiceprints:
        count = len(embeddings)
        return cls(embeddings, np.full(count, seconds, "f"), np.full(count, narrowband), np.empty((count, 0), "f"))

    @classmethod
    def concatenate(cls, batches: Sequence[Voiceprints]) -> Voiceprints:
        return cls(*(np.concatenate(column) for column in zip(*map(msgspec.structs.astuple, batches), strict=True)))

    def __len__(self) -> int:
        return len(self.embeddings)

    def __getitem__(self, rows: slice | Array | list[int]) -> Voiceprints:
        return Voiceprints(*(column[rows] for column in msgspec.structs.astuple(self)))
