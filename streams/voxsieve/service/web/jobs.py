"""The records of long commands that a server has accepted. Several hosts may read and change them at once."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from msgspec.structs import replace

from voxsieve.schema.web import Job, JobList, JobProgress, JobState, ListJobsOptions, RejectionError
from voxsieve.service.web.access import KeyRecord
from voxsieve.state.stores.base import Store
from voxsieve.state.web_store import RecordTable

RETENTION = timedelta(hours=24)  # Of a finished job.
HEARTBEAT_INTERVAL = timedelta(seconds=10)
_HEARTBEAT_TIMEOUT = 6 * HEARTBEAT_INTERVAL
_UNFINISHED_STATES = ("queued", "running")


class JobRecord(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    operation: str
    collection: str
    key_name: str
    key_digest: str
    state: JobState
    created: datetime
    updated: datetime
    file: str  # Its name in the spool directory of the host that accepted the job.
    spool_id: str = ""
    request_digest: str  # Tells a repeat from another request with the same Idempotency-Key.
    receipt_id: str = ""
    headers: dict[str, str] = {}  # For the result's envelope.
    parameters: dict[str, Any] = {}  # They can hold names, so they are removed when the job ends.
    recording: str | None = None  # Likewise, unless it is rejected. See `job_results`.
    recording_id: str | None = None
    progress: JobProgress | None = None
    cancel_requested: bool = False
    crash_count: int = 0
    code: str | None = None
    is_retryable: bool = False  # It has failed for a transient reason, so a repeat runs it again.

    @property
    def is_finished(self) -> bool:
        return self.state not in _UNFINISHED_STATES

    def is_visible_to(self, key: KeyRecord) -> bool:
        return key.has_collections([self.collection]) and (key.digest == self.key_digest or key.has_role("admin"))

    def to_finished(self, state: JobState, **values: Any) -> JobRecord:
        cleared: dict[str, Any] = {
            "headers": {},
            "parameters": {},
            "recording": None,
            "progress": None,
            "cancel_requested": False,
        }
        return replace(self, state=state, receipt_id="", **cleared | values)

    def to_job(self) -> Job:
        return msgspec.convert(self, Job, from_attributes=True)


class JobStore:
    def __init__(self, store: Store) -> None:
        self._table = RecordTable(store, "jobs", JobRecord)

    def add_job(self, record: JobRecord) -> JobRecord:
        """Return the stored record, which for a repeated request is the earlier one, unless that `is_retryable`."""
        earlier = None
        while not self._table.swap_record(int(record.id, 16), earlier, record):
            if earlier := self.read_job(record.id):
                if earlier.request_digest != record.request_digest:
                    raise RejectionError("conflict", "this Idempotency-Key was used for another request")
                if not earlier.is_retryable:
                    return earlier
        return record

    def list_unfinished_jobs(self, spool_id: str) -> list[JobRecord]:
        return [item for item in self._table.iter_records() if item.spool_id == spool_id and not item.is_finished]

    def get_run_id(self) -> str:
        return self._table.store.get_run_id_and_uptime()[0]

    def read_job(self, job_id: str) -> JobRecord | None:
        return self._table.read_record(int(job_id, 16))

    def require_job(self, job_id: str, key: KeyRecord) -> JobRecord:
        if not ((record := self.read_job(job_id)) and record.is_visible_to(key)):
            raise RejectionError("not_found", f"there is no job {job_id}; a finished job is kept for a day")
        return record

    def read_result(self, job_id: str) -> bytes | None:
        return self._table.read_attachment(int(job_id, 16))

    def list_jobs(self, options: ListJobsOptions, collection: str, key: KeyRecord) -> tuple[JobList, list[JobRecord]]:
        """Return the page without its jobs, and their records."""
        records = [
            record
            for record in self._table.iter_records()
            if record.collection == collection and record.is_visible_to(key) and options.state in (None, record.state)
        ]
        records.sort(key=lambda record: record.created, reverse=True)
        end = options.offset + options.limit
        page = JobList(jobs=[], total=len(records), next_offset=end if end < len(records) else None)
        return page, records[options.offset : end]

    def update_job(
        self, job_id: str, change: Callable[[JobRecord], JobRecord], result: bytes = b""
    ) -> JobRecord | None:
        """A finished job never changes. Return the record as it is afterwards."""
        while (old := self.read_job(job_id)) and not old.is_finished:
            new = replace(change(old), updated=datetime.now(UTC))
            expires = (new.updated + RETENTION).timestamp() if new.is_finished else None
            if self._table.swap_record(int(job_id, 16), old, new, expires=expires, attachment=result):
                return new
        return old

    def cancel_job(self, job_id: str) -> None:
        """A running job stops at its next step, unless its host has gone."""

        def cancel(record: JobRecord) -> JobRecord:
            if record.state == "running" and datetime.now(UTC) - record.updated < _HEARTBEAT_TIMEOUT:
                return replace(record, cancel_requested=True)
            return record.to_finished("cancelled")

        self.update_job(job_id, cancel)

    def delete_job(self, record: JobRecord) -> None:
        if not record.is_finished:
            raise RejectionError("conflict", f"the job is {record.state}; cancel it first")
        self._table.swap_record(int(record.id, 16), record, None)

    def delete_expired_jobs(self) -> None:
        self._table.delete_expired_records()
