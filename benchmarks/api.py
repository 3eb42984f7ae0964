"""Each Python call's time once its indexes are loaded, on a small store and on large simulated ones."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.filled_stores import add_stores_argument, copy_filled_directory
from benchmarks.speech import build_parser, load_ten_second_recordings
from benchmarks.tables import print_table
from voxsieve import Voxsieve
from voxsieve_engine.index.catalog import INDEXES
from voxsieve_engine.index.pq.index import KERNELS

_REPEAT_COUNT, _WARMUP_COUNT = 15, 55  # `auto` builds its codes only after about 50 searches.

Call = Callable[[int], object]  # The argument is the iteration index.


def generate_calls(gallery: Voxsieve, audio: list[bytes]) -> Iterator[tuple[str, Call]]:
    """In dependency order."""
    gallery.set_watchlist("few")
    yield "`enroll`", lambda index: gallery.enroll(f"speaker-{index}", audio[index])
    yield "`search`", lambda index: gallery.search(audio[index])
    yield "`verify`", lambda index: gallery.verify(f"speaker-{index}", audio[index])
    yield "`embed`", lambda index: gallery.embed([audio[index]])
    yield "`score`, 10 recordings", lambda index: gallery.score(audio[index : index + 10])
    yield "`search_many`, 10 recordings", lambda index: list(gallery.search_many(audio[index : index + 10]))
    yield "`listen`", lambda index: list(gallery.listen(audio[index]))
    yield "`archive.ingest`", lambda index: gallery.archive.ingest(audio[index], name=f"call-{index}")
    yield "`archive.find`", lambda index: gallery.archive.find(audio[index])
    yield "`watch`", lambda index: gallery.watch("few", f"speaker-{index}")
    yield "`search`, a watchlist", lambda index: gallery.search(audio[index], watchlist="few")
    yield "`list`, a watchlist", lambda index: gallery.list("few")
    yield "`unwatch`", lambda index: gallery.unwatch("few", f"speaker-{index}")
    yield "`configure`", lambda index: gallery.configure(false_alarm=0.001 * (index + 1))
    yield "`archive.delete`", lambda index: gallery.archive.delete(f"call-{index}")
    yield "`delete`", lambda index: gallery.delete(f"speaker-{index}")


def search_with_index(gallery: Voxsieve, audio: list[bytes], index_name: Any, iteration: int) -> object:
    return gallery.search(audio[iteration], index=index_name)


def measure_median_milliseconds(call: Call, read_clock: Callable[[], float], warmup_count: int) -> str:
    times = []
    for iteration in range(warmup_count + _REPEAT_COUNT):
        start = read_clock()
        call(iteration)
        times.append(read_clock() - start)
    return f"{1e3 * np.median(times[warmup_count:]):.1f}"


def main() -> None:
    add_stores_argument(parser := build_parser(__doc__))
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1_000_000])
    parser.add_argument("--cpu", action="store_true", help="report CPU time, for a busy machine")
    arguments = parser.parse_args()
    audio = load_ten_second_recordings(arguments.speech)
    read_clock = time.process_time if arguments.cpu else time.perf_counter
    KERNELS.load()  # Compiles the scan, which happens once after an install.
    times: dict[str, list[str]] = defaultdict(list)
    for size in arguments.sizes:
        with copy_filled_directory(arguments.stores, "sqlite", size) as store, Voxsieve(store) as gallery:
            for title, call in generate_calls(gallery, audio):
                times[title].append(measure_median_milliseconds(call, read_clock, _WARMUP_COUNT))
            for name in [name for name in INDEXES if name != "auto"]:
                call = partial(search_with_index, gallery, audio, name)
                times[f"`search`, `{name}`"].append(measure_median_milliseconds(call, read_clock, 1))
    print_table(
        "Milliseconds for 10 s recordings, by the speakers and archived voices in an SQLite store",
        ["Call", *(f"{size:,}" for size in arguments.sizes)],
        ([title, *cells] for title, cells in times.items()),
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
