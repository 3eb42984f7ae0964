"""Applies `voxsieve.archive`. Long recordings have a separate topic, and its worker has the lowest CPU priority."""

from contextlib import suppress
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import IO, Any

import msgspec
from aiokafka import ConsumerRecord

from voxsieve.interfaces.kafka.codec import REPLY_ADDRESS
from voxsieve.interfaces.kafka.messages import Incoming
from voxsieve.interfaces.kafka.roles.writer import WriteWorker
from voxsieve.interfaces.kafka.workers.host import WorkerHost
from voxsieve.interfaces.kafka.workers.published_results import PublishedResults
from voxsieve.schema.archive import Diarize, Ingest, RecordingEvent
from voxsieve.schema.base import Result
from voxsieve.schema.errors import RequestError
from voxsieve.schema.names import IndexName
from voxsieve.schema.search import SearchResult
from voxsieve.schema.voice_ids import MergeVoices, SplitVoice, VoiceEvent
from voxsieve.service.envelope import REQUEST_ID
from voxsieve.service.inputs.reordering import ReorderBuffer
from voxsieve.service.inputs.spool_files import open_spool_file
from voxsieve.service.ledger import Ledger
from voxsieve.service.registry import is_applied
from voxsieve.service.requests import Position, Request
from voxsieve.state.replicas import ShardUnavailableError
from voxsieve.state.stores.base import Change

MAX_UPLOAD_BYTES = 8 << 30
_UPLOAD_RECEIPT = "upload"  # Holds the offset of an upload's first chunk.
_REORDER_BYTES_PER_SECOND = 1 << 26
# The commands whose replay must give voice ids the meaning that their first answer did.
_RECEIPT_TYPES: dict[type, str] = {Ingest: "ingested", SplitVoice: "voice_split", MergeVoices: "voices_merged"}


class ArchiveWorker(WriteWorker):
    batch_messages = 1

    def __init__(self, host: WorkerHost, collection_name: str) -> None:
        super().__init__(host, collection_name)
        self._spool_directory = Path(host.assignment.state_prefix).parent
        markers = [f'"type":"{name}"'.encode() for name in _RECEIPT_TYPES.values()]
        self._published_receipts = PublishedResults[RecordingEvent | VoiceEvent](
            self, self.topics.events, [RecordingEvent, VoiceEvent], markers
        )
        self._published_alerts = PublishedResults(self, self.topics.matches, [SearchResult], [b'"appearance_id":'])

    def get_resident_index(self) -> IndexName | None:
        return None

    @property
    def ledger(self) -> Ledger:
        return self.context.archive_writer.recording_ledger

    async def apply_messages(self, messages: list[Incoming]) -> None:
        (message,) = messages
        result = await self._run_message(message, self.decode_request(message))
        if isinstance(result, RecordingEvent) and result.type == "ingested":
            # Screening has read the speakers. A retry finds the receipt, and screens again.
            await self.run_blocking(self.recovery_barrier.confirm_reads)
        await self._publish_result(message, result)

    async def replay_records(self, records: list[ConsumerRecord]) -> int:
        (message,) = map(Incoming.from_record, records)
        request = self.decode_request(message, is_recovery=True)
        if not isinstance(request, Request) or isinstance(request.command, Diarize):
            return 0
        if not (result := await self._run_message(message, request)) or self.is_already_settled(request, result):
            return 0
        if isinstance(result, RecordingEvent):
            result.screening = None  # It was published before, and the speakers may not be recovered yet.
        await self._publish_result(message, result)
        return 1

    async def run_leader_tasks(self) -> None:
        if await self.run_blocking(self.context.archive_writer.remove_abandoned_recordings):
            self.maintenance.request_scrub()
        await self.run_blocking(self._load_voice_ids)

    async def _run_message(self, message: Incoming, request: Request[Any] | Result) -> Result | None:
        if not _ends_request(message):
            return await self._run_command(message, request)
        if isinstance(request, Request) and (receipt_type := _RECEIPT_TYPES.get(type(request.command))):
            receipts = await self._published_receipts.list_results(message, message.position)
            receipt = next((item for item in receipts if item.type == receipt_type), None)
            request = replace(request, published_result=receipt)
        repaired = None
        # One node of a cluster may lose a command's steps while another keeps its receipt. Erasures have the journal.
        if (
            isinstance(request, Request)
            and not (request.command.route.is_erasure or isinstance(request.command, Diarize))
            and await self.run_blocking(self.ledger.is_partly_applied, message.position)
        ):
            origin = request.origin.for_step()._replace(is_recovery=True)
            repaired = await self._run_command(message, replace(request, origin=origin))
        result = await self._run_command(message, request)
        await self.run_blocking(self.ledger.advance_all_watermarks, message.position)
        return result or (repaired if isinstance(repaired, RecordingEvent) and repaired.type == "ingested" else None)

    async def _run_command(self, message: Incoming, request: Request[Any] | Result) -> Result | None:
        try:
            if isinstance(request, Request) and _is_upload(request.command) and message.sequence is not None:
                return await self._receive_chunk(message, request)
            return await self._run_request(request)
        except RequestError as error:
            return self.build_rejection(message, error.code, str(error))

    async def _publish_result(self, message: Incoming, result: Result | None) -> None:
        # The receipt comes last, so that whoever has it can already read the merges and the matches.
        results = [*await self._list_announcements(message, result), result]
        await self.publish_receipts([reply for item in results for reply in self.build_replies(item, message)])

    async def _list_announcements(self, message: Incoming, result: Result | None) -> list[Result]:
        """The parts of an ingestion's result that are also published alone. So is a screening that failed."""
        if not isinstance(result, RecordingEvent):
            return []
        searches = [item for item in result.screening or [] if item.outcome in ("match", "rejected")]
        if searches:
            identify = attrgetter("appearance_id", "watchlist", "outcome")
            published = set(map(identify, await self._list_published_alerts(message, int(result.id or "", 16))))
            if searches := [item for item in searches if identify(item) not in published]:
                self.require_membership()
        return [msgspec.structs.replace(item) for item in (*(result.merges or []), *searches)]

    async def _list_published_alerts(self, message: Incoming, recording_key: int) -> list[SearchResult]:
        """Also those for an earlier message with this request id, if that one stored the recording."""
        recording = (await self.run_blocking(self.context.archive.read_recordings, [recording_key])).get(recording_key)
        timestamp = min(
            message.timestamp, recording.stamp.timestamp if recording and recording.stamp else message.timestamp
        )
        first = Position(message.partition, 0, timestamp)
        return await self._published_alerts.list_results(message, first, is_repeat=timestamp < message.timestamp)

    def _load_voice_ids(self) -> None:
        """This also assigns the ids that an earlier format lacks, so that no request waits for that."""
        if self.context.archive.voices.count_entries():
            with suppress(ShardUnavailableError):  # The next call continues.
                self.context.voice_ids.load_index(lambda task, total: lambda count: self.record_progress())

    async def _run_request(self, request: Request[Any] | Result) -> Result | None:
        return (await self.run_blocking(self.answer_requests, [request]))[0]

    async def _receive_chunk(self, message: Incoming, request: Request[Any]) -> Result | None:
        store = self.context.archive.recordings
        # Simultaneous uploads with one request id differ in their `reply-address`, which only the last chunk must have.
        name = f"{message.key!a} {message.headers.get(REQUEST_ID)!a}"
        keys = [self.collection.hash_speaker_name(name + end) for end in (message.headers.get(REPLY_ADDRESS, ""), "")]
        if message.sequence == 0:
            change = Change(keys[0], None, receipts={_UPLOAD_RECEIPT: b"%d" % message.offset})
            await self.run_blocking(store.write_changes, [change])
        if not message.is_end:
            return None
        if await self.run_blocking(is_applied, self.context, request):
            return await self._run_request(request)
        first_offsets = await self.run_blocking(store.read_receipts, [(key, _UPLOAD_RECEIPT) for key in keys])
        with open_spool_file(self._spool_directory) as (file, path):
            with self.observer.time_stage("fetch"):
                await self._assemble_upload(message, int(first_offsets[0] or first_offsets[1] or 0), file)
            audio = replace(request.command.audio, data=path)
            return await self._run_request(
                replace(request, command=msgspec.structs.replace(request.command, audio=audio))
            )

    async def _assemble_upload(self, last: Incoming, first_offset: int, file: IO[bytes]) -> None:
        """Read an upload's chunks back from Kafka, so that one interrupted by a crash needs no other state."""
        buffer, sequences = ReorderBuffer(_REORDER_BYTES_PER_SECOND), set()
        partition = self.get_topic_partition(last.partition)
        async for records in self.reader.read_batches(partition, first_offset, last.offset + 1, 8):
            for chunk in map(Incoming.from_record, records):
                if _is_same_upload(chunk, last) and chunk.sequence is not None and file.tell() <= MAX_UPLOAD_BYTES:
                    sequences.add(chunk.sequence)
                    file.writelines(filter(None, buffer.add_chunk(chunk.sequence, chunk.value)))
            self.record_progress()
        file.flush()
        if file.tell() > MAX_UPLOAD_BYTES:
            raise RequestError(f"the recording is over {MAX_UPLOAD_BYTES >> 30} GB; send its path instead")
        if buffer.missing_count or len(sequences) != (last.sequence or 0) + 1:
            raise RequestError("some of the recording's chunks are missing; they are counted from 0")


def _ends_request(message: Incoming) -> bool:
    with suppress(RequestError):  # A bad header is rejected when the command runs.
        return message.sequence is None or message.is_end
    return True


def _is_same_upload(chunk: Incoming, last: Incoming) -> bool:
    is_same_request = chunk.key == last.key and chunk.headers.get(REQUEST_ID) == last.headers.get(REQUEST_ID)
    return is_same_request and chunk.headers.get(REPLY_ADDRESS) in (None, last.headers.get(REPLY_ADDRESS))


def _is_upload(command: object) -> bool:
    return isinstance(command, Diarize | Ingest) and command.path is None
