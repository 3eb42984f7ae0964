"""A placeholder for a model that runs elsewhere, in a collection that holds only its vectors."""

from collections.abc import Sequence
from typing import ClassVar

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.errors import ModelError
from voxsieve_engine.common.packing import SerializableStruct
from voxsieve_engine.embedding.protocol import BlockSpans
from voxsieve_engine.features.spectrum import Window

_NO_AUDIO_MESSAGE = (
    "this collection's vectors were made elsewhere, so it cannot analyse audio; give it .npz or .ark files"
)


class ExternalExtractor(SerializableStruct, frozen=True, tag="external"):
    dim: int

    window: ClassVar[Window] = "hamming"
    fixed_block_frames: ClassVar[int | None] = None
    band_count: ClassVar[int] = 1

    def warm_up(self) -> None:
        """There is nothing to load."""

    def accumulate_statistics(self, batch: Sequence[BlockSpans], band: int) -> Array:
        raise ModelError(_NO_AUDIO_MESSAGE)

    def compute_embeddings(self, statistics: Array, band: int) -> Array:
        raise ModelError(_NO_AUDIO_MESSAGE)
