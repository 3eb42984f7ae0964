"""The steps that train one band: its UBM, its statistics and its total-variability matrix."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from voxsieve_engine.common.arrays import Array, compute_symmetric_power, iter_blocks, sum_by_label
from voxsieve_engine.embedding.ivector.extractor import BandModel, Ubm
from voxsieve_engine.embedding.ivector.gmm import Gmm, fit_gmm
from voxsieve_engine.embedding.ivector.variability import TotalVariability
from voxsieve_engine.training.corpus import Corpus

# These bound memory, whatever the size of the corpus and of the model.
_INITIALIZATION_VALUE_COUNT = 100_000_000
_BATCH_VALUE_COUNT = 25_000_000
_CORRELATION_PRIOR_FRAMES = 200


def fit_whitening(gmm: Gmm, frames: Array, assignments: Array) -> Array:
    """Each Gaussian's inverse square-root correlation matrix, shrunk towards the pooled one."""
    residuals = (frames - gmm.means[assignments]) / np.sqrt(gmm.variances[assignments])
    prior = _CORRELATION_PRIOR_FRAMES * (residuals.T @ residuals / len(residuals) + 1e-3 * np.eye(frames.shape[1]))
    subsets = (residuals[assignments == gaussian] for gaussian in range(len(gmm.weights)))
    correlations = ((rows.T @ rows + prior) / (len(rows) + _CORRELATION_PRIOR_FRAMES) for rows in subsets)
    return np.array([compute_symmetric_power(correlation, -0.5) for correlation in correlations])


@dataclass(frozen=True)
class BandTrainer:
    corpus: Corpus
    band: int

    def fit_ubm(self) -> None:
        def fit() -> Ubm:
            recipe, features = self.corpus.recipe, self.corpus.recipe.band_features[self.band]
            alignment_features, speaker_features = features.split_columns(
                self.corpus.sample_frames(self.band, recipe.gaussians)
            )
            alignment_gmm = fit_gmm(alignment_features, recipe.gaussians, final_iterations=recipe.ubm_iterations)
            speaker_gmm = (
                alignment_gmm.run_em_step(alignment_features, speaker_features) if features.aligning else alignment_gmm
            )
            whitening = None
            if recipe.full_covariance:
                whitening = fit_whitening(
                    speaker_gmm, speaker_features, alignment_gmm.assign_components(alignment_features)
                ).astype(np.float16)
            return Ubm(features, alignment_gmm, speaker_gmm, recipe.frame_weight, whitening)

        self.corpus.workspace.run_step(f"ubm-{self.band}", fit)

    def accumulate_statistics(self, group: int) -> None:
        def compute_statistics() -> tuple[Array, Array]:
            ubm = self._read_ubm()
            example_frames = [frames for frames in self.corpus.read_frames(self.band, group) if len(frames)]
            statistics = np.array([ubm.accumulate_statistics(frames.astype("f")) for frames in example_frames], "f")
            counts, centred = ubm.whiten_statistics(statistics.reshape(-1, *ubm.statistics_shape))
            return counts, centred.astype(np.float16)

        self.corpus.workspace.run_step(f"statistics-{self.band}-{group}", compute_statistics)

    def fit_variability(self, iteration: int) -> None:
        def fit() -> TotalVariability:
            if iteration:
                return self._read_variability(iteration - 1).run_em_step(self._iter_batches())
            stride = -(-sum(centred.size for _, centred in self._iter_batches()) // _INITIALIZATION_VALUE_COUNT)
            sample = [(counts[::stride].copy(), centred[::stride].copy()) for counts, centred in self._iter_batches()]
            counts, centred = map(np.concatenate, zip(*sample, strict=True))
            return TotalVariability.from_statistics(counts, centred, self.corpus.recipe.rank)

        self.corpus.workspace.run_step(f"variability-{self.band}-{iteration}", fit)

    def build_band_model(self) -> BandModel:
        loadings = self._read_variability(self.corpus.recipe.variability_iterations).loadings
        return BandModel(self._read_ubm(), TotalVariability(loadings.astype(np.float16)))

    def compute_embeddings(self, band_model: BandModel, group: int) -> tuple[Array, Array]:
        """Which of the group's examples are in this band, and their i-vectors."""
        counts, centred = self._read_statistics(group)
        return self.corpus.has_frames(self.band, group), band_model.variability.extract_ivectors(
            counts, centred.astype("f")
        )

    def _iter_batches(self) -> Iterator[tuple[Array, Array]]:
        """The training examples' statistics, gathered from several groups so that the products are fast."""
        pending: list[tuple[Array, Array]] = []
        for group in self.corpus.group_indexes:
            counts, centred = self._read_statistics(group)
            examples = self.corpus.read_examples(group)[self.corpus.has_frames(self.band, group)]
            is_used = ~(examples.labels["for_calibration"] | examples.labels["is_degraded"])
            pending.append(self._pool_statistics(counts[is_used], centred[is_used], examples.speakers[is_used]))
            max_batch_size = max(
                64, _BATCH_VALUE_COUNT // (math.prod(centred.shape[1:]) + self.corpus.recipe.rank**2 // 2)
            )
            if (
                group == self.corpus.group_indexes[-1]
                or sum(len(batch_counts) for batch_counts, _ in pending) > max_batch_size // 2
            ):
                counts, centred = (np.concatenate(column, dtype="f") for column in zip(*pending, strict=True))
                yield from ((counts[block], centred[block]) for block in iter_blocks(len(counts), max_batch_size))
                pending = []

    def _pool_statistics(self, counts: Array, centred: Array, speakers: Array) -> tuple[Array, Array]:
        """Sum each speaker's consecutive examples, so that the subspace models speakers and not words or channels."""
        keys = np.column_stack([speakers, np.arange(len(speakers)) // self.corpus.recipe.pooled_examples])
        _, pools, sizes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
        # The examples overlap in time, so a pool's effective count is less than their sum.
        weights = (sizes[:, None] ** -0.5).astype("f")
        counts, centred = (sum_by_label(rows.astype("f"), pools, len(sizes)) for rows in (counts, centred))
        return counts * weights, centred * weights[..., None]

    def _read_ubm(self) -> Ubm:
        return self.corpus.workspace.read(f"ubm-{self.band}", Ubm)

    def _read_statistics(self, group: int) -> tuple[Array, Array]:
        return self.corpus.workspace.read(f"statistics-{self.band}-{group}", tuple[Array, Array])

    def _read_variability(self, iteration: int) -> TotalVariability:
        return self.corpus.workspace.read(f"variability-{self.band}-{iteration}", TotalVariability)
