"""The schedule of a real-time load of calls, and how late its results are.

A result's lateness runs from the scheduled sending of the last sample that it scored, to receiving the result.
An overloaded server scores later audio instead, so the audio beyond each scoring's due time is reported too.
"""

import asyncio
import math
import time
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import AsyncIterator

import numpy as np

from benchmarks.tables import print_table
from benchmarks.timing import read_cpu_seconds, read_resident_bytes
from voxsieve.service.matching.calls import compute_next_scoring_time

CALL_SECONDS, BYTES_PER_SECOND = 30, 8000


def parse_load_arguments(parser: ArgumentParser, call_count: int, chunk_milliseconds: int) -> Namespace:
    parser.add_argument("--calls", type=int, default=call_count, help="at once")
    parser.add_argument("--frame-ms", type=int, default=chunk_milliseconds)
    parser.add_argument("--ramp", type=float, default=CALL_SECONDS, help="the seconds over which the first calls start")
    parser.add_argument("--rounds", type=int, default=2, help=f"how many calls of {CALL_SECONDS} s follow each other")
    arguments = parser.parse_args()
    if arguments.ramp >= arguments.rounds * CALL_SECONDS:
        parser.error("--ramp must be shorter than all --rounds, or the calls are never all in progress")
    return arguments


class CallSchedule:
    """Each of `--calls` lines has one call after another. A slow server cannot slow the load."""

    def __init__(self, arguments: Namespace) -> None:
        self._arguments, self._start_time = arguments, time.monotonic()
        self._frame_seconds = arguments.frame_ms / 1000
        self._lateness_by_stage: dict[str, list[float]] = defaultdict(list)
        self._due_times: dict[int, float] = {}  # By call, in seconds of its audio.
        self._overdue_seconds: list[float] = []
        self._cpu_share = 0.0
        self.start_times = [
            self._start_time + round_index * CALL_SECONDS + arguments.ramp * line_index / arguments.calls
            for round_index in range(arguments.rounds)
            for line_index in range(arguments.calls)
        ]

    async def iter_frames(self, call_index: int, audio: bytes) -> AsyncIterator[bytes]:
        """Yield each frame when its last sample is due."""
        size = round(self._frame_seconds * BYTES_PER_SECOND)
        for start in range(0, len(audio), size):
            await asyncio.sleep(self.start_times[call_index] + (start + size) / BYTES_PER_SECOND - time.monotonic())
            yield audio[start : start + size]

    def record_result(self, call_index: int, stage: str, seconds: float) -> None:
        send_time = self.start_times[call_index] + math.ceil(seconds / self._frame_seconds) * self._frame_seconds
        self._lateness_by_stage[stage].append(time.monotonic() - send_time)
        if stage == "provisional":
            if call_index in self._due_times:
                self._overdue_seconds.append(seconds - self._due_times[call_index])
            self._due_times[call_index] = compute_next_scoring_time(seconds)
        assert stage != "final" or seconds == CALL_SECONDS, f"call {call_index} ended after {seconds} s"

    async def print_usage(self, pid: int) -> None:
        """Of the process `pid`, while all lines have a call."""
        await asyncio.sleep(self._start_time + self._arguments.ramp - time.monotonic())
        cpu_seconds, busy_seconds = read_cpu_seconds(pid), self._arguments.rounds * CALL_SECONDS - self._arguments.ramp
        await asyncio.sleep(busy_seconds)
        cpu_share, megabytes = (read_cpu_seconds(pid) - cpu_seconds) / busy_seconds, read_resident_bytes(pid) / 1e6
        self._cpu_share = cpu_share
        print(f"{self._arguments.calls} calls at once used {cpu_share:.0%} of one core, and {megabytes:.0f} MB.")

    def print_lateness(self) -> None:
        groups = dict(sorted(self._lateness_by_stage.items()))
        groups["all"] = [value for values in groups.values() for value in values]
        rows = [
            [stage, str(len(values)), *(f"{value:.2f}" for value in np.percentile(values, [50, 99, 100]))]
            for stage, values in groups.items()
        ]
        audio = f"8 kHz µ-law in {self._arguments.frame_ms} ms frames"
        title = f"Lateness in seconds, with {audio} and every caller enrolled"
        print_table(title, ["result", "count", "p50", "p99", "max"], rows)
        median, p99 = np.percentile(self._overdue_seconds, [50, 99])
        print(f"Scorings included {median:.2f} s of audio beyond their due time in the median, and {p99:.2f} s at p99.")

    def print_summary(self) -> None:
        median, p99 = np.percentile(np.concatenate(list(self._lateness_by_stage.values())), [50, 99])
        overdue = np.percentile(self._overdue_seconds, 99)
        print_table(
            "Summary",
            ["Calls at once", "Of one core", "Results' lateness: median; p99", "Beyond the due time, p99"],
            [[self._arguments.calls, f"{self._cpu_share:.0%}", f"{median:.2f} s; {p99:.2f} s", f"{overdue:.2f} s"]],
        )
