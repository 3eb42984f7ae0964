"""Whether two clusters of voices are one person, from their linkage: the mean cosine between their members.

The linkage must pass two tests, since no fixed threshold holds across channels:

- The cohort test. It must exceed both clusters' linkages with the nearest other clusters, by a margin.
- The cohesion test. It must be near the mean cosine within each cluster. Voices from one session, and long ones,
  are more alike, and so are their similar-sounding strangers.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from voxsieve_engine.common.arrays import Array, normalize_length, sum_runs
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.scoring.scorer import Scorer

NEIGHBOR_CLUSTERS = 24
MIN_LINKAGE = 0.25  # The tests hardly ever pass below it, so nothing is merged.
CANDIDATE_COUNT = 3  # The nearest cluster is not always the one that passes by most, since thresholds differ.
_HALF_WEIGHT_SECONDS = 4.0
_PRIOR_MEMBERS = 2  # The weight of the cohesion that is expected of a cluster, against the observed one.
_PRIOR_NEIGHBOR_MEMBERS = 4  # The same for a neighbourhood, and the most that one of its clusters counts for.


class LinkageWeights(NamedTuple):
    """`python -m benchmarks.voice_id_fit` fits these."""

    cohort_margin: float = 0.039
    per_spread: float = 0.78
    per_missing_cohort: float = 0.372
    per_inverse_count: float = 0.172
    cohesion_margin: float = -0.066
    per_cohesion: float = 0.78
    per_location: float = 0.443
    prior_cohesion: float = 0.329
    per_duration: float = 0.295


@dataclass(frozen=True, slots=True)
class ClusterStatistics:
    """One row for each cluster."""

    means: Array  # Of the members' unit vectors, so the product of two rows is their linkage.
    counts: Array
    durations: Array  # The mean of `compute_duration_terms`.

    @classmethod
    def from_members(cls, directions: Array, seconds: Array, counts: Array) -> ClusterStatistics:
        """Cluster i has the next `counts[i]` members."""
        sizes = counts.astype("f")
        durations = sum_runs(seconds / (seconds + np.float32(_HALF_WEIGHT_SECONDS)), counts) / sizes
        return cls(sum_runs(directions, counts) / sizes[:, None], sizes, durations)

    @classmethod
    def concatenate(cls, *parts: ClusterStatistics) -> ClusterStatistics:
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in cls.__slots__))

    def __getitem__(self, rows: Array | list[int]) -> ClusterStatistics:
        return ClusterStatistics(self.means[rows], self.counts[rows], self.durations[rows])

    def merge_rows(self, source: int, target: int) -> None:
        self.counts[target] += self.counts[source]
        fraction = self.counts[source] / self.counts[target]
        self.means[target] += fraction * (self.means[source] - self.means[target])
        self.durations[target] += fraction * (self.durations[source] - self.durations[target])


class LinkageMargins(NamedTuple):
    """By how much each candidate's linkage with its query passes each test. Each array is (queries, candidates)."""

    candidates: Array  # Rows, the nearest first.
    linkage: Array
    cohort: Array
    cohesion: Array


def compute_directions(scorer: Scorer, voiceprints: Voiceprints) -> Array:
    """Unit vectors. With PLDA they are whitened, so that sex and accent do not dominate a cosine."""
    vectors = scorer.backend.project_embeddings(voiceprints)
    if not (plda := scorer.backend.plda):
        return vectors
    return normalize_length((vectors - plda.mean) @ plda.transform / np.sqrt(1 + plda.psi))


def compute_margins(clusters: ClusterStatistics, weights: LinkageWeights) -> LinkageMargins:
    """For each neighbourhood along axis 0, in which row 0 is the query and the others are its nearest clusters.

    A candidate's cohort is the remaining rows.
    """
    means, counts = clusters.means, clusters.counts
    query_linkages = np.matvec(means, means[:, 0])
    candidates = 1 + np.argsort(-query_linkages[:, 1:], kind="stable")[:, :CANDIDATE_COUNT]
    queries, row_count = np.arange(len(means))[:, None], means.shape[1]
    pairs, cohort_size = (queries, np.stack([np.zeros_like(candidates), candidates])), row_count - 2

    # (2, queries, candidates, rows): both sides' linkages, with the columns of the two sides themselves zeroed.
    is_cohort = np.arange(row_count) != candidates[..., None]
    cohort_linkages = np.stack([query_linkages[:, None] * is_cohort, means[queries, candidates] @ means.mT * is_cohort])
    cohort_linkages[..., 0] = 0
    locations = cohort_linkages.sum(-1) / max(cohort_size, 1)
    variances = np.vecdot(cohort_linkages, cohort_linkages) / max(cohort_size, 1) - locations**2
    location, spread = locations.sum(0) / 2, np.sqrt(np.maximum(variances, 0)).sum(0) / 2
    missing_cohort = 4 / (4 + cohort_size) - 4 / (3 + NEIGHBOR_CLUSTERS)

    cohesion = _estimate_cohesions(clusters, np.vecdot(means, means), weights)[pairs].sum(0) / 2
    margin = weights.cohort_margin + weights.per_missing_cohort * missing_cohort + weights.per_spread * spread
    margin += weights.per_inverse_count / 2 * (1 / counts[pairs]).sum(0)
    cohesion_threshold = weights.cohesion_margin + weights.per_cohesion * cohesion + weights.per_location * location
    linkage = query_linkages[queries, candidates]
    return LinkageMargins(candidates, linkage, linkage - location - margin, linkage - cohesion_threshold)


def _estimate_cohesions(clusters: ClusterStatistics, squared_lengths: Array, weights: LinkageWeights) -> Array:
    """The mean cosine between two members, shrunk towards what their duration and the neighbours' cohesions predict."""
    degrees = clusters.counts - 1
    expected = weights.prior_cohesion + weights.per_duration * clusters.durations
    # For n unit vectors with the mean m, the mean cosine of distinct pairs is (n·|m|² − 1) / (n − 1).
    residuals = (clusters.counts * squared_lengths - 1) / np.maximum(degrees, 1) - expected
    neighbor_weights = np.minimum(degrees[:, 1:], _PRIOR_NEIGHBOR_MEMBERS)
    shift = np.vecdot(neighbor_weights, residuals[:, 1:]) / (neighbor_weights.sum(1) + _PRIOR_NEIGHBOR_MEMBERS)
    return expected + (degrees * residuals + _PRIOR_MEMBERS * shift[:, None]) / (degrees + _PRIOR_MEMBERS)
