"""Euclidean k-means."""

import numpy as np

from voxsieve_engine.common.arrays import Array, sum_by_label


def compute_affinities(points: Array, centroids: Array) -> Array:
    """(points, centroids): minus half of the squared distance, plus a constant for each point."""
    affinities = points @ centroids.T
    affinities -= 0.5 * np.square(centroids).sum(axis=1)
    return affinities


def fit_lloyd(points: Array, centroids: Array, iteration_count: int) -> tuple[Array, Array]:
    """Start from `centroids`. Return the final ones, and each point's label."""
    for _ in range(iteration_count):
        labels = compute_affinities(points, centroids).argmax(axis=1)
        counts = np.bincount(labels, minlength=len(centroids))[:, None]
        means = sum_by_label(points, labels, len(centroids)) / counts.clip(1)
        centroids = np.where(counts > 0, means, centroids).astype("f")
    return centroids, labels
