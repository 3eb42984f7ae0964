"""Every command's CPU time with a usual input and with ten times that. The exit status is 1 if a ratio exceeds 12.

Each command runs in a fork of this process, which has imported the numerics and loaded the model. That start-up is
measured once and added. It hides growth at these sizes, so the ratio without it is shown too.
"""

import importlib
import os
import sys
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

from threadpoolctl import threadpool_limits

from benchmarks.scaling_cases import GROUPS, Inputs
from benchmarks.scaling_servers import iter_server_costs
from benchmarks.speech import build_parser, load_ten_second_recordings
from benchmarks.tables import print_table
from benchmarks.timing import VOXSIEVE, measure_command
from voxsieve import Voxsieve
from voxsieve.interfaces.cli import main as cli
from voxsieve.interfaces.cli.output import FAILED, NOT_VERIFIED, SOME_UNUSABLE
from voxsieve_engine.models.catalog import open_model

MAX_RATIO = 12
_SERVERS, _USUAL_REQUESTS = "servers", 100


Costs = dict[str, list[tuple[float, float]]]  # By command, for each size: the CPU seconds of start-up, and the rest.


def measure_forked_command(arguments: Sequence[object]) -> float:
    """CPU seconds, user and system."""
    with tempfile.TemporaryFile("w+") as errors:
        if not (pid := os.fork()):
            status = FAILED
            try:
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                os.dup2(errors.fileno(), sys.stderr.fileno())
                sys.argv = ["voxsieve", *map(str, arguments)]
                cli.main()
            except SystemExit as exit_request:
                status = int(exit_request.code or 0)
            except Exception:
                traceback.print_exc()
            finally:
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(status)
        _, wait_status, usage = os.wait4(pid, 0)
        if (status := os.waitstatus_to_exitcode(wait_status)) not in (0, SOME_UNUSABLE, NOT_VERIFIED):
            errors.seek(0)
            raise RuntimeError(f"{arguments[:4]} ended with status {status}: {errors.read()[-2000:]}")
    return usage.ru_utime + usage.ru_stime


def measure_startup() -> float:
    """What a new process costs more than a fork, for a command that reads little."""
    with tempfile.TemporaryDirectory() as directory:
        with Voxsieve(directory) as gallery:
            gallery.collection.create()
        arguments = "list", "--store", directory
        return min(measure_command(*VOXSIEVE, *arguments).cpu - measure_forked_command(arguments) for _ in range(3))


def measure_group(name: str, speech: Path, scale: float, startup: float) -> list[float]:
    """Print the group's table, and return each whole command's ratio."""
    unit, usual_size, generate_commands = GROUPS[name]
    sizes = [round(scale * usual_size) * factor for factor in (1, 10)]
    costs: Costs = {}
    for size in sizes:
        with tempfile.TemporaryDirectory() as directory, patch.dict(os.environ, VOXSIEVE_STORE=directory):
            for title, arguments in generate_commands(Inputs(speech, Path(directory), size)):
                costs.setdefault(title, []).append((startup, measure_forked_command(arguments)))
    return print_ratios(unit, sizes, costs)


def measure_servers(speech: Path, scale: float) -> list[float]:
    recordings, costs = load_ten_second_recordings(speech), Costs()
    for size in (sizes := [round(scale * _USUAL_REQUESTS) * factor for factor in (1, 10)]):
        for title, startup, seconds in iter_server_costs(recordings, size):
            costs.setdefault(title, []).append((startup, seconds))
    return print_ratios("enrolments, and as many searches", sizes, costs)


def print_ratios(unit: str, sizes: list[int], costs: Costs) -> list[float]:
    rows, ratios = [], []
    for title, (usual, tenfold) in costs.items():
        ratios.append(ratio := sum(tenfold) / sum(usual))
        seconds = (f"{sum(item):.2f}" for item in (usual, tenfold))
        rows.append([f"`{title}`", *seconds, f"{ratio:.1f}", f"{tenfold[1] / usual[1]:.1f}"])
    header = ["Command", *(f"{size:,}" for size in sizes), "Ratio", "Without start-up"]
    print_table(f"CPU seconds, by {unit}", header, rows)
    return ratios


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--groups", nargs="+", choices=[*GROUPS, _SERVERS], default=[*GROUPS, _SERVERS])
    parser.add_argument("--scale", type=float, default=1, help="multiplies each group's usual size")
    arguments = parser.parse_args()
    importlib.import_module("rich.table")
    open_model(None).extractor.warm_up()
    startup, speech, scale = measure_startup(), arguments.speech, arguments.scale
    ratios: list[float] = []
    for name in arguments.groups:
        ratios += measure_servers(speech, scale) if name == _SERVERS else measure_group(name, speech, scale, startup)
    print(f"\nStart-up takes {startup:.2f} s. The highest of {len(ratios)} ratios is {max(ratios):.1f}.")
    sys.exit(max(ratios) > MAX_RATIO)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
