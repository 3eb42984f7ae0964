"""Error rates on real speech, and each index's accuracy loss at its default settings."""

from pathlib import Path

import numpy as np

from benchmarks.speech import Split, build_parser, extract_split, write_wav_copy
from benchmarks.tables import print_table
from voxsieve_engine.evaluation.indexes import measure_index
from voxsieve_engine.evaluation.metrics import select_cross_session_trials
from voxsieve_engine.extraction.parallel import extract_batches
from voxsieve_engine.formats.manifest import read_manifest
from voxsieve_engine.formats.table import EmbeddingTable
from voxsieve_engine.index.catalog import INDEXES, KERNEL_INDEXES, compute_codes, make_index
from voxsieve_engine.index.core import SpeakerBatch
from voxsieve_engine.index.encoder_fitting import fit_encoder
from voxsieve_engine.models.catalog import open_model
from voxsieve_engine.models.model import Model
from voxsieve_engine.scoring.scorer import Scorer


class Trials:
    """`dev-trials.tsv`, as it is and through the telephone line. A rejected recording counts as an error."""

    def __init__(self, model: Model, speech: Path) -> None:
        manifests = [
            read_manifest(write_wav_copy(speech / "dev-trials.tsv", telephone=telephone)) for telephone in (False, True)
        ]
        self._tables = [
            EmbeddingTable.from_batches(
                model, extract_batches(model, [row.audio for row in rows], kernel=False, jobs=1)
            )
            for rows in manifests
        ]
        self._labels = np.array([(row.speaker, row.session) for row in manifests[0]]).T

    def compute_eers(self, scorer: Scorer) -> list[float]:
        """Wideband, telephone, and telephone queries against wideband enrolments."""
        wideband, narrowband = self._tables
        pairs = [(wideband, wideband), (narrowband, narrowband), (narrowband, wideband)]
        return [
            select_cross_session_trials(
                a.build_score_factors(scorer)[0] @ b.build_score_factors(scorer)[1].T, *self._labels
            ).eer
            for a, b in pairs
        ]


def measure_indexes(model: Model, enrolled: Split, queries: Split) -> dict[str, list[str]]:
    scorer = Scorer(model.backend, model.backend.scoring)
    names, voiceprints, counts = enrolled.group_by_speaker()
    speaker_ids = np.repeat(np.arange(len(names)), counts)
    encoder = fit_encoder(model, model.backend, (voiceprints, speaker_ids), len(names))[0]
    batch = SpeakerBatch(
        np.arange(len(names)), counts, voiceprints, compute_codes(voiceprints, model.backend, encoder, model.kernel)
    )
    rows = {}
    for name in INDEXES:
        if model.kernel or name not in KERNEL_INDEXES:
            index = make_index(name, scorer, encoder, model.kernel)
            index.put(batch)
            measurement = measure_index(index, names, queries.voiceprints, queries.speakers)
            rows[name] = [f"{measurement.top1:.1%}", f"{1 - 1 / measurement.speed_up:.0%}"]
    return rows


def main() -> None:
    arguments = build_parser(__doc__).parse_args()
    model = open_model(arguments.model)
    trials = Trials(model, arguments.speech)
    scorers = [
        Scorer(model.backend, scoring) for scoring in ("plda", "cosine") if model.backend.supports_scoring(scoring)
    ]
    rows = [[scorer.scoring, *(f"{eer:.2%}" for eer in trials.compute_eers(scorer))] for scorer in scorers]
    print_table("EER on dev-trials.tsv", ["scoring", "wideband", "telephone", "cross"], rows)

    dev = extract_split(model, arguments.speech / "dev-trials.tsv", kernel=True)
    others = [extract_split(model, arguments.speech / f"{split}.tsv", kernel=True) for split in ("accent", "crowd")]
    galleries = [dev[dev.first_session], Split.concatenate([dev[dev.first_session], *others])]
    small, large = (measure_indexes(model, gallery, dev[~dev.first_session]) for gallery in galleries)
    sizes = [len(set(gallery.speakers)) for gallery in galleries]
    header = ["index", *(f"{metric}, {size:,} speakers" for size in sizes for metric in ("rank 1", "pruned"))]
    print_table("Queries from other chapters than the enrolled one", header, ([n, *small[n], *large[n]] for n in small))


if __name__ == "__main__":
    main()
