"""Writes `format-2.tar.xz`. Run `python -m tests.compatibility.make_format_2_fixtures` in a checkout of commit 3b090c0.

Each store has two collections with the same contents, whose model migrations stopped in different states.
"""

import shutil
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from tests.networks import tiny_network
from tests.samples import SAMPLES
from tests.servers.redis import Redis
from voxsieve.handlers import transfer
from voxsieve.handlers.enrolment import Deletion, Watch
from voxsieve.handlers.ledger import Position
from voxsieve.migration import migrator

from voxsieve import Voxsieve

INTERRUPTED_STEPS = {"staging": (migrator._Migrator, "_try_switch"), "promoting": (migrator, "_promote_entries")}


def fill_collection(gallery, audio):
    gallery.set_watchlist("hot\u00a0list", 0.001)
    gallery.set_watchlist("hot list", 0.01)
    gallery.enroll("John Doe", audio / "john/1.opus", consent="form-1", metadata={"case": "7"})
    options = {"watchlist": "hot\u00a0list", "expires": "2999-01-01", "metadata": {"case\u200b": "8"}}
    list(gallery.enroll_many([("John\u00a0Doe", audio / f"john/{index}.opus") for index in (1, 2)], **options))
    gallery.enroll("\ufeffcori", audio / "cori/1.opus")
    gallery.enroll("Erased Directly", audio / "norman/1.opus")
    gallery.enroll("Erased Remotely", audio / "kristin/1.opus")
    gallery.archive.ingest(audio / "john/3.opus", name="news\u00a01", metadata={"show": "a\u00a0b"})
    gallery.delete("Erased Directly")
    gallery.enroller.apply(
        [
            Deletion(speaker="Erased Remotely", request_id="delete", position=Position(2, 40, 1_700_000_000_000)),
            Watch(speaker="Erased Remotely", watchlist="hot list", member=True, request_id="rejected"),
        ]
    )


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        audio = shutil.copytree(SAMPLES, directory / "audio")
        for model, framework in (("old", "3d-speaker"), ("new", "wespeaker")):
            (directory / f"{model}.onnx").write_bytes(tiny_network(framework=framework))
        with Redis(directory, "--rdbcompression", "no") as server:
            for location in (server.url, directory):
                for state, step in INTERRUPTED_STEPS.items():
                    gallery = Voxsieve(location, collection=state, model=directory / "old.onnx")
                    fill_collection(gallery, audio)
                    transfer.export(gallery.collection, directory / "backup.zip")
                    with patch.object(*step, side_effect=KeyboardInterrupt), suppress(KeyboardInterrupt):
                        gallery.migrate(directory / "new.onnx")
            client = server.client()
            for key in client.scan_iter("*:receipt:*"):
                client.expire(key, 100 * 365 * 24 * 3600)
            client.save()
        with tarfile.open("format-2.tar.xz", "w:xz") as archive:
            for member in ("staging.sqlite", "promoting.sqlite", "dump.rdb", "backup.zip", "new.onnx"):
                archive.add(directory / member, member)


if __name__ == "__main__":
    main()
