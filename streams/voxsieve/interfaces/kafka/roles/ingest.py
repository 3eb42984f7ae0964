"""Applies `voxsieve.audio` to the store, and applies it again wherever the store has lost it."""

import asyncio
from typing import Any

from aiokafka import ConsumerRecord

from voxsieve.interfaces.kafka.codec import encode_headers
from voxsieve.interfaces.kafka.messages import Incoming, Outgoing
from voxsieve.interfaces.kafka.replies import FORWARDED_HEADERS
from voxsieve.interfaces.kafka.roles.writer import WriteWorker
from voxsieve.schema.archive import Find
from voxsieve.schema.base import Result
from voxsieve.schema.errors import StoreUnavailableError
from voxsieve.schema.names import IndexName
from voxsieve.schema.speakers import EnrollAppearance, Event
from voxsieve.schema.voice_ids import NameVoice
from voxsieve.service.handlers.erasure import erase_expired
from voxsieve.service.ledger import Ledger
from voxsieve.service.recovery import is_served, must_wait_for_replay
from voxsieve.service.registry import is_applied
from voxsieve.service.requests import Request

_ARCHIVE_POLL_SECONDS = 0.25


class IngestWorker(WriteWorker):
    @property
    def ledger(self) -> Ledger:
        return self.context.speaker_ledger

    def get_resident_index(self) -> IndexName | None:
        return "auto" if self.config.check_lookalikes else None

    async def apply_messages(self, messages: list[Incoming]) -> None:
        await self._answer_writes(messages, is_recovery=False)

    async def replay_records(self, records: list[ConsumerRecord]) -> int:
        batches = self.assembler.join_batches(map(Incoming.from_record, records))
        return sum([await self._answer_writes(messages, is_recovery=True) async for messages in batches])

    async def run_leader_tasks(self) -> None:
        events = await self.run_blocking(erase_expired, self.context)
        await self.publish_receipts([reply for event in events for reply in self.build_replies(event, None)])

    async def _answer_writes(self, messages: list[Incoming], *, is_recovery: bool) -> int:
        """Return how many were answered. In recovery, those are only the ones that the store lacked."""
        pairs = [(message, self.decode_request(message, is_recovery=is_recovery)) for message in messages]
        pairs = [(message, item) for message, item in pairs if isinstance(item, Request) or not is_recovery]
        from_archive: list[Request[Any]] = [
            item
            for _, item in pairs
            if isinstance(item, Request) and isinstance(item.command, EnrollAppearance | NameVoice)
        ]
        if from_archive:
            await self._wait_for_archive(from_archive)
        with self.observer.time_stage("apply"):
            results = await self.run_blocking(self.answer_requests, [item for _, item in pairs])
        answered = [
            (message, result)
            for (message, item), result in zip(pairs, results, strict=True)
            if result and not (isinstance(item, Request) and self.is_already_settled(item, result))
        ]
        await self.publish_receipts([reply for pair in answered for reply in self._build_all_replies(*pair)])
        return len(answered)

    async def _wait_for_archive(self, requests: list[Request[Any]]) -> None:
        while await self.run_blocking(self._must_wait_for_archive, requests):
            if self.subscription.is_stopping:
                raise StoreUnavailableError("archive workers have not yet replayed their topic")
            await asyncio.sleep(_ARCHIVE_POLL_SECONDS)

    def _must_wait_for_archive(self, requests: list[Request[Any]]) -> bool:
        """The voices that they enrol may be among those that the store has lost."""
        store, pending = self.collection.store, [item for item in requests if not is_applied(self.context, item)]
        may_lack_voices = any(item.origin.is_recovery or is_served(store, ["archive"]) for item in pending)
        return may_lack_voices and must_wait_for_replay(store, "archive")

    def _build_all_replies(self, message: Incoming, result: Result) -> list[Outgoing]:
        replies = self.build_replies(result, message)
        if isinstance(result, Event) and result.watchlist and result.type != "unwatched":
            # A search worker then publishes where the watchlist's new member has appeared before.
            command = Find(speaker=result.speaker, watchlist=result.watchlist)
            # Without the `meta-*` headers, which a find takes for filters.
            returned = [header for header in replies[0].headers if header[0] in FORWARDED_HEADERS]
            replies.append(Outgoing(self.topics.search, None, b"", encode_headers(command) + returned))
        return replies
