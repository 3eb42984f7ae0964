"""Timing whole commands, and reading what running processes use."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

VOXSIEVE = (sys.executable, "-m", "voxsieve")


@dataclass(frozen=True)
class Cost:
    cpu: float  # Seconds, user and system, of the command and its children.
    wall: float
    megabytes: float  # The largest resident size of any one process.


def measure_command(*command: object) -> Cost:
    start = time.monotonic()
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode > 1:  # 1 only means that some recording was unusable.
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return Cost(usage.ru_utime + usage.ru_stime, time.monotonic() - start, usage.ru_maxrss / 1024)


def read_cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def read_resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
