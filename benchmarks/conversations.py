"""Conversations with known turns, assembled from recordings of one speaker each."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import signal

from benchmarks.speech import write_wav_copy
from voxsieve_engine.audio.decode import Audio, decode_whole
from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.diarization.segments import find_runs
from voxsieve_engine.features.spectrum import HOP_SAMPLES
from voxsieve_engine.formats.manifest import read_manifest

Turn = tuple[float, float, str]  # Start, end and speaker.
Chapters = dict[str, list[list[Audio]]]  # By speaker, then by session.


@dataclass(frozen=True)
class Conversation:
    samples: Array
    turns: list[Turn]


def load_chapters(manifest: Path, min_session_count: int = 2) -> Chapters:
    """With two sessions or more, a query can come from a different session."""
    speakers: dict[str, dict[str, list[Audio]]] = defaultdict(lambda: defaultdict(list))
    for row in read_manifest(write_wav_copy(manifest)):
        speakers[row.speaker][row.session].append(row.audio)
    return {name: list(sessions.values()) for name, sessions in speakers.items() if len(sessions) >= min_session_count}


def simulate_conversation(
    chapters: Chapters, speaker_count: int, seconds: float, rng: np.random.Generator
) -> Conversation:
    """Each turn is one whole recording, including its pauses, from a chapter other than the speaker's first."""
    names = [str(name) for name in rng.permutation(list(chapters))[:speaker_count]]
    queues = {name: list(chapters[name][rng.integers(1, len(chapters[name]))]) for name in names}
    segments, turns, time, previous = [], [], 0.0, None
    while time < seconds or len(turns) < 2 * speaker_count:
        name = (
            names[len(turns)]
            if len(turns) < speaker_count
            else str(rng.choice([other for other in names if other != previous] or names))
        )
        queues[name].append(queues[name].pop(0))
        speech, pause = _read_at_equal_level(queues[name][-1]), np.zeros(int(rng.uniform(0, 0.4) * RATE), "f")
        segments += [speech, pause]
        turns.append((time, time + len(speech) / RATE, name))
        time, previous = time + (len(speech) + len(pause)) / RATE, name
    return Conversation(np.concatenate(segments), turns)


def simulate_broadcast(
    recordings: dict[str, list[Audio]], seconds: float, rng: np.random.Generator
) -> Iterator[Conversation]:
    """Consecutive 6-minute conversations of 4 speakers, who take turns among all of `recordings`. Times are local."""
    queues = {
        name: itertools.cycle([audios[index] for index in rng.permutation(len(audios))])
        for name, audios in recordings.items()
    }
    names: list[str] = []
    for _ in range(round(seconds / 360)):
        names = names if len(names) >= 4 else rng.permutation(list(recordings)).tolist()
        group, names = names[:4], names[4:]
        segments, turns, time, name = [], [], 0.0, None
        while time < 360:
            name = str(rng.choice([other for other in group if other != name]))
            segments.append(speech := _read_at_equal_level(next(queues[name])))
            turns.append((time, time := time + len(speech) / RATE, name))
        yield Conversation(np.concatenate(segments), turns)


def simulate_tracks(
    chapters: Chapters, speaker_count: int, seconds: int, overlap_rate: float, rng: np.random.Generator
) -> Conversation:
    """One column of samples for each speaker. Turns have a median of 3 s, and `overlap_rate` of them start early."""
    names = rng.permutation(list(chapters))[:speaker_count].tolist()
    phrases = [_iter_phrases(chapters[name][rng.integers(len(chapters[name]))]) for name in names]
    tracks, turns = np.zeros((seconds * RATE, speaker_count), "f"), list[Turn]()
    ends, time, speaker = np.zeros(speaker_count), 0.0, 0
    while True:
        speaker = (speaker + rng.integers(1, speaker_count)) % speaker_count
        if (start := max(time, ends[speaker] + 0.1)) >= seconds:
            return Conversation(tracks, turns)
        time, min_end = start, min(seconds, start + 2 * rng.lognormal(0, 0.9))
        while ends[speaker] < min_end:
            phrase, offset = next(phrases[speaker]), int(time * RATE)
            tracks[offset : offset + len(phrase), speaker] = phrase[: max(0, len(tracks) - offset)]
            ends[speaker] = time + len(phrase) / RATE
            time = ends[speaker] + rng.uniform(0.1, 0.6)
        turns.append((start, min(ends[speaker], seconds), names[speaker]))
        time = ends[speaker] + (-rng.exponential(0.7) if rng.random() < overlap_rate else rng.exponential(0.5))
        time = max(time, start + 0.3)


def mix_in_room(tracks: Array, rng: np.random.Generator) -> Array:
    """One distant microphone: a reverberation time of 0.15 to 0.5 s, and noise 15 to 25 dB down."""
    decay = np.logspace(0, -3, int(rng.uniform(0.15, 0.5) * RATE))
    responses = 0.05 * rng.standard_normal((len(decay), tracks.shape[1])) * decay[:, None]
    responses[0] = 10 ** rng.uniform(-0.2, 0.2, tracks.shape[1])
    mixture = signal.fftconvolve(tracks, responses, axes=0)[: len(tracks)].sum(axis=1)
    noise = signal.lfilter([1], [1, -0.9], rng.standard_normal(len(mixture)))
    return mixture + noise * mixture.std() / noise.std() * 10 ** (-rng.uniform(15, 25) / 20)


def _read_at_equal_level(audio: Audio) -> Array:
    """Level must not identify the speaker."""
    samples = decode_whole(audio)[:, 0]
    return samples * (0.05 / samples.std())


def _iter_phrases(audios: Sequence[Audio]) -> Iterator[Array]:
    """The speech between pauses of more than 0.12 s."""
    for samples in map(_read_at_equal_level, itertools.cycle(audios)):
        energies = np.square(samples[: len(samples) // HOP_SAMPLES * HOP_SAMPLES].reshape(-1, HOP_SAMPLES)).mean(axis=1)
        is_loud = energies > max(np.percentile(energies, 95) / 600, 4 * np.percentile(energies, 5))
        for start, stop in find_runs(np.convolve(is_loud, np.ones(13), "same") > 0):
            if stop - start > 37:
                yield samples[start * HOP_SAMPLES : stop * HOP_SAMPLES]
