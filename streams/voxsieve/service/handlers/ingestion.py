"""Indexing long recordings: one voiceprint for each voice, with its turns. A recording's key is its content's hash."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import msgspec
import numpy as np
from msgspec.structs import replace

from voxsieve.schema.archive import Ingest, RecordingEvent, RecordingEventType
from voxsieve.schema.base import VERSION, Notice, Result
from voxsieve.schema.errors import RequestError, StoreError
from voxsieve.service.context import Context
from voxsieve.service.extraction import convert_warnings
from voxsieve.service.handlers.voice_ids import build_merge_event
from voxsieve.service.matching.screening import screen_recording
from voxsieve.service.recordings.identity import IdentifiedFile, RecordingIdentifier, build_aliases
from voxsieve.service.recordings.updates import apply_description, update_recording
from voxsieve.service.registry import handles_batch, run_once
from voxsieve.service.requests import Request, get_timestamp
from voxsieve.service.speakers.tombstones import compute_recording_name_key
from voxsieve.service.voice_ids.planner import AssignmentPlan
from voxsieve.state.profiles import RecordingProfile, VoiceProfile
from voxsieve.state.provenance import encode_sources
from voxsieve.state.stores.base import Entry
from voxsieve.state.voice_ids.aliases import format_voice_id, parse_voice_id
from voxsieve.state.voice_ids.members import MemberTable
from voxsieve_engine.common.errors import AudioError, TooLittleSpeechError, VoxsieveError
from voxsieve_engine.diarization.diarizer import Diarization
from voxsieve_engine.extraction.segments import split_batches

_BATCH_RECORDINGS_PER_JOB = 64
_DESCRIPTION_FIELDS = ("date", "title", "metadata")
_DELETED_REASON = "the recording was deleted after this was sent"


@dataclass(frozen=True)
class _IngestItem:
    request: Request[Ingest]
    file: IdentifiedFile


@handles_batch(Ingest)
def ingest_recordings(context: Context, requests: Sequence[Request[Ingest]]) -> Iterator[Sequence[Result | None]]:
    if not context.worker:
        context.collection.create_with_same_model()
        if context.archive_writer.remove_abandoned_recordings():
            context.request_scrub()
    if context.worker or any(request.origin.request_id for request in requests):
        for request in requests:
            event = run_once(context, request, partial(next, _ingest_batch(context, [request])))
            yield [_add_screening(context, event) if isinstance(event, RecordingEvent) else event]
        return
    start = 0
    for audios in split_batches([item.command.audio for item in requests], _BATCH_RECORDINGS_PER_JOB * context.jobs):
        for event in _ingest_batch(context, requests[start : start + len(audios)]):
            yield [_add_screening(context, event)]
        start += len(audios)


def _add_screening(context: Context, event: RecordingEvent) -> RecordingEvent:
    """It follows the ledger's write, since a receipt must hold no speaker's name."""
    if event.type != "ingested" or not event.id:
        return event
    return replace(event, screening=screen_recording(context.searcher, context.archive, int(event.id, 16)) or None)


def _ingest_batch(context: Context, requests: Sequence[Request[Ingest]]) -> Iterator[RecordingEvent]:
    # Hashing a file is a hundred times faster than analysing it, so a resumed run skips what is indexed.
    identifier = RecordingIdentifier(context)
    identified = [_identify_recording(context, identifier, request) for request in requests]
    new = [item.file for item in identified if isinstance(item, _IngestItem)]
    diarizations = context.extractor.iter_diarizations(
        [file.audio for file in new],
        [b"%d" % file.provenance.digest for file in new],
        requests[0].progress("Seconds of audio", None) if new else int,
    )
    for item in identified:
        yield _store_recording(context, identifier, item, next(diarizations)) if isinstance(item, _IngestItem) else item


def _identify_recording(
    context: Context, identifier: RecordingIdentifier, request: Request[Ingest]
) -> _IngestItem | RecordingEvent:
    """Return the event for a recording that is unreadable or already indexed."""
    try:
        file, stored = identifier.identify_file(request.command)
    except StoreError:
        raise
    except VoxsieveError as error:
        return _build_rejection(request.command, error.code, str(error))
    if stored and request.origin.is_recovery and context.archive_writer.reopen_if_incomplete(stored, request.origin):
        stored = None
    item = _IngestItem(request, file)
    return _update_indexed(context, identifier, item, stored) if stored else item


def _update_indexed(
    context: Context, identifier: RecordingIdentifier, item: _IngestItem, stored: RecordingProfile
) -> RecordingEvent:
    command, origin = item.request.command, item.request.origin.for_step()
    if stored.request_key is not None and stored.request_key == _hash_request_id(context, item.request):
        # This request's first attempt stopped after its commit, so nobody has been told.
        return _build_ingested_event(command, stored, context.voice_ids.load_index(item.request.progress).table)
    try:
        updated, notices = update_recording(context, identifier, command, item.file, stored, origin)
    except RequestError as error:
        return _build_rejection(command, error.code, str(error))
    reason = f"it is already indexed, as {stored.recording}"
    if has_moved := updated.recording != stored.recording or stored.uri not in (None, updated.uri):
        reason = f"it was indexed as {stored.recording}, and has moved"
    is_updated = has_moved or any(getattr(updated, name) != getattr(stored, name) for name in _DESCRIPTION_FIELDS)
    event = _build_event("updated" if is_updated else "skipped", command, updated)
    voices = context.archive.read_voices(stored.voice_keys)
    if any(voice.voice_id is None for voice in voices.values()):
        context.voice_ids.load_index(item.request.progress)
        voices = context.archive.read_voices(stored.voice_keys)
    voice_ids = list(map(context.archive.resolve_voice_ids(voices).get, stored.voice_keys))
    return replace(event, voice_ids=voice_ids, reason=reason, notices=notices or None)


def _store_recording(
    context: Context, identifier: RecordingIdentifier, item: _IngestItem, diarization: Diarization | AudioError
) -> RecordingEvent:
    command, file, writer = item.request.command, item.file, context.archive_writer
    if isinstance(diarization, AudioError):
        return _build_rejection(command, diarization.code, str(diarization))
    notices: list[Notice] = convert_warnings(diarization.warnings)
    if not diarization.voices:
        return replace(_build_rejection(command, TooLittleSpeechError.code, "found no speech"), notices=notices or None)
    if stored := identifier.find_by_packets(file):  # The batch has it twice, or another process has indexed it.
        return _update_indexed(context, identifier, item, stored)
    recording = RecordingProfile(
        recording=command.recording,
        id=f"{file.content_key:016x}",
        seconds=round(diarization.seconds, 2),
        voices=len(diarization.voices),
        # The request's time, so that a replay gives the same one. The ids of screening's hits derive from it.
        indexed=datetime.fromtimestamp(min(item.request.origin.timestamp or math.inf, get_timestamp()) / 1000, UTC),
        uri=file.provenance.uri,
        aliases=build_aliases(file, file.content_key),
        encoding=file.encoding,
        request_key=_hash_request_id(context, item.request),
        stamp=item.request.origin.stamp,
    )
    recording = apply_description(recording, command, file.tags, notices)
    origin = item.request.origin.for_step()._replace(timestamp=item.request.origin.timestamp or get_timestamp())
    if _was_deleted_later(context, recording, item.request):
        return _build_rejection(command, "deleted", _DELETED_REASON)
    (outcome,) = writer.begin_recordings([recording], origin)
    if outcome == "unchanged":
        stored = context.archive.read_complete_recording(recording.key)
        return _update_indexed(context, identifier, item, stored or recording)
    if outcome == "written":

        def write_voices(voice_ids: list[int]) -> None:
            writer.write_voices(
                _encode_voices(context, file, recording, diarization, voice_ids), origin, overwrite=True
            )

        plan = _build_published_plan(item.request.published_result, recording)
        table = context.voice_ids.assign_recording(
            recording, diarization.voiceprints, write_voices, item.request.progress, plan
        )
        if _was_deleted_later(context, recording, item.request):  # A later delete finds the pending recording.
            writer.remove_recording(recording)
            context.request_scrub()
        elif writer.commit_recordings([recording.key], origin) != ["erased"]:
            return replace(_build_ingested_event(command, recording, table), notices=notices or None)
    return _build_rejection(command, "deleted", _DELETED_REASON)


def _build_published_plan(event: Result | None, recording: RecordingProfile) -> AssignmentPlan | None:
    """A new plan could differ, since recovery applies erasures first: an id's first voices may be erased."""
    if not (isinstance(event, RecordingEvent) and event.voice_ids):
        return None
    if (event.id, event.voices) != (recording.id, recording.voices):
        return None
    # A voice without an id was erased, and its tombstone refuses the write.
    voice_ids = [
        parse_voice_id(text or "") or key for text, key in zip(event.voice_ids, recording.voice_keys, strict=True)
    ]
    pairs = [(parse_voice_id(item.merged_id or ""), parse_voice_id(item.voice_id or "")) for item in event.merges or []]
    return AssignmentPlan(voice_ids, [(source, target) for source, target in pairs if source and target])


def _was_deleted_later(context: Context, recording: RecordingProfile, request: Request[Ingest]) -> bool:
    """By a delete in another partition, which found no recording with that name or id yet."""
    if not request.origin.stamp:
        return False
    keys = [compute_recording_name_key(context.collection, name) for name in (recording.recording, recording.id)]
    return context.archive_writer.recording_ledger.is_erased_after(keys, request.origin)


def _encode_voices(
    context: Context, file: IdentifiedFile, recording: RecordingProfile, diarization: Diarization, voice_ids: list[int]
) -> dict[int, Entry]:
    digests = np.full(recording.voices, file.provenance.digest, np.uint64)
    entries = context.collection.encode_voices(diarization.voiceprints, digests)
    identity, has_channels = recording.to_voice_copy(), diarization.channels > 1 or file.audio.channel
    for index, (voice, entry) in enumerate(zip(diarization.voices, entries, strict=True)):
        profile = VoiceProfile(
            identity,
            index + 1,
            voice.channel if has_channels else None,
            voice.turns.round(2).tolist(),
            voice_ids[index],
        )
        entry["profile"] = msgspec.json.encode(profile)
        # `migrate` reads the profile's `turns`, unless overlapped speech makes the voiceprint's spans differ.
        spans = None if np.array_equal(voice.exclusive_turns, voice.turns) else voice.exclusive_turns.round(2).tolist()
        entry["sources"] = encode_sources([replace(file.provenance.select_voice_channel(voice.channel), spans=spans)])
    return dict(zip(recording.voice_keys, entries, strict=True))


def _hash_request_id(context: Context, request: Request[Ingest]) -> int | None:
    request_id = request.origin.request_id
    return context.collection.hash_speaker_name(f"\0request {request_id!a}") if request_id else None


def _build_ingested_event(command: Ingest, recording: RecordingProfile, table: MemberTable) -> RecordingEvent:
    aliases = table.aliases
    is_found, rows = table.row_ids.find_rows(np.array(recording.voice_keys))
    roots = table.find_roots(table.columns["voice_ids"][rows[is_found]]).tolist()
    # An earlier ingestion of the same audio, since erased, may have merged other ids.
    pairs = ((item, aliases.find_root(item)) for item in aliases.list_merged_ids(recording.key))
    merges = [build_merge_event(merged_id, root) for merged_id, root in pairs if root in roots]
    found_ids = map(format_voice_id, roots)
    voice_ids = [next(found_ids) if exists else None for exists in is_found]
    return replace(_build_event("ingested", command, recording), voice_ids=voice_ids, merges=merges or None)


def _build_event(event_type: RecordingEventType, command: Ingest, recording: RecordingProfile) -> RecordingEvent:
    return RecordingEvent(
        type=event_type,
        recording=command.recording,
        id=recording.id,
        seconds=recording.seconds,
        voices=recording.voices,
        version=VERSION,
    )


def _build_rejection(command: Ingest, code: str, reason: str) -> RecordingEvent:
    return replace(RecordingEvent.build_rejection(code, reason), recording=command.recording)
