"""Turns one person's recordings into examples, in bounded memory and the same way every time."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from voxsieve_engine.audio.decode import decode
from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.common.arrays import Array, iter_blocks
from voxsieve_engine.common.errors import AudioError
from voxsieve_engine.extraction.batch import extract_recordings
from voxsieve_engine.formats.manifest import ManifestRow
from voxsieve_engine.models.catalog import open_model
from voxsieve_engine.training.augmentation import (
    change_speed,
    simulate_bad_channel,
    simulate_session,
    simulate_telephone,
)
from voxsieve_engine.training.recipe import Recipe

# Speaker count matters more than duration per speaker, so each person's audio is capped.
_SECONDS_PER_PERSON = 300
_SEGMENT_COUNT_RANGE = (4, 18)  # The minimum and maximum for each person and speed.
_SEGMENT_SECONDS = (3, 10)
_TRIAL_SEGMENT_COUNT_RANGE = (2, 12)  # For each session.
_TRIAL_SECONDS = (1.2, 20)
_UNAUGMENTED_SECONDS = 30
_DEGRADED_FRACTION = 0.7
FOLD_COUNT = 5  # Calibration trials are between people whose indexes are equal modulo this.
_CHANNELS_PER_FOLD, _CHANNELS_PER_PERSON = 18, 3
_BABBLE_VOICE_COUNT, _BABBLE_SECONDS = 30, 10


@dataclass(frozen=True)
class Person:
    index: int
    rows: Sequence[ManifestRow]


@dataclass(frozen=True)
class Example:
    samples: Array
    person: int
    session: int  # Numbered within the person.
    known_session: bool  # Otherwise each recording is treated as a session.
    speed: int = 0  # 0 for the person's original voice, and another index for each speed perturbation.
    for_calibration: bool = False
    is_copy: bool = False  # The previous example, through a telephone line.
    is_degraded: bool = False  # The last example that is neither this nor a copy, through a bad channel.
    shared_channel: int = 0  # If not 0, examples with this number went through the identical channel.

    @property
    def is_original(self) -> bool:
        return not (self.is_copy or self.is_degraded)


def group_by_person(rows: Sequence[ManifestRow]) -> list[Person]:
    by_name: dict[str, list[ManifestRow]] = {}
    for row in rows:
        by_name.setdefault(row.speaker, []).append(row)
    return [Person(index, person_rows) for index, person_rows in enumerate(by_name.values())]


def load_babble_voices(people: Sequence[Person]) -> list[Array]:
    """An excerpt with unit variance from each of `_BABBLE_VOICE_COUNT` people."""
    rng, generator = np.random.default_rng(0), ExampleGenerator(Recipe())
    segments = (next(generator._iter_segments(people[index], rng), None) for index in rng.permutation(len(people)))
    excerpts = (_crop_randomly(segment.samples, _BABBLE_SECONDS, rng) for segment in segments if segment)
    return [excerpt / (excerpt.std() + 1e-9) for excerpt in itertools.islice(excerpts, _BABBLE_VOICE_COUNT)]


class ExampleGenerator:
    """Recordings that cannot be read are skipped, and listed in `errors`."""

    def __init__(self, recipe: Recipe, babble_voices: Sequence[Array] = ()) -> None:
        self._recipe, self._babble_voices = recipe, babble_voices
        self.errors: list[str] = []

    def generate_examples(self, person: Person, *, train: bool = True) -> Iterator[Example]:
        """Examples for calibration and, with `train`, for training."""
        rng = np.random.default_rng(person.index)
        channel_rng = rng.spawn(1)[0]
        # Each fold has separate channels and each person a few of them, so that many trials of both classes share one.
        first_channel = 1 + person.index % FOLD_COUNT * _CHANNELS_PER_FOLD
        shared_channels = first_channel + channel_rng.permutation(_CHANNELS_PER_FOLD)[:_CHANNELS_PER_PERSON]
        for example in self._generate_wideband(person, train, rng):
            yield example
            # Even a model that is not trained on telephone audio needs its scores on it calibrated.
            if self._recipe.telephone or example.for_calibration:
                yield replace(example, samples=simulate_telephone(example.samples, rng), is_copy=True)
            if not (train and self._recipe.augment):
                continue
            if example.for_calibration:
                channel = int(channel_rng.choice(shared_channels))
                yield self._degrade_example(replace(example, shared_channel=channel), np.random.default_rng(channel))
            elif channel_rng.random() < _DEGRADED_FRACTION:
                yield self._degrade_example(example, channel_rng)

    def _generate_wideband(self, person: Person, train: bool, rng: np.random.Generator) -> Iterator[Example]:
        recipe = self._recipe
        uses_whole_recordings = train and not recipe.augment
        sessions: dict[int, list[Example]] = {}
        sample_count = 0
        for segment in self._iter_segments(person, rng):
            if sample_count < _SECONDS_PER_PERSON * RATE:
                sessions.setdefault(segment.session, []).append(segment)
                sample_count += len(segment.samples)
            elif not uses_whole_recordings:
                break
            if uses_whole_recordings:
                yield from (
                    replace(segment, samples=change_speed(segment.samples, s), speed=n) for n, s in self._list_speeds()
                )
        joined = [
            replace(segments[0], samples=np.concatenate([p.samples for p in segments]))
            for segments in sessions.values()
        ]
        for session in joined:
            for _ in range(int(np.clip(len(session.samples) / RATE / 5, *_TRIAL_SEGMENT_COUNT_RANGE))):
                seconds = np.exp(rng.uniform(*np.log(_TRIAL_SECONDS)))
                yield replace(session, samples=_crop_randomly(session.samples, seconds, rng), for_calibration=True)
        if train and recipe.augment and joined:
            yield from self._generate_augmented(joined, rng)

    def _degrade_example(self, example: Example, rng: np.random.Generator) -> Example:
        samples = simulate_bad_channel(example.samples, rng, self._babble_voices, telephone=self._recipe.telephone)
        return replace(example, samples=samples, is_degraded=True)

    def _generate_augmented(self, sessions: list[Example], rng: np.random.Generator) -> Iterator[Example]:
        if not sessions[0].known_session:
            sessions = [replace(sessions[0], samples=np.concatenate([item.samples for item in sessions]))]
        seconds = sum(len(item.samples) for item in sessions) / RATE
        # Real session variability is the most useful training data for the back end.
        count = _SEGMENT_COUNT_RANGE[1] if len(sessions) > 1 else int(np.clip(seconds / 20, _SEGMENT_COUNT_RANGE[0], 8))
        for speed_index, speed in self._list_speeds():
            for index, session in zip(range(count), itertools.cycle(sessions)):
                if index % 2 == 0 or len(sessions) > 1:
                    halves = _draw_disjoint_segments(session.samples, rng)
                samples = change_speed(halves[index % 2], speed)
                yield replace(
                    session, samples=simulate_session(samples, rng) if index // 2 % 2 else samples, speed=speed_index
                )

    def _list_speeds(self) -> list[tuple[int, float]]:
        return [(0 if speed == 1 else speed_index, speed) for speed_index, speed in enumerate(self._recipe.speeds, 1)]

    def _iter_segments(self, person: Person, rng: np.random.Generator) -> Iterator[Example]:
        """The person's audio, round-robin over sessions, so that truncation omits none."""
        sessions: dict[str, list[ManifestRow]] = {}
        for row_index in rng.permutation(len(person.rows)):
            row = person.rows[row_index]
            sessions.setdefault(row.session or f"\0{row_index}", []).append(row)
        for round_rows in itertools.zip_longest(*sessions.values()):
            for session_index, row in enumerate(round_rows):
                try:
                    for samples in self._decode_segments(row) if row else ():
                        yield Example(samples, person.index, session_index, bool(row.session))
                except AudioError as error:
                    self.errors.append(f"{row.source}: {error}")

    def _decode_segments(self, row: ManifestRow) -> Iterator[Array]:
        channel = None
        for block in decode(row.audio):
            if channel is None:
                channel = _select_speech_channel(row) if block.shape[1] > 1 else 0
            for segment in iter_blocks(len(block), _UNAUGMENTED_SECONDS * RATE):
                if segment.stop - segment.start >= RATE // 2:
                    yield np.ascontiguousarray(block[segment, channel])


def _select_speech_channel(row: ManifestRow) -> int:
    """The channel that enrolment would choose. Any model's front end would agree, so the shipped one is used."""
    (extraction,) = extract_recordings(open_model(None), [row.audio])
    if error := extraction.single_speaker_error:
        raise error
    return extraction.channels[0] - 1


def _crop_randomly(samples: Array, seconds: float, rng: np.random.Generator) -> Array:
    length = min(len(samples), int(seconds * RATE))
    start = rng.integers(len(samples) - length + 1)
    return samples[start : start + length]


def _draw_disjoint_segments(samples: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Segments that never overlap, because shared audio would understate within-speaker variance."""
    rolled = np.roll(samples, rng.integers(len(samples)))
    first, second = np.split(rolled, [int(len(rolled) * rng.uniform(0.35, 0.65))])
    return _crop_randomly(first, rng.uniform(*_SEGMENT_SECONDS), rng), _crop_randomly(
        second, rng.uniform(*_SEGMENT_SECONDS), rng
    )
