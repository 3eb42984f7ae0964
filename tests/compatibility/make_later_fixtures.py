"""Writes a fixture of format 3 or later. Copy it into a checkout of the commit, and run it as a module there.

| Argument | Commit | VOXSIEVE_ENCRYPTION_KEY |
| format-3.tar.xz | 87bf124 | |
| format-4.tar.xz | d3bd6af | |
| format-4-encrypted.tar.xz | d3bd6af | `OLD_KEY` of tests/support/encryption.py |

`expected.json` is what that commit read from its own SQLite store.
"""

import shutil
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec

from tests.support.networks import build_tiny_network
from tests.support.samples import SAMPLES
from tests.support.servers.redis import Redis
from voxsieve import Voxsieve
from voxsieve.service.handlers.erasure import Delete  # Every one of these commits has it there.
from voxsieve.service.requests import Origin, Position, Request, get_timestamp
from voxsieve.state.backup import write_backup


def fill_collection(gallery, audio):
    gallery.configure(index="rplsh")
    gallery.set_watchlist("fraud", 0.001)
    options = {"watchlist": "fraud", "expires": "2999-01-01", "consent": "form-1", "metadata": {"case": "7"}}
    list(gallery.enroll_many([("John Doe", audio / f"john/{index}.opus") for index in (1, 2)], **options))
    gallery.enroll("Former Name", audio / "cori/1.opus")
    gallery.rename("Former Name", "Cori Roe")
    gallery.enroll("Erased Directly", audio / "norman/1.opus")
    gallery.enroll("Erased Remotely", audio / "kristin/1.opus")
    gallery.archive.ingest(audio / "john/3.opus", name="evening news", metadata={"show": "weather"})
    gallery.delete("Erased Directly")
    origin = Origin("delete", timestamp := get_timestamp(), Position(2, 40, timestamp))
    gallery.service.answer_requests([Request(Delete(speaker="Erased Remotely"), origin)])


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        audio = shutil.copytree(SAMPLES, directory / "audio")
        (directory / "model.onnx").write_bytes(build_tiny_network())
        with Redis(directory, "--rdbcompression", "no") as server:
            for location in (server.url, directory):
                fill_collection(gallery := Voxsieve(location, model=directory / "model.onnx"), audio)
            client = server.create_client()
            for key in client.scan_iter("*:receipts:*"):
                client.expire(key, 100 * 365 * 24 * 3600)
            client.save()
        with closing(sqlite3.connect(directory / "default.sqlite", autocommit=True)) as database:
            database.execute("UPDATE request_receipts SET expires = 1e12")
        write_backup(gallery.collection, directory / "backup.zip")
        matches = gallery.search(audio / "john/3.opus").matches
        (directory / "expected.json").write_bytes(msgspec.json.encode({m.speaker: m.score for m in matches}))
        with tarfile.open(sys.argv[1], "w:xz") as archive:
            for member in ("default.sqlite", "dump.rdb", "backup.zip", "expected.json"):
                archive.add(directory / member, member)


if __name__ == "__main__":
    main()
