"""Fits a `Calibration` to trials between speakers that the back end has not seen."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.scoring.backend import Backend, Scoring
from voxsieve_engine.scoring.calibration import NARROWBAND_COLUMN, Calibration
from voxsieve_engine.scoring.labelled import LabelledVoiceprints
from voxsieve_engine.scoring.scorer import Scorer

MIN_TARGET_PEOPLE = 10
_MAX_QUERIES = 3000  # For each held-out group.
_MAX_TRIALS = 100_000  # Of each class, over all groups.
# A low prior weights the fit towards high scores, which is where thresholds lie.
_PRIOR = 0.1
_POOL_SIZES = (2, 4, 8)
# The weight of the non-target trials that share a channel, as a fraction of all non-target trials' weight.
_SHARED_CHANNEL_FRACTION = 0.05


@dataclass(frozen=True)
class Trials:
    """One row per trial."""

    raw_scores: Array
    query_measures: Array
    speaker_measures: Array
    is_target: Array
    shares_channel: Array


def fit_calibration(held_out: list[tuple[Backend, LabelledVoiceprints]], scoring: Scoring) -> Calibration | None:
    """Logistic regression on pairs within each group of `held_out`, scored by that group's back end.

    Returns None if fewer than `MIN_TARGET_PEOPLE` people have more than one session.
    """
    labels = np.concatenate([data.labels for _, data in held_out])
    # Recordings of unknown session may all share one, so they are used only when there is nothing better.
    if _count_multi_session_people(labels[labels["known_session"]]) >= MIN_TARGET_PEOPLE:
        held_out = [(backend, data[data.labels["known_session"]]) for backend, data in held_out]
    elif _count_multi_session_people(labels) < MIN_TARGET_PEOPLE:
        return None
    rng, max_count = np.random.default_rng(0), _MAX_TRIALS // len(held_out)
    groups = [_sample_trials(Scorer(backend, scoring), data, max_count, rng) for backend, data in held_out]
    trials = Trials(*map(np.concatenate, zip(*(vars(group).values() for group in groups), strict=True)))
    if trials.is_target.all() or not trials.is_target.any():
        return None
    return _fit_logistic_regression(trials)


def _sample_trials(scorer: Scorer, data: LabelledVoiceprints, max_count: int, rng: np.random.Generator) -> Trials:
    """Same-session pairs are excluded, because their shared channel inflates target scores."""
    data = data[np.sort(rng.permutation(len(data))[:_MAX_QUERIES])]
    members, counts = _sample_enrolments(data, rng)
    queries, speakers = data.labels[:, None], data.labels[members[np.cumsum(counts) - 1]]
    is_target = queries["person"] == speakers["person"]
    shares_channel = (queries["shared_channel"] == speakers["shared_channel"]) & (speakers["shared_channel"] > 0)
    classes = (
        is_target & (queries["session"] != speakers["session"]),
        ~is_target & shares_channel,
        ~is_target & ~shares_channel,
    )
    pairs = np.concatenate([rng.permutation(np.flatnonzero(mask))[:max_count] for mask in classes])
    rows, columns = np.divmod(pairs, max(1, len(counts)))
    u, u_bias, u_measures = scorer.compute_query_terms(data.voiceprints)
    v, v_bias, v_measures = scorer.compute_speaker_terms(data.voiceprints[members], counts)
    return Trials(
        np.vecdot(u[rows], v[columns]) + u_bias[rows] + v_bias[columns],
        u_measures[rows],
        v_measures[columns],
        is_target[rows, columns],
        shares_channel[rows, columns],
    )


def _count_multi_session_people(labels: Array) -> int:
    people = np.unique(labels[["person", "session"]])["person"]
    return int(np.count_nonzero(np.unique(people, return_counts=True)[1] > 1))


def _sample_enrolments(data: LabelledVoiceprints, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each recording alone, and a few of one session and channel together, as (rows, row count of each enrolment)."""
    pools = [np.array([row]) for row in range(len(data))]
    groups = np.unique(data.labels[["person", "session", "is_copy", "shared_channel"]], return_inverse=True)[1]
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        pools += [rng.choice(rows, size, replace=False) for size in _POOL_SIZES if size <= len(rows) and len(rows) > 2]
    return np.concatenate([np.empty(0, int), *pools]), np.array([len(pool) for pool in pools], int)


def _compute_trial_weights(trials: Trials) -> Array:
    """Targets sum to 1, and non-targets to the prior odds against a target."""
    classes = np.where(trials.is_target, 0, 1 + trials.shares_channel)
    counts = np.bincount(classes, minlength=3)
    totals = np.array([1, 1 - _SHARED_CHANNEL_FRACTION, _SHARED_CHANNEL_FRACTION]) * (counts > 0)
    totals[1:] *= (1 - _PRIOR) / _PRIOR / totals[1:].sum()
    return totals[classes] / counts[classes]


def _fit_logistic_regression(trials: Trials) -> Calibration:
    signs, weights = np.where(trials.is_target, 1.0, -1.0), _compute_trial_weights(trials)
    centre, spread = float(trials.raw_scores[trials.is_target].mean()), float(trials.raw_scores.std())
    raw_scores = (trials.raw_scores - centre) / spread
    measures = (trials.query_measures + trials.speaker_measures).astype(float)
    both_narrowband = trials.query_measures[:, NARROWBAND_COLUMN] * trials.speaker_measures[:, NARROWBAND_COLUMN]
    width = measures.shape[1]
    splits = [width, 2 * width]
    # Measures that the data does not have, and trials without a single error, must not send anything to infinity.
    decay = np.full(splits[-1] + 2, 2e-4)
    decay[width] = 1e-6

    def compute_cost(parameters: Array) -> tuple[float, Array]:
        log_scale, offset, (pivot, shared) = np.split(parameters, splits)
        scale = np.exp(measures @ log_scale)
        scaled = scale * (raw_scores - pivot)
        log_odds = signs * (scaled + measures @ offset + shared * both_narrowband + np.log(_PRIOR / (1 - _PRIOR)))
        slope = -weights * signs * expit(-log_odds)
        gradient = np.concatenate(
            [(slope * scaled) @ measures, slope @ measures, [-slope @ scale, slope @ both_narrowband]]
        )
        return weights @ np.logaddexp(0, -log_odds) + decay @ parameters**2, gradient + 2 * decay * parameters

    fitted = minimize(compute_cost, np.zeros(len(decay)), jac=True, method="L-BFGS-B").x
    log_scale, offset, (pivot, shared) = np.split(fitted, splits)
    log_scale[0] -= np.log(spread) / 2
    return Calibration(log_scale.astype("f"), offset.astype("f"), centre + float(pivot) * spread, float(shared))
