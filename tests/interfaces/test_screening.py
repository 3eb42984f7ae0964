"""Searching directories and manifests."""

import csv
import io
import shutil

import pytest

from tests.support.samples import NONTARGET_PATH, VOICES, get_sample_path, parse_json_lines
from voxsieve import Voxsieve
from voxsieve.interfaces.cli.search_output import SearchJournal


@pytest.fixture
def manifest(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("watchlist", "set", "fraud")
    rows = [f"{get_sample_path(voice, 1)},{voice},form {voice},31.12.2090,fraud,Zoë" for voice in VOICES]
    (tmp_path / "gallery.csv").write_text("\n".join(["path,speaker,consent,expires,watchlist,meta-owner", *rows]))
    assert cli("enroll", "--manifest", "gallery.csv", "--jobs", 1)[0] == 0
    (tmp_path / "calls").mkdir()
    shutil.copy(get_sample_path("john", 2), "calls/1.opus")
    shutil.copy(NONTARGET_PATH, "calls/2.opus")
    rows = ["calls/1.opus,,+4420,a", "calls/1.opus,soon,Zoë,b", "calls/2.opus,,=1+1,c", "calls/3.opus,,,d"]
    (tmp_path / "calls.csv").write_text("\n".join(["path,start,caller,queue", *rows]))
    return "calls.csv"


def test_a_manifest_gives_one_csv_row_for_each_call(cli, manifest):
    speaker = parse_json_lines(cli("list", "--watchlist", "fraud", "--json")[1])[0]
    assert (speaker["consent"], speaker["expires"][:10], speaker["metadata"]) == (
        ["form cori"],
        "2090-12-31",
        {"owner": "Zoë"},
    )
    status, output, errors = cli("search", manifest, "--csv", "--meta-columns", "caller", "--meta", "run=7")
    rows = list(csv.DictReader(io.StringIO(output)))
    assert [(row["outcome"], row["speaker"], row["meta-caller"], row["meta-run"]) for row in rows] == [
        ("match", "john", "'+4420", "7"),
        ("rejected", "", "Zoë", "7"),
        ("no_match", "", "'=1+1", "7"),
        ("rejected", "", "", "7"),
    ]
    assert (status, errors.count("\n"), errors.count("unused columns: 'queue'")) == (1, 3, 1)
    results = parse_json_lines(cli("search", "calls", "--json", "--exclude", "fraud")[1])
    assert [(item["source"], item["matches"]) for item in results] == [("calls/1.opus", []), ("calls/2.opus", [])]


def test_an_interrupted_search_resumes_only_with_the_same_options(cli, manifest, tmp_path, monkeypatch):
    command, add_result = ["search", manifest, "--out", "out.csv", "--jobs", 1], SearchJournal.add_result

    def add_until_interrupted(journal, index, result):
        if index == 2:
            raise KeyboardInterrupt
        add_result(journal, index, result)

    assert cli(*command, "--watchlist", "typo")[0] == 2
    with monkeypatch.context() as patch:
        patch.setattr(SearchJournal, "add_result", add_until_interrupted)
        cli(*command)
    with (journal := tmp_path / ".out.csv.journal").open("ab") as file:
        file.write(b"0000 a torn line")
    assert "other options" in cli(*command, "--false-alarm", 0.1)[2]
    assert "resuming after 1 recording of 4" in cli(*command)[2]
    assert (tmp_path / "out.csv").read_text("utf-8-sig") == cli("search", manifest, "--csv")[1]
    assert not journal.exists()

    assert [cli("search", "calls", "--out", "out.csv", *flags)[0] for flags in (["--json"], [])] == [0, 0]
    assert "it is the input" in cli("search", manifest, "--out", manifest)[2]
    assert "is not a file that" in cli("search", manifest, "--out", "gallery.csv")[2]


def test_an_item_of_a_batch_has_its_own_options(tmp_path):
    gallery, path = Voxsieve(tmp_path), get_sample_path("john", 1)
    items = [("a", path, {"expires": "soon"}), ("b", path, {"metadata": {"x": "2"}, "consent": "form"}), ("c", path)]
    events = gallery.enroll_many(items, metadata={"x": "1", "y": "1"}, consent="batch")
    assert [event.code for event in events] == ["invalid_request", None, None]
    assert [(item.consent, item.metadata) for item in gallery.list()] == [
        (["form"], {"x": "2", "y": "1"}),
        (["batch"], {"x": "1", "y": "1"}),
    ]
    assert [len(result.matches) for result in gallery.search_many([path, (path, {"top": 1})])] == [2, 1]
    assert all(result.metadata == {"call": "7"} for result in gallery.listen(path, metadata={"call": "7"}))
