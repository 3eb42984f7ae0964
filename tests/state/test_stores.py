"""One contract, for both stores."""

import random
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from voxsieve.schema.errors import RequestError, StoreError
from voxsieve.state.location import open_store
from voxsieve.state.stores.base import FIELDS, Change, Shard, WatermarkUpdate

MAX_KEY = 2**63 - 1


@pytest.fixture
def store(location, collection_name):
    store = open_store(location, collection_name)
    yield store
    store.close()


def build_put(key, profile=b"p", expected=None, **options):
    return Change(key, expected, replace={"profile": profile, "vectors": b"v\0"}, **options)


def read_changes(store, cursor, **options):
    pages = store.iter_changes(cursor, ["profile"], **options)
    return {key: value for page in pages for key, value in zip(page.keys, page.columns["profile"], strict=True)}


def test_values_change_only_from_what_was_read(store):
    assert store.get_value("settings") is None
    assert store.compare_and_swap("settings", None, b"\0one")
    assert not store.compare_and_swap("settings", None, b"two")
    assert store.get_value("settings") == b"\0one"
    assert store.compare_and_swap("settings", b"\0one", None)
    assert store.get_value("settings") is None


def test_fields_are_replaced_or_appended(store):
    grow = Change(MAX_KEY, b"p", replace={"profile": b"q"}, append={"vectors": b"\xffw", "kernel": b"k"})
    assert store.write_changes([build_put(MAX_KEY), grow]) == [True, True]
    assert store.read_entries([MAX_KEY, 5], FIELDS).columns == {
        "profile": [b"q", None],
        "vectors": [b"v\0\xffw", None],
        "kernel": [b"k", None],
        "codes": [None, None],
        "sources": [None, None],
        "staged": [None, None],
    }


def test_an_empty_value_removes_its_field(store):
    store.write_changes([build_put(1), Change(1, b"p", replace={"staged": b"s"}, append={"sources": b"u"})])
    store.write_changes([Change(1, b"p", replace={"staged": b""}), Change(1, b"p", replace={"sources": b""})])
    assert store.read_entries([1], ["vectors", "sources", "staged"]).columns == {
        "vectors": [b"v\0"],
        "sources": [None],
        "staged": [None],
    }


def test_a_fence_refuses_lower_epochs_and_never_decreases(store):
    store.raise_fence(10)
    store.raise_fence(9)
    assert (store.get_fence(), store.get_section("archive").get_fence()) == (10, 0)
    assert store.write_changes(
        [build_put(1, epoch=9), build_put(2, epoch=10), build_put(3, epoch=11), build_put(4)]
    ) == [
        False,
        True,
        True,
        True,
    ]
    assert read_changes(store, {}).keys() == {2, 3, 4}


def test_a_stale_write_does_nothing_at_all(store):
    store.write_changes([build_put(1)])
    assert store.write_changes(
        [build_put(1, b"q", receipts={"r": b"x"}, watermark=WatermarkUpdate(0, None, b"m"))]
    ) == [False]
    assert store.write_changes([build_put(1, b"q", b"p", watermark=WatermarkUpdate(0, b"other", b"m"))]) == [False]
    assert (read_changes(store, {}), store.read_receipts([(1, "r")]), store.read_watermarks([(1, 0)])) == (
        {1: b"p"},
        [None],
        {},
    )


def test_a_backfill_cannot_bring_back_the_deleted(store):
    store.write_changes([build_put(1), Change(1, b"p", delete=True)])
    assert store.write_changes([Change(1, b"p", replace={"codes": b"c"})]) == [False]
    assert store.read_entries([1], FIELDS).columns == {field: [None] for field in FIELDS}
    assert store.count_entries() == 0


def test_new_codes_are_stored_without_a_change_log_entry(store):
    store.write_changes([build_put(1), Change(1, b"p", replace={"codes": b"b"})])
    read_changes(store, cursor := {})
    assert store.write_changes([Change(1, b"p", replace={"codes": b"c"})]) == [True]
    assert store.read_entries([1], ["vectors", "codes"]).columns == {"vectors": [b"v\0"], "codes": [b"c"]}
    assert (read_changes(store, cursor), store.count_entries()) == ({}, 1)


def test_receipts_and_watermarks_outlive_a_delete(store):
    store.write_changes([build_put(65, receipts={"a": b"1", "b": b"2"}, watermark=WatermarkUpdate(3, None, b"m"))])
    store.write_changes([Change(65, b"p", delete=True)])
    assert store.read_receipts([(65, "b"), (65, "c"), (66, "a")]) == [b"2", None, None]
    assert store.read_watermarks([(1, 3), (1, 4), (2, 3)]) == {(1, 3): b"m"}


def test_expiry_follows_the_profile(store):
    store.write_changes(
        [build_put(1, expires=10), build_put(2, expires=30), build_put(3, expires=10), build_put(4, expires=10)]
    )
    store.write_changes(
        [build_put(3, b"q", b"p"), Change(4, b"p", delete=True), Change(1, b"p", replace={"codes": b"c"})]
    )
    assert store.list_expired_keys(20) == [1]


def test_shards_divide_a_snapshot_of_many_pages(store):
    keys = [key * 7919 for key in range(3000)]
    store.write_changes([build_put(key) for key in keys])
    parts = [read_changes(store, {}, shard=Shard(number, 3)) for number in range(3)]
    assert sorted(key for part in parts for key in part) == keys
    assert min(map(len, parts)) > 900
    assert set(store.list_latest_keys(64)) <= set(keys[-200:])


def test_a_change_made_while_following_is_not_missed(store):
    store.write_changes([build_put(key) for key in range(500)])
    seen, cursor = {}, {}
    for page in store.iter_changes(cursor, ["profile"]):
        if not seen:
            store.write_changes([build_put(499, b"q", b"p"), Change(page.keys[0], b"p", delete=True)])
            first = page.keys[0]
        seen |= zip(page.keys, page.columns["profile"], strict=True)
    seen |= read_changes(store, cursor)
    assert (len(seen), seen[499], seen[first]) == (500, b"q", None)


def test_collections_and_sections_are_apart(store, location, collection_name):
    store.write_changes([build_put(1)])
    store.compare_and_swap("settings", None, b"s")
    other, section = open_store(location, f"{collection_name}-2"), store.get_section("archive")
    assert (other.count_entries(), other.get_value("settings"), read_changes(other, {})) == (0, None, {})
    assert (section.count_entries(), read_changes(section, {})) == (0, {})


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.sampled_from([0, 1, 64, 65, MAX_KEY]), st.sampled_from([b"a", b"b", None]), st.booleans()))
)
def test_a_follower_always_ends_up_with_what_is_stored(store, steps):
    cursor = {}
    copy = read_changes(store, cursor)
    expected = dict(copy)
    for key, profile, should_read in steps:
        old = expected.get(key)
        assert store.write_changes([build_put(key, profile, old) if profile else Change(key, old, delete=True)]) == [
            True
        ]
        expected[key] = profile
        if should_read:
            copy |= read_changes(store, cursor)
            assert copy == expected
    assert store.count_entries() == sum(map(bool, expected.values()))


def test_bad_locations_and_names_are_refused(tmp_path):
    (tmp_path / "default.sqlite").write_text("not a database, though long enough to be taken for one" * 10)
    with pytest.raises(StoreError, match="not a database"):
        open_store(tmp_path, "default")
    with pytest.raises(StoreError, match="cannot use"):
        open_store(tmp_path / "default.sqlite", "default")
    with pytest.raises(StoreError, match="not postgres://"):
        open_store("postgres://host/db", "default")
    with pytest.raises(RequestError, match="lower-case"):
        open_store(tmp_path, "../escape")


def test_an_embedded_store_is_private_to_its_owner(tmp_path):
    open_store(tmp_path / "store", "default").write_changes([build_put(1)])
    assert [path.stat().st_mode & 0o077 for path in (tmp_path / "store", tmp_path / "store/default.sqlite")] == [0, 0]


def test_staging_leaves_no_copy_of_an_entry_that_is_then_deleted(tmp_path):
    """Growing rows in place would split SQLite's pages, and leave stale copies in their unallocated space."""
    store, keys = open_store(tmp_path, "default"), list(range(4000))
    store.write_changes(
        [Change(key, None, replace={"profile": b"p", "vectors": b"<%05d>" % key * 280}) for key in keys]
    )
    random.Random(0).shuffle(keys)
    store.write_changes([Change(key, b"p", replace={"staged": b"s" * 900}) for key in keys])
    store.write_changes([Change(key, b"p", delete=True) for key in keys[::5]])
    remaining = set(map(int, re.findall(rb"<(\d{5})>", (tmp_path / "default.sqlite").read_bytes())))
    assert remaining == set(keys) - set(keys[::5])


def test_a_tombstone_keeps_its_maximum_and_guards_writes(store):
    changes = [
        Change(MAX_KEY, None, tombstone=1_800_000_000_002),
        Change(MAX_KEY, None, tombstone=1_800_000_000_001),
        build_put(MAX_KEY, expected_tombstone=0),
        build_put(MAX_KEY, expected_tombstone=1_800_000_000_002),
        build_put(1, expected_tombstone=0),
        Change(1, b"stale", delete=True, tombstone=5),
    ]
    assert store.write_changes(changes) == [True, True, False, True, True, False]
    assert store.read_tombstones([1, MAX_KEY]) == [0, 1_800_000_000_002]
    assert store.list_tombstones() == {MAX_KEY: 1_800_000_000_002}


def test_tombstones_and_receipts_belong_to_one_section(store):
    store.write_changes([Change(1, None, tombstone=5, receipts={"request": b"receipt"})])
    section = store.get_section("voices")
    assert (section.read_tombstones([1]), section.read_receipts([(1, "request")])) == ([0], [None])


def test_reading_creates_nothing_and_sees_a_later_writer(tmp_path):
    store = open_store(tmp_path / "store", "default")
    assert (read_changes(store, {}), store.count_entries(), store.get_value("settings")) == ({}, 0, None)
    assert (store.read_tombstones([1]), store.list_expired_keys(1), list(tmp_path.iterdir())) == ([0], [], [])
    open_store(tmp_path / "store", "default").write_changes([build_put(1)])
    assert read_changes(store, {}) == {1: b"p"}


def test_a_missing_collection_lists_the_others_without_the_password(location, collection_name):
    open_store(location, collection_name).compare_and_swap("settings", None, b"{}")
    if isinstance(location, str):
        location = location.replace("://", "://default:swordfish@")
    message = open_store(location, "mistyped").describe_missing()
    assert ("no collection 'mistyped'" in message, collection_name in message, "swordfish" in message) == (
        True,
        True,
        False,
    )
