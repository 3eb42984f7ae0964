"""A clean restart or a rebalance, while requests are waiting."""

import asyncio
from collections import Counter
from contextlib import closing
from datetime import timedelta

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from tests.support.requests import poll_until, read_results
from tests.support.servers.service import Service
from voxsieve.interfaces.kafka.admin.reader import PartitionReader
from voxsieve.interfaces.kafka.assignment import Group
from voxsieve.interfaces.kafka.broker import Broker
from voxsieve.interfaces.kafka.topics import Topics, create_topics
from voxsieve.service.recovery import get_recovered_run_id
from voxsieve.state.location import open_store

MAX_REQUESTS = 20_000


async def test_a_restart_with_a_backlog_answers_once_and_reports_no_lost_write(
    kafka, redis_url, collection_name, tmp_path
):
    topics, broker = Topics.for_collection(collection_name), Broker([kafka])
    await create_topics(broker, topics, 2, timedelta(hours=1))
    first, second = (Service(tmp_path, kafka, redis_url, collection_name, "--role", "ingest") for _ in range(2))
    request_count = 0
    async with AIOKafkaProducer(bootstrap_servers=kafka) as producer, PartitionReader.open(broker) as reader:
        requests, events = [await reader.list_partitions(topic) for topic in (topics.audio, topics.events)]

        async def send_requests(count):
            nonlocal request_count
            for index in range(request_count, request_count := request_count + count):
                await producer.send(topics.audio, b"", b"speaker %d" % index, headers=[("op", b"delete")])
            await producer.flush()

        async def keep_backlog(action):
            """Run `action` while requests keep arriving, in bursts."""
            task = asyncio.create_task(asyncio.to_thread(action))
            while not task.done() and request_count < MAX_REQUESTS:
                if request_count - sum((await reader.get_end_offsets(events)).values()) < 300:
                    await send_requests(20)
                await asyncio.sleep(0.05)
            await task

        async def is_committed():
            group_id = Group(collection_name, "ingest", 0, 1).id
            return sum((await reader.get_committed_offsets(group_id, requests)).values()) == request_count

        await send_requests(300)
        try:
            await keep_backlog(first.start)
            await keep_backlog(second.start)  # This rebalances the group.
            await keep_backlog(first.stop)
            await poll_until(is_committed)
        finally:
            for service in (first, second):
                if service.process:
                    service.stop()
    answer_counts = Counter(event["speaker"] for event in await read_results(kafka, topics.events))
    assert Counter(answer_counts.values()) == {1: request_count}
    assert "had lost" not in first.log_path.read_text() + second.log_path.read_text()


async def test_a_delete_behind_a_stale_commit_is_answered(kafka, redis_url, collection_name, tmp_path):
    """A commit that is retried while a topic is recreated marks the new topic's first messages as answered."""
    topics = Topics.for_collection(collection_name)
    service = Service(tmp_path, kafka, redis_url, collection_name, "--role", "ingest", partitions=1)
    with service, closing(open_store(redis_url, collection_name)) as store:
        await poll_until(lambda: asyncio.to_thread(get_recovered_run_id, store))
    group_id, partition = Group(collection_name, "ingest", 0, 1).id, TopicPartition(topics.audio, 0)
    async with AIOKafkaProducer(bootstrap_servers=kafka) as producer:
        await producer.send_and_wait(topics.audio, b"", b"ann", headers=[("op", b"delete")])
    async with AIOKafkaConsumer(bootstrap_servers=kafka, group_id=group_id, enable_auto_commit=False) as consumer:
        consumer.assign([partition])
        await consumer.commit({partition: 1})
    with service:
        await poll_until(lambda: read_results(kafka, topics.events))
    assert [event["speaker"] for event in await read_results(kafka, topics.events)] == ["ann"]
