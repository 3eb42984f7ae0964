"""Damage gives the undamaged result or an error that names the file, and `check` finds it."""

import random
import sqlite3
from contextlib import closing

import msgspec
import pytest
import redis

from tests.state.vector_collections import (
    add_recordings,
    create_collection,
    erase_speakers,
    load_model,
    read_profiles,
    read_speakers,
    restore_backup,
)
from tests.support.damage import damage_vectors
from voxsieve import VoxsieveError
from voxsieve.schema.errors import DamagedStoreError
from voxsieve.state.backup import open_backup, write_backup
from voxsieve.state.collection import Collection
from voxsieve.state.integrity import check_store, discard_damaged_entries
from voxsieve.state.location import open_store
from voxsieve.state.stores import sqlite
from voxsieve.state.stores.base import SPEAKERS, MaterializedView, get_bucket
from voxsieve.state.stores.sqlite_database import PAGE_BYTES
from voxsieve_engine.models.catalog import open_model
from voxsieve_engine.models.model import MAGIC

NAMES = [f"speaker {index:05}" for index in range(300)]
VECTORS_VIEW = MaterializedView("v", "1", ["vectors"], lambda page: page.columns["vectors"], list[bytes | None])


def iter_damaged_copies(data, critical_ranges):
    """200 copies, each with a flipped bit or a zeroed block. Half of the offsets lie in the file's own structures."""
    rng = random.Random(0)
    for index in range(200):
        damaged = bytearray(data)
        offset = rng.choice(rng.choice(critical_ranges)) if index % 2 else rng.randrange(len(data))
        if index % 8 < 6:
            damaged[offset] ^= 1 << rng.randrange(8)
        else:
            block = slice(offset // 4096 * 4096, offset // 4096 * 4096 + 4096)
            damaged[block] = bytes(len(damaged[block]))
        yield bytes(damaged)


def read_or_report(path, read):
    """None if `read` fails with an error that names the file."""
    try:
        return read()
    except VoxsieveError as error:
        message = str(error)
    assert str(path) in message
    return None


def test_a_damaged_store_never_gives_another_result(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "SPAN", 128)
    collection, path = create_collection(tmp_path, speaker_count=len(NAMES)), tmp_path / "default.sqlite"
    add_recordings(collection, NAMES[::7], seed=1)
    erase_speakers(collection, NAMES[::10])
    keys = list(map(collection.hash_speaker_name, NAMES))
    readers = [
        lambda store: (opened := Collection(store)).exists and (opened.model.fingerprint, opened.generation.id),
        lambda store: [v for pages in store.iter_view({}, VECTORS_VIEW) for page in pages for v in page],
        lambda store: [row for page in store.iter_changes({}, ["profile", "vectors"]) for row in page.iter_entries()],
        lambda store: store.read_entries(keys, ["profile", "vectors"]),
        lambda store: (store.read_tombstones(keys), store.count_entries()),
    ]
    expected = [read(collection.unfenced_store) for read in readers]
    collection.store.close()
    data, error_count = path.read_bytes(), 0
    page_headers = [range(start, start + (120 if start == 0 else 24)) for start in range(0, len(data), PAGE_BYTES)]
    for damaged in iter_damaged_copies(data, [*page_headers, range(PAGE_BYTES - 2000, PAGE_BYTES)]):
        path.write_bytes(damaged)
        if not (store := read_or_report(path, lambda: open_store(tmp_path, "default"))):
            continue
        with closing(store):
            results = [read_or_report(path, lambda read=read, store=store: read(store)) for read in readers]
            assert all(result in (None, undamaged) for result, undamaged in zip(results, expected, strict=True))
            if None in results:
                error_count += 1
                assert check_store(store).damaged
    assert error_count > 50


def test_a_damaged_backup_is_refused_before_anything_is_written(tmp_path):
    collection, path = create_collection(tmp_path, speaker_count=len(NAMES)), tmp_path / "backup.zip"
    write_backup(collection, path)

    def read_backup():
        with open_backup(path) as backup:
            opened.append(True)
            return dict(row for page in backup.iter_pages(collection, SPEAKERS) for row in page.iter_entries())

    opened, data = [], path.read_bytes()
    expected = read_backup()
    assert len(expected) == len(NAMES)
    for damaged in iter_damaged_copies(data, [range(data.index(b"PK\x01\x02", len(data) - 2000), len(data))]):
        path.write_bytes(damaged)
        opened.clear()
        assert (read_or_report(path, read_backup), opened) in ((None, []), (expected, [True]))


@pytest.mark.parametrize("has_header_checksum", [True, False])
def test_a_damaged_model_file_never_gives_another_model(tmp_path, has_header_checksum):
    model, path = load_model(), tmp_path / "model.vxm"
    fields = msgspec.msgpack.decode(model.to_bytes()[len(MAGIC) :], type=dict[str, msgspec.Raw])
    if not has_header_checksum:  # As earlier releases wrote it, with nothing that covers the name.
        del fields["header_checksum"]
    data = MAGIC + msgspec.msgpack.encode(fields)
    for damaged in iter_damaged_copies(data, [range(160), range(len(data) - 30, len(data))]):
        path.write_bytes(damaged)
        if opened := read_or_report(path, lambda: open_model(path)):
            assert (opened.fingerprint, opened.backend.digest) == (model.fingerprint, model.backend.digest)
            assert opened.name == model.name or not has_header_checksum


@pytest.mark.parametrize("size", [0, 50, PAGE_BYTES, -PAGE_BYTES, -9000])
def test_a_truncated_store_is_an_error(tmp_path, size):
    create_collection(tmp_path, speaker_count=len(NAMES)).store.close()
    path = tmp_path / "default.sqlite"
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(DamagedStoreError, match=r"default\.sqlite is damaged.*voxsieve check"):
        read_speakers(Collection(open_store(tmp_path, "default")))


@pytest.mark.parametrize("sequence", [1, 127, 128, 200, 300])
def test_a_lost_row_is_an_error(tmp_path, monkeypatch, sequence):
    monkeypatch.setattr(sqlite, "SPAN", 128)
    collection = create_collection(tmp_path, speaker_count=len(NAMES))
    with closing(sqlite3.connect(tmp_path / "default.sqlite", isolation_level=None)) as connection:
        connection.execute("DELETE FROM log_ WHERE sequence = ?", [sequence])
    for _ in range(2):  # The first attempt must not cache an incomplete view.
        with pytest.raises(DamagedStoreError, match="missing"):
            list(collection.store.iter_view({}, VECTORS_VIEW))
    with pytest.raises(DamagedStoreError, match="missing"):
        read_profiles(collection, [collection.hash_speaker_name(NAMES[sequence - 1])])


def test_a_damaged_view_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "SPAN", 128)
    store = create_collection(tmp_path, speaker_count=len(NAMES)).unfenced_store
    expected, query = list(store.iter_view({}, VECTORS_VIEW)), "SELECT data FROM views ORDER BY span"
    cached = store.database.execute(query)
    store.database.execute("UPDATE views SET data = zeroblob(length(data))")
    assert (list(store.iter_view({}, VECTORS_VIEW)), store.database.execute(query)) == (expected, cached)
    assert len(cached) == 2


def test_check_names_a_damaged_speaker_and_a_backup_repairs_them(location, collection_name, tmp_path):
    collection, backup_path = create_collection(location, collection_name, 20), tmp_path / "backup.zip"
    expected = read_speakers(collection)
    write_backup(collection, backup_path)
    backup_bytes = backup_path.read_bytes()
    damage_vectors(collection, location, collection_name, NAMES[3])
    result = check_store(collection.unfenced_store)
    assert (result.speakers, [(item.section, item.name) for item in result.damaged]) == (19, [("speakers", NAMES[3])])
    with pytest.raises(DamagedStoreError):
        write_backup(collection, backup_path)
    assert backup_path.read_bytes() == backup_bytes
    assert restore_backup(backup_path, location, collection_name)[1].repaired_count == 1
    assert (read_speakers(collection), check_store(collection.unfenced_store).damaged) == (expected, [])


def test_a_damaged_speaker_whom_the_backup_lacks_stops_a_restore_until_discarded(location, collection_name, tmp_path):
    collection = create_collection(location, collection_name, 3)
    write_backup(collection, tmp_path / "backup.zip")
    add_recordings(collection, ["newcomer"])
    key = damage_vectors(collection, location, collection_name, "newcomer")
    with pytest.raises(VoxsieveError, match="1 damaged speakers that"):
        restore_backup(tmp_path / "backup.zip", location, collection_name)
    assert discard_damaged_entries(collection.store, [collection.hash_speaker_name(NAMES[0]), key]) == {key}
    result = check_store(collection.unfenced_store)
    assert (result.speakers, result.damaged, sorted(read_speakers(collection))) == (3, [], NAMES[:3])


def test_an_entry_that_redis_has_lost_fails_an_export(redis_url, collection_name, tmp_path):
    collection = create_collection(redis_url, collection_name, 3)
    key = collection.hash_speaker_name(NAMES[0])
    with redis.Redis.from_url(redis_url) as client:
        client.zrem(f"voxsieve:{collection_name}:{{{get_bucket(key)}}}:changes", key.to_bytes(8))
    with pytest.raises(DamagedStoreError, match="2 entries where 3 were stored"):
        write_backup(collection, tmp_path / "backup.zip")
    assert len(check_store(collection.unfenced_store).damaged) == 1


def test_the_commands_report_repair_and_erase_damaged_speakers(cli, tmp_path):
    collection = create_collection(location := tmp_path / "store", speaker_count=3)
    assert cli("export", tmp_path / "backup.zip")[0] == 0
    for speaker in NAMES[:2]:
        damage_vectors(collection, location, "default", speaker)
    status, _, errors = cli("export", tmp_path / "backup.zip")
    assert (status, str(location / "default.sqlite") in errors) == (2, True)
    status, output, errors = cli("check")
    assert (status > 0, [name in output + errors for name in NAMES[:3]]) == (True, [True, True, False])
    assert cli("delete", NAMES[0])[0] == 0
    assert NAMES[0].encode() not in (location / "default.sqlite").read_bytes()
    cli("import", tmp_path / "backup.zip")
    assert (cli("check")[0], sorted(read_speakers(collection))) == (0, NAMES[1:3])
