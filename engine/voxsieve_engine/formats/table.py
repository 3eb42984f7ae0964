"""Voiceprints for a list of recordings, one voice each, and the files that `embed` and `score` write."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from voxsieve_engine.common import output_types
from voxsieve_engine.common.arrays import Array, iter_blocks
from voxsieve_engine.common.errors import AudioError, TooLittleSpeechError, VoxsieveError
from voxsieve_engine.common.outputs import open_output
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.extraction.batch import Extraction
from voxsieve_engine.formats.manifest import ManifestRow
from voxsieve_engine.models.model import Model
from voxsieve_engine.scoring.scorer import Scorer

MAX_SCORED_ROWS = 50_000  # 10 GB of scores.
_SCORE_BLOCK_ROWS = 512  # At most 102 MB.


def check_score_row_count(row_count: int) -> None:
    if row_count > MAX_SCORED_ROWS:
        raise VoxsieveError(f"all-pairs scores are limited to {MAX_SCORED_ROWS} recordings; enrol and search instead")


@dataclass(frozen=True)
class EmbeddingTable:
    model: str  # The fingerprint.
    voiceprints: Voiceprints  # Of the usable rows only.
    usable: Array  # A mask over all rows.
    errors: dict[int, AudioError]  # By the index of each unusable row.

    @classmethod
    def from_batches(
        cls, model: Model, batches: Iterable[list[Extraction]], on_progress: Callable[[int], object] = int
    ) -> EmbeddingTable:
        usable_rows: list[Voiceprints] = []
        errors: dict[int, AudioError] = {}
        for batch in batches:
            for extraction in batch:
                if error := extraction.single_speaker_error:
                    errors[len(usable_rows) + len(errors)] = error
                else:
                    usable_rows.append(extraction.voiceprints)
            on_progress(len(batch))
        usable = ~np.isin(np.arange(len(usable_rows) + len(errors)), list(errors))
        empty_batch = Voiceprints.from_embeddings(np.empty((0, model.dim), "f"), 0)
        return cls(model.fingerprint, Voiceprints.concatenate(usable_rows or [empty_batch]), usable, errors)

    @property
    def embeddings(self) -> Array:
        """One for every row, NaN where the recording was not usable."""
        return self._expand_to_all_rows(self.voiceprints.embeddings, np.nan)

    @property
    def has_unreadable_audio(self) -> bool:
        return any(not isinstance(error, TooLittleSpeechError) for error in self.errors.values())

    def score_all_pairs(self, scorer: Scorer, rows: Array | slice = slice(None)) -> Array:
        check_score_row_count(len(self.usable[rows]))
        queries, speakers = self.build_score_factors(scorer)
        return queries[rows] @ speakers[rows].T

    def save_scores(self, path: Path, scorer: Scorer, inputs: Iterable[str | Path] = ()) -> None:
        """Write `score_all_pairs` as an .npy file, with one block of rows in memory at a time."""
        check_score_row_count(row_count := len(self.usable))
        queries, speakers = self.build_score_factors(scorer)
        with open_output(path, output_types.SCORES, inputs) as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (row_count, row_count)}
            np.lib.format.write_array_header_1_0(file, header)
            for block in iter_blocks(row_count, _SCORE_BLOCK_ROWS):
                file.write((queries[block] @ speakers.T).astype("<f4", copy=False).data)

    def save(self, path: Path, rows: Sequence[ManifestRow], inputs: Iterable[str | Path] = ()) -> None:
        with open_output(path, output_types.EMBEDDINGS, inputs) as file:
            np.savez(
                file,
                model=self.model,  # First, since it identifies the type of a truncated file.
                embeddings=self.embeddings,
                paths=[row.source for row in rows],
                speakers=[row.speaker for row in rows],
                seconds=self._expand_to_all_rows(self.voiceprints.seconds, 0),
                narrowband=self._expand_to_all_rows(self.voiceprints.narrowband, False),
            )

    def build_score_factors(self, scorer: Scorer) -> tuple[Array, Array]:
        """Return (queries, speakers), whose inner products are the scores. Unusable rows are NaN."""
        queries = scorer.build_query_rows(self.voiceprints)
        speakers = scorer.build_speaker_rows(self.voiceprints, np.ones(len(self.voiceprints), int))
        return self._expand_to_all_rows(queries, np.nan), self._expand_to_all_rows(speakers, np.nan)

    def _expand_to_all_rows(self, values: Array, fill_value: float) -> Array:
        expanded = np.full((len(self.usable), *values.shape[1:]), fill_value, values.dtype)
        expanded[self.usable] = values
        return expanded
