"""Live calls: in this process, at the command line and through Kafka."""

import asyncio
import io
import math
import os
import signal
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from unittest.mock import AsyncMock, MagicMock, Mock

import numpy as np
import pytest
import soundfile
import soxr
from aiokafka import AIOKafkaProducer
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import (
    NONTARGET_PATH,
    VOICES,
    encode_wav,
    get_sample_path,
    get_top_speaker,
    make_silence,
    parse_json_lines,
    read_waveform,
    stack_channels,
)
from tests.support.servers.service import Service
from voxsieve import Client, Voxsieve, VoxsieveError
from voxsieve.interfaces.kafka.admin.reader import PartitionReader
from voxsieve.interfaces.kafka.broker import Broker
from voxsieve.interfaces.kafka.codec import decode_result
from voxsieve.interfaces.kafka.messages import Incoming
from voxsieve.interfaces.kafka.roles.call_outbox import CallOutbox
from voxsieve.interfaces.kafka.roles.call_state import PartitionCallState
from voxsieve.interfaces.kafka.roles.live import LiveWorker
from voxsieve.interfaces.kafka.tail import tail_topics
from voxsieve.interfaces.kafka.topics import Topics
from voxsieve.schema.search import CallResult
from voxsieve.service.inputs.reordering import ReorderBuffer

# The four synthetic voices form two similar pairs. At the default rate some of their calls end as `possible`.
FALSE_ALARM = 0.1


def encode_mulaw(samples):
    buffer = io.BytesIO()
    soundfile.write(buffer, soxr.resample(samples, 16000, 8000), 8000, "ULAW", format="RAW")
    return buffer.getvalue()


def encode_pcm(samples):
    return (samples * 32767).astype("<i2").tobytes()


def read_query_waveform(voice):
    return np.concatenate([read_waveform(get_sample_path(voice, 2)), read_waveform(get_sample_path(voice, 3))])


def split_chunks(data, chunk_bytes):
    return [data[start : start + chunk_bytes] for start in range(0, len(data), chunk_bytes)]


def filter_by_stage(results, stage):
    return [result for result in results if result.stage == stage]


def enroll_voices(gallery):
    gallery.set_watchlist("fraud")
    gallery.set_watchlist("agents")
    for voice, watchlist in zip(VOICES, ["agents", "fraud", None, "fraud"], strict=True):
        gallery.enroll(voice, get_sample_path(voice, 1), watchlist=watchlist)
        gallery.enroll(voice, encode_mulaw(read_waveform(get_sample_path(voice, 1))), encoding="mulaw")
    return gallery


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    return enroll_voices(Voxsieve(tmp_path_factory.mktemp("store")))


@given(st.permutations(range(5)), st.lists(st.integers(0, 9)), st.sampled_from([0, 1, 700]))
def test_late_and_repeated_chunks_are_released_once_and_in_order(order, repeats, first_sequence):
    buffer, released = ReorderBuffer(1), []
    for sequence in [*order, *range(5, 10), *repeats]:
        released += buffer.add_chunk(first_sequence + sequence, b"%d" % sequence)
    assert [*released, *buffer.flush_chunks()] == [b"%d" % sequence for sequence in range(10)]
    assert buffer.missing_count == 0


def test_a_missing_chunk_is_skipped_and_counted():
    buffer = ReorderBuffer(1)
    released = [chunk for sequence in [0, *range(2, 8), 1] for chunk in buffer.add_chunk(sequence, b"%d" % sequence)]
    assert (released, buffer.missing_count) == ([b"0", None, *(b"%d" % sequence for sequence in range(2, 8))], 1)


@pytest.mark.parametrize("chunk_bytes", [160, 4001, 50_000])
def test_the_final_score_equals_the_file_score_and_there_is_one_alert(gallery, chunk_bytes):
    call = encode_mulaw(read_query_waveform("john"))
    options = {"encoding": "mulaw", "false_alarm": FALSE_ALARM}
    results, file_result = (
        list(gallery.listen(split_chunks(call, chunk_bytes), **options)),
        gallery.search(call, **options),
    )
    assert [(match.speaker, pytest.approx(match.score, abs=0.01)) for match in results[-1].matches] == [
        (match.speaker, match.score) for match in file_result.matches
    ]
    (alert,) = filter_by_stage(results, "alert")
    assert (get_top_speaker(alert), results[-1].stage, results[-1].alerted) == ("john", "final", True)
    assert alert.seconds < 12
    assert results[-1].threshold > file_result.threshold
    assert len(filter_by_stage(results, "provisional")) > 3


def test_a_nontarget_speaker_and_silence_raise_no_alert(gallery):
    assert not filter_by_stage(results := list(gallery.listen(NONTARGET_PATH)), "alert")
    assert results[-1].outcome == "no_match"
    assert [(result.stage, result.outcome) for result in gallery.listen(encode_wav(make_silence(9)))] == [
        ("final", "insufficient_speech")
    ]


def test_each_watchlist_has_a_separate_false_alarm_rate_and_result(gallery):
    gallery.set_watchlist("agents", 1e-5)
    results = list(gallery.listen(encode_wav(read_query_waveform("john")), watchlist="fraud, agents"))
    fraud, agents = filter_by_stage(results, "final")
    assert [(result.watchlist, result.outcome, result.searched) for result in (fraud, agents)] == [
        ("fraud", "match", 2),
        ("agents", "no_match", 1),
    ]
    assert agents.threshold > fraud.threshold + 5
    with pytest.raises(VoxsieveError, match="no watchlist 'frod'"):
        next(gallery.listen(NONTARGET_PATH, watchlist="frod"))


def test_each_channel_alerts_independently(gallery):
    john = read_query_waveform("john")
    call = encode_pcm(stack_channels(john, np.concatenate([np.zeros_like(john), read_query_waveform("norman")])))
    alerts = filter_by_stage(
        gallery.listen(split_chunks(call, 6401), encoding="s16le/16000/2", false_alarm=FALSE_ALARM), "alert"
    )
    assert [(result.channel, get_top_speaker(result)) for result in alerts] == [(1, "john"), (2, "norman")]
    alerts = filter_by_stage(
        gallery.listen([call], encoding="s16le/16000/2", channel=2, false_alarm=FALSE_ALARM), "alert"
    )
    assert [(result.channel, get_top_speaker(result)) for result in alerts] == [(2, "norman")]


def test_an_agent_on_the_same_channel_can_be_excluded(gallery):
    call = encode_wav(
        np.concatenate(
            [read_query_waveform("cori"), read_waveform(get_sample_path("john", 2)), read_query_waveform("cori")]
        )
    )
    mixed, cleaned = (
        list(gallery.listen(call, exclude=exclude, false_alarm=FALSE_ALARM))[-1] for exclude in (None, "agents")
    )
    assert [(item.voice, get_top_speaker(item)) for item in mixed.channels] == [(1, "cori"), (2, "john")]
    assert [(item.voice, get_top_speaker(item), item.outcome) for item in cleaned.channels] == [(2, "john", "match")]
    assert [voice.voice for voice in cleaned.excluded] == [1]
    assert "cori" not in [match.speaker for match in cleaned.matches]


def test_a_call_can_be_checked_against_a_claim_and_enrolled_from(tmp_path):
    gallery = Voxsieve(tmp_path)
    final = list(gallery.listen(get_sample_path("john", 1), enroll="john"))[-1]
    assert (final.enrolment.type, final.enrolment.recordings) == ("enrolled", 1)
    assert get_top_speaker(gallery.search(get_sample_path("john", 2))) == "john"
    assert [
        list(gallery.listen(path, speaker="john"))[-1].outcome for path in (get_sample_path("john", 2), NONTARGET_PATH)
    ] == [
        "match",
        "no_match",
    ]


@pytest.mark.parametrize("flags", [[], ["--encoding", "s16le/16000"]])
def test_listen_prints_results_while_standard_input_is_open(cli, tmp_path, flags):
    cli("enroll", "--speaker", "john", get_sample_path("john", 1))
    audio = encode_pcm(read_query_waveform("john")) if flags else encode_wav(read_query_waveform("john"))
    command = [sys.executable, "-m", "voxsieve", "listen", "-", "--json", *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(audio[:150_000])
        process.stdin.flush()
        assert parse_json_lines(process.stdout.readline())[0]["stage"] in ("provisional", "alert")
        later_results = parse_json_lines(process.communicate(audio[150_000:])[0])
    (path := tmp_path / "call.bin").write_bytes(audio)
    file_result = parse_json_lines(cli("search", "--json", *flags, path)[1])[0]
    assert later_results[-1]["matches"][0]["score"] == pytest.approx(file_result["matches"][0]["score"], abs=0.01)
    assert "ALERT: john" in cli("listen", get_sample_path("john", 2))[1]


@pytest.mark.parametrize(("new_count", "expected"), [(0, [["4", "5"], ["2", "3"], ["1"]]), (1, [["4", "5"]])])
async def test_a_worker_scores_its_most_overdue_calls_and_then_prefers_new_chunks(gallery, new_count, expected):
    state, audio = PartitionCallState(gallery.service.context.searcher, None), encode_mulaw(read_query_waveform("john"))
    for index in range(6):  # The first call is not due.
        state.consume_message(Incoming(0, index, 0, str(index), audio[: 12_000 + 6000 * index], {"encoding": "mulaw"}))
    state.decode_streams()
    state.is_dirty = False

    class OfflineWorker(LiveWorker):
        batch_calls, recovery_barrier, observer, context = 2, Mock(), MagicMock(), gallery.service.context
        config, subscription = Mock(quiet_seconds=30), Mock(queued_count=6 + new_count)
        publish_replies, require_membership, _checkpoints, topics = AsyncMock(), Mock(), Mock(), Mock()
        topic, get_interruption_timestamp = "live", Mock(return_value=-math.inf)

        def __init__(self):
            self._states, self._outbox = {0: state}, CallOutbox(self)

        async def run_blocking(self, function, *arguments):
            return function(*arguments)

        def build_replies(self, result, message):
            return [result.call] if result.stage == "provisional" else []

    await (worker := OfflineWorker())._publish_results(6)
    assert [call.args[0] for call in worker.publish_replies.call_args_list] == expected


async def test_calls_through_kafka_tolerate_reordering_and_a_killed_worker(kafka, redis_url, collection_name, tmp_path):
    gallery, topics = (
        enroll_voices(Voxsieve(redis_url, collection=collection_name)),
        Topics.for_collection(collection_name),
    )
    chunks = list(enumerate(split_chunks(call := encode_mulaw(read_query_waveform("john")), 4000)))
    expected_score = gallery.search(call, encoding="mulaw").matches[0].score
    results = []

    async def send_chunks(key, sequenced_chunks, **headers):
        for sequence, chunk in sequenced_chunks:
            all_headers = {"sequence": sequence, "encoding": "PCMU"} | headers
            await producer.send_and_wait(
                topics.live, chunk, key, headers=[(name, str(value).encode()) for name, value in all_headers.items()]
            )

    async def wait_for_result(call, stage):
        while not (matching := [result for result in filter_by_stage(results, stage) if result.call == call]):
            record = await asyncio.wait_for(consumer.getone(), 60)
            results.append(decode_result(record, CallResult, record.value))
        return matching[0]

    async def get_final_score(call):
        return (await wait_for_result(call, "final")).matches[0].score

    async def wait_until_committed():
        async with asyncio.timeout(60), PartitionReader.open(Broker([kafka])) as reader:
            partitions = await reader.list_partitions(topics.live)
            end_offsets = await reader.get_end_offsets(partitions)
            while await reader.get_committed_offsets(f"{topics.live}.workers", partitions) != end_offsets:  # noqa: ASYNC110
                await asyncio.sleep(0.1)

    def create_service(quiet_seconds, **env):
        flags = ["--role", "live", "--session-timeout", 6, "--quiet-seconds", quiet_seconds]
        return Service(tmp_path, kafka, redis_url, collection_name, *flags, env=env)

    async def generate_chunks():
        for _, chunk in chunks:
            yield chunk

    async with AsyncExitStack() as resources:
        with create_service(600) as service:
            consumer = await resources.enter_async_context(tail_topics(Broker([kafka]), topics.matches))
            producer = await resources.enter_async_context(AIOKafkaProducer(bootstrap_servers=kafka))
            await send_chunks(b"shuffled", [chunks[1], chunks[0], chunks[0], *chunks[2:-3], chunks[5], chunks[-2]])
            await send_chunks(b"shuffled", chunks[-1:], end=1)
            await send_chunks(b"shuffled", [chunks[-3], chunks[-2]])
            await send_chunks(b"incomplete", chunks[:5] + chunks[6:-1])
            await send_chunks(b"incomplete", chunks[-1:], end="true")
            await send_chunks(b"unlabelled", chunks[:1], encoding="mp3")
            assert await get_final_score("shuffled") == pytest.approx(expected_score, abs=0.01)
            incomplete = await wait_for_result("incomplete", "final")
            assert (incomplete.missing_chunks, get_top_speaker(incomplete)) == (1, "john")
            assert "encoding" in (await wait_for_result("unlabelled", "final")).reason
            async with Client(kafka, collection=collection_name) as client:
                listening = client.listen(generate_chunks(), encoding="mulaw", watchlist="agents,fraud", name="client")
                client_results = [result async for result in listening]

            # A call is scored between batches. With one long chunk, its alert does not depend on where they end.
            await send_chunks(b"killed", enumerate([call[:4000], call[4000:-16000]]))
            await send_chunks(b"abandoned", enumerate([call[:4000], call[4000:]]))
            await wait_for_result("killed", "alert")
            await wait_for_result("abandoned", "alert")
            await wait_until_committed()  # So that Kafka does not redeliver the chunks.
            os.kill(*service.get_worker_pids("live"), signal.SIGKILL)

        # The next worker restores the call, and receives these chunks later than its timeout.
        await send_chunks(b"killed", [(2, call[-16000:-4000])])
        await send_chunks(b"killed", [(3, call[-4000:])], end=1)
        python_path = os.pathsep.join([str(Path(__file__).with_name("hooks")), os.environ.get("PYTHONPATH", "")])
        with create_service(1, PYTHONPATH=python_path):
            for call_id in ("killed", "abandoned"):
                assert await get_final_score(call_id) == pytest.approx(expected_score, abs=0.01)
    results = [result for result in results if result.call != "client"]
    assert [(result.watchlist, result.outcome) for result in filter_by_stage(client_results, "final")] == [
        ("agents", "no_match"),
        ("fraud", "match"),
    ]
    assert sorted(result.call for result in filter_by_stage(results, "alert")) == [
        "abandoned",
        "incomplete",
        "killed",
        "shuffled",
    ]
    assert len(filter_by_stage(results, "final")) == 5
