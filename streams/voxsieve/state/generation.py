"""Everything that a collection derives from its raw embeddings, and can replace without audio."""

import secrets

import msgspec
import numpy as np

from voxsieve.state.records import SLOTS
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.packing import SerializableStruct
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.index.catalog import compute_codes
from voxsieve_engine.index.encoder import IndexEncoder
from voxsieve_engine.index.encoder_fitting import fit_encoder
from voxsieve_engine.models.model import Model
from voxsieve_engine.scoring.backend import Backend


class Generation(SerializableStruct, frozen=True):
    id: int
    slot: int
    backend: Backend
    encoder: IndexEncoder = msgspec.field(name="coder")
    speakers: int  # How many were enrolled when it was built.
    # Of held-out recordings to their clusters; the baseline for drift.
    mean_similarity: float | None = msgspec.field(name="closeness")
    is_coarse: bool = False  # Whether its clusters were learnt from a small sample, to save time.

    @classmethod
    def build(
        cls,
        model: Model,
        backend: Backend,
        slot: int,
        speakers: int = 0,
        sample: tuple[Voiceprints, Array] | None = None,
    ) -> Generation:
        encoder, mean_similarity = fit_encoder(model, backend, sample, speakers)
        return cls(secrets.randbits(31) + 1, slot, backend, encoder, speakers, mean_similarity)

    def fill(self, model: Model, voiceprints: Voiceprints, slots: Array | None = None) -> Array:
        """Return slots that have this generation's codes for every recording, computing only those missing."""
        slots = np.zeros(len(voiceprints), SLOTS) if slots is None else slots.copy()
        if len(missing := np.flatnonzero(slots["generation"][:, self.slot] != self.id)):
            codes = compute_codes(voiceprints[missing], self.backend, self.encoder, model.kernel)
            slots["codes"][missing, self.slot] = codes
            slots["generation"][missing, self.slot] = self.id
        return slots
