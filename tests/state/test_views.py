"""Cached views are never stale, and never outlive an erasure."""

import sqlite3
import uuid

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.population import enroll_population
from tests.support.samples import VOICES, get_sample_path
from voxsieve import Voxsieve
from voxsieve.state.location import open_store
from voxsieve.state.records import RecordCodec
from voxsieve.state.replicas import Replicas
from voxsieve.state.stores import sqlite
from voxsieve.state.stores.base import Change, MaterializedView
from voxsieve_engine.decision.policy import NEIGHBOR_COUNT
from voxsieve_engine.index.catalog import INDEXES


@pytest.fixture(autouse=True)
def _short_spans(monkeypatch):
    monkeypatch.setattr(sqlite, "SPAN", 4)


def map_profiles(page):
    return dict(zip(page.keys, page.columns["profile"], strict=True))


def follow_view(store, cursor, compute=map_profiles, version="1"):
    view = MaterializedView("profiles", version, ["profile"], compute, dict[int, bytes | None])
    return {key: profile for parts in store.iter_view(cursor, view) for part in parts for key, profile in part.items()}


def put_entries(store, keys):
    assert all(store.write_changes([Change(key, None, replace={"profile": b"person %d;" % key}) for key in keys]))


steps = st.tuples(
    st.sampled_from(["", "other"]), st.integers(0, 11), st.sampled_from([b"a", b"b", None]), st.booleans()
)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(steps, min_size=12, max_size=40))
def test_old_and_new_followers_see_what_is_stored(location, collection_name, steps):
    store, cursor = open_store(location, f"{collection_name}-{uuid.uuid4().hex}"), {}
    copy = follow_view(store, cursor)
    for section, key, profile, should_follow in steps:
        (old,) = store.get_section(section).read_entries([key], ["profile"]).columns["profile"]
        store.get_section(section).write_changes(
            [Change(key, old, replace={"profile": profile or b""}, delete=not profile)]
        )
        expected = {
            key: profile for page in store.iter_changes({}, ["profile"]) for key, profile in map_profiles(page).items()
        }
        assert follow_view(store, {}) == expected
        if should_follow:
            copy |= follow_view(store, cursor)
            assert copy == expected
    store.close()


def test_only_the_newest_entries_are_read_again_unless_the_version_changes(tmp_path):
    put_entries(store := open_store(tmp_path, "default"), range(1, 18))
    read = []

    def record_keys(page):
        read.extend(page.keys)
        return map_profiles(page)

    everyone = follow_view(store, {})
    assert (follow_view(store, {}, record_keys), read) == (everyone, [16, 17])
    assert (follow_view(store, {}, record_keys, version="2"), read[2:]) == (everyone, list(everyone))


def test_the_last_span_is_cached_and_extended(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "SPAN", 100)
    monkeypatch.setattr(sqlite, "_MIN_TAIL_ROWS", 3)
    store, read_keys = open_store(tmp_path, "default"), []
    for keys in ([1, 2, 3], [4], [5, 6], []):
        put_entries(store, keys)
        profiles = follow_view(store, {}, lambda page: read_keys.extend(page.keys) or map_profiles(page))
    assert (list(profiles), read_keys) == ([1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 4, 5, 6])
    store.write_changes([Change(5, b"person 5;", delete=True)])
    assert (follow_view(store, {})[5], b"person 5;" in (tmp_path / "default.sqlite").read_bytes()) == (None, False)


def test_a_view_is_not_kept_if_someone_in_it_was_erased_meanwhile(tmp_path):
    put_entries(store := open_store(tmp_path, "default"), range(1, 10))

    def erase_concurrently(page):
        open_store(tmp_path, "default").write_changes([Change(2, b"person 2;", delete=True)])
        return map_profiles(page)

    assert follow_view(store, {}, erase_concurrently)[2] is None
    assert b"person 2;" not in (tmp_path / "default.sqlite").read_bytes()


def test_a_store_that_cannot_be_written_to_is_still_read(tmp_path, mount_read_only):
    put_entries(open_store(tmp_path, "default"), range(1, 10))
    mount_read_only()
    assert list(follow_view(open_store(tmp_path, "default"), {})) == list(range(1, 10))


@pytest.mark.parametrize("holding", ["BEGIN IMMEDIATE", "BEGIN; SELECT count(*) FROM log_"])
def test_a_store_that_another_process_holds_is_read_without_keeping_anything(tmp_path, holding):
    put_entries(store := open_store(tmp_path, "default"), range(1, 10))
    other = sqlite3.connect(tmp_path / "default.sqlite", isolation_level=None)
    other.executescript(holding)
    assert list(follow_view(store, {})) == list(range(1, 10))
    other.rollback()
    put_entries(store, [10])
    assert other.execute("SELECT count(*) FROM views").fetchall() == [(0,)]


@pytest.fixture
def directory(tmp_path):
    with Voxsieve(tmp_path) as gallery:
        gallery.configure(index="lin")  # So that kernel statistics are stored.
        gallery.configure(index="auto")
        list(gallery.enroll_many((voice, get_sample_path(voice, take)) for voice in VOICES for take in (1, 3)))
        gallery.set_watchlist("few")
        gallery.watch("few", "john")
        enroll_population(gallery, np.arange(110))
    return tmp_path


@pytest.mark.parametrize("options", [*({"index": name} for name in INDEXES), {"watchlist": "few"}], ids=str)
def test_a_second_process_gets_the_same_answer_without_reading_everyone(directory, options, monkeypatch):
    first, decode, decoded = Voxsieve(directory).search(get_sample_path("john", 2), **options), RecordCodec.decode, []
    monkeypatch.setattr(RecordCodec, "decode", lambda self, page: decoded.extend(page.keys) or decode(self, page))
    assert Voxsieve(directory).search(get_sample_path("john", 2), **options) == first
    assert len(decoded) < NEIGHBOR_COUNT + 5


def test_rows_that_were_kept_under_another_scoring_are_not_used(directory):
    def read_scores():
        gallery = Voxsieve(directory)
        voiceprints = gallery.embed([get_sample_path("john", 2)]).voiceprints
        ranking = Replicas(gallery.collection).get_replica("auto").index.search(voiceprints, 1)[0]
        return float(ranking.scores[0]), gallery.search(get_sample_path("john", 2)).matches[0].llr

    seen = [read_scores()]
    for change in (Voxsieve.adapt, lambda gallery: gallery.configure(scoring="cosine")):
        change(Voxsieve(directory))
        seen.append(read_scores())
    by_index, by_store = zip(*seen, strict=True)
    assert by_index == pytest.approx(by_store, abs=0.01)
    assert len(set(by_store)) == 3


def test_a_delete_takes_the_kept_row_with_it(directory):
    gallery = Voxsieve(directory)
    gallery.search(get_sample_path("john", 2))
    index = Replicas(gallery.collection).get_replica("auto").index
    stored = gallery.collection.codec.decode(
        gallery.collection.store.read_entries([gallery.collection.hash_speaker_name("john")], ["vectors"])
    )
    row = index.encode_batch(stored.speakers).columns[0][0]
    # Rounding may differ by a step between batches, so take the bytes that the index holds.
    row = index.ranker.quantized_rows[
        np.abs(index.ranker.quantized_rows - row.astype(int)).sum(axis=1).argmin()
    ].tobytes()
    pieces, path = [row[:40], row[-40:]], directory / "default.sqlite"
    assert any(piece in path.read_bytes() for piece in pieces)
    gallery.delete("john")
    assert not any(piece in path.read_bytes() for piece in pieces)
