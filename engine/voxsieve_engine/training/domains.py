"""Clusters unlabelled vectors into domains (lines, rooms, corpora), for the within-class correction.

The paper does not specify a method, so this one is original. Speakers vary in the training data too, but domains add
variance that it lacks. So Gaussian mixtures are fitted in the few directions with the most such excess, and the
Bayesian information criterion chooses how many Gaussians there are.
"""

import numpy as np

from voxsieve_engine.common.arrays import Array, diagonalize_jointly, sum_by_label
from voxsieve_engine.embedding.ivector.gmm import fit_gmm

_DIRECTION_COUNT = 4
_MAX_DOMAINS = 8
_SAMPLE_SIZE = 10_000


def cluster_domains(vectors: Array, training: Array | None, speaker_count: float) -> Array:
    """A domain index for each vector. `speaker_count` is their effective number of independent observations."""
    identity = np.eye(vectors.shape[1])
    reference = identity if training is None else np.cov(training.T) + 0.1 * training.var(axis=0).mean() * identity
    axes = diagonalize_jointly(np.cov(vectors.T), reference)[1][:, :_DIRECTION_COUNT]
    points = ((vectors - vectors.mean(axis=0)) @ axes).astype("f")
    sample = points[:: 1 + len(points) // _SAMPLE_SIZE]
    mixtures = [fit_gmm(sample, size, final_iterations=40) for size in range(1, _MAX_DOMAINS + 1)]
    penalty = 0.5 * np.log(max(speaker_count, 2)) * (1 + 2 * _DIRECTION_COUNT)
    best = max(
        mixtures,
        key=lambda mixture: (
            speaker_count * mixture.compute_log_likelihood(sample) / len(sample) - penalty * len(mixture.weights)
        ),
    )
    return np.unique(best.assign_components(points), return_inverse=True)[1]


def compute_domain_covariance(vectors: Array, training: Array | None, speaker_count: float) -> Array:
    """The covariance of the domains' means. The training data is a domain too, or a single new one would give 0."""
    domains = cluster_domains(vectors, training, speaker_count)
    counts = np.bincount(domains)
    means = sum_by_label(vectors.astype(float), domains, len(counts)) / counts[:, None]
    if training is not None:
        means = np.vstack([means, training.mean(axis=0)])
    centred = means - means.mean(axis=0)
    return centred.T @ centred / len(means)
