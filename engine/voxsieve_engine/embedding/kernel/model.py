"""The model components for the `lin`, `linh` and `klsh` indexes."""

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.packing import SerializableStruct
from voxsieve_engine.embedding.kernel.eigenvoices import Eigenvoices
from voxsieve_engine.embedding.kernel.hashing import KernelHasher
from voxsieve_engine.features.cepstra import Cepstra
from voxsieve_engine.features.stream import FrameBlock

# The frames must be kept for a second pass, so only the first five minutes of voiced speech count.
MAX_FRAMES = 30_000


class KernelModel(SerializableStruct, frozen=True):
    features: Cepstra
    eigenvoices: Eigenvoices
    hasher: KernelHasher

    def compute_frames(self, block: FrameBlock) -> Array:
        return self.features.split_columns(self.features.compute_frames(block))[1]
