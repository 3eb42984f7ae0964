"""Voice ids under crashes, races, corrections and erasures. The voiceprints are simulated."""

import itertools
import shutil
import zlib
from contextlib import ExitStack, closing

import msgspec
import numpy as np
import pytest

from tests.support.archives import VoiceprintIngester
from tests.support.damage import damage_entry
from tests.support.population import enroll_extractions, enroll_population, simulate_voiceprints
from tests.support.residue import count_fragments
from voxsieve import Voxsieve, VoxsieveError
from voxsieve.schema.errors import DamagedStoreError
from voxsieve.schema.options import SearchOptions
from voxsieve.service.ledger import EntryWrite, Ledger
from voxsieve.service.requests import IN_PROCESS, Origin, Position
from voxsieve.service.voice_ids import assigner
from voxsieve.state.profiles import compute_appearance_key, decode_voice
from voxsieve.state.stores.base import ARCHIVED_VOICES, FORMAT, RECORDINGS, VOICE_IDS
from voxsieve.state.voice_ids.aliases import parse_voice_id
from voxsieve.state.voice_ids.members import quantize_directions
from voxsieve_engine.extraction.batch import Extraction


class SimulatedCrash(BaseException):
    pass


class SimulatedArchive:
    """One process, with the Python API on the same store."""

    def __init__(self, model, location, collection):
        self.model, self.ingester = model, VoiceprintIngester(location, collection)
        self.gallery = Voxsieve(location, collection=collection)
        self.api, self.context = self.gallery.archive, self.ingester.context

    def simulate_recording(self, name, speakers):
        return simulate_voiceprints(self.model, speakers, seed=10_000 + zlib.crc32(name.encode()))

    def ingest(self, name, *speakers, origin=IN_PROCESS):
        return self.ingester.ingest(name, self.simulate_recording(name, speakers), origin)

    def ingest_twice(self, speaker):
        """Give one speaker two ids, as two processes that cannot see each other would."""
        first, second = self.ingest(f"{speaker}a", speaker), self.ingest(f"{speaker}b", speaker)
        key = compute_appearance_key(f"{second.id}:1")
        self.context.voice_ids.writer.set_voice_ids({key: key}, overwrite=True)
        return first.voice_ids[0], f"v{key:016x}"

    def list_groups(self):
        return {item.group: item.recordings for item in self.api.discover(1, include_known=True)}

    def remove_ids(self):
        """Leave the store as format 3 had it."""

        def plan_removal(entry, change):
            voice = msgspec.structs.replace(decode_voice(entry["profile"]), voice_id=None)
            change.replace["profile"] = msgspec.json.encode(voice)

        voices = self.context.archive.voices
        keys = [key for page in voices.iter_changes({}, ["profile"]) for key in page.keys]
        Ledger(voices).apply_writes([EntryWrite(key, IN_PROCESS, plan_removal) for key in keys])
        self.context.collection.update(lambda settings: msgspec.structs.replace(settings, format=3))

    def close(self):
        self.ingester.close()
        self.gallery.close()


@pytest.fixture
def open_archive(model, tmp_path, collection_name):
    with ExitStack() as stack:

        def open_process(location=tmp_path / "store"):
            return stack.enter_context(closing(SimulatedArchive(model, location, collection_name)))

        yield open_process


@pytest.fixture
def archive(open_archive):
    """It starts with enough strangers for a cohort."""
    (archive := open_archive()).ingest("strangers", *range(100, 130))
    return archive


def crash_at_write(patch, write_index):
    apply_writes, indexes = Ledger._attempt_writes, itertools.count()

    def apply_then_crash(*arguments):
        result = apply_writes(*arguments)
        if next(indexes) == write_index:
            raise SimulatedCrash
        return result

    patch.setattr(Ledger, "_attempt_writes", apply_then_crash)


def get_error_code(function, *arguments):
    with pytest.raises(VoxsieveError) as raised:
        function(*arguments)
    return raised.value.code


def test_a_third_recording_merges_two_ids_and_both_still_resolve(archive):
    ids = archive.ingest_twice(1)
    (merge,) = (event := archive.ingest("third", 1)).merges
    assert ({merge.voice_id, merge.merged_id}, event.voice_ids) == (set(ids), [merge.voice_id])
    assert [archive.api.get_voice(item).recordings for item in ids] == [["1a", "1b", "third"]] * 2
    assert archive.ingest("fourth", 1).merges is None
    assert archive.ingest("1a", 1).voice_ids == archive.ingest("1b", 1).voice_ids == event.voice_ids


def test_two_processes_that_store_one_new_voice_at_once_end_with_one_id(open_archive, location, monkeypatch):
    first, second = open_archive(location), open_archive(location)
    first.ingest("strangers", *range(100, 130))
    write_voices, events = first.context.archive_writer.write_voices, []

    def write_after_other_process(*arguments, **options):
        events.append(second.ingest("second", 1))
        return write_voices(*arguments, **options)

    monkeypatch.setattr(first.context.archive_writer, "write_voices", write_after_other_process)
    (merge,) = first.ingest("first", 1).merges
    assert events[0].voice_ids[0] in (merge.voice_id, merge.merged_id)
    assert second.api.get_voice(merge.merged_id).recordings == ["first", "second"]


def test_a_crash_after_any_write_gives_the_same_ids_merges_and_matches(archive, open_archive, tmp_path, monkeypatch):
    archive.gallery.set_watchlist("fraud")
    enroll_population(archive.gallery, range(1, 9))
    archive.gallery.watch("fraud", "~2")
    archive.ingest_twice(1)
    origin, events = Origin("request", 1 << 42, Position(0, 7, 1 << 42)), []
    for write_index in range(6):  # Begin, voices, merge, commit, receipt, and no crash.
        store = shutil.copytree(tmp_path / "store", tmp_path / f"copy {write_index}")
        with monkeypatch.context() as patch:
            crash_at_write(patch, write_index)
            try:
                events.append(open_archive(store).ingest("call", 1, 2, origin=origin))
            except SimulatedCrash:
                assert write_index < 5
        events.append(open_archive(store).ingest("call", 1, 2, origin=origin))
    assert len(events) == 7
    assert all(event == events[0] for event in events)
    assert (events[0].type, len(events[0].merges)) == ("ingested", 1)
    assert [(item.outcome, len(item.matches)) for item in events[0].screening] == [("no_match", 0), ("match", 1)]

    (last := open_archive(store)).gallery.delete("~2")
    replay = last.ingest("call", 1, 2, origin=origin)
    assert (replay.voice_ids, replay.screening) == (events[0].voice_ids, None)


def test_the_voices_of_a_recording_share_a_watchlists_false_alarm_rate(archive):
    archive.gallery.set_watchlist("fraud", false_alarm=0.2)
    enroll_population(archive.gallery, range(1, 9))
    archive.gallery.watch("fraud", "~1")
    voiceprints = archive.simulate_recording("call", [1, 50, 51, 52])
    actual = archive.ingester.ingest("call", voiceprints).screening[0]
    options = SearchOptions(watchlist="fraud", false_alarm=0.05)
    (expected,) = archive.context.searcher.search_voiceprints(voiceprints[[0]], options)
    assert actual.threshold == pytest.approx(expected.threshold, abs=0.01)


def test_a_split_is_not_merged_again_except_by_a_user(archive):
    first, _, moved = (archive.ingest(name, 1) for name in "abc")
    (voice_id,), appearance_id = first.voice_ids, f"{moved.id}:1"
    assert archive.api.split_voice(voice_id).code == "invalid_request"
    new_id = archive.api.split_voice(voice_id, [appearance_id]).new_id
    assert archive.api.split_voice(voice_id, [appearance_id]).new_id == new_id
    assert archive.api.split_voice(new_id, [appearance_id]).code == "invalid_request"
    assert not any(archive.ingest(name, 1).merges for name in "def")
    assert "c" in archive.api.get_voice(new_id).recordings
    assert archive.api.merge_voices(new_id, voice_id) == archive.api.merge_voices(new_id, voice_id)
    assert archive.api.get_voice(new_id).recordings == list("abcdef")


def test_ids_that_are_merged_into_each_other_at_once_can_be_split(archive):
    ids = [archive.ingest(name, speaker).voice_ids[0] for speaker, name in enumerate("ab")]
    for source, target in itertools.permutations(map(parse_voice_id, ids)):
        profile = b'{"merged_into":%d}' % target
        write = EntryWrite(source, IN_PROCESS, lambda entry, change, data=profile: change.replace.update(profile=data))
        Ledger(archive.context.archive.voice_ids).apply_writes([write])
    assert [archive.api.get_voice(item).group for item in ids] == [min(ids)] * 2
    archive.api.split_voice(max(ids))
    assert [archive.api.get_voice(item).recordings for item in ids] == [["a"], ["b"]]


def test_a_name_follows_its_speaker_and_keeps_differently_named_ids_apart(archive):
    gallery, api, (first, second) = archive.gallery, archive.api, archive.ingest_twice(1)
    api.name(first, "ann"), api.name(second, "bea")
    assert archive.ingest("third", 1).merges is None
    assert (api.merge_voices(first, second).code, api.name(first, "cy").code) == ("conflict", "exists")
    gallery.rename("ann", "anna")
    assert api.get_voice(first).speaker == "anna"
    gallery.merge("bea", "anna")
    assert api.merge_voices(first, second).type == "voices_merged"
    assert first not in {item.group for item in api.discover(1)}

    (stranger,) = archive.ingest("unlike", 2).voice_ids
    api.merge_voices(stranger, second)
    export = gallery.export_speaker("anna")
    assert (export.voice_ids, len(export.archived_voices)) == (sorted([first, second]), 4)
    assert gallery.delete("anna", appearances=True).erasure.archive_recordings == 4
    assert {get_error_code(api.get_voice, item) for item in (first, second, stranger)} == {"erased"}


def test_removing_the_recordings_that_a_name_enrolled_removes_the_name(archive):
    enroll_extractions(archive.context, [("ann", Extraction(archive.simulate_recording("a", [2]), [1], digest=1))])
    (voice_id,) = archive.ingest("call", 1).voice_ids
    archive.api.name(voice_id, "ann")
    archive.gallery.remove_recording("ann", archive.gallery.list_recordings("ann")[-1].id)
    assert archive.api.get_voice(voice_id).speaker is None


def test_an_id_outlives_its_first_recording_and_is_never_used_again_once_erased(archive):
    (voice_id,) = archive.ingest("a", 1).voice_ids
    archive.ingest("b", 1)
    archive.api.delete("a")
    assert archive.api.get_voice(voice_id).recordings == ["b"]
    archive.api.delete("b")
    assert archive.ingest("a", 1).voice_ids != [voice_id]
    assert get_error_code(archive.api.get_voice, voice_id) == "erased"


def test_an_erased_voice_leaves_nothing_in_the_file_or_in_a_cluster(archive, open_archive, tmp_path, monkeypatch):
    monkeypatch.setattr("voxsieve.state.stores.sqlite._MIN_TAIL_ROWS", 1)
    (voice_id,), erased = archive.ingest("a", 1).voice_ids, archive.ingest("b", 1)
    open_archive().ingest("caches the view", 3)
    scorer, (path,) = archive.context.collection.scorer, (tmp_path / "store").glob("*.sqlite")
    stored = archive.context.archive.read_voiceprints([compute_appearance_key(f"{erased.id}:1")]).voiceprints
    data = quantize_directions(scorer, stored).tobytes()
    fragments = [data[start : start + 8] for start in range(0, 160, 8)]
    assert count_fragments(path.read_bytes(), fragments)
    archive.api.delete_appearance(f"{erased.id}:1")
    assert not count_fragments(path.read_bytes(), fragments)
    archive.context.sync_loaded_indexes()
    index = archive.context.voice_ids._index
    assert not count_fragments(index.table.columns["directions"].tobytes(), fragments)
    (mean,) = index.get_statistics(np.array([parse_voice_id(voice_id)])).means
    assert mean @ mean == pytest.approx(1, abs=0.001)  # Its one member's unit vector.


def test_ids_survive_a_backup_a_reindex_and_an_adaptation(archive, open_archive, tmp_path):
    kept_id, alias = archive.ingest_twice(1)
    (erased_id,) = archive.ingest("erased", 2).voice_ids
    archive.api.merge_voices(alias, kept_id), archive.api.delete_voice(erased_id), archive.api.name(alias, "ann")
    archive.gallery.export(tmp_path / "backup.zip")
    (copy := open_archive(tmp_path / "copy")).gallery.import_backup(tmp_path / "backup.zip")
    assert copy.ingest("before", 1).voice_ids == [kept_id]
    enroll_population(copy.gallery, range(200, 320))
    copy.gallery.reindex(), copy.gallery.adapt()
    assert copy.ingest("after", 1).voice_ids == [kept_id]
    assert (copy.api.get_voice(alias).group, copy.api.get_voice(alias).speaker) == (kept_id, "ann")
    assert (get_error_code(copy.api.get_voice, erased_id), copy.gallery.check().damaged) == ("erased", [])


def test_an_archive_that_is_rebuilt_in_another_order_resolves_the_first_ids(open_archive, tmp_path):
    first, second = open_archive(tmp_path / "first"), open_archive(tmp_path / "second")
    (voice_id,) = {first.ingest(name, 1).voice_ids[0] for name in "ab"}
    assert voice_id not in [second.ingest(name, 1).voice_ids[0] for name in "ba"]
    assert second.api.get_voice(voice_id).recordings == ["a", "b"]


def test_an_earlier_archive_gets_the_same_ids_however_it_is_migrated(
    archive, open_archive, tmp_path, monkeypatch, mount_read_only
):
    monkeypatch.setattr(assigner, "_MIN_BATCH_VOICES", 8)
    for index in range(12):
        archive.ingest(f"call {index}", index % 4, 4 + index % 3)
    expected = sorted(archive.list_groups().values())
    archive.remove_ids()
    stores = [shutil.copytree(tmp_path / "store", tmp_path / name) for name in ("interrupted", "read-only")]
    groups = archive.list_groups()
    assert (sorted(groups.values()), archive.gallery.collection.settings.format) == (expected, FORMAT)

    with monkeypatch.context() as patch, pytest.raises(SimulatedCrash):
        crash_at_write(patch, 1)
        open_archive(stores[0]).list_groups()
    assert open_archive(stores[0]).list_groups() == groups

    mount_read_only()
    assert (read_only := open_archive(stores[1])).list_groups() == groups
    voice_id = next(iter(groups))
    assert sorted(item.recording for item in read_only.api.find(voice_id=voice_id).appearances) == groups[voice_id]
    assert read_only.gallery.collection.settings.format == 3


def test_discover_is_paged_by_recordings_and_omits_known_voices(archive):
    ids = list({n: archive.ingest(f"{n} {i}", n).voice_ids[0] for n in (4, 3, 2) for i in range(n)}.values())
    assert [item.group for item in archive.api.discover()] == ids
    assert [item.group for item in archive.api.discover(offset=1, limit=1)] == ids[1:2]
    enroll_population(archive.gallery, [3, 60, 61, 62, 63, 64])
    assert [item.group for item in archive.api.discover()] == ids[::2]
    (known,) = archive.api.discover(include_known=True, offset=1, limit=1)
    assert known.matched_speaker == "~3"
    assert known.example_id in {item.id for item in archive.api.find(voice_id=known.group).appearances}


@pytest.mark.parametrize("section", [RECORDINGS, ARCHIVED_VOICES])
def test_a_damaged_entry_is_erased_by_the_id_that_check_reports(open_archive, location, collection_name, section):
    archive = open_archive(location)
    archive.ingest("kept", 1)
    event = archive.ingest("damaged", 2, 3)
    key = int(event.id, 16) if section == RECORDINGS else compute_appearance_key(f"{event.id}:2")
    damage_entry(archive.gallery.collection, location, collection_name, section, key)
    (item,) = archive.gallery.check().damaged
    assert f"recordings --delete {key:016x}" in item.remedy
    assert archive.api.delete(f"{key:016x}").notices[0].code == "damaged"
    result = archive.gallery.check()
    assert (result.damaged, result.voices) == ([], 1 if section == RECORDINGS else 2)


def test_a_backup_repairs_a_damaged_merge(archive, open_archive, tmp_path, collection_name):
    kept_id, alias = archive.ingest_twice(1)
    archive.api.merge_voices(alias, kept_id)
    archive.gallery.export(tmp_path / "backup.zip")
    damage_entry(archive.gallery.collection, tmp_path, collection_name, VOICE_IDS, parse_voice_id(alias))
    assert [item.section for item in archive.gallery.check().damaged] == ["voice_ids"]
    with pytest.raises(DamagedStoreError):
        open_archive().api.get_voice(alias)
    archive.gallery.import_backup(tmp_path / "backup.zip")
    assert open_archive().api.get_voice(alias).group == kept_id
