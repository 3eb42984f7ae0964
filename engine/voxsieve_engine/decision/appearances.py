"""Selects one person's voices from an archive, which may hold that person many times."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.decision.cohort import (
    COHORT_SIZE,
    LOCATION_SIZE,
    NO_COHORT,
    REFERENCE_RATE,
    estimate_cohort,
)
from voxsieve_engine.decision.policy import DecisionPolicy
from voxsieve_engine.decision.thresholds import MAX_RATE, compute_plain_threshold
from voxsieve_engine.decision.vectors import ScoringVectors

MAX_LEAD_COUNT = 10
_GROUP_SHRINK_FACTOR = 1.4

VectorLoader = Callable[[slice | list[int]], ScoringVectors]


class AppearanceSelection(NamedTuple):
    listed_indexes: list[int]  # Best first.
    match_indexes: set[int]  # A subset of `listed_indexes`.
    # No cohort bounds the rate of leads, so the caller applies its filters and then keeps the first `MAX_LEAD_COUNT`.
    are_leads: bool = False


def select_appearances(
    policy: DecisionPolicy,
    query: ScoringVectors,
    scores: Array,
    load_vectors: VectorLoader,
    voice_count: int,
    false_alarm: float,
    precision: float,
) -> AppearanceSelection:
    """Return indexes into `scores`: the voices to list at `precision`, and those of them that are matches.

    An archive holds a person many times, so the cohort starts after the largest group of best voices whose median
    voice passes against the voices that follow. `scores` are the best of `voice_count`, in descending order, and
    reach `COHORT_SIZE` beyond `count_candidates`. `load_vectors` takes indexes into them.
    """
    thresholds = policy.thresholds
    size, rate = policy.count_candidates(scores, voice_count), min(1 - precision, MAX_RATE)
    if thresholds.is_user_calibrated:
        return _select_by_plain_threshold(scores[:size], voice_count, false_alarm, rate)
    while size:
        median = load_vectors([size // 2])[0]
        cohort = estimate_cohort(query, median, load_vectors(slice(size, size + COHORT_SIZE)))
        if scores[size // 2] >= thresholds.compute_match_thresholds(query, median, cohort, rate, size) and (
            size == 1 or scores[size // 2] >= thresholds.compute_group_thresholds(query, median, cohort, rate, size)
        ):
            break
        size = int(size / _GROUP_SHRINK_FACTOR)
    else:
        leads = _select_leads(policy, query, scores, load_vectors, voice_count, rate)
        return AppearanceSelection(leads, set(), are_leads=bool(leads))
    group, scores = load_vectors(slice(size)), scores[:size]
    # Each listed voice allows `rate` more wrong ones, as in the Benjamini-Hochberg procedure.
    listing_rate = min(rate * (size // 2 + 1), MAX_RATE)
    is_listed = scores >= thresholds.compute_match_thresholds(query, group, cohort, listing_rate, size)
    if size > 1:
        # The group may have taken the nearest non-targets out of the cohort, so each voice must also pass alone.
        floor_rate = false_alarm if thresholds.pair_test else rate
        is_listed &= scores >= thresholds.compute_group_thresholds(query, group, cohort, floor_rate)
    is_match = is_listed & (scores >= thresholds.compute_match_thresholds(query, group, cohort, false_alarm, size))
    if size > 1 and thresholds.pair_test:
        is_match &= scores >= thresholds.compute_group_thresholds(query, group, cohort, false_alarm, size)
    return AppearanceSelection(np.flatnonzero(is_listed).tolist(), set(np.flatnonzero(is_match).tolist()))


def _select_leads(
    policy: DecisionPolicy,
    query: ScoringVectors,
    scores: Array,
    load_vectors: VectorLoader,
    voice_count: int,
    rate: float,
) -> list[int]:
    """Without a pair test, an archive whose voices nearly all score high has no cohort. List its best as leads."""
    if policy.thresholds.pair_test or voice_count - policy.count_candidates(scores, voice_count) > LOCATION_SIZE:
        return []
    if len(scores) > MAX_LEAD_COUNT:
        # Otherwise every non-target query would get leads from an archive that shares one channel.
        median = load_vectors([len(scores) // 2])[0]
        if scores[len(scores) // 2] < NO_COHORT.compute_thresholds(query, median, REFERENCE_RATE):
            return []
    thresholds = policy.thresholds.compute_lead_thresholds(query, load_vectors(slice(len(scores))), rate, voice_count)
    return np.flatnonzero(scores >= thresholds).tolist()


def _select_by_plain_threshold(scores: Array, voice_count: int, false_alarm: float, rate: float) -> AppearanceSelection:
    """The Benjamini-Hochberg procedure for likelihood ratios. Each voice must also be enough to verify a claim."""
    thresholds = compute_plain_threshold(rate, voice_count) - np.log(np.arange(1, len(scores) + 1))
    passing = np.flatnonzero(scores >= np.maximum(thresholds, compute_plain_threshold(false_alarm, 1)))
    listed = list(range(passing.max(initial=-1) + 1))
    match_threshold = compute_plain_threshold(false_alarm, voice_count)
    return AppearanceSelection(listed, {index for index in listed if scores[index] >= match_threshold})
