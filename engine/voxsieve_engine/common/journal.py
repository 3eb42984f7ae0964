"""An append-only file of finished items, from which an interrupted batch resumes.

The first line identifies the batch's options. Each other line is `CRC KEY VALUE`, so a torn write is detected.
"""

import fcntl
import os
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from voxsieve_engine.common.errors import OutputError
from voxsieve_engine.common.outputs import translate_errors

_MAGIC = b"voxsieve journal 1 "
# Every line reaches the kernel at once. This bounds the work that a power failure loses.
_SYNC_INTERVAL_SECONDS = 1.0


class Journal:
    def __init__(self, file: BinaryIO, path: Path, fingerprint: str) -> None:
        self._file, self._path = file, path
        self._offsets: dict[bytes, int] = {}
        self._sync_time = time.monotonic()
        header = _MAGIC + fingerprint.encode() + b"\n"
        file.seek(0)
        if not (first_line := file.readline(len(header))):
            self._write_line(header)
        elif not first_line.startswith(_MAGIC):
            raise OutputError(f"cannot write {path}: it exists and is not a journal; choose another output")
        elif first_line != header:
            raise OutputError(
                f"{path} holds an unfinished run with other options or another collection or scoring; "
                "repeat that run, or delete the file to start again"
            )
        self._index_lines(len(header))

    def __len__(self) -> int:
        return len(self._offsets)

    def __contains__(self, key: bytes) -> bool:
        return key in self._offsets

    def read_value(self, key: bytes) -> bytes:
        self._file.seek(self._offsets[key])
        return self._file.readline()[:-1].split(b" ", 2)[2]

    def append_value(self, key: bytes, value: bytes) -> None:
        """`key` has no whitespace, and `value` no line feed. A key's last value is the one that is read."""
        payload = b"%s %s\n" % (key, value)
        self._offsets[key] = self._write_line(b"%08x %s" % (zlib.crc32(payload), payload))

    def _write_line(self, line: bytes) -> int:
        with translate_errors(self._path):
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(line)
            self._file.flush()
            if not offset or time.monotonic() - self._sync_time > _SYNC_INTERVAL_SECONDS:
                os.fsync(self._file.fileno())
                self._sync_time = time.monotonic()
        return offset

    def _index_lines(self, offset: int) -> None:
        """Truncate the file at the first damaged line."""
        self._file.seek(offset)
        for line in self._file:
            checksum, _, payload = line.partition(b" ")
            if not payload or checksum != b"%08x" % zlib.crc32(payload):
                self._file.truncate(offset)
                break
            self._offsets[payload.partition(b" ")[0]] = offset
            offset += len(line)


@contextmanager
def open_journal(path: Path, fingerprint: str) -> Iterator[Journal]:
    """Create or resume the journal with this `fingerprint`, and delete it if the block succeeds."""
    with translate_errors(path):
        file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+b")
    with file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise OutputError(f"cannot write {path}: it is not a regular file")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OutputError(f"cannot write {path}: another process is using it") from None
        journal = Journal(file, path, fingerprint)
        try:
            yield journal
        except BaseException:
            if not journal:  # Otherwise a mistyped option would block the corrected command.
                path.unlink(missing_ok=True)
            raise
        path.unlink(missing_ok=True)
