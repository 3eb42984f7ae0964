"""Embeddings that were made elsewhere: NumPy's .npz, or Kaldi's .ark and .scp."""

import tokenize
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.errors import VoxsieveError
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.formats.kaldi_archive import read_ark, read_scp
from voxsieve_engine.formats.kaldi_tables import read_speakers

_DEFAULT_SECONDS = 5.0
MIN_SECONDS, MAX_SECONDS = 0.01, 1e6
# Scoring squares the norm in float32, which overflows above 1.8e19. These leave a margin for a back end's gain.
MIN_NORM, MAX_NORM = 1e-9, 1e12
# zipfile raises RuntimeError for encryption, and NumPy tokenizes an array's header.
_PARSE_ERRORS = (ValueError, EOFError, RuntimeError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)

type _Columns = dict[str, Array]


@dataclass(frozen=True)
class RejectedRow:
    name: str
    speaker: str
    reason: str


@dataclass(frozen=True)
class Vectors:
    voiceprints: Voiceprints
    names: list[str]  # Of the recordings.
    speakers: list[str]
    model: str | None  # The fingerprint, if `voxsieve embed` wrote the file.
    rejected: list[RejectedRow] = field(default_factory=list)  # Absent from the fields above. Callers report each.

    suffixes: ClassVar[tuple[str, ...]] = (".npz", ".ark", ".scp")

    @classmethod
    def read(cls, path: Path, utt2spk: Path | None = None) -> Vectors:
        try:
            columns, reasons = _read_columns(path)
            embeddings = _get_embeddings(columns)
            row_count = len(embeddings)
            names = _get_labels(columns, "paths" if "paths" in columns else "speakers", np.arange(row_count))
            if utt2spk:
                columns["speakers"] = np.array(read_speakers(utt2spk, names.tolist()))
            speakers = _get_labels(columns, "speakers", names)
            seconds = _get_numbers(columns, "seconds", _DEFAULT_SECONDS, row_count)
            narrowband = _get_numbers(columns, "narrowband", False, row_count).astype(bool)
            model = str(columns["model"].astype(str).item()) if "model" in columns else None
        except OSError as error:
            raise VoxsieveError(f"{path}: {error.strerror or error}") from None
        except _PARSE_ERRORS as error:
            raise VoxsieveError(f"{path} does not hold equally long vectors, one for each name: {error}") from None
        reasons = find_invalid_rows(embeddings, seconds) | reasons
        rejected = [RejectedRow(str(names[row]), str(speakers[row]), reasons[row]) for row in sorted(reasons)]
        valid_rows = (
            np.delete(np.arange(row_count), list(reasons)) if reasons else slice(None)
        )  # A slice does not copy.
        voiceprints = Voiceprints.from_embeddings(
            embeddings[valid_rows].astype(np.float32, copy=False), seconds[valid_rows], narrowband[valid_rows]
        )
        return cls(voiceprints, names[valid_rows].tolist(), speakers[valid_rows].tolist(), model, rejected)


def find_invalid_rows(embeddings: Array, seconds: Array | float) -> dict[int, str]:
    """Return, by row index, why a row of the (n, dim) `embeddings` must be neither stored nor scored."""
    seconds = np.broadcast_to(seconds, len(embeddings))
    with np.errstate(over="ignore", invalid="ignore"):
        norms = np.sqrt(np.einsum("nd,nd->n", embeddings, embeddings, dtype=np.float64, casting="same_kind"))
        is_valid = (norms >= MIN_NORM) & (norms <= MAX_NORM) & (seconds >= MIN_SECONDS) & (seconds <= MAX_SECONDS)
    invalid_rows = np.flatnonzero(~is_valid).tolist()
    return {row: _describe_invalid_row(embeddings[row], norms[row], seconds[row]) for row in invalid_rows}


def _describe_invalid_row(embedding: Array, norm: float, seconds: float) -> str:
    if np.isnan(embedding).any():
        return "the vector holds NaN, which `voxsieve embed` writes for an unusable recording"
    if np.isinf(embedding).any():
        return "the vector holds an infinite value"
    if not embedding.any():
        return "the vector is all zero"
    if not MIN_NORM <= norm <= MAX_NORM:
        return f"the vector's norm is {norm:.3g}, and must be from {MIN_NORM:g} to {MAX_NORM:g}"
    return f"seconds is {seconds:g}, and must be from {MIN_SECONDS:g} to {MAX_SECONDS:g}"


def _read_columns(path: Path) -> tuple[_Columns, dict[int, str]]:
    """Also return, by row index, why a row could not be read."""
    if reader := {".ark": read_ark, ".scp": read_scp}.get(path.suffix.lower()):
        return _stack_entries(reader(path))
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        arrays = {name: np.asarray(array) for name, array in archive.items()}
    return (arrays, {}) if "embeddings" in arrays else _stack_entries(arrays.items())


def _stack_entries(entries: Iterable[tuple[str, Array | str]]) -> tuple[_Columns, dict[int, str]]:
    """Each entry is a name with its vector, or with the reason why it has none."""
    names, vectors, reasons, dim = list[str](), list[Array](), dict[int, str](), 0
    for row, (name, value) in enumerate(entries):
        names.append(name)
        if isinstance(value, str):
            reasons[row] = value
            continue
        dim = dim or value.size
        if value.shape not in ((dim,), (1, dim)):
            expected = f"({dim},)" if vectors else "one vector"
            raise ValueError(f"{name!r} has the shape {value.shape}, not {expected}")
        vectors.append(value if value.ndim == 1 else value[0])
    if not vectors:
        raise ValueError(f"none can be read. {names[0]!r}: {reasons[0]}" if names else "it is empty")
    embeddings = np.array(vectors)
    if reasons:
        embeddings = np.insert(embeddings, np.array(list(reasons)) - np.arange(len(reasons)), 0, axis=0)
    return {"embeddings": embeddings, "paths": np.array(names)}, reasons


def _get_embeddings(columns: _Columns) -> Array:
    embeddings = columns["embeddings"]
    if embeddings.ndim == 3 and embeddings.shape[1] == 1:
        embeddings = embeddings[:, 0]
    if embeddings.ndim != 2 or not embeddings.size:
        raise ValueError(f"embeddings has the shape {embeddings.shape}, not (rows, dimensions)")
    if embeddings.dtype.kind not in "fiu":
        raise ValueError(f"embeddings has the dtype {embeddings.dtype}, not real numbers")
    return embeddings


def _get_labels(columns: _Columns, name: str, default: Array) -> Array:
    labels = columns.get(name, default)
    if labels.shape != default.shape:
        raise ValueError(f"{name} has the shape {labels.shape}, and embeddings has {len(default)} rows")
    return np.strings.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels.astype(str)


def _get_numbers(columns: _Columns, name: str, default: float, row_count: int) -> Array:
    """A scalar applies to every row."""
    values = np.asarray(columns.get(name, default))
    if values.shape not in ((), (1,), (row_count,)) or values.dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold one number, or {row_count}; it has {values.shape} of {values.dtype}")
    return np.broadcast_to(values.astype(np.float64), row_count)
