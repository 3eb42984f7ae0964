"""What voice ids cost in a large archive of simulated voices. Times are this process's CPU time, on one core."""

import argparse
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.filling import fill_archive, iter_simulated_voiceprints, simulate_archive
from benchmarks.tables import print_table
from tests.support.archives import VoiceprintIngester
from voxsieve.schema.archive import DeleteRecording
from voxsieve.schema.voice_ids import Discover
from voxsieve.state.profiles import compute_voice_key
from voxsieve_engine.common.progress import ignore_progress
from voxsieve_engine.index.pq.index import KERNELS

_WARM_UP_RECORDINGS, _TIMED_RECORDINGS = 30, 400


def time_call(function: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def time_assignments(ingester: VoiceprintIngester, size: int, voices_per_speaker: int) -> list[list[str]]:
    """Half of the recordings have an archived speaker. The write of the voice itself is not counted."""
    assigner, cpu_seconds, wall_seconds = ingester.context.voice_ids, list[float](), list[float]()
    assign_recording = assigner.assign_recording

    def add_times(sign: int, function: Callable[..., Any], *arguments: object) -> Any:
        cpu_start, wall_start = time.process_time(), time.perf_counter()
        result = function(*arguments)
        cpu_seconds[-1] += sign * (time.process_time() - cpu_start)
        wall_seconds[-1] += sign * (time.perf_counter() - wall_start)
        return result

    def time_assignment(recording: object, voiceprints: object, write: Callable[..., object], *others: object) -> Any:
        cpu_seconds.append(0), wall_seconds.append(0)
        return add_times(1, assign_recording, recording, voiceprints, lambda ids: add_times(-1, write, ids), *others)

    assigner.assign_recording = time_assignment
    _, known = next(simulate_archive(ingester.context.collection.model, min(size, 8192), 3, voices_per_speaker))
    _, nontargets = next(iter_simulated_voiceprints(ingester.context.collection.model, 8192, seed=4))
    is_joined = []
    for index in range(_WARM_UP_RECORDINGS + _TIMED_RECORDINGS):
        voiceprints = nontargets[[index]] if index % 2 else known[[index * voices_per_speaker // 2]]
        event = ingester.ingest(uuid.uuid4().hex, voiceprints)
        is_joined.append(int(event.voice_ids[0][1:], 16) != compute_voice_key(event.id, 1))
    cpu, wall = (1000 * np.array(seconds[_WARM_UP_RECORDINGS:]) for seconds in (cpu_seconds, wall_seconds))
    return [
        [
            "Assigning an id: mean; median; p99",
            f"{cpu.mean():.2f}; {np.median(cpu):.2f}; {np.percentile(cpu, 99):.2f} ms",
        ],
        ["The same in wall time: mean; median", f"{wall.mean():.2f}; {np.median(wall):.2f} ms"],
        [
            "Joined an id: archived speakers; strangers",
            f"{np.mean(is_joined[::2]):.1%}; {np.mean(is_joined[1::2]):.1%}",
        ],
    ]


def time_operations(ingester: VoiceprintIngester, size: int, voices_per_speaker: int) -> list[list[str]]:
    context, run_command = ingester.context, ingester.service.run_command
    load_seconds = time_call(lambda: context.voice_ids.load_index(ignore_progress).prepare_search())
    rows = [["Loading the clusters, the first time", f"{load_seconds:.1f} s"]]
    rows += time_assignments(ingester, size, voices_per_speaker)
    seconds = [time_call(run_command, Discover(min_recordings=1, offset=100 * page, limit=100)) for page in range(3)]
    rows.append(["`discover`: the first page of 100; a later one", f"{seconds[0]:.1f} s; {1000 * seconds[2]:.0f} ms"])
    return rows


def time_deletes(location: str, collection: str) -> list[list[str]]:
    """Each service starts with empty memory, as a command does. The first also caches the names in the store."""
    seconds = np.empty((6, 3))
    for service_index, service_seconds in enumerate(seconds):
        with closing(VoiceprintIngester(location, collection)) as ingester:
            for index in range(len(service_seconds)):
                command = DeleteRecording(recording=f"{len(seconds) * index + service_index}.wav")
                service_seconds[index] = time_call(ingester.service.run_command, command)
    return [
        ["Deleting a recording by name: the store's first", f"{seconds[0, 0]:.1f} s"],
        ["… a later process's first", f"{1000 * np.median(seconds[1:, 0]):.0f} ms"],
        ["… a process's later ones", f"{1000 * np.median(seconds[:, 1:]):.0f} ms"],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000, help="archived voices")
    parser.add_argument("--voices-per-speaker", type=int, default=4)
    parser.add_argument("--store", help="such as a Redis URL, where a new collection is left; by default SQLite")
    parser.add_argument("--migrate", action="store_true", help="time the assignment of an archive that has no ids")
    arguments = parser.parse_args()
    KERNELS.load()  # Compiles the scan, which happens once after an install.
    with tempfile.TemporaryDirectory() as directory:
        name = f"benchmark-{uuid.uuid4().hex[:8]}"
        with closing(VoiceprintIngester(arguments.store or directory, name)) as ingester:
            context, size = ingester.context, arguments.size
            fill_archive(context.collection, size, arguments.voices_per_speaker, has_ids=not arguments.migrate)
            if arguments.migrate:
                rows = [["Assigning every id", f"{time_call(context.voice_ids.load_index, ignore_progress):.1f} s"]]
                rows.append(["Clusters", f"{len(context.voice_ids.load_index(ignore_progress)):,}"])
            else:
                rows = time_operations(ingester, size, arguments.voices_per_speaker)
        rows += time_deletes(arguments.store or directory, name)
    print_table(f"{size:,} simulated voices, {arguments.voices_per_speaker} for each speaker", ["", ""], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
