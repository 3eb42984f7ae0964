"""The total-variability model: a recording's means are the UBM's plus T·w, and w is its i-vector.

Everything here is whitened by `Ubm.whiten_statistics`, so each covariance is the identity.
"""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from voxsieve_engine.common.arrays import Array, iter_blocks, pack_symmetric, unpack_symmetric
from voxsieve_engine.common.packing import SerializableStruct


class TotalVariability(SerializableStruct, frozen=True):
    loadings: Array  # T: (gaussians, features, rank). May be stored as float16.

    @classmethod
    def from_principal_components(cls, offsets: Array, rank: int) -> TotalVariability:
        """From (n, gaussians, features) mean offsets, by randomised PCA."""
        rows = offsets.reshape(len(offsets), -1)
        rng = np.random.default_rng(0)
        range_basis = rows.T @ rng.standard_normal((len(rows), rank + 30), "f")
        for _ in range(3):
            range_basis = rows.T @ np.linalg.qr(rows @ range_basis)[0]
        directions = np.linalg.eigh((range_basis.T @ range_basis).astype(float))[1][:, ::-1][:, :rank]
        loadings = (range_basis @ directions.astype("f")) / np.float32(np.sqrt(len(rows)))
        # Fewer rows than the rank leave unused columns, which EM can only learn if they are not zero.
        extra_columns = 1e-3 * rng.standard_normal((len(loadings), rank - loadings.shape[1]), "f")
        return cls(np.hstack([loadings, extra_columns]).reshape(*offsets.shape[1:], rank))

    @classmethod
    def from_statistics(cls, counts: Array, centred: Array, rank: int) -> TotalVariability:
        """PCA of lightly smoothed mean offsets. EM converges much faster from this than from a random start."""
        # Weighting each Gaussian by its occupancy equalises the noise in its offsets.
        weights = np.sqrt(counts.mean(axis=0) + 1)[:, None]
        centred *= weights / (counts[..., None] + 3)
        return cls(cls.from_principal_components(centred, rank).loadings / weights[..., None])

    @property
    def rank(self) -> int:
        return self.loadings.shape[2]

    def compute_offsets(self, factors: Array) -> Array:
        return (self._matrix @ factors).reshape(self.loadings.shape[:2])

    def project_statistics(self, counts: Array, centred: Array) -> tuple[Array, Array]:
        """The data terms of w's posterior, for a batch: packed Σ n·TᵀT, and Σ Tᵀf."""
        return counts @ self._grams, centred.reshape(len(counts), len(self._matrix)) @ self._matrix

    def extract_ivectors(self, counts: Array, centred: Array) -> Array:
        """Posterior means for statistics of shape (n, gaussians) and (n, gaussians, features)."""
        return self.solve_ivectors(*self.project_statistics(counts, centred))

    def solve_ivectors(self, precisions: Array, projections: Array) -> Array:
        """Posterior means from the results of `project_statistics`, which are additive too."""
        means = np.empty_like(projections)
        for row, packed in enumerate(precisions):
            means[row] = lapack.spotrs(self._factor_precision(packed), projections[row], lower=True)[0]
        return means

    def compute_linear_map(self, counts: Array, output: Array) -> Array:
        """(gaussians, features, outputs): from centred statistics with these `counts` to their i-vector @ `output`."""
        solution = lapack.spotrs(self._factor_precision(counts @ self._grams), output, lower=True)[0]
        return (self._matrix @ solution).reshape(*self.loadings.shape[:2], -1)

    def run_em_step(self, batches: Iterable[tuple[Array, Array]]) -> TotalVariability:
        """One EM iteration over batches of (counts, centred), followed by minimum-divergence rescaling."""
        second_order = np.zeros_like(self._grams)
        first_order = np.zeros_like(self._matrix)
        prior, example_count = np.zeros(second_order.shape[1]), 0
        for counts, centred in batches:
            moments, means = self.project_statistics(counts, centred)
            for row, packed in enumerate(moments):
                factor = self._factor_precision(packed)
                mean = means[row] = lapack.spotrs(factor, means[row], lower=True)[0]
                covariance = lapack.spotri(factor, lower=True, overwrite_c=True)[0].T
                covariance += mean[:, None] * mean
                moments[row] = covariance.take(self._upper_indexes)
            second_order += counts.T @ moments
            first_order += centred.reshape(len(counts), -1).T @ means
            prior += moments.sum(axis=0)
            example_count += len(counts)
        loadings = first_order.reshape(self.loadings.shape)
        for gaussian, packed in enumerate(second_order):
            # The ridge only matters for a Gaussian with zero occupancy.
            moment = unpack_symmetric(packed) + 1e-4 * np.eye(self.rank)
            loadings[gaussian] = np.linalg.solve(moment, loadings[gaussian].T).T
        return TotalVariability(loadings @ np.linalg.cholesky(unpack_symmetric(prior / example_count)).astype("f"))

    def _factor_precision(self, packed: Array) -> Array:
        """The Cholesky factor of the posterior precision, in the column order that LAPACK works on in place."""
        precision = lapack.stpttr(self.rank, packed, uplo="L")[0]
        precision.T.reshape(-1)[:: self.rank + 1] += 1
        return lapack.spotrf(precision, lower=True, clean=False, overwrite_a=True)[0]

    @cached_property
    def _matrix(self) -> Array:
        return self.loadings.astype("f", copy=False).reshape(-1, self.rank)

    @cached_property
    def _upper_indexes(self) -> Array:
        return pack_symmetric(np.arange(self.rank**2).reshape(self.rank, self.rank))

    @cached_property
    def _grams(self) -> Array:
        """TᵀT for each Gaussian. Keeping one triangle halves the largest product in extraction."""
        loadings = self._matrix.reshape(self.loadings.shape)
        grams = np.empty((len(loadings), len(self._upper_indexes)), np.float32)
        for block in iter_blocks(len(loadings), 4):
            full = np.ascontiguousarray(loadings[block].transpose(0, 2, 1)) @ loadings[block]
            grams[block] = full.reshape(len(full), -1).take(self._upper_indexes, axis=1)
        return grams
