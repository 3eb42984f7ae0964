"""Evaluates a model, and every index, on a manifest."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from voxsieve_engine.common.arrays import Array, find_top_k
from voxsieve_engine.common.errors import ManifestError
from voxsieve_engine.common.progress import Progress, ignore_progress
from voxsieve_engine.decision.policy import NEIGHBOR_COUNT, DecisionPolicy
from voxsieve_engine.decision.vectors import ScoringVectors
from voxsieve_engine.evaluation.gmm_map import GmmMap
from voxsieve_engine.evaluation.indexes import Measurement, measure_index, measure_trials
from voxsieve_engine.evaluation.metrics import DetectionScores, select_cross_session_trials
from voxsieve_engine.extraction.batch import extract_kernel_frames
from voxsieve_engine.formats.manifest import ManifestRow
from voxsieve_engine.formats.table import EmbeddingTable
from voxsieve_engine.index.catalog import INDEXES, KERNEL_INDEXES, PRUNED_INDEXES, compute_codes, make_index
from voxsieve_engine.index.core import SpeakerBatch
from voxsieve_engine.index.encoder import IndexEncoder
from voxsieve_engine.index.encoder_fitting import fit_encoder
from voxsieve_engine.models.model import Model
from voxsieve_engine.scoring.scorer import Scorer

_BREADTHS = (0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 1.0)
# These keep a large manifest's evaluation to minutes. The samples are random, and the report says their sizes.
_MAX_PAIRED_ROWS = 8000
_MAX_TRIALS = 30_000_000
_MAX_GMM_TRIALS = 12_000


@dataclass(frozen=True)
class EvaluationResult:
    counts: dict[str, int]
    pairs: DetectionScores  # Every recording against every other.
    indexes: dict[str, Measurement]
    sweeps: dict[str, list[dict[str, float]]]  # For the pruned indexes, at several breadths.
    decisions: dict[str, float]
    is_calibrated: bool

    def to_dict(self) -> dict[str, Any]:
        return self.counts | {
            "eer": self.pairs.eer,
            "min_dcf": self.pairs.min_dcf,
            "decisions": self.decisions,
            "indexes": {name: measurement.to_dict() for name, measurement in self.indexes.items()},
            "breadths": self.sweeps,
        }


def split_by_session(speakers: Array, sessions: Array) -> Array:
    """Which rows to enrol: each speaker's first session or, where sessions are unknown, their first half."""
    enrolled = np.zeros(len(speakers), bool)
    order = np.argsort(speakers, kind="stable")
    for rows in np.split(order, np.unique(speakers[order], return_index=True)[1][1:]):
        if (sessions[rows] != "").any():
            enrolled[rows] = sessions[rows] == sessions[rows[0]]
        else:
            enrolled[rows[: (len(rows) + 1) // 2]] = True
    return enrolled


def evaluate_model(
    model: Model,
    scorer: Scorer,
    rows: Sequence[ManifestRow],
    table: EmbeddingTable,
    false_alarm: float,
    progress: Progress = ignore_progress,
) -> EvaluationResult:
    speakers = np.unique([row.speaker for row in rows], return_inverse=True)[1]
    sessions = np.array([row.session for row in rows])
    usable = np.flatnonzero(table.usable)
    enrolled = split_by_session(speakers, sessions)[usable]
    names, counts = np.unique(speakers[usable][enrolled], return_counts=True)
    query_rows = np.flatnonzero(~enrolled & np.isin(speakers[usable], names))
    if len(names) < 2 or not len(query_rows):
        raise ManifestError("evaluation needs two speakers, and one with usable speech in two sessions or recordings")
    rng = np.random.default_rng(0)
    query_rows = np.sort(rng.permutation(query_rows)[: max(100, _MAX_TRIALS // len(names))])
    enrolled_rows = np.flatnonzero(enrolled)[np.argsort(speakers[usable][enrolled], kind="stable")]
    gallery = table.voiceprints[enrolled_rows]
    queries = table.voiceprints[query_rows]
    query_speakers = speakers[usable][query_rows]
    encoder: IndexEncoder = fit_encoder(model, scorer.backend, (gallery, speakers[usable][enrolled_rows]), len(names))[
        0
    ]
    batch = SpeakerBatch(
        np.arange(len(names)), counts, gallery, compute_codes(gallery, scorer.backend, encoder, model.kernel)
    )

    index_names = [name for name in INDEXES if model.kernel or name not in KERNEL_INDEXES]
    on_progress = progress("Searching", len(index_names) + 1)
    indexes, sweeps = {}, {}
    for name in index_names:
        index = make_index(name, scorer, encoder, model.kernel)
        index.put(batch)
        run = partial(measure_index, index, names, queries, query_speakers)
        indexes[name] = run()
        if name in PRUNED_INDEXES:
            sweeps[name] = [{"breadth": breadth, **run(top=1, breadth=breadth).to_dict()} for breadth in _BREADTHS]
        on_progress(1)
    baseline = np.sort(rng.permutation(len(query_rows))[: _MAX_GMM_TRIALS // len(names)])
    if model.kernel and len(baseline) >= min(20, len(query_rows)):
        by_speaker = [
            [rows[row] for row in speaker_rows]
            for speaker_rows in np.split(usable[enrolled_rows], np.cumsum(counts)[:-1])
        ]
        indexes["gmm-map"] = _measure_gmm_map(
            model, by_speaker, [rows[r] for r in usable[query_rows[baseline]]], names, query_speakers[baseline]
        )
    on_progress(1)

    paired = np.sort(rng.permutation(len(rows))[:_MAX_PAIRED_ROWS])
    session_keys = np.where(sessions == "", np.arange(len(rows)).astype(str), np.char.add("=", sessions))
    pairs = select_cross_session_trials(table.score_all_pairs(scorer, paired), speakers[paired], session_keys[paired])
    summary = {
        "recordings": len(rows),
        "unusable": len(table.errors),
        "paired_recordings": len(paired),
        "speakers": len(names),
        "queries": len(query_rows),
        "gmm_map_queries": len(baseline) if "gmm-map" in indexes else 0,
    }
    policy = DecisionPolicy(scorer)
    vectors = policy.prepare_queries(queries), policy.prepare_speakers(gallery, counts)
    decisions = measure_decisions(policy, *vectors, np.searchsorted(names, query_speakers), false_alarm)
    return EvaluationResult(summary, pairs, indexes, sweeps, decisions, is_calibrated=scorer.calibration is not None)


def measure_decisions(
    policy: DecisionPolicy, queries: ScoringVectors, speakers: ScoringVectors, target_rows: Array, false_alarm: float
) -> dict[str, float]:
    """Each query is searched as it is, and again as a non-target, with its speaker removed from the gallery."""
    target_outcomes, nontarget_outcomes = [], []
    for index, target_row in enumerate(target_rows):
        query = queries[index]
        rows = find_top_k(speakers.rows @ query.rows, NEIGHBOR_COUNT + 1)
        outcome = policy.decide(query, speakers[rows[:NEIGHBOR_COUNT]], false_alarm, len(speakers)).outcome
        target_outcomes.append(outcome if rows[0] == target_row else "no_match")
        others = speakers[rows[rows != target_row][:NEIGHBOR_COUNT]]
        nontarget_outcomes.append(policy.decide(query, others, false_alarm, len(speakers) - 1).outcome)
    return {
        "promised_false_alarm": false_alarm,
        "false_alarm": nontarget_outcomes.count("match") / len(queries),
        "miss": 1 - target_outcomes.count("match") / len(queries),
        "nontarget_possible": nontarget_outcomes.count("possible") / len(queries),
        "target_possible": target_outcomes.count("possible") / len(queries),
    }


def _measure_gmm_map(
    model: Model, enrolments: list[list[ManifestRow]], queries: list[ManifestRow], names: Array, query_speakers: Array
) -> Measurement:
    assert model.kernel
    pooled = [
        np.concatenate([extract_kernel_frames(model, row.audio) for row in speaker_rows]) for speaker_rows in enrolments
    ]
    baseline = GmmMap(model.kernel.eigenvoices.ubm, pooled)
    trials, seconds = [], 0.0
    for row in queries:
        frames, start = extract_kernel_frames(model, row.audio), time.process_time()
        trials.append((np.arange(len(names)), baseline.score_frames(frames)))
        seconds += time.process_time() - start
    return measure_trials(trials, names, query_speakers, 1e3 * seconds / len(queries))
