"""The live role's results until they are published. It drops an alert that another worker has published."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

from voxsieve.interfaces.kafka.messages import Incoming, Outgoing
from voxsieve.interfaces.kafka.workers.published_results import PublishedResults
from voxsieve.interfaces.kafka.workers.worker import Worker
from voxsieve.schema.base import Result
from voxsieve.schema.search import CallResult
from voxsieve.service.requests import Position


class _QueuedResult(NamedTuple):
    result: Result | None
    target: Incoming  # The message that it answers.
    first_position: Position  # Of its call.


class CallOutbox:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._items = worker, list[_QueuedResult]()
        markers = b'"stage":"alert"', b'"stage":"final"'
        self._published = PublishedResults(worker, worker.topics.matches, [CallResult], markers)

    def add_results(self, results: Sequence[Result | None], target: Incoming, first_position: Position) -> None:
        self._items += [_QueuedResult(result, target, first_position) for result in results]

    async def publish_results(self) -> None:
        replies = [reply for item in self._items for reply in await self._build_replies(item)]
        if any(_is_alert(item.result) for item in self._items):
            self._worker.require_membership()
        await self._worker.publish_replies(replies)
        self._items = []

    async def _build_replies(self, item: _QueuedResult) -> list[Outgoing]:
        """The client's copy is always sent, since a crash may have separated it from the public one."""
        replies = self._worker.build_replies(item.result, item.target)
        return replies[1:] if await self._is_published_alert(item) else replies

    async def _is_published_alert(self, item: _QueuedResult) -> bool:
        if not _is_alert(alert := item.result):
            return False
        final_offset = math.inf
        for result in await self._published.list_results(item.target, item.first_position):
            if result.origin and (result.call, result.watchlist) == (alert.call, alert.watchlist):
                if result.origin.offset > final_offset:  # It belongs to a later call with this name.
                    return False
                if result.stage == "final":
                    final_offset = result.origin.offset
                elif result.matches[0].speaker == alert.matches[0].speaker:
                    return True
        return False


def _is_alert(result: Result | None) -> TypeGuard[CallResult]:
    return isinstance(result, CallResult) and result.stage == "alert"
