"""Train the speech detector: python -m scripts.speech_detector TRAIN_MANIFEST.tsv --out FILE"""

import argparse
from pathlib import Path

import numpy as np

from scripts.speech_detector.clips import build_training_set, load_voices
from scripts.speech_detector.fitting import fit_detector
from voxsieve_engine.common.errors import AudioError, ManifestError
from voxsieve_engine.common.packing import pack
from voxsieve_engine.formats.manifest import read_manifest


def main() -> None:
    parser = argparse.ArgumentParser("python -m scripts.speech_detector", description="Train the detector.")
    parser.add_argument("manifest", type=Path, help="recordings of speech, with their speakers")
    parser.add_argument("--out", type=Path, required=True, help="where to write the detector")
    parser.add_argument("--clips", type=int, default=9600, help="how many 6 s clips to make")
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    rng = np.random.default_rng(arguments.seed)
    try:
        voices = load_voices(rng, read_manifest(arguments.manifest))
    except (AudioError, ManifestError) as error:
        parser.error(str(error))
    print(f"Making {arguments.clips} clips from {len(voices)} recordings", flush=True)
    features, labels = build_training_set(rng, voices, arguments.clips)
    arguments.out.write_bytes(pack(fit_detector(rng, features, labels, arguments.epochs)))


if __name__ == "__main__":
    main()
