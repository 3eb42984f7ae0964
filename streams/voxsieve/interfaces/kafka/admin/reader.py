"""Reading offsets, groups and ranges of partitions, without joining a group or changing its offsets."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import (
    GroupCoordinatorNotAvailableError,
    GroupLoadInProgressError,
    KafkaConnectionError,
    NotCoordinatorForGroupError,
    for_code,
)

from voxsieve.interfaces.kafka.broker import ISOLATION_LEVEL, Broker
from voxsieve.interfaces.kafka.topics import require_topics

Offsets = dict[TopicPartition, int]

_FETCH_SECONDS = 15  # Long enough for the largest message, since a retry starts again.
_POLL_MILLISECONDS = 100
_COORDINATOR_SECONDS = 20


class PartitionReader:
    def __init__(self, broker: Broker, admin: AIOKafkaAdminClient, isolation_level: str) -> None:
        options = broker.options | {"isolation_level": isolation_level}
        self._fetcher = AIOKafkaConsumer(**options, auto_offset_reset="earliest", fetch_max_wait_ms=50)
        # Each assignment of `_fetcher` discards its metadata of the other topics.
        self._offset_client = AIOKafkaConsumer(**options)
        self._admin = admin
        self._fetch_lock = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(cls, broker: Broker, isolation_level: str = ISOLATION_LEVEL) -> AsyncIterator[PartitionReader]:
        async with broker.open_admin_client() as admin, AsyncExitStack() as resources:
            reader = cls(broker, admin, isolation_level)
            for consumer in (reader._fetcher, reader._offset_client):
                resources.push_async_callback(consumer.stop)
            async with broker.translate_errors():
                for consumer in (reader._fetcher, reader._offset_client):
                    await consumer.start()
            yield reader

    async def require_topic(self, topic: str) -> None:
        """Any other request that names a missing topic may auto-create it."""
        require_topics([topic], await _retry_request(self._admin.list_topics))

    async def list_partitions(self, topic: str) -> list[TopicPartition]:
        (description,) = await _retry_request(lambda: self._admin.describe_topics([topic]))
        return [TopicPartition(topic, index) for index in range(len(description["partitions"]))]

    async def describe_group(self, group: str) -> tuple[bool, list[Any]]:
        """Whether the broker knows the group, and its members as the DescribeGroups response lists them."""

        async def send_request() -> tuple[bool, list[Any]]:
            (response,) = await self._admin.describe_consumer_groups([group])
            error_code, _, state, _, _, members, *_ = response.groups[0]
            if error_code:
                raise for_code(error_code)(group)
            return state != "Dead", members

        return await _retry_request(send_request)

    async def get_committed_offsets(self, group: str, partitions: list[TopicPartition]) -> Offsets:
        """A partition without a commit has offset 0, from which its group starts."""

        async def send_request() -> Offsets:
            positions = await self._admin.list_consumer_group_offsets(group, partitions=partitions)
            if len(positions) < len(partitions):  # aiokafka ignores an error that applies to the whole group.
                raise GroupLoadInProgressError(group)
            return {item: max(positions[item].offset, 0) for item in partitions}

        return await _retry_request(send_request) if partitions else {}

    async def get_start_offsets(self, partitions: list[TopicPartition]) -> Offsets:
        """The first offsets that retention has not removed."""
        return await self._offset_client.beginning_offsets(partitions) if partitions else {}

    async def get_end_offsets(self, partitions: list[TopicPartition]) -> Offsets:
        """With `read_committed`, a partition ends at the first message of its oldest open transaction."""
        return await self._offset_client.end_offsets(partitions) if partitions else {}

    async def find_offset_by_time(self, partition: TopicPartition, timestamp: int) -> int | None:
        position = (await self._offset_client.offsets_for_times({partition: max(timestamp, 0)}))[partition]
        return position.offset if position else None

    async def read_batches(
        self, partition: TopicPartition, start: int, stop: int, batch_size: int
    ) -> AsyncGenerator[list[ConsumerRecord]]:
        """Batches of what is still kept between two offsets."""
        start = max(start, (await self.get_start_offsets([partition]))[partition])
        stop = min(stop, (await self.get_end_offsets([partition]))[partition])
        while start < stop:
            records, start = await self._fetch_records(partition, start)
            selected = [record for record in records if record.offset < stop]
            for first in range(0, len(selected), batch_size):
                yield selected[first : first + batch_size]

    async def read_first_record(self, partition: TopicPartition, start: int, stop: int) -> ConsumerRecord | None:
        """None if the offsets have expired, or hold only transaction markers and aborted messages."""
        async for records in self.read_batches(partition, start, stop, 1):
            return records[0]
        return None

    async def _fetch_records(self, partition: TopicPartition, start: int) -> tuple[list[ConsumerRecord], int]:
        """The lock is not held across a yield, or an abandoned generator would keep it."""
        async with self._fetch_lock:
            self._fetcher.assign([partition])
            try:
                self._fetcher.seek(partition, start)
                deadline = time.monotonic() + _FETCH_SECONDS
                while True:
                    fetched = await self._fetcher.getmany(partition, timeout_ms=_POLL_MILLISECONDS)
                    # A transaction marker advances the position, and yields no record.
                    if (position := await self._fetcher.position(partition)) != start or time.monotonic() > deadline:
                        return fetched.get(partition, []), position
            finally:
                self._fetcher.unsubscribe()


async def _retry_request[T](send_request: Callable[[], Awaitable[T]]) -> T:
    """A broker that has just started must first create or load the topic that holds the groups.

    A broker also closes a connection whose OAuth token has expired. One that is down gives `NodeNotReadyError` next.
    """
    deadline = time.monotonic() + _COORDINATOR_SECONDS
    while True:
        try:
            return await send_request()
        except (
            GroupCoordinatorNotAvailableError,
            GroupLoadInProgressError,
            NotCoordinatorForGroupError,
            KafkaConnectionError,
        ):
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(_POLL_MILLISECONDS / 1000)


class CompactedTopic:
    """The latest record of each key of a compacted topic, which has one partition."""

    def __init__(self, reader: PartitionReader, topic: str, key_prefix: bytes = b"") -> None:
        """It keeps only the keys that start with `key_prefix`."""
        self._key_prefix = key_prefix
        self._reader, self._partition = reader, TopicPartition(topic, 0)
        self._records: dict[bytes, ConsumerRecord] = {}
        self._next_offset = 0

    async def read_records(self) -> Mapping[bytes, ConsumerRecord]:
        """It costs one request if nothing has changed."""
        end_offset = (await self._reader.get_end_offsets([self._partition]))[self._partition]
        if end_offset < self._next_offset:  # The topic has been recreated.
            self._records, self._next_offset = {}, 0
        if end_offset > self._next_offset:
            async for records in self._reader.read_batches(self._partition, self._next_offset, end_offset, 1024):
                for record in (item for item in records if (item.key or b"").startswith(self._key_prefix)):
                    self._records[record.key] = record
                    if record.value is None:
                        del self._records[record.key]
            self._next_offset = end_offset
        return self._records
