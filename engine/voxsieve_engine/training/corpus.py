"""The training examples on disk, in groups of a few people."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from voxsieve_engine.common.arrays import Array, iter_blocks
from voxsieve_engine.common.errors import ModelError
from voxsieve_engine.features.speech import load_training_detector
from voxsieve_engine.formats.manifest import ManifestRow
from voxsieve_engine.models.model import FORMAT, Model
from voxsieve_engine.scoring.labelled import LabelledVoiceprints
from voxsieve_engine.training.analysis import ExampleGroup, FrameSet, embed_examples, extract_features
from voxsieve_engine.training.backend import MIN_SPEAKERS
from voxsieve_engine.training.examples import group_by_person, load_babble_voices
from voxsieve_engine.training.recipe import Recipe
from voxsieve_engine.training.workspace import Workspace

_PEOPLE_PER_GROUP = 8
_UBM_FRAMES = 500_000


class Corpus:
    def __init__(self, rows: Sequence[ManifestRow], recipe: Recipe, directory: Path, base: Model | None) -> None:
        """With `base`, that model makes the examples' voiceprints. Otherwise their frames are kept."""
        people = group_by_person(rows)
        if len(people) < MIN_SPEAKERS:
            raise ModelError(f"training needs at least {MIN_SPEAKERS} speakers, and the manifest has {len(people)}")
        self._people = [people[block] for block in iter_blocks(len(people), _PEOPLE_PER_GROUP)]
        self.group_indexes = range(len(self._people))
        self.recipe, self.base, self.detector = recipe, base, load_training_detector()
        inputs = [
            (row.source, row.speaker, row.session, row.audio.channel, row.audio.time_range, _get_file_version(row))
            for row in rows
        ]
        self.workspace = Workspace(directory, (FORMAT, inputs, recipe, base.fingerprint if base else self.detector))

    def analyse_group(self, group: int) -> None:
        def compute_group() -> ExampleGroup:
            if self.base:
                return embed_examples(self._people[group], self.recipe, self.base, self._babble_voices, train=True)
            examples, frame_sets = extract_features(
                self._people[group], self.recipe, self.detector, self._babble_voices
            )
            for set_index, frames in enumerate(frame_sets):
                self.workspace.write(f"frames-{set_index}-{group}", frames)
            return examples

        self.workspace.run_step(f"group-{group}", compute_group)

    def read_examples(self, group: int) -> LabelledVoiceprints:
        return self.workspace.read(f"group-{group}", ExampleGroup).examples

    def read_errors(self) -> list[str]:
        return [
            line for group in self.group_indexes for line in self.workspace.read(f"group-{group}", ExampleGroup).errors
        ]

    def read_frames(self, set_index: int, group: int) -> list[Array]:
        """Each example's frames for a band or, after the last band, for the kernel."""
        frames = self._read_frame_set(set_index, group)
        return np.split(frames.values, np.cumsum(frames.lengths))[:-1]

    def has_frames(self, set_index: int, group: int) -> Array:
        return self._read_frame_set(set_index, group).lengths > 0

    def sample_frames(self, set_index: int, gaussians: int) -> Array:
        rng = np.random.default_rng(set_index)
        total = sum(len(self._read_undegraded_frames(set_index, group)) for group in self.group_indexes)
        if total < 10 * gaussians:
            raise ModelError(f"{total} frames of speech are too few to train {gaussians} Gaussians")
        group_frames = (self._read_undegraded_frames(set_index, group) for group in self.group_indexes)
        sampled = [frames[rng.random(len(frames)) < _UBM_FRAMES / total] for frames in group_frames]
        return rng.permutation(np.concatenate(sampled)).astype("f")

    def _read_undegraded_frames(self, set_index: int, group: int) -> Array:
        """The extractor leaves bad channels to the back end: fitting them too costs accuracy on clean speech."""
        frames = self._read_frame_set(set_index, group)
        return frames.values[~self.read_examples(group).labels["is_degraded"].repeat(frames.lengths)]

    @cached_property
    def _babble_voices(self) -> list[Array]:
        return load_babble_voices([person for group in self._people for person in group])

    def _read_frame_set(self, set_index: int, group: int) -> FrameSet:
        return self.workspace.read(f"frames-{set_index}-{group}", FrameSet)


def _get_file_version(row: ManifestRow) -> tuple[int, int] | None:
    path = row.audio.data
    return (path.stat().st_size, path.stat().st_mtime_ns) if isinstance(path, Path) and path.exists() else None
