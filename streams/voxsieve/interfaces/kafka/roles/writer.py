"""What the ingest and archive roles share: each applies a topic, and applies it again where the store has lost it."""

import asyncio
import logging
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from aiokafka import ConsumerRecord

from voxsieve.interfaces.kafka.assignment import Group
from voxsieve.interfaces.kafka.messages import Incoming, Outgoing
from voxsieve.interfaces.kafka.workers.erasure_journal import copy_erasure_records, restore_erasures
from voxsieve.interfaces.kafka.workers.host import WorkerHost
from voxsieve.interfaces.kafka.workers.merging import merge_batches
from voxsieve.interfaces.kafka.workers.worker import Worker
from voxsieve.schema.base import Result
from voxsieve.service.ledger import Ledger
from voxsieve.service.recovery import get_recovered_run_id, is_replayed, mark_recovered, mark_replayed, require_recovery
from voxsieve.service.requests import Request

_COMMIT_SECONDS = 2.5  # By then, the other workers have committed what they answered before a rollback.

logger = logging.getLogger(__name__)


class WriteWorker(Worker):
    def __init__(self, host: WorkerHost, collection_name: str) -> None:
        super().__init__(host, collection_name)
        # For each partition that has been checked against the store, every earlier offset is applied.
        self._applied_offsets: dict[int, int] = {}
        self._recovered_partitions: set[int] = set()
        # Each partition's end when its check began. The store may lack a write up to there that was not committed.
        self._recovery_end_offsets: dict[int, int] = {}
        self._intact_partitions: set[int] = set()  # Of those being replayed: the store has lost none of their writes.
        self._run_id = ""  # The store's, once the journal and the topic have been applied to it.
        self._has_followed_store = False

    @property
    @abstractmethod
    def ledger(self) -> Ledger:
        """The one that holds this role's watermarks."""

    @abstractmethod
    async def apply_messages(self, messages: list[Incoming]) -> None: ...

    @abstractmethod
    async def replay_records(self, records: list[ConsumerRecord]) -> int:
        """Apply and answer those that the store lacks, and return how many they were."""

    @abstractmethod
    async def run_leader_tasks(self) -> None: ...

    async def handle_rebalance(self) -> None:
        self.handle_rollback()
        await super().handle_rebalance()

    def handle_rollback(self) -> None:
        self._applied_offsets, self._recovery_end_offsets, self._recovered_partitions = {}, {}, set()
        self._run_id = self.run_guard.expected_run_id = ""  # A flush keeps the run id, and removes the markers.
        self.ledger.clear_known_watermarks()
        self.record_interruption()

    async def handle_messages(self, messages: list[Incoming]) -> None:
        await self._follow_run_id()
        for partition, offset in {message.partition: message.offset for message in reversed(messages)}.items():
            if self._applied_offsets.get(partition, -1) < offset:
                await self._recover_partitions({partition: offset})
        await self.apply_messages(messages)
        for message in messages:
            self._record_applied_offset(message.partition, message.offset + 1)

    async def publish_receipts(self, replies: Sequence[Outgoing]) -> None:
        """An erasure is in the journal before it is acknowledged."""
        if self.context.erasure_journal.has_new_records:
            await copy_erasure_records(self)
        await self.publish_replies(replies)

    def is_already_settled(self, request: Request[Any], result: Result) -> bool:
        """Recovery restores erasures first, so a replay may find its subject erased. Its first answer still holds.

        A request that an intact store lacks has had no answer: a stale commit skipped it, in a recreated topic.
        """
        origin = request.origin
        is_answered = origin.is_recovery and not (
            origin.position and origin.position.partition in self._intact_partitions
        )
        return is_answered and (result.code == "deleted" or request.command.route.is_removal)

    async def run_periodic_tasks(self) -> None:
        await self._check_store()
        if self.is_leader:
            await copy_erasure_records(self)
            await self.run_leader_tasks()
        await super().run_periodic_tasks()

    async def _follow_run_id(self) -> None:
        """After a restart, restore the erasures, so that older requests lose to them, and then replay the topic."""
        store = self.collection.store
        if (run_id := (await self.run_blocking(store.get_run_id_and_uptime))[0]) == self._run_id:
            return
        self.handle_rollback()
        self.run_guard.expected_run_id = run_id
        await self.run_blocking(self.collection.create)
        if (recovered_run_id := await self.run_blocking(get_recovered_run_id, store)) != run_id:
            await restore_erasures(self, is_first_recovery=recovered_run_id is None, is_before_replay=True)
        if not await self.run_blocking(is_replayed, store, run_id, self.queue):
            # A request may depend on another partition's, as an enrolment does on the creation of its watchlist.
            await self._recover_partitions(await self._find_answered_offsets())
            await self.run_blocking(mark_replayed, store, run_id, self.queue)
        self._run_id, self._has_followed_store = run_id, True

    async def _check_store(self) -> None:
        """Check each partition that has not been checked since the store started."""
        store = self.collection.store
        await self.run_blocking(require_recovery, store, self.queue)
        await self.run_blocking(self.collection.create)
        await self.run_blocking(self.ledger.check_for_rollback)
        await self._follow_run_id()
        if not (unchecked := self.partitions - self._recovered_partitions):
            return
        partition_count = len(await self.reader.list_partitions(self.topic))
        # The topic may have been recreated with fewer partitions, before the group has rebalanced.
        checked = [item for item in unchecked if item < partition_count and await self._check_partition(item)]
        run_ids = {await self.run_blocking(get_recovered_run_id, store, item, self.queue) for item in checked}
        if self.queue == "audio" and run_ids - {self._run_id}:
            # Some erasures concern speakers whom only the replay has enrolled.
            await restore_erasures(self, is_first_recovery=None in run_ids, is_before_replay=False)
        for partition in checked:
            await self.run_blocking(mark_recovered, store, self._run_id, partition, partition_count, self.queue)
            self._recovered_partitions.add(partition)

    async def _check_partition(self, partition: int) -> bool:
        """Return whether the store now has all that it may have lost.

        Recovery stops at the consumer's offset. An answer beyond it could not be committed, and would be repeated.
        """
        partitions = [self.get_topic_partition(partition)]
        (start_offset,) = (await self.reader.get_start_offsets(partitions)).values()
        if (next_offset := await self.subscription.get_next_offset(partition)) < start_offset:
            return False  # The gap's erasures must be restored before the requests that follow it.
        (end_offset,) = (await self.reader.get_end_offsets(partitions)).values()
        await self._recover_partitions({partition: min(next_offset, end_offset)})
        return next_offset >= self._recovery_end_offsets.setdefault(partition, end_offset)

    async def _find_answered_offsets(self) -> dict[int, int]:
        """For every partition of the topic, also those of other workers: the first offset that is not answered."""
        partitions = await self.reader.list_partitions(self.topic)
        end_offsets = await self.reader.get_end_offsets(partitions)
        others = [item for item in partitions if item.partition not in self.partitions]
        group_id = Group(self.collection_name, self.role).id
        offsets = await self.reader.get_committed_offsets(group_id, others)
        if self._has_followed_store and any(offsets[item] < end_offsets[item] for item in others):
            await asyncio.sleep(_COMMIT_SECONDS)
            offsets = await self.reader.get_committed_offsets(group_id, others)
        for item in set(partitions) - set(others):
            offsets[item] = await self.subscription.get_next_offset(item.partition)
        return {item.partition: min(offsets[item], end_offsets[item]) for item in partitions}

    async def _recover_partitions(self, stops: dict[int, int]) -> None:
        """Apply the messages before each partition's offset in `stops` that the store lacks, usually none."""
        store = self.collection.store
        run_ids = {item: await self.run_blocking(get_recovered_run_id, store, item, self.queue) for item in stops}
        self._intact_partitions = {item for item, run_id in run_ids.items() if run_id == self._run_id}
        partitions = [
            self.reader.read_batches(
                self.get_topic_partition(item), await self._find_start(item), stop, self.batch_messages
            )
            for item, stop in stops.items()
        ]
        async for records in merge_batches(partitions, self.batch_messages):
            if lost_count := await self.replay_records(records):
                logger.warning("%s: applied %d writes that the store had lost", self.topic, lost_count)
                self.metrics.recovered_writes.inc(lost_count)
            for record in records:
                self._record_applied_offset(record.partition, record.offset + 1)
            self.record_progress()
        for partition, stop in stops.items():
            self._record_applied_offset(partition, stop)

    async def _find_start(self, partition: int) -> int:
        if (start := self._applied_offsets.get(partition)) is not None:
            return start
        start, timestamp = await self.run_blocking(self.ledger.get_resume_point, partition)
        # Offsets are meaningless if the topic has been recreated, but timestamps are not.
        offset_by_time = await self.reader.find_offset_by_time(self.get_topic_partition(partition), timestamp)
        return start if offset_by_time is None else min(start, offset_by_time)

    def _record_applied_offset(self, partition: int, offset: int) -> None:
        self._applied_offsets[partition] = max(offset, self._applied_offsets.get(partition, 0))
