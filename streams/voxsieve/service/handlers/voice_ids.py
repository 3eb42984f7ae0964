"""Listing, merging, splitting and erasing voice ids."""

import numpy as np
from msgspec.structs import replace

from voxsieve.schema.base import VERSION, Notice, Result
from voxsieve.schema.errors import ErasedVoiceError, UnknownGroupError
from voxsieve.schema.review import ReviewCounts
from voxsieve.schema.voice_ids import (
    DeleteVoice,
    Discover,
    GetVoice,
    MergeVoices,
    SplitVoice,
    VoiceEvent,
    VoiceGroupList,
    VoiceGroupResult,
)
from voxsieve.service.context import Context
from voxsieve.service.planned_receipts import plan_receipt
from voxsieve.service.registry import handles
from voxsieve.service.requests import Request
from voxsieve.service.voice_groups import describe_clusters, read_cluster_name
from voxsieve.service.voice_ids.clusters import Cluster, build_clusters
from voxsieve.state.profiles import compute_appearance_key
from voxsieve.state.records import hash_name
from voxsieve.state.voice_ids.aliases import format_voice_id, parse_voice_id


@handles(Discover)
def discover_voices(context: Context, request: Request[Discover]) -> VoiceGroupList:
    command, table = request.command, context.voice_clusters.load_table(request.progress)
    roots, recording_counts = context.voice_clusters.rank_roots(table)
    roots = roots[recording_counts >= command.min_recordings]
    if not command.include_known:
        roots = roots[~np.isin(roots, table.find_roots(np.fromiter(context.voice_ids.names.read_names(), np.int64)))]
    end = min(len(roots), command.offset + command.limit)
    groups = describe_clusters(context, build_clusters(table, roots[min(command.offset, end) : end]))
    return VoiceGroupList(
        voices=[group for group in groups if command.include_known or not group.matched_speaker],
        total=len(roots),
        next_offset=end if end < len(roots) else None,
        version=VERSION,
    )


@handles(GetVoice)
def get_voice(context: Context, request: Request[GetVoice]) -> VoiceGroupResult:
    cluster = context.voice_clusters.resolve_id(voice_id := request.command.voice_id, request.progress)
    if not (groups := describe_clusters(context, [cluster])):
        raise UnknownGroupError(f"the recordings of {voice_id} are still being indexed or erased")
    return VoiceGroupResult(voice=groups[0], version=VERSION)


@handles(MergeVoices)
def merge_voices(context: Context, request: Request[MergeVoices]) -> VoiceEvent:
    command, published = request.command, request.published_result
    if isinstance(published, VoiceEvent):  # It was valid. Recovery may have erased an id's appearances early.
        merged_id, root = (parse_voice_id(text or "") for text in (published.merged_id, published.voice_id))
        if merged_id is not None and root is not None:
            context.voice_ids.writer.merge_ids([(merged_id, root)])
            return build_merge_event(merged_id, root)
    source, target = (context.voice_clusters.resolve_id(i, request.progress) for i in (command.voice_id, command.into))
    if len({read_cluster_name(context, cluster) for cluster in (source, target)} - {None}) > 1:
        reason = "the two ids are named as different speakers; if they are one person, merge the speakers first"
        return replace(VoiceEvent.build_rejection("conflict", reason), voice_id=command.voice_id)
    # If they are already merged, as in a retry, the event names whichever requested id is the alias.
    candidates = [source.root, parse_voice_id(command.voice_id), parse_voice_id(command.into)]
    if (merged_id := next((item for item in candidates if item != target.root), None)) is None:
        return replace(VoiceEvent.build_rejection("invalid_request", "the two ids are the same"), voice_id=command.into)
    context.voice_ids.writer.merge_ids([(source.root, target.root)])
    return build_merge_event(merged_id, target.root)


def build_merge_event(merged_id: int, root: int) -> VoiceEvent:
    voice_id, alias = format_voice_id(root), format_voice_id(merged_id)
    return VoiceEvent(type="voices_merged", voice_id=voice_id, merged_id=alias, version=VERSION)


@handles(SplitVoice)
def split_voice(context: Context, request: Request[SplitVoice]) -> VoiceEvent:
    command = request.command
    cluster = context.voice_clusters.resolve_id(command.voice_id, request.progress)
    if command.appearances:
        event = _move_appearances(context, cluster, command.appearances.split(","), request.published_result)
    else:
        event = _restore_alias(context, cluster, parse_voice_id(command.voice_id))
    return replace(event, voice_id=format_voice_id(cluster.root))


def _move_appearances(
    context: Context, cluster: Cluster, appearance_ids: list[str], published: Result | None
) -> VoiceEvent:
    keys = {compute_appearance_key(item): item for item in appearance_ids}
    # A published split was valid. Recovery may have erased some of the id's appearances earlier than users did.
    if not (isinstance(published, VoiceEvent) and (new_id := parse_voice_id(published.new_id or ""))):
        # A retry derives the same id, and finishes the move.
        new_id = hash_name(f"split {cluster.root} {sorted(keys)}")
        member_keys = {*cluster.keys, *context.voice_clusters.list_member_keys([new_id])}
        if foreign_ids := [item for key, item in keys.items() if key not in member_keys]:
            return VoiceEvent.build_rejection(
                "not_found", f"the appearance {foreign_ids[0]} does not have this voice id"
            )
        if keys.keys() >= set(cluster.keys):
            return VoiceEvent.build_rejection(
                "invalid_request", "these are all of the id's appearances; one must remain"
            )
    context.voice_ids.writer.separate_id(new_id, cluster.root)
    context.voice_ids.writer.set_voice_ids(dict.fromkeys(keys, new_id), overwrite=True)
    return _build_split_event(context, cluster, new_id)


def _restore_alias(context: Context, cluster: Cluster, alias: int | None) -> VoiceEvent:
    if alias is None or alias not in cluster.aliases:
        reason = "give the appearances to move to a new id or, to undo a merge, the id that became an alias"
        return VoiceEvent.build_rejection("invalid_request", reason)
    context.voice_ids.writer.separate_id(alias, cluster.root)
    return _build_split_event(context, cluster, alias)


def _build_split_event(context: Context, cluster: Cluster, new_id: int) -> VoiceEvent:
    moved_count = len(context.voice_clusters.list_member_keys([new_id]))
    return VoiceEvent(
        type="voice_split",
        new_id=format_voice_id(new_id),
        appearances=moved_count,
        notices=_build_name_notices(context, cluster, "the recordings that naming the id enrolled are unchanged"),
        version=VERSION,
    )


@handles(DeleteVoice)
def delete_voice(context: Context, request: Request[DeleteVoice]) -> VoiceEvent:
    try:
        cluster = context.voice_clusters.resolve_id(request.command.voice_id, request.progress)
    except ErasedVoiceError:
        context.request_scrub()  # An earlier attempt may have stopped before its scrub.
        raise
    event = VoiceEvent(type="voice_deleted", voice_id=format_voice_id(cluster.root), version=VERSION)
    plan_receipt(context, request, replace(event, appearances=len(cluster.keys)))
    erased_count, review_counts, writer = 0, [], context.archive_writer
    # Another process may be adding voices.
    while keys := writer.select_earlier_voices(context.voice_clusters.list_member_keys([cluster.root]), request.origin):
        review_counts.append(writer.erase_voices(keys, request.origin))
        erased_count += len(keys)
    context.request_scrub()
    context.voice_ids.sync()
    return replace(
        event,
        appearances=erased_count,
        review=ReviewCounts.sum_counts(review_counts),
        notices=_build_name_notices(context, cluster, "the speaker stays enrolled, with copies of its voiceprints"),
    )


def _build_name_notices(context: Context, cluster: Cluster, message: str) -> list[Notice] | None:
    name = read_cluster_name(context, cluster)
    return [Notice(code="named_voice", message=message, speaker=name)] if name else None
