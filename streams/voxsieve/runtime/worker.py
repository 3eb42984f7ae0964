"""One worker process: a consumer for each collection, in one role."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from aiokafka.errors import KafkaError, KafkaTimeoutError

from voxsieve.interfaces.kafka.admin.clients import KafkaClients
from voxsieve.interfaces.kafka.assignment import Assignment, Role
from voxsieve.interfaces.kafka.broker import Broker
from voxsieve.interfaces.kafka.roles.archive import ArchiveWorker
from voxsieve.interfaces.kafka.roles.ingest import IngestWorker
from voxsieve.interfaces.kafka.roles.live import LiveWorker
from voxsieve.interfaces.kafka.roles.search import SearchWorker
from voxsieve.interfaces.kafka.roles.shard import ShardWorker
from voxsieve.interfaces.kafka.workers.consumer import EvictedError
from voxsieve.interfaces.kafka.workers.host import WorkerHost
from voxsieve.interfaces.kafka.workers.worker import Worker
from voxsieve.runtime.child import run_child
from voxsieve.runtime.watchdog import monitor_fetching, report_status
from voxsieve.service.tracing import flush_spans
from voxsieve_engine.common.errors import VoxsieveError

WORKERS: dict[Role, type[Worker]] = {
    "ingest": IngestWorker,
    "search": SearchWorker,
    "live": LiveWorker,
    "archive": ArchiveWorker,
    "shard": ShardWorker,
}
_STOP_SECONDS = 5
_RETRY_SECONDS = 2

logger = logging.getLogger("voxsieve.runtime.worker")


async def run_workers(assignment: Assignment, resources: AsyncExitStack) -> None:
    config, stop = assignment.config, asyncio.Event()
    open_clients = KafkaClients.open(Broker.from_settings(config.kafka), send_timeout=3 * config.session_timeout)
    host = WorkerHost(assignment, await resources.enter_async_context(open_clients))
    workers = [WORKERS[assignment.role](host, collection) for collection in config.collections]
    batch_loops: dict[Worker, asyncio.Task[None]] = {}

    async def serve_collection(worker: Worker) -> None:
        await _retry_collection(worker.prepare_worker, worker, workers)
        await worker.subscription.join_group()
        host.start_critical_task(monitor_fetching(worker))
        batch_loops[worker] = asyncio.create_task(_retry_collection(worker.run_batch_loop, worker, workers))
        await batch_loops[worker]

    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    for coroutine in (stop.wait(), report_status(assignment, workers), *map(serve_collection, workers)):
        host.start_critical_task(coroutine)
    (await host.finished_tasks.get()).result()
    if not stop.is_set():
        raise VoxsieveError("Faust has stopped")
    for worker in workers:
        worker.subscription.request_stop()
    running = dict(batch_loops)
    errors = await asyncio.gather(*running.values(), return_exceptions=True)
    signal.alarm(_STOP_SECONDS)  # Faust's shutdown can outlast a cancellation.
    departures = [worker.subscription.leave_group() for worker in running]
    await asyncio.gather(asyncio.to_thread(flush_spans), *departures)
    for error in filter(None, errors):
        raise error


async def _retry_collection(action: Callable[[], Awaitable[None]], worker: Worker, workers: list[Worker]) -> None:
    """One collection's failure must not stop the others. Once all have failed, a new process may do better."""
    while True:
        try:
            return await action()
        except Exception as error:
            is_first_failure, worker.has_failed = not worker.has_failed, True
            is_shared = isinstance(error, KafkaTimeoutError | EvictedError) or all(item.has_failed for item in workers)
            if is_shared or worker.subscription.is_stopping:
                raise
            is_expected = isinstance(error, VoxsieveError | KafkaError)
            if is_first_failure and not is_expected:
                logger.exception("%s: failed", worker.collection_name)
            worker.record_store_error(str(error) if is_expected else type(error).__name__)
            await asyncio.sleep(_RETRY_SECONDS)


if __name__ == "__main__":
    _resources = AsyncExitStack()  # Never closed, since closing a client can wait for the broker.
    run_child(lambda assignment: asyncio.new_event_loop().run_until_complete(run_workers(assignment, _resources)))
