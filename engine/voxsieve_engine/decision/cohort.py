"""The cohort test: a candidate's cosine against those of the query's nearest other speakers."""

import math
from typing import NamedTuple

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.decision.vectors import ScoringVectors

COHORT_SIZE = 20
MIN_COHORT_SIZE = 2  # A smaller cohort has no spread.
LOCATION_SIZE = 4
REFERENCE_RATE = 0.01  # The false-alarm rate at which the fitted constants apply.

# Of the query's spread, the cohort's gap and the prior. `python -m benchmarks.decision_fit` fits these and the cap.
MARGIN_WEIGHTS = (0.34, 1.66, 0.36)
MAX_MARGIN_RATIO = 0.6  # To the cosine range. The spread of a few speakers is mostly the difference between sexes.
# If only one or two of the cohort share the query's channel, the location is too low, so the nearest also counts.
RUNNER_UP_MARGIN_RATIO = 0.5
# Without a pair test (cosine scoring, or no calibration), the tails are unknown. Fitted on raw i-vectors' cosines.
COHORT_ONLY_MARGIN_FACTOR = 1.34
_MAX_GAP_RATIO = 0.25  # To the cosine range. A larger gap is one person under two names.
_RATE_OFFSET = 2.0
_FULL_DIM = 64


class Cohort(NamedTuple):
    """The best non-target cosine is below `location` plus a margin, except at the false-alarm rate."""

    size: int
    location: float
    runner_up: float
    cosine_range: float  # From the location to 1.
    margin_terms: tuple[float, float, float]
    best_score: float = math.inf
    nearest: ScoringVectors | None = None  # The speakers that give the location.

    def compute_min_cosine(self, rate: float, margin_factor: float = 1.0) -> float:
        margin = min(math.sumprod(MARGIN_WEIGHTS, self.margin_terms), MAX_MARGIN_RATIO * self.cosine_range)
        margin *= margin_factor * compute_margin_scale(rate)
        return max(self.location + margin, self.runner_up + RUNNER_UP_MARGIN_RATIO * margin)

    def compute_thresholds(
        self, query: ScoringVectors, candidates: ScoringVectors, rate: float, margin_factor: float = 1.0
    ) -> Array:
        """The minimum cosine as a score. With both vectors' lengths fixed, a score is linear in their cosine."""
        dim = len(query.directions)
        slopes = (candidates.rows[..., :dim] * candidates.directions).sum(-1) * (query.rows[:dim] @ query.directions)
        shortfalls = self.compute_min_cosine(rate, margin_factor) - candidates.directions @ query.directions
        return candidates.rows @ query.rows + slopes * shortfalls


def build_prior_cohort(location: float) -> Cohort:
    """For cosines whose spread has not been observed. Its terms are the largest possible, so its margin is the cap."""
    return Cohort(0, location, location, 1 - location, (1.0, 1.0, 1.0))


NO_COHORT = build_prior_cohort(0.0)


def estimate_cohort(
    query: ScoringVectors, candidate: ScoringVectors, speakers: ScoringVectors, selection: float = 1.0
) -> Cohort:
    """`speakers` are the query's nearest, without `candidate`. `selection` is from `compute_selection`."""
    if (size := len(speakers)) < MIN_COHORT_SIZE:
        return NO_COHORT
    cosines = speakers.directions @ query.directions
    nearest = cosines.argsort()[-LOCATION_SIZE:]
    location, runner_up = float(cosines[nearest].mean()), float(cosines[nearest[-1]])
    # Random cosines have variance 1 / dim, so short vectors need more than the prior and the caps would allow.
    cosine_range = (1 - location) * max(1.0, math.sqrt(_FULL_DIM / len(query.directions)))

    directions = np.vstack([speakers.directions, candidate.directions])
    mutual = directions @ directions.T
    # The nearest of many speakers score high by selection, which a short watchlist does not have. The part of the
    # location that the candidate shares is the channel's, and stays.
    discount = (1 - selection) * max(0.0, location - float(mutual[-1, nearest].mean())) if selection < 1 else 0.0

    # Each speaker's gap from their nearest other speaker to the next few is a non-target sample of the query's gap.
    np.fill_diagonal(mutual, -np.inf)
    mutual = np.sort(mutual)[:, 1:]
    gaps = mutual[:, -1] - mutual[:, -LOCATION_SIZE - 1 : -1].mean(axis=1)
    gap = np.minimum(gaps, _MAX_GAP_RATIO * cosine_range).mean()
    terms = float(cosines.std()), float(gap), cosine_range / math.sqrt(size)
    best_score = float((speakers.rows @ query.rows).max())
    return Cohort(size, location - discount, runner_up - discount, cosine_range, terms, best_score, speakers[nearest])


def compute_margin_scale(rate: float) -> float:
    """The tail is taken as exponential, so a margin is linear in the logarithm of `rate`."""
    return (_RATE_OFFSET - math.log(rate)) / (_RATE_OFFSET - math.log(REFERENCE_RATE))


def compute_selection(searched_count: int, collection_size: int) -> float:
    """The expected best of `searched_count` normal scores, relative to the expected best of `collection_size`."""
    return math.sqrt(math.log(searched_count) / math.log(collection_size)) if searched_count < collection_size else 1.0
