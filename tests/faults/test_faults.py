"""Faults under load, each once. `benchmarks/faults.py` is the long run."""

from datetime import timedelta

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition

from tests.faults.harness.runner import Harness
from tests.faults.harness.sabotage import verify_oracles_fail
from tests.faults.harness.schedule import FAULTS, build_schedule
from tests.support.load.deployment import ROLES
from tests.support.samples import NONTARGET_PATH
from tests.support.servers.service import Service
from voxsieve import Client
from voxsieve.interfaces.kafka.broker import Broker
from voxsieve.interfaces.kafka.topics import Topics, create_topics

QUICK_FAULTS = ["ingest-while-storing", "ingest-pause", "search-after-replying", "live-after-alert", "live-terminate"]
QUICK_FAULTS += ["archive-while-storing", "shard-before-replying", "web-while-storing", "migrate-while-storing"]
QUICK_FAULTS += ["redis-failover", "redis-restore"]


@pytest.mark.parametrize("faults", [QUICK_FAULTS, pytest.param(FAULTS, marks=pytest.mark.slow)], ids=["quick", "all"])
async def test_no_fault_loses_repeats_or_undoes_a_request_or_an_alert(tmp_path, segmentation_model, faults):
    harness = Harness(tmp_path, seed=1, interval=0.3, session_timeout=3, roles=[*ROLES, "ingest"])
    async with harness.start_deployment():
        await harness.run_rounds(build_schedule(1, len(faults), faults))
        log = harness.deployment.service.log_path.read_text()
        assert not harness.traffic.violations, "\n".join([log[-6000:], *harness.traffic.violations])
        assert (sorted(harness.injected_counts), "had lost" in log) == (sorted(faults), True)
        await verify_oracles_fail(harness)


@pytest.mark.slow
async def test_stale_offsets_of_a_deleted_topic_skip_no_request(kafka, redis_url, collection_name, tmp_path):
    topics = Topics.for_collection(collection_name)
    await create_topics(Broker([kafka]), topics, 1, timedelta(hours=1))
    group = f"{topics.search}.workers"
    async with AIOKafkaConsumer(bootstrap_servers=kafka, group_id=group, enable_auto_commit=False) as consumer:
        consumer.assign([partition := TopicPartition(topics.search, 0)])
        await consumer.commit({partition: 1000})
    with Service(tmp_path, kafka, redis_url, collection_name, "--role", "search", "--session-timeout", 6):
        async with Client(kafka, collection=collection_name) as client:
            assert (await client.search(NONTARGET_PATH)).outcome == "no_match"
