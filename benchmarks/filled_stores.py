"""Large simulated stores and vector files. Each is filled once, and a benchmark gets a copy that it may change.

`python -m benchmarks.filled_stores` fills them all in advance.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from benchmarks.filling import fill_speakers, fill_store, postpone_reindex, write_vectors
from benchmarks.speech import CACHE
from tests.support.servers.processes import wait_until
from tests.support.servers.redis import Redis
from voxsieve import Voxsieve
from voxsieve_engine.models.catalog import open_model

Kind = Literal["sqlite", "redis", "vectors"]
VECTORS_NAME = "vectors.npz"
COLLECTION, BASELINE_COLLECTION = "bench", "small"  # In Redis.
BASELINE_SIZE = 25_000  # Enough for a worker to load the compiled scan, whose memory is not per speaker.


def fill_redis(directory: Path, size: int) -> None:
    """Leave a dump, which a Redis that is started in `directory` loads."""
    with Redis(directory) as redis, redis.create_client() as client:
        for collection, count in ((BASELINE_COLLECTION, BASELINE_SIZE), (COLLECTION, size)):
            with Voxsieve(redis.url, collection=collection) as gallery:
                fill_speakers(gallery.collection, count)
                postpone_reindex(gallery.collection)
        client.bgsave()
        wait_until(lambda: not client.info("persistence")["rdb_bgsave_in_progress"], 600, "the dump")
    redis.log_path.unlink()


_FILLERS: dict[Kind, Callable[[Path, int], None]] = {
    "sqlite": fill_store,
    "redis": fill_redis,
    "vectors": lambda directory, size: write_vectors(directory / VECTORS_NAME, size),
}


def add_stores_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stores", type=Path, default=CACHE / "stores", help="where filled stores are kept")


def get_filled_directory(stores_directory: Path, kind: Kind, size: int) -> Path:
    if not (directory := stores_directory / f"{kind}-{size}-{open_model(None).fingerprint[:8]}").exists():
        stores_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=stores_directory) as name:
            (partial := Path(name, "partial")).mkdir()
            _FILLERS[kind](partial, size)
            partial.rename(directory)
    return directory


@contextmanager
def copy_filled_directory(stores_directory: Path, kind: Kind, size: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        yield Path(shutil.copytree(get_filled_directory(stores_directory, kind, size), name, dirs_exist_ok=True))


def main() -> None:
    add_stores_argument(parser := argparse.ArgumentParser(description=__doc__))
    parser.add_argument("--size", type=int, default=1_000_000)
    arguments = parser.parse_args()
    for kind in _FILLERS:
        print(get_filled_directory(arguments.stores, kind, arguments.size), flush=True)


if __name__ == "__main__":
    main()
