"""The `staged` field: an entry's voiceprints by the model that a migration is moving to.

They lie in the entry itself, so the delete that erases a speaker erases them in the same atomic write.
"""

import msgspec
from msgspec.structs import replace

from voxsieve.state.profiles import decode_profile, set_profile
from voxsieve.state.provenance import Provenance, decode_sources, encode_sources
from voxsieve.state.stores.base import ARCHIVED_VOICES, Change, Entry


class StagedRecording(msgspec.Struct, array_like=True):
    digest: int
    seconds: float
    entry: Entry  # Its records, by field.
    provenance: Provenance | None  # Set if the entry's `sources` lacks the location that it was read from.


_DECODER = msgspec.msgpack.Decoder(list[StagedRecording])


def encode_staged(recordings: list[StagedRecording]) -> bytes:
    return msgspec.msgpack.encode(recordings)


def decode_staged(data: bytes | None) -> list[StagedRecording]:
    return _DECODER.decode(data) if data else []


def build_promotion(section: str, key: int, entry: Entry) -> Change:
    """The change that replaces the previous model's voiceprints with the staged ones, or deletes an entry with none."""
    if not (recordings := decode_staged(entry.get("staged"))):
        return Change(key, entry["profile"], delete=True)
    change, sources = Change(key, entry["profile"]), decode_sources(entry.get("sources"))
    for name in ("vectors", "kernel", "codes"):
        change.replace[name] = b"".join(recording.entry.get(name, b"") for recording in recordings)
    change.replace["sources"] = encode_sources(
        recording.provenance or sources[recording.digest] for recording in recordings
    )
    change.replace["staged"] = b""
    if section != ARCHIVED_VOICES:
        seconds = round(sum(recording.seconds for recording in recordings), 2)
        set_profile(
            change, replace(decode_profile(entry["profile"]), recordings=len(recordings), speech_seconds=seconds)
        )
    return change
