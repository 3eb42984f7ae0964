"""What the consumers of one worker process share. The process has one consumer for each collection."""

import asyncio
import math
import os
import time
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

from voxsieve.interfaces.kafka.admin.clients import KafkaClients
from voxsieve.interfaces.kafka.assignment import Assignment
from voxsieve.service.requests import get_timestamp
from voxsieve_engine.models.catalog import open_model
from voxsieve_engine.models.model import Model

# A consumer uses one thread at a time, so that one collection's long job leaves threads for the others.
# The limit bounds the memory of the jobs in progress.
_MAX_THREADS = 4


class WorkerHost:
    def __init__(self, assignment: Assignment, clients: KafkaClients) -> None:
        self.assignment, self.clients = assignment, clients
        # On Linux this lowers the priority of one thread, and not that of the heartbeats.
        initializer = partial(os.nice, 19) if assignment.role == "archive" else None
        self.executor = ThreadPoolExecutor(min(len(assignment.config.collections), _MAX_THREADS), "", initializer)
        self.finished_tasks: asyncio.Queue[asyncio.Task[object]] = asyncio.Queue()
        self._tasks: list[asyncio.Task[object]] = []
        self._check_time, self._resume_timestamp = time.monotonic(), 0
        self.eviction_time = -math.inf  # When it last resumed after more than a session timeout. Monotonic.

    @cached_property
    def requested_model(self) -> Model | None:
        return open_model(name) if (name := self.assignment.config.model) else None

    def check_suspension(self) -> int:
        """Call it several times a second. Return when the process last resumed, perhaps without its partitions."""
        now, timeout = time.monotonic(), self.assignment.config.session_timeout
        if now - self._check_time > timeout / 2:
            self._resume_timestamp = get_timestamp()
        if now - self._check_time > timeout:
            self.eviction_time = now
        self._check_time = now
        return self._resume_timestamp

    def start_critical_task(self, coroutine: Coroutine[Any, Any, object]) -> None:
        """If the task ends, so does the process."""
        self._tasks.append(task := asyncio.create_task(coroutine))
        task.add_done_callback(self.finished_tasks.put_nowait)
