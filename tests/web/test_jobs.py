"""Jobs: progress, cancelling, erasure, and a killed server."""

import io
import sqlite3
import zipfile
from contextlib import closing, contextmanager

import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.samples import encode_wav, get_sample_path, read_waveform
from tests.support.servers.processes import wait_until
from tests.support.servers.web import WebServer
from voxsieve import Voxsieve
from voxsieve.service.web.jobs import JobRecord, JobStore
from voxsieve.state.web_store import RecordTable, open_web_store

ASYNC = {"prefer": "respond-async"}
JOHN, CORI = (get_sample_path(voice, 1).read_bytes() for voice in ("john", "cori"))

pytestmark = pytest.mark.usefixtures("segmentation_model")


@pytest.fixture(scope="module")
def long_recording():
    """Half an hour, which no test analyses to its end."""
    return encode_wav(np.resize(read_waveform(get_sample_path("john", 2))[::2], 1800 * 8000), 8000, "ULAW")


def submit_job(client, path, content=None, headers=None):
    response = client.post(path, content=content, headers=ASYNC | (headers or {}))
    assert (response.status_code, response.headers["location"]) == (202, f"/v1/jobs/{response.json()['id']}")
    return response.headers["location"]


def wait_for_job(client, location):
    """Return the job as it is stored. The request that waits may get the answer from memory."""
    assert client.get(location, headers={"prefer": "wait=60"}).json()["state"] not in ("queued", "running")
    return client.get(location).json()


def wait_for_progress(client, location):
    wait_until(lambda: client.get(location).json().get("progress", {}).get("done"), description="progress")


@contextmanager
def block_writes(server):
    """A job then stays in the state `running` at its first write."""
    with closing(sqlite3.connect(server.store / "default.sqlite", isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def test_a_running_job_blocks_no_request_and_can_be_cancelled(server, client, long_recording):
    client.post("/v1/speakers/john/recordings", content=JOHN)
    running = submit_job(client, "/v1/recordings?recording=long", long_recording)
    queued = submit_job(client, "/v1/recordings?recording=short", CORI)
    wait_for_progress(client, running)
    assert client.post("/v1/search", content=JOHN).json()["matches"][0]["speaker"] == "john"
    assert client.post("/v1/speakers/cori/recordings", content=CORI).status_code == 200
    assert client.post("/v1/find?speaker=john").json()["total"] == 0
    jobs = client.get("/v1/jobs?limit=2").json()["jobs"]
    assert [(job["recording"], job["state"]) for job in jobs] == [("short", "queued"), ("long", "running")]
    assert client.delete(running).status_code == 409
    assert client.post(f"{queued}/cancel").json()["state"] == "cancelled"
    assert client.post(f"{running}/cancel").json()["cancel_requested"]
    assert wait_for_job(client, running)["state"] == "cancelled"
    wait_until(lambda: not server.list_spool_files())
    assert client.get("/v1/recordings").json()["total"] == 0
    assert (client.delete(running).status_code, client.get(running).status_code) == (204, 404)


def test_a_job_is_its_keys_and_is_not_repeated(server, client):
    with (
        server.open_client(server.create_key("analyst")) as first,
        server.open_client(server.create_key("analyst")) as second,
    ):
        path, headers = "/v1/recordings?recording=a", {"idempotency-key": "upload-1"}
        location = submit_job(first, path, b"not audio", headers)
        job = wait_for_job(first, location)
        assert (job["state"], job["code"], job["recording"], job["result"]["status"]) == (
            "failed",
            "bad_audio",
            "a",
            422,
        )
        assert submit_job(first, path, b"not audio", headers) == location
        assert first.post(path, content=JOHN, headers=ASYNC | headers).status_code == 409
        assert (second.get(location).status_code, second.get("/v1/jobs").json()["total"]) == (404, 0)
        assert (second.post(f"{location}/cancel").status_code, client.get(location).status_code) == (404, 200)
        assert wait_for_job(second, submit_job(second, path, JOHN, headers))["state"] == "succeeded"


def test_a_finished_job_keeps_no_name(server, client):
    client.post("/v1/speakers/jo-private/recordings?meta-case=case-private", content=JOHN)
    client.post("/v1/speakers/cori/recordings", content=CORI)
    requests = [
        "/v1/diarize",
        "/v1/recordings?recording=tape-private&title=title-private",
        "/v1/recordings?recording=b",
    ]
    locations = [submit_job(client, path, JOHN) for path in requests]
    diarization, ingestion, copy = (wait_for_job(client, location)["result"] for location in locations)
    assert diarization["voices"] == client.post("/v1/diarize", content=JOHN).json()["voices"]
    assert (diarization["voices"][0]["matches"][0]["speaker"], ingestion["recording"]) == ("jo-private", "tape-private")
    assert copy["reason"] == "it is already indexed, as tape-private"
    export = submit_job(client, "/v1/collection/export")
    assert wait_for_job(client, export)["result"]["speakers"] == 2
    backup = client.get(f"{export}/backup").content
    assert "contents" in zipfile.ZipFile(io.BytesIO(backup)).namelist()

    client.delete("/v1/speakers/jo-private").raise_for_status()
    assert not list(server.spool_directory.glob("*.zip"))
    client.delete("/v1/recordings/tape-private").raise_for_status()
    assert client.get(f"{export}/backup").status_code == 404
    locations.append(submit_job(client, "/v1/collection/import", backup))
    assert wait_for_job(client, locations[-1])["result"]["erased_speakers"] == ["(erased)"]
    assert not any("-private" in client.get(location).text for location in [*locations, "/v1/jobs"])
    wait_until(lambda: not server.list_spool_files())
    assert not any(b"-private" in path.read_bytes() for path in server.store.rglob("*.sqlite"))


def test_a_killed_server_loses_no_acknowledged_write_or_job(tmp_path):
    with WebServer(tmp_path) as server, server.open_client(key := server.create_key()) as client:
        for name in "john", "erased":
            client.post(f"/v1/speakers/{name}/recordings", content=JOHN).raise_for_status()
        client.delete("/v1/speakers/erased").raise_for_status()
        with block_writes(server):
            locations = [
                submit_job(client, f"/v1/recordings?recording={i}", item) for i, item in enumerate([JOHN, CORI])
            ]
            wait_until(lambda: client.get(locations[0]).json()["state"] == "running")
            server.kill()
        for name in f"{'0' * 16}-{'0' * 16}", f".voxsieve-partial-{'0' * 16}":
            (server.spool_directory / name).write_bytes(b"an upload or an export that the kill interrupted")
        server.start()
        assert [wait_for_job(client, location)["result"]["type"] for location in locations] == ["ingested"] * 2
        with Voxsieve(url=server.url, key=key.key) as gallery:
            assert [item.speaker for item in gallery.list()] == ["john"]
            assert {item.recording for item in gallery.archive.find(speaker="john").appearances} == {"0"}
        wait_until(lambda: not server.list_spool_files())


def test_a_job_whose_end_a_rollback_has_lost_fails_and_can_be_repeated(tmp_path):
    path, headers = "/v1/recordings?recording=a", {"idempotency-key": "upload-1"}
    with WebServer(tmp_path) as server, server.open_client(server.create_key()) as client:
        wait_for_job(client, location := submit_job(client, path, JOHN, headers))
        wait_until(lambda: not server.list_spool_files())
        server.stop()
        with closing(open_web_store(server.store)) as store:
            table = RecordTable(store, "jobs", JobRecord)
            (record,) = table.iter_records()
            table.swap_record(int(record.id, 16), record, queued := replace(record, state="queued"))
            table.swap_record(1, None, replace(queued, id=f"{1:016x}", spool_id="another host"))
        server.start()
        job = wait_for_job(client, location)
        assert (job["state"], job["result"]["status"]) == ("failed", 503)
        assert submit_job(client, path, JOHN, headers) == location
        assert wait_for_job(client, location)["result"]["type"] == "ingested"
        assert client.get(f"/v1/jobs/{1:016x}").json()["state"] == "queued"


def test_a_job_survives_a_shutdown_and_fails_after_three_kills(tmp_path, long_recording):
    with WebServer(tmp_path) as server, server.open_client(server.create_key()) as client:
        wait_for_progress(client, location := submit_job(client, "/v1/recordings?recording=long", long_recording))
        server.stop()
        with closing(open_web_store(server.store)) as store:
            jobs, job_id = JobStore(store), location.rpartition("/")[2]
            assert (server.process.returncode, jobs.read_job(job_id).state) == (0, "queued")
            jobs.update_job(job_id, lambda record: replace(record, state="running", crash_count=2))
        server.start()
        assert "stopped 3 times" in wait_for_job(client, location)["result"]["detail"]
        wait_until(lambda: not server.list_spool_files())
