"""Applies again the erasures that the store lacks. Applying one that it has changes nothing."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

from msgspec.structs import replace

from voxsieve.schema.errors import StoreError, StoreUnavailableError
from voxsieve.schema.speakers import Delete
from voxsieve.service.context import Context
from voxsieve.service.handlers.erasure import delete_speakers
from voxsieve.service.ledger import EntryWrite, Ledger, TombstoneWrite
from voxsieve.service.planned_receipts import store_planned_receipts
from voxsieve.service.requests import Origin, Position, Request
from voxsieve.service.speakers.tombstones import compute_removal_key
from voxsieve.service.web.access import AccessControl
from voxsieve.service.write_order import ItemStamps, get_removal_time, is_enrolled_after, record_removal
from voxsieve.state.erasure_records import ErasureRecord, compute_name_digest
from voxsieve.state.integrity import discard_damaged_entries
from voxsieve.state.profiles import SpeakerProfile, decode_profile, set_profile
from voxsieve.state.provenance import decode_sources
from voxsieve.state.speaker_entries import remove_recordings
from voxsieve.state.stamps import ItemKind
from voxsieve.state.stores.base import FIELDS, Change, Entry, Store
from voxsieve.state.web_store import open_web_store

logger = logging.getLogger(__name__)


class ErasureRestorer:
    """Pass it every record, in any order, then call `restore_erasures`.

    With `is_first_recovery`, it also takes the speakers' records of an earlier collection, which had other keys.
    """

    def __init__(self, context: Context, location: str, *, is_first_recovery: bool) -> None:
        self._context, self._location, self._is_first_recovery = context, location, is_first_recovery
        self._records: list[ErasureRecord] = []
        self._keys_by_digest: dict[str, dict[int, int]] = {}  # By the id of an earlier collection.
        # The key and the timestamp of each lost move's source, by its target's name digest.
        self._sources: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def add_records(self, records: Sequence[ErasureRecord]) -> None:
        """Keep those whose entries have no tombstone that is as late."""
        context, collection_id = self._context, self._context.collection.settings.id
        store_planned_receipts(context, records)
        self._records += [item for item in records if item.kind == "api_key"]
        for kind, store in (("recordings", context.archive.recordings), ("voices", context.archive.voices)):
            selected = [item for item in records if item.kind == kind]
            tombstones = _read_tombstones(store, [key for item in selected for key in item.keys])
            for item in selected:
                if keys := [key for key in item.keys if tombstones[key] < item.timestamp]:
                    self._records.append(replace(item, keys=keys))
        selected = [item for item in records if item.collection_id == collection_id]
        if self._is_first_recovery:
            earlier = [item for item in records if item.collection_id not in ("", collection_id)]
            self._register_earlier_records(earlier)
            selected += map(self._translate_keys, earlier)
        tombstones = _read_tombstones(context.collection.store, [key for item in selected for key in item.keys[:1]])
        self._records += [item for item in selected if not item.keys or tombstones[item.keys[0]] < item.timestamp]

    def restore_erasures(self, on_progress: Callable[[], object], *, is_before_replay: bool) -> int:
        """Return how many of them removed something."""
        restored_count, moved_digests, writer = 0, set[int](), self._context.archive_writer
        for record in sorted(self._records, key=lambda item: (item.timestamp, item.kind != "move")):
            if record.kind == "api_key":
                restored_count += self._restore_revocation(record)
            elif record.kind == "recordings":
                restored_count += writer.restore_recording_erasure(record.keys, _build_origin(record.timestamp))
            elif record.kind == "voices":
                restored_count += writer.restore_voice_erasure(record.keys, _build_origin(record.timestamp))
            elif record.kind == "move":
                moved_digests.add(source_digest := record.name_digests[0])
                sources = [*self._sources.pop(source_digest, ()), (_get_speaker_key(record), record.timestamp)]
                self._sources[record.name_digests[1]] += sources
            # The name has passed to another person. The replay must first move the earlier one away from it.
            elif not (is_before_replay and record.name_digests[0] in moved_digests):
                restored_count += self._restore_speaker_erasure(record)
            on_progress()
        if restored_count:
            self._context.request_scrub()
        return restored_count

    def _register_earlier_records(self, records: Sequence[ErasureRecord]) -> None:
        """Make a later `import` skip what they erased.

        A name digest is the speaker's key with `collection_id` as the secret, so its tombstone needs no name.
        """
        collection = self._context.collection
        if new_ids := {item.collection_id for item in records} - set(collection.settings.imported_secrets):
            collection.update(lambda old: replace(old, imported_secrets=sorted({*old.imported_secrets, *new_ids})))
        writes = [
            TombstoneWrite(compute_removal_key(collection, r.name_digests[0], r.item, r.collection_id), r.timestamp)
            for r in records
            if isinstance(r.item, int)
        ]
        self._context.speaker_ledger.apply_writes(writes)

    def _restore_revocation(self, record: ErasureRecord) -> bool:
        try:
            with closing(open_web_store(self._location)) as web_store:
                return AccessControl(web_store).restore_revocation(record)
        except StoreUnavailableError:
            raise
        except StoreError as error:  # As with an ACL that confines the worker to its collection.
            logger.error("cannot check that a revoked API key is still absent, so check `keys list`: %s", error)
            return False

    def _restore_speaker_erasure(self, record: ErasureRecord) -> bool:
        """A lost rename or merge has left the speaker under the earlier name, where the erasure must reach them."""
        targets = [(_get_speaker_key(record), record.timestamp), *self._sources.get(record.name_digests[0], ())]
        erase = self._erase_speaker if record.kind == "speaker" else partial(self._remove_item, record.item)
        return sum(erase(key, _build_origin(timestamp)) for key, timestamp in targets) > 0

    def _erase_speaker(self, key: int, origin: Origin) -> bool:
        context = self._context
        discard_damaged_entries(context.collection.store, [key])
        if not (profile := self._read_profile(key)) or is_enrolled_after(profile, origin.timestamp):
            context.speaker_ledger.apply_writes([TombstoneWrite(key, origin.timestamp or 0)])
            return False
        ((event,),) = delete_speakers(context, [Request(Delete(speaker=profile.speaker), origin)])
        return bool(event and not event.code)

    def _remove_item(self, item: str | int, key: int, origin: Origin) -> bool:
        """Remove a membership or a recording. The profile's `removals` tell whether the store has that already."""
        profile, collection = self._read_profile(key), self._context.collection
        kind: ItemKind = "watchlist" if isinstance(item, str) else "recording"
        if not profile or is_enrolled_after(profile, timestamp := origin.timestamp or 0):
            return False
        if get_removal_time(profile, kind, item) >= timestamp:
            return False
        if isinstance(item, int):
            removal_key = compute_removal_key(collection, key, item)
            self._context.speaker_ledger.apply_writes([TombstoneWrite(removal_key, timestamp)])
            plan = partial(self._plan_recording_removal, item, origin)
        else:
            plan = partial(_plan_membership_removal, item, origin)
        Ledger(collection.store, FIELDS).apply_writes([EntryWrite(key, origin.for_erasure_step(), plan)])
        updated = self._read_profile(key)
        return not updated or (updated.watchlists, updated.recordings) != (profile.watchlists, profile.recordings)

    def _plan_recording_removal(self, digest: int, origin: Origin, entry: Entry, change: Change) -> None:
        if not entry:
            return
        profile = decode_profile(entry["profile"])
        if not ItemStamps(profile, origin.stamp).find_later_stamp("recording", digest):
            if source := decode_sources(entry.get("sources")).get(digest):
                self._context.review.run_discarding_damage(
                    lambda review: review.clips.delete_clips([review.compute_clip_key(source.sha256)])
                )
            change.replace = remove_recordings(self._context.collection.codec, entry, {digest})
            if not change.replace:  # The rollback has also lost the speaker's other recordings.
                change.delete = True
                return
            # An enrolment looks for a removal's tombstone only if `removed_count` is not 0.
            profile = replace(decode_profile(change.replace["profile"]), removed_count=profile.removed_count + 1)
        set_profile(change, record_removal(profile, "recording", digest, origin.timestamp or 0))

    def _read_profile(self, key: int) -> SpeakerProfile | None:
        (data,) = self._context.collection.store.read_entries([key], ["profile"]).columns["profile"]
        return decode_profile(data) if data else None

    def _translate_keys(self, record: ErasureRecord) -> ErasureRecord:
        """The result has no key if nobody is enrolled under the name."""
        if (keys := self._keys_by_digest.get(record.collection_id)) is None:
            keys = {compute_name_digest(record.collection_id, name): key for key, name in self._iter_names()}
            self._keys_by_digest[record.collection_id] = keys
        return replace(record, keys=[keys[digest] for digest in record.name_digests[:1] if digest in keys])

    def _iter_names(self) -> Iterator[tuple[int, str]]:
        for page in self._context.collection.store.iter_changes({}, ["profile"]):
            yield from ((key, decode_profile(entry["profile"]).speaker) for key, entry in page.iter_entries() if entry)


def _get_speaker_key(record: ErasureRecord) -> int:
    """For an earlier collection's speaker who is not enrolled, it is the name digest, which no entry has."""
    return record.keys[0] if record.keys else record.name_digests[0]


def _build_origin(timestamp: int) -> Origin:
    """No partition has this number, so the stamp is ordered against every request's by time."""
    return Origin(timestamp=timestamp, is_recovery=True, parent_position=Position(-1, -1, timestamp))


def _plan_membership_removal(watchlist: str, origin: Origin, entry: Entry, change: Change) -> None:
    if entry:
        stamps = ItemStamps(profile := decode_profile(entry["profile"]), origin.stamp)
        if stamps.claim_item("watchlist", watchlist):
            profile = replace(profile, watchlists=[name for name in profile.watchlists if name != watchlist])
        set_profile(
            change, record_removal(stamps.update_profile(profile), "watchlist", watchlist, origin.timestamp or 0)
        )


def _read_tombstones(store: Store, keys: list[int]) -> dict[int, int]:
    return dict(zip(keys, store.read_tombstones(keys), strict=True)) if keys else {}
