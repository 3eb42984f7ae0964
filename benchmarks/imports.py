"""The CPU time and peak memory of `import` and `export`, for simulated speakers with one vector each, in SQLite."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.filled_stores import VECTORS_NAME, add_stores_argument, get_filled_directory
from benchmarks.tables import print_table
from benchmarks.timing import VOXSIEVE, measure_command


def main() -> None:
    add_stores_argument(parser := argparse.ArgumentParser(description=__doc__))
    parser.add_argument("--size", type=int, default=1_000_000)
    arguments = parser.parse_args()
    vectors = get_filled_directory(arguments.stores, "vectors", arguments.size) / VECTORS_NAME
    with tempfile.TemporaryDirectory() as directory:
        backup = Path(directory, "backup.zip")
        commands: dict[str, list[object]] = {
            "`import` of vectors": ["import", vectors],
            "`export`": ["export", backup],
            "`import` of that backup": ["import", backup, "--collection", "restored"],
        }
        costs = {title: measure_command(*VOXSIEVE, *item, "--store", directory) for title, item in commands.items()}
    rows = ([title, f"{cost.cpu:.1f}", f"{cost.megabytes:,.0f}"] for title, cost in costs.items())
    print_table(f"{arguments.size:,} speakers", ["Command", "CPU seconds", "MB"], rows)


if __name__ == "__main__":
    main()
