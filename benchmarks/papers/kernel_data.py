"""Targets and queries for Jeon and Cheng's experiment. Lengths are seconds of voiced speech, as in the paper."""

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.speech import write_wav_copy
from voxsieve_engine.common.arrays import Array, compute_symmetric_power, unpack_symmetric
from voxsieve_engine.common.errors import AudioError
from voxsieve_engine.embedding.kernel.eigenvoices import Eigenvoices
from voxsieve_engine.embedding.kernel.statistics import compute_posterior_means
from voxsieve_engine.extraction.batch import extract_kernel_frames
from voxsieve_engine.features.spectrum import FRAMES_PER_SECOND
from voxsieve_engine.formats.manifest import read_manifest
from voxsieve_engine.models.model import Model

LENGTHS = (4, 6, 10, 20, 30, 60)
TARGET_SECONDS = 60
PAPER_SPEAKERS = 7922
_QUERIES_PER_SPEAKER = 8
_SIMULATED_QUERIES = 2000


@dataclass(frozen=True)
class Experiment:
    label: str
    targets: Array  # Kernel statistics; row i is speaker i.
    queries: dict[int, tuple[Array, Array]]  # By length: statistics, and their speaker indexes.


@dataclass(frozen=True)
class RealSpeech:
    """Matched conditions, as published: each speaker's longest session gives the target and the queries."""

    eigenvoices: Eigenvoices
    targets: list[Array]  # Frames. The speakers with queries come first, and the others are non-targets.
    held_out: list[Array]
    extraction_seconds: float  # For each second of voiced speech.

    @classmethod
    def from_directory(cls, model: Model, speech: Path) -> RealSpeech:
        assert model.kernel
        rows, start = read_manifest(write_wav_copy(speech / "dev-trials.tsv")), time.process_time()
        voiced = sum(len(extract_kernel_frames(model, row.audio)) for row in rows) / FRAMES_PER_SECOND
        cost, dev = (time.process_time() - start) / voiced, _extract_speaker_frames(model, speech / "dev.tsv")
        others = [
            recordings
            for split in ("accent", "crowd")
            for recordings in _extract_speaker_frames(model, speech / f"{split}.tsv")
        ]
        targets = [
            np.concatenate(recordings)[: TARGET_SECONDS * FRAMES_PER_SECOND]
            for recordings in [*(d[::2] for d in dev), *others]
        ]
        return cls(model.kernel.eigenvoices, targets, [np.concatenate(recordings[1::2]) for recordings in dev], cost)

    def cut_query_frames(self, seconds: int) -> tuple[list[Array], Array]:
        size = seconds * FRAMES_PER_SECOND
        counts = [min(len(frames) // size, _QUERIES_PER_SPEAKER) for frames in self.held_out]
        starts = [
            (frames, np.linspace(0, len(frames) - size, count))
            for frames, count in zip(self.held_out, counts, strict=True)
        ]
        segments = [frames[int(start) : int(start) + size] for frames, offsets in starts for start in offsets]
        return segments, np.repeat(np.arange(len(counts)), counts)

    def compute_statistics(self, segments: list[Array]) -> Array:
        return np.array([self.eigenvoices.compute_statistics(frames) for frames in segments])

    def build_experiment(self) -> Experiment:
        segments_by_length = {seconds: self.cut_query_frames(seconds) for seconds in LENGTHS}
        queries = {
            seconds: (self.compute_statistics(segments), speaker_ids)
            for seconds, (segments, speaker_ids) in segments_by_length.items()
        }
        return Experiment(
            f"real speech, {len(self.targets):,} speakers", self.compute_statistics(self.targets), queries
        )


def simulate_experiment(real: Experiment, speakers: int = PAPER_SPEAKERS) -> Experiment:
    """Gaussian speaker factors, with the spread of real speakers, and each length's real precisions and errors.

    Eq. 7 assumes independent frames, and so expects errors several times smaller than they are.
    """
    rng, target_factors = np.random.default_rng(0), compute_posterior_means(real.targets)
    query_factors = target_factors[np.unique(real.queries[min(real.queries)][1])]
    speaker_factors = rng.standard_normal((speakers, target_factors.shape[1])) * query_factors.std(axis=0)
    rank, longest = target_factors.shape[1], max(real.queries)

    def compute_error_covariance(seconds: int) -> Array:
        statistics, speaker_ids = real.queries[seconds]
        errors = compute_posterior_means(statistics) - target_factors[speaker_ids]
        return errors.T @ errors / len(errors)

    def draw_statistics(speaker_ids: Array, seconds: int) -> Array:
        # A measured error is the query's and the target's together, and the target is as long as the longest query.
        covariance = compute_error_covariance(seconds) - compute_error_covariance(longest) / 2
        factors = speaker_factors[speaker_ids] + rng.standard_normal(
            (len(speaker_ids), rank)
        ) @ compute_symmetric_power(covariance, 0.5)
        packed = rng.choice(real.queries[seconds][0][:, :-rank], len(speaker_ids))
        return np.hstack([packed, ((unpack_symmetric(packed) + np.eye(rank)) @ factors[..., None])[..., 0]]).astype("f")

    query_speakers = np.arange(min(speakers, _SIMULATED_QUERIES))
    queries = {seconds: (draw_statistics(query_speakers, seconds), query_speakers) for seconds in real.queries}
    return Experiment(f"simulated, {speakers:,} speakers", draw_statistics(np.arange(speakers), longest), queries)


def _extract_speaker_frames(model: Model, manifest: Path) -> list[list[Array]]:
    """Of each speaker's longest session."""
    speakers: dict[str, dict[str, list[Array]]] = defaultdict(lambda: defaultdict(list))
    for row in read_manifest(write_wav_copy(manifest)):
        with suppress(AudioError):
            frames = extract_kernel_frames(model, row.audio)
            speakers[row.speaker][row.session].append(frames)
    return [max(sessions.values(), key=lambda recordings: sum(map(len, recordings))) for sessions in speakers.values()]
