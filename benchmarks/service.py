"""The service with a million simulated speakers, on a real broker and a real Redis, queried with real speech."""

import asyncio
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import numpy as np
from aiokafka import AIOKafkaProducer
from threadpoolctl import threadpool_limits

from benchmarks.filled_stores import (
    BASELINE_COLLECTION,
    BASELINE_SIZE,
    COLLECTION,
    add_stores_argument,
    copy_filled_directory,
)
from benchmarks.speech import build_parser, load_ten_second_recordings
from benchmarks.tables import print_table
from benchmarks.timing import read_cpu_seconds, read_resident_bytes
from tests.support.servers.kafka import Kafka
from tests.support.servers.redis import Redis
from tests.support.servers.service import Service
from voxsieve import Client, Voxsieve
from voxsieve.interfaces.kafka.broker import Broker
from voxsieve.interfaces.kafka.tail import tail_topics
from voxsieve.interfaces.kafka.topics import Topics
from voxsieve.state.replicas import Replicas
from voxsieve_engine.index.pq.index import KERNELS

QUERY_COUNT, ROUND_COUNT, LOAD_COUNT = 150, 5, 1500
SendRequest = Callable[[int], Awaitable[object]]


async def measure_latency(send_request: SendRequest, index: int) -> float:
    start = time.perf_counter()
    await send_request(index)
    return 1e3 * (time.perf_counter() - start)


async def measure_median_latency(send_request: SendRequest) -> float:
    return float(np.median([await measure_latency(send_request, index) for index in range(QUERY_COUNT)]))


async def measure_throughput(send_request: SendRequest, count: int, concurrency: int = 32) -> float:
    """Requests per second."""

    async def send_requests(first_index: int) -> None:
        for index in range(first_index, count, concurrency):
            await send_request(index)

    start = time.perf_counter()
    await asyncio.gather(*map(send_requests, range(concurrency)))
    return count / (time.perf_counter() - start)


async def measure_p99_latency(send_request: SendRequest, rate: float, seconds: float = 15) -> float:
    """Open loop, with Poisson arrivals at `rate` per second."""
    start, tasks = time.perf_counter(), []
    for index, arrival_time in enumerate(
        np.cumsum(np.random.default_rng(0).exponential(1 / rate, int(rate * seconds)))
    ):
        await asyncio.sleep(start + arrival_time - time.perf_counter())
        tasks.append(asyncio.create_task(measure_latency(send_request, index)))
    return float(np.quantile(await asyncio.gather(*tasks), 0.99))


@asynccontextmanager
async def start_echo_worker(service: Service, audio: bytes) -> AsyncIterator[SendRequest]:
    topics, servers = Topics.for_collection(COLLECTION), service.kafka
    command = [sys.executable, "-m", "benchmarks.echo", servers, topics.queries, topics.shortlists]
    with subprocess.Popen([*command, service.directory / "echo"]) as echo:  # noqa: ASYNC220
        try:
            async with (
                tail_topics(Broker([servers]), topics.shortlists) as replies,
                AIOKafkaProducer(bootstrap_servers=servers) as producer,
            ):

                async def send_request(_: int) -> None:
                    await producer.send_and_wait(topics.queries, audio)
                    await asyncio.wait_for(replies.getone(), 60)

                await measure_median_latency(send_request)
                yield send_request
        finally:
            echo.kill()


def measure_index_loading(gallery: Voxsieve) -> list[list[str]]:
    start = time.perf_counter()
    for _ in gallery.collection.store.iter_changes({}, ["vectors"]):
        pass
    read_end_time = time.perf_counter()
    Replicas(gallery.collection).sync_indexes("auto")
    load_seconds = time.perf_counter() - read_end_time
    return [
        ["Reading the voiceprints' bytes", f"{read_end_time - start:.1f} s"],
        ["Loading the index", f"{load_seconds:.1f} s, {load_seconds / (read_end_time - start):.1f}×"],
    ]


async def measure_alternately(*measurements: Callable[[], Awaitable[float]]) -> list[float]:
    """Each measurement's median. They alternate, since the machine's speed drifts."""
    return list(
        np.median([[await run_measurement() for run_measurement in measurements] for _ in range(ROUND_COUNT)], axis=0)
    )


async def measure_through_kafka(service: Service, gallery: Voxsieve, audio: list[bytes]) -> list[list[str]]:
    (ingest_pid,), (search_pid,) = service.get_worker_pids("ingest"), service.get_worker_pids("search")
    async with Client(service.kafka, collection=COLLECTION) as client:

        def send_search(index: int) -> Awaitable[object]:
            return client.search(audio[index % len(audio)])

        def send_enrollment(index: int) -> Awaitable[object]:
            return client.enroll(f"bulk-{time.time_ns()}", audio[index % len(audio)])

        async def search_in_process(index: int) -> None:
            gallery.search(audio[index % len(audio)])

        async def measure_in_process_enrollment() -> float:
            start = time.process_time()
            list(gallery.enroll_many((f"direct-{time.time_ns()}", recording) for recording in audio))
            return len(audio) / (time.process_time() - start)

        async def measure_worker_enrollment() -> float:
            start = read_cpu_seconds(ingest_pid)
            await measure_throughput(send_enrollment, len(audio))
            return len(audio) / (read_cpu_seconds(ingest_pid) - start)

        await measure_throughput(send_search, 2 * QUERY_COUNT)
        async with start_echo_worker(service, audio[0]) as send_echo_request:
            in_process_latency, kafka_latency, echo_latency = await measure_alternately(
                *(
                    partial(measure_median_latency, send_request)
                    for send_request in (search_in_process, send_search, send_echo_request)
                )
            )
        worker_start = read_cpu_seconds(search_pid)
        max_rate = await measure_throughput(send_search, LOAD_COUNT)
        worker_seconds, batch_start = (read_cpu_seconds(search_pid) - worker_start) / LOAD_COUNT, time.process_time()
        list(gallery.search_many(audio))
        batch_seconds = (time.process_time() - batch_start) / len(audio)
        p99_latency = await measure_p99_latency(send_search, max_rate / 2)
        in_process_rate, worker_rate = await measure_alternately(
            measure_in_process_enrollment, measure_worker_enrollment
        )
        bulk_task = asyncio.create_task(measure_throughput(send_enrollment, 100_000))
        bulk_p99_latency = await measure_p99_latency(send_search, max_rate / 2)
        bulk_task.cancel()
    return [
        ["A search in process, median", f"{in_process_latency:.1f} ms"],
        ["A bare Faust echo of the same bytes, median", f"{echo_latency:.1f} ms"],
        [
            "A search through Kafka, median",
            f"{kafka_latency:.1f} ms (in process plus one echo: {in_process_latency + echo_latency:.1f})",
        ],
        ["Full load on one worker", f"{max_rate:.0f} searches a second"],
        ["CPU time of each; in process, in batches", f"{1e3 * worker_seconds:.1f} ms; {1e3 * batch_seconds:.1f} ms"],
        ["p99 at half of that", f"{p99_latency:.0f} ms"],
        ["The same during a bulk enrolment", f"{bulk_p99_latency:.0f} ms, {bulk_p99_latency / p99_latency:.1f}×"],
        ["Enrolments per CPU second, in process", f"{in_process_rate:.0f}"],
        ["The same in a worker", f"{worker_rate:.0f}, {worker_rate / in_process_rate:.0%}"],
    ]


def main() -> None:
    add_stores_argument(parser := build_parser(__doc__))
    parser.add_argument("--size", type=int, default=1_000_000)
    arguments = parser.parse_args()
    audio = load_ten_second_recordings(arguments.speech)
    with (
        copy_filled_directory(arguments.stores, "redis", arguments.size) as directory,
        Kafka(directory) as kafka,
        Redis(directory) as redis,
    ):
        url = redis.url
        KERNELS.load()  # Compiles the scan, which happens once after an install.
        with Service(directory, kafka.servers, url, BASELINE_COLLECTION, "--role", "search") as service:
            baseline_bytes = read_resident_bytes(*service.get_worker_pids("search"))
        with Voxsieve(url, collection=COLLECTION) as gallery:
            rows = measure_index_loading(gallery)
            with Service(directory, kafka.servers, url, COLLECTION, "--role", "ingest,search", partitions=8) as service:
                additional_bytes = read_resident_bytes(*service.get_worker_pids("search")) - baseline_bytes
                rows.append([f"A search worker with {BASELINE_SIZE:,} speakers", f"{baseline_bytes >> 20} MB"])
                rows.append(
                    [
                        "Each further speaker",
                        f"{additional_bytes / (gallery.collection.store.count_entries() - BASELINE_SIZE):.0f} bytes",
                    ]
                )
                rows += asyncio.run(measure_through_kafka(service, gallery, audio))
    print_table(f"{arguments.size:,} speakers, 10 s recordings", ["Measure", "Result"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
