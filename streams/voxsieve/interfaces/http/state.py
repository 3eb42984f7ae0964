"""What a server's endpoints share. A handler finds it at `request.app.state.server`."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_data_path

from voxsieve.config import get_secret
from voxsieve.interfaces.http.alerts.hub import EventHub
from voxsieve.interfaces.http.alerts.webhooks import WebhookSender, load_signers
from voxsieve.interfaces.http.auth import Authenticator
from voxsieve.interfaces.http.backends import Backend
from voxsieve.interfaces.http.calls.board import CallBoard
from voxsieve.interfaces.http.calls.manager import CallManager
from voxsieve.interfaces.http.jobs.runner import JobRunner
from voxsieve.interfaces.http.journals import JournalDirectory
from voxsieve.interfaces.http.recovery import RecoveryGate
from voxsieve.interfaces.http.settings import WebSettings
from voxsieve.interfaces.http.spool import Spool
from voxsieve.schema.review import HitOutcome
from voxsieve.service.review.alert_feed import AlertFeed
from voxsieve.service.web.audited_access import AuditedAccessControl
from voxsieve.service.web.call_registrations import CallRegistrations
from voxsieve.service.web.jobs import JobStore
from voxsieve.state.web_store import open_web_store
from voxsieve_engine.common.errors import VoxsieveError

if TYPE_CHECKING:
    from voxsieve.interfaces.kafka.client.session import Session

_KAFKA_TIMEOUT_SECONDS = 60
_MAINTENANCE_SECONDS = 10.0
_ALERT_EXPIRY_SECONDS = 3600

logger = logging.getLogger(__name__)


class ServerState:
    def __init__(self, settings: WebSettings, url: str) -> None:
        self.settings, self.url = settings, url
        self.store = open_web_store(settings.store)
        self.access, self.jobs = AuditedAccessControl(self.store, settings.store), JobStore(self.store)
        self.recovery_gate = RecoveryGate(settings)
        self.authenticator = Authenticator(self.access, settings.collections, self.recovery_gate)
        self.spool = Spool(_get_spool_directory(settings, self.store.location))
        self.backends: dict[str, Backend] = {}  # By collection.
        self.job_runner = JobRunner(self.jobs, self.spool, self.backends, settings)
        self.hub, self.registrations = EventHub(self.recovery_gate), CallRegistrations(self.store)
        self.board = CallBoard(self.hub.publish_call)
        self.calls = CallManager(self.backends, self.board)
        self.twilio_token = get_secret("TWILIO_AUTH_TOKEN")
        self._webhook_signers = load_signers() if settings.webhooks else []
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def open_backends(self) -> AsyncIterator[None]:
        """Also run the background tasks."""
        async with AsyncExitStack() as resources:
            resources.callback(self.store.close)
            for name in self.settings.collections:
                session = await _open_session(self.settings.kafka, name, resources) if self.settings.kafka else None
                journals = JournalDirectory(self.spool.directory / "hits" / name)
                journal = resources.enter_context(journals.create_journal())
                self.backends[name] = backend = Backend(self.settings, name, session, journal, self.recovery_gate)
                resources.callback(backend.close)
                await backend.prepare_collection()
                await asyncio.to_thread(journals.recover_journals, backend.recorder)
                self.start_task(backend.run_maintenance, _MAINTENANCE_SECONDS)
            resources.push_async_callback(self._cancel_tasks)
            for backend in self.backends.values():
                await self._start_alerts(backend)
            self.start_task(self.calls.enforce_limits, 1)
            self.start_task(self.calls.end_revoked_calls, 1)
            self.start_task(self.board.remove_stale_calls, _MAINTENANCE_SECONDS)
            self.start_task(partial(asyncio.to_thread, self.registrations.delete_expired), _MAINTENANCE_SECONDS)
            self.start_task(self.job_runner.run_jobs, 1)
            self.start_task(self.job_runner.delete_unneeded_files, _MAINTENANCE_SECONDS)
            self.start_task(self.job_runner.fail_orphaned_jobs, _MAINTENANCE_SECONDS)
            yield

    def start_task(self, action: Callable[[], Awaitable[object]], interval: float) -> None:
        """Until the server stops, call `action` again `interval` seconds after it returns or fails."""

        async def repeat_action() -> None:
            while True:
                try:
                    await action()
                except VoxsieveError as error:
                    logger.warning("a background task failed and will be retried: %s", error)
                except Exception:
                    logger.exception("a background task failed and will be retried")
                await asyncio.sleep(interval)

        self._tasks.add(asyncio.create_task(repeat_action()))

    async def _start_alerts(self, backend: Backend) -> None:
        name, settings = backend.collection, self.settings
        self.hub.feeds[name] = feed = AlertFeed(backend.recorder.context)
        await self.hub.poll_alerts(name)
        self.start_task(partial(self.hub.follow_alerts, name), 1)
        self.start_task(partial(asyncio.to_thread, feed.delete_expired), _ALERT_EXPIRY_SECONDS)
        outcomes: list[HitOutcome] = ["match", "possible"] if settings.webhook_possible else ["match"]
        for number, url in enumerate(dict.fromkeys(settings.webhooks), 1):
            sender = WebhookSender(self.hub, name, url, number, self._webhook_signers, outcomes)
            await asyncio.to_thread(sender.queue.create_if_absent)
            self.start_task(sender.deliver_alerts, 1)
        if backend.session:
            from voxsieve.interfaces.http.alerts.kafka_results import follow_results  # It loads Kafka's client.

            async def store_hits(session: Session = backend.session) -> None:
                await self.recovery_gate.wait_for_collection(name)  # A speaker whom the store lacks would get no hit.
                await follow_results(session, name, backend.recorder, self.board)

            self.start_task(store_hits, 1)

    async def _cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)


def _get_spool_directory(settings: WebSettings, store_description: str) -> Path:
    """A file that the store has no job for is deleted, so each store has its own directory."""
    if settings.spool_directory:
        return Path(settings.spool_directory)
    if "://" not in settings.store:
        return Path(settings.store).expanduser() / "web" / "spool"
    return user_data_path("voxsieve") / "spool" / hashlib.sha256(store_description.encode()).hexdigest()[:16]


async def _open_session(servers: str, collection: str, resources: AsyncExitStack) -> Session:
    from voxsieve.interfaces.kafka.client.session import Session  # An embedded server does not load Kafka's client.

    session = Session.from_settings(servers, collection, _KAFKA_TIMEOUT_SECONDS)
    session.sends_file_uris = False  # The files are in the spool.
    await session.open()
    resources.push_async_callback(session.close)
    return session
