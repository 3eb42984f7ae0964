"""The stored form of voiceprints. `vectors`, `kernel` and `codes` are arrays with one record for each recording."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

import numpy as np

from voxsieve.schema.errors import ModelMismatchError
from voxsieve.state.stores.base import Entry, Page
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.index.core import SpeakerBatch
from voxsieve_engine.index.encoder import CODE_DTYPE
from voxsieve_engine.models.model import Model

EmbeddingType = Literal["float32", "int16"]

# Two slots, so that a new generation's codes are written beside those that searches are using.
SLOTS = np.dtype([("generation", "<u4", 2), ("codes", CODE_DTYPE, 2)])

_NARROWBAND, _IMPORTED = 1, 2  # The bits of a record's `flags`.
_INT16_MAX = 32767
_FOREIGN_RECORD = "a stored record is damaged, or was made by another model than the collection's"


def hash_name(name: str) -> int:
    """An unkeyed 63-bit hash: the key of an archived voice, and the input of `derive_speaker_key`."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) >> 1


def compute_vector_digest(embedding: Array) -> int:
    """The digest of an imported vector, which has no audio to hash."""
    return int.from_bytes(hashlib.sha256(embedding.tobytes()).digest()[:8])


def has_model_tag(vectors: bytes, fingerprint: str) -> bool:
    """Whether the first record of a `vectors` field was made by the model with this fingerprint."""
    return int.from_bytes(vectors[:8], "little") == _compute_model_tag(fingerprint)


@cache
def _compute_model_tag(fingerprint: str) -> int:
    return int(fingerprint[:16], 16)


@dataclass(frozen=True)
class DecodedPage:
    deleted: Array  # Keys.
    speakers: SpeakerBatch
    digests: Array  # Of each recording's audio.
    slots: Array | None


@dataclass(frozen=True)
class RecordCodec:
    model: Model
    embedding_type: EmbeddingType = "int16"

    @cached_property
    def record(self) -> np.dtype:
        fields = [("model", "<u8"), ("digest", "<u8"), ("seconds", "<f4"), ("flags", "<u4")]
        if self.embedding_type == "float32":
            return np.dtype([*fields, ("embedding", "<f4", (self.model.dim,))])
        return np.dtype([*fields, ("scale", "<f4"), ("embedding", "<i2", (self.model.dim,))])

    @cached_property
    def _model_tag(self) -> int:
        return _compute_model_tag(self.model.fingerprint)

    def encode(
        self,
        voiceprints: Voiceprints,
        digests: Array,
        slots: Array | None = None,
        *,
        with_kernel: bool = False,
        is_imported: bool | Array = False,
    ) -> list[Entry]:
        """The fields to append for each recording. There are `codes` only if `slots` is given."""
        records = np.zeros(len(voiceprints), self.record)
        records["model"], records["digest"], records["seconds"] = self._model_tag, digests, voiceprints.seconds
        records["flags"] = _NARROWBAND * voiceprints.narrowband + _IMPORTED * np.asarray(is_imported)
        if self.embedding_type == "float32":
            records["embedding"] = voiceprints.embeddings
        else:
            records["scale"] = np.maximum(np.abs(voiceprints.embeddings).max(axis=1) / _INT16_MAX, np.finfo("f").tiny)
            records["embedding"] = np.rint(voiceprints.embeddings / records["scale"][:, None])
        entries: list[Entry] = [{"vectors": data} for data in records.view(f"V{records.itemsize}").tolist()]
        if slots is not None:
            for entry, slot in zip(entries, slots, strict=True):
                entry["codes"] = slot.tobytes()
        if with_kernel:
            kernel = np.zeros((len(records), self.model.kernel_width), "<f4")  # Vectors without audio keep the zeros.
            kernel[:, : voiceprints.kernel.shape[1]] = voiceprints.kernel
            for entry, row in zip(entries, kernel, strict=True):
                entry["kernel"] = row.tobytes()
        return entries

    def decode_records(self, vectors: bytes) -> Array:
        if len(vectors) % self.record.itemsize:
            raise ModelMismatchError(_FOREIGN_RECORD)
        records = np.frombuffer(vectors, self.record)
        if (records["model"] != self._model_tag).any():
            raise ModelMismatchError(_FOREIGN_RECORD)
        return records

    def verify_vectors(self, column: Sequence[bytes | None]) -> None:
        """Raise `ModelMismatchError` unless each value has one or more whole records of this model."""
        if any(not size or size % self.record.itemsize for size in {len(value or b"") for value in column}):
            raise ModelMismatchError(_FOREIGN_RECORD)
        self.decode_records(b"".join(filter(None, column)))

    def decode(self, page: Page) -> DecodedPage:
        """Decode whichever fields the page has. It needs `vectors`. Absent statistics and codes decode as zeros."""
        keys, columns = np.array(page.keys, np.int64), page.columns
        counts, remainders = np.divmod(_measure_values(columns["vectors"]), self.record.itemsize)
        if remainders.any():
            raise ModelMismatchError(_FOREIGN_RECORD)
        records = self.decode_records(b"".join(filter(None, columns["vectors"])))
        kernel, slots = np.empty((len(records), 0), "f"), None
        if "kernel" in columns and (width := self.model.kernel_width):
            kernel = np.frombuffer(_join_padded(columns["kernel"], 4 * width * counts), "<f4").reshape(-1, width)
        if "codes" in columns:
            # An incomplete field does not say which recordings its codes belong to.
            sizes = SLOTS.itemsize * counts
            is_complete = (_measure_values(columns["codes"]) == sizes).tolist()
            codes = [value if keep else None for value, keep in zip(columns["codes"], is_complete, strict=True)]
            slots = np.frombuffer(_join_padded(codes, sizes), SLOTS)
        is_live = counts > 0
        speakers = SpeakerBatch(keys[is_live], counts[is_live], self._build_voiceprints(records, kernel))
        return DecodedPage(keys[~is_live], speakers, records["digest"], slots)

    def detect_imported(self, records: Array) -> Array:
        """Formats 1 and 2 have no flag, but their float32 embeddings still hash to their digests."""
        is_imported = records["flags"] & _IMPORTED > 0
        if self.embedding_type == "float32":
            is_imported |= np.array(list(map(compute_vector_digest, records["embedding"])), "u8") == records["digest"]
        return is_imported

    def transcode(self, vectors: Sequence[bytes], target: RecordCodec) -> list[bytes]:
        """Convert `vectors` fields to the `embedding_type` of `target`."""
        if target.embedding_type == self.embedding_type:
            return list(vectors)
        records = self.decode_records(b"".join(vectors))
        voiceprints = self._build_voiceprints(records, np.empty((len(records), 0), "f"))
        entries = iter(target.encode(voiceprints, records["digest"], is_imported=self.detect_imported(records)))
        counts = (len(field) // self.record.itemsize for field in vectors)
        return [b"".join(next(entries)["vectors"] for _ in range(count)) for count in counts]

    def _build_voiceprints(self, records: Array, kernel: Array) -> Voiceprints:
        embeddings = records["embedding"]
        if self.embedding_type == "int16":
            embeddings = embeddings * records["scale"][:, None]
        return Voiceprints(embeddings, records["seconds"], records["flags"] & _NARROWBAND > 0, kernel)


def _measure_values(column: Sequence[bytes | None]) -> Array:
    return np.array([len(value) if value else 0 for value in column], np.intp)


def _join_padded(column: Sequence[bytes | None], sizes: Array) -> bytes:
    """Pad each value at the front: the recordings that lack a record were enrolled before the field was enabled."""
    if len(data := b"".join(filter(None, column))) == sizes.sum():
        return data
    return b"".join((value or b"").rjust(size, b"\0") for value, size in zip(column, sizes.tolist(), strict=True))
