import struct

import numpy as np
import pytest

from tests.support.damage import damage_vectors
from tests.support.samples import VOICES, get_sample_path, parse_json_lines
from voxsieve import Voxsieve


def test_a_backup_round_trips_between_sqlite_and_redis(cli, redis_url, collection_name, tmp_path):
    gallery = Voxsieve()
    gallery.configure(index="klsh")
    gallery.set_watchlist("fraud", 0.001)
    list(
        gallery.enroll_many(
            ((voice, get_sample_path(voice, 1)) for voice in VOICES), watchlist="fraud", expires="2999-01-01"
        )
    )
    gallery.archive.ingest(get_sample_path("john", 2), metadata={"a": "b"})
    gallery.delete("cori")
    redis_flags = ["--store", redis_url, "--collection", collection_name]
    assert "3 speakers" in cli("export", tmp_path / "one.zip")[1]
    assert "added 3" in cli("import", tmp_path / "one.zip", *redis_flags)[1]
    assert "added 0 speakers, and left 3" in cli("import", tmp_path / "one.zip", *redis_flags)[1]
    cli("export", tmp_path / "two.zip", *redis_flags)
    cli("import", tmp_path / "two.zip", "--collection", "restored")
    for copy in (Voxsieve(redis_url, collection=collection_name), Voxsieve(collection="restored")):
        assert (copy.list(), copy.archive.recordings()) == (gallery.list(), gallery.archive.recordings())
        assert copy.search(get_sample_path("john", 3), watchlist="fraud") == gallery.search(
            get_sample_path("john", 3), watchlist="fraud"
        )
        assert copy.archive.find(speaker="john") == gallery.archive.find(speaker="john")
        assert len(copy.collection.store.list_expired_keys(1e12)) == 3
    (tmp_path / "truncated.zip").write_bytes((tmp_path / "one.zip").read_bytes()[:-100])
    assert "damaged" in cli("import", tmp_path / "truncated.zip", "--collection", "truncated")[2]


def test_embedded_vectors_enrol_as_their_audio_would(cli, tmp_path):
    (tmp_path / "m.tsv").write_text(
        "path\tspeaker\nmissing.wav\tx\n" + "".join(f"{get_sample_path(voice, 1)}\t{voice}\n" for voice in VOICES)
    )
    cli("embed", tmp_path / "m.tsv", "--out", tmp_path / "v.npz", "--jobs", 1)
    assert "enrolled 4 vectors" in cli("import", tmp_path / "v.npz")[1]
    cli("enroll", "--manifest", tmp_path / "m.tsv", "--collection", "audio", "--jobs", 1)
    imported, enrolled = (Voxsieve(collection=name).search(get_sample_path("john", 2)) for name in ("default", "audio"))
    assert imported == enrolled
    np.savez(tmp_path / "foreign.npz", embeddings=np.ones((1, 200)), speakers=["x"])
    assert "does not say which model" in cli("import", tmp_path / "foreign.npz")[2]


@pytest.mark.parametrize("filename", ["binary.ark", "text.ark", "named.npz"])
def test_external_vectors_create_a_collection_that_cannot_analyse_audio(cli, tmp_path, filename):
    vectors = dict(
        zip(["a-1", "a-2", "b-1"], np.random.default_rng(0).standard_normal((3, 16)).astype("<f4"), strict=True)
    )
    np.savez(tmp_path / "named.npz", **vectors)
    (tmp_path / "text.ark").write_text(
        "".join(f"{key}  [ {' '.join(map(str, vector))} ]\n" for key, vector in vectors.items())
    )
    entries = (f"{key} \0BFV \4".encode() + struct.pack("<i", 16) + vector.tobytes() for key, vector in vectors.items())
    (tmp_path / "binary.ark").write_bytes(b"".join(entries))
    (tmp_path / "utt2spk").write_text("a-1 ann\na-2 ann\nb-1 bo\n")
    assert "3 vectors, of 2 speakers" in cli("import", tmp_path / filename, "--utt2spk", tmp_path / "utt2spk")[1]
    results = parse_json_lines(cli("search", tmp_path / "binary.ark", "--json")[1])
    assert [(result["source"], result["matches"][0]["speaker"]) for result in results] == [
        ("a-1", "ann"),
        ("a-2", "ann"),
        ("b-1", "bo"),
    ]
    assert "cannot analyse audio" in cli("search", get_sample_path("john", 1))[2]
    (tmp_path / "truncated.ark").write_bytes((tmp_path / "binary.ark").read_bytes()[:-3])
    assert "equally long vectors" in cli("import", tmp_path / "truncated.ark")[2]


def test_an_existing_collection_honours_the_erasures_of_a_backup_that_it_imported(tmp_path):
    source, target, copy = (Voxsieve(collection=name) for name in ("source", "target", "copy"))
    list(source.enroll_many((voice, get_sample_path(voice, 1)) for voice in ("john", "cori")))
    source.export(tmp_path / "old.zip")
    source.delete("john")
    source.rename("cori", "corinne")
    source.export(tmp_path / "latest.zip")
    for gallery in (target, copy):
        gallery.set_watchlist("fraud")  # Creates the collection, with another secret.
        gallery.import_backup(tmp_path / "latest.zip")
        assert sorted(gallery.import_backup(tmp_path / "old.zip").erased_speakers) == ["cori", "john"]
        assert [speaker.speaker for speaker in gallery.list()] == ["corinne"]
        gallery.export(tmp_path / "latest.zip")
    assert target.import_backup(tmp_path / "old.zip", restore_erased=True).added_speakers == 2


@pytest.mark.parametrize("table", ["log_", "log_voices", "log_recordings"])
def test_a_backup_repairs_an_entry_that_was_erased_and_then_added_again(table, tmp_path):
    gallery, sample = Voxsieve(), get_sample_path("john", 1)
    gallery.enroll("john", sample)
    gallery.delete("john")
    gallery.archive.delete(gallery.archive.ingest(sample).id)
    gallery.enroll("john", sample)
    gallery.archive.ingest(sample)
    expected = gallery.archive.find(speaker="john")
    gallery.export(backup_path := tmp_path / "backup.zip")
    gallery.collection.unfenced_store.database.execute(f"UPDATE {table} SET profile = x'7b7d' WHERE length(profile)")
    result = gallery.import_backup(backup_path)
    assert (result.repaired_entries, result.erased_speakers, result.erased_recordings) == (1, [], [])
    assert (result.erased_appearances, expected.total, Voxsieve().archive.find(speaker="john")) == (0, 1, expected)


def test_a_repair_does_not_restore_a_speaker_from_before_their_erasure(tmp_path):
    gallery = Voxsieve()
    gallery.enroll("john", get_sample_path("john", 1))
    gallery.export(tmp_path / "backup.zip")
    gallery.delete("john")
    gallery.enroll("john", get_sample_path("cori", 1))
    damage_vectors(gallery.collection, tmp_path, "default", "john")
    assert (gallery.import_backup(tmp_path / "backup.zip").erased_speakers, gallery.list()) == (["john"], [])
