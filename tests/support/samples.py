"""The demo's synthetic voices, and helpers for audio and results."""

import io
import json
from functools import cache

import numpy as np
import soundfile

from voxsieve.interfaces.cli.demo import SAMPLES
from voxsieve_engine.audio.decode import Audio, decode_whole
from voxsieve_engine.audio.resample import RATE

VOICES = ["cori", "john", "kristin", "norman"]
NONTARGET_PATH = SAMPLES / "strangers/1.opus"


def get_sample_path(voice, recording_number):
    return SAMPLES / voice / f"{recording_number}.opus"


@cache
def read_waveform(path):
    return decode_whole(Audio(path))[:, 0]


def encode_wav(samples, rate=RATE, subtype="PCM_16"):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate, subtype, format="WAV")
    return buffer.getvalue()


def make_silence(seconds):
    return np.zeros(round(seconds * RATE), np.float32)


def stack_channels(*channels):
    length = max(map(len, channels))
    return np.column_stack([np.pad(channel, (0, length - len(channel))) for channel in channels])


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def get_top_speaker(result):
    return result.matches[0].speaker if result.matches else None
