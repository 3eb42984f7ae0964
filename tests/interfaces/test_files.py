"""Outputs, vector files and Kaldi data directories, through the commands."""

import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support.samples import VOICES, encode_wav, get_sample_path, read_waveform
from voxsieve import Voxsieve
from voxsieve_engine.audio.resample import RATE
from voxsieve_engine.common import output_types
from voxsieve_engine.common.outputs import check_output

OUTPUT_COMMANDS = {
    "export": ["export"],
    "embed": ["embed", "m.tsv", "--jobs", 1, "--out"],
    "score": ["score", "m.tsv", "--jobs", 1, "--out"],
    "evaluate": ["evaluate", "m.tsv", "--jobs", 1, "--report"],
    "train": ["train", "m.tsv", "--out"],
    "calibrate": ["calibrate", "m.tsv", "--out"],
    "adapt": ["adapt", "m.tsv", "--out"],
}


@pytest.fixture(autouse=True)
def _create_inputs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "".join(
        f"{get_sample_path(voice, recording_number)}\t{voice}\t{recording_number}\n"
        for voice in VOICES
        for recording_number in (1, 2)
    )
    Path("m.tsv").write_text("path\tspeaker\tsession\n" + rows)
    Path("evidence.opus").write_bytes(get_sample_path("john", 1).read_bytes())
    assert cli("enroll", "--speaker", "john", "evidence.opus")[0] == 0


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", OUTPUT_COMMANDS.values(), ids=OUTPUT_COMMANDS)
def test_no_command_replaces_a_store_a_recording_or_a_manifest(cli, command):
    files = read_all_files()
    for name in ("store/default.sqlite", "store/default.sqlite-journal", "evidence.opus", "m.tsv"):
        status, _, errors = cli(*command, name)
        assert (status, f"cannot write {name}" in errors) == (2, True)
    assert read_all_files() == files


@pytest.mark.parametrize("name", ["export", "embed", "score", "evaluate"])
def test_an_output_is_replaced_only_by_the_command_that_wrote_it_even_if_truncated(cli, name):
    assert cli(*OUTPUT_COMMANDS[name], "out")[0] == 0
    assert {cli(*command, "out")[0] for other, command in OUTPUT_COMMANDS.items() if other != name} == {2}
    size = len(content := Path("out").read_bytes())
    Path("out").write_bytes(content[: size // 2])
    assert cli(*OUTPUT_COMMANDS[name], "out")[0] == 0
    assert Path("out").stat().st_size > 0.9 * size


def test_a_backup_of_release_0_1_0_is_recognised():
    with zipfile.ZipFile(Path(__file__).parents[1] / "compatibility/0.1.0.zip") as fixtures:
        content = fixtures.read("backup.zip")
    for data in (content, content[:-100], bytes(100) + content[100:]):
        Path("backup.zip").write_bytes(data)
        check_output(Path("backup.zip"), output_types.BACKUP)


@pytest.mark.parametrize("name", ["train", "calibrate", "adapt"])
def test_the_input_model_is_not_replaced(cli, model, name):
    Path("m.vxm").write_bytes(model.to_bytes())
    status, _, errors = cli(*OUTPUT_COMMANDS[name], "m.vxm", "--model", "m.vxm")
    assert (status, "it is the input m.vxm" in errors) == (2, True)


def test_each_invalid_vector_prints_an_error_line_and_the_status_is_1(cli):
    np.savez(
        "v.npz", embeddings=[[1, 2], [np.nan, 1], [0, 0], [2, 1]], speakers=list("abcd"), seconds=[3, 3, 3, np.inf]
    )
    for command in ("import", "search"):
        status, _, errors = cli(command, "v.npz", "--collection", "vectors")
        assert (status, [line.split(": ")[1] for line in errors.splitlines()]) == (1, ["b", "c", "d"])
    assert [speaker.speaker for speaker in Voxsieve(collection="vectors").list()] == ["a"]


@pytest.fixture
def data_directory():
    """One recording, with 5 s of cori and then 5 s of norman."""
    Path("call.wav").write_bytes(
        encode_wav(
            np.concatenate([read_waveform(get_sample_path(voice, 1))[: 5 * RATE] for voice in ("cori", "norman")])
        )
    )
    (directory := Path("data")).mkdir()
    (directory / "wav.scp").write_text("call call.wav\npiped sox a.sph -t wav - |\n")
    (directory / "segments").write_text("u1 call 0 5\nu2 call 5 10\nu3 piped 0 1\n")
    (directory / "utt2spk").write_text("u1 cori\nu2 norman\nu3 piped-speaker\n")
    return directory


def test_segments_are_enrolled_and_migrated_with_their_time_ranges(cli, model, data_directory):
    status, _, errors = cli("enroll", "--manifest", data_directory, "--jobs", 1)
    assert (status, "u3: wav.scp gives a command" in errors) == (1, True)
    (source,) = Voxsieve().list_sources("norman")
    assert (source.uri, source.start, source.end) == (Path("call.wav").resolve().as_uri(), 5, 10)
    before = Voxsieve().search(get_sample_path("norman", 2)).matches[0]
    Path("new.vxm").write_bytes(replace(model, kernel=None).to_bytes())  # The same extractor, with a new fingerprint.
    assert cli("migrate", "--model", "new.vxm", "--jobs", 1)[0] == 0
    after = Voxsieve().search(get_sample_path("norman", 2)).matches[0]
    assert (before.speaker, after.speaker, after.llr) == ("norman", "norman", pytest.approx(before.llr, abs=0.01))


def test_an_ingested_segment_keeps_the_times_of_its_file(cli, data_directory):
    assert cli("ingest", data_directory, "--jobs", 1)[0] == 1
    appearance = Voxsieve().archive.find(get_sample_path("norman", 2)).appearances[0]
    assert appearance.recording == "u2"
    assert 5 <= appearance.start < appearance.end <= 10
