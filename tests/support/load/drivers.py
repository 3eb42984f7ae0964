"""The three ways in: our `Client`, librdkafka with its CRC32 partitioner, and the web role.

Each has `run_command`, and `run_call`, which returns the results that the user receives.
"""

import asyncio
import uuid
from contextlib import suppress

import httpx
import msgspec
from confluent_kafka import KafkaException, Producer
from websockets import ConnectionClosed, WebSocketException
from websockets.asyncio.client import connect

from tests.support.load.deployment import TOPICS
from tests.support.load.result_log import LIBRDKAFKA_OPTIONS
from voxsieve.interfaces.http.client.transport import encode_parameters
from voxsieve.interfaces.http.operations import OPERATIONS_BY_TYPE
from voxsieve.interfaces.http.problems import decode_rejection
from voxsieve.interfaces.kafka.codec import encode_headers
from voxsieve.schema.base import Failure
from voxsieve.schema.errors import build_error
from voxsieve.schema.search import CallResult
from voxsieve.schema.web import RejectionError

_RETRY_SECONDS = 0.25


class CallDroppedError(Exception):
    """The web role's process ended during a call. A telephone system does not call again."""


def _get_body(command):
    return audio.data if (audio := getattr(command, "audio", None)) else b""


def _get_fields(command):
    values = msgspec.structs.asdict(command)
    return {name: value for name, value in values.items() if name != "audio" and value not in (None, False)}


async def _try_delivery(producer, message):
    outcomes = []
    with suppress(KafkaException):
        producer.produce(**message, on_delivery=lambda error, _: outcomes.append(error is None))
        while not outcomes:
            await asyncio.sleep(0.005)
            producer.poll(0)
    return outcomes == [True]


class ClientDriver:
    def __init__(self, client):
        self.run_command, self._client = client.run_command, client

    async def run_call(self, command, chunks):
        options = {"encoding": command.encoding, "watchlist": command.watchlist, "enroll": command.enroll}
        return [result async for result in self._client.listen(chunks, name=command.call, **options)]


class LibrdkafkaDriver:
    """It never repeats a request that the broker has acknowledged, so each of those must be answered."""

    def __init__(self, servers, result_log):
        self._options = LIBRDKAFKA_OPTIONS | {"bootstrap.servers": servers, "enable.idempotence": True, "linger.ms": 0}
        self._producer, self._result_log = Producer(self._options), result_log

    async def send_command(self, command, value=None, request_id=None, **transport):
        """Return the request id, once the broker has acknowledged the message."""
        request_id = request_id or uuid.uuid4().hex
        message = {
            "topic": getattr(TOPICS, command.route.queue),
            "value": _get_body(command) if value is None else value,
            "key": command.key or request_id,
            "headers": [*encode_headers(command, **transport), ("request-id", request_id)],
        }
        # A broker that has just started lists no topics, and librdkafka then fails its queued messages.
        while not await _try_delivery(producer := self._producer, message):
            if producer is self._producer:
                self._producer = Producer(self._options)
            await asyncio.sleep(_RETRY_SECONDS)
        return request_id

    async def wait_for_reply(self, command, request_id):
        result_type = command.get_result_type()
        kinds = result_type.kind, Failure.kind
        kind, result = await self._result_log.wait_for_result(request_id, lambda kind, _: kind in kinds)
        if kind == Failure.kind:
            raise build_error(result["code"], result["reason"])
        return msgspec.convert(result, result_type)

    async def run_command(self, command):
        return await self.wait_for_reply(command, await self.send_command(command))

    async def run_call(self, command, chunks):
        sequence = 0
        async for chunk in chunks:
            await self.send_command(command, chunk, command.call, sequence=sequence)
            sequence += 1
        await self.send_command(command, b"", command.call, sequence=sequence, end=1)
        await self._result_log.wait_for_result(command.call, lambda _, result: result.get("stage") == "final")
        return msgspec.convert(self._result_log.list_results(command.call, CallResult.kind), list[CallResult])


class HttpDriver:
    """As the manual says, it repeats a request with its `Idempotency-Key` after a lost connection or a 503."""

    def __init__(self, client, event_counts):
        self.client, self._event_counts = client, event_counts

    async def send_request(self, method, path, **options):
        while True:
            with suppress(httpx.TransportError):
                if (response := await self.client.request(method, path, **options)).status_code != 503:
                    return response
            await asyncio.sleep(_RETRY_SECONDS)

    async def run_command(self, command):
        operation, result_type = OPERATIONS_BY_TYPE[type(command)], command.get_result_type()
        path, query = encode_parameters(operation.path, _get_fields(command))
        headers = {"idempotency-key": uuid.uuid4().hex} | ({"prefer": "respond-async"} if operation.may_be_job else {})
        while True:
            response = await self.send_request(
                operation.method, path, params=query, headers=headers, content=_get_body(command)
            )
            is_job = response.status_code == 202
            answer = await self._wait_for_job(response.headers["location"]) if is_job else response.json()
            if answer is None:
                continue
            if answer.get("type") != "about:blank":
                return msgspec.convert(answer, result_type)
            if answer["status"] != 503:
                break
        if rejection := decode_rejection(answer, result_type):
            return rejection
        raise RejectionError(answer["code"], answer["detail"])

    async def _wait_for_job(self, location):
        """None if the store has lost the job, as it may when it goes back to an older copy."""
        while (response := await self.send_request("GET", location, headers={"prefer": "wait=5"})).status_code != 404:
            if result := response.raise_for_status().json().get("result"):
                return result
        self._event_counts["lost jobs, which were sent again"] += 1
        return None

    async def run_call(self, command, chunks):
        query = httpx.QueryParams(encode_parameters("", _get_fields(command))[1])
        url = self.client.base_url.copy_with(scheme="ws", path="/v1/calls", params=query)
        headers, results = {"authorization": self.client.headers["authorization"]}, []
        await self.send_request("GET", "/v1/session")  # It waits for the server.
        options = {"proxy": None, "open_timeout": None, "ping_interval": None, "max_queue": None}
        try:
            async with connect(str(url), additional_headers=headers, **options) as websocket:
                with suppress(ConnectionClosed):
                    async for chunk in chunks:
                        await websocket.send(chunk)
                    await websocket.send("end")
                async for message in websocket:
                    results.append(msgspec.json.decode(message, type=CallResult))
        except (OSError, WebSocketException) as error:
            raise CallDroppedError(repr(error)) from None
        return results
