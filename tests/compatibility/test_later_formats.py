"""Stores and backups of formats 3 and 4 open whole, also with a key. `make_later_fixtures.py` wrote the fixtures."""

import json
import re
import shutil
import tarfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.state.vector_collections import read_speakers
from tests.support.encryption import NEW_KEY, OLD_KEY, read_files, set_keys
from tests.support.samples import get_sample_path
from tests.support.servers.redis import Redis
from voxsieve import Voxsieve
from voxsieve.schema.exports import Restore
from voxsieve.schema.speakers import Delete
from voxsieve.service.requests import Origin, Request
from voxsieve.state.profiles import decode_profile
from voxsieve.state.stores.base import get_bucket

ERASED_NAMES = ["Erased Directly", "Erased Remotely", "Former Name"]


@pytest.fixture(scope="module")
def fixture_directory(request, tmp_path_factory):
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(directory := tmp_path_factory.mktemp(request.param))
    return directory


def assert_whole(gallery, expected_scores):
    (collection := gallery.collection).refresh()
    profiles = {name: decode_profile(entry["profile"]) for name, entry in read_speakers(collection).items()}
    assert {name: profile.recordings for name, profile in profiles.items()} == {"John Doe": 2, "Cori Roe": 1}
    john = profiles["John Doe"]
    assert (john.consent, john.watchlists, john.metadata) == (["form-1"], ["fraud"], {"case": "7"})
    assert collection.store.list_expired_keys(1e12) == [collection.hash_speaker_name("John Doe")]
    assert (collection.settings.index, collection.settings.watchlists) == ("rplsh", {"fraud": 0.001})
    assert all(collection.store.read_tombstones(list(map(collection.hash_speaker_name, ERASED_NAMES))))
    assert [(item.recording, item.metadata) for item in gallery.archive.recordings()] == [
        ("evening news", {"show": "weather"})
    ]
    scores = {match.speaker: match.score for match in gallery.search(get_sample_path("john", 3)).matches}
    assert scores == pytest.approx(expected_scores, abs=0.002)
    result = gallery.check()
    assert (result.speakers, result.voices, result.recordings, result.damaged) == (2, 1, 1, [])


@pytest.mark.parametrize(
    ("fixture_directory", "keys"),
    [("format-3", []), ("format-3", [NEW_KEY]), ("format-4", []), ("format-4-encrypted", [OLD_KEY])],
    indirect=["fixture_directory"],
)
@pytest.mark.parametrize("filename", ["default.sqlite", "dump.rdb", "backup.zip"])
def test_a_released_format_opens_whole(fixture_directory, tmp_path, monkeypatch, filename, keys):
    set_keys(monkeypatch, *keys)
    with ExitStack() as stack:
        location = tmp_path
        if filename != "backup.zip":
            shutil.copy(fixture_directory / filename, tmp_path)
        if filename == "dump.rdb":
            location = stack.enter_context(Redis(tmp_path, "--rdbcompression", "no")).url
        gallery = stack.enter_context(Voxsieve(location))
        if filename == "backup.zip":
            gallery.service.run_command(Restore(path=str(fixture_directory / filename)))
        assert_whole(gallery, json.loads((fixture_directory / "expected.json").read_text()))
        if filename != "backup.zip":  # A backup has no receipts and no watermarks.
            key = gallery.collection.hash_speaker_name("Erased Remotely")
            assert len(gallery.collection.store.read_watermarks([(get_bucket(key), 2)])) == 1
            (event,) = gallery.service.answer_requests([Request(Delete(speaker="Erased Remotely"), Origin("delete"))])
            assert (event.type, event.erasure.recordings) == ("deleted", 1)
        traces = f"John Doe|Cori Roe|evening news|form-1|{gallery.collection.settings.secret}".encode()
        assert len(set(re.findall(traces, read_files(tmp_path)))) == (0 if keys else 5)
