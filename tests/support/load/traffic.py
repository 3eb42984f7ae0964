"""Runs the workloads together against a deployment, and collects their violations."""

import asyncio
import random
import time
import traceback
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager

import httpx

from tests.support.load.alerts import AlertLog
from tests.support.load.archive import ArchiveWorkload
from tests.support.load.calls import CallWorkload
from tests.support.load.deployment import COLLECTION
from tests.support.load.drivers import ClientDriver, HttpDriver, LibrdkafkaDriver
from tests.support.load.result_log import ResultLog
from tests.support.load.speakers import SpeakerWorkload
from tests.support.samples import NONTARGET_PATH, get_sample_path
from voxsieve import Client

_SPEAKER_WORKLOAD_COUNT = 4


class Traffic:
    """A workload pauses for `interval` seconds on average. An operation that takes over `timeout` is unanswered."""

    def __init__(self, deployment, seed, interval, timeout=300):
        self.deployment, self.interval, self.timeout = deployment, interval, timeout
        self.operation_counts, self.event_counts, self.violations = Counter(), Counter(), []
        self._pending_workloads = None  # During `wait_for_progress`: those that have yet to start an operation.
        self._finished_count = 0

        def build_workload(workload_type, name, **options):
            return workload_type(self, name, random.Random(f"{seed} {name}"), **options)

        self.workloads = [
            *(build_workload(SpeakerWorkload, f"speakers{index}") for index in range(_SPEAKER_WORKLOAD_COUNT)),
            build_workload(CallWorkload, "caller0", sample_path=get_sample_path("cori", 1)),
            build_workload(CallWorkload, "caller1", sample_path=NONTARGET_PATH),
            build_workload(ArchiveWorkload, "guest0", sample_path=get_sample_path("kristin", 1)),
            build_workload(ArchiveWorkload, "guest1", sample_path=get_sample_path("norman", 1)),
        ]

    async def __aenter__(self):
        deployment, headers = self.deployment, {"authorization": f"Bearer {self.deployment.api_key}"}
        async with AsyncExitStack() as resources:
            client = Client(deployment.kafka.servers, collection=COLLECTION, timeout=2 * self.timeout)
            self.client_driver = ClientDriver(await resources.enter_async_context(client))
            self.result_log = resources.enter_context(ResultLog(deployment.kafka.servers))
            self.librdkafka_driver = LibrdkafkaDriver(deployment.kafka.servers, self.result_log)
            options = {"base_url": deployment.web_url, "headers": headers, "verify": False, "trust_env": False}
            http_client = await resources.enter_async_context(httpx.AsyncClient(**options, timeout=2 * self.timeout))
            self.drivers = [self.client_driver, self.librdkafka_driver, HttpDriver(http_client, self.event_counts)]
            self.alerts = AlertLog(http_client, deployment.webhooks)
            resources.callback(asyncio.create_task(self.alerts.follow_events()).cancel)
            await asyncio.wait_for(self.alerts.is_streaming.wait(), self.timeout)
            await self.run_everywhere("prepare_data")
            self._resources = resources.pop_all()
        return self

    async def __aexit__(self, *exception):
        await self._resources.aclose()

    @asynccontextmanager
    async def generate_load(self):
        """On exit, wait for the operations in progress, unless there is a violation."""
        is_stopping = asyncio.Event()
        tasks = [asyncio.create_task(self._run_workload(workload, is_stopping)) for workload in self.workloads]
        try:
            yield
            is_stopping.set()
            await self.wait_until(lambda: all(task.done() for task in tasks))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def run_everywhere(self, operation):
        await asyncio.gather(*(self.run_operation(workload, operation) for workload in self.workloads))

    async def wait_for_progress(self):
        """Until every workload has completed one new operation. They start no more, to leave the CPU to recovery."""
        self._pending_workloads, self._finished_count = set(self.workloads), 0
        await self.wait_until(lambda: self._finished_count == len(self.workloads))
        self._pending_workloads = None

    async def wait_until(self, condition):
        while not (self.violations or condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    @asynccontextmanager
    async def record_violation(self, description):
        """Any error in the block is a violation, and so is exceeding `timeout`."""
        try:
            async with asyncio.timeout(self.timeout):
                yield
        except Exception as error:
            trace = "".join(traceback.format_exception(error))
            self.violations.append(f"{time.strftime('%T')} {description}: {trace}")

    async def _run_workload(self, workload, is_stopping):
        while not (is_stopping.is_set() or self.violations):
            await self.wait_until(lambda: self._pending_workloads is None or workload in self._pending_workloads)
            if is_awaited := self._pending_workloads is not None:
                self._pending_workloads.discard(workload)
            await self.run_operation(workload, workload.choose_operation())
            self._finished_count += is_awaited
            await asyncio.sleep(workload.rng.uniform(0, 2 * self.interval))

    async def run_operation(self, workload, operation):
        async with self.record_violation(f"{operation} of {workload.name}"):
            await getattr(workload, operation)()
        self.operation_counts[operation] += 1
