"""Injects rounds of faults into a deployment under load."""

import asyncio
import os
import random
from collections import Counter
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from tests.faults.harness import audit, broker_faults
from tests.faults.harness.processes import ProcessFaults
from tests.faults.harness.redis_faults import RedisFaults
from tests.support.load.deployment import ROLES, Deployment
from tests.support.load.traffic import Traffic

# A second worker takes over at once, and competes with the one that comes back.
REDUNDANT_ROLES = [*ROLES, "ingest", "live", "archive"]
_MAX_START_DELAY_SECONDS = 1.0


class Harness:
    def __init__(self, directory, seed, interval, session_timeout, roles=REDUNDANT_ROLES):
        search_path = [str(Path(__file__).parents[1] / "hooks"), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = {"PYTHONPATH": os.pathsep.join(search_path), "FAULT_TRIGGER_DIRECTORY": str(directory)}
        # While the broker is down, a call's sender is quiet.
        flags = "--session-timeout", session_timeout, "--quiet-seconds", 300
        self.deployment = Deployment(directory, roles, *flags, environment=environment)
        self.traffic, self.injected_counts = Traffic(self.deployment, seed, interval), Counter()
        self._rng = random.Random(seed)
        self._processes = ProcessFaults(self.traffic, self._rng, session_timeout)
        self._redis = RedisFaults(self.deployment, self._rng)

    @asynccontextmanager
    async def start_deployment(self):
        with self.deployment:
            self._redis.save_snapshot()
            async with self.traffic:
                yield

    async def run_rounds(self, rounds, on_round=lambda faults: None):
        """Stop at the first violation."""
        pending, traffic = list(rounds), self.traffic
        while pending and not traffic.violations:
            if pending[0] == ["broker-recreated-topic"]:  # It is injected with no request in flight.
                await self._inject_round(pending.pop(0), on_round)
            async with traffic.generate_load():
                await traffic.wait_for_progress()
                while pending and pending[0] != ["broker-recreated-topic"] and not traffic.violations:
                    await self._inject_round(pending.pop(0), on_round)
                    await traffic.wait_for_progress()
        if not traffic.violations:
            await traffic.run_everywhere("verify_state")
            await self.verify_store()
            await self.verify_alerts()

    async def verify_store(self):
        async with self.traffic.record_violation("the store"):
            await asyncio.to_thread(audit.verify_store, self.traffic)

    async def verify_alerts(self):
        async with self.traffic.record_violation("the alerts"):
            audit.verify_alerts(self.traffic.alerts)
        async with self.traffic.record_violation("the topic's alerts"):
            audit.verify_topic_alerts(self.traffic.result_log)

    async def _inject_round(self, faults, on_round):
        on_round(faults)
        await asyncio.gather(*(self._inject_fault(fault) for fault in faults))

    async def _inject_fault(self, fault):
        await asyncio.sleep(self._rng.uniform(0, _MAX_START_DELAY_SECONDS))
        target, _, step = fault.partition("-")
        processes, in_thread = self._processes, partial(partial, asyncio.to_thread)
        actions = {
            f"{target}-terminate": partial(processes.terminate_worker, target),
            f"{target}-pause": partial(processes.pause_worker, target),
            "ingest-poison": processes.send_poison,
            "migrate-whole": processes.migrate_collection,
            "migrate-while-storing": partial(processes.migrate_collection, kill_step=step),
            "redis-restart": in_thread(self._redis.restart_primary),
            "redis-full": in_thread(self._redis.fill_memory),
            "redis-restore": in_thread(self._redis.restore_snapshot),
            "redis-failover": in_thread(self._redis.fail_over),
            "broker-restart": in_thread(broker_faults.restart_broker, self.deployment.kafka),
            "broker-rewind": partial(broker_faults.rewind_groups, self.deployment),
            "broker-recreated-topic": self._recreate_topic,
        }
        async with self.traffic.record_violation(fault):
            await actions.get(fault, partial(processes.kill_at_step, target, step))()
            self.injected_counts[fault] += 1

    async def _recreate_topic(self):
        await broker_faults.recreate_audio_topic(self.deployment.kafka.servers)
        await asyncio.to_thread(self._redis.save_snapshot)  # Kafka no longer has the writes that an earlier one lacks.
