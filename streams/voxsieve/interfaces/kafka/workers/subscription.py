"""A membership of a consumer group: a Faust app that only queues messages, and the offsets that have been answered."""

import asyncio
import itertools
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import faust
from aiokafka import TopicPartition
from faust.types import TP, EventT

from voxsieve.interfaces.kafka.assignment import Group
from voxsieve.interfaces.kafka.messages import Incoming
from voxsieve.interfaces.kafka.workers.faust_app import build_faust_app, commit_group_offsets
from voxsieve.interfaces.kafka.workers.host import WorkerHost

_MAX_QUEUE_BYTES = 16 << 20
_UNCOMMITTED_SECONDS = 5  # Several of Faust's commit intervals.


class Subscription:
    """Faust drops a message whose agent raises, so the agent only enqueues."""

    def __init__(self, host: WorkerHost, group: Group, batch_messages: int) -> None:
        self._host, self._group, self._batch_messages = host, group, batch_messages
        self.topic = group.topic
        self.partitions: set[int] | None = None  # None until the first assignment.
        self.is_reassigned = self.is_stopping = False
        self.last_message_time = self.assignment_time = time.monotonic()
        self._next_offsets: dict[int, int] = {}
        self._queue: deque[EventT[Any]] = deque()
        self._queued_byte_count = 0
        self._count_fetched: Callable[[], int] = lambda: 0  # The messages in Faust's buffer, which are not yet queued.
        self._wake_up, self._has_capacity = asyncio.Event(), asyncio.Event()

    async def join_group(self) -> None:
        host, assignment = self._host, self._host.assignment
        timeout, directory = assignment.config.session_timeout, f"{assignment.state_prefix}.faust"
        self._app = build_faust_app(
            self._group.id,
            host.clients.broker,
            timeout,
            self._batch_messages,
            directory,
            lingers=assignment.role == "live",
        )
        self._app.agent(self._app.topic(self.topic), name=assignment.role)(self._enqueue_messages)
        self._app.on_partitions_assigned.connect(self._on_assigned, weak=False)
        self._app.on_partitions_revoked.connect(self._on_revoked, weak=False)
        await self._app.start()
        host.start_critical_task(self._app.wait_until_stopped())

    async def leave_group(self) -> None:
        """Commit and leave, so that the other workers need not wait for the session timeout."""
        await self._app.consumer.commit()
        if not self.is_idle:
            return  # Faust's shutdown would wait for the queued messages.
        for partition in self.partitions or ():
            await self.skip_empty_offsets(partition)
        await self._app.stop()

    def request_stop(self) -> None:
        """Queue no further message."""
        self.is_stopping = True
        self._wake_up.set()

    @property
    def is_idle(self) -> bool:
        return not self._queue

    @property
    def queued_count(self) -> int:
        """With the messages that are being answered, and those in Faust's buffer."""
        return len(self._queue) + self._count_fetched()

    async def wait_for_work(self, max_seconds: float) -> None:
        if not (self._queue or self.is_reassigned or self.is_stopping):
            self._wake_up.clear()
            timer = asyncio.get_running_loop().call_later(max_seconds, self._wake_up.set)
            await self._wake_up.wait()
            timer.cancel()
        # Faust passes on one message in each iteration of the event loop, and each iteration waits for the GIL once
        # a batch runs. So a fetch's messages are queued first, and form one batch.
        for _ in range(self._batch_messages - len(self._queue)):
            if not self._count_fetched() or self._is_queue_full():
                break
            await asyncio.sleep(0)

    def peek_batch(self) -> list[Incoming]:
        """Up to `batch_messages` queued messages, with no linger time."""
        return [Incoming.from_faust(event.message) for event in itertools.islice(self._queue, self._batch_messages)]

    def peek_partition(self, partition: int) -> Incoming | None:
        """The first queued message of `partition`."""
        messages = (event.message for event in self._queue if event.message.partition == partition)
        return next(map(Incoming.from_faust, messages), None)

    def acknowledge_messages(self, message_count: int) -> None:
        for _ in range(message_count):
            (event := self._queue.popleft()).ack()
            self._queued_byte_count -= len(event.message.value or b"")
            self._advance_offset(event.message.partition, event.message.offset + 1)
        self._has_capacity.set()

    async def get_next_offset(self, partition: int) -> int:
        """The first offset of a partition that the group has not answered."""
        offsets = self._next_offsets  # A rebalance replaces the dictionary.
        if partition not in offsets:
            topic_partition = TopicPartition(self.topic, partition)
            committed = await self._host.clients.reader.get_committed_offsets(self._group.id, [topic_partition])
            offsets.setdefault(partition, committed[topic_partition])
        return offsets[partition]

    async def skip_offsets(self, partition: int, stop: int) -> None:
        """Commit past offsets that hold no message. Faust commits only after a message."""
        await self._app.consumer.commit()  # Its pending commit is lower, and must not follow this one.
        await self.commit_offsets({partition: stop})
        self._advance_offset(partition, stop)

    async def skip_empty_offsets(self, partition: int) -> None:
        """Commit past transaction markers and aborted messages, which would look like a gap once they have expired."""
        reader, topic_partition = self._host.clients.reader, TopicPartition(self.topic, partition)
        start = await self.get_next_offset(partition)
        end = (await reader.get_end_offsets([topic_partition]))[topic_partition]
        if start < end and not await reader.read_first_record(topic_partition, start, end):
            has_expired = (await reader.get_start_offsets([topic_partition]))[topic_partition] > start
            # A message that has been answered meanwhile has a higher offset, which must stay committed.
            if not has_expired and await self.get_next_offset(partition) == start:
                await self.skip_offsets(partition, end)

    async def commit_offsets(self, offsets: dict[int, int]) -> None:
        await commit_group_offsets(self._app, {TP(self.topic, key): value for key, value in offsets.items()})

    def _advance_offset(self, partition: int, offset: int) -> None:
        self._next_offsets[partition] = max(offset, self._next_offsets.get(partition, 0))

    async def _enqueue_messages(self, stream: Any) -> None:
        self._count_fetched = stream.channel.queue.qsize
        async for event in stream.noack().events():
            # Enqueue before waiting: a rebalance may cancel the wait, and must not lose the event.
            self._queue.append(event)
            self._queued_byte_count += len(event.message.value or b"")
            self._wake_up.set()
            while self._is_queue_full() or self.is_stopping:
                self._has_capacity.clear()
                await self._has_capacity.wait()

    def _is_queue_full(self) -> bool:
        return len(self._queue) >= 2 * self._batch_messages or self._queued_byte_count > _MAX_QUEUE_BYTES

    async def _on_revoked(self, app: faust.App, /, *arguments: Any, **kwargs: Any) -> None:
        """Faust has waited for the queued messages, but has discarded its uncommitted acknowledgements."""
        if self._next_offsets and time.monotonic() - self.last_message_time < _UNCOMMITTED_SECONDS:
            await self.commit_offsets(dict(self._next_offsets))

    async def _on_assigned(self, app: faust.App, /, *arguments: Any, **kwargs: Any) -> None:
        self.partitions = {partition.partition for partition in arguments[0]}
        self._next_offsets, self.last_message_time = {}, time.monotonic()
        self.is_reassigned, self.assignment_time = True, time.monotonic()
        self._wake_up.set()
