"""A real-time load of calls through Kafka, for `benchmarks.calls`."""

import asyncio
import os
from argparse import Namespace
from pathlib import Path

from aiokafka import AIOKafkaProducer

from benchmarks.call_schedule import CallSchedule
from tests.support.servers.service import Service
from voxsieve.interfaces.kafka.broker import Broker
from voxsieve.interfaces.kafka.codec import decode_result
from voxsieve.interfaces.kafka.tail import tail_topics
from voxsieve.interfaces.kafka.topics import Topics
from voxsieve.schema.search import CallResult

_RESULT_TIMEOUT_SECONDS = 120


def pin_process(pid: int) -> None:
    """Give all threads of `pid` one core, which this process then leaves."""
    core, *other_cores = sorted(os.sched_getaffinity(0))
    for thread in Path(f"/proc/{pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), [core])
    os.sched_setaffinity(0, other_cores or [core])


async def measure_load(service: Service, calls: list[bytes], arguments: Namespace) -> None:
    topics, (worker_pid,) = Topics.for_collection(service.collection), service.get_worker_pids("live")
    pin_process(worker_pid)
    async with (
        tail_topics(Broker([service.kafka]), topics.matches) as results,
        AIOKafkaProducer(bootstrap_servers=service.kafka, linger_ms=10) as producer,
    ):
        schedule = CallSchedule(arguments)

        async def send_call(index: int) -> None:
            audio, sequence, byte_count = calls[index % len(calls)], 0, 0
            async for chunk in schedule.iter_frames(index, audio):
                is_last = (byte_count := byte_count + len(chunk)) == len(audio)
                headers = [("sequence", b"%d" % sequence), ("encoding", b"mulaw"), ("end", b"%d" % is_last)]
                await producer.send(topics.live, chunk, b"%d" % index, headers=headers)
                sequence += 1

        async def receive_results() -> None:
            final_count = 0
            while final_count < len(schedule.start_times):
                record = await asyncio.wait_for(results.getone(), _RESULT_TIMEOUT_SECONDS)
                result = decode_result(record, CallResult, record.value)
                schedule.record_result(int(result.call), result.stage, result.seconds or 0)
                final_count += result.stage == "final"

        senders = map(send_call, range(len(schedule.start_times)))
        await asyncio.gather(schedule.print_usage(worker_pid), receive_results(), *senders)
    seconds, chunk_count, prompt_count = (
        service.read_metric(f"voxsieve_request_seconds_{name}", role="live", **labels)
        for name, labels in [("sum", {}), ("count", {}), ("bucket", {"le": "0.5"})]
    )
    late_share = 1 - prompt_count / chunk_count
    print(f"The worker answered a chunk in {seconds / chunk_count:.2f} s on average, and {late_share:.1%} after 0.5 s.")
    schedule.print_lateness()
    schedule.print_summary()
