"""Time and memory of `migrate`, against enrolling the same files, for collections of several sizes."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.tables import print_table
from benchmarks.timing import VOXSIEVE, measure_command
from voxsieve import Voxsieve
from voxsieve.interfaces.cli.demo import SAMPLES
from voxsieve_engine.audio.decode import Audio, decode_whole
from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.models.catalog import open_model

CLIP_SECONDS = 3


def write_clips(directory: Path, count: int) -> Path:
    """Cut `count` clips from the synthetic samples, one for each simulated speaker. Return their manifest."""
    speech = np.concatenate([decode_whole(Audio(path))[:, 0] for path in sorted(SAMPLES.rglob("*.opus"))])
    starts = np.random.default_rng(0).choice(len(speech) - CLIP_SECONDS * RATE, count, replace=False)
    for index, start in enumerate(starts):
        (speech[start : start + CLIP_SECONDS * RATE] * 32767).astype("<i2").tofile(directory / f"{index}.sln16")
    manifest = directory / "clips.tsv"
    manifest.write_text("path\tspeaker\n" + "".join(f"{index}.sln16\tspeaker-{index}\n" for index in range(count)))
    return manifest


def measure_migration(directory: Path, count: int) -> list[object]:
    manifest, old_model, model = write_clips(directory, count), directory / "old.vxm", open_model(None)
    old_model.write_bytes(replace(model, kernel=None).to_bytes())  # The same extractor, under another fingerprint.
    flags = ["--store", directory, "--jobs", 1, "--json"]
    enroll = [*VOXSIEVE, "enroll", "--manifest", manifest, "--no-check-lookalikes", *flags]
    enrolment = measure_command(*enroll, "--collection", "direct")
    measure_command(*enroll, "--model", old_model)
    migration = measure_command(*VOXSIEVE, "migrate", "--model", "default", *flags)
    with Voxsieve(directory, model="default") as gallery:  # This raises unless the collection was switched.
        speaker_count = gallery.collection.store.count_entries()
    return [f"{speaker_count:,}", *(f"{cost.cpu:.1f} s, {cost.megabytes:.0f} MB" for cost in (migration, enrolment))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 10_000])
    rows = []
    for size in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as name:
            rows.append(measure_migration(Path(name), size))
    print_table("CPU time and peak memory", ["speakers", "migrate", "enroll"], rows)


if __name__ == "__main__":
    main()
