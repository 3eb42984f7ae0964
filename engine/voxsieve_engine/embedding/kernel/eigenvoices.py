"""Jeon and Cheng's speaker model: a UBM, MAP adaptation, and eigenvoices by PCA."""

import msgspec
import numpy as np

from voxsieve_engine.common.arrays import Array, sum_by_label, unpack_symmetric
from voxsieve_engine.common.packing import SerializableStruct
from voxsieve_engine.embedding.ivector.gmm import Gmm
from voxsieve_engine.embedding.ivector.variability import TotalVariability

RELEVANCE_FACTOR = 16.0


def compute_map_offsets(ubm: Gmm, statistics: Array) -> Array:
    """How far mean-only MAP adaptation moves each mean, in units of the Gaussian's deviation."""
    counts, centred = ubm.centre_statistics(statistics)
    return centred / (counts[..., None] + np.float32(RELEVANCE_FACTOR))


def shift_means(ubm: Gmm, offsets: Array) -> Gmm:
    return Gmm(ubm.weights, ubm.means + offsets * np.sqrt(ubm.variances), ubm.variances)


class Eigenvoices(SerializableStruct, frozen=True):
    ubm: Gmm
    subspace: TotalVariability = msgspec.field(
        name="voices"
    )  # V of eq. 3, scaled so that the training speakers' factors have unit variance.

    @classmethod
    def fit(cls, ubm: Gmm, speaker_statistics: Array, rank: int) -> Eigenvoices:
        return cls(ubm, TotalVariability.from_principal_components(compute_map_offsets(ubm, speaker_statistics), rank))

    @property
    def trace_per_frame(self) -> float:
        """What an average frame adds to the trace of L."""
        return float(self.ubm.weights @ np.square(self.subspace.loadings, dtype="f").sum(axis=(1, 2)))

    def compute_statistics(self, frames: Array) -> Array:
        """Eq. 9, with each frame assigned to its most likely Gaussian in the speaker-adapted mixture."""
        packed, linear = self._project_statistics(self.ubm.accumulate_statistics(frames))
        # These are the maximum-likelihood factors. The small ridge matters only with almost no frames.
        factors = np.linalg.solve(unpack_symmetric(packed) + 1e-3 * np.eye(len(linear), dtype="f"), linear)
        components = shift_means(self.ubm, self.subspace.compute_offsets(factors)).assign_components(frames)
        frame_statistics = np.column_stack([np.ones(len(frames), "f"), frames])
        return np.concatenate(
            self._project_statistics(sum_by_label(frame_statistics, components, len(self.ubm.weights)))
        )

    def _project_statistics(self, statistics: Array) -> tuple[Array, Array]:
        packed, linear = self.subspace.project_statistics(*self.ubm.centre_statistics(statistics[None]))
        return packed[0], linear[0]
