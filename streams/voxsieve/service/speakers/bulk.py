"""Enrols many new speakers from arrays of vectors, without a command, a read and a plan for each."""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from voxsieve.schema.names import validate_name_or_none
from voxsieve.schema.speakers import EnrollVector, Event
from voxsieve.service.context import Context
from voxsieve.service.inputs.vectors import convert_vectors
from voxsieve.service.requests import Request
from voxsieve.service.speakers.enroller import Enrollment
from voxsieve.state.profiles import decode_profile
from voxsieve.state.records import compute_vector_digest
from voxsieve.state.stores.base import Change
from voxsieve_engine.common.arrays import iter_blocks
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.formats.vectors import find_invalid_rows

_BLOCK_ROWS = 1024  # Their temporary arrays fit in the cache.


def insert_new_speakers(
    context: Context, template: EnrollVector, speakers: Sequence[str], voiceprints: Voiceprints
) -> dict[int, Event]:
    """Return the events of the rows that created a speaker, by row. The others have changed nothing.

    New speakers differ only in their name and their vector, so the plan of `template` is copied for all.
    """
    collection, plan = context.collection, Change(0, None)
    (extraction,) = convert_vectors(collection, [template])
    if (event := Enrollment(context, Request(template), extraction).plan_change({}, plan)).code:
        return {}
    profile, embeddings = decode_profile(plan.replace["profile"]), voiceprints.embeddings.astype("<f4", copy=False)
    invalid_rows = find_invalid_rows(embeddings, voiceprints.seconds.astype(float))
    voiceprints = Voiceprints.from_embeddings(embeddings, voiceprints.seconds, voiceprints.narrowband)
    names = [validate_name_or_none(speaker) if isinstance(speaker, str) else None for speaker in speakers]
    first_rows = dict(zip(reversed(names), reversed(range(len(names))), strict=True))
    rows = sorted(row for name, row in first_rows.items() if name and row not in invalid_rows)
    changes, events = [], {}
    for block in iter_blocks(len(rows), _BLOCK_ROWS):
        batch = voiceprints[rows[block]]
        digests = np.array(list(map(compute_vector_digest, batch.embeddings)), np.uint64)
        records = collection.encode_recordings(batch, digests, is_imported=True)
        for row, record, seconds in zip(rows[block], records, batch.seconds.tolist(), strict=True):
            profile.speaker, profile.speech_seconds = names[row] or "", round(seconds, 2)
            record["profile"] = msgspec.json.encode(profile)
            changes.append(Change(collection.hash_speaker_name(profile.speaker), None, record, expires=plan.expires))
            events[row] = replace(event, speaker=profile.speaker, speech_seconds=profile.speech_seconds)
    for row, is_written in zip(rows, collection.store.write_changes(changes), strict=True):
        if not is_written:
            del events[row]
    return events
