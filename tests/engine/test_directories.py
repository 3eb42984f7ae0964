import errno
import os
from pathlib import Path

import pytest

from voxsieve_engine.common.errors import AudioError
from voxsieve_engine.formats.directories import collect_rows


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def scan_directory(directory):
    notices = []
    rows = collect_rows([str(directory)], notices.append)
    return {str(Path(row.source).relative_to(directory)): row.audio for row in rows}, "\n".join(notices)


def test_symlinks_are_followed_without_loops_or_duplicates(tmp_path):
    create_files(tmp_path, "root/real/1.wav", "disk/2.wav", "unrelated/3.wav")
    links = {
        "root/alias": "real",
        "root/0.wav": "real/1.wav",
        "root/disk": "../disk",
        "root/up": "..",
        "root/self": ".",
    }
    for name, target in (links | {"disk/back": "../root"}).items():
        (tmp_path / name).symlink_to(target)
    recordings, notices = scan_directory(tmp_path / "root")
    assert list(recordings) == ["disk/2.wav", "real/1.wav"]
    assert "skipped 3 (link to a path that is already listed): '0.wav', 'alias', 'disk/back'" in notices
    assert "skipped 2 (symlink to a parent directory): 'self', 'up'" in notices


def test_every_skipped_file_is_counted_in_a_notice(tmp_path):
    create_files(root := tmp_path / ".root", "call.xyz", ".cache/1.wav", *(f"{index}.TXT" for index in range(7)))
    os.mkfifo(root / "pipe.wav")
    recordings, notices = scan_directory(root)
    assert list(recordings) == ["call.xyz"]
    assert notices.replace(f"{root}: skipped ", "").splitlines() == [
        "1 (hidden): '.cache'",
        "7 (not audio, by extension): '0.TXT', '1.TXT', '2.TXT', '3.TXT', '4.TXT', ...",
        "1 (not a regular file): 'pipe.wav'",
    ]


def test_an_unreadable_directory_and_a_dangling_symlink_are_rows_with_errors(tmp_path, monkeypatch):
    create_files(tmp_path, "locked/1.wav", "open/2.wav")
    (tmp_path / "unmounted").symlink_to("absent")
    list_directory = Path.iterdir

    def list_unless_locked(path):  # A file mode does not stop root.
        if path.name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied")
        return list_directory(path)

    monkeypatch.setattr(Path, "iterdir", list_unless_locked)
    recordings, _ = scan_directory(tmp_path)
    assert list(recordings) == ["locked", "open/2.wav", "unmounted"]
    for name, cause in (("locked", "Permission denied"), ("unmounted", "No such file")):
        with pytest.raises(AudioError, match=cause):
            recordings[name].open()
