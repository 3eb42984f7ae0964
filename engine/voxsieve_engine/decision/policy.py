"""The decision policy: whether a score is a match, allowing for the channel of this audio.

A model takes an unfamiliar room, language or codec for part of the voice, so every score between recordings that share
it rises, and no fixed threshold holds. A match therefore passes two tests:

- The cohort test. The cohort is the query's nearest other speakers. The candidate's cosine must exceed theirs by a
  margin that is taken from their spread, so it needs no labels and holds for any model.
- The pair test, for calibrated PLDA. The log-likelihood ratio must pass a threshold that rises with the signs of a
  shared channel. It is the only protection where the cohort is empty, or does not share the candidate's channel.

docs/decisions.md gives the reasons for each term, and how the constants were fitted.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from voxsieve_engine.common.arrays import Array, normalize_length
from voxsieve_engine.decision.cohort import (
    COHORT_SIZE,
    LOCATION_SIZE,
    MIN_COHORT_SIZE,
    NO_COHORT,
    compute_selection,
    estimate_cohort,
)
from voxsieve_engine.decision.thresholds import MAX_RATE, ThresholdModel, compute_plain_threshold
from voxsieve_engine.decision.vectors import ScoringVectors
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.scoring.calibration import NARROWBAND_COLUMN
from voxsieve_engine.scoring.scorer import Scorer, ScoreTerms

# This many names of one person are all matches. More cannot be told from people who share a channel.
MAX_DUPLICATE_NAMES = 2
NEIGHBOR_COUNT = COHORT_SIZE + MAX_DUPLICATE_NAMES

_POSSIBLE_RATE_FACTOR = 10

# Calibrated scores this low come from the same speaker about once in a hundred.
_DIFFERENT_SPEAKER_LLR = -2.5
_DUPLICATES_RATE_RATIO = 0.1  # For the lead that many duplicate names leave, which also adds to the rate of `possible`.
_TAIL_SLACK = 2.0

Limitation = Literal["too_few_speakers", "similar_speakers", "unusual_audio", "weak_evidence"]


class Decision(NamedTuple):
    outcome: Literal["match", "possible", "no_match"]
    threshold: float | None  # The score that a match needs, or None if no score would be enough.
    limitation: Limitation | None = None  # Why `possible` is not `match`.


def compute_possible_rate(false_alarm: float) -> float:
    """The fraction of non-target searches that may give `possible` or `match`."""
    return min(_POSSIBLE_RATE_FACTOR * false_alarm, MAX_RATE)


class DecisionPolicy:
    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self.thresholds = ThresholdModel(scorer)

    def prepare_queries(self, voiceprints: Voiceprints) -> ScoringVectors:
        return self._build_vectors(
            self.scorer.compute_query_terms(voiceprints), self.scorer.effective_calibration.build_query_rows
        )

    def prepare_pooled_query(self, recordings: Voiceprints) -> ScoringVectors:
        terms = self.scorer.compute_speaker_terms(recordings, np.array([len(recordings)]))
        return self._build_vectors(terms, self.scorer.effective_calibration.build_query_rows)

    def prepare_speakers(self, voiceprints: Voiceprints, counts: Array, rows: Array | None = None) -> ScoringVectors:
        terms = self.scorer.compute_speaker_terms(voiceprints, counts, rows)
        return self._build_vectors(terms, self.scorer.effective_calibration.build_speaker_rows)

    def can_match(self, speaker_count: int) -> bool:
        needs_cohort = not self.thresholds.is_user_calibrated and self.thresholds.pair_test is None
        return not needs_cohort or speaker_count > MIN_COHORT_SIZE

    def decide(
        self,
        query: ScoringVectors,
        neighbors: ScoringVectors,
        false_alarm: float,
        searched_count: int,
        collection_size: int | None = None,
    ) -> Decision:
        """Decide on `neighbors[0]`, the best of `searched_count` speakers, for one query.

        The other `neighbors` are the query's nearest speakers in the whole collection, best first.
        """
        scores, possible_rate = neighbors.rows @ query.rows, compute_possible_rate(false_alarm)
        selection = compute_selection(searched_count, collection_size or searched_count)
        candidate, score = neighbors[0], float(scores[0])
        if self.thresholds.is_user_calibrated:
            threshold = compute_plain_threshold(false_alarm, searched_count)
            is_possible = score >= compute_plain_threshold(possible_rate, searched_count)
            return _build_decision(score, threshold, "weak_evidence" if is_possible else None)

        cohort = estimate_cohort(query, candidate, neighbors[1 : COHORT_SIZE + 1], selection)
        threshold = float(
            self.thresholds.compute_match_thresholds(query, candidate, cohort, false_alarm, searched_count)
        )
        if score >= threshold:
            return Decision("match", threshold)

        # One person's other names raise the cohort's location, so also try the cohort without them.
        max_size = self.count_candidates(scores[:LOCATION_SIZE], searched_count)
        if max_size > 1 and self.thresholds.pair_test:  # The group test then needs no cohort, and most names fail it.
            minimums = self.thresholds.compute_group_thresholds(query, neighbors[:max_size], NO_COHORT, possible_rate)
            max_size = int(np.logical_and.accumulate(scores[:max_size] >= minimums).sum())
        for size in range(2, max_size + 1):
            group = neighbors[:size]
            remaining_cohort = estimate_cohort(query, candidate, neighbors[size : size + COHORT_SIZE], selection)
            group_thresholds = np.maximum(
                self.thresholds.compute_match_thresholds(query, group, remaining_cohort, false_alarm, searched_count),
                self.thresholds.compute_group_thresholds(query, group, remaining_cohort, possible_rate),
            )
            if remaining_cohort.size:
                # A claim that scores nearer to the cohort than to the best name is a similar voice, not a duplicate.
                group_thresholds[0] = max(group_thresholds[0], (scores[:size].max() + remaining_cohort.best_score) / 2)
            if (scores[:size] >= group_thresholds).all():
                if size <= MAX_DUPLICATE_NAMES:
                    return Decision("match", float(group_thresholds[0]))
                return _build_decision(score, threshold, "similar_speakers")

        limitation: Limitation | None = None
        if not cohort.size:
            if score >= self.thresholds.compute_lead_thresholds(query, candidate, possible_rate, searched_count):
                limitation = "too_few_speakers"
        elif score >= self.thresholds.compute_cohort_thresholds(query, candidate, cohort, false_alarm):
            limitation = "unusual_audio"
        elif score >= self.thresholds.compute_cohort_thresholds(query, candidate, cohort, possible_rate):
            limitation = "weak_evidence"
        elif score >= self.thresholds.compute_match_thresholds(
            query, candidate, NO_COHORT, false_alarm * _DUPLICATES_RATE_RATIO, searched_count
        ):
            limitation = "similar_speakers"
        return _build_decision(score, threshold, limitation)

    def count_candidates(self, scores: Array, population_size: int) -> int:
        """An upper bound on how many of the best `scores`, in descending order, may be one person's."""
        if self.thresholds.is_calibrated:
            # About the score that non-targets reach at each rank, if the calibration holds.
            floors = (np.log(max(population_size, 1) / np.arange(1, len(scores) + 1)) - _TAIL_SLACK).clip(min=0)
            return int(np.flatnonzero(scores >= floors).max(initial=-1)) + 1
        return int(np.count_nonzero(scores >= NO_COHORT.compute_min_cosine(MAX_RATE)))

    def is_different_speaker(
        self, query: ScoringVectors, speaker: ScoringVectors, cohort: ScoringVectors | None
    ) -> bool:
        """Whether `query` scores no higher on its claimed `speaker` than a typical non-target would."""
        if self.thresholds.is_calibrated and speaker.rows @ query.rows <= _DIFFERENT_SPEAKER_LLR:
            return True
        if self.thresholds.is_user_calibrated or cohort is None or len(cohort) < LOCATION_SIZE:
            return False
        cosines = cohort.directions @ query.directions, cohort.directions @ speaker.directions
        return bool(speaker.directions @ query.directions < min(values.mean() for values in cosines))

    def _build_vectors(self, terms: ScoreTerms, build_rows: Callable[[Array, Array, Array], Array]) -> ScoringVectors:
        factors, _, quality = terms
        channels = self.scorer.extract_channels(factors)
        return ScoringVectors(build_rows(*terms), normalize_length(factors), channels, quality[:, NARROWBAND_COLUMN])


def _build_decision(score: float, threshold: float, limitation: Limitation | None) -> Decision:
    if score >= threshold:
        return Decision("match", threshold)
    return Decision("possible" if limitation else "no_match", threshold if threshold < math.inf else None, limitation)
