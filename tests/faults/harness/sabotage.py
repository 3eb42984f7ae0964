"""Causes each kind of violation on purpose, to show that its oracle reports it."""

import asyncio
import json
import os
import signal

from confluent_kafka import Producer

from tests.support.load.deployment import COLLECTION, TOPICS
from tests.support.samples import get_sample_path
from voxsieve import Voxsieve


async def verify_oracles_fail(harness):
    """It leaves the store different from the reference models."""
    traffic, sample_path = harness.traffic, get_sample_path("john", 2)
    speakers, *_, archive = traffic.workloads
    speaker = f"{speakers.name}-0"

    async def expect_violation(check, *messages):
        await check
        for message in messages:
            assert message in "".join(traffic.violations), f"no oracle has reported {message!r}: {traffic.violations}"
        traffic.violations.clear()

    await _repeat_alert(traffic)
    await expect_violation(harness.verify_alerts(), "alerts with several hit ids", "the topic has several times")
    with Voxsieve(traffic.deployment.store_url, collection=COLLECTION) as gallery:
        for is_erased, change_store in [
            (False, lambda: gallery.enroll(speaker, sample_path)),  # A write is doubled.
            (False, lambda: gallery.delete(speaker)),  # It is lost.
            (True, lambda: gallery.enroll(speaker, sample_path)),  # An erased speaker is back.
        ]:
            speakers.recording_counts.pop(speaker, None)
            if not is_erased:
                gallery.enroll(speaker, get_sample_path("john", 3))
                speakers.recording_counts[speaker] = len(gallery.list_sources(speaker))
            await asyncio.to_thread(change_store)
            await expect_violation(traffic.run_operation(speakers, "verify_state"), "the stored recordings by speaker")
        await expect_violation(harness.verify_store(), "the stored speakers")
        while not archive.receipts:
            await archive.ingest()
        gallery.archive.delete(next(iter(archive.receipts)))
        await expect_violation(traffic.run_operation(archive, "verify_state"), "the archive")

    (pid,) = traffic.deployment.service.get_worker_pids("search")
    os.kill(pid, signal.SIGSTOP)
    try:
        traffic.timeout = 0.2
        await expect_violation(traffic.run_operation(speakers, "search"), "TimeoutError")
    finally:
        os.kill(pid, signal.SIGCONT)


async def _repeat_alert(traffic):
    """Publish a call's alert again under another request id, which makes it a second hit."""
    caller = next(workload for workload in traffic.workloads if workload.name == "caller0")
    while not caller.alerted_calls:
        await caller.call()
    name = caller.alerted_calls[0]
    results = [result for items in traffic.result_log.results.values() for _, result in items]
    alert = next(item for item in results if item.get("stage") == "alert" and item["call"].partition("#")[0] == name)
    producer = Producer({"bootstrap.servers": traffic.deployment.kafka.servers})
    producer.produce(
        TOPICS.matches, json.dumps(alert | {"call": name, "request_id": "repeat"}), headers={"kind": "call"}
    )
    await asyncio.to_thread(producer.flush, traffic.timeout)
    async with asyncio.timeout(traffic.timeout):
        await traffic.result_log.wait_for_result("repeat", lambda kind, result: True)
        await traffic.wait_until(lambda: len(dict(traffic.alerts.events.get(name, []))) > 1)
