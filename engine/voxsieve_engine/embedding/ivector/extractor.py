"""I-vectors, from a separate model for each bandwidth."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import msgspec
import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.packing import SerializableStruct
from voxsieve_engine.embedding.ivector.gmm import Gmm
from voxsieve_engine.embedding.ivector.variability import TotalVariability
from voxsieve_engine.embedding.protocol import BlockSpans
from voxsieve_engine.features.cepstra import Cepstra
from voxsieve_engine.features.spectrum import Window


class Ubm(SerializableStruct, frozen=True, omit_defaults=True):
    """The universal background model. Without aligning features, its two mixtures are the same."""

    features: Cepstra
    alignment_gmm: Gmm = msgspec.field(name="aligner")
    speaker_gmm: Gmm = msgspec.field(name="describer")
    # Neighbouring frames are far from independent, so each counts for less than one.
    frame_weight: float
    # (gaussians, features, features): decorrelates each Gaussian's features, as a full covariance would.
    whitening: Array | None = None

    @property
    def statistics_shape(self) -> tuple[int, int]:
        """(gaussians, 1 + features)."""
        return len(self.alignment_gmm.weights), 1 + self.features.speaker_column_count

    def accumulate_statistics(self, frames: Array) -> Array:
        return self.alignment_gmm.accumulate_statistics(*self.features.split_columns(frames)) * np.float32(
            self.frame_weight
        )

    def whiten_statistics(self, statistics: Array) -> tuple[Array, Array]:
        """Split a batch of statistics into counts, and centred sums for which each covariance is the identity."""
        counts, centred = self.speaker_gmm.centre_statistics(statistics)
        if self.whitening is None:
            return counts, centred
        whitened = np.empty_like(centred)
        np.matmul(centred.swapaxes(0, 1), self._float32_whitening, out=whitened.swapaxes(0, 1))
        return counts, whitened

    @cached_property
    def _float32_whitening(self) -> Array:
        return np.asarray(self.whitening, np.float32)


class BandModel(SerializableStruct, frozen=True):
    ubm: Ubm
    variability: TotalVariability

    def extract_ivectors(self, statistics: Array) -> Array:
        return self.variability.extract_ivectors(*self.ubm.whiten_statistics(statistics))


class IvectorExtractor(SerializableStruct, frozen=True, tag="ivector"):
    # One for all audio, or one for wideband and then one for narrowband. Their ranks are equal.
    band_models: list[BandModel] = msgspec.field(name="views")

    window: ClassVar[Window] = "hamming"
    # Statistics are additive, so the voiceprint does not depend on the block length.
    fixed_block_frames: ClassVar[int | None] = None

    @property
    def dim(self) -> int:
        return self.band_models[0].variability.rank

    @property
    def band_count(self) -> int:
        return len(self.band_models)

    def warm_up(self) -> None:
        """Fill the caches that would otherwise slow the first request."""
        for band_model in self.band_models:
            band_model.extract_ivectors(np.zeros((1, *band_model.ubm.statistics_shape), "f"))

    def accumulate_statistics(self, batch: Sequence[BlockSpans], band: int) -> Array:
        """Zeroth- and first-order Baum-Welch statistics."""
        ubm, statistics = self.band_models[band].ubm, []
        for block, spans in batch:
            frames, rows = ubm.features.compute_indexed_frames(block)
            statistics += [ubm.accumulate_statistics(frames[start:stop]) for start, stop in rows.searchsorted(spans)]
        return np.array(statistics, np.float32).reshape(-1, *ubm.statistics_shape)

    def compute_embeddings(self, statistics: Array, band: int) -> Array:
        return self.band_models[band].extract_ivectors(statistics)
