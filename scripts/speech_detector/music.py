"""Synthetic music. Timbres are random, so that the detector does not overfit to any."""

import numpy as np
from numpy.random import Generator

from scripts.speech_detector.signals import (
    RATE,
    apply_random_equaliser,
    build_time_axis,
    compute_resonance_gain,
    draw_bool,
    draw_choice,
    draw_log_uniform,
    generate_coloured_noise,
    integrate_phase,
    normalise_level,
)
from voxsieve_engine.common.arrays import Array

_CONTROL_STEP = 40  # Samples for which a partial keeps one amplitude, which saves most of the work.


class Instrument:
    """A random timbre: plucked or held, and perhaps with vibrato, slides, a filter sweep or FM."""

    def __init__(self, rng: Generator) -> None:
        harmonics = np.arange(1, draw_choice(rng, [2, 5, 12, 25, 45]))
        unevenness = np.exp(rng.normal(0, rng.uniform(0, 0.9), len(harmonics)))
        self.amplitudes = harmonics ** -rng.uniform(0.2, 1.8) * unevenness
        self.amplitudes[1::2] *= draw_choice(rng, [1, 1, 0.1])  # Weak even harmonics, as in a clarinet.
        stiffness = draw_choice(rng, [0, 0, 0, 4e-4, 0.03])  # Stretches the partials of pianos and bells.
        self.partials = (harmonics * np.sqrt(1 + stiffness * harmonics**2)).astype("f")

        self.attack = draw_log_uniform(rng, 0.002, 0.15)
        self.decay = draw_log_uniform(rng, 0.05, 5)
        self.release = draw_log_uniform(rng, 0.01, 0.15)
        self.vibrato_depth = draw_log_uniform(rng, 0.003, 0.03) if draw_bool(rng, 1 / 3) else 0
        self.vibrato_hertz = rng.uniform(4, 8)
        self.slide_seconds = draw_log_uniform(rng, 0.01, 0.09) if draw_bool(rng, 0.2) else 0
        self.cutoff_hertz = draw_log_uniform(rng, 400, 3000)
        self.sweep_depth = rng.uniform(-1.5, 2.5) if draw_bool(rng, 1 / 3) else 0
        self.sweep_seconds = draw_log_uniform(rng, 0.04, 0.5)
        self.sweep_sharpness = rng.uniform(1, 6)
        self.fm_depth = rng.uniform(0.5, 4) if draw_bool(rng, 0.2) else 0
        self.detuning = draw_log_uniform(rng, 0.002, 0.015) if draw_bool(rng, 0.25) else 0

    def render_note(self, hertz: float, previous_hertz: float, held_seconds: float) -> Array:
        duration = min(held_seconds + 3 * self.release, 4 * self.decay, 3)
        steps = int(duration * RATE) // _CONTROL_STEP + 1
        time = build_time_axis(steps * _CONTROL_STEP).astype("f")
        unaliased = self.partials * hertz < 3900
        partials = self.partials[unaliased, None]

        phase = self._compute_phase(time, hertz, previous_hertz)
        waves = np.sin(partials * phase)
        if self.detuning:
            waves += np.sin(partials * (1 + self.detuning) * phase + 1)
        amplitudes = self.amplitudes[unaliased, None] * self._compute_filter_gains(
            time[::_CONTROL_STEP], partials * hertz
        )
        waves = waves.reshape(len(partials), steps, _CONTROL_STEP)
        sound = np.einsum("ps,psn->sn", amplitudes.astype("f"), waves).ravel()

        fade = np.exp(-time / self.decay - np.maximum(time - held_seconds, 0) / self.release)
        return sound * np.minimum(time / self.attack, 1) * fade

    def _compute_phase(self, time: Array, hertz: float, previous_hertz: float) -> Array:
        pitch = hertz * (1 + self.vibrato_depth * np.sin(2 * np.pi * self.vibrato_hertz * time, dtype=float))
        if self.slide_seconds:
            pitch *= 1 + (previous_hertz / hertz - 1) * np.exp(-time / self.slide_seconds)
        phase = integrate_phase(pitch)
        return phase + self.fm_depth * np.exp(-time / self.decay) * np.sin(2 * phase)

    def _compute_filter_gains(self, time: Array, hertz: Array) -> Array:
        """(partials, times) gains. Without a sweep, high partials decay first."""
        relative = hertz / (self.cutoff_hertz * np.exp(self.sweep_depth * np.exp(-time / self.sweep_seconds)))
        if self.sweep_depth:
            return compute_resonance_gain(relative, self.sweep_sharpness)
        return np.exp(-time * relative / self.decay)


def generate_melody(rng: Generator, length: int) -> Array:
    """One instrument playing random notes or chords from a random scale."""
    instrument = Instrument(rng)
    root = previous = draw_log_uniform(rng, 45, 700)
    scale = root * 2 ** (rng.choice(19, rng.integers(2, 9)) / 12)
    beat, legato = draw_log_uniform(rng, 0.09, 0.7), draw_log_uniform(rng, 0.3, 2.5)
    chord_size, rest_probability = draw_choice(rng, [1, 1, 1, 2, 3]), rng.uniform(0, 0.6)
    track, start = np.zeros(length, "f"), 0
    while start < length:
        duration = beat * draw_choice(rng, [1, 1, 1, 2, 2, 3, 4])
        if start == 0 or not draw_bool(rng, rest_probability):
            for hertz in rng.choice(scale, chord_size).tolist():
                _add_sound(rng, track, start, instrument.render_note(hertz, previous, duration * legato))
                previous = hertz
        start += int(duration * RATE)
    track = normalise_level(track)
    return normalise_level(np.tanh(3 * track)) if draw_bool(rng, 0.12) else track  # Overdrive.


def generate_drums(rng: Generator, length: int) -> Array:
    """A drum kit. With short hits or off the beat, it is typing, knocks and clicks."""
    beat = draw_log_uniform(rng, 0.07, 0.3) * RATE
    off_beat, short = draw_bool(rng, 0.3), draw_bool(rng, 0.25)
    track = np.zeros(length, "f")
    for _ in range(rng.integers(1, 6)):
        hit = _generate_drum_hit(rng, draw_log_uniform(rng, 0.001, 0.02) if short else draw_log_uniform(rng, 0.01, 0.2))
        hit_probability = rng.uniform(0.1, 0.7)
        for position in range(int(length / beat)):
            if position == 0 or draw_bool(rng, hit_probability):
                _add_sound(rng, track, int((position + off_beat * rng.random()) * beat), hit)
    return normalise_level(track)


def mix_tracks(rng: Generator, parts: list[Array], kit: Array) -> Array:
    """The parts together, perhaps with drums, an echo or tremolo."""
    track = np.sum([normalise_level(part) * draw_log_uniform(rng, 0.25, 1) for part in parts], axis=0)
    if draw_bool(rng, 0.5):
        track += kit * draw_log_uniform(rng, 0.2, 2)
    if draw_bool(rng, 0.25):
        track += rng.uniform(0.2, 0.6) * np.roll(track, int(rng.uniform(0.1, 0.5) * RATE))
    if draw_bool(rng, 0.15):
        track *= 1 + rng.uniform(0.3, 1) * np.sin(2 * np.pi * rng.uniform(1.5, 8) * build_time_axis(len(track)))
    return normalise_level(track)


def _generate_drum_hit(rng: Generator, decay: float) -> Array:
    time = build_time_axis(int(5 * decay * RATE) + 16)
    bend = rng.uniform(-0.3, 3) if draw_bool(rng, 0.5) else 0
    phase = integrate_phase(
        draw_log_uniform(rng, 50, 900) * (1 + bend * np.exp(-time / draw_log_uniform(rng, 0.005, 0.1)))
    )
    tone = sum(np.sin(phase * mode) / mode for mode in [1, *rng.uniform(1.3, 5, rng.integers(4))])
    rattle = normalise_level(apply_random_equaliser(rng, generate_coloured_noise(rng, len(time)), 10))
    hit = (rattle + tone * draw_choice(rng, [0, 1, 5, 20])) * np.exp(-time / decay)
    return hit * draw_log_uniform(rng, 0.2, 1) / np.abs(hit).max()


def _add_sound(rng: Generator, track: Array, start: int, sound: Array) -> None:
    """Add as much of a sound as fits, at a random strength."""
    target = track[start : start + len(sound)]
    target += sound[: len(target)] * rng.uniform(0.4, 1)
