"""Adapts a model trained on wideband speech alone to telephone audio of other speakers, without their labels."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

from benchmarks.accuracy import Trials
from benchmarks.speech import CACHE, build_parser, extract_split
from benchmarks.tables import print_table
from benchmarks.timing import VOXSIEVE
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.formats.manifest import read_manifest
from voxsieve_engine.models.catalog import open_model
from voxsieve_engine.models.model import Model
from voxsieve_engine.scoring.scorer import Scorer
from voxsieve_engine.training.adaptation import adapt_backend

_RECORDINGS_PER_SPEAKER = 6


def load_or_train_model(speech: Path, recipe: str) -> Model:
    """Training takes a few minutes, so the result is cached."""
    CACHE.mkdir(parents=True, exist_ok=True)
    if not (path := CACHE / f"{recipe}.vxm").exists():
        command = [*VOXSIEVE, "train", speech / "train.tsv", "--recipe", recipe, "--out", path]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return open_model(path)


def extract_telephone_voiceprints(model: Model, speech: Path) -> Voiceprints:
    """A few recordings of each training speaker, through the simulated telephone line."""
    counts: Counter[str] = Counter()
    lines = ["path\tspeaker\n"]
    for row in read_manifest(speech / "train.tsv"):
        counts[row.speaker] += 1
        if counts[row.speaker] <= _RECORDINGS_PER_SPEAKER:
            lines.append(f"{(speech / row.source).resolve()}\tunknown\n")
    (manifest := CACHE / "adaptation.tsv").write_text("".join(lines))
    return extract_split(model, manifest, telephone=True).voiceprints


def main() -> None:
    arguments = build_parser(__doc__).parse_args()
    rows = []
    for recipe in [None] if arguments.model else ["wideband", "classic"]:
        model = load_or_train_model(arguments.speech, recipe) if recipe else open_model(arguments.model)
        trials, unlabelled = Trials(model, arguments.speech), extract_telephone_voiceprints(model, arguments.speech)
        backends = {
            "none": model.backend,
            "coral": adapt_backend(model, model.backend, unlabelled, "coral"),
            "wcc": adapt_backend(model, model.backend, unlabelled, "wcc"),
        }
        eers = {method: trials.compute_eers(Scorer(backend, backend.scoring)) for method, backend in backends.items()}
        for method, method_eers in eers.items():
            rows.append(
                [
                    model.name,
                    method,
                    *(f"{eer:.2%}" for eer in method_eers),
                    f"{1 - method_eers[1] / eers['none'][1]:.0%}",
                ]
            )
    header = ["model", "adaptation", "wideband", "telephone", "cross", "telephone errors cut"]
    print_table(f"EER on dev-trials.tsv, adapting to {len(unlabelled):,} recordings", header, rows)


if __name__ == "__main__":
    main()
