"""Simulated rooms, microphones and codecs for evaluation. Training uses other, randomly drawn ones.

The codecs need `ffmpeg`, and `sox` with AMR support (Debian: libsox-fmt-all).
"""

import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
from numpy.random import Generator
from scipy import signal

from benchmarks.speech import CACHE, hash_file
from voxsieve_engine.audio.decode import decode_whole
from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.atomic import write_atomic
from voxsieve_engine.formats.manifest import read_manifest

CHANNELS = ("room", "hum", "noise", "babble", "music", "microphone", "clipping", "mp3", "amr")

_BACKGROUND_SAMPLES = 30 * RATE
_FFMPEG_RAW = f"-f f32le -ar {RATE} -ac 1"
_SOX_RAW = f"-t f32 -r {RATE} -c 1"
_CODEC_COMMANDS = {
    "mp3": [f"ffmpeg -v error {_FFMPEG_RAW} -i - -b:a 8k -f mp3 -", f"ffmpeg -v error -i - {_FFMPEG_RAW} -"],
    "amr": [f"sox -V1 {_SOX_RAW} - -r 8000 -C 0 -t amr-nb -", f"sox -V1 -t amr-nb - {_SOX_RAW} -"],
}


def write_channel_copy(manifest: Path, channel: str) -> Path:
    """Return the manifest of a cached copy of `manifest` in which all recordings pass through `channel`."""
    directory = CACHE / f"{manifest.stem}-{hash_file(manifest)}-{channel}"
    if not (copy := directory / "manifest.tsv").exists():
        directory.mkdir(parents=True, exist_ok=True)
        distort, lines = _build_distortion(channel, manifest.parent), ["path\tspeaker\tsession\n"]
        for index, row in enumerate(read_manifest(manifest)):
            samples = distort(decode_whole(row.audio)[:, 0])
            soundfile.write(directory / f"{index}.flac", 0.7 * samples / np.abs(samples).max(), RATE)
            lines.append(f"{index}.flac\t{row.speaker}\t{row.session}\n")
        write_atomic(copy, "".join(lines).encode())
    return copy


def _build_distortion(channel: str, speech_directory: Path) -> Callable[[Array], Array]:
    rng, time = np.random.default_rng(0), np.arange(RATE) / RATE
    match channel:
        case "room":  # RT60 of 1 s.
            response = np.append(1, (0.05 * np.random.default_rng(0).standard_normal(RATE) * 10 ** (-3 * time))[1:])
            return lambda samples: signal.fftconvolve(samples, response)[: len(samples)]
        case "hum":
            hum = sum(np.sin(2 * np.pi * 50 * harmonic * time) / harmonic for harmonic in range(1, 12))
            return lambda samples: _mix_background(samples, hum, 20, rng)
        case "noise":
            return lambda samples: _mix_background(samples, _generate_pink_noise(rng), 5, rng)
        case "babble":
            voices = [decode_whole(row.audio)[:, 0] for row in read_manifest(speech_directory / "train.tsv")[::97][:8]]
            babble = sum(np.resize(voice / voice.std(), _BACKGROUND_SAMPLES) for voice in voices)
            return lambda samples: _mix_background(samples, babble, 10, rng)
        case "music":
            music = _generate_chords(time[: RATE // 2])
            return lambda samples: _mix_background(samples, music, 10, rng)
        case "microphone":
            return _filter_as_microphone
        case "clipping":
            return lambda samples: samples.clip(-0.5 * samples.std(), 0.5 * samples.std())
    return lambda samples: _run_codec(samples, _CODEC_COMMANDS[channel])


def _mix_background(samples: Array, background: Array, snr_db: float, rng: Generator) -> Array:
    background = np.resize(np.roll(background, rng.integers(len(background))), len(samples))
    return samples + background * samples.std() / background.std() * 10 ** (-snr_db / 20)


def _generate_pink_noise(rng: Generator) -> Array:
    spectrum = np.fft.rfft(rng.standard_normal(_BACKGROUND_SAMPLES))
    return np.fft.irfft(spectrum / np.sqrt(np.fft.rfftfreq(_BACKGROUND_SAMPLES, 1 / RATE).clip(min=50)))


def _generate_chords(time: Array) -> Array:
    chords = 220 * 2 ** (np.random.default_rng(0).choice([0, 2, 4, 7, 9, 12, 14], (60, 3)) / 12)
    harmonics = np.arange(1, 5)[:, None]
    notes = np.sin(2 * np.pi * chords[:, :, None, None] * harmonics * time) / harmonics
    return (np.exp(-3 * time) * notes.sum(axis=(1, 2))).ravel()


def _filter_as_microphone(samples: Array) -> Array:
    samples = signal.sosfilt(signal.butter(2, [400, 5000], "bandpass", fs=RATE, output="sos"), samples)
    return samples + 4 * signal.lfilter(*signal.iirpeak(2500, 4, RATE), samples)


def _run_codec(samples: Array, commands: list[str]) -> Array:
    data = samples.astype(np.float32).tobytes()
    for command in commands:
        data = subprocess.run(command.split(), input=data, capture_output=True, check=True).stdout
    return np.frombuffer(data, np.float32)
