"""WAV files to `campplus` voiceprints, beside sherpa-onnx on the same file. Each figure is for a whole command.

Needs the `benchmarks` extra. `--model` is the path of an ONNX file, instead of the pinned one.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.extraction import Dataset
from benchmarks.speech import build_parser, write_wav_copy
from benchmarks.tables import print_table
from benchmarks.timing import measure_command
from voxsieve_engine.common.arrays import Array, normalize_length
from voxsieve_engine.evaluation.metrics import select_cross_session_trials
from voxsieve_engine.formats.manifest import read_manifest
from voxsieve_engine.models.catalog import download_model

_SYSTEMS = ("sherpa-onnx", "int8", "float32")


def extract_embeddings(system: str, dataset: Dataset, model_path: object) -> tuple[float, Array]:
    """Also return the CPU seconds."""
    if system == "sherpa-onnx":
        path = dataset.manifest.with_suffix(".npy")
        cost = measure_command(sys.executable, "-m", "benchmarks.sherpa", model_path, dataset.scp, path)
        return cost.cpu, normalize_length(np.load(path))
    os.environ.update(VOXSIEVE_PROVIDER="CPU", VOXSIEVE_PRECISION=system)
    cost = dataset.measure_embed("--jobs", 1, "--model", model_path)
    return cost.cpu, np.load(dataset.manifest.with_suffix(".npz"))["embeddings"]


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument(
        "--systems", nargs="+", choices=_SYSTEMS, default=_SYSTEMS[:2], help="the first is the baseline"
    )
    parser.add_argument("--telephone", action="store_true", help="pass the speech through a simulated telephone line")
    parser.add_argument("--stride", type=int, default=1, help="use one file in this many, which makes the EER noisy")
    arguments = parser.parse_args()
    model_path = arguments.model or download_model("campplus")
    manifest = write_wav_copy(arguments.speech / "dev-trials.tsv", telephone=arguments.telephone)
    rows = read_manifest(manifest)[:: arguments.stride]
    labels = np.array([(row.speaker, row.session) for row in rows]).T
    with tempfile.TemporaryDirectory() as directory:
        dataset = Dataset(Path(directory), "trials", rows)
        results = {system: extract_embeddings(system, dataset, model_path) for system in arguments.systems}
    baseline_cpu, baseline = results[arguments.systems[0]]
    table = [
        [
            system,
            f"{dataset.seconds / cpu:.0f}",
            f"{baseline_cpu / cpu:.2f}×",
            f"{select_cross_session_trials(embeddings @ embeddings.T, *labels).eer:.2%}",
            *(f"{statistic(np.vecdot(embeddings, baseline)):.4f}" for statistic in (np.nanmean, np.nanmin)),
        ]
        for system, (cpu, embeddings) in results.items()
    ]
    header = ["system", "audio seconds per CPU second", "ratio", "EER", "mean cosine to the baseline", "lowest"]
    print_table(f"{dataset.seconds / 3600:.1f} h of dev-trials.tsv", header, table)


if __name__ == "__main__":
    main()
