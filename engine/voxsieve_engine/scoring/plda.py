"""Two-covariance PLDA, kept in the basis where scoring is an inner product and a bias."""

from dataclasses import dataclass

import numpy as np

from voxsieve_engine.common.arrays import Array, diagonalize_jointly, sum_by_label
from voxsieve_engine.common.packing import SerializableStruct


@dataclass(frozen=True)
class Scatter:
    """The between-speaker and within-speaker covariances of labelled vectors."""

    mean: Array
    between: Array
    within: Array

    @classmethod
    def from_vectors(cls, vectors: Array, labels: Array) -> Scatter:
        """Each speaker counts once in `between`, regardless of their recording count."""
        counts, means, residuals = _compute_speaker_statistics(vectors, labels)
        centred = means - means.mean(axis=0)
        degrees_of_freedom = max(1, len(vectors) - len(counts))
        return cls(means.mean(axis=0), centred.T @ centred / len(counts), residuals / degrees_of_freedom)


class Plda(SerializableStruct, frozen=True):
    mean: Array  # (dim,)
    transform: Array  # (dim, dim): after it, within-speaker covariance is I and between-speaker is diag(psi).
    psi: Array  # (dim,), largest first

    @classmethod
    def from_scatter(cls, scatter: Scatter) -> Plda:
        psi, transform = diagonalize_jointly(scatter.between, scatter.within)
        return cls(scatter.mean.astype("f"), transform.astype("f"), psi.astype("f"))

    def compute_factors(self, vectors: Array) -> tuple[Array, Array]:
        """Return (u, b), such that the log-likelihood ratio of a pair is u₁·u₂ + b₁ + b₂."""
        psi, latent = self.psi, (vectors - self.mean) @ self.transform
        constant = 0.5 * (2 * np.log1p(psi) - np.log1p(2 * psi)).sum()
        bias = latent**2 @ (-0.5 * psi**2 / ((1 + 2 * psi) * (1 + psi))) + constant / 2
        return latent * np.sqrt(psi / (1 + 2 * psi)), bias


def fit_plda(vectors: Array, labels: Array, iterations: int = 10) -> Scatter:
    """Maximum-likelihood covariances by EM. Unlike the raw scatter, they allow for speakers with few vectors."""
    counts, means, residuals = _compute_speaker_statistics(vectors, labels)
    scatter = Scatter.from_vectors(vectors, labels)
    n = counts[:, None]
    for _ in range(iterations):
        psi, transform = diagonalize_jointly(scatter.between, scatter.within)
        inverse = np.linalg.pinv(transform)
        observed = (means - scatter.mean) @ transform
        variance = psi / (1 + n * psi)
        speaker_factors = n * variance * observed
        mean_residuals = observed - speaker_factors
        between = (speaker_factors.T @ speaker_factors + np.diag(variance.sum(axis=0))) / len(counts)
        within = (n * mean_residuals).T @ mean_residuals + np.diag((n * variance).sum(axis=0))
        scatter = Scatter(
            scatter.mean, inverse.T @ between @ inverse, (residuals + inverse.T @ within @ inverse) / len(vectors)
        )
    return scatter


def _compute_speaker_statistics(vectors: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Each speaker's count and mean, and the scatter about those means."""
    _, speakers, counts = np.unique(labels, return_inverse=True, return_counts=True)
    means = sum_by_label(vectors.astype(float), speakers, len(counts)) / counts[:, None]
    residuals = vectors - means[speakers]
    return counts, means, residuals.T @ residuals
