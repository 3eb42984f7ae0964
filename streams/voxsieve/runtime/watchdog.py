"""Health means progress. Faust can stop fetching with no error, so this is checked outside it."""

import asyncio
import logging
import time
from collections.abc import Sequence

import msgspec
from aiokafka.errors import KafkaError

from voxsieve.interfaces.kafka.assignment import Assignment, Status
from voxsieve.interfaces.kafka.workers.consumer import Consumer
from voxsieve.schema.errors import ServiceError
from voxsieve_engine.common.atomic import write_atomic

_STATUS_INTERVAL_SECONDS = 0.25

logger = logging.getLogger(__name__)


def write_status(assignment: Assignment, progress_times: dict[str, float], ready_collections: list[str]) -> None:
    write_atomic(
        assignment.status_path, msgspec.json.encode(Status(time.monotonic(), progress_times, ready_collections))
    )


async def report_status(assignment: Assignment, workers: Sequence[Consumer]) -> None:
    last_ready: list[str] | None = None
    next_heartbeat_time = 0.0
    while True:
        # A worker that has not joined its group is loading its indexes, which has no time limit.
        joined = [worker for worker in workers if worker.subscription.partitions is not None]
        progress_times = {worker.collection_name: worker.progress_time for worker in joined}
        workers[0].host.check_suspension()
        ready = [worker.collection_name for worker in joined if worker.is_ready]
        if ready != last_ready or time.monotonic() >= next_heartbeat_time:
            write_status(assignment, progress_times, ready)
            last_ready, next_heartbeat_time = ready, time.monotonic() + assignment.config.session_timeout / 10
        await asyncio.sleep(_STATUS_INTERVAL_SECONDS)


async def monitor_fetching(worker: Consumer) -> None:
    """End the process if the worker is idle for two session timeouts while messages are waiting."""
    timeout, lag_start_time, subscription = 2 * worker.config.session_timeout, time.monotonic(), worker.subscription
    backlog: dict[int, tuple[int, int]] = {}
    while True:
        await asyncio.sleep(worker.config.check_interval)
        try:
            async with asyncio.timeout(timeout):
                previous_backlog, backlog = backlog, await _measure_backlog(worker)
                for partition in backlog.keys() & previous_backlog.keys():
                    # A busy worker may also have a partition that ends in a transaction marker.
                    if backlog[partition] == previous_backlog[partition] and not subscription.peek_partition(partition):
                        await subscription.skip_empty_offsets(partition)
                if not (backlog and subscription.is_idle):
                    lag_start_time = time.monotonic()
                elif time.monotonic() - max(lag_start_time, subscription.last_message_time) > timeout:
                    await _raise_if_messages_remain(worker, backlog)
                    lag_start_time = time.monotonic()
            worker.is_broker_unavailable = False
        except (KafkaError, TimeoutError) as error:
            if not worker.is_broker_unavailable:
                logger.warning("%s: waiting for Kafka: %s", worker.collection_name, type(error).__name__)
            worker.is_broker_unavailable, lag_start_time = True, time.monotonic()


async def _measure_backlog(worker: Consumer) -> dict[int, tuple[int, int]]:
    """The range of unanswered offsets of each partition that has any."""
    starts = {partition: await worker.subscription.get_next_offset(partition) for partition in worker.partitions}
    ends = await worker.reader.get_end_offsets(list(map(worker.get_topic_partition, starts)))
    ranges = {partition: (start, ends[worker.get_topic_partition(partition)]) for partition, start in starts.items()}
    if recreated := [partition for partition, (start, end) in ranges.items() if end < start]:
        await worker.subscription.commit_offsets(dict.fromkeys(recreated, 0))
        raise ServiceError(f"{worker.topic} has been recreated")
    return {partition: (start, end) for partition, (start, end) in ranges.items() if start < end}


async def _raise_if_messages_remain(worker: Consumer, backlog: dict[int, tuple[int, int]]) -> None:
    """Expired offsets, transaction markers and aborted messages count as lag, and are not requests."""
    for partition, (start, end) in backlog.items():
        if await worker.reader.read_first_record(worker.get_topic_partition(partition), start, end):
            raise ServiceError(f"the consumer of {worker.topic} has stalled with messages waiting")
