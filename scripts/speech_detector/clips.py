"""Labelled clips of speech and of other sounds, passed through the same rooms, noise and lines."""

from collections import defaultdict

import numpy as np
import soxr
from numpy.random import Generator
from scipy.signal.windows import tukey

from scripts.speech_detector import music, sounds
from scripts.speech_detector.signals import (
    RATE,
    apply_random_equaliser,
    apply_reverb,
    convert_db_to_gain,
    draw_bool,
    draw_choice,
    draw_log_uniform,
    generate_coloured_noise,
    normalise_level,
    simulate_telephone,
)
from voxsieve_engine.audio.decode import decode_whole
from voxsieve_engine.audio.resample import RATE as ENGINE_RATE
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.features.spectrum import FRAME_SAMPLES, FRAMES_PER_SECOND, HOP_SAMPLES, compute_power_spectra
from voxsieve_engine.features.speech import STEPS_PER_BLOCK, VAD_BLOCK_FRAMES
from voxsieve_engine.features.vad_features import compute_vad_features
from voxsieve_engine.formats.manifest import ManifestRow
from voxsieve_engine.training.augmentation import DISTORTIONS, apply_channel

SPEECH, UNLABELLED, NON_SPEECH = 1, 0, -1  # A block's label. Pauses and transitions are excluded from the loss.

_CLIP_BLOCKS = 60
_BLOCK_SAMPLES = VAD_BLOCK_FRAMES * RATE // FRAMES_PER_SECOND
_CLIP_SAMPLES = _CLIP_BLOCKS * _BLOCK_SAMPLES
_RECORDINGS_PER_SPEAKER = 2


class NonSpeechGenerator:
    """Draws clips without speech. Music is slow to synthesise, so its parts are made once and remixed."""

    def __init__(self, rng: Generator, clip_count: int) -> None:
        self._rng = rng
        self._parts = [music.generate_melody(rng, _CLIP_SAMPLES) for _ in range(max(clip_count // 6, 1))]
        self._parts += [sounds.generate_sweep(rng, _CLIP_SAMPLES) for _ in range(clip_count // 100)]
        self._kits = [music.generate_drums(rng, _CLIP_SAMPLES) for _ in range(max(clip_count // 20, 1))]

    def draw_sound(self) -> Array:
        match self._rng.choice(["music", "drums", "tones", "noises", "sweep"], p=[0.62, 0.08, 0.1, 0.14, 0.06]):
            case "music":
                return self.draw_music()
            case "drums":
                return self._draw_variation(self._kits)
            case "tones":
                return sounds.generate_tones(self._rng, _CLIP_SAMPLES)
            case "noises":
                return sounds.generate_noises(self._rng, _CLIP_SAMPLES)
            case _:
                return sounds.generate_sweep(self._rng, _CLIP_SAMPLES)

    def draw_music(self) -> Array:
        parts = [self._draw_variation(self._parts) for _ in range(draw_choice(self._rng, [1, 1, 2, 2, 3, 4]))]
        return music.mix_tracks(self._rng, parts, self._draw_variation(self._kits))

    def _draw_variation(self, pool: list[Array]) -> Array:
        """One of the pool, at another speed and from another starting point."""
        sound = soxr.resample(draw_choice(self._rng, pool), RATE, RATE * draw_log_uniform(self._rng, 0.8, 1.2), "QQ")
        return np.resize(np.roll(sound, self._rng.integers(_CLIP_SAMPLES)), _CLIP_SAMPLES)


def load_voices(rng: Generator, rows: list[ManifestRow]) -> list[Array]:
    """A few recordings of each speaker, so that those with many do not dominate."""
    by_speaker = defaultdict(list)
    for row in rows:
        by_speaker[row.speaker].append(row.audio)
    return [
        soxr.resample(decode_whole(recordings[index])[:, 0], ENGINE_RATE, RATE)
        for recordings in by_speaker.values()
        for index in rng.permutation(len(recordings))[:_RECORDINGS_PER_SPEAKER]
    ]


def build_training_set(rng: Generator, voices: list[Array], clip_count: int) -> tuple[Array, Array]:
    """Features of (clips, blocks, steps, features) and labels of (clips, blocks). Every second clip has speech."""
    non_speech = NonSpeechGenerator(rng, clip_count)
    all_features, all_labels = [], []
    for clip_index in range(clip_count):
        if clip_index % 2:
            sound, labels = non_speech.draw_sound(), np.full(_CLIP_BLOCKS, NON_SPEECH)
            noise_db = -rng.uniform(10, 70)
        else:
            sound, labels = _draw_speech_clip(rng, draw_choice(rng, voices), non_speech)
            noise_db = -(rng.uniform(2, 20) if draw_bool(rng, 0.3) else rng.uniform(25, 70))
        sound = _simulate_recording(rng, sound, noise_db)
        if draw_bool(rng, 0.3):  # A short file, beyond whose end the detector's input is silence.
            end = rng.integers(20, 45)
            sound[end * _BLOCK_SAMPLES :], labels[end:] = 0, UNLABELLED
        all_features.append(_compute_clip_features(sound))
        all_labels.append(labels)
    return np.array(all_features), np.array(all_labels, np.int8)


def _draw_speech_clip(rng: Generator, voice: Array, non_speech: NonSpeechGenerator) -> tuple[Array, Array]:
    """Speech alone, over music, or in turn with another sound."""
    sound = _draw_excerpt(rng, voice)
    labels = _label_speech(sound)
    setting = draw_choice(rng, ["alone", "alone", "over music", "in turn"])
    if setting == "over music":
        sound += non_speech.draw_music() * convert_db_to_gain(-rng.uniform(4, 24))
    elif setting == "in turn":
        transition_block = rng.integers(15, 45)
        replaced = (
            np.arange(_CLIP_BLOCKS) < transition_block
            if draw_bool(rng, 0.4)
            else np.arange(_CLIP_BLOCKS) >= transition_block
        )
        sound = np.where(
            replaced.repeat(_BLOCK_SAMPLES), non_speech.draw_sound() * draw_log_uniform(rng, 0.2, 2), sound
        )
        labels[replaced] = NON_SPEECH
        labels[transition_block - 1 : transition_block + 1] = UNLABELLED
    return sound, labels


def _draw_excerpt(rng: Generator, voice: Array) -> Array:
    voice = normalise_level(soxr.resample(voice, RATE, RATE * rng.uniform(0.88, 1.12), "LQ"))
    excerpt = _crop_randomly(rng, voice, _CLIP_SAMPLES)
    return (
        _draw_isolated_words(rng, excerpt)
        if draw_bool(rng, 0.15)
        else np.pad(excerpt, (0, _CLIP_SAMPLES - len(excerpt)))
    )


def _draw_isolated_words(rng: Generator, voice: Array) -> Array:
    """Loud pieces with gaps between, as when someone reads out digits."""
    sound, start = np.zeros(_CLIP_SAMPLES, "f"), 0
    while start < _CLIP_SAMPLES - RATE:
        length = int(rng.uniform(0.3, 0.7) * RATE)
        word = max((_crop_randomly(rng, voice, length) for _ in range(3)), key=np.std)
        sound[start : start + len(word)] = word * tukey(len(word), 0.3)
        start += length + int(rng.uniform(0.2, 0.7) * RATE)
    return sound


def _crop_randomly(rng: Generator, sound: Array, length: int) -> Array:
    start = rng.integers(max(len(sound) - length, 1))
    return sound[start : start + length]


def _label_speech(clean: Array) -> Array:
    """Speech is what lies within 25 dB of the loudest block and well above the background."""
    energy = np.square(clean).reshape(_CLIP_BLOCKS, -1).mean(axis=1)
    background = np.percentile(energy[energy > 0], 10) if energy.any() else 0
    return np.where(energy > max(energy.max() * 10**-2.5, 5 * background), SPEECH, UNLABELLED)


def _simulate_recording(rng: Generator, sound: Array, noise_db: float) -> Array:
    if draw_bool(rng, 0.3):
        sound = apply_reverb(rng, sound)
    if draw_bool(rng, 0.4):
        sound = _apply_training_channel(rng, sound)
    sound = sound + generate_coloured_noise(rng, _CLIP_SAMPLES) * convert_db_to_gain(noise_db)
    sound = normalise_level(apply_random_equaliser(rng, sound, rng.uniform(0, 6))) * draw_log_uniform(rng, 0.01, 0.2)
    return simulate_telephone(sound) if draw_bool(rng, 0.35) else sound


def _apply_training_channel(rng: Generator, sound: Array) -> Array:
    """One distortion from the model's augmentation. Babble is excluded, since it would add speech to other sounds."""
    name = draw_choice(rng, ["room", "music", "hum", "microphone", "clipping", "clipping", "codec"])
    severities = rng.uniform(0.3, 1) * np.array([distortion == name for distortion in DISTORTIONS])
    distorted = apply_channel(soxr.resample(sound.astype("f"), RATE, ENGINE_RATE), severities, rng, [])
    return normalise_level(np.resize(soxr.resample(distorted, ENGINE_RATE, RATE), _CLIP_SAMPLES))


def _compute_clip_features(sound: Array) -> Array:
    # The padding completes the last frames.
    samples = np.pad(soxr.resample(sound, RATE, ENGINE_RATE), (0, FRAME_SAMPLES - HOP_SAMPLES))
    features = compute_vad_features(compute_power_spectra(samples, "hamming"), _CLIP_BLOCKS * STEPS_PER_BLOCK)
    return features.T.reshape(_CLIP_BLOCKS, STEPS_PER_BLOCK, -1)
