"""Scores the calls on `voxsieve.live`. A call outlives its worker: the next one replays it from Kafka."""

import heapq
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from aiokafka.errors import KafkaError

from voxsieve.interfaces.kafka.messages import Incoming
from voxsieve.interfaces.kafka.roles.call_checkpoints import CallCheckpoints
from voxsieve.interfaces.kafka.roles.call_outbox import CallOutbox
from voxsieve.interfaces.kafka.roles.call_state import CallStream, PartitionCallState, add_call_id, get_call_name
from voxsieve.interfaces.kafka.workers.host import WorkerHost
from voxsieve.interfaces.kafka.workers.worker import Worker
from voxsieve.schema.base import Result
from voxsieve.schema.search import CallResult
from voxsieve.service.calls.chunks import try_score_calls
from voxsieve.service.handlers.calls import enroll_caller
from voxsieve.service.matching.calls import Call
from voxsieve.service.requests import Origin, decode_watermark

_Results = list[CallResult]


class LiveWorker(Worker):
    batch_messages = 256
    batch_calls = 16  # Besides those that have ended. A batch's first result waits for its last.

    def __init__(self, host: WorkerHost, collection_name: str) -> None:
        super().__init__(host, collection_name)
        self._states: dict[int, PartitionCallState] = {}
        self._fingerprint = ""  # Of the model that the calls' statistics belong to.
        self._outbox = CallOutbox(self)

    @cached_property
    def _checkpoints(self) -> CallCheckpoints:
        return CallCheckpoints(self.collection.store)

    async def handle_rebalance(self) -> None:
        for partition, state in list(self._states.items()):
            if (
                partition not in self.partitions
                or await self.run_blocking(self._checkpoints.read_checkpoint, partition) != state.stored_checkpoint
            ):
                del self._states[partition]
        await super().handle_rebalance()

    async def handle_messages(self, messages: list[Incoming]) -> None:
        self._discard_outdated_calls()
        for partition, offset in {message.partition: message.offset for message in reversed(messages)}.items():
            await self._restore_partition(partition, offset)
        await self.run_blocking(self._consume_messages, messages)
        await self._publish_results(len(messages))

    async def reject_message(self, message: Incoming, code: str, reason: str) -> None:
        name, target = get_call_name(message), add_call_id(message)
        if state := self._states.get(message.partition):
            target = state.streams[name].reply_target if name in state.streams else target
            state.close_call(name)
        await self.publish_replies(self.build_replies(self.build_rejection(message, code, reason), target))

    async def run_periodic_tasks(self) -> None:
        await super().run_periodic_tasks()
        self._discard_outdated_calls()
        # A call whose worker died may get no further chunk, and still needs its final result.
        for partition in self.partitions - self._states.keys():
            await self._restore_partition(partition, await self.subscription.get_next_offset(partition))
        if not self.is_broker_unavailable:
            with suppress(KafkaError):  # No call times out while its chunks cannot arrive.
                await self._advance_consumed_times()
        await self.run_blocking(self._checkpoints.mark_outdated, self._states)
        await self._publish_results()
        self.metrics.live_calls.set(len(self._list_streams()))

    async def _advance_consumed_times(self) -> None:
        """Only for the partitions where a call seems to have timed out, since each costs requests to Kafka."""
        for partition, state in list(self._states.items()):
            now, topic_partition = time.monotonic(), self.get_topic_partition(partition)
            if not any(stream.is_finished(self.config.quiet_seconds, now) for stream in state.streams.values()):
                continue
            if not state.pending_end:
                state.pending_end = now, (await self.reader.get_end_offsets([topic_partition]))[topic_partition]
            end_time, end_offset = state.pending_end
            next_offset = decode_watermark(state.watermark)[0] + 1
            if not await self.reader.read_first_record(topic_partition, next_offset, end_offset):
                state.consumed_time, state.pending_end = end_time, None

    def _discard_outdated_calls(self) -> None:
        """After a migration, the calls in progress are replayed from Kafka with the new model, as after a crash."""
        if self._fingerprint != self.collection.settings.model:
            self._fingerprint, self._states = self.collection.settings.model, {}

    async def _restore_partition(self, partition: int, stop: int) -> None:
        topic_partition = self.get_topic_partition(partition)
        if not (state := self._states.get(partition)):
            checkpoint = await self.run_blocking(self._checkpoints.read_checkpoint, partition)
            state = PartitionCallState(self.context.searcher, checkpoint)
            self.record_interruption()
            if calls := state.restored.calls:
                await self.run_blocking(self.collection.refresh)
                await self.run_blocking(lambda: self.recovery_barrier.confirm_reads())
                first, last = min(offset for offset, _ in calls.values()), decode_watermark(state.watermark)[0]
                async for records in self.reader.read_batches(topic_partition, first, last + 1, self.batch_messages):
                    await self.run_blocking(state.replay_messages, list(map(Incoming.from_record, records)))
                    self.record_progress()
            # Without a checkpoint in it, a copy of the store from before the first call would lose that call's start.
            state.is_dirty |= not (state.stored_checkpoint or stop)
            self._states[partition] = state
        if (state.watermark or state.stored_checkpoint) and (start := decode_watermark(state.watermark)[0] + 1) < stop:
            async for records in self.reader.read_batches(topic_partition, start, stop, self.batch_messages):
                await self.run_blocking(self._consume_messages, list(map(Incoming.from_record, records)))
                self.record_progress()

    def _consume_messages(self, messages: list[Incoming]) -> None:
        self.collection.refresh()
        self.context.check_collection_not_lost()
        self.collection.require_model(self._fingerprint)
        if any(get_call_name(message) not in self._states[message.partition].streams for message in messages):
            self.recovery_barrier.confirm_reads()  # An older copy of the store may lack a new call's watchlist.
        for message in messages:
            self._states[message.partition].consume_message(message)
        with self.observer.time_stage("extract"):
            self.metrics.audio_seconds.inc(sum(state.decode_streams() for state in self._states.values()))

    async def _publish_results(self, consumed_count: int = 0) -> None:
        """New chunks come before further batches, so an overloaded worker scores less often instead of lagging.

        `consumed_count` of the queued messages are not new.
        """
        await self._publish_batch()
        while self.subscription.queued_count <= consumed_count and any(
            stream.call.is_due for _, stream in self._list_streams()
        ):
            await self._publish_batch()

    async def _publish_batch(self) -> None:
        """Publish before the checkpoint, so that a crash between the two loses no result."""
        if any(stream.call.is_due or self._is_finished(state, stream) for state, stream in self._list_streams()):
            await self.run_blocking(self._score_streams)
        for state in self._states.values():
            for rejection, target in state.rejections:
                self._outbox.add_results([rejection], target, target.position)
            state.rejections = []
        await self._outbox.publish_results()
        if any(state.is_dirty for state in self._states.values()):
            await self.run_blocking(self._checkpoints.save_dirty, self._states)

    def _score_streams(self) -> None:
        self.recovery_barrier.confirm_reads()  # Before scoring, which records its alerts.
        with self.observer.time_stage("search"):
            finished = [pair for pair in self._list_streams() if self._is_finished(*pair)]
            for state, stream in finished:
                with state.reject_call_on_error(stream.call.command.call):
                    stream.flush_audio()
            for state, stream, results in self._score_due_streams({stream.call for _, stream in finished}):
                with state.reject_call_on_error(name := stream.call.command.call):
                    self._finish_call(stream, results)
                    state.close_call(name)

    def _score_due_streams(self, final_calls: set[Call]) -> list[tuple[PartitionCallState, CallStream, _Results]]:
        """Queue all results but the final ones, which are returned.

        Scoring records the alerts, so they must be queued even if an enrolment then has to wait for the store.
        """
        due_calls = {stream.call for _, stream in self._list_streams() if stream.call.is_due} - final_calls
        calls = final_calls.union(heapq.nlargest(self.batch_calls, due_calls, lambda call: call.overdue_seconds))
        streams = [pair for pair in self._list_streams() if pair[1].call in calls]
        scored = try_score_calls(self.context.searcher, [stream.call for _, stream in streams], final_calls)
        finished = []
        for (state, stream), results in zip(streams, scored, strict=True):
            with state.reject_call_on_error(stream.call.command.call):
                if isinstance(results, Exception):
                    raise results
                self._queue_results(stream, [result for result in results if result.stage != "final"])
                state.is_dirty |= any(result.stage == "alert" for result in results)
                if stream.call in final_calls:
                    finished.append((state, stream, [result for result in results if result.stage == "final"]))
        return finished

    def _finish_call(self, stream: CallStream, results: _Results) -> None:
        command = stream.call.command
        if stream.may_be_duplicate and results[-1].outcome == "insufficient_speech":
            return
        # The id comes from the content, so it is the same for a replay and for chunks that a producer sends again.
        digest = stream.call.spool.digest if stream.call.spool else 0
        origin = Origin(f"{command.call} {digest}", self._get_start_timestamp(stream))
        results[-1].enrolment = event = enroll_caller(self.context, stream.call, origin)
        self._queue_results(stream, [event, *results])

    def _get_start_timestamp(self, stream: CallStream) -> int:
        """Chunks that a producer sends again form a later stream, which must still lose to an erasure in between."""
        command, timestamp = stream.call.command, stream.first_position.timestamp
        if not command.enroll:
            return timestamp
        key = self.collection.hash_speaker_name(f"{command.enroll}\0{command.call}")
        return self.context.speaker_ledger.record_first_timestamp(key, timestamp)

    def _list_streams(self) -> list[tuple[PartitionCallState, CallStream]]:
        return [(state, stream) for state in self._states.values() for stream in state.streams.values()]

    def _is_finished(self, state: PartitionCallState, stream: CallStream) -> bool:
        return stream.is_finished(self.config.quiet_seconds, state.consumed_time)

    def _queue_results(self, stream: CallStream, results: Sequence[Result | None]) -> None:
        self._outbox.add_results(results, stream.reply_target, stream.first_position)
