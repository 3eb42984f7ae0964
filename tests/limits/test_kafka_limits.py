"""The limits of messages, at their values and just over them, from a producer that checks none itself."""

import asyncio
import hashlib
import json
import uuid

import pytest
from aiokafka import AIOKafkaProducer

from tests.limits.conftest import TIMEOUT_SECONDS
from tests.support.calls import encode_call
from tests.support.samples import encode_wav, get_sample_path, read_waveform
from voxsieve import Client
from voxsieve.interfaces.kafka.broker import Broker
from voxsieve.interfaces.kafka.tail import tail_topics
from voxsieve.interfaces.kafka.topics import Topics

pytestmark = pytest.mark.slow
WAV = encode_wav(read_waveform(get_sample_path("john", 2)))


class RawClient:
    def __init__(self, topics, producer, consumer):
        self._topics, self._producer, self._consumer = topics, producer, consumer

    async def send_message(self, queue, key, value, **headers):
        headers = [(name.replace("_", "-"), str(text).encode()) for name, text in headers.items()]
        await self._producer.send(getattr(self._topics, queue), value, key.encode(), headers=headers)

    async def read_result(self):
        """The next, except for a call's that are not final."""
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while True:
                if (result := json.loads((await self._consumer.getone()).value)).get("stage", "final") == "final":
                    return result


@pytest.fixture
async def raw_client(kafka_server):
    topics = Topics.for_collection(kafka_server.collections[0])
    async with (
        AIOKafkaProducer(bootstrap_servers=kafka_server.kafka, max_request_size=33 << 20) as producer,
        tail_topics(Broker([kafka_server.kafka]), topics.matches) as consumer,
    ):
        yield RawClient(topics, producer, consumer)


async def test_the_size_of_audio(kafka_server):
    async with Client(kafka_server.kafka, collection=kafka_server.collections[0], timeout=TIMEOUT_SECONDS) as client:
        assert (await client.search(WAV.ljust(32 << 20, b"\0"))).speech_seconds > 1
        assert "32 MB" in (await client.search(WAV.ljust((32 << 20) + 1, b"\0"))).reason


async def test_the_size_of_returned_headers(raw_client):
    size = (64 << 10) - len("key") - len("correlation-id")
    await raw_client.send_message("search", "key", WAV, correlation_id="x" * size)
    assert (await raw_client.read_result())["correlation_id"] == "x" * size
    await raw_client.send_message("search", "key", WAV, correlation_id="x" * (size + 1))
    assert "the limit is 65536" in (await raw_client.read_result())["reason"]


async def test_the_duration_of_a_chunk(raw_client):
    for size, seconds, reason in (60 * 8000, 60, None), (60 * 8000 + 1, None, "a chunk is over 60 s long"):
        await raw_client.send_message("live", f"{size}", (8 * encode_call("john"))[:size], encoding="mulaw", end=1)
        result = await raw_client.read_result()
        assert (result.get("seconds"), result.get("reason") if reason else None) == (seconds, reason)


async def test_the_calls_of_a_partition(raw_client):
    names, chunk = [uuid.uuid4().hex for _ in range(1001)], encode_call("john")[:8000]
    for name in names:
        await raw_client.send_message("live", name, chunk, encoding="mulaw", sequence=0)
    refused = await raw_client.read_result()
    assert (refused["call"], "1000 calls" in refused["reason"]) == (names.pop(), True)
    for name in names:
        await raw_client.send_message("live", name, chunk, encoding="mulaw", sequence=1, end=1)
    finals = [await raw_client.read_result() for _ in names]
    assert {final["call"]: final.get("seconds") for final in finals} == dict.fromkeys(names, 2)


async def test_the_distance_between_parts(kafka_server, raw_client):
    """The messages between them are inner parts of another request, which have no answer."""
    digest, half = hashlib.sha256(WAV).hexdigest(), len(WAV) // 2
    for distance, reason in (10_000, ""), (10_001, "part 0 of 2 is missing"):
        await raw_client.send_message("search", f"{distance}", WAV[:half], part="0/2", part_of=digest)
        for _ in range(distance - 1):
            await raw_client.send_message("search", "other", b"", part="0/2", part_of="0" * 64)
        await raw_client.send_message("search", f"{distance}", WAV[half:], part="1/2", part_of=digest)
        result = await raw_client.read_result()
        assert (result["outcome"] == "rejected", reason in result.get("reason", "")) == (bool(reason), True)
