"""Creates topics with the settings that the broker's policy allows, and checks those that exist."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    InvalidConfigurationError,
    InvalidRequestError,
    KafkaError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    for_code,
)

from voxsieve.interfaces.kafka.broker import Broker
from voxsieve.interfaces.kafka.topic_specs import MAX_REPLICAS, TopicSpec
from voxsieve.schema.errors import ServiceError

TOPICS_HINT = "`voxsieve topics` lists the topics and their settings"

_TOPIC_CONFIG_SOURCE = 1  # Kafka's DYNAMIC_TOPIC_CONFIG.
_CONFIG_ERROR_CODES = {error.errno for error in (PolicyViolationError, InvalidConfigurationError, InvalidRequestError)}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TopicConfig:
    effective: dict[str, str]
    explicit: dict[str, str]  # Without the broker's defaults.


class TopicAdmin:
    def __init__(self, client: AIOKafkaAdminClient) -> None:
        self._client = client

    @classmethod
    @asynccontextmanager
    async def open(cls, broker: Broker) -> AsyncIterator[TopicAdmin]:
        async with broker.open_admin_client() as client, broker.translate_errors():
            yield cls(client)

    async def create_missing_topics(self, specs: Sequence[TopicSpec]) -> list[TopicSpec]:
        """Return the specs of the topics that already existed."""
        existing_names = set(await self._client.list_topics())
        missing = {spec.name: spec for spec in specs if spec.name not in existing_names}
        replica_count = min(MAX_REPLICAS, len((await self._client.describe_cluster())["brokers"]))
        requests = [_build_request(spec, replica_count, spec.build_config(replica_count)) for spec in missing.values()]
        errors = await self._create_topics(requests)
        for name in [name for name, (code, _) in errors.items() if code in _CONFIG_ERROR_CODES]:
            del errors[name]
            errors |= await self._create_within_policy(missing[name], replica_count)
        if errors:
            code, message = errors[min(errors)]
            raise ServiceError(
                f"Kafka would not create {', '.join(sorted(errors))} ({for_code(code).__name__}: {message}); "
                f"an administrator must create them, and {TOPICS_HINT}"
            )
        return [spec for spec in specs if spec.name in existing_names]

    async def read_config(self, name: str) -> TopicConfig:
        for _ in range(100):
            (response,) = await self._client.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name)])
            code, *_, entries = response.resources[0]
            if not (code and for_code(code).retriable):
                break
            await asyncio.sleep(0.1)  # A new topic's metadata has not reached every broker yet.
        if code:
            raise ServiceError(f"Kafka would not describe {name}: {for_code(code).__name__}; allow DescribeConfigs")
        explicit = {entry[0]: entry[1] for entry in entries if entry[3] == _TOPIC_CONFIG_SOURCE}
        return TopicConfig({entry[0]: entry[1] for entry in entries}, explicit)

    async def complete_config(self, spec: TopicSpec, config: TopicConfig) -> dict[str, str]:
        """Add the settings that an auto-created topic lacks, where that is allowed. Return the effective ones."""
        (description,) = await self._client.describe_topics([spec.name])
        replica_count = min((len(partition["replicas"]) for partition in description["partitions"]), default=1)
        if int(config.effective.get("min.insync.replicas", 1)) > 1:
            replica_count = 1  # The broker's default is already at least as strict.
        options = {name: [value] for name, value in spec.base_config.items()} | spec.list_options(replica_count)
        missing = {
            name: values
            for name, values in options.items()
            if name not in config.explicit and values[0] != config.effective.get(name)
        }

        async def alter_config(candidate: dict[str, str]) -> bool:
            resource = ConfigResource(ConfigResourceType.TOPIC, spec.name, candidate)
            (response,) = await self._client.alter_configs([resource])
            return not response.resources[0][0]

        preferred = config.explicit | {name: values[0] for name, values in missing.items()}
        if not missing or await alter_config(preferred):
            return config.effective | preferred
        accepted = config.explicit
        if await alter_config(accepted):  # It changes nothing, and fails without the right to alter the topic.
            accepted = await _add_accepted_options(accepted, missing, alter_config)
        if "retention.ms" in missing.keys() - accepted.keys():
            logger.warning("may not configure %s, so it keeps the broker's retention", spec.name)
        return config.effective | accepted

    async def add_missing_partitions(self, spec: TopicSpec) -> None:
        """An auto-created topic has the broker's default partition count."""
        (description,) = await self._client.describe_topics([spec.name])
        if len(description["partitions"]) < spec.partition_count:
            try:
                await self._client.create_partitions({spec.name: NewPartitions(spec.partition_count)})
            except KafkaError as error:
                logger.warning("cannot add partitions to %s: %s", spec.name, type(error).__name__)

    async def _create_within_policy(self, spec: TopicSpec, replica_count: int) -> dict[str, tuple[int, str]]:
        async def is_accepted(config: dict[str, str]) -> bool:
            return not await self._create_topics([_build_request(spec, replica_count, config)], validate_only=True)

        config = await _add_accepted_options(spec.base_config, spec.list_options(replica_count), is_accepted)
        if not (errors := await self._create_topics([_build_request(spec, replica_count, config)])):
            refused = spec.build_config(replica_count).items() - config.items()
            changes = ", ".join(f"{name}={config.get(name, 'its default')}" for name, _ in sorted(refused))
            logger.info("the broker's policy gives %s %s", spec.name, changes)
        return errors

    async def _create_topics(
        self, requests: list[NewTopic], *, validate_only: bool = False
    ) -> dict[str, tuple[int, str]]:
        """Return the error code and message of each refused topic."""
        if not requests:
            return {}
        response = await self._client.create_topics(requests, validate_only=validate_only)
        return {
            name: (code, message)
            for name, code, message, *_ in response.topic_errors
            if code not in (0, TopicAlreadyExistsError.errno)
        }


def _build_request(spec: TopicSpec, replica_count: int, config: dict[str, str]) -> NewTopic:
    return NewTopic(spec.name, spec.partition_count, replica_count, topic_configs=config)


async def _add_accepted_options(
    config: dict[str, str], options: dict[str, list[str]], is_accepted: Callable[[dict[str, str]], Awaitable[bool]]
) -> dict[str, str]:
    """Kafka has no request that reads a policy's limits, so try each setting's values in turn."""
    for name, values in options.items():
        for value in values:
            if await is_accepted(candidate := config | {name: value}):
                config = candidate
                break
    return config
