"""The interface between extraction and every type of speaker model."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.features.spectrum import Window
from voxsieve_engine.features.stream import FrameBlock


class BlockSpans(NamedTuple):
    block: FrameBlock
    spans: Array  # (spans, 2): start and stop rows of `block`, within its `valid_range`.

    @classmethod
    def from_block(cls, block: FrameBlock) -> BlockSpans:
        """One span for all of the block's valid frames."""
        return cls(block, np.array([[block.valid_range.start, block.valid_range.stop]]))


class Embedder(Protocol):
    """Frames to additive statistics, and statistics to embeddings. Several threads may call it at once.

    `band` is 0 for wideband audio, and `band_count - 1` for narrowband audio.
    """

    @property
    def dim(self) -> int:
        """The length of an embedding."""

    @property
    def band_count(self) -> int:
        """2 if narrowband audio has a separate model, otherwise 1."""

    @property
    def window(self) -> Window:
        """The window function of the power spectra in each block."""

    @property
    def fixed_block_frames(self) -> int | None:
        """The required block length, or None if embeddings do not depend on it."""

    def warm_up(self) -> None:
        """Load and precompute what the first call would."""

    def accumulate_statistics(self, batch: Sequence[BlockSpans], band: int) -> Array:
        """One row for each span of `batch`, in order. A sum of rows is the statistics of those spans together."""

    def compute_embeddings(self, statistics: Array, band: int) -> Array:
        """(rows, dim), from rows of statistics or sums of them."""
