"""The private directory of uploads and backups. A process holds a file's lock while it uses the file.

The kernel releases the locks of a killed process, so an unlocked file is either a queued job's or left over.
"""

import asyncio
import errno
import fcntl
import os
import re
import secrets
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from voxsieve.schema.errors import RequestError
from voxsieve.schema.web import RejectionError
from voxsieve_engine.common.outputs import remove_stale_partials

_FILE_NAME = re.compile("[0-7][0-9a-f]{15}-[0-9a-f]{16}")  # A job's id, and a random part.
_WRITE_BYTES = 1 << 20
_RESERVED_DISK_BYTES = 256 << 20  # The store may be on the same disk, and an erasure must still be possible.


def generate_job_id() -> str:
    return f"{secrets.randbits(63):016x}"


class SpoolFile:
    """A request's body, and the name of its output."""

    def __init__(self, path: Path) -> None:
        self.path, self.output_path, self.job_id = path, path.with_suffix(".zip"), path.name.partition("-")[0]

    @contextmanager
    def try_lock(self) -> Iterator[bool]:
        """Yield False if the file is in use or is gone."""
        try:
            descriptor = os.open(self.path, os.O_RDWR)
        except FileNotFoundError:
            yield False
            return
        try:
            yield _try_lock(descriptor) and self.path.exists()
        finally:
            os.close(descriptor)

    async def write_chunks(self, chunks: AsyncIterator[bytes]) -> None:
        buffer = bytearray()
        async for chunk in chunks:
            buffer += chunk
            if len(buffer) >= _WRITE_BYTES:
                await asyncio.to_thread(self._append_data, buffer)
                buffer = bytearray()
        await asyncio.to_thread(self._append_data, buffer)

    def check_space(self, byte_count: int) -> None:
        if shutil.disk_usage(self.path.parent).free < byte_count + _RESERVED_DISK_BYTES:
            raise RejectionError("disk_full", "the server's spool directory has too little free space for this upload")

    def sync_to_disk(self) -> None:
        for path in (self.path, self.path.parent):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def delete(self) -> None:
        self.output_path.unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)

    def _append_data(self, data: bytearray) -> None:
        if data:
            self.check_space(len(data))
            with self.path.open("r+b") as file:
                file.seek(0, os.SEEK_END)
                file.write(data)


class Spool:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        try:
            directory.mkdir(0o700, parents=True, exist_ok=True)
            remove_stale_partials(directory)  # Of an export that was killed.
            with self.create_file() as file:
                file.delete()
        except OSError as error:
            raise RequestError(f"cannot spool to {directory}: {error.strerror}; set --spool-directory") from None

    @cached_property
    def id(self) -> str:
        """A job's record says which spool has its file."""
        with suppress(FileExistsError), (self.directory / "id").open("x") as file:
            file.write(secrets.token_hex(8))
        return (self.directory / "id").read_text()

    def get_file(self, name: str) -> SpoolFile:
        return SpoolFile(self.directory / name)

    def list_files(self) -> list[SpoolFile]:
        """The oldest first."""
        files = []
        for entry in os.scandir(self.directory):
            if _FILE_NAME.fullmatch(entry.name):
                with suppress(FileNotFoundError):
                    files.append((entry.stat().st_mtime_ns, entry.name))
        return [self.get_file(name) for _, name in sorted(files)]

    @contextmanager
    def create_file(self, job_id: str | None = None, *, delete_on_error: bool = True) -> Iterator[SpoolFile]:
        """Yield an empty, locked file."""
        while True:
            file = self.get_file(f"{job_id or generate_job_id()}-{secrets.token_hex(8)}")
            file.path.touch(0o600, exist_ok=False)
            with file.try_lock() as is_locked:
                if not is_locked:  # Another process has taken it for a leftover.
                    continue
                try:
                    yield file
                except BaseException as error:
                    if delete_on_error:
                        file.delete()
                    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                        raise RejectionError("disk_full", "the server's spool directory is full") from None
                    raise
                return


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
