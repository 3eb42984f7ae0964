"""What only differs through Kafka: large results, the choice of store, and what the client must put in headers."""

import asyncio
import hashlib
from datetime import timedelta

import numpy as np
import pytest

from tests.scenarios.inputs import write_wav
from tests.support.damage import damage_vectors
from tests.support.samples import (
    NONTARGET_PATH,
    encode_wav,
    get_sample_path,
    parse_json_lines,
    read_waveform,
)
from voxsieve import Client, Voxsieve, VoxsieveError
from voxsieve.interfaces.cli.main import build_app
from voxsieve.interfaces.kafka.broker import Broker
from voxsieve.interfaces.kafka.codec import MAX_RESULT_BYTES
from voxsieve.interfaces.kafka.tail import tail_topics
from voxsieve.interfaces.kafka.topics import Topics, create_topics
from voxsieve.schema.collection import GetModel
from voxsieve_engine.audio.resample import RATE

SAMPLE_PATH = get_sample_path("john", 1)
STORE_COMMANDS = ["export out.zip", "import backup.zip", "migrate --index lin", "migrate --abandon", "audit"]
SERVICE_COMMANDS = [
    *(f"{command} {SAMPLE_PATH}" for command in ("search", "listen", "ingest", "find", "adapt", "diarize")),
    *(f"{command} --speaker ann {SAMPLE_PATH}" for command in ("enroll", "verify")),
    *("list", "delete ann", "discover", "recordings", "configure", "reindex", "check", "adapt --undo"),
    *("watchlist set a", "watchlist add a ann", "watchlist remove a ann", "watchlist drop a", "watchlist list"),
    *("embed rows.tsv --out a.npz", "score rows.tsv --out a.npy", "evaluate rows.tsv", "calibrate rows.tsv"),
    *("import vectors.npz", "rename ann bo", "merge ann --into bo", "export-speaker ann"),
    *("update-speaker ann --consent form-1", "voice show v0123456789abcdef", "status"),
    "replay --topic search --since 2020-01-01",
]


@pytest.fixture
def decoy_store(cli, tmp_path, monkeypatch):
    """`VOXSIEVE_STORE` names a store that the service does not use. Call this with the service's address."""

    def create_store(kafka, collection):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("VOXSIEVE_COLLECTION", collection)
        (tmp_path / "rows.tsv").write_text(f"path\tspeaker\n{SAMPLE_PATH}\tann\n")
        with Voxsieve() as gallery:
            gallery.enroll("ann", NONTARGET_PATH)
            gallery.export("backup.zip")
            table = gallery.embed(SAMPLE_PATH)
            np.savez("vectors.npz", embeddings=table.voiceprints.embeddings, speakers=["bo"])
        monkeypatch.setenv("VOXSIEVE_KAFKA", kafka)
        return tmp_path / "store" / f"{collection}.sqlite"

    return create_store


def hash_file(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


async def test_a_result_over_the_message_limit_arrives_in_parts(service, model):
    topic = Topics.for_collection(service.collection).matches
    async with (
        tail_topics(Broker([service.kafka]), topic) as consumer,
        Client(service.kafka, collection=service.collection) as client,
    ):
        assert (await client.run_command(GetModel())).model == model.to_bytes()
        records = [await asyncio.wait_for(consumer.getone(), 30) for _ in range(2)]
    assert [dict(record.headers)["part"] for record in records] == [b"0/2", b"1/2"]
    assert len(records[0].value) == MAX_RESULT_BYTES


def test_commands_that_need_the_store_accept_only_the_services(service, cli, decoy_store, monkeypatch, tmp_path):
    digest = hash_file(path := decoy_store(service.kafka, service.collection))
    assert cli("enroll", "--speaker", "john", SAMPLE_PATH)[0] == 0
    assert [item["speaker"] for item in parse_json_lines(cli("list", "--json")[1])] == ["john"]
    for command in STORE_COMMANDS:
        status, _, errors = cli(*command.split())
        assert (status, "name the service's store with --store" in errors) == (2, True), command
    assert (hash_file(path), (tmp_path / "out.zip").exists()) == (digest, False)
    monkeypatch.setenv("VOXSIEVE_STORE", service.store)
    assert cli("export", "out.zip")[:2] == (0, "wrote 1 speaker to out.zip\n")
    assert cli("import", "out.zip")[1].startswith("added 0 speakers, and left 1")


def test_with_the_service_down_every_command_says_so(kafka, collection_name, cli, decoy_store):
    commands = SERVICE_COMMANDS + STORE_COMMANDS
    names = {command.name for command in build_app().registered_commands} | {"watchlist"}
    # These take no collection, or create their own.
    assert names - {command.split()[0] for command in commands} <= {"demo", "train", "serve", "topics", "web"}
    digest = hash_file(path := decoy_store(kafka, collection_name))
    for command in commands:
        status, output, errors = cli(*command.split())
        assert (status, output, "start `voxsieve serve`" in errors) == (2, "", True), command
    asyncio.run(create_topics(Broker([kafka]), Topics.for_collection(collection_name), 1, timedelta(hours=1)))
    for command in "list", "delete ann", f"listen {SAMPLE_PATH}", "export out.zip":
        status, output, errors = cli(*command.split(), "--timeout", 0.2)
        assert (status, output, "is `voxsieve serve` running?" in errors) == (2, "", True), command
    assert hash_file(path) == digest


@pytest.fixture(params=["store", "kafka", "url"])
def connection(request, tmp_path):
    """Keyword arguments for `Voxsieve`."""
    if request.param == "store":
        return {"store": tmp_path / "store"}
    if request.param == "url":
        return {"url": request.getfixturevalue("web_url")}
    service = request.getfixturevalue("service")
    return {"kafka": service.kafka, "collection": service.collection}


def test_truncation_is_a_notice_of_every_operation(connection):
    data = encode_wav(read_waveform(SAMPLE_PATH))[: 44 + 2 * 4 * RATE]
    with Voxsieve(**connection) as gallery:
        results = [gallery.enroll("john", data), gallery.search(data), gallery.archive.ingest(data, name="cut")]
        results += [gallery.archive.find(data), list(gallery.listen(data))[-1]]
    notices = [[(notice.code, notice.start) for notice in result.notices] for result in results]
    assert notices == [[("truncated_audio", 4)]] * 5


def test_outputs_replace_those_of_an_earlier_run(connection, cli, tmp_path):
    flags = [f"--{name}={value}" for name, value in connection.items()]
    assert cli("enroll", "--speaker", "john", SAMPLE_PATH, *flags)[0] == 0
    for _ in range(2):
        assert cli("search", SAMPLE_PATH, "--meta", "case=7", "--out", tmp_path / "results.jsonl", *flags)[0] == 0
        assert cli("export-speaker", "john", "--out", tmp_path / "john.json", *flags)[0] == 0


def test_a_manifests_time_ranges_select_the_speaker(connection, cli, tmp_path):
    john, cori = (read_waveform(get_sample_path(voice, 1))[: 6 * RATE] for voice in ("john", "cori"))
    path = write_wav(tmp_path / "dialogue.wav", np.concatenate([john, cori]))
    (manifest := tmp_path / "rows.tsv").write_text(f"path,speaker,start,end\n{path},john,0,6\n{path},cori,6,12\n")
    flags = [f"--{name}={value}" for name, value in connection.items()]
    assert cli("enroll", "--manifest", manifest, "--jobs", 1, *flags)[0] == 0
    assert cli("ingest", manifest, "--jobs", 1, *flags)[1].endswith(
        "indexed 2 recordings, and skipped 0 indexed before\n"
    )
    with Voxsieve(**connection) as gallery:
        assert [(item.uri, item.start, item.end) for item in gallery.list_sources("cori")] == [(path.as_uri(), 6, 12)]
        assert gallery.search(path, start_seconds=6).matches[0].speaker == "cori"
        assert gallery.search(get_sample_path("john", 2)).matches[0].speaker == "john"
        appearance = gallery.archive.find(get_sample_path("cori", 2), min_score=0).appearances[0]
    assert (appearance.start, appearance.end) == pytest.approx((6, 12), abs=0.7)


def test_short_clips_of_one_speaker_count_together(connection):
    clips = np.split(read_waveform(SAMPLE_PATH)[RATE : 5 * RATE], 10)
    with Voxsieve(**connection) as gallery:
        assert gallery.enroll("john", (clips[0], RATE)).code == "insufficient_speech"
        events = list(gallery.enroll_many(("john", (clip, RATE)) for clip in clips))
        assert ([event.type for event in events], events[0].notices[0].code) == (["enrolled"] * 10, "combined_clips")
        assert [(item.speaker, item.recordings) for item in gallery.list()] == [("john", 1)]


def test_the_same_bytes_under_another_encoding_are_another_recording(connection):
    data = (read_waveform(SAMPLE_PATH) * 32767).astype("<i2").tobytes()
    encodings = ["s16le/12000", "s16le/16000", "s16le/16000"]
    with Voxsieve(**connection) as gallery:
        assert [gallery.enroll("john", data, encoding=encoding).recordings for encoding in encodings] == [1, 2, 2]
        events = [gallery.archive.ingest(data, name="call", encoding=encoding) for encoding in encodings]
    assert [event.type for event in events] == ["ingested", "ingested", "skipped"]


async def test_a_calls_enrollment_is_published_as_an_event(service):
    async def generate_chunks():
        yield read_waveform(SAMPLE_PATH).astype("<f4").tobytes()

    async with (
        tail_topics(Broker([service.kafka]), Topics.for_collection(service.collection).events) as consumer,
        Client(service.kafka, collection=service.collection) as client,
    ):
        results = [item async for item in client.listen(generate_chunks(), encoding="f32le/16000", enroll="caller")]
        (event,) = parse_json_lines((await asyncio.wait_for(consumer.getone(), 30)).value.decode())
    assert (event["type"], event) == ("enrolled", results[-1].enrolment.to_dict())


def test_a_write_to_a_damaged_speaker_does_not_block_their_delete(service):
    with Voxsieve(kafka=service.kafka, collection=service.collection, timeout=20) as gallery:
        gallery.enroll("john", SAMPLE_PATH)
        with Voxsieve(service.store, collection=service.collection) as direct:
            damage_vectors(direct.collection, service.store, service.collection, "john")
        with pytest.raises(VoxsieveError, match="damaged"):
            gallery.enroll("john", get_sample_path("john", 2))
        assert (gallery.delete("john").type, gallery.check().damaged) == ("deleted", [])
