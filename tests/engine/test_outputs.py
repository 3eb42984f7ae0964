import io
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from voxsieve_engine.common import output_types
from voxsieve_engine.common.atomic import write_atomic
from voxsieve_engine.common.errors import OutputError
from voxsieve_engine.common.output_types import MODEL
from voxsieve_engine.common.outputs import check_output, open_output, write_output
from voxsieve_engine.models.model import MAGIC

OLD_MODEL, NEW_MODEL = MAGIC + b"old", MAGIC + b"new"
OUTPUT_TYPES = [output_types.BACKUP, MODEL, output_types.EMBEDDINGS, output_types.SCORES, output_types.REPORT]
WRITER_SCRIPT = """
import resource, sys
from pathlib import Path
from voxsieve_engine.common.output_types import MODEL
from voxsieve_engine.common.outputs import open_output

resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
with open_output(Path(sys.argv[1]), MODEL) as file:
    file.write(b"voxsieve model\\n")
    print(flush=True)
    file.write(sys.stdin.buffer.read())
"""


@pytest.fixture
def model_path(tmp_path):
    (path := tmp_path / "model.vxm").write_bytes(OLD_MODEL)
    return path


def start_writer(path):
    """Return a process that is inside `open_output`, and writes its standard input."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, path], **pipes)
    process.stdout.readline()
    return process


def serialize(save_function, *arguments, **arrays):
    save_function(buffer := io.BytesIO(), *arguments, **arrays)
    return buffer.getvalue()


def save_unrelated_zip(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("settings.json", "{}")
        archive.writestr("model.vxm", "notes")


FOREIGN_FILES = {
    "audio": b"OggS" + bytes(100),
    "manifest": b"path\tspeaker\n",
    "store": b"SQLite format 3\0" + bytes(100),
    "zip": serialize(save_unrelated_zip),
    "npz": serialize(np.savez, embeddings=np.eye(2), speakers=["a", "b"]),
    "truncated npz": serialize(np.savez, embeddings=np.eye(2), speakers=["a", "b"])[:-50],
    "embedding matrix": serialize(np.save, np.ones((2, 20), "f")),
    "float64 matrix": serialize(np.save, np.eye(2)),
    "html": b'<!doctype html>\n<html lang="en"><meta charset="utf-8"><h2>Indexes</h2>',
}


@pytest.mark.parametrize("content", FOREIGN_FILES.values(), ids=FOREIGN_FILES)
def test_a_file_of_another_type_is_never_replaced(model_path, content):
    model_path.write_bytes(content)
    for output_type in OUTPUT_TYPES:
        with pytest.raises(OutputError, match="exists and is not"):
            write_output(model_path, output_type, NEW_MODEL)
    assert model_path.read_bytes() == content


@pytest.mark.parametrize("content", [OLD_MODEL, b""])
def test_an_empty_file_or_one_of_the_same_type_is_replaced_with_mode_600(model_path, content):
    model_path.write_bytes(content)
    write_output(model_path, MODEL, NEW_MODEL)
    assert (model_path.read_bytes(), model_path.stat().st_mode & 0o777) == (NEW_MODEL, 0o600)
    assert list(model_path.parent.iterdir()) == [model_path]


@pytest.mark.parametrize("create_link", [Path.symlink_to, Path.hardlink_to])
def test_an_input_is_recognised_by_its_inode(model_path, create_link):
    create_link(link := model_path.with_name("link"), model_path)
    for output_path, input_path in [(link, model_path), (model_path, link), (model_path, model_path)]:
        with pytest.raises(OutputError, match="it is the input"):
            write_output(output_path, MODEL, NEW_MODEL, iter(["missing", input_path]))
    assert model_path.read_bytes() == OLD_MODEL


@pytest.mark.parametrize("name", ["new.sqlite", "default.sqlite-journal", "default.sqlite-wal", "DEFAULT.SQLITE"])
def test_the_name_of_a_store_or_journal_is_refused(tmp_path, name):
    (tmp_path / "link").symlink_to(name)
    for path in (tmp_path / name, tmp_path / "link"):
        with pytest.raises(OutputError, match="reserved for a store"):
            write_output(path, MODEL, NEW_MODEL)
    assert not (tmp_path / name).exists()


@pytest.mark.parametrize("target_name", ["model.vxm", "absent.vxm"])
def test_a_symlink_is_followed(model_path, target_name):
    (link := model_path.with_name("link")).symlink_to(target_name)
    write_output(link, MODEL, NEW_MODEL)
    assert link.is_symlink()
    assert model_path.with_name(target_name).read_bytes() == NEW_MODEL


def test_an_unwritable_path_names_its_cause(tmp_path, model_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "loop").symlink_to("loop")
    model_path.chmod(0o444)
    causes = {"fifo": "a pipe", ".": "a directory", "a/b": "is missing", "loop": "symbolic", "model.vxm": "read-only"}
    for name, cause in causes.items():
        with pytest.raises(OutputError, match=f"cannot write .*{cause}"):
            check_output(tmp_path / name, MODEL)


def test_the_null_device_discards_the_output():
    with open_output(Path(os.devnull), output_types.BACKUP) as file:
        save_unrelated_zip(file)
    assert Path(os.devnull).is_char_device()


def test_a_file_that_appears_during_the_write_is_kept(tmp_path):
    with pytest.raises(OutputError, match="exists and is not"), open_output(tmp_path / "out", MODEL):
        (tmp_path / "out").write_text("notes")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "notes"}


def test_the_file_is_synced_before_the_rename_and_the_directory_after(model_path, monkeypatch):
    calls = []
    monkeypatch.setattr(os, "fsync", lambda fd: calls.append((os.fstat(fd), model_path.read_bytes())))
    write_output(model_path, MODEL, NEW_MODEL)
    expected = [(model_path.stat().st_ino, OLD_MODEL), (model_path.parent.stat().st_ino, NEW_MODEL)]
    assert [(status.st_ino, content) for status, content in calls] == expected
    assert calls[0][0].st_size == len(NEW_MODEL)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_writer_leaves_no_partial_file(model_path, signal_number):
    with start_writer(model_path) as process:
        process.send_signal(signal_number)
        process.stdin.close()  # If the signal arrives just before read(2), its handler runs only once that returns.
        assert process.wait() != 0
    assert model_path.read_bytes() == OLD_MODEL
    if signal_number == signal.SIGKILL:
        assert len(list(model_path.parent.iterdir())) == 2
        write_output(model_path, MODEL, NEW_MODEL)
    assert list(model_path.parent.iterdir()) == [model_path]


def test_concurrent_writers_both_finish(model_path):
    with start_writer(model_path) as process:
        write_output(model_path, MODEL, NEW_MODEL)
        process.communicate(b"last")
    assert (process.returncode, model_path.read_bytes()) == (0, MAGIC + b"last")


def test_a_failed_write_keeps_the_previous_file(model_path):
    with start_writer(model_path) as process:
        _, errors = process.communicate(bytes(200_000))
    assert f"cannot write {model_path}: File too large" in errors.decode()
    assert [path.read_bytes() for path in model_path.parent.iterdir()] == [OLD_MODEL]


def test_an_atomic_write_replaces_any_content_with_mode_600(model_path):
    write_atomic(model_path, b"status")
    assert (model_path.read_bytes(), model_path.stat().st_mode & 0o777) == (b"status", 0o600)
    assert list(model_path.parent.iterdir()) == [model_path]
