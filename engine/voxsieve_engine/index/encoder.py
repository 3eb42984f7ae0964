"""Computes each recording's cluster assignments and hash keys."""

import numpy as np

from voxsieve_engine.common.arrays import Array, normalize_length
from voxsieve_engine.common.packing import SerializableStruct
from voxsieve_engine.embedding.ivector.gmm import Gmm, fit_gmm
from voxsieve_engine.embedding.kernel.hashing import KEY_BYTES
from voxsieve_engine.index.clustering import assign_clusters, fit_kmeans

RPLSH_BITS = 256
CODE_DTYPE = np.dtype([("kmeans", "<u2"), ("gmm", "<u2"), ("rplsh", "u1", RPLSH_BITS // 8), ("klsh", "u1", KEY_BYTES)])

MAX_CLUSTERS = 2560
# The paper finds that a cluster needs about this many samples to be estimated well.
SAMPLES_PER_CLUSTER = 24
# A mean of fewer people would be close to a voiceprint, and would outlive their erasure.
_MIN_SPEAKERS_PER_CLUSTER = 5
# Two dozen samples understate a cluster's variance, and the widest cluster would then get all new vectors.
_VARIANCE_FLOOR = 1.0  # As a fraction of the variance of all the samples.


class IndexEncoder(SerializableStruct, frozen=True):
    centroids: Array  # (clusters, dim)
    gmm: Gmm
    planes: Array  # (dim, RPLSH_BITS)

    @classmethod
    def fit(cls, directions: Array, speakers: Array, cluster_count: int | None = None, seed: int = 0) -> IndexEncoder:
        rng = np.random.default_rng(seed)
        cluster_count = cluster_count or int(np.clip(len(directions) // SAMPLES_PER_CLUSTER, 1, MAX_CLUSTERS))
        dim = directions.shape[1]
        # Orthogonal planes estimate an angle with less variance than independent ones.
        bases = [np.linalg.qr(rng.standard_normal((dim, dim)))[0] for _ in range(-(-RPLSH_BITS // dim))]
        planes = np.hstack(bases)[:, :RPLSH_BITS].astype("f")
        unfiltered = cls(
            fit_kmeans(directions, cluster_count, rng),
            fit_gmm(directions, cluster_count, floor=_VARIANCE_FLOOR, seed=seed),
            planes,
        )
        codes, gmm = unfiltered.compute_codes(directions), unfiltered.gmm
        shared = _select_shared_clusters(codes["gmm"], speakers)
        return cls(
            unfiltered.centroids[_select_shared_clusters(codes["kmeans"], speakers)],
            Gmm(gmm.weights[shared], gmm.means[shared], gmm.variances[shared]),
            planes,
        )

    @classmethod
    def from_random_vectors(cls, dim: int) -> IndexEncoder:
        """For a gallery too small to learn from, when the model has no training vectors either."""
        directions = normalize_length(np.random.default_rng(0).standard_normal((64 * SAMPLES_PER_CLUSTER, dim), "f"))
        return cls.fit(directions, np.arange(len(directions)))

    def compute_codes(self, directions: Array) -> Array:
        """Everything but `klsh`, which comes from the kernel's statistics."""
        codes = np.zeros(len(directions), CODE_DTYPE)
        codes["kmeans"] = assign_clusters(directions, self.centroids)
        codes["gmm"] = self.gmm.assign_components(directions)
        codes["rplsh"] = self.compute_hash_keys(directions)
        return codes

    def compute_hash_keys(self, directions: Array) -> Array:
        return np.packbits(directions @ self.planes > 0, axis=1)

    def compute_mean_similarity(self, directions: Array) -> float:
        """The mean cosine to the nearest centroid. It falls when new recordings are from another domain."""
        return float((directions @ self.centroids.T).max(axis=1).mean())


def _select_shared_clusters(labels: Array, speakers: Array) -> Array:
    """The clusters with enough distinct speakers or, if there are none, those with the most."""
    speaker_counts = np.bincount(np.unique(np.column_stack([labels, speakers]), axis=0)[:, 0])
    return np.flatnonzero(speaker_counts >= min(_MIN_SPEAKERS_PER_CLUSTER, int(speaker_counts.max())))
