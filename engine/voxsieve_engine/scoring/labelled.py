"""Voiceprints whose speakers are known."""

from collections.abc import Sequence

import msgspec
import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.packing import SerializableStruct
from voxsieve_engine.embedding.voiceprints import Voiceprints

LABEL_DTYPE = np.dtype(
    [
        ("person", "<i4"),
        ("session", "<i4"),
        ("known_session", "?"),
        ("speed", "u1"),
        ("for_calibration", "?"),
        ("is_copy", "?"),
        ("is_degraded", "?"),
        ("shared_channel", "u1"),
    ]
)


class LabelledVoiceprints(SerializableStruct, frozen=True):
    voiceprints: Voiceprints
    labels: Array  # `LABEL_DTYPE`, one per row. `training.examples.Example` explains them.

    @classmethod
    def concatenate(cls, parts: Sequence[LabelledVoiceprints]) -> LabelledVoiceprints:
        return cls(
            Voiceprints.concatenate([part.voiceprints for part in parts]),
            np.concatenate([part.labels for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Array) -> LabelledVoiceprints:
        return LabelledVoiceprints(self.voiceprints[rows], self.labels[rows])

    @property
    def is_original(self) -> Array:
        """Each original is followed by its telephone copy and its degraded copy, where it has them."""
        return ~(self.labels["is_copy"] | self.labels["is_degraded"])

    @property
    def speakers(self) -> Array:
        """A person at another speed is another speaker."""
        return self.labels["person"].astype(np.int64) << 8 | self.labels["speed"]


class TrainingSet(SerializableStruct, frozen=True):
    """The training vectors that a model stores, as int8, which is enough for estimating covariances."""

    quantized: LabelledVoiceprints = msgspec.field(name="packed")
    scales: Array = msgspec.field(name="steps")

    @classmethod
    def from_voiceprints(cls, data: LabelledVoiceprints) -> TrainingSet:
        embeddings = data.voiceprints.embeddings
        scales = np.abs(embeddings).max(axis=0).clip(1e-9) / 127
        voiceprints = msgspec.structs.replace(data.voiceprints, embeddings=np.rint(embeddings / scales).astype(np.int8))
        return cls(LabelledVoiceprints(voiceprints, data.labels), scales)

    def draw_sample(self, max_count: int | None = None) -> LabelledVoiceprints:
        data = self.quantized[np.sort(np.random.default_rng(0).permutation(len(self.quantized))[:max_count])]
        embeddings = data.voiceprints.embeddings * self.scales
        labels = np.zeros(len(data), LABEL_DTYPE)
        labels[list(data.labels.dtype.names or ())] = data.labels  # Format 1 lacks the last fields.
        return LabelledVoiceprints(msgspec.structs.replace(data.voiceprints, embeddings=embeddings), labels)
