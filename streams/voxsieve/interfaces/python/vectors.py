"""Runs a command for each row of a vector file, in batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec.structs import asdict

from voxsieve.interfaces.python.builders import build_command, run_items, set_source
from voxsieve.schema.base import Result
from voxsieve.schema.options import AudioOptions
from voxsieve.schema.search import SearchVector
from voxsieve.schema.speakers import EnrollVector, Event
from voxsieve.service.inputs.vectors import VectorError
from voxsieve.service.protocol import Service
from voxsieve_engine.common.arrays import iter_blocks
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.formats.vectors import Vectors

BATCH_ROWS = 1 << 16  # A commit rewrites most of SQLite's key index, whatever its size.


def run_vectors[C: (EnrollVector, SearchVector)](
    service: Service, command_type: type[C], options: AudioOptions, vectors: Vectors, model: str | None
) -> Iterator[Any]:
    """Yield a result for each of `vectors.rejected`, and then for each row. `model` applies if the file names none."""
    for row in vectors.rejected:
        yield set_source(command_type.build_rejection(VectorError.code, row.reason, row.speaker), row.name)
    shared: dict[str, Any] = asdict(options) | {"model": vectors.model or model}
    for block in iter_blocks(len(vectors.names), BATCH_ROWS):
        speakers, voiceprints = vectors.speakers[block], vectors.voiceprints[block]
        inserted: dict[int, Event] = {}
        if command_type is EnrollVector:
            vector = np.ones(voiceprints.embeddings.shape[1], "<f4").tobytes()
            inserted = service.insert_vectors(EnrollVector(**shared, speaker="_", vector=vector), speakers, voiceprints)
        rows = [index for index in range(len(speakers)) if index not in inserted]
        items = _build_commands(command_type, shared, [speakers[index] for index in rows], voiceprints[rows])
        results = run_items(service, items)
        for index, name in enumerate(vectors.names[block]):
            yield set_source(inserted.get(index) or next(results), name)


def _build_commands[C: (EnrollVector, SearchVector)](
    command_type: type[C], shared: dict[str, Any], speakers: list[str], voiceprints: Voiceprints
) -> list[C | Result]:
    columns = voiceprints.embeddings.astype("<f4"), voiceprints.seconds.tolist(), voiceprints.narrowband.tolist()
    return [
        build_command(
            command_type,
            shared | {"vector": embedding.tobytes(), "seconds": seconds, "narrowband": is_narrowband},
            {"speaker": speaker} if command_type is EnrollVector else {},
        )
        for speaker, embedding, seconds, is_narrowband in zip(speakers, *columns, strict=True)
    ]
