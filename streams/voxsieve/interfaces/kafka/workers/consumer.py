"""What every role shares: a loop that answers one collection's messages in batches, and then acknowledges them."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from voxsieve.interfaces.kafka.assignment import Group
from voxsieve.interfaces.kafka.messages import Incoming, Outgoing
from voxsieve.interfaces.kafka.replies import encode_oversize_failure
from voxsieve.interfaces.kafka.topics import Topics
from voxsieve.interfaces.kafka.workers.assembly import RequestAssembler
from voxsieve.interfaces.kafka.workers.host import WorkerHost
from voxsieve.interfaces.kafka.workers.metrics import WorkerMetrics
from voxsieve.interfaces.kafka.workers.subscription import Subscription
from voxsieve.schema.errors import (
    INTERNAL_REASON,
    DamagedStoreError,
    ModelMismatchError,
    StoreError,
    StoreRollbackError,
    StoreUnavailableError,
)
from voxsieve.service.requests import get_timestamp
from voxsieve.state.collection import Collection
from voxsieve_engine.common.errors import VoxsieveError

_TICK_SECONDS = 1.0
# Many idle collections poll the store less often, so that they cost about as much CPU as a few.
_MAX_IDLE_TICK_SECONDS = 5.0
_IDLE_TICKS_PER_SECOND = 4
_RETRY_SECONDS = 0.25

logger = logging.getLogger(__name__)


class BrokerUnavailableError(Exception):
    """Kafka failed in an action that can be repeated."""


class EvictedError(VoxsieveError):
    """It ends the process, which acknowledges nothing more."""


class Consumer(ABC):
    """An error that `run_batch_loop` cannot retry or answer leaves it, with the message unacknowledged."""

    batch_messages = 32

    def __init__(self, host: WorkerHost, collection_name: str) -> None:
        assignment = host.assignment
        self.host, self.collection_name = host, collection_name
        self.role, self.config, self.reader = assignment.role, assignment.config, host.clients.reader
        group = Group(collection_name, self.role, assignment.shard, self.config.shards)
        self.topics, self.topic = Topics.for_collection(collection_name), group.topic
        self.subscription = Subscription(host, group, self.batch_messages)
        self.assembler = RequestAssembler(self.reader, self.topic, self.record_progress)
        self.metrics = WorkerMetrics(collection_name, self.role)
        self.store_error: str | None = None
        self.has_failed = False  # With an error that waiting for the store does not resolve.
        self.is_broker_unavailable = False
        self._progress_time, self._is_waiting_for_thread = time.monotonic(), False
        self._interruption_timestamp = 0

    @property
    @abstractmethod
    def collection(self) -> Collection: ...

    async def prepare_worker(self) -> None:
        """Load the model and indexes before joining the group, so that only a ready worker is assigned partitions."""

    @abstractmethod
    async def handle_messages(self, messages: list[Incoming]) -> None:
        """Act and answer. It is called again with the same messages if the store was unavailable or changed model."""

    async def reject_message(self, message: Incoming, code: str, reason: str) -> None:
        """Answer a message that `handle_messages` raised for."""

    async def handle_rebalance(self) -> None:
        """The messages since the last commit will come again."""

    def handle_rollback(self) -> None:
        """The store may have lost writes. The action that noticed it is then repeated."""

    async def select_batch(self, messages: list[Incoming]) -> list[Incoming]:
        """Return the leading messages that may be answered now, at least one."""
        return messages

    async def run_periodic_tasks(self) -> None:
        """Called about once a second, or less often while idle among many collections."""

    async def run_blocking[**P, T](self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run numerics and store calls off the event loop that serves Kafka. A consumer makes one call at a time."""

        def run_function() -> T:
            self._progress_time, self._is_waiting_for_thread = time.monotonic(), False
            return function(*args, **kwargs)

        self._is_waiting_for_thread = True
        return await asyncio.wrap_future(self.host.executor.submit(run_function))

    async def publish_replies(self, replies: Sequence[Outgoing]) -> None:
        if not replies:
            return
        with self.metrics.get_stage("reply").time():
            # Sending an oversized reply again cannot succeed, and would block its request's partition.
            oversized = await self.host.clients.send_unless_too_large(replies)
            for reply in oversized:
                logger.error("%s refused a reply of %d bytes as too large", reply.topic, len(reply.value or b""))
            failures = [failure for reply in oversized for failure in encode_oversize_failure(reply)]
            await self.host.clients.send_unless_too_large(failures)
        for reply in (*(reply for reply in replies if reply not in oversized), *failures):
            if reply.outcome:
                self.metrics.get_outcome(reply.outcome, reply.code or "").inc()

    @property
    def partitions(self) -> set[int]:
        return self.subscription.partitions or set()

    def get_topic_partition(self, partition: int) -> TopicPartition:
        return TopicPartition(self.topic, partition)

    @property
    def is_ready(self) -> bool:
        return self.subscription.partitions is not None and not (self.store_error or self.is_broker_unavailable)

    @property
    def progress_time(self) -> float:
        """On the monotonic clock. If the threads are stuck, the consumers that hold them show it."""
        return time.monotonic() if self._is_waiting_for_thread else self._progress_time

    def record_progress(self) -> None:
        self._progress_time = self.subscription.last_message_time = time.monotonic()

    def record_interruption(self) -> None:
        """The messages that Kafka has now may have been answered before: by another worker, or on a lost store."""
        self._interruption_timestamp = get_timestamp()

    def get_interruption_timestamp(self) -> int:
        return max(self._interruption_timestamp, self.host.check_suspension())

    def require_membership(self) -> None:
        """Before publishing an alert. An evicted worker's successor may be about to publish the same one."""
        self.host.check_suspension()
        if self.host.eviction_time > self.subscription.assignment_time:
            raise EvictedError("it was suspended for longer than --session-timeout, and has lost its partitions")

    def record_store_error(self, reason: str) -> None:
        self.metrics.store_errors.inc()
        if reason != self.store_error:
            logger.warning("%s: waiting for the store: %s", self.collection_name, reason)
        # Restarting the worker would not help, so waiting counts as progress.
        self.store_error, self._progress_time = reason, time.monotonic()

    async def run_batch_loop(self) -> None:
        """After `Subscription.request_stop`, return once the queued messages are answered."""
        subscription, next_tick_time = self.subscription, 0.0
        while not (subscription.is_idle and subscription.is_stopping):
            if subscription.is_reassigned:
                subscription.is_reassigned = False
                try:
                    await self._retry_until_stored(self.handle_rebalance)
                except Exception:
                    subscription.is_reassigned = True
                    raise
            if not subscription.is_idle:
                await self._answer_batch()
            if time.monotonic() >= next_tick_time:
                if await self._try_action(self.run_periodic_tasks):
                    self.store_error, self.has_failed = None, False
                next_tick_time = time.monotonic() + self._get_tick_seconds()
            self._progress_time = time.monotonic()
            await subscription.wait_for_work(_TICK_SECONDS)

    def _get_tick_seconds(self) -> float:
        if self.store_error or time.monotonic() - self.subscription.last_message_time < _MAX_IDLE_TICK_SECONDS:
            return _TICK_SECONDS
        return min(max(_TICK_SECONDS, len(self.config.collections) / _IDLE_TICKS_PER_SECOND), _MAX_IDLE_TICK_SECONDS)

    async def _answer_batch(self) -> None:
        messages = self.subscription.peek_batch()

        async def narrow_batch() -> None:
            messages[:] = await self.select_batch(messages)

        await self._retry_until_stored(narrow_batch)
        self.metrics.get_stage("queue").observe(messages[0].age_seconds)
        if self.role in ("live", "archive"):  # Their audio comes in chunks with a `sequence` instead.
            await self._answer_messages(messages)
        else:
            async for batch in self.assembler.join_batches(messages):
                await self._answer_messages(batch)
        self.subscription.acknowledge_messages(len(messages))
        for message in messages:
            self.metrics.request_seconds.observe(message.age_seconds)
        self.record_progress()
        self.store_error = None

    async def _answer_messages(self, messages: list[Incoming]) -> None:
        try:
            await self._retry_until_stored(partial(self.handle_messages, messages))
        except StoreError, KafkaError, EvictedError:
            raise
        except Exception:
            if len(messages) == 1:
                logger.exception("failed on %s[%d] offset %d", self.topic, messages[0].partition, messages[0].offset)
                await self.reject_message(messages[0], "internal", INTERNAL_REASON)
                return
            for message in messages:
                await self._answer_messages([message])

    async def _retry_until_stored(self, action: Callable[[], Awaitable[None]]) -> None:
        while not await self._try_action(action):
            if self.subscription.is_stopping:
                raise StoreError("stopped while the store or Kafka was unavailable")
            await asyncio.sleep(_RETRY_SECONDS)

    async def _try_action(self, action: Callable[[], Awaitable[None]]) -> bool:
        try:
            await self._retry_after_store_change(action)
        except (StoreUnavailableError, DamagedStoreError) as error:
            self.record_store_error(str(error))
            return False
        except BrokerUnavailableError as error:
            if not self.is_broker_unavailable:
                logger.warning("%s: waiting for Kafka: %s", self.collection_name, error)
            self.is_broker_unavailable, self._progress_time = True, time.monotonic()
            return False
        return True

    async def _retry_after_store_change(self, action: Callable[[], Awaitable[None]]) -> None:
        while True:
            fingerprint = self.collection.settings.model
            try:
                return await action()
            except StoreRollbackError:
                self.handle_rollback()
            except ModelMismatchError:
                if not await self.run_blocking(self.collection.has_switched_from, fingerprint):
                    raise
