"""How to reach Kafka, for aiokafka and for Faust alike."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError, NodeNotReadyError

from voxsieve.config import get_secret, get_setting
from voxsieve.interfaces.kafka.oauth import MskTokenProvider, OidcTokenProvider, TokenProvider
from voxsieve.schema.errors import RequestError, ServiceError

# A broker that has just started lists no partitions, and by default a consumer asks again only in five minutes.
METADATA_SECONDS = 5
ISOLATION_LEVEL = "read_committed"  # For every consumer: a message of an aborted transaction was never sent.
_STARTUP_SECONDS, _STARTUP_POLL_SECONDS = 10, 0.25
_TOKEN_PROVIDERS: dict[str, Callable[[], TokenProvider]] = {
    "OAUTHBEARER": OidcTokenProvider,
    "AWS_MSK_IAM": MskTokenProvider,
}
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", *_TOKEN_PROVIDERS)


@dataclass(frozen=True)
class Broker:
    servers: list[str]
    tls: ssl.SSLContext | None = None
    mechanism: str = "PLAIN"
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    token_provider: TokenProvider | None = None

    @classmethod
    def from_settings(cls, servers: str | None = None) -> Broker:
        if not (servers := servers or get_setting("KAFKA")):
            raise RequestError("name Kafka's bootstrap servers with --kafka or VOXSIEVE_KAFKA")
        if "@" in servers or "/" in servers:
            raise RequestError("Kafka's bootstrap servers are HOST:PORT, separated by commas")
        mechanism = (get_setting("KAFKA_SASL_MECHANISM") or "PLAIN").upper()
        if mechanism not in _MECHANISMS:
            raise RequestError(f"VOXSIEVE_KAFKA_SASL_MECHANISM must be one of {', '.join(_MECHANISMS)}")
        addresses, tls = [server.strip() for server in servers.split(",")], _build_tls_context()
        if mechanism in _TOKEN_PROVIDERS:
            if mechanism == "AWS_MSK_IAM":  # MSK accepts IAM only over TLS.
                tls = tls or ssl.create_default_context()
            return cls(addresses, tls, "OAUTHBEARER", token_provider=_TOKEN_PROVIDERS[mechanism]())
        if get_setting("KAFKA_OAUTH_TOKEN_URL"):
            raise RequestError("VOXSIEVE_KAFKA_OAUTH_TOKEN_URL needs VOXSIEVE_KAFKA_SASL_MECHANISM=OAUTHBEARER")
        username, password = get_setting("KAFKA_USERNAME"), get_secret("KAFKA_PASSWORD")
        if bool(username) != bool(password):
            raise RequestError("set both VOXSIEVE_KAFKA_USERNAME and VOXSIEVE_KAFKA_PASSWORD, or neither")
        return cls(addresses, tls, mechanism, username, password)

    @property
    def options(self) -> dict[str, Any]:
        """Arguments for any aiokafka client."""
        protocol = ("SASL_" if self.username or self.token_provider else "") + ("SSL" if self.tls else "PLAINTEXT")
        return {
            "bootstrap_servers": self.servers,
            "security_protocol": protocol,
            "ssl_context": self.tls,
            "sasl_mechanism": self.mechanism,
            "sasl_plain_username": self.username,
            "sasl_plain_password": self.password,
            "sasl_oauth_token_provider": self.token_provider,
        }

    @asynccontextmanager
    async def open_admin_client(self) -> AsyncIterator[AIOKafkaAdminClient]:
        """A broker that has just started lists no brokers, and a client that connected then can send no request."""
        deadline = time.monotonic() + _STARTUP_SECONDS
        while True:
            client = AIOKafkaAdminClient(**self.options)
            try:
                async with self.translate_errors():
                    await client.start()
                    is_ready = await _has_brokers(client, deadline)
                if is_ready:
                    yield client
                    return
            finally:
                await client.close()
            await asyncio.sleep(_STARTUP_POLL_SECONDS)

    @asynccontextmanager
    async def translate_errors(self) -> AsyncIterator[None]:
        try:
            yield
        except KafkaError as error:
            hint = "; check the address, TLS and credentials" if "Unable to bootstrap" in str(error) else ""
            cause = "cannot connect" if hint else str(error) or type(error).__name__
            if self.token_provider and self.token_provider.failure:
                hint = f"; {self.token_provider.failure}"
            raise ServiceError(f"Kafka at {','.join(self.servers)}: {cause}{hint}") from None


async def _has_brokers(client: AIOKafkaAdminClient, deadline: float) -> bool:
    try:
        await client.describe_cluster()
    except NodeNotReadyError:
        if time.monotonic() > deadline:
            raise
        return False
    return True


def _build_tls_context() -> ssl.SSLContext | None:
    authority, certificate = get_setting("KAFKA_CA_FILE"), get_setting("KAFKA_CERT_FILE")
    # Only an explicit false value disables TLS, so that a misspelt true value cannot send audio unencrypted.
    if (get_setting("KAFKA_TLS") or "no").lower() in ("0", "false", "no", "off") and not (authority or certificate):
        return None
    try:
        context = ssl.create_default_context(cafile=authority)
        if certificate:
            context.load_cert_chain(certificate, get_setting("KAFKA_KEY_FILE"), get_secret("KAFKA_KEY_PASSWORD"))
    except OSError as error:
        raise RequestError(f"cannot load Kafka's TLS files: {error.strerror}") from None
    return context
