"""Common commands' wall time, on a store of a few speakers and archived voices, and on large simulated ones."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.filled_stores import add_stores_argument, copy_filled_directory
from benchmarks.speech import build_parser, write_wav_copy
from benchmarks.tables import print_table
from benchmarks.timing import VOXSIEVE, measure_command
from voxsieve_engine.formats.manifest import read_manifest


def generate_commands(manifest: Path) -> Iterator[tuple[str, list[object]]]:
    """In dependency order. A title that repeats is a first run, which fills the store's caches, and a later one."""
    path, other_path = (row.audio.data for row in read_manifest(manifest)[1:3])
    yield "`enroll`, one file", ["enroll", "--speaker", "one", path]
    yield "`enroll`, one file", ["enroll", "--speaker", "two", other_path]
    yield "`enroll`, 481 files", ["enroll", "--manifest", manifest, "--jobs", 1, "--json"]
    yield "`search`", ["search", path]
    yield from 2 * [("`search --index exact`", ["search", path, "--index", "exact"])]
    yield "`verify`", ["verify", "--speaker", "one", path]
    yield "`listen`", ["listen", path]
    yield "`ingest`", ["ingest", other_path]
    yield "`ingest`", ["ingest", path]
    yield from 2 * [("`find`", ["find", path])]
    yield "`discover --limit 100`", ["discover", "--limit", 100]
    yield "`recordings`", ["recordings", "--json"]
    yield "`recordings --delete`", ["recordings", "--delete", "1.wav"]
    yield "`watchlist set`", ["watchlist", "set", "few"]
    yield "`watchlist add`, two speakers", ["watchlist", "add", "few", "one", "two"]
    yield from 2 * [("`search --watchlist`", ["search", path, "--watchlist", "few"])]
    yield "`list`", ["list", "--json"]
    yield "`delete`", ["delete", "simulated-1"]
    yield "`reindex`", ["reindex"]
    yield "`adapt`", ["adapt"]


def format_times(times: list[float]) -> str:
    return f"{times[-1]:.1f}" + (f" ({times[0]:.1f})" if len(times) > 1 else "")


def main() -> None:
    add_stores_argument(parser := build_parser(__doc__))
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 1_000_000])
    parser.add_argument("--cpu", action="store_true", help="report CPU time, for a busy machine")
    arguments = parser.parse_args()
    manifest = write_wav_copy(arguments.speech / "dev-trials.tsv")
    times: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for size in arguments.sizes:
        with copy_filled_directory(arguments.stores, "sqlite", size) as directory:
            for title, command in generate_commands(manifest):
                cost = measure_command(*VOXSIEVE, *command, "--store", directory)
                times[title][size].append(cost.cpu if arguments.cpu else cost.wall)
    print_table(
        "Seconds, by the speakers and archived voices in an SQLite store",
        ["Command", *(f"{size:,}" for size in arguments.sizes)],
        ([title, *map(format_times, by_size.values())] for title, by_size in times.items()),
    )
    costs = {name: measure_command(*VOXSIEVE, name) for name in ("--help", "demo")}
    print("", *(f"`{name}` takes {c.cpu if arguments.cpu else c.wall:.1f} s." for name, c in costs.items()), sep="\n")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
