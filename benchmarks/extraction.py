"""Audio files to voiceprints, beside Kaldi. Each figure is for a whole command, start-up and model loading included."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.speech import CACHE, build_parser, write_wav_copy
from benchmarks.tables import print_table
from benchmarks.timing import VOXSIEVE, Cost, measure_command
from voxsieve_engine.audio.decode import Audio
from voxsieve_engine.common.arrays import iter_blocks
from voxsieve_engine.formats.manifest import ManifestRow, read_manifest

KALDI = Path(__file__).with_name("kaldi")
# By default, and in its recipes, `ivector-extract` also computes an objective function that it only logs.
_KALDI_FLAGS = ((), ("--compute-objf-change=false",))
_FILES_PER_PROCESS = 32
# Speed does not depend on how well a model is trained, so both of the large ones are trained briefly.
_LARGE_RECIPE = """
gaussians = 2048
rank = 600
frame_weight = 1
kernel = {wanted = false}
augment = false
telephone = false
speeds = [1.0]
ubm_iterations = 1
variability_iterations = 1
wideband = {low = 20, high = 7600, bands = 30, cepstra = 24, deltas = 24, accelerations = 24, mean_removal = 1}
"""


class Dataset:
    """The same recordings, listed for each system."""

    def __init__(self, directory: Path, name: str, rows: Sequence[ManifestRow]) -> None:
        self.manifest, self.scp = directory / f"{name}.tsv", directory / f"{name}.scp"
        self.manifest.write_text(
            "path\tspeaker\tsession\n" + "".join(f"{row.audio.data!s}\t{row.speaker}\t{row.session}\n" for row in rows)
        )
        self.scp.write_text("".join(f"{index:07} {row.audio.data!s}\n" for index, row in enumerate(rows)))
        self.paths = [Path(str(row.audio.data)) for row in rows]

    @cached_property
    def seconds(self) -> float:
        return sum(soundfile.info(path).duration for path in self.paths)

    def measure_embed(self, *flags: object) -> Cost:
        return measure_command(*VOXSIEVE, "embed", self.manifest, "--out", self.manifest.with_suffix(".npz"), *flags)

    def measure_decoding(self) -> float:
        """FFmpeg's CPU seconds, in few processes. Kaldi's recipes start one for each file, which is slower."""
        with tempfile.TemporaryDirectory() as directory:
            pairs = [(path, Path(directory, f"{index}.wav")) for index, path in enumerate(self.paths)]
            return convert_files(pairs)


def convert_files(pairs: Sequence[tuple[Path, Path]], *output_flags: object) -> float:
    """Convert each (input, output) to 16 kHz, and return FFmpeg's CPU seconds."""
    cpu_seconds = 0.0
    for block in iter_blocks(len(pairs), _FILES_PER_PROCESS):
        inputs, outputs = list[object](), list[object]()
        for index, (input_path, output_path) in enumerate(pairs[block]):
            inputs += ["-i", input_path]
            outputs += ["-map", f"{index}:a", "-ar", 16000, *output_flags, output_path]
        cpu_seconds += measure_command("ffmpeg", "-y", "-loglevel", "error", *inputs, *outputs).cpu
    return cpu_seconds


def write_mp3_copies(rows: Sequence[ManifestRow]) -> list[ManifestRow]:
    """Cached beside the WAV files of `rows`, at 32 kbit/s."""
    pairs = [(path := Path(str(row.audio.data)), path.with_suffix(".mp3")) for row in rows]
    convert_files([(source, copy) for source, copy in pairs if not copy.exists()], "-b:a", "32k")
    return [replace(row, audio=Audio(copy)) for row, (_, copy) in zip(rows, pairs, strict=True)]


def compare_with_kaldi(datasets: dict[str, Dataset], kaldi: Path, model: object, rounds: int) -> None:
    """Kaldi reads only the dataset "WAV". For each other one, it also pays for FFmpeg's decoding."""
    kaldi_timings, codec_timings = [], []
    for _ in range(rounds):
        kaldi_timings.append(
            [measure_command(KALDI, "extract", kaldi, datasets["WAV"].scp, *flags).cpu for flags in _KALDI_FLAGS]
        )
        codec_timings.append(
            [
                (
                    0 if codec == "WAV" else dataset.measure_decoding(),
                    dataset.measure_embed("--jobs", 1, "--model", model).cpu,
                )
                for codec, dataset in datasets.items()
            ]
        )
    seconds, rows = datasets["WAV"].seconds, []
    for codec, (decoding_cpu, voxsieve_cpu) in zip(datasets, np.min(codec_timings, axis=0), strict=True):
        rows.append([codec, f"{seconds / voxsieve_cpu:,.0f}"])
        for kaldi_cpu in np.min(kaldi_timings, axis=0) + decoding_cpu:
            rows[-1] += [f"{seconds / kaldi_cpu:,.0f}", f"{kaldi_cpu / voxsieve_cpu:.1f}×"]
    header = ["format", "Voxsieve", "Kaldi", "ratio", "Kaldi without its objective", "ratio"]
    print_table(f"Audio seconds per CPU second, for {seconds / 3600:.1f} h, against {kaldi.name}", header, rows)


def compare_training(directory: Path, speech: Path) -> None:
    train = Dataset(directory, "train", read_manifest(write_wav_copy(speech / "train.tsv")))
    kaldi_cost = measure_command(KALDI, "train", CACHE / "kaldi-512", train.scp, 512, 200, 20, 5)
    voxsieve_cost = measure_command(
        *VOXSIEVE, "train", train.manifest, "--recipe", "classic", "--out", CACHE / "classic.vxm", "--jobs", 1
    )
    row = [f"{kaldi_cost.cpu:.0f}", f"{voxsieve_cost.cpu:.0f}", f"{kaldi_cost.cpu / voxsieve_cost.cpu:.1f}×"]
    print_table("CPU seconds to train 512 × 200", ["Kaldi", "Voxsieve", "ratio"], [row])


def train_large_models(directory: Path, speech: Path) -> tuple[Path, Path]:
    """Return the paths of Kaldi's and of Voxsieve's."""
    subset = Dataset(directory, "few", read_manifest(write_wav_copy(speech / "dev.tsv"))[::5])
    kaldi, model_path, recipe = CACHE / "kaldi-2048", CACHE / "large.vxm", directory / "large.toml"
    recipe.write_text(_LARGE_RECIPE)
    if not (kaldi / "trained").exists():
        measure_command(KALDI, "train", kaldi, subset.scp, 2048, 600, 4, 0)
    if not model_path.exists():
        measure_command(*VOXSIEVE, "train", subset.manifest, "--recipe", recipe, "--out", model_path, "--jobs", 1)
    return kaldi, model_path


def measure_scaling(directory: Path, speech: Path, rounds: int) -> None:
    dataset = Dataset(directory, "long", 4 * read_manifest(write_wav_copy(speech / "dev.tsv")))
    one_core_seconds, two_core_seconds = np.min(
        [[dataset.measure_embed("--jobs", jobs).wall for jobs in (1, 2)] for _ in range(rounds)], axis=0
    )
    print(
        f"{dataset.seconds / 3600:.0f} h take {one_core_seconds:.1f} s on one core "
        f"and {two_core_seconds:.1f} s on two: {one_core_seconds / two_core_seconds:.2f}×"
    )


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--split", default="dev-trials", help="the manifest's name; `dev` has 3.7 h")
    parser.add_argument("--codecs", action="store_true", help="also compare on Opus and MP3, which needs ffmpeg")
    parser.add_argument("--rounds", type=int, default=3, help="the systems alternate, and each keeps its minimum")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--large", action="store_true", help="compare at 2,048 × 600, which needs 8 GB")
    mode.add_argument("--training", action="store_true", help="time training instead, at 512 × 200")
    mode.add_argument("--scaling", action="store_true", help="time 15 hours on one core and on two instead")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory, speech = Path(name), arguments.speech
        if arguments.scaling:
            measure_scaling(directory, speech, arguments.rounds)
            return
        kaldi, model = CACHE / "kaldi-512", arguments.model or "default"
        if arguments.large:
            kaldi, model = train_large_models(directory, speech)
        elif arguments.training or not (kaldi / "trained").exists():
            compare_training(directory, speech)
        if not arguments.training:
            manifest = speech / f"{arguments.split}.tsv"
            rows = {"WAV": read_manifest(write_wav_copy(manifest))}
            if arguments.codecs:
                rows |= {"Opus": read_manifest(manifest), "MP3": write_mp3_copies(rows["WAV"])}
            datasets = {codec: Dataset(directory, codec, codec_rows) for codec, codec_rows in rows.items()}
            compare_with_kaldi(datasets, kaldi, model, arguments.rounds)


if __name__ == "__main__":
    main()
