"""A broker accepts connections before its metadata lists any broker."""

from datetime import timedelta

import pytest
from aiokafka.cluster import ClusterMetadata

from voxsieve.interfaces.kafka import broker as broker_module
from voxsieve.interfaces.kafka.admin.reader import PartitionReader
from voxsieve.interfaces.kafka.broker import Broker
from voxsieve.interfaces.kafka.topics import Topics, create_topics
from voxsieve.schema.errors import ServiceError


def hide_brokers(monkeypatch, response_count):
    """Empty the broker list in the next `response_count` metadata responses."""
    update_metadata, responses = ClusterMetadata.update_metadata, []

    def update_without_brokers(cluster, metadata):
        if len(responses) < response_count:
            responses.append(metadata)
            metadata.brokers = []
        update_metadata(cluster, metadata)

    monkeypatch.setattr(ClusterMetadata, "update_metadata", update_without_brokers)


async def test_clients_wait_until_the_broker_lists_itself(kafka, collection_name, monkeypatch):
    broker, topics = Broker([kafka]), Topics.for_collection(collection_name)
    hide_brokers(monkeypatch, 3)
    await create_topics(broker, topics, 2, timedelta(hours=1))
    hide_brokers(monkeypatch, 3)
    async with PartitionReader.open(broker) as reader:
        assert len(await reader.list_partitions(topics.audio)) == 2


async def test_a_broker_that_never_lists_itself_is_an_error(kafka, monkeypatch):
    monkeypatch.setattr(broker_module, "_STARTUP_SECONDS", 0.1)
    hide_brokers(monkeypatch, 1000)
    with pytest.raises(ServiceError, match="not ready"):
        async with PartitionReader.open(Broker([kafka])):
            pass
