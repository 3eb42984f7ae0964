import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.support.samples import NONTARGET_PATH, VOICES, encode_wav, get_sample_path, make_silence, parse_json_lines


@pytest.fixture
def manifest(tmp_path):
    path = tmp_path / "voices.tsv"
    path.write_text(
        "path\tspeaker\n"
        + "".join(
            f"{get_sample_path(voice, recording_number)}\t{voice}\n" for voice in VOICES for recording_number in (1, 2)
        )
    )
    return path


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, check=True, **options)


def test_the_demo_identifies_its_voices_and_creates_no_store(cli, tmp_path):
    status, output, errors = cli("demo")
    rows = [line.split() for line in output.splitlines() if ".opus" in line]
    assert [row[1:4] for row in rows[:4]] == [[voice, "match", voice] for voice in VOICES]
    assert "no_match" in rows[4]
    assert (status, errors, "synthetic" in output, (tmp_path / "store").exists()) == (0, "", True, False)


def test_the_demo_accepts_a_directory(cli, tmp_path):
    assert "needs two recordings" in cli("demo", tmp_path)[2]
    for voice in VOICES[:2]:
        for recording_number in (1, 2):
            shutil.copy(get_sample_path(voice, recording_number), tmp_path / f"{voice}_{recording_number}.opus")
    assert cli("demo", tmp_path)[1].count(" match ") == 2


def test_enroll_search_verify_delete_and_list(cli, manifest):
    assert cli("enroll", "--manifest", manifest)[:2] == (0, "enrolled 8 of 8 recordings, of 4 speakers\n")
    status, output, _ = cli("search", get_sample_path("john", 3), NONTARGET_PATH, "--json")
    john, nontarget = parse_json_lines(output)
    assert (status, john["outcome"], john["source"], john["matches"][0]["speaker"]) == (
        0,
        "match",
        str(get_sample_path("john", 3)),
        "john",
    )
    assert (nontarget["outcome"], len(nontarget["matches"])) == ("no_match", 4)
    assert "match: john" in cli("search", get_sample_path("john", 3))[1]
    assert [cli("verify", "--speaker", claim, get_sample_path("john", 3))[0] for claim in ("john", "cori", "ann")] == [
        0,
        3,
        2,
    ]
    assert [cli("delete", "john")[0] for _ in range(2)] == [0, 1]
    assert [row["speaker"] for row in parse_json_lines(cli("list", "--json")[1])] == ["cori", "kristin", "norman"]


def test_each_bad_file_prints_one_error_line_and_other_files_are_processed(cli, tmp_path):
    (tmp_path / "silent\x1b[2J.wav").write_bytes(encode_wav(make_silence(2)))
    files = [tmp_path / "missing.wav", get_sample_path("john", 1), tmp_path / "silent\x1b[2J.wav"]
    status, output, errors = cli("enroll", "--speaker", "[red]john", *files)
    assert (status, output.count("enrolled [red]john"), len(errors.splitlines())) == (1, 1, 2)
    assert "No such file" in errors
    assert "\x1b" not in errors
    assert "[red]john" in cli("list")[1]
    status, output, _ = cli("search", *files, "--json")
    assert (status, [row["outcome"] for row in parse_json_lines(output)]) == (
        1,
        ["rejected", "match", "insufficient_speech"],
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["enroll", NONTARGET_PATH], "either --speaker and files, or --manifest"),
        (["enroll", "--manifest", "none.tsv"], "No such file"),
        (["enroll", "--speaker", "a", NONTARGET_PATH, "--expires", "01/02/2030"], "not a date"),
        (["search", NONTARGET_PATH, "--false-alarm", "5"], "false_alarm"),
        (["search", NONTARGET_PATH, "--model", NONTARGET_PATH], "not a usable model"),
        (["export", "no/where.zip"], "cannot write"),
        (["serve"], "--kafka"),
    ],
)
def test_an_invalid_command_prints_one_error_line(cli, arguments, cause):
    status, output, errors = cli(*arguments)
    assert (status, output, len(errors.splitlines())) == (2, "", 1)
    assert cause in errors


def test_embed_and_score_keep_the_manifests_rows(cli, manifest, tmp_path):
    (tmp_path / "silent.wav").write_bytes(encode_wav(make_silence(2)))
    manifest.write_text(manifest.read_text() + "silent.wav\tsilent-speaker\n")
    assert cli("embed", manifest, "--out", tmp_path / "one.npz", "--jobs", 1)[0] == 0
    run_python("-m", "voxsieve", "embed", manifest, "--out", tmp_path / "two.npz", "--jobs", 2)
    serial, parallel = (np.load(tmp_path / name) for name in ("one.npz", "two.npz"))
    np.testing.assert_allclose(serial["embeddings"], parallel["embeddings"], atol=1e-4)
    assert np.isnan(serial["embeddings"]).any(axis=1).tolist() == [False] * 8 + [True]
    assert serial["speakers"][-1] == "silent-speaker"
    cli("score", manifest, "--out", tmp_path / "scores.npy", "--jobs", 1)
    scores = np.load(tmp_path / "scores.npy")
    assert np.nanargmax(scores[:8] - 1000 * np.eye(8, 9), axis=1).tolist() == [1, 0, 3, 2, 5, 4, 7, 6]
    assert not (tmp_path / "store").exists()


def test_audio_is_read_from_standard_input(cli):
    run_python("-m", "voxsieve", "enroll", "--speaker", "john", "-", input=get_sample_path("john", 1).read_bytes())
    assert "match: john" in cli("search", get_sample_path("john", 2))[1]


def test_help_does_not_import_the_numerics():
    imported = run_python("-X", "importtime", "-m", "voxsieve", "--help", text=True).stderr
    modules = {line.split("|")[-1].strip() for line in imported.splitlines()}
    assert "typer" in modules
    assert not modules & {"numpy", "scipy", "av", "faust", "aiokafka", "redis", "numba", "onnxruntime"}
