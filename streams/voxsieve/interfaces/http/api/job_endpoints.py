"""Accepts, shows, cancels and deletes jobs."""

import asyncio
import hashlib
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import msgspec
from msgspec.structs import replace
from starlette.responses import Response

from voxsieve.interfaces.http.backends import Submission
from voxsieve.interfaces.http.bodies import spool_body
from voxsieve.interfaces.http.commands import build_command
from voxsieve.interfaces.http.endpoints import ApiRequest, Endpoint
from voxsieve.interfaces.http.jobs.answers import Answer
from voxsieve.interfaces.http.operations import Operation
from voxsieve.interfaces.http.parameters import read_preferences
from voxsieve.interfaces.http.responses import build_answer_response, build_backup_response, build_json_response
from voxsieve.interfaces.http.spool import SpoolFile, generate_job_id
from voxsieve.schema.exports import Export
from voxsieve.schema.web import Job, JobList, JobOptions, ListJobsOptions, RejectionError
from voxsieve.service.web.job_results import ERASED_NAME, read_recording_names, restore_result
from voxsieve.service.web.jobs import JobRecord
from voxsieve.state.records import hash_name

MAX_PENDING_JOBS = 10_000  # On one host.
_MAX_WAIT_SECONDS = 60
_POLL_SECONDS = 0.25


async def submit_job(api: ApiRequest, operation: Operation, submission: Submission, max_bytes: int) -> Response:
    """The upload and the record are both on disk before the response."""
    state, receipt_id = api.state, submission.receipt_id
    if state.job_runner.pending_count >= MAX_PENDING_JOBS:
        raise RejectionError("too_many_requests", f"this server has {MAX_PENDING_JOBS} jobs waiting; try again later")
    job_id = f"{hash_name(f'{api.collection} {receipt_id}'):016x}" if receipt_id else generate_job_id()
    with state.spool.create_file(job_id) as file:
        await spool_body(api.request, max_bytes, file)
        record = await asyncio.to_thread(_store_job, api, operation, submission, file)
        if record.file != file.path.name:
            await asyncio.to_thread(file.delete)
    state.job_runner.notify_new_job()
    record, answer = await _wait_for_job(api, record)
    if answer and operation.command_type is not Export:
        return build_answer_response(answer)
    return build_json_response(await _build_job(api, record, answer), 202, {"location": f"/v1/jobs/{job_id}"})


async def get_job(api: ApiRequest) -> Job:
    return await _build_job(api, *await _wait_for_job(api, await _require_job(api)))


async def list_jobs(api: ApiRequest) -> JobList:
    options = ListJobsOptions.parse(api.values)
    page, records = await asyncio.to_thread(api.state.jobs.list_jobs, options, api.collection, api.caller.key)
    return replace(page, jobs=await _convert_records(api, api.collection, records))


async def cancel_job(api: ApiRequest) -> Job:
    await asyncio.to_thread(api.state.jobs.cancel_job, (await _require_job(api)).id)
    record = await _require_job(api)
    await api.state.job_runner.delete_if_unneeded(api.state.spool.get_file(record.file))
    return await _build_job(api, record)


async def delete_job(api: ApiRequest) -> Response:
    await asyncio.to_thread(api.state.jobs.delete_job, record := await _require_job(api))
    await api.state.job_runner.delete_if_unneeded(api.state.spool.get_file(record.file))
    return Response(status_code=204)


async def download_backup(api: ApiRequest) -> Response:
    record = await _require_job(api)
    await api.state.job_runner.delete_if_unneeded(file := api.state.spool.get_file(record.file))
    if record.state == "succeeded" and (result := (await _build_job(api, record)).result):
        with suppress(FileNotFoundError):
            return build_backup_response(file.output_path, record.collection, result.get("speakers", 0))
    reason = "the job has no backup here; a finished export's stays on its host for an hour, or until an erasure"
    raise RejectionError("not_found", reason)


def _store_job(api: ApiRequest, operation: Operation, submission: Submission, file: SpoolFile) -> JobRecord:
    command = build_command(operation, api.values, file, submission.actor, api.state.settings)
    file.sync_to_disk()
    # The id is a salt that the finished record lacks, so its digest cannot confirm a guess of a name.
    digest = hashlib.sha256(msgspec.json.encode([submission.receipt_id, operation.name, api.values], order="sorted"))
    if submission.receipt_id:
        with file.path.open("rb") as body:
            hashlib.file_digest(body, lambda: digest)
    record = JobRecord(
        id=file.job_id,
        operation=operation.name,
        collection=api.collection,
        key_name=api.caller.key.name,
        key_digest=api.caller.key.digest,
        state="queued",
        created=(now := datetime.now(UTC)),
        updated=now,
        file=file.path.name,
        spool_id=api.state.spool.id,
        request_digest=digest.hexdigest() if submission.receipt_id else "",
        receipt_id=submission.receipt_id or f"job-{file.job_id}",
        headers=submission.envelope.headers,
        parameters=api.values,
        recording=getattr(command, "recording", None),
    )
    return api.state.jobs.add_job(record)


async def _require_job(api: ApiRequest) -> JobRecord:
    record = await asyncio.to_thread(api.state.jobs.require_job, JobOptions.parse(api.values).id, api.caller.key)
    api.request.state.collection = api.state.authenticator.select_collection(api.caller.key, record.collection)
    return record


async def _wait_for_job(api: ApiRequest, record: JobRecord) -> tuple[JobRecord, Answer | None]:
    """For as long as `Prefer: wait=SECONDS` says. Another host may run the job, so the store is polled too."""
    if not (text := read_preferences(api.request.headers).get("wait", "")).isdecimal():
        return record, None
    deadline = time.monotonic() + min(int(text[:9]), _MAX_WAIT_SECONDS)
    with api.state.job_runner.answers.follow_job(record.id) as future:
        while not record.is_finished and time.monotonic() < deadline:
            await asyncio.wait([future], timeout=_POLL_SECONDS)
            record = await asyncio.to_thread(api.state.jobs.require_job, record.id, api.caller.key)
        if record.is_finished and record.id in api.state.job_runner.finishing_ids:
            await asyncio.wait([future], timeout=_MAX_WAIT_SECONDS)
        if not future.done():
            return record, None
        return await asyncio.to_thread(api.state.jobs.require_job, record.id, api.caller.key), future.result()


async def _build_job(api: ApiRequest, record: JobRecord, answer: Answer | None = None) -> Job:
    (job,) = await _convert_records(api, record.collection, [record])
    if answer:
        job.result = answer if isinstance(answer, dict) else answer.to_dict()
    elif record.is_finished and (data := await asyncio.to_thread(api.state.jobs.read_result, record.id)):
        job.result = await api.state.backends[record.collection].run_function(partial(restore_result, data=data))
        if record.recording:
            job.result["recording"] = record.recording
    return job


async def _convert_records(api: ApiRequest, collection: str, records: list[JobRecord]) -> list[Job]:
    jobs = [record.to_job() for record in records]
    if ids := [record.recording_id for record in records if record.recording_id]:
        names = await api.state.backends[collection].run_function(partial(read_recording_names, recording_ids=ids))
        for job, record in zip(jobs, records, strict=True):
            job.recording = names.get(record.recording_id, ERASED_NAME) if record.recording_id else job.recording
    return jobs


_JOB = "/v1/jobs/{id}"
ENDPOINTS = [
    Endpoint("GET", "/v1/jobs", "reader", list_jobs, "List jobs", JobList, ListJobsOptions, has_collection=True),
    Endpoint("GET", _JOB, "reader", get_job, "Show a job and its result", Job, JobOptions, request_headers=("Prefer",)),
    Endpoint("DELETE", _JOB, "reader", delete_job, "Delete a finished job", None, JobOptions, status=204),
    Endpoint("POST", f"{_JOB}/cancel", "reader", cancel_job, "Cancel a job", Job, JobOptions),
    Endpoint(
        "GET",
        f"{_JOB}/backup",
        "admin",
        download_backup,
        "Download an export",
        None,
        JobOptions,
        media_type="application/zip",
    ),
]
