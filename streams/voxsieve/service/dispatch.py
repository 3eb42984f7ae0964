"""The `Service` that runs commands in this process. A worker has one too, behind its Kafka consumer."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from threading import RLock
from typing import Any, cast

from msgspec.structs import replace

from voxsieve.schema.base import WRITE_QUEUES, Command, Result
from voxsieve.schema.errors import (
    INTERNAL_REASON,
    DamagedStoreError,
    ModelMismatchError,
    RequestError,
    SourceUnavailableError,
    StoreError,
    StoreUnavailableError,
)
from voxsieve.schema.search import CallResult, Listen
from voxsieve.schema.speakers import EnrollVector, Event
from voxsieve.service.context import Context
from voxsieve.service.handlers.calls import follow_call
from voxsieve.service.handlers.enrollment import insert_vectors
from voxsieve.service.handlers.erasure import erase_expired_if_writable
from voxsieve.service.path_requests import open_request_audio, reads_path
from voxsieve.service.protocol import Service
from voxsieve.service.registry import HANDLERS, is_applied, run_once
from voxsieve.service.requests import IN_PROCESS, Request
from voxsieve.state.collection import Collection
from voxsieve.state.replicas import ShardUnavailableError
from voxsieve.state.stores.base import FORMAT
from voxsieve_engine.audio.decode import Audio
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.errors import VoxsieveError
from voxsieve_engine.common.progress import Progress, ignore_progress
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.models.model import Model
from voxsieve_engine.scoring.scorer import Scorer

logger = logging.getLogger(__name__)


class LocalService(Service):
    """Threads may share one. Each holds its lock for one batch at a time."""

    def __init__(self, context: Context) -> None:
        self.context, self._lock = context, RLock()

    def run_batch[R: Result](self, commands: Sequence[Command[R]], progress: Progress = ignore_progress) -> Iterator[R]:
        return cast(Iterator[R], self._run_requests([Request(command, IN_PROCESS, progress) for command in commands]))

    def answer_requests(self, requests: Sequence[Request[Any]]) -> list[Result | None]:
        """For a worker: turn each error into its request's rejection, unless a retry or a restart may resolve it."""
        results: list[Result | None] = []
        batch_size = len(requests)
        while pending := requests[len(results) :][:batch_size]:
            try:
                for result in self._run_requests(pending):
                    results.append(result)
            except Exception as error:
                if isinstance(error, StoreError) and not isinstance(error, DamagedStoreError):
                    raise
                if len(pending) == 1:
                    results.append(self._reject_request(pending[0], error))
                batch_size = 1
        return results

    def insert_vectors(
        self, template: EnrollVector, speakers: Sequence[str], voiceprints: Voiceprints
    ) -> dict[int, Event]:
        with self.lock_and_refresh():
            self._prepare_collection(template)
            return insert_vectors(self.context, template, speakers, voiceprints)

    def open_stream(self, command: Listen, samples: Iterable[Array], audio: Audio | None) -> Iterator[CallResult]:
        return follow_call(self.context, self.lock_and_refresh, command, samples, audio)

    def get_model(self) -> tuple[Model, Scorer]:
        while True:
            with self.lock_and_refresh() as collection:
                fingerprint = collection.settings.model
                try:
                    return collection.model, collection.scorer
                except ModelMismatchError:
                    if not collection.has_switched_from(fingerprint):
                        raise

    def close(self) -> None:
        self.context.close()

    @contextmanager
    def lock_and_refresh(self) -> Iterator[Collection]:
        with self._lock:
            self.context.collection.refresh()
            yield self.context.collection

    def _run_requests(self, requests: Sequence[Request[Any]]) -> Iterator[Result | None]:
        groups = itertools.groupby(requests, lambda request: (type(request.command), reads_path(request.command)))
        for (_, has_path), group in groups:
            yield from map(self._run_path_request, group) if has_path else self._run_group(list(group))

    def _run_path_request(self, request: Request[Any]) -> Result | None:
        """A replay downloads nothing, and no download holds the lock."""
        with ExitStack() as resources:
            with self.lock_and_refresh():
                is_replay = is_applied(self.context, request)
            try:
                if not is_replay:
                    request = resources.enter_context(open_request_audio(self.context, request))
            except (RequestError, SourceUnavailableError) as error:
                with self.lock_and_refresh():
                    return self._reject_request(request, error)
            (result,) = self._run_group([request])
            return result

    def _run_group(self, pending: list[Request[Any]]) -> Iterator[Result | None]:
        """`pending` have one command type."""
        handler, uses_collection = HANDLERS[type(pending[0].command)]
        if not uses_collection:
            yield from itertools.chain.from_iterable(handler(self.context, pending))
            return
        while pending:
            done_count = 0
            for batch in self._run_handler(pending):
                done_count += len(batch)
                yield from batch
            pending = pending[done_count:]

    def _run_handler(self, requests: list[Request[Any]]) -> Iterator[Sequence[Result | None]]:
        """Stop early if a migration switches the model, so that the caller runs the remaining requests again."""
        context, command = self.context, requests[0].command
        batches, remaining_count, fingerprint = HANDLERS[type(command)].handler(context, requests), len(requests), ""
        must_confirm = command.route.is_removal and not context.worker
        while remaining_count:
            with self.lock_and_refresh() as collection:
                if fingerprint not in ("", collection.settings.model):
                    return
                try:
                    if not fingerprint:
                        fingerprint = collection.settings.model
                        self._prepare_collection(command)
                    batch = self._run_durably(batches) if must_confirm else next(batches)
                except ModelMismatchError:
                    if collection.has_switched_from(fingerprint):
                        return
                    raise
            remaining_count -= len(batch)
            yield batch

    def _run_durably(self, batches: Iterator[Sequence[Result | None]]) -> Sequence[Result | None]:
        """No topic holds these requests, so nothing would replay them after a rollback."""
        self.context.erasure_journal.begin_erasures()
        batch = next(batches)
        if notice := self.context.erasure_journal.confirm_erasures():
            for result in cast(Sequence[Any], batch):
                if result and not result.code:
                    result.notices = [*(result.notices or []), notice]
        return batch

    def _prepare_collection(self, command: Command[Any]) -> None:
        context = self.context
        if context.collection.settings.format < FORMAT:
            # Earlier releases would drop the newer data from what they rewrite. A read-only store gets none.
            with suppress(StoreUnavailableError):
                context.collection.update(lambda settings: replace(settings, format=FORMAT))
        if not context.worker:
            if not context.has_workers:
                erase_expired_if_writable(context)
        elif command.route.queue not in WRITE_QUEUES:
            context.check_collection_not_lost()
        elif not context.collection.exists:
            context.collection.create()

    def _reject_request(self, request: Request[Any], error: Exception) -> Result | None:
        command, position = request.command, request.origin.position
        if request.origin.is_recovery and isinstance(error, ShardUnavailableError):
            # The write was acknowledged, so nobody would send it again.
            raise StoreUnavailableError("its recovery needs a shard that does not answer") from None
        if isinstance(error, VoxsieveError):
            rejection = command.build_rejection(error.code, str(error), command.key)
        else:
            logger.error("%s failed at %s", type(command).__name__, position, exc_info=error)
            rejection = command.build_rejection("internal", INTERNAL_REASON, command.key)
        # With its watermark advanced, recovery does not run the request again.
        try:
            return run_once(self.context, request, lambda: rejection)
        except DamagedStoreError as damage:
            if not damage.keys:
                raise
            # The request's own entry is unreadable. Waiting would also block the delete that discards it.
            return None if request.origin.is_recovery else rejection
