"""Finds what an earlier attempt at a request has published, so that the next one does not repeat or contradict it.

Only a message from before a takeover, a rollback or a suspension can have had one, so no other costs a read.
"""

import math
import time
from collections import defaultdict
from collections.abc import Sequence

from aiokafka import ConsumerRecord, TopicPartition

from voxsieve.interfaces.kafka.codec import KIND, decode_result
from voxsieve.interfaces.kafka.messages import Incoming
from voxsieve.interfaces.kafka.workers.consumer import Consumer
from voxsieve.schema.base import Result
from voxsieve.service.requests import Position

_BATCH_RECORDS = 1024
_CLOCK_SKEW_MILLISECONDS = 10_000
_CACHE_SECONDS = 60


class PublishedResults[R: Result]:
    """Of the records of `topic`, it decodes those that have one of `result_types` and contain one of `markers`."""

    def __init__(
        self, consumer: Consumer, topic: str, result_types: Sequence[type[R]], markers: Sequence[bytes]
    ) -> None:
        self._consumer, self._topic, self._markers = consumer, topic, markers
        self._result_types = {item.kind.encode(): item for item in result_types}
        self._read_time = -math.inf
        self._clear_cache()

    async def list_results(self, message: Incoming, first: Position, *, is_repeat: bool = False) -> list[R]:
        """Those with the request id of `message` that answer `first` or a later message of its partition, in order.

        `is_repeat` says that the sender has repeated the request, which needs no interruption.
        """
        consumer = self._consumer
        if time.monotonic() - self._read_time > _CACHE_SECONDS:
            self._clear_cache()
        if not is_repeat and first.timestamp > consumer.get_interruption_timestamp() + _CLOCK_SKEW_MILLISECONDS:
            return []
        await self._read_topic(first.timestamp - _CLOCK_SKEW_MILLISECONDS)
        self._read_time = time.monotonic()
        items = self._results.get((first.partition, message.build_reply_envelope(consumer.topic).request_id), [])
        items = sorted(items, key=lambda item: item[0])
        return [result for order, result in items if order >= (first.timestamp, first.offset)]

    def _clear_cache(self) -> None:
        # By partition and request id, each with the timestamp and the offset of the message that it answers.
        self._results: dict[tuple[int, str | None], list[tuple[tuple[int, int], R]]] = defaultdict(list)
        self._read_ranges: dict[TopicPartition, tuple[int, int]] = {}
        self._start_timestamp: float = math.inf

    async def _read_topic(self, timestamp: int) -> None:
        """Extend each partition's range to its end, and back to `timestamp`."""
        reader = self._consumer.reader
        end_offsets = await reader.get_end_offsets(list(self._read_ranges) or await reader.list_partitions(self._topic))
        for partition, end in end_offsets.items():
            start, stop = self._read_ranges.get(partition, (end, end))
            first = (
                await reader.find_offset_by_time(partition, timestamp) if timestamp < self._start_timestamp else None
            )
            first = start if first is None else min(first, start)
            for low, high in (first, start), (stop, end):
                if low < high:
                    await self._read_range(partition, low, high)
            self._read_ranges[partition] = first, end
        self._start_timestamp = min(self._start_timestamp, timestamp)

    async def _read_range(self, partition: TopicPartition, start: int, stop: int) -> None:
        async for records in self._consumer.reader.read_batches(partition, start, stop, _BATCH_RECORDS):
            for record in records:
                self._add_record(record)
            self._consumer.record_progress()

    def _add_record(self, record: ConsumerRecord) -> None:
        result_type = self._result_types.get(dict(record.headers).get(KIND, b""))
        if not (result_type and any(marker in (record.value or b"") for marker in self._markers)):
            return
        result = decode_result(record, result_type, record.value)
        if result and not result.replay and (origin := result.origin) and origin.topic == self._consumer.topic:
            order = round(1000 * origin.timestamp.timestamp()), origin.offset
            self._results[origin.partition, result.request_id].append((order, result))
