"""A consumer with a `LocalService` behind it: it decodes commands, and publishes their results."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from voxsieve.interfaces.kafka.assignment import TOPIC_FIELDS
from voxsieve.interfaces.kafka.codec import decode_command, get_command_type
from voxsieve.interfaces.kafka.messages import Incoming, Outgoing
from voxsieve.interfaces.kafka.replies import REJECTION_OUTCOMES, encode_replies
from voxsieve.interfaces.kafka.workers.consumer import Consumer
from voxsieve.interfaces.kafka.workers.gaps import GapMonitor
from voxsieve.interfaces.kafka.workers.host import WorkerHost
from voxsieve.interfaces.kafka.workers.observer import WorkerObserver
from voxsieve.interfaces.kafka.workers.scatter import ScatterGatherClient
from voxsieve.interfaces.kafka.workers.uploads import TIMEOUT_SECONDS, UploadMonitor
from voxsieve.schema.base import WRITE_QUEUES, Command, Queue, Result
from voxsieve.schema.errors import INTERNAL_REASON, DamagedStoreError, RequestError
from voxsieve.schema.names import MAX_RECORDING_NAME_CHARACTERS, IndexName, validate_name_or_none
from voxsieve.service.context import Context, WorkerEnvironment
from voxsieve.service.dispatch import LocalService
from voxsieve.service.envelope import Envelope
from voxsieve.service.handlers.erasure import ENROLLED_LATER_REASON
from voxsieve.service.inputs.audio_roots import AudioRoots
from voxsieve.service.maintenance import SCRUB_DELAY, MaintenanceScheduler
from voxsieve.service.past_results import is_superseded_delete
from voxsieve.service.poison import PoisonMessageTracker
from voxsieve.service.recovery import RecoveryBarrier
from voxsieve.service.registry import is_applied
from voxsieve.service.requests import Origin, Request
from voxsieve.state.collection import Collection
from voxsieve.state.location import open_store
from voxsieve.state.stores.base import ALL_BUCKETS, Shard
from voxsieve.state.stores.run_guard import RunGuard, RunGuardedStore

logger = logging.getLogger(__name__)


class Worker(Consumer):
    is_replay = False  # Marks each result.

    def __init__(self, host: WorkerHost, collection_name: str, shard: Shard = ALL_BUCKETS) -> None:
        super().__init__(host, collection_name)
        config, self.queue = self.config, cast(Queue, TOPIC_FIELDS[self.role])
        self.maintenance = MaintenanceScheduler(lambda: self.context.open_collection())
        needs_shards = config.shards > shard.count
        self._scatter_client = ScatterGatherClient(self) if needs_shards else None
        self._gap_monitor = GapMonitor(self, self) if self.role != "shard" else None
        self._upload_monitor = UploadMonitor(self) if self.role in TIMEOUT_SECONDS else None
        self.observer, self.run_guard = WorkerObserver(self), RunGuard()
        audio_lifetime = config.audio_lifetimes.get(collection_name)
        environment = WorkerEnvironment(
            observer=self.observer,
            poison_tracker=PoisonMessageTracker(Path(f"{host.assignment.state_prefix}.{collection_name}.poison")),
            request_scrub=self.maintenance.request_scrub,
            scrub_delay=SCRUB_DELAY,
            audio_lifetime=timedelta(seconds=audio_lifetime) if audio_lifetime else None,
            shard=shard,
            remote_candidates=self._scatter_client,
            remote_archive=self._scatter_client,
        )
        self.context: Context = Context(
            lambda: RunGuardedStore(open_store(config.store, collection_name, share_connection=True), self.run_guard),
            host.requested_model,
            check_lookalikes=config.check_lookalikes,
            worker=environment,
            audio_roots=AudioRoots(config.audio_roots),
        )
        self.service = LocalService(self.context)

    @property
    def collection(self) -> Collection:
        """`prepare_worker` opens it, so that a damaged collection fails alone."""
        return self.context.collection

    @cached_property
    def recovery_barrier(self) -> RecoveryBarrier:
        return RecoveryBarrier(self.collection.store)

    def get_resident_index(self) -> IndexName | None:
        """The index that this role loads before its first message."""
        return self.collection.settings.index

    async def prepare_worker(self) -> None:
        await self.run_blocking(self._load_collection)
        if self._scatter_client:
            await self._scatter_client.start()

    async def handle_rebalance(self) -> None:
        if self._upload_monitor:
            self._upload_monitor.clear_partitions()
        if self.queue in WRITE_QUEUES:
            # The partitions' last owner may have died between a delete and the scrub that its receipt promised.
            self.maintenance.request_scrub()
        if self._gap_monitor:
            await self._gap_monitor.check_partitions(force=True)

    async def select_batch(self, messages: list[Incoming]) -> list[Incoming]:
        if self._gap_monitor:
            messages = await self._gap_monitor.select_batch(messages)
        if self._upload_monitor:
            await self._upload_monitor.track_messages(messages)
        return messages

    async def run_periodic_tasks(self) -> None:
        await self.run_blocking(self._sync_indexes)
        self.metrics.unscrubbed_seconds.set(self.maintenance.unscrubbed_seconds)
        self.maintenance.start_due_tasks(is_ingest_leader=self.queue == "audio" and self.is_leader)
        if self._gap_monitor:
            await self._gap_monitor.check_partitions()
        if self._upload_monitor:
            await self._upload_monitor.reject_abandoned_uploads()

    def is_pending_erasure(self, message: Incoming) -> bool:
        request = self.decode_request(message)
        if not (isinstance(request, Request) and request.command.route.is_erasure):
            return False
        self.collection.create()  # A speaker's key depends on the collection's secret.
        return not is_applied(self.context, request)

    async def apply_lost_erasure(self, message: Incoming) -> None:
        item = self.decode_request(message)
        if isinstance(item, Request) and await self.run_blocking(is_superseded_delete, self.context, item):
            item = self.build_rejection(message, "not_found", ENROLLED_LATER_REASON)
        (result,) = await self.run_blocking(self.answer_requests, [item])
        await self.publish_replies(self.build_replies(result, message))

    @property
    def is_leader(self) -> bool:
        """The owner of partition 0 runs the tasks that the role should run only once."""
        return 0 in self.partitions

    async def reject_message(self, message: Incoming, code: str, reason: str) -> None:
        await self.publish_replies(self.build_replies(self.build_rejection(message, code, reason), message))

    def decode_request(self, message: Incoming, *, is_recovery: bool = False) -> Request[Any] | Result:
        """Return the rejection of a message that is not a valid command."""
        if message.error:
            return self.build_rejection(message, RequestError.code, message.error)
        try:
            command_type, envelope = get_command_type(self.queue, message.headers), message.parse_envelope()
            command = decode_command(command_type, message.key, message.value, message.headers)
        except RequestError as error:
            return self.build_rejection(message, error.code, str(error))
        except Exception:  # Recovery decodes the message again, and must not fail the messages that follow it.
            logger.exception("failed to decode %s[%d] offset %d", self.topic, message.partition, message.offset)
            return self.build_rejection(message, "internal", INTERNAL_REASON)
        origin = Origin(envelope.request_id, message.timestamp, message.position, is_recovery)
        # The supervisor restarts a worker that reports no progress, and a long command would then never finish.
        return Request(command, origin, lambda task, total: lambda count: self.record_progress())

    def answer_requests(self, items: Sequence[Request[Any] | Result]) -> list[Result | None]:
        results = iter(self.service.answer_requests([item for item in items if isinstance(item, Request)]))
        return [next(results) if isinstance(item, Request) else item for item in items]

    def build_rejection(self, message: Incoming, code: str, reason: str) -> Result:
        command_type: type[Command[Any]] = get_command_type(self.queue, {})
        with suppress(RequestError):
            command_type = get_command_type(self.queue, message.headers)
        key = validate_name_or_none(message.key, MAX_RECORDING_NAME_CHARACTERS)
        return command_type.build_rejection(code, reason, key)

    def build_replies(self, result: Result | None, message: Incoming | None) -> list[Outgoing]:
        """`message` is the request that caused `result`, if any did."""
        if result is None:
            return []
        envelope = message.build_reply_envelope(self.topic) if message else Envelope()
        envelope = replace(envelope, is_replay=self.is_replay)
        result = envelope.fill_result(result, self.collection_name, self.collection.settings)
        trace_headers = self.observer.record_span(message, envelope, result) if message else {}
        reply_headers = message.reply_headers if message and not self.is_replay else {}
        headers = envelope.headers | trace_headers | reply_headers
        replies = encode_replies(self.topics, self.queue, result, envelope.key, headers)
        if message and replies[0].outcome in REJECTION_OUTCOMES:
            # The reason, the key and the request id can hold a name. The position finds them in Kafka.
            logger.info("rejected %s[%d] offset %d: %s", self.topic, message.partition, message.offset, result.code)
        return replies

    def _load_collection(self) -> None:
        self.collection.refresh()
        self.collection.model.extractor.warm_up()
        # The periodic tasks report damage. The worker must start, since a delete may be what removes the entry.
        with suppress(DamagedStoreError):
            self._sync_indexes()

    def _sync_indexes(self) -> None:
        """Follow the store even with no requests, so that a delete soon reaches this worker's memory."""
        context = self.context
        self.collection.refresh()
        if self.collection.exists:
            index = None if self._scatter_client else self.get_resident_index()
            context.sync_loaded_indexes(*filter(None, [index]))
            if self.queue == "audio":
                context.name_index.sync()
            if self.role == "shard":
                context.archive_indexes.load_indexes()
        checked_count, found_count = context.replicas.recall_sampler.advance_check()
        self.metrics.recall_checked.inc(checked_count)
        self.metrics.recall_found.inc(found_count)
        self.metrics.gallery_speakers.set(self.collection.store.count_entries())
