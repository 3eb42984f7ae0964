"""Memory for each record in Redis, and the time that reads, writes and `check` take in both stores.

The speakers are simulated. Each has one recording, with a source as a file's enrolment stores it.
"""

import argparse
import hashlib
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from benchmarks.filling import iter_simulated_voiceprints
from benchmarks.tables import print_table
from tests.support.servers.redis import Redis
from voxsieve.state.backup import write_backup
from voxsieve.state.collection import Collection
from voxsieve.state.integrity import check_store
from voxsieve.state.location import open_store
from voxsieve.state.profiles import SpeakerProfile, set_profile
from voxsieve.state.provenance import Provenance, encode_sources
from voxsieve.state.stores.base import Change


def write_speakers(collection: Collection, count: int) -> None:
    for block, voiceprints in iter_simulated_voiceprints(collection.model, count):
        hashes = [hashlib.sha256(b"%d" % index).hexdigest() for index in range(block.start, block.stop)]
        digests = [int(sha256[:16], 16) for sha256 in hashes]
        changes = []
        for row, entry in enumerate(collection.encode_recordings(voiceprints, np.array(digests, np.uint64))):
            name = f"customer-{block.start + row:07}"
            uri = f"file:///srv/audio/enrolment/{name}/2026-01-15.wav"
            entry["sources"] = encode_sources([Provenance(digest=digests[row], sha256=hashes[row], uri=uri)])
            changes.append(change := Change(collection.hash_speaker_name(name), None, replace=entry))
            set_profile(
                change, SpeakerProfile(speaker=name, recordings=1, speech_seconds=12.34, enrolled=datetime.now(UTC))
            )
        collection.store.write_changes(changes)


def measure_cpu_seconds(action: Callable[[], object]) -> str:
    start = time.process_time()
    action()
    return f"{time.process_time() - start:.2f}"


def measure_store(location: str | Path, count: int, directory: Path, read_size: Callable[[], int]) -> list[object]:
    collection = Collection(open_store(location, "default"))
    collection.create()
    empty_size = read_size()
    write_seconds = measure_cpu_seconds(lambda: write_speakers(collection, count))
    record_bytes = round((read_size() - empty_size) / count)
    pages = collection.store.iter_changes({}, ["vectors"])
    actions: list[Callable[[], object]] = [
        lambda: sum(len(collection.codec.decode(page).digests) for page in pages),
        lambda: check_store(collection.unfenced_store),
        lambda: write_backup(collection, directory / "backup.zip"),
    ]
    return [record_bytes, write_seconds, *map(measure_cpu_seconds, actions)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=100_000)
    parser.add_argument("--stores", nargs="+", choices=["sqlite", "redis"], default=["sqlite", "redis"])
    arguments, rows = parser.parse_args(), []
    for store in arguments.stores:
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            if store == "sqlite":
                path = directory / "default.sqlite"
                row = measure_store(directory, arguments.size, directory, lambda path=path: path.stat().st_size)
            else:
                with Redis(directory) as server, server.create_client() as client:
                    row = measure_store(server.url, arguments.size, directory, lambda c=client: c.info()["used_memory"])
        rows.append([store, *row])
    header = ["store", "bytes per record", "write", "read voiceprints", "check", "export"]
    print_table(f"{arguments.size:,} simulated speakers; times in seconds of the client's CPU", header, rows)


if __name__ == "__main__":
    main()
