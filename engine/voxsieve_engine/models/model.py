"""A model, and its file: `MAGIC`, then one MessagePack map."""

import hashlib
import operator
import zlib
from collections.abc import Buffer
from dataclasses import dataclass
from functools import cached_property

import msgspec

from voxsieve_engine.common.errors import ModelError
from voxsieve_engine.common.packing import pack, unpack
from voxsieve_engine.embedding.external import ExternalExtractor
from voxsieve_engine.embedding.ivector.extractor import IvectorExtractor
from voxsieve_engine.embedding.kernel.model import KernelModel
from voxsieve_engine.embedding.kernel.statistics import get_statistics_width
from voxsieve_engine.embedding.neural.extractor import NeuralExtractor
from voxsieve_engine.embedding.protocol import Embedder
from voxsieve_engine.features.speech import SpeechDetector
from voxsieve_engine.scoring.backend import Backend
from voxsieve_engine.scoring.labelled import TrainingSet

MAGIC = b"voxsieve model\n"
# The format also fixes the front end's code: whatever changes a voiceprint needs a new number.
# Format 2 adds optional fields, whose defaults give format 1's behaviour.
FORMAT = 2

_StoredEmbedder = IvectorExtractor | NeuralExtractor | ExternalExtractor


class _Version(msgspec.Struct):
    format: int


class _File(_Version):
    fingerprint: str
    checksum: int
    name: str
    voiceprints: msgspec.Raw  # The parts that make voiceprints, which are what the fingerprint covers.
    scoring: msgspec.Raw
    header_checksum: int | None = None  # Of `name` and `fingerprint`. Files of earlier releases lack it.

    def is_intact(self) -> bool:
        if zlib.crc32(self.scoring, zlib.crc32(self.voiceprints)) != self.checksum:
            return False
        if self.header_checksum is not None:
            return self.header_checksum == _compute_header_checksum(self.name, self.fingerprint)
        # Repacking the parts changes their whole digest, whereas damage changes a few digits of the fingerprint.
        digest = hashlib.sha256(self.voiceprints).hexdigest()
        return (
            self.fingerprint == digest
            or sum(map(operator.eq, self.fingerprint, digest, strict=False)) < len(digest) // 2
        )


def _compute_header_checksum(name: str, fingerprint: str) -> int:
    return zlib.crc32(pack((name, fingerprint)))


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    detector: SpeechDetector
    extractor: Embedder
    kernel: KernelModel | None
    backend: Backend
    training: TrainingSet | None  # Kept so that adaptation can retrain the back end.

    @property
    def dim(self) -> int:
        return self.extractor.dim

    @property
    def kernel_width(self) -> int:
        return get_statistics_width(self.kernel.eigenvoices.subspace.rank) if self.kernel else 0

    @cached_property
    def fingerprint(self) -> str:
        """Models that share it make the same voiceprints, though they may score them differently."""
        return hashlib.sha256(self._pack_voiceprint_parts()).hexdigest()

    def to_bytes(self) -> bytes:
        voiceprints, scoring = self._pack_voiceprint_parts(), pack((self.backend, self.training))
        checksum = zlib.crc32(scoring, zlib.crc32(voiceprints))
        parts = msgspec.Raw(voiceprints), msgspec.Raw(scoring)
        header_checksum = _compute_header_checksum(self.name, self.fingerprint)
        return MAGIC + pack(_File(FORMAT, self.fingerprint, checksum, self.name, *parts, header_checksum))

    @classmethod
    def from_bytes(cls, data: Buffer) -> Model:
        body = memoryview(data)[len(MAGIC) :]
        try:
            if (found := unpack(body, _Version).format) not in range(1, FORMAT + 1):
                raise ModelError(f"the model has format {found} and this version reads 1 to {FORMAT}; upgrade voxsieve")
            file = unpack(body, _File)
            if not file.is_intact():
                raise ModelError("the model file is damaged")
            parts = unpack(file.voiceprints, tuple[SpeechDetector, _StoredEmbedder, KernelModel | None])
            model = cls(file.name, *parts, *unpack(file.scoring, tuple[Backend, TrainingSet | None]))
        except msgspec.DecodeError, ValueError:
            raise ModelError("the model file is damaged or cut short") from None
        # A later version may pack the same parts differently, and the stored voiceprints still name this.
        model.__dict__["fingerprint"] = file.fingerprint
        return model

    def replace_backend(self, backend: Backend, training: TrainingSet | None, name: str) -> Model:
        """A copy with another back end, and the same fingerprint."""
        model = Model(name, self.detector, self.extractor, self.kernel, backend, training)
        model.__dict__["fingerprint"] = self.fingerprint
        return model

    def _pack_voiceprint_parts(self) -> bytes:
        return pack((self.detector, self.extractor, self.kernel))
