"""The pair test: a calibrated score against a threshold that rises with indicators of a shared channel."""

import math
from typing import NamedTuple

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.decision.cohort import REFERENCE_RATE, Cohort
from voxsieve_engine.decision.vectors import ScoringVectors


class PairTest(NamedTuple):
    weights: tuple[float, float, float, float, float]  # Of the columns of `compute_pair_terms`.
    # A score this far above the cohort's best also passes the cohort test, however spread the cohort is.
    sufficient_gap: float

    def compute_thresholds(
        self, query: ScoringVectors, candidates: ScoringVectors, cohort: Cohort, rate: float
    ) -> Array:
        return compute_pair_terms(query, candidates, cohort) @ self.weights + math.log(REFERENCE_RATE / rate)


# `python -m benchmarks.decision_fit` fits both. A calibration with measures of distortion needs less correction.
DISTORTION_AWARE_TEST = PairTest((1.72, 2.3, 1.29, 3.25, 3.49), 11.19)
DISTORTION_BLIND_TEST = PairTest((-0.16, 2.53, 6.03, 8.54, 1.0), 11.35)


def compute_pair_terms(query: ScoringVectors, candidates: ScoringVectors, cohort: Cohort) -> Array:
    """An intercept without a cohort, one with, and the three indicators of a shared channel.

    The indicators are relative to the cohort's, since the cohort test allows for a channel that the cohort shares.
    """
    indicators = _measure_channel_indicators(query, candidates)
    if cohort.nearest is not None:
        indicators -= _measure_channel_indicators(query, cohort.nearest).mean(axis=0)
    terms = np.empty((*indicators.shape[:-1], 5))
    terms[..., :2], terms[..., 2:] = (not cohort.size, bool(cohort.size)), indicators
    return terms


def _measure_channel_indicators(query: ScoringVectors, speakers: ScoringVectors) -> Array:
    """The product of both sides' channels, the speaker's channel energy, and whether both are narrowband."""
    channels = speakers.channels
    return np.array(
        [channels @ query.channels, np.vecdot(channels, channels), speakers.narrowband * query.narrowband]
    ).T
