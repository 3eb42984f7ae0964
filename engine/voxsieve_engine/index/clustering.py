"""K-means by cosine, as Ma and others run it."""

import numpy as np

from voxsieve_engine.common.arrays import Array, iter_blocks, normalize_length, sum_by_label


def assign_clusters(directions: Array, centroids: Array) -> Array:
    labels = np.empty(len(directions), np.intp)
    for block in iter_blocks(len(directions), 1024):
        labels[block] = (directions[block] @ centroids.T).argmax(axis=1)
    return labels


def fit_kmeans(directions: Array, size: int, rng: np.random.Generator, iterations: int = 5) -> Array:
    """Unit-length centroids, started from random samples. One with no samples is not updated."""
    centroids = directions[rng.choice(len(directions), size, replace=False)]
    for _ in range(iterations):
        sums = sum_by_label(directions, assign_clusters(directions, centroids), size)
        centroids = np.where(sums.any(axis=1, keepdims=True), normalize_length(sums), centroids)
    return centroids
