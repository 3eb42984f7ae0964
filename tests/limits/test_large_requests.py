"""The limits that need gigabytes of disk or minutes to reach, on the embedded server."""

import itertools
import struct

import pytest

from tests.limits.conftest import run_with_memory_cap
from tests.support.samples import get_sample_path, read_waveform
from tests.support.servers.web import WebServer
from tests.web.test_jobs import ASYNC, block_writes
from voxsieve_engine.audio.resample import RATE

pytestmark = pytest.mark.slow
SPEECH = (read_waveform(get_sample_path("john", 2)) * 32767).astype("<i2").tobytes()


@pytest.fixture
def server(tmp_path):
    """Each test has its own, since one leaves a long queue of jobs."""
    with run_with_memory_cap(WebServer(tmp_path)) as web_server:
        yield web_server


def build_wav_header(byte_count, rate):
    """For 16-bit mono samples."""
    fields = b"RIFF", 36 + byte_count, b"WAVEfmt ", 16, 1, 1, rate, 2 * rate, 2, 16, b"data", byte_count
    return struct.pack("<4sI8sIHHIIHH4sI", *fields)


def generate_padded_body(start, byte_count):
    """With no declared size, so the server must count."""
    chunk_count, remainder = divmod(byte_count - len(start), 1 << 20)
    return itertools.chain([start, bytes(remainder)], itertools.repeat(bytes(1 << 20), chunk_count))


@pytest.mark.parametrize(("path", "limit"), [("/v1/search", 4 << 30), ("/v1/diarize", 8 << 30)])
def test_a_streamed_body(client, segmentation_model, path, limit):
    wav = build_wav_header(len(SPEECH), RATE) + SPEECH
    client.post(path, content=generate_padded_body(wav, limit)).raise_for_status()
    assert client.post(path, content=generate_padded_body(wav, limit + 1)).json()["code"] == "too_large"


def test_the_duration_of_an_archived_recording(client, segmentation_model):
    """It has speech at its start and its end, and silence between them."""
    speech, byte_count = b"".join(SPEECH[index : index + 2] for index in range(0, len(SPEECH), 4)), 48 * 3600 * 16_000

    def post_recording(size):
        body = generate_padded_body(build_wav_header(size, 8000) + speech, 44 + size - len(speech))
        return client.post(
            "/v1/recordings?recording=long", content=itertools.chain(body, [speech]), timeout=3600
        ).json()

    assert "48 hours" in post_recording(byte_count + 16_000)["detail"]
    event = post_recording(byte_count)
    assert (event["type"], event["seconds"], event["voices"]) == ("ingested", 48 * 3600, 1)


def test_the_waiting_jobs(server, client, segmentation_model):
    audio = get_sample_path("cori", 1).read_bytes()
    with block_writes(server):
        responses = (client.post("/v1/recordings?recording=a", content=audio, headers=ASYNC) for _ in range(10_010))
        locations = [item.headers["location"] for item in itertools.takewhile(lambda item: item.is_success, responses)]
        assert 9_990 <= len(locations) <= 10_000  # A job that arrives during a listing of the spool counts twice.
        assert client.post("/v1/recordings?recording=a", content=audio, headers=ASYNC).status_code == 429
    assert client.get(locations[-1], headers={"prefer": "wait=1"}).status_code == 200
