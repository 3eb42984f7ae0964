"""The cases of `benchmarks.scaling` for `serve` and `web`, whose input is the requests that they answer."""

import asyncio
import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.filling import fill_speakers
from benchmarks.timing import read_cpu_seconds
from tests.support.servers.kafka import Kafka
from tests.support.servers.redis import Redis
from tests.support.servers.service import Service
from tests.support.servers.web import WebServer
from voxsieve import Client, Voxsieve

_SPEAKER_COUNT, _CONCURRENT_REQUESTS = 1000, 16


def measure_requests(pids: list[int], send_requests: Callable[[], object]) -> tuple[float, float]:
    """CPU seconds for the start-up, and then for the requests."""
    startup = sum(map(read_cpu_seconds, pids))
    send_requests()
    return startup, sum(map(read_cpu_seconds, pids)) - startup


def iter_server_costs(recordings: list[bytes], count: int) -> Iterator[tuple[str, float, float]]:
    """Each server enrols `count` speakers, and searches as many recordings."""
    audios = list(enumerate(itertools.islice(itertools.cycle(recordings), count)))

    async def send_through_kafka(servers: str) -> None:
        async with Client(servers) as client:
            for batch in itertools.batched(audios, _CONCURRENT_REQUESTS, strict=False):
                await asyncio.gather(*(client.enroll(f"speaker-{index}", audio) for index, audio in batch))
                await asyncio.gather(*(client.search(audio) for _, audio in batch))

    def send_through_http(remote: Voxsieve) -> None:
        for index, audio in audios:
            remote.enroll(f"speaker-{index}", audio)
            remote.search(audio)

    with tempfile.TemporaryDirectory() as name, Kafka(directory := Path(name)) as kafka, Redis(directory) as redis:
        for store in (redis.url, directory / "store"):
            with Voxsieve(store) as gallery:
                fill_speakers(gallery.collection, _SPEAKER_COUNT)
        with Service(directory, kafka.servers, redis.url, "default", "--role", "ingest,search") as service:
            pids = [service.process.pid, *service.get_worker_pids("ingest"), *service.get_worker_pids("search")]
            yield "serve", *measure_requests(pids, lambda: asyncio.run(send_through_kafka(kafka.servers)))
        with WebServer(directory) as server, Voxsieve(url=server.url, key=server.create_key().key) as remote:
            yield "web", *measure_requests([server.process.pid], lambda: send_through_http(remote))
