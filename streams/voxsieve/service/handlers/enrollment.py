"""Enrolment from audio, from vectors, and from archived voices."""

import itertools
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from voxsieve.schema.errors import UnknownGroupError
from voxsieve.schema.speakers import Enroll, EnrollAppearance, EnrollVector, Event
from voxsieve.schema.voice_ids import NameVoice
from voxsieve.service.context import Context
from voxsieve.service.inputs.vectors import BATCH_VECTORS, choose_vector_model, convert_vectors
from voxsieve.service.ledger import EntryWrite
from voxsieve.service.registry import handles, handles_batch
from voxsieve.service.requests import Request
from voxsieve.service.speakers.bulk import insert_new_speakers
from voxsieve.service.speakers.enroller import Enrollment, apply_enrollments
from voxsieve.service.speakers.voice_selection import get_diarizer_use
from voxsieve.service.voice_groups import read_cluster_name
from voxsieve.service.voice_ids.clusters import MAX_POOLED_VOICES
from voxsieve.state.profiles import compute_appearance_key, decode_profile, set_profile
from voxsieve.state.reindexing import reindex_if_stale
from voxsieve.state.stores.base import Change, Entry
from voxsieve_engine.audio.decode import Audio
from voxsieve_engine.common.arrays import iter_blocks
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.extraction.batch import Extraction


@handles_batch(Enroll)
def enroll_recordings(context: Context, requests: Sequence[Request[Enroll]]) -> Iterator[list[Event | None]]:
    _create_collection(context)
    if context.worker:  # The ledger skips the extraction of replays.
        yield apply_enrollments(context, [Enrollment(context, request) for request in requests])
        return
    for use, iterator in itertools.groupby(requests, lambda request: get_diarizer_use(request.command)):
        group = list(iterator)
        audios = [request.command.audio for request in group]
        offset = 0
        for batch in context.extractor.iter_batches(audios, kernel=context.collection.stores_kernel, use=use):
            enrollments = [Enrollment(context, group[offset + row], item) for row, item in enumerate(batch)]
            events, offset = apply_enrollments(context, enrollments), offset + len(batch)
            _reindex_if_due(context, len(batch), is_last=offset == len(group))
            yield events


@handles_batch(EnrollVector)
def enroll_vectors(context: Context, requests: Sequence[Request[EnrollVector]]) -> Iterator[list[Event | None]]:
    _prepare_vector_collection(context, requests[0].command)
    batch_size = BATCH_VECTORS * (1 if context.check_lookalikes or context.collection.stores_kernel else 8)
    for block in iter_blocks(len(requests), batch_size):
        batch = requests[block]
        extractions = convert_vectors(context.collection, [request.command for request in batch])
        enrollments = [Enrollment(context, request, item) for request, item in zip(batch, extractions, strict=True)]
        events = apply_enrollments(context, enrollments)
        _reindex_if_due(context, len(batch), is_last=block.stop == len(requests))
        yield events


def insert_vectors(
    context: Context, template: EnrollVector, speakers: Sequence[str], voiceprints: Voiceprints
) -> dict[int, Event]:
    """See `Service.insert_vectors`."""
    if context.check_lookalikes or context.collection.stores_kernel or len(speakers) <= BATCH_VECTORS:
        return {}
    _prepare_vector_collection(context, template)
    events = insert_new_speakers(context, template, speakers, voiceprints)
    _reindex_if_due(context, len(events), is_last=len(events) == len(speakers))
    return events


@handles(EnrollAppearance)
def enroll_appearance(context: Context, request: Request[EnrollAppearance]) -> Event:
    context.collection.require_exists()
    command, archive = request.command, context.archive
    if not len((voices := archive.read_voiceprints(archive.read_voices([compute_appearance_key(command.id)]))).keys):
        return replace(Event.build_rejection("not_found", "there is no such appearance"), speaker=command.speaker)
    options = {name: getattr(command, name) for name in ("speaker", "consent", "expires", "watchlist", "metadata")}
    step = Request(Enroll(audio=Audio(b""), **options), request.origin.for_step())
    return _enroll_archived_voices(context, step, [Extraction(voices.voiceprints, [1], digest=int(voices.keys[0]))])


@handles(NameVoice)
def name_voice(context: Context, request: Request[NameVoice]) -> Event:
    command, origin = request.command, request.origin.for_step()
    cluster = context.voice_clusters.resolve_id(command.group, request.progress)
    if read_cluster_name(context, cluster) not in (None, command.speaker):
        reason = "the id is named as another speaker; rename, merge or delete that speaker"
        return replace(Event.build_rejection("exists", reason), speaker=command.speaker)
    voices = context.archive.read_voiceprints(context.archive.read_voices(cluster.keys[:MAX_POOLED_VOICES]))
    if not (keys := voices.keys.tolist()):
        raise UnknownGroupError(f"the recordings of {command.group} are still being indexed or erased")
    extractions = [Extraction(voices.voiceprints[[row]], [1], digest=key) for row, key in enumerate(keys)]
    step = Request(Enroll(speaker=command.speaker, audio=Audio(b"")), origin)
    event = _enroll_archived_voices(context, step, extractions)

    def plan_link(entry: Entry, change: Change) -> None:
        stored_digests = context.collection.codec.decode_records(entry.get("vectors", b""))["digest"].tolist()
        if digests := sorted(set(keys).intersection(stored_digests)):
            profile = decode_profile(entry["profile"])
            set_profile(change, replace(profile, named_voices=profile.named_voices | {cluster.root: digests}))

    speaker_key = context.collection.hash_speaker_name(command.speaker)
    context.speaker_ledger.apply_writes([EntryWrite(speaker_key, origin, plan_link)])
    return event


def _enroll_archived_voices(context: Context, step: Request[Enroll], extractions: list[Extraction]) -> Event:
    """Each extraction has its voice's key as its digest."""
    enrollments = [
        Enrollment(context, step, extraction, context.archive.read_voice_provenance(extraction.digest))
        for extraction in extractions
    ]
    events = [event for event in apply_enrollments(context, enrollments) if event]
    notices = {(notice.code, notice.speaker): notice for event in events for notice in event.notices or []}
    events[-1].notices = list(notices.values()) or None
    return events[-1]


def _prepare_vector_collection(context: Context, command: EnrollVector) -> None:
    choose_vector_model(context.collection, command)
    convert_vectors(context.collection, [command])  # A file of the wrong model creates nothing.
    _create_collection(context)


def _create_collection(context: Context) -> None:
    if not context.collection.exists:
        context.collection.create_with_same_model()


def _reindex_if_due(context: Context, count: int, *, is_last: bool) -> None:
    context.enrollments_until_staleness_check -= count
    if is_last and not context.worker and context.enrollments_until_staleness_check <= 0:
        reindex_if_stale(context.collection)
        # Counting a large gallery takes longer than an enrolment, and a thousandth more changes little.
        context.enrollments_until_staleness_check = context.collection.store.count_entries() // 1000
