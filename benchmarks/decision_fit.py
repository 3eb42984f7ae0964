"""Fits the decision policy's constants, and measures them with each corpus left out in turn.

It maximises the mean hit rate while each scenario's false alarms stay under its limit, for every model given.
"""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from benchmarks.channels import CHANNELS
from benchmarks.speech import build_parser
from benchmarks.tables import print_table
from benchmarks.trials import CORPORA, Corpora, Scenario
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.decision.cohort import (
    COHORT_SIZE,
    MARGIN_WEIGHTS,
    MAX_MARGIN_RATIO,
    REFERENCE_RATE,
    RUNNER_UP_MARGIN_RATIO,
    estimate_cohort,
)
from voxsieve_engine.decision.pair import DISTORTION_AWARE_TEST, DISTORTION_BLIND_TEST, compute_pair_terms
from voxsieve_engine.models.catalog import open_model
from voxsieve_engine.models.model import Model
from voxsieve_engine.scoring.backend import Backend

# False-alarm limits. Each is under the documented one, as a margin for other audio.
_COHORT_LIMIT, _SMALL_COHORT_LIMIT, _PAIR_LIMIT = 0.014, 0.022, 0.04
_PENALTY_WEIGHT = 3000
_TRIAL_COUNT = 3000
_MAX_CAP = 0.6
_SCORE_PER_COSINE = 40  # Roughly. It only makes the smoothing of the two tests alike.


class Cell(NamedTuple):
    """One scenario's trials, reduced to the terms of the two tests."""

    model_index: int  # 0 for a calibration with measures of distortion, and 1 for one without.
    name: str
    label: str
    limit: float
    hit_weight: float
    cosine_gaps: Array  # Infinite without a cohort.
    cosine_ranges: Array
    margin_terms: Array
    scores: Array
    score_gaps: Array
    pair_terms: Array
    is_target: Array
    is_correct: Array

    def compute_margins(self, constants: Array) -> Array:
        return np.minimum(self.margin_terms @ constants[:3], constants[3] * self.cosine_ranges)

    def compute_oracle_hit_rate(self) -> float:
        threshold = np.quantile(self.scores[~self.is_target], 1 - REFERENCE_RATE)
        return float(((self.scores > threshold) & self.is_correct)[self.is_target].mean())

    def compute_rates(self, constants: Array, softness: float = 1e-6) -> tuple[float, float]:
        """The false-alarm and hit rates. `softness` smooths the thresholds for the optimiser."""
        margins, pair_constants = self.compute_margins(constants), constants[4:].reshape(2, 6)[self.model_index]
        cohort_excess = np.maximum(
            _SCORE_PER_COSINE * (self.cosine_gaps - margins), self.score_gaps - pair_constants[5]
        )
        accepted = expit(np.minimum(cohort_excess, self.scores - self.pair_terms @ pair_constants[:5]) / softness)
        return accepted[~self.is_target].mean(), (accepted * self.is_correct)[self.is_target].mean()


def build_cell(name: str, label: str, limit: float, hit_weight: float, scenario: Scenario) -> Cell:
    records = []
    for trial in scenario.generate_trials(_TRIAL_COUNT):
        query, candidate = trial.query, trial.neighbors[0]
        cohort = estimate_cohort(query, candidate, trial.neighbors[1 : COHORT_SIZE + 1])
        cosine = candidate.directions @ query.directions
        gap = (
            min(cosine - cohort.location, (cosine - cohort.runner_up) / RUNNER_UP_MARGIN_RATIO)
            if cohort.size
            else np.inf
        )
        score = candidate.rows @ query.rows
        pair = score, score - cohort.best_score, compute_pair_terms(query, candidate, cohort)
        records.append((gap, cohort.cosine_range, cohort.margin_terms, *pair, trial.is_target, trial.is_correct))
    return Cell(0, name, label, limit, hit_weight, *map(np.array, zip(*records, strict=True)))


def build_cells(corpora: Corpora, *, with_lone_speakers: bool) -> Iterator[Cell]:
    for name in CORPORA:
        for size, limit in [(1, _PAIR_LIMIT), (3, _SMALL_COHORT_LIMIT), (5, _COHORT_LIMIT), (20, _COHORT_LIMIT)]:
            yield build_cell(name, str(size), limit, 1, corpora.build_scenario(name, size))
        for size, limit in [(5, _SMALL_COHORT_LIMIT), (20, _COHORT_LIMIT)]:
            yield build_cell(name, f"{size} + crowd", limit, 1, corpora.build_scenario(name, size, with_crowd=True))
    for name in CHANNELS:
        for size in (5, 20):
            yield build_cell(name, str(size), _COHORT_LIMIT, 0.2, corpora.build_scenario(name, size))
        degraded = corpora.build_scenario("dev-trials", 20, queries=corpora.load_queries(name))
        yield build_cell(name, "20 clean", _COHORT_LIMIT, 1, degraded)
        if with_lone_speakers:
            yield build_cell(name, "1 of 20", _PAIR_LIMIT, 0, corpora.build_lone_speaker_scenario(name))


def fit_constants(cells: list[Cell]) -> Array:
    constants = np.array([*MARGIN_WEIGHTS, MAX_MARGIN_RATIO])
    for test in (DISTORTION_AWARE_TEST, DISTORTION_BLIND_TEST):
        constants = np.append(constants, [*test.weights, test.sufficient_gap])
    steps = np.array([0.1, 0.1, 0.1, 0.03, *[1, 1, 3, 1, 1, 1] * 2])

    # With 20 enrolled, hits count relative to the best fixed threshold's, so that a hard corpus keeps its weight.
    weights = [cell.hit_weight / (cell.compute_oracle_hit_rate() if cell.label == "20" else 1) for cell in cells]

    def compute_loss(offsets: Array, softness: float) -> float:
        rates = [cell.compute_rates(constants + steps * offsets, softness) for cell in cells]
        return sum(
            _PENALTY_WEIGHT * max(0, false_alarm - cell.limit) ** 2 * (_PAIR_LIMIT / cell.limit) ** 2 - weight * hit
            for cell, weight, (false_alarm, hit) in zip(cells, weights, rates, strict=True)
        )

    for softness in (0.25, 0.08):
        options = {"maxiter": 30, "eps": 1e-3}
        # The cap is also the margin that a group of duplicates needs, which no scenario here measures.
        bounds = [(None, (_MAX_CAP - constants[3]) / steps[3] if index == 3 else None) for index in range(len(steps))]
        result = minimize(compute_loss, np.zeros(len(steps)), (softness,), "L-BFGS-B", bounds=bounds, options=options)
        constants += steps * result.x
    return constants


def fit_cohort_only_factor(model: Model, speech_directory: Path, constants: Array) -> float:
    """The smallest margin factor at which raw embeddings' cosines keep half the requested rate in every scenario."""
    corpora = Corpora(model.replace_backend(Backend.create_identity(model.dim), None, "raw"), speech_directory)
    factors = []
    for name, (size, with_crowd) in product(CORPORA, [(3, False), (5, False), (20, False), (5, True), (20, True)]):
        cell = build_cell(name, "", REFERENCE_RATE / 2, 0, corpora.build_scenario(name, size, with_crowd=with_crowd))
        ratios = cell.cosine_gaps / cell.compute_margins(constants)
        factors.append(float(np.quantile(ratios[~cell.is_target], 1 - cell.limit)))
    return max(factors)


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--older-model", help="the model of 0.1.0, on which the distortion-blind pair test is fitted")
    arguments = parser.parse_args()
    models = [open_model(arguments.model), *([open_model(arguments.older_model)] if arguments.older_model else [])]
    cells = list(build_cells(Corpora(models[0], arguments.speech), with_lone_speakers=True))
    all_cells = list(cells)
    for model in models[1:]:
        older_cells = build_cells(Corpora(model, arguments.speech), with_lone_speakers=False)
        all_cells += [cell._replace(model_index=1) for cell in older_cells]
    constants = fit_constants(all_cells)
    print("Margin weights and cap, then each pair test's weights and gap:", constants.round(2).tolist())
    factor = max(fit_cohort_only_factor(model, arguments.speech, constants) for model in models)
    print(f"Margin factor without a pair test: {factor:.2f}")
    rows = []
    for name in CORPORA:
        # The channels are copies of `dev`'s speakers.
        omitted = {name, *CHANNELS} if name == "dev" else {name}
        constants = fit_constants([cell for cell in all_cells if cell.name not in omitted])
        rates = [cell.compute_rates(constants) for cell in cells if cell.name == name]
        rows.append([f"`{name}`", *(f"{100 * false_alarm:.1f} / {100 * hit:.0f}" for false_alarm, hit in rates)])
    header = ["left out", *(cell.label for cell in cells if cell.name == CORPORA[0])]
    print_table("False alarms / hits in percent, on the corpus that the fit left out", header, rows)


if __name__ == "__main__":
    main()
