"""Synthetic sounds that are neither speech nor music."""

import numpy as np
from numpy.random import Generator
from scipy import signal

from scripts.speech_detector.signals import (
    RATE,
    apply_random_equaliser,
    build_time_axis,
    compute_resonance_gain,
    draw_bool,
    draw_choice,
    draw_log_uniform,
    draw_ramp_wave,
    draw_random_curve,
    generate_coloured_noise,
    integrate_phase,
    normalise_level,
)
from voxsieve_engine.common.arrays import Array

_KEYPAD_ROWS, _KEYPAD_COLUMNS = (697, 770, 852, 941), (1209, 1336, 1477, 1633)


def generate_tones(rng: Generator, length: int) -> Array:
    """Keypad digits, beeps of changing or fixed pitch, sirens and sweeps."""
    tone_type = draw_choice(rng, ["keypad", "melody", "fixed", "siren"])
    hertz = np.full((2, length), [[draw_log_uniform(rng, 100, 2500)], [draw_log_uniform(rng, 300, 2500)]])
    gate = np.zeros(length)
    for beep in _draw_beep_spans(rng, length):
        gate[beep] = 1
        if tone_type == "keypad":
            hertz[:, beep] = [[draw_choice(rng, _KEYPAD_ROWS)], [draw_choice(rng, _KEYPAD_COLUMNS)]]
        elif tone_type == "melody":
            hertz[:, beep] = draw_log_uniform(rng, 200, 2500)
    if tone_type == "siren":
        hertz[:] = _draw_siren_pitch(rng, length)
        if draw_bool(rng, 0.7):
            gate[:] = 1
    if tone_type == "keypad" or draw_bool(rng, 0.4):
        return normalise_level(np.sin(integrate_phase(hertz)).sum(axis=0) * gate)
    return normalise_level(_generate_buzz(rng, hertz[0]) * gate)


def generate_noises(rng: Generator, length: int) -> Array:
    """Steady, pulsed and modulated noise, of one or several colours."""
    total = np.zeros(length, "f")
    for _ in range(draw_choice(rng, [1, 1, 2, 3])):
        noise = apply_random_equaliser(rng, generate_coloured_noise(rng, length), draw_choice(rng, [0, 6, 15]))
        total += normalise_level(normalise_level(noise) * _draw_noise_envelope(rng, length))
    return normalise_level(total)


def generate_sweep(rng: Generator, length: int) -> Array:
    """Noise or a drone through a moving filter: wind, risers and phasers."""
    if draw_bool(rng, 0.7):
        source = generate_coloured_noise(rng, length)
    else:
        source = signal.sawtooth(2 * np.pi * draw_log_uniform(rng, 40, 300) * build_time_axis(length))
    hertz, times, spectra = signal.stft(source.astype("f"), RATE, nperseg=256)
    speed = draw_log_uniform(rng, 0.2, 4)
    if draw_bool(rng, 0.6):
        modulation = draw_ramp_wave(rng, speed * times)
    else:
        modulation = np.interp(times, build_time_axis(length), draw_random_curve(rng, length, 2 * speed))
    relative = hertz[:, None] / (draw_log_uniform(rng, 400, 2000) * np.exp(rng.uniform(0.3, 1.5) * modulation))
    if draw_bool(rng, 0.7):
        gains = compute_resonance_gain(relative, draw_log_uniform(rng, 1, 15))
    else:
        gains = 1.1 + np.cos(relative * draw_log_uniform(rng, 3, 30))
    _, sound = signal.istft(spectra * gains.astype("f"), RATE, nperseg=256)
    envelope = np.exp(rng.uniform(0, 2) * draw_random_curve(rng, length, draw_log_uniform(rng, 0.5, 6)))
    return normalise_level(sound[:length] * envelope)


def _draw_beep_spans(rng: Generator, length: int) -> list[slice]:
    on = draw_log_uniform(rng, 0.04, 0.7) * RATE
    off = on * draw_log_uniform(rng, 0.2, 3)
    jitter = draw_choice(rng, [0, 0.7])
    beeps, start = [], 0
    while start < length:
        stop = start + int(on * (1 + rng.uniform(-jitter, jitter)))
        beeps.append(slice(start, stop))
        start = stop + int(off * (1 + rng.uniform(-jitter, jitter)))
    return beeps


def _draw_siren_pitch(rng: Generator, length: int) -> Array:
    cycles = draw_log_uniform(rng, 0.1, 7) * build_time_axis(length)
    modulation = np.sin(2 * np.pi * cycles) if draw_bool(rng, 0.5) else draw_ramp_wave(rng, cycles)
    return draw_log_uniform(rng, 150, 1500) * np.exp(rng.uniform(0.1, 0.8) * modulation)


def _generate_buzz(rng: Generator, hertz: Array) -> Array:
    """All harmonics or only the odd ones, less those that would alias."""
    harmonics = np.arange(1, draw_choice(rng, [2, 4, 16]), draw_choice(rng, [1, 2]), dtype="f")[:, None]
    return (np.sin(harmonics * integrate_phase(hertz)) / harmonics * (harmonics * hertz < 3950)).sum(axis=0)


def _draw_noise_envelope(rng: Generator, length: int) -> Array:
    speed = draw_log_uniform(rng, 0.5, 10)
    cycles = speed * build_time_axis(length)
    match draw_choice(rng, ["steady", "throbbing", "pulsed", "gusting", "crackling"]):
        case "throbbing":
            return 1 + rng.uniform(0.5, 1) * np.sin(2 * np.pi * cycles)
        case "pulsed":
            return cycles % 1 < rng.uniform(0.15, 0.8)
        case "gusting":
            return np.exp(rng.uniform(1, 5) * draw_random_curve(rng, length, 2 * speed))
        case "crackling":
            return draw_random_curve(rng, length, 2 * speed) > 0
        case _:
            return np.ones(length)
