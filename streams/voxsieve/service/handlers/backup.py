"""Exporting a collection, and restoring a backup into one."""

import itertools
from collections.abc import Container
from contextlib import closing
from functools import partial
from pathlib import Path

from voxsieve.schema.base import VERSION
from voxsieve.schema.exports import Export, ExportResult, Restore, RestoreResult
from voxsieve.service.archive_writer import ArchiveWriter
from voxsieve.service.context import Context
from voxsieve.service.ledger import EntryWrite, Ledger
from voxsieve.service.registry import handles
from voxsieve.service.requests import IN_PROCESS, Origin, Request, get_timestamp
from voxsieve.service.speakers.tombstones import compute_removal_key
from voxsieve.state.archive import Archive
from voxsieve.state.backup import BackupReader, open_backup, write_backup
from voxsieve.state.collection import Collection
from voxsieve.state.profiles import SpeakerProfile, decode_profile, decode_recording, decode_voice, set_profile
from voxsieve.state.review.store import ReviewStore
from voxsieve.state.speaker_entries import remove_recordings
from voxsieve.state.stores.base import ARCHIVED_VOICES, RECORDINGS, SPEAKERS, VOICE_IDS, Change, Entry
from voxsieve_engine.common import output_types
from voxsieve_engine.common.arrays import iter_blocks
from voxsieve_engine.common.outputs import check_output
from voxsieve_engine.common.progress import Progress

# A backup may be a copy of an older one, so its entries count as older than every erasure.
_BEFORE_ALL_ERASURES = Origin(timestamp=0)
_COMMIT_BATCH_RECORDINGS = 4096
_BATCH_PAGES = 8  # A commit rewrites most of SQLite's key index, whatever its size.


@handles(Export)
def export_backup(context: Context, request: Request[Export]) -> ExportResult:
    check_output(Path(request.command.path), output_types.BACKUP)
    (collection := context.collection).require_exists()
    on_progress = request.progress("Exporting", collection.store.count_entries())
    return ExportResult(speakers=write_backup(collection, Path(request.command.path), on_progress), version=VERSION)


@handles(Restore, uses_collection=False)
def restore_backup(context: Context, request: Request[Restore]) -> RestoreResult:
    origin = IN_PROCESS if request.command.restore_erased else _BEFORE_ALL_ERASURES
    result, start_timestamp = RestoreResult(version=VERSION), get_timestamp()
    with closing(context.open_store()) as store, open_backup(Path(request.command.path)) as backup:
        collection = backup.prepare_collection(Collection(store, context.requested_model))
        _repair_archive(backup, collection, Origin(timestamp=start_timestamp))
        _restore_speakers(backup, collection, origin, result, request.progress)
        _restore_voice_ids(backup, collection)
        _restore_archive(backup, collection, origin, result)
        backup.restore_review_data(collection)
        result.repaired_entries, result.tightened_watchlists = backup.repaired_count, backup.tightened_watchlists
    return result


def _restore_speakers(
    backup: BackupReader, collection: Collection, origin: Origin, result: RestoreResult, progress: Progress
) -> None:
    def plan_restore(profile: SpeakerProfile, fields: Entry, entry: Entry, change: Change) -> None:
        applicable = newer_tombstones if change.key in repair_origins else tombstones
        if not entry and (remaining := _drop_erased_recordings(collection, profile.speaker, fields, applicable)):
            change.replace = dict(remaining)
            set_profile(change, profile if remaining is fields else decode_profile(remaining["profile"]))

    tombstones = {} if origin.timestamp is None else collection.store.list_tombstones()
    # A damaged speaker may have been enrolled again since an erasure. The backup's copy is then newer than its own
    # tombstones, so only later ones exclude it.
    backup_tombstones = backup.get_tombstones(SPEAKERS)
    newer_tombstones = {key for key, timestamp in tombstones.items() if timestamp > backup_tombstones.get(key, 0)}
    repair_origins = {
        key: Origin(timestamp=backup_tombstones.get(key, 0)) for key in backup.discarded_keys[SPEAKERS] if tombstones
    }
    ledger, on_progress = Ledger(collection.store), progress("Importing", None)
    for pages in itertools.batched(backup.iter_pages(collection, SPEAKERS), _BATCH_PAGES, strict=False):
        entries = [item for page in pages for item in page.iter_entries()]
        row_count = len(entries)
        if not tombstones:  # An absent speaker then needs no plan.
            entries = _insert_speakers(collection, entries)
            result.added_speakers += row_count - len(entries)
        decoded = ((key, entry, decode_profile(entry["profile"])) for key, entry in entries)
        rows = [row for row in decoded if not row[2].has_expired]
        result.expired_speakers += len(entries) - len(rows)
        outcomes = ledger.apply_writes(
            [
                EntryWrite(key, repair_origins.get(key, origin), partial(plan_restore, profile, entry))
                for key, entry, profile in rows
            ]
        )
        result.added_speakers += outcomes.count("written")
        skipped = {row[0]: row[2].speaker for row, outcome in zip(rows, outcomes, strict=True) if outcome != "written"}
        for key, entry in collection.store.read_entries(list(skipped), ["profile"]).iter_entries():
            if entry:  # It may have been enrolled again since an erasure.
                result.kept_speakers += 1
            else:
                result.erased_speakers.append(skipped[key])
        on_progress(row_count)


def _insert_speakers(collection: Collection, entries: list[tuple[int, Entry]]) -> list[tuple[int, Entry]]:
    """Return the entries that were not written: their speakers have expired, exist or have a tombstone."""
    changes = [
        Change(key, None, entry, expires=profile.due_time, expected_tombstone=0)
        for key, entry in entries
        if not (profile := decode_profile(entry["profile"])).has_expired
    ]
    if (written := collection.store.write_changes(changes)).count(True) == len(entries):
        return []
    written_keys = {change.key for change in itertools.compress(changes, written)}
    return [item for item in entries if item[0] not in written_keys]


def _drop_erased_recordings(collection: Collection, speaker: str, entry: Entry, tombstones: Container[int]) -> Entry:
    """The result is empty if the speaker was erased, here or in a collection whose backup was imported."""
    if not tombstones:
        return entry
    secrets = [collection.settings.secret, *collection.settings.imported_secrets]
    keys = {secret: collection.hash_speaker_name(speaker, secret) for secret in secrets}
    if any(key in tombstones for key in keys.values()):
        return {}
    removed = {
        digest
        for digest in collection.codec.decode_records(entry["vectors"])["digest"].tolist()
        if any(compute_removal_key(collection, key, digest, secret) in tombstones for secret, key in keys.items())
    }
    return remove_recordings(collection.codec, entry, removed) if removed else entry


def _repair_archive(backup: BackupReader, collection: Collection, origin: Origin) -> None:
    """A discarded entry was live, so its tombstones are those of an erasure before it was ingested again."""
    for section in (ARCHIVED_VOICES, RECORDINGS):
        ledger, keys = Ledger(collection.store.get_section(section)), backup.discarded_keys[section]
        for page in backup.iter_pages(collection, section) if keys else ():
            ledger.apply_writes(
                [
                    EntryWrite(key, origin, partial(_plan_insert, entry))
                    for key, entry in page.iter_entries()
                    if key in keys and not (section == RECORDINGS and decode_recording(entry["profile"]).is_pending)
                ]
            )


def _restore_voice_ids(backup: BackupReader, collection: Collection) -> None:
    """The collection's own merges and splits are kept. An erased id keeps its aliases, so no tombstone applies."""
    ledger = Ledger(collection.store.get_section(VOICE_IDS))
    for page in backup.iter_pages(collection, VOICE_IDS):
        ledger.apply_writes([EntryWrite(key, IN_PROCESS, partial(_plan_insert, e)) for key, e in page.iter_entries()])


def _plan_insert(fields: Entry, entry: Entry, change: Change) -> None:
    if not entry:
        change.replace = fields


def _restore_archive(backup: BackupReader, collection: Collection, origin: Origin, result: RestoreResult) -> None:
    writer, pending_keys, restored_keys = (
        ArchiveWriter(archive := Archive(collection), ReviewStore(collection.unfenced_store)),
        [],
        set(),
    )
    for page in backup.iter_pages(collection, RECORDINGS):
        recordings = [decode_recording(entry["profile"]) for _, entry in page.iter_entries()]
        recordings = [recording for recording in recordings if not recording.is_pending]
        stored = archive.read_recordings(recording.key for recording in recordings)
        for recording, outcome in zip(recordings, writer.begin_recordings(recordings, origin), strict=True):
            if outcome == "written":
                pending_keys.append(recording.key)
            if outcome != "erased":
                restored_keys.add(recording.key)
            elif recording.key not in stored:
                result.erased_recordings.append(recording.recording)
    for page in backup.iter_pages(collection, ARCHIVED_VOICES):
        entries = {
            key: entry
            for key, entry in page.iter_entries()
            if decode_voice(entry["profile"]).recording.key in restored_keys
        }
        result.erased_appearances += writer.write_voices(entries, origin, overwrite=False).count("erased")
    for block in iter_blocks(len(pending_keys), _COMMIT_BATCH_RECORDINGS):
        result.added_recordings += writer.commit_recordings(pending_keys[block], origin).count("written")
