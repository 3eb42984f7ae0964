"""Runs the jobs whose files are in this host's spool, oldest first. The files are the queue."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from http import HTTPStatus

from msgspec.structs import replace

from voxsieve.interfaces.http import metrics
from voxsieve.interfaces.http.backends import Backend, Submission
from voxsieve.interfaces.http.commands import build_command, convert_result
from voxsieve.interfaces.http.jobs.answers import Answer, JobAnswers
from voxsieve.interfaces.http.lanes import CommandInterrupt
from voxsieve.interfaces.http.operations import OPERATIONS_BY_NAME
from voxsieve.interfaces.http.problems import build_problem, convert_error
from voxsieve.interfaces.http.settings import WebSettings
from voxsieve.interfaces.http.spool import Spool, SpoolFile
from voxsieve.schema.errors import ServiceError, StoreUnavailableError
from voxsieve.schema.web import JobProgress
from voxsieve.service.envelope import Envelope
from voxsieve.service.web.job_results import has_erasure_since, redact_result
from voxsieve.service.web.jobs import HEARTBEAT_INTERVAL, JobRecord, JobStore
from voxsieve_engine.common.errors import VoxsieveError

BACKUP_SECONDS = 3600  # How long an export's file waits for its download.
_MAX_CRASH_COUNT = 3  # The first may be another request's fault, and the second an unrelated kill.
_KAFKA_CONCURRENCY = 4
_SCAN_SECONDS = 5.0
_PROGRESS_SECONDS = 0.5
_ORPHANED_REASON = "the store has lost the result of this job; send the request again, with the same Idempotency-Key"

logger = logging.getLogger(__name__)


class _ProgressTracker:
    """The command's thread writes `progress`, and the event loop writes `is_cancelled`."""

    progress: JobProgress | None = None
    is_cancelled = False

    def start_task(self, name: str, total: int | None) -> Callable[[int], object]:
        self.progress = progress = JobProgress(task=name, done=0, total=total)

        def add_steps(step_count: int) -> None:
            if self.is_cancelled:
                raise CommandInterrupt
            progress.done += int(step_count)

        return add_steps


class JobRunner:
    def __init__(self, jobs: JobStore, spool: Spool, backends: Mapping[str, Backend], settings: WebSettings) -> None:
        self._jobs, self._spool, self._backends, self._settings = jobs, spool, backends, settings
        self._slots = asyncio.Semaphore(_KAFKA_CONCURRENCY if settings.kafka else 1)
        self._has_new_job = asyncio.Event()
        self._run_id = ""  # Of the store, when its unfinished jobs were last compared with the spool.
        self.pending_count = 0
        self.answers = JobAnswers()
        self.finishing_ids: set[str] = set()  # The store may show these as finished before their answers are published.

    def notify_new_job(self) -> None:
        self.pending_count += 1
        self._has_new_job.set()

    async def run_jobs(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._has_new_job.clear()
                previous_count, files = self.pending_count, await asyncio.to_thread(self._spool.list_files)
                self.pending_count += len(files) - previous_count  # It keeps the changes during the listing.
                for file in files:
                    await self._slots.acquire()
                    tasks.create_task(self._process_file(file)).add_done_callback(lambda _: self._slots.release())
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._has_new_job.wait(), _SCAN_SECONDS)

    async def delete_unneeded_files(self) -> None:
        """`run_jobs` does this too, but may be busy with one job for an hour."""
        pending_count = 0
        for file in await asyncio.to_thread(self._spool.list_files):
            pending_count += await self.delete_if_unneeded(file) is not None
        metrics.PENDING_JOBS.set(pending_count)
        await asyncio.to_thread(self._jobs.delete_expired_jobs)

    async def fail_orphaned_jobs(self) -> None:
        """A rollback of the store can make a job unfinished again after its file has been deleted."""
        if (run_id := await asyncio.to_thread(self._jobs.get_run_id)) == self._run_id:
            return
        for record in await asyncio.to_thread(self._jobs.list_unfinished_jobs, self._spool.id):
            if record.collection in self._backends and not self._spool.get_file(record.file).path.exists():
                await self._finish_job(record, build_problem("service", _ORPHANED_REASON))
        self._run_id = run_id

    async def delete_outdated_backups(self) -> None:
        """Before an erasure is answered, since its receipt says that the files are clean."""
        for file in await asyncio.to_thread(lambda: [f for f in self._spool.list_files() if f.output_path.exists()]):
            await self.delete_if_unneeded(file)

    async def delete_if_unneeded(self, file: SpoolFile) -> JobRecord | None:
        """Return the file's job if it is unfinished."""
        if (record := await self._read_job(file)) and not record.is_finished:
            return record
        with file.try_lock() as is_locked:
            # Until its lock is released, an upload may still get a record.
            if is_locked and await self._read_job(file) == record and not await self._has_backup(file, record):
                await asyncio.to_thread(file.delete)
        return None

    async def _read_job(self, file: SpoolFile) -> JobRecord | None:
        record = await asyncio.to_thread(self._jobs.read_job, file.job_id)
        return record if record and record.file == file.path.name else None

    async def _has_backup(self, file: SpoolFile, record: JobRecord | None) -> bool:
        """A backup is dropped after any erasure, which it would otherwise outlive."""
        if not (record and record.state == "succeeded" and file.output_path.exists()):
            return False
        if time.time() - record.updated.timestamp() > BACKUP_SECONDS or record.collection not in self._backends:
            return False
        has_erasure = partial(has_erasure_since, timestamp=int(1000 * record.created.timestamp()))
        return not await self._backends[record.collection].run_function(has_erasure)

    async def _process_file(self, file: SpoolFile) -> None:
        try:
            with file.try_lock() as is_locked:
                record = await self._read_job(file) if is_locked else None
                # Another server that shares the spool may have the collection.
                if record and not record.is_finished and record.collection in self._backends:
                    await self._run_job(record.id, file)
            await self.delete_if_unneeded(file)
            self.pending_count -= not file.path.exists()
        except (VoxsieveError, OSError) as error:
            logger.warning("job %s will be retried: %s", file.job_id, error)

    async def _run_job(self, job_id: str, file: SpoolFile) -> None:
        record = await asyncio.to_thread(self._jobs.update_job, job_id, _start_job)
        if not record or record.is_finished:
            return
        tracker = _ProgressTracker()
        task = asyncio.create_task(self._run_command(record, file, tracker))
        try:
            await self._store_progress(record, tracker, task)
            await self._finish_job(record, await task)
        except (CommandInterrupt, asyncio.CancelledError, ServiceError, StoreUnavailableError) as error:
            tracker.is_cancelled = True
            task.cancel()
            await asyncio.to_thread(self._jobs.update_job, job_id, _requeue_job)
            if not isinstance(error, CommandInterrupt):
                raise

    async def _run_command(self, record: JobRecord, file: SpoolFile, tracker: _ProgressTracker) -> Answer:
        if record.crash_count >= _MAX_CRASH_COUNT:
            return build_problem("internal", f"the server stopped {record.crash_count} times while it ran this job")
        timestamp, envelope = int(1000 * record.created.timestamp()), Envelope(record.headers)
        submission = Submission(
            record.key_name, envelope, "jobs", record.id, record.receipt_id, timestamp, tracker.start_task
        )
        try:
            operation = OPERATIONS_BY_NAME[record.operation]
            command = build_command(operation, record.parameters, file, record.key_name, self._settings)
            (result,) = await self._backends[record.collection].run_commands([command], submission)
        except ServiceError, StoreUnavailableError:
            raise
        except VoxsieveError as error:
            return convert_error(error)
        except Exception:
            logger.exception("job %s failed", record.id)
            return build_problem("internal", "the server failed; see its log")
        return convert_result(result, command)

    async def _store_progress(self, record: JobRecord, tracker: _ProgressTracker, task: asyncio.Task[Answer]) -> None:
        """Until `task` ends. A cancellation may come from any host, so it is read from the store."""
        while not (await asyncio.wait([task], timeout=_PROGRESS_SECONDS))[0]:
            progress = tracker.progress and replace(tracker.progress)
            is_due = time.time() - record.updated.timestamp() > HEARTBEAT_INTERVAL.total_seconds()
            with suppress(StoreUnavailableError):
                if is_due or progress != record.progress:
                    await asyncio.to_thread(self._jobs.update_job, record.id, partial(replace, progress=progress))
                stored = await asyncio.to_thread(self._jobs.read_job, record.id)
                record = stored or record.to_finished("cancelled")
                tracker.is_cancelled = record.cancel_requested or record.is_finished

    async def _finish_job(self, record: JobRecord, answer: Answer) -> None:
        if isinstance(answer, dict):
            # A rejected recording is in no collection, so no later erasure applies to its name.
            recording = None if answer["code"] == "deleted" else record.recording
            values = {name: value for name, value in answer.items() if name != "recording"}
            failure = {"code": answer["code"], "is_retryable": answer["status"] == HTTPStatus.SERVICE_UNAVAILABLE}
            finish = partial(JobRecord.to_finished, state="failed", recording=recording, **failure)
        else:
            values = answer.to_dict()
            recording_id = values.get("id") if record.recording else None
            finish = partial(JobRecord.to_finished, state="succeeded", recording_id=recording_id)
        data = await self._backends[record.collection].run_function(partial(redact_result, result=values))
        self.finishing_ids.add(record.id)
        try:
            await asyncio.to_thread(self._jobs.update_job, record.id, finish, data)
            self.answers.publish_answer(record.id, answer)
        finally:
            self.finishing_ids.remove(record.id)


def _start_job(record: JobRecord) -> JobRecord:
    """The caller holds the file's lock, so a record that says `running` was left by a crash."""
    if record.cancel_requested:
        return record.to_finished("cancelled")
    return replace(record, state="running", crash_count=record.crash_count + (record.state == "running"))


def _requeue_job(record: JobRecord) -> JobRecord:
    return (
        record.to_finished("cancelled") if record.cancel_requested else replace(record, state="queued", progress=None)
    )
