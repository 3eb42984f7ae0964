"""Synthesise the demo's samples with Piper. Needs `pip install piper-tts`, and downloads the voices."""

from pathlib import Path

import av
import numpy as np
import soxr
from huggingface_hub import hf_hub_download
from piper import PiperVoice

SAMPLES = Path(__file__).parent.parent / "streams/voxsieve/samples"
RATE = 16_000

# Directory name: (voice, which of the passages it reads). No two recordings of one voice share words.
VOICES = {
    "cori": ("en_GB-cori-high", [0, 1, 2]),
    "john": ("en_US-john-medium", [3, 4, 5]),
    "kristin": ("en_US-kristin-medium", [1, 3, 0]),
    "norman": ("en_US-norman-medium", [2, 5, 4]),
    "strangers": ("en_US-ljspeech-medium", [2]),
}
PASSAGES = [
    "The ferry was late again this morning, so I walked along the harbour wall and watched the gulls argue "
    "over a crust of bread. By nine the fog had lifted, and you could see the far shore.",
    "Please move my appointment to Thursday afternoon, if there is any room. I have to collect a parcel from "
    "the station first, and the buses have been rather unreliable since the bridge closed.",
    "We planted beans, onions and a single pumpkin behind the shed. The slugs had most of the beans by June, "
    "but the pumpkin grew so large that it pushed the fence over.",
    "I am calling about the order that I placed last week. The box arrived with a dent in one corner, and two "
    "of the six glasses were cracked. Could you send replacements to the same address?",
    "Turn left at the old mill and follow the river for about three miles. When the path begins to climb, look "
    "for a yellow gate. The cottage is just beyond the orchard.",
    "My grandfather repaired clocks for forty years, and never owned a watch. He said that he could judge the "
    "hour by his appetite, and he was usually right within a few minutes.",
]


def load_voice(name: str) -> PiperVoice:
    locale, voice, quality = name.split("-")
    stem = f"en/{locale}/{voice}/{quality}/{name}.onnx"
    return PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", file) for file in (stem, f"{stem}.json")))


def write_opus(path: Path, samples: np.ndarray) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("libopus", RATE, layout="mono", bit_rate=22_000)
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = RATE
        container.mux([*stream.encode(frame), *stream.encode(None)])


if __name__ == "__main__":
    for directory, (name, passages) in VOICES.items():
        piper = load_voice(name)
        (SAMPLES / directory).mkdir(parents=True, exist_ok=True)
        for index, passage in enumerate(passages, 1):
            speech = np.concatenate([chunk.audio_float_array for chunk in piper.synthesize(PASSAGES[passage])])
            write_opus(
                SAMPLES / directory / f"{index}.opus",
                0.7 * soxr.resample(speech, piper.config.sample_rate, RATE),
            )
