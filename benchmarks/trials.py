"""Seeded searches of random galleries, on which the decision policy is measured and fitted."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from benchmarks.channels import write_channel_copy
from benchmarks.speech import Split, extract_split
from voxsieve_engine.common.arrays import Array, find_top_k
from voxsieve_engine.decision.policy import NEIGHBOR_COUNT, DecisionPolicy
from voxsieve_engine.decision.vectors import ScoringVectors
from voxsieve_engine.models.model import Model
from voxsieve_engine.scoring.scorer import Scorer

CORPORA = ("dev", "accent", "actors", "arabic")
_QUERIES_PER_GALLERY = 10


@dataclass(frozen=True)
class LabelledVectors:
    names: Array
    vectors: ScoringVectors
    usable_share: float = 1.0  # Of queries. One that gave no voiceprint is a miss.

    def __getitem__(self, rows: Array) -> LabelledVectors:
        return LabelledVectors(self.names[rows], self.vectors[rows])

    def __add__(self, other: LabelledVectors) -> LabelledVectors:
        return LabelledVectors(
            np.append(self.names, other.names), ScoringVectors.concatenate([self.vectors, other.vectors])
        )

    def draw(self, rng: Generator, count: int) -> LabelledVectors:
        return self[rng.permutation(len(self.names))[:count]]


class Trial(NamedTuple):
    query: ScoringVectors
    neighbors: ScoringVectors
    searched_count: int
    collection_size: int
    is_target: bool  # Whether the query's speaker is among those searched.
    is_correct: bool  # Whether `neighbors[0]` is that speaker.


@dataclass(frozen=True)
class Scenario:
    queries: LabelledVectors
    draw_gallery: Callable[[Generator], LabelledVectors]
    watchlist_size: int | None = None  # Search only this many of each gallery's first speakers.

    def generate_trials(self, count: int) -> Iterator[Trial]:
        """About `count` searches by speakers who are not enrolled, and up to half as many by those searched for."""
        rng, queries = np.random.default_rng(0), self.queries
        for _ in range(count // _QUERIES_PER_GALLERY):
            gallery = self.draw_gallery(rng)
            searched = gallery.names[: self.watchlist_size]
            targets = rng.permutation(np.flatnonzero(np.isin(queries.names, searched)))[: _QUERIES_PER_GALLERY // 2]
            others = rng.permutation(np.flatnonzero(~np.isin(queries.names, gallery.names)))[:_QUERIES_PER_GALLERY]
            rows = np.append(targets, others)
            for row, scores in zip(rows, queries.vectors.rows[rows] @ gallery.vectors.rows.T, strict=True):
                best, nearest = scores[: len(searched)].argmax(), find_top_k(scores, NEIGHBOR_COUNT)
                neighbors = gallery.vectors[np.append(best, nearest[nearest != best])[:NEIGHBOR_COUNT]]
                is_correct = bool(searched[best] == queries.names[row])
                yield Trial(queries.vectors[row], neighbors, len(searched), len(scores), row in targets, is_correct)


@dataclass(frozen=True)
class Corpora:
    """Speakers are enrolled from their first session and searched for with the others.

    A name is a split or a channel, which is `dev-trials` through that channel.
    """

    model: Model
    speech_directory: Path
    max_recordings: int | None = None  # Per enrolled speaker.

    @cached_property
    def policy(self) -> DecisionPolicy:
        return DecisionPolicy(Scorer(self.model.backend, self.model.backend.scoring))

    @cache  # noqa: B019
    def enroll_speakers(self, name: str) -> LabelledVectors:
        split = self._extract(name)
        names, voiceprints, counts = split[split.first_session | (name == "crowd")].group_by_speaker()
        ranks = np.arange(len(voiceprints)) - np.repeat(np.cumsum(counts) - counts, counts)
        counts = counts.clip(max=self.max_recordings)
        return LabelledVectors(names, self.policy.prepare_speakers(voiceprints[ranks < counts.max()], counts))

    @cache  # noqa: B019
    def load_queries(self, name: str, *, telephone: bool = False, seconds: int | None = None) -> LabelledVectors:
        split = self._extract(name, telephone=telephone, seconds=seconds)
        queries = split[~split.first_session]
        usable_share = len(queries.speakers) / (len(queries.speakers) + split.unusable_query_count)
        return LabelledVectors(queries.speakers, self.policy.prepare_queries(queries.voiceprints), usable_share)

    def build_scenario(
        self,
        name: str,
        size: int,
        *,
        with_crowd: bool = False,
        queries: LabelledVectors | None = None,
        watchlist_size: int | None = None,
    ) -> Scenario:
        def draw_gallery(rng: Generator) -> LabelledVectors:
            gallery = self.enroll_speakers(name).draw(rng, size)
            return gallery + self.enroll_speakers("crowd") if with_crowd else gallery

        return Scenario(queries or self.load_queries(name), draw_gallery, watchlist_size)

    def build_lone_speaker_scenario(self, name: str) -> Scenario:
        """The queries and one enrolled speaker are from `name`, and 19 others are clean `dev-trials` speakers."""

        def draw_gallery(rng: Generator) -> LabelledVectors:
            lone, clean = self.enroll_speakers(name).draw(rng, 1), self.enroll_speakers("dev-trials")
            return lone + clean[clean.names != lone.names[0]].draw(rng, 19)

        return Scenario(self.load_queries(name), draw_gallery)

    def _extract(self, name: str, *, telephone: bool = False, seconds: int | None = None) -> Split:
        manifest = self.speech_directory / f"{name}.tsv"
        if not manifest.exists():
            manifest = write_channel_copy(self.speech_directory / "dev-trials.tsv", name)
        return extract_split(self.model, manifest, telephone=telephone, seconds=seconds)
