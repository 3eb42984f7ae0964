"""A portable backup: one zip file with a collection's settings, model, scoring, speakers, archive and tombstones."""

import itertools
import secrets
import struct
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from voxsieve.schema.errors import ModelMismatchError, RequestError, StoreError
from voxsieve.state.backup_files import create_archive, open_archive, read_summary
from voxsieve.state.collection import Collection
from voxsieve.state.encryption.envelope import BackupSummary
from voxsieve.state.generation import Generation
from voxsieve.state.integrity import REBUILD_REMEDY, find_collection_damage, find_section_damage, iter_counted_pages
from voxsieve.state.legacy_names import normalize_profile, normalize_watchlists
from voxsieve.state.profiles import decode_profile
from voxsieve.state.records import RecordCodec
from voxsieve.state.review.backup import restore_review_members, verify_review_members, write_review_members
from voxsieve.state.review.store import ReviewStore
from voxsieve.state.settings import Settings, read_settings
from voxsieve.state.speaker_entries import merge_speakers
from voxsieve.state.stores.base import (
    ARCHIVED_VOICES,
    FIELDS,
    FORMAT,
    LAYOUT_FORMAT,
    RECORDINGS,
    SECTION_NAMES,
    SPEAKERS,
    VECTOR_SECTIONS,
    Change,
    Entry,
    Page,
    Store,
)
from voxsieve.state.stores.keys import generate_secret
from voxsieve_engine.common import output_types
from voxsieve_engine.common.errors import ModelError, OutputError
from voxsieve_engine.common.outputs import open_output
from voxsieve_engine.common.packing import pack, unpack
from voxsieve_engine.models.model import Model

_EXPORTED_FIELDS = [name for name in FIELDS if name != "staged"]
_TOMBSTONE_BATCH = 4096
_LOCAL_HEADER = struct.Struct("<26xHH")  # A zip member's header, which ends with the sizes of its name and extra field.
# What `zipfile`, `msgspec` and the models raise for damaged input.
_DAMAGE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    msgspec.DecodeError,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    ValueError,
    ModelError,
    ModelMismatchError,
)


class _Contents(msgspec.Struct):
    """The member `contents`, which backups have from format 3."""

    entry_counts: dict[str, int]  # Both by section name.
    tombstones: dict[str, dict[int, int]]


def write_backup(collection: Collection, path: Path, on_progress: Callable[[int], object] = int) -> int:
    """Return the number of speakers written. Concurrent writes are allowed: each entry is complete, at its latest."""
    collection.refresh()
    collection.require_exists()
    contents = _Contents({}, {})
    settings = replace(collection.settings, format=FORMAT, epoch=0, migration=None, previous_models=[])
    summary = BackupSummary.from_secret(settings.secret, contents.entry_counts)  # The counts are added below.
    with open_output(path, output_types.BACKUP) as file, create_archive(file, summary) as archive:
        archive.writestr("settings.json", msgspec.json.encode(settings))
        archive.writestr("model.vxm", collection.model.to_bytes())
        archive.writestr("generation", pack(collection.generation))
        # A recording's entry implies that all its voices exist, so recordings are read first and restored last.
        for section in dict.fromkeys([RECORDINGS, ARCHIVED_VOICES, *SECTION_NAMES]):
            name, store, is_live = SECTION_NAMES[section], collection.store.get_section(section), dict[int, bool]()
            # During a promotion, the store's count includes entries that read as deleted.
            is_promoting = collection.settings.migration and collection.settings.migration.state == "promoting"
            pages = (
                store.iter_changes({}, _EXPORTED_FIELDS)
                if is_promoting
                else iter_counted_pages(store, _EXPORTED_FIELDS)
            )
            for index, page in enumerate(_drop_expired(store, pages) if section == SPEAKERS else pages):
                archive.writestr(f"{name}/{index:09}", pack(page))
                is_live.update(zip(page.keys, map(bool, page.columns["profile"]), strict=True))
                on_progress(len(page.keys) if section == SPEAKERS else 0)
            contents.entry_counts[name], contents.tombstones[name] = sum(is_live.values()), store.list_tombstones()
        write_review_members(ReviewStore(collection.unfenced_store), archive)
        archive.writestr("contents", pack(contents))
        collection.refresh_same_model()  # Otherwise the pages may mix two models' voiceprints.
        _check_replaceable(path, summary)
    return contents.entry_counts["speakers"]


def _drop_expired(store: Store, pages: Iterable[Page]) -> Iterator[Page]:
    """An expired speaker is still stored if nothing could erase them yet, as on a read-only mount."""
    expired_keys = set(store.list_expired_keys(time.time()))
    for page in pages:
        if not expired_keys.isdisjoint(page.keys):
            entries = dict(page.iter_entries())
            for key in expired_keys.intersection(entries):
                if entries[key] and decode_profile(entries[key]["profile"]).has_expired:
                    entries[key] = {}
            page = Page.from_entries(entries, _EXPORTED_FIELDS)
        yield page


def check_replacement(path: Path, new_path: Path) -> None:
    """For a backup that another process has written, and that is about to replace `path`."""
    try:
        summary = read_summary(new_path)
    except _DAMAGE_ERRORS as error:
        raise OutputError(f"cannot write {path}: the download is not a backup ({error})") from None
    _check_replaceable(path, summary)


def _check_replaceable(path: Path, summary: BackupSummary) -> None:
    """A collection that was lost and created again has another secret, and must not overwrite the only full copy."""
    with suppress(*_DAMAGE_ERRORS):
        if (old := read_summary(path)).secret_digest == summary.secret_digest:
            return
        old_counts = old.entry_counts
        for name, count in summary.entry_counts.items():
            if old_counts.get(name, 0) > count:
                raise OutputError(
                    f"cannot write {path}: it is a backup of another collection, with {old_counts[name]} {name} where "
                    f"this one has {count}; choose another name, or remove it first"
                )


@contextmanager
def open_backup(path: Path) -> Iterator[BackupReader]:
    """Verify the whole backup first. If the block succeeds, add its tombstones to the prepared collection."""
    with ExitStack() as stack:
        try:
            archive = stack.enter_context(open_archive(stack.enter_context(path.open("rb")), path))
            reader = BackupReader(archive, path)
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise RequestError(f"cannot read {path}: {error.strerror}") from None
        except _DAMAGE_ERRORS as error:
            raise RequestError(f"{path} is damaged, or is not a backup ({error})") from None
        yield reader
        reader.finish_restore()


class BackupReader:
    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self.tightened_watchlists: dict[str, float] = {}  # Existing watchlists that took the backup's stricter rate.
        # By section: the damaged entries that `prepare_collection` removed, for the backup to replace.
        self.discarded_keys: dict[str, set[int]] = {section: set() for section in SECTION_NAMES}
        self._archive, self._path = archive, path
        self._target: Collection | None = None
        _verify_layout(archive)
        settings = read_settings(archive.read("settings.json"), str(path))
        self._settings = replace(settings, watchlists=normalize_watchlists(settings.watchlists))
        self._is_legacy = settings.format < LAYOUT_FORMAT
        self._model = Model.from_bytes(archive.read("model.vxm"))
        self._generation = unpack(archive.read("generation"), Generation)
        self._codec = RecordCodec(self._model, settings.embedding_type)
        self._contents = _Contents({}, {}) if self._is_legacy else unpack(archive.read("contents"), _Contents)
        self._renamed_speakers: set[str] = set()  # Normalised names that differ from a stored one.
        for section in SECTION_NAMES:
            self._verify_section(section)
        verify_review_members(archive)

    @property
    def repaired_count(self) -> int:
        return sum(map(len, self.discarded_keys.values()))

    def get_tombstones(self, section: str) -> dict[int, int]:
        return self._contents.tombstones.get(SECTION_NAMES[section], {})

    def prepare_collection(self, collection: Collection) -> Collection:
        """Create the collection if necessary, add the backup's watchlists, and return the collection to write to.

        Damaged entries are removed if the backup has them all, and are an error otherwise.
        """
        settings = self._settings
        if collection.requested_model:
            settings.check_model(collection.requested_model, "the backup")
        target = Collection(collection.unfenced_store)
        if not target.exists:
            # With the backup's secret, its tombstones apply to the new collection.
            secret = settings.secret or generate_secret()
            fresh = replace(settings, format=FORMAT, id=secrets.token_hex(8), secret=secret, previous_generation=None)
            target.create_from(self._model, self._generation, fresh)
        if target.settings.model != settings.model:
            raise RequestError(
                f"the backup's model, {settings.model_name} ({settings.model[:12]}), is not this collection's; "
                "import it into a new --collection, migrate that, and export it again"
            )
        self._discard_damaged_entries(target)

        def add_watchlists(current: Settings) -> Settings:
            rates = current.watchlists
            self.tightened_watchlists = {name: r for name, r in settings.watchlists.items() if r < rates.get(name, 0)}
            return replace(current, format=FORMAT, watchlists=settings.watchlists | rates | self.tightened_watchlists)

        target.update(add_watchlists)
        self._target = target
        return target

    def iter_pages(self, collection: Collection, section: str) -> Iterator[Page]:
        """Yield each live entry once, keyed and encoded for `collection`. Expired speakers are included.

        Restore `ARCHIVED_VOICES` before `RECORDINGS`.
        """
        for page in self._iter_normalized_pages(section) if self._is_legacy else self._iter_stored_pages(section):
            columns = page.columns
            if section == SPEAKERS and collection.settings.secret != self._settings.secret:
                names = (decode_profile(profile or b"").speaker for profile in columns["profile"])
                page = Page(list(map(collection.hash_speaker_name, names)), columns)
            if section in VECTOR_SECTIONS:
                columns["vectors"] = [*self._codec.transcode([*filter(None, columns["vectors"])], collection.codec)]
            if not collection.stores_kernel:
                columns["kernel"] = [None] * len(page.keys)
            if not collection.stores_codes:
                columns["codes"] = [None] * len(page.keys)
            yield page

    def restore_review_data(self, collection: Collection) -> None:
        restore_review_members(ReviewStore(collection.unfenced_store), self._archive)

    def finish_restore(self) -> None:
        """Tombstones come last, so that they cannot exclude a speaker who was enrolled again after an erasure."""
        if not (target := self._target):
            return

        # A speaker's tombstone cannot be converted to another secret without the name, so its secret is stored too.
        def add_secrets(current: Settings) -> Settings:
            combined = {*current.imported_secrets, *self._settings.imported_secrets, self._settings.secret}
            return replace(current, imported_secrets=sorted(combined - {current.secret}))

        if self.get_tombstones(SPEAKERS):
            target.update(add_secrets)
        for section in SECTION_NAMES:
            _write_tombstones(target.store.get_section(section), self.get_tombstones(section))
            if self.repaired_count and (damaged := find_section_damage(target.unfenced_store, section)):
                raise StoreError(f"{target.store.location} is still damaged: {damaged[0].reason}; {REBUILD_REMEDY}")

    def _verify_section(self, section: str) -> None:
        """Reading a member verifies its CRC."""
        count = 0
        for page in self._iter_stored_pages(section):
            count += len(page.keys)
            if section in VECTOR_SECTIONS:
                self._codec.verify_vectors(page.columns["vectors"])
            for _, entry in page.iter_entries() if self._is_legacy else ():
                profile = normalize_profile(section, entry["profile"])
                if section == SPEAKERS and (name := decode_profile(profile).speaker) != _read_speaker(entry):
                    self._renamed_speakers.add(name)
        name = SECTION_NAMES[section]
        if not self._is_legacy and count != (expected_count := self._contents.entry_counts.get(name, 0)):
            raise ValueError(f"it has {count} of its {expected_count} {name}")

    def _iter_stored_pages(self, section: str) -> Iterator[Page]:
        """The newest page comes first, since an entry that changed during the export is stored twice."""
        prefix, seen_keys = f"{SECTION_NAMES[section]}/", set[int]()
        page_count = sum(name.startswith(prefix) and name != prefix for name in self._archive.namelist())
        for index in reversed(range(page_count)):
            page = unpack(self._archive.read(f"{prefix}{index:09}"), Page)
            keys, columns = page.keys, page.columns
            is_complete = [len(columns.get(name, ())) for name in _EXPORTED_FIELDS] == [len(keys)] * len(columns)
            if not (is_complete and all(columns["profile"]) and seen_keys.isdisjoint(keys)):
                entries = {key: entry for key, entry in page.iter_entries() if entry and key not in seen_keys}
                page = Page.from_entries(entries, _EXPORTED_FIELDS)
            if page.keys:
                yield page
            seen_keys.update(keys)

    def _iter_normalized_pages(self, section: str) -> Iterator[Page]:
        """For a legacy backup, whose keys `iter_pages` derives from the names."""
        merged: dict[str, Entry] = {}
        for page in self._iter_stored_pages(section):
            for key, entry in list((entries := dict(page.iter_entries())).items()):
                entry["profile"] = normalize_profile(section, entry["profile"])
                if section == SPEAKERS and (name := _read_speaker(entry)) in self._renamed_speakers:
                    merged[name] = merge_speakers(self._codec, merged.get(name, {}), entries.pop(key))
            if entries:
                yield Page.from_entries(entries, _EXPORTED_FIELDS)
        if merged:
            yield Page.from_entries(dict(enumerate(merged.values())), _EXPORTED_FIELDS)

    def _discard_damaged_entries(self, collection: Collection) -> None:
        store = collection.unfenced_store
        damaged = {section: find_section_damage(store, section) for section in SECTION_NAMES}
        for damage in itertools.chain(find_collection_damage(store), *damaged.values()):
            if damage.key is None:
                raise StoreError(f"{store.location} is damaged beyond repair: {damage.reason}; {REBUILD_REMEDY}")
        keys = {section: {d.key for d in items if d.key is not None} for section, items in damaged.items() if items}
        for section, section_keys in keys.items():
            if missing := section_keys.difference(*(page.keys for page in self.iter_pages(collection, section))):
                raise StoreError(
                    f"{store.location} has {len(missing)} damaged {SECTION_NAMES[section]} that {self._path} lacks; "
                    "`voxsieve check` lists them; delete them first, or import into a new --collection"
                )
        for section, section_keys in keys.items():
            store.get_section(section).discard_entries(list(section_keys))
            self.discarded_keys[section] = section_keys


def _verify_layout(archive: zipfile.ZipFile) -> None:
    """A damaged zip directory can omit or rename members, and earlier formats have no list to compare it with."""
    assert archive.fp
    offset = 0
    for member in sorted(archive.infolist(), key=lambda member: member.header_offset):
        if member.header_offset != offset:
            break
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename} has an unknown compression")
        archive.open(member).close()  # Compares the directory's name with that in the member's header.
        archive.fp.seek(offset)
        name_size, extra_size = _LOCAL_HEADER.unpack(archive.fp.read(_LOCAL_HEADER.size))
        offset += _LOCAL_HEADER.size + name_size + extra_size + member.compress_size
    if offset != archive.start_dir:
        raise ValueError("its zip directory does not list all its members")


def _read_speaker(entry: Entry) -> str:
    return decode_profile(entry["profile"]).speaker


def _write_tombstones(store: Store, tombstones: dict[int, int]) -> None:
    for batch in itertools.batched(tombstones, _TOMBSTONE_BATCH, strict=False):
        keys = list(batch)
        while keys:
            profiles = store.read_entries(keys, ["profile"]).columns["profile"]
            changes = [Change(k, profile, tombstone=tombstones[k]) for k, profile in zip(keys, profiles, strict=True)]
            keys = [key for key, is_written in zip(keys, store.write_changes(changes), strict=True) if not is_written]
