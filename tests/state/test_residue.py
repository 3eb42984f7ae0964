"""After erasures, a byte search of a store's files finds nothing of the erased speakers."""

import random
import re

import pytest

from tests.state.vector_collections import add_recordings, create_collection, erase_speakers, read_speakers
from tests.support.residue import count_fragments
from tests.support.servers.redis import Redis
from voxsieve.state.records import hash_name
from voxsieve.state.reindexing import reindex
from voxsieve.state.stores import sqlite
from voxsieve.state.stores.base import MaterializedView
from voxsieve.state.stores.sqlite_log import EntryLog

VIEW = MaterializedView("v", "1", ["profile", "vectors"], lambda page: page.columns, dict[str, list[bytes | None]])


@pytest.mark.parametrize("backend", ["sqlite", "redis"])
def test_interleaved_writes_and_erasures_leave_no_residue(backend, tmp_path, request, monkeypatch):
    monkeypatch.setattr(sqlite, "SPAN", 64)
    compactions, compact = [], EntryLog.compact
    monkeypatch.setattr(EntryLog, "compact", lambda *arguments: compactions.append(compact(*arguments)))
    location, path = tmp_path, tmp_path / "default.sqlite"
    if backend == "redis":
        server = Redis(tmp_path, "--rdbcompression", "no").start()
        request.addfinalizer(server.stop)
        location, path = server.url, tmp_path / "dump.rdb"
    collection, rng, fragments, erased = create_collection(location), random.Random(0), {}, {}
    for step in range(30):
        updated = rng.sample(list(fragments), len(fragments) // 8)
        speakers = updated + [f"<{step:02}-{index:03}>" for index in range(200)]
        for speaker, entry in zip(speakers, add_recordings(collection, speakers, seed=step), strict=True):
            fragments.setdefault(speaker, []).extend([entry["vectors"][40:48], entry["vectors"][-8:]])
        if step % 10 == 4:
            collection.configure(index="auto" if collection.stores_codes else "rplsh")
        if step == 8:
            reindex(collection)
        if backend == "sqlite" and step % 10 == 9:
            list(collection.store.iter_view({}, VIEW))
        erase_speakers(collection, speakers := rng.sample(list(fragments), 110))
        erased |= {speaker: fragments.pop(speaker) for speaker in speakers}
    if backend == "redis":
        server.create_client().save()
    data, hashes = path.read_bytes(), list(map(hash_name, erased))
    assert not {name.decode() for name in re.findall(rb"<\d\d-\d\d\d>", data)} & erased.keys()
    assert not set(map(int, re.findall(rb"\d{15,19}", data))) & set(hashes)
    assert count_fragments(data, [value.to_bytes(8, order) for value in hashes for order in ("big", "little")]) == 0
    assert count_fragments(data, [fragment for items in erased.values() for fragment in items]) == 0
    live_fragments = [fragment for items in fragments.values() for fragment in items]
    assert count_fragments(data, live_fragments) > 0.99 * len(live_fragments)  # A few span two pages.
    assert (read_speakers(collection).keys(), bool(compactions)) == (fragments.keys(), backend == "sqlite")


def test_a_full_disk_prevents_compaction_but_not_erasure(tmp_path):
    collection, names = create_collection(tmp_path, speaker_count=8000), [f"speaker {i:05}" for i in range(8000)]
    erase_speakers(collection, names[:2000])
    database = collection.unfenced_store.database
    ((page_count,),) = database.execute("PRAGMA page_count")
    database.execute(f"PRAGMA max_page_count = {page_count + 40}")  # SQLite reports this limit as a full disk.
    erase_speakers(collection, names[2000:5000])
    assert database.execute("SELECT count(*) FROM log_ WHERE is_superseded") == [(5000,)]
    assert sorted(read_speakers(collection)) == names[5000:]
