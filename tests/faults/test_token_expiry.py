"""aiokafka does not re-authenticate, so a broker closes each connection whose OAuth token has expired.

Kafka 2.3.1 leaves such a connection open and unanswered (KAFKA-9190), so a proxy closes it here.
"""

import asyncio
import time
from contextlib import closing, suppress
from functools import partial

import pytest

from tests.support.samples import get_sample_path, get_top_speaker
from tests.support.servers.kafka import Kafka
from tests.support.servers.oauth import TokenEndpoint
from tests.support.servers.processes import find_free_port
from tests.support.servers.service import Service
from voxsieve import Client

SESSION_SECONDS = 5


async def proxy_connection(port, has_started, client_reader, client_writer):
    """Close the connection at its first request after `SESSION_SECONDS`, once the service has started."""
    broker_reader, broker_writer = await asyncio.open_connection("127.0.0.1", port)

    async def copy_bytes(reader, writer, deadline):
        with closing(writer), suppress(ConnectionError):
            while (data := await reader.read(1 << 16)) and (time.monotonic() < deadline or not has_started.is_set()):
                writer.write(data)

    await asyncio.gather(
        copy_bytes(client_reader, broker_writer, time.monotonic() + SESSION_SECONDS),
        copy_bytes(broker_reader, client_writer, float("inf")),
    )


@pytest.mark.slow
async def test_the_service_outlives_its_tokens(redis_url, collection_name, tmp_path, monkeypatch):
    internal_port, port, proxy_port = find_free_port(), find_free_port(), find_free_port()
    internal = f"PLAINTEXT://127.0.0.1:{internal_port}"
    settings = {
        "listeners": f"{internal},SASL_PLAINTEXT://127.0.0.1:{port}",
        "advertised.listeners": f"{internal},SASL_PLAINTEXT://127.0.0.1:{proxy_port}",
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": "org.apache.kafka.common.security.oauthbearer."
        'OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";',
    }
    with Kafka(tmp_path / "kafka", internal_port, **settings), TokenEndpoint("secret") as endpoint:
        endpoint.lifetime_seconds, servers = 2 * SESSION_SECONDS, f"127.0.0.1:{proxy_port}"
        for name, value in {"TOKEN_URL": endpoint.url, "CLIENT_ID": "voxsieve", "CLIENT_SECRET": "secret"}.items():
            monkeypatch.setenv(f"VOXSIEVE_KAFKA_OAUTH_{name}", value)
        monkeypatch.setenv("VOXSIEVE_KAFKA_SASL_MECHANISM", "OAUTHBEARER")
        service = Service(tmp_path, servers, redis_url, collection_name, "--role", "ingest,search")
        has_started = asyncio.Event()
        with closing(await asyncio.start_server(partial(proxy_connection, port, has_started), "127.0.0.1", proxy_port)):
            await asyncio.to_thread(service.start)
            has_started.set()
            try:
                async with Client(servers, collection=collection_name) as client:
                    for _ in range(5 * SESSION_SECONDS):
                        assert (await client.enroll("ann", get_sample_path("john", 1))).type == "enrolled"
                        assert get_top_speaker(await client.search(get_sample_path("john", 2))) == "ann"
                        assert (await client.delete("ann")).type == "deleted"
                        await asyncio.sleep(1)
                assert service.read_metric("voxsieve_worker_restarts_total") == 0
            finally:
                await asyncio.to_thread(service.__exit__)
