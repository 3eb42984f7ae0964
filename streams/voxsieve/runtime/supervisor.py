"""`voxsieve serve`: runs one process per role, restarts those that die or stop making progress, and serves metrics."""

import logging
import signal
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from threading import Event

from prometheus_client import CollectorRegistry, multiprocess

from voxsieve.interfaces.kafka.assignment import Assignment, Config, Role
from voxsieve.runtime.collectors import GroupCollector, ProcessCollector
from voxsieve.runtime.endpoints import serve_endpoints
from voxsieve.runtime.memory import start_trimming_memory
from voxsieve.runtime.monitor import BrokerMonitor
from voxsieve.runtime.processes import WorkerProcess

_DRAIN_SECONDS = 25

logger = logging.getLogger(__name__)


def supervise_workers(
    config: Config, workers: Sequence[tuple[Role, int]], monitor: BrokerMonitor, host: str, port: int
) -> None:
    """Run until SIGTERM or SIGINT, then let the workers answer their queued messages."""
    stop = Event()
    start_trimming_memory()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stop.set())
    with tempfile.TemporaryDirectory(prefix="voxsieve-") as name:
        directory = Path(name)
        children = [
            WorkerProcess(Assignment(config, role, shard, str(directory / f"{role}-{index}")), directory)
            for index, (role, shard) in enumerate(workers)
        ]
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry, directory)  # type: ignore[no-untyped-call]
        registry.register(ProcessCollector(children, config.collections))
        registry.register(GroupCollector(monitor.inspections))
        checks = {
            "/ready": lambda: not stop.is_set() and all(child.is_ready() for child in children),
            "/live": lambda: all(child.is_live() for child in children),
        }
        with serve_endpoints(host, port, registry, checks) as address:
            try:
                _monitor_children(children, monitor, stop, address)
            finally:
                for child in children:
                    child.request_stop()
                deadline = time.monotonic() + _DRAIN_SECONDS
                for child in children:
                    child.wait_for_exit(max(0, deadline - time.monotonic()))


def _monitor_children(children: list[WorkerProcess], monitor: BrokerMonitor, stop: Event, address: str) -> None:
    was_ready = False
    while not stop.is_set():
        monitor.raise_if_failed()
        for child in children:
            child.monitor_process()
        if (ready := all(child.is_ready() for child in children)) and not was_ready:
            logger.info("ready; metrics are at http://%s/metrics", address)
        was_ready = ready
        time.sleep(0.2)
