import itertools
from statistics import fmean, pstdev

import numpy as np
import pytest

from voxsieve_engine.common.arrays import normalize_length
from voxsieve_engine.decision.clustering import Agglomerator
from voxsieve_engine.decision.linkage import NEIGHBOR_CLUSTERS, ClusterStatistics, LinkageWeights, compute_margins

DIM, WEIGHTS = 180, LinkageWeights()


class FixedEvidence:
    def __init__(self, shared_fraction=0.0, is_forbidden=False, passes_pair_test=False):
        self.measure_shared_recordings = lambda *rows: shared_fraction
        self.is_forbidden = lambda *rows: is_forbidden
        self.passes_pair_test = lambda *rows: passes_pair_test


def simulate_directions(rng, speakers, speaker_share, channel_share=0.0):
    """A target's cosine is about the sum of the shares, and a non-target's about `channel_share`."""
    means, noise = rng.standard_normal((speakers.max() + 1, DIM)), rng.standard_normal((len(speakers), DIM))
    weights = np.sqrt([speaker_share, channel_share, 1 - speaker_share - channel_share])
    vectors = weights[0] * means[speakers] + weights[1] * rng.standard_normal(DIM) + weights[2] * noise
    return normalize_length(vectors).astype("f")


def cluster_directions(directions, evidence):
    count = len(directions)
    clusters = ClusterStatistics.from_members(directions, np.full(count, 6, "f"), np.ones(count, int))
    return Agglomerator(clusters, evidence, WEIGHTS).merge_queries(np.arange(count), [np.empty(0, int)] * count)


@pytest.mark.parametrize("cluster_count", [4, 9, NEIGHBOR_CLUSTERS + 1])
def test_the_margins_equal_those_from_every_pair_of_members(cluster_count):
    rng = np.random.default_rng(cluster_count)
    counts = rng.integers(1, 8, cluster_count)
    labels = np.repeat(np.arange(cluster_count), counts)
    directions, seconds = simulate_directions(rng, labels, 0.4, 0.1), rng.uniform(1, 60, len(labels)).astype("f")
    members = [np.flatnonzero(labels == label) for label in range(cluster_count)]

    def compute_mean_cosine(pairs):
        return fmean([float(directions[first] @ directions[second]) for first, second in pairs] or [0])

    linkages = [[compute_mean_cosine(itertools.product(a, b)) for b in members] for a in members]
    priors = [WEIGHTS.prior_cohesion + WEIGHTS.per_duration * fmean(seconds[m] / (seconds[m] + 4)) for m in members]
    observed = [compute_mean_cosine(itertools.combinations(rows, 2)) for rows in members]
    shares = [min(count - 1, 4) for count in counts]
    shift = sum(shares[i] * (observed[i] - priors[i]) for i in range(1, cluster_count)) / (sum(shares[1:]) + 4)
    cohesions = [((n - 1) * observed[i] + 2 * (priors[i] + shift)) / (n + 1) for i, n in enumerate(counts)]

    clusters = ClusterStatistics.from_members(directions, seconds, counts)
    neighborhoods = np.array([rng.permutation(cluster_count), np.arange(cluster_count)])
    margins = [item[1] for item in compute_margins(clusters[neighborhoods], WEIGHTS)]
    assert list(margins[0]) == sorted(range(1, cluster_count), key=lambda i: -linkages[0][i])[:3]
    for candidate, linkage, cohort_margin, cohesion_margin in zip(*margins, strict=True):
        assert linkage == pytest.approx(linkages[0][candidate], abs=1e-4)
        cohorts = [[linkages[side][i] for i in range(1, cluster_count) if i != candidate] for side in (0, candidate)]
        location, spread = fmean(map(fmean, cohorts)), fmean(map(pstdev, cohorts))
        threshold = location + WEIGHTS.cohort_margin + WEIGHTS.per_spread * spread
        threshold += WEIGHTS.per_missing_cohort * (1 / (1 + len(cohorts[0]) / 4) - 1 / (1 + 23 / 4))
        threshold += WEIGHTS.per_inverse_count * fmean(1 / counts[[0, candidate]])
        assert cohort_margin == pytest.approx(linkages[0][candidate] - threshold, abs=1e-4)
        threshold = WEIGHTS.cohesion_margin + WEIGHTS.per_location * location
        threshold += WEIGHTS.per_cohesion * fmean([cohesions[0], cohesions[candidate]])
        assert cohesion_margin == pytest.approx(linkages[0][candidate] - threshold, abs=1e-4)


@pytest.mark.parametrize("channel_share", [0.0, 0.2, 0.4])
def test_a_shared_channel_does_not_join_different_speakers(channel_share):
    rng = np.random.default_rng(0)
    speakers = rng.permutation(np.repeat(np.arange(30), 6))
    clusters = cluster_directions(simulate_directions(rng, speakers, 0.5, channel_share), FixedEvidence())
    assert all(len(set(speakers[rows])) == 1 for rows in clusters)
    assert len(clusters) <= 33


def test_a_large_batch_joins_its_voices_to_the_indexed_clusters_and_to_each_other():
    rng, indexed_count = np.random.default_rng(0), 400
    speakers = np.concatenate([np.arange(indexed_count), rng.permutation(np.repeat(np.arange(300, 500), 4))])
    directions, count = simulate_directions(rng, speakers, 0.6, 0.1), len(speakers)
    neighbors = np.argsort(-directions[indexed_count:] @ directions[:indexed_count].T)[:, : NEIGHBOR_CLUSTERS + 1]
    statistics = ClusterStatistics.from_members(directions, np.full(count, 6, "f"), np.ones(count, int))
    agglomerator = Agglomerator(statistics, FixedEvidence(passes_pair_test=True), WEIGHTS)
    clusters = agglomerator.merge_queries(np.arange(indexed_count, count), list(neighbors))
    expected = [np.flatnonzero(speakers == speaker).tolist() for speaker in range(300, 500)]
    assert sorted(map(sorted, clusters)) == sorted(expected)


def test_strangers_on_one_channel_are_not_joined_however_alike_they_score():
    directions = simulate_directions(np.random.default_rng(0), np.arange(60), 0.1, 0.7)
    assert len(cluster_directions(directions, FixedEvidence())) == 60


@pytest.mark.parametrize(
    ("evidence", "is_joined"),
    [(FixedEvidence(), True), (FixedEvidence(shared_fraction=1.0), False), (FixedEvidence(is_forbidden=True), False)],
)
def test_a_shared_recording_or_a_split_keeps_two_voices_apart(evidence, is_joined):
    directions = simulate_directions(np.random.default_rng(0), np.array([*range(30), 0]), 0.55)
    assert len(cluster_directions(directions, evidence)) == 31 - is_joined


@pytest.mark.parametrize("passes_pair_test", [True, False])
def test_without_a_cohort_only_the_pair_test_joins(passes_pair_test):
    directions = simulate_directions(np.random.default_rng(0), np.zeros(2, int), 0.9)
    assert len(cluster_directions(directions, FixedEvidence(passes_pair_test=passes_pair_test))) == 2 - passes_pair_test
