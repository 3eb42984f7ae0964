"""Measures an index on queries whose speakers are known."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.evaluation.metrics import DetectionScores, compute_target_rank
from voxsieve_engine.index.core import Index

_TIMED_QUERIES = 50


@dataclass(frozen=True)
class Measurement:
    detection: DetectionScores
    mrr: float
    top1: float
    speed_up: float  # In trials, as Ma and others count it: all of them over those scored.
    milliseconds: float  # Of CPU, for one query alone, without its extraction.

    def to_dict(self) -> dict[str, float]:
        errors = {"eer": self.detection.eer, "min_dcf": self.detection.min_dcf, "mrr": self.mrr, "top1": self.top1}
        return errors | {"speed_up": self.speed_up, "milliseconds": self.milliseconds}


def measure_index(
    index: Index,
    key_speakers: Array,
    queries: Voiceprints,
    query_speakers: Array,
    *,
    top: int = 10,
    breadth: float | None = None,
) -> Measurement:
    """The index's keys count from 0, and `key_speakers[key]` is each one's speaker."""
    timed_rows = np.unique(np.linspace(0, len(queries) - 1, _TIMED_QUERIES).astype(int))
    index.search(queries[:1], top, breadth=breadth)
    start = time.process_time()
    for row in timed_rows:
        index.search(queries[row : row + 1], top, breadth=breadth)
    return measure_trials(
        index.iter_trials(queries, top, breadth),
        key_speakers,
        query_speakers,
        1e3 * (time.process_time() - start) / len(timed_rows),
    )


def measure_trials(
    trials: Iterable[tuple[Array, Array]], key_speakers: Array, query_speakers: Array, milliseconds: float
) -> Measurement:
    """`trials` has, for each query, the keys that were scored and their scores."""
    targets, nontargets, ranks = [], [], []
    for (keys, scores), speaker in zip(trials, query_speakers, strict=True):
        is_target = key_speakers[keys] == speaker
        targets.append(scores[is_target])
        nontargets.append(scores[~is_target])
        ranks.append(compute_target_rank(scores, is_target))
    ordered = np.sort(key_speakers)
    target_count = int((ordered.searchsorted(query_speakers, "right") - ordered.searchsorted(query_speakers)).sum())
    trial_count = len(key_speakers) * len(query_speakers)
    target_scores = np.concatenate(targets)
    nontarget_scores = np.concatenate(nontargets)
    reciprocals = 1 / np.array(ranks)
    detection = DetectionScores(
        target_scores,
        nontarget_scores,
        target_count - len(target_scores),
        trial_count - target_count - len(nontarget_scores),
    )
    speed_up = trial_count / (len(target_scores) + len(nontarget_scores))
    return Measurement(detection, float(reciprocals.mean()), float((reciprocals == 1).mean()), speed_up, milliseconds)
