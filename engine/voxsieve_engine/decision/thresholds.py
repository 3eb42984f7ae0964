"""The score thresholds of the cohort test and the pair test, for one scorer."""

import math

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.decision.cohort import (
    COHORT_ONLY_MARGIN_FACTOR,
    NO_COHORT,
    Cohort,
    build_prior_cohort,
    compute_margin_scale,
)
from voxsieve_engine.decision.pair import DISTORTION_AWARE_TEST, DISTORTION_BLIND_TEST, PairTest
from voxsieve_engine.decision.vectors import ScoringVectors
from voxsieve_engine.scoring.scorer import Scorer

MAX_RATE = 0.5  # The highest false-alarm rate for which a threshold is computed.


class ThresholdModel:
    def __init__(self, scorer: Scorer) -> None:
        self.is_calibrated = scorer.calibration is not None
        self.is_user_calibrated = self.is_calibrated and scorer.backend.has_user_calibration
        self.pair_test: PairTest | None = None
        if self.is_calibrated and scorer.scoring == "plda":
            self.pair_test = DISTORTION_AWARE_TEST if scorer.backend.denoiser else DISTORTION_BLIND_TEST

    def compute_match_thresholds(
        self, query: ScoringVectors, candidates: ScoringVectors, cohort: Cohort, rate: float, trial_count: int
    ) -> Array:
        """The score at which each candidate passes both tests."""
        if cohort.size:
            thresholds = self.compute_cohort_thresholds(query, candidates, cohort, rate)
            if self.pair_test:
                return np.maximum(thresholds, self.pair_test.compute_thresholds(query, candidates, cohort, rate))
            return thresholds
        if self.pair_test:
            return self.pair_test.compute_thresholds(query, candidates, cohort, rate / trial_count)
        return np.full(candidates.rows.shape[:-1], np.inf)

    def compute_cohort_thresholds(
        self, query: ScoringVectors, candidates: ScoringVectors, cohort: Cohort, rate: float
    ) -> Array:
        if not self.pair_test:
            return cohort.compute_thresholds(query, candidates, rate, COHORT_ONLY_MARGIN_FACTOR)
        thresholds = cohort.compute_thresholds(query, candidates, rate)
        return np.minimum(thresholds, cohort.best_score + self.pair_test.sufficient_gap * compute_margin_scale(rate))

    def compute_lead_thresholds(
        self, query: ScoringVectors, candidates: ScoringVectors, rate: float, trial_count: int
    ) -> Array:
        """The threshold of `possible` where there is no cohort. Its rate holds only for familiar audio."""
        if self.is_calibrated:
            return np.full(candidates.rows.shape[:-1], compute_plain_threshold(rate, trial_count) / 2)
        return NO_COHORT.compute_thresholds(query, candidates, rate)

    def compute_group_thresholds(
        self, query: ScoringVectors, candidates: ScoringVectors, cohort: Cohort, rate: float, trial_count: int = 1
    ) -> Array:
        """What several candidates need to count as one person, and not as people who share a channel."""
        if self.pair_test:
            return self.pair_test.compute_thresholds(query, candidates, NO_COHORT, rate / trial_count)
        return build_prior_cohort(cohort.location).compute_thresholds(query, candidates, rate)


def compute_plain_threshold(rate: float, trial_count: int) -> float:
    """A non-target's calibrated score passes t with probability at most e^−t."""
    return math.log(max(trial_count, 1) / rate)
