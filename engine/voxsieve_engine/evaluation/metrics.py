"""Error rates for detection and for ranking. A trial that an index pruned counts as rejected."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from voxsieve_engine.common.arrays import Array

TARGET_PRIOR = 0.01


@dataclass(frozen=True)
class DetectionScores:
    target_scores: Array  # The scores of the trials that were scored.
    nontarget_scores: Array
    pruned_target_count: int = 0
    pruned_nontarget_count: int = 0

    @cached_property
    def curve(self) -> tuple[Array, Array]:
        """(miss, false alarm) with the threshold at each target's score, and then above every score."""
        thresholds = np.sort(self.target_scores)
        miss_counts = self.pruned_target_count + np.append(thresholds.searchsorted(thresholds), len(thresholds))
        false_alarm_counts = np.append(
            len(self.nontarget_scores) - np.sort(self.nontarget_scores).searchsorted(thresholds), 0
        )
        nontarget_count = len(self.nontarget_scores) + self.pruned_nontarget_count
        return miss_counts / max(1, len(thresholds) + self.pruned_target_count), false_alarm_counts / max(
            1, nontarget_count
        )

    @property
    def eer(self) -> float:
        return float(np.maximum(*self.curve).min())

    @property
    def min_dcf(self) -> float:
        """At `TARGET_PRIOR` and equal costs, normalised by the cost of rejecting every trial."""
        miss, false_alarm = self.curve
        return float((miss + false_alarm * (1 - TARGET_PRIOR) / TARGET_PRIOR).min())


def compute_target_rank(scores: Array, is_target: Array) -> float:
    """From 1, with ties going against the target. Infinite if it was pruned."""
    if not is_target.any():
        return np.inf
    return 1.0 + np.count_nonzero(scores[~is_target] >= scores[is_target].max())


def select_cross_session_trials(scores: Array, speakers: Array, sessions: Array) -> DetectionScores:
    """From an all-pairs matrix. Pairs within one session share a channel, which inflates scores, and are excluded."""
    is_same_speaker = speakers[:, None] == speakers
    targets, nontargets = scores[is_same_speaker & (sessions[:, None] != sessions)], scores[~is_same_speaker]
    # Trials of rejected recordings count as pruned, so that they do not lower the error rates.
    scored_targets, scored_nontargets = targets[~np.isnan(targets)], nontargets[~np.isnan(nontargets)]
    return DetectionScores(
        scored_targets, scored_nontargets, len(targets) - len(scored_targets), len(nontargets) - len(scored_nontargets)
    )
