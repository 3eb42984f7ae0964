import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from voxsieve_engine.evaluation.evaluate import split_by_session
from voxsieve_engine.evaluation.indexes import measure_trials
from voxsieve_engine.evaluation.metrics import DetectionScores, select_cross_session_trials

SCORES = st.lists(st.integers(-5, 5), min_size=1, max_size=20).map(np.array)


@given(SCORES, SCORES, st.integers(0, 5), st.integers(0, 5))
def test_error_rates_equal_a_search_over_every_threshold(targets, nontargets, pruned_targets, pruned_nontargets):
    points = [
        (
            ((targets < threshold).sum() + pruned_targets) / (len(targets) + pruned_targets),
            (nontargets >= threshold).sum() / (len(nontargets) + pruned_nontargets),
        )
        for threshold in range(-6, 7)
    ]
    detection = DetectionScores(targets, nontargets, pruned_targets, pruned_nontargets)
    assert detection.eer == pytest.approx(min(map(max, points)))
    assert detection.min_dcf == pytest.approx(min(miss + 99 * false_alarm for miss, false_alarm in points))


def test_the_eer_of_two_gaussians():
    rng = np.random.default_rng(0)
    assert DetectionScores(rng.normal(3, 1, 50_000), rng.normal(0, 1, 50_000)).eer == pytest.approx(
        norm.cdf(-1.5), abs=0.003
    )


def test_same_session_pairs_are_excluded_and_rejected_recordings_are_misses():
    scores = np.arange(16.0).reshape(4, 4)
    scores[0, 2] = np.nan
    detection = select_cross_session_trials(scores, np.array([0, 0, 0, 1]), np.array([0, 0, 1, 0]))
    assert (sorted(detection.target_scores), detection.pruned_target_count, len(detection.nontarget_scores)) == (
        [6, 8, 9],
        1,
        6,
    )


def test_ranks_and_speed_up_count_pruned_trials():
    trials = [(np.array(keys), np.array(scores)) for keys, scores in [([0, 1], [2, 1]), ([0, 1], [2, 1]), ([0], [1])]]
    measurement = measure_trials(trials, np.arange(5), np.array([0, 1, 2]), 0)
    assert (measurement.mrr, measurement.top1, measurement.speed_up) == pytest.approx((0.5, 1 / 3, 3))
    assert (measurement.detection.pruned_target_count, measurement.detection.pruned_nontarget_count) == (1, 9)


def test_enrolment_is_the_first_session_or_the_first_half():
    enrolled = split_by_session(np.array([0, 1, 0, 1, 0, 1]), np.array(["b", "", "a", "", "b", ""]))
    assert enrolled.tolist() == [True, True, False, True, True, False]
