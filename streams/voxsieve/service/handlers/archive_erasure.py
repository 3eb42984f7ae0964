"""Erasing the archive's recordings, and single voices of them."""

import re

from msgspec.structs import replace

from voxsieve.schema.archive import DeleteAppearance, DeleteRecording, RecordingEvent
from voxsieve.schema.base import RECORDING_ID_PATTERN, VERSION, Notice
from voxsieve.schema.errors import DamagedStoreError
from voxsieve.schema.review import ReviewCounts
from voxsieve.service.context import Context
from voxsieve.service.ledger import TombstoneWrite
from voxsieve.service.planned_receipts import plan_receipt
from voxsieve.service.registry import handles
from voxsieve.service.requests import Request
from voxsieve.service.speakers.tombstones import compute_recording_name_key
from voxsieve.state.integrity import discard_damaged_entries
from voxsieve.state.profiles import RecordingProfile, compute_appearance_key, compute_voice_key

_MAX_PROBED_VOICES = 1 << 14  # Far more than diarization finds in the longest recording.


@handles(DeleteRecording)
def delete_recording(context: Context, request: Request[DeleteRecording]) -> RecordingEvent:
    name, stamp = request.command.recording, request.origin.stamp
    if re.fullmatch(RECORDING_ID_PATTERN, name) and (event := _erase_if_damaged(context, request)):
        return event
    recordings, has_later = _find_earlier_recordings(context, request)
    if stamp and len(recordings) <= 1:
        # An earlier ingestion may be waiting in another partition, or may commit before it sees this tombstone.
        key = compute_recording_name_key(context.collection, name)
        context.archive_writer.recording_ledger.apply_writes([TombstoneWrite(key, stamp.timestamp, request.origin)])
        recordings, has_later = _find_earlier_recordings(context, request)
    if has_later and not recordings:
        reason = "a later request has ingested the recording; to erase it, send the delete again, with a new request-id"
        return replace(RecordingEvent.build_rejection("conflict", reason), recording=name, voices=0)
    if len(recordings) > 1:
        ids = sorted(recording.id for recording in recordings.values())
        reason = f"{len(ids)} recordings have the name {name!r}; delete one by its id: {', '.join(ids)}"
        return replace(RecordingEvent.build_rejection("ambiguous", reason), recording=name, candidate_ids=ids)
    voice_count = sum(recording.voices for recording in recordings.values())
    event = RecordingEvent(type="recording_deleted", recording=name, voices=voice_count, version=VERSION)
    if recordings:
        plan_receipt(context, request, event)
    counts = [context.archive_writer.erase_recording(recording, request.origin) for recording in recordings.values()]
    if context.collection.exists:
        context.request_scrub()  # Also if none was found: an earlier attempt may have stopped before its scrub.
    if not recordings:
        return replace(
            RecordingEvent.build_rejection("not_found", f"{name!r} is not indexed"), recording=name, voices=0
        )
    return replace(event, review=ReviewCounts.sum_counts(counts))


@handles(DeleteAppearance)
def delete_appearance(context: Context, request: Request[DeleteAppearance]) -> RecordingEvent:
    key = compute_appearance_key(appearance_id := request.command.id)
    exists = discard_damaged_entries(context.archive.voices, [key]) or context.archive.read_voices([key])
    if not (exists and context.archive_writer.select_earlier_voices([key], request.origin)):
        return replace(RecordingEvent.build_rejection("not_found", "there is no such appearance"), id=appearance_id)
    event = RecordingEvent(type="appearance_deleted", id=appearance_id, voices=1, version=VERSION)
    plan_receipt(context, request, event)
    counts = context.archive_writer.erase_voices([key], request.origin)
    context.request_scrub()
    return replace(event, review=counts)


def _find_earlier_recordings(
    context: Context, request: Request[DeleteRecording]
) -> tuple[dict[int, RecordingProfile], bool]:
    """Those with the request's id or name, by key, and whether any was left out since a later request ingested it."""
    name, stamp = request.command.recording, request.origin.stamp
    found = context.archive.read_recordings([int(name, 16)]) if re.fullmatch(RECORDING_ID_PATTERN, name) else {}
    found = found or {item.key: item for item in context.recording_names.find_recordings(name)}
    earlier = {key: item for key, item in found.items() if not (item.stamp and item.stamp.is_later_than(stamp))}
    if request.origin.is_recovery:
        earlier = {key: item for key, item in earlier.items() if not item.is_ingested_after(request.origin.timestamp)}
    return earlier, len(earlier) < len(found)


def _erase_if_damaged(context: Context, request: Request[DeleteRecording]) -> RecordingEvent | None:
    """For the key of a recording or of a voice, as `check` reports it. None if neither is damaged."""
    archive, name = context.archive, request.command.recording
    key, notices = int(name, 16), [Notice(code="damaged", message="the record was damaged, and has been discarded")]
    if discard_damaged_entries(archive.voices, [key]):
        context.archive_writer.erase_voices([key], request.origin)
        context.request_scrub()
        return RecordingEvent(type="appearance_deleted", id=name, voices=1, notices=notices, version=VERSION)
    try:
        archive.read_recordings([key])
    except DamagedStoreError as error:
        if key not in error.keys:
            raise
    else:
        return None
    # Its number of voices is unreadable. They go first, so that a retry after a crash still finds the damage.
    voice_keys = [compute_voice_key(name, voice) for voice in range(1, _MAX_PROBED_VOICES + 1)]
    found_keys = discard_damaged_entries(archive.voices, voice_keys)
    found_keys |= {key for key, entry in archive.voices.read_entries(voice_keys, ["profile"]).iter_entries() if entry}
    context.archive_writer.erase_voices(found_keys, request.origin)
    context.archive_writer.discard_recording(key, request.origin)
    context.request_scrub()
    return RecordingEvent(
        type="recording_deleted", recording=name, voices=len(found_keys), notices=notices, version=VERSION
    )
