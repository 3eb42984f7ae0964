import uuid

import pytest

from tests.support.servers.service import Service
from voxsieve import Client


@pytest.fixture(scope="module")
def service(kafka, redis_url, tmp_path_factory):
    roles = ["--role", "ingest", "--role", "search"]
    with Service(
        tmp_path_factory.mktemp("service"), kafka, redis_url, f"test-{uuid.uuid4().hex[:10]}", *roles
    ) as server:
        yield server


@pytest.fixture
async def client(service):
    async with Client(service.kafka, collection=service.collection) as kafka_client:
        yield kafka_client
