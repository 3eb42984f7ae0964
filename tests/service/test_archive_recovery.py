"""An archive worker on a real Redis Cluster, of which one node at a time goes back. The voiceprints are simulated."""

import json
import shutil
from types import SimpleNamespace
from unittest.mock import AsyncMock

import numpy as np

from tests.support.population import simulate_voiceprints
from tests.support.samples import encode_wav
from tests.support.servers.processes import wait_until
from tests.support.servers.redis import start_redis_cluster
from voxsieve import Voxsieve
from voxsieve.interfaces.kafka.assignment import Assignment, Config
from voxsieve.interfaces.kafka.messages import Incoming
from voxsieve.interfaces.kafka.roles.archive import ArchiveWorker
from voxsieve.interfaces.kafka.workers.host import WorkerHost
from voxsieve.service.requests import get_timestamp
from voxsieve_engine.diarization.diarizer import Diarization, Voice

VOICE_COUNT, RECORDINGS_PER_NODE = 6, 3


async def test_what_one_node_has_lost_is_ingested_again(tmp_path, model, monkeypatch):
    records, voice_ids = [], set()
    answered_count = 0
    audios = [encode_wav(np.random.default_rng(seed).uniform(-1, 1, 64)) for seed in range(3 * RECORDINGS_PER_NODE)]

    def diarize_recordings(items, *arguments):
        for item in items:
            speaker_ids = VOICE_COUNT * audios.index(item.data) + np.arange(VOICE_COUNT)
            turns = [np.array([[10.0 * index, 10.0 * index + 9]]) for index in range(VOICE_COUNT)]
            yield Diarization([Voice(1, turn, turn) for turn in turns], simulate_voiceprints(model, speaker_ids), 60, 1)

    async def read_batches(partition, start, stop, batch_size):
        for record in records[start:stop]:
            yield [record]

    async def return_none(*arguments, **options):
        return None

    async def find_answered_offsets():
        return {0: answered_count}

    async def publish_replies(replies):
        voice_ids.update(item for reply in replies for item in json.loads(reply.value).get("voice_ids", []))

    monkeypatch.setattr("voxsieve.interfaces.kafka.roles.writer.restore_erasures", return_none)
    reader = SimpleNamespace(read_batches=read_batches, find_offset_by_time=return_none)
    reader.list_partitions = reader.get_end_offsets = AsyncMock(return_value={})  # No results have been published.
    with start_redis_cluster(tmp_path) as nodes:
        config = Config(kafka="127.0.0.1:1", store=nodes[0].url, collections=["default"])  # No worker is started.
        host = WorkerHost(Assignment(config, "archive", 0, str(tmp_path / "worker")), SimpleNamespace(reader=reader))
        worker = ArchiveWorker(host, "default")
        worker.publish_replies, worker.context.extractor.iter_diarizations = publish_replies, diarize_recordings
        worker.recovery_barrier = SimpleNamespace(confirm_reads=lambda: None)
        worker._find_answered_offsets = find_answered_offsets
        worker.collection.create()
        for node in nodes:
            shutil.copytree(log_directory := node.directory / "appendonlydir", copy := node.directory / "copy")
            for offset in range(len(records), len(records) + RECORDINGS_PER_NODE):
                fields = {"partition": 0, "offset": offset, "timestamp": get_timestamp(), "headers": []}
                records.append(SimpleNamespace(key=b"%d" % offset, value=audios[offset], **fields))
                await worker.handle_messages([Incoming.from_record(records[-1])])
                answered_count += 1
            node.kill()
            shutil.rmtree(log_directory)
            copy.rename(log_directory)
            node.start()
            wait_until(lambda node=node: node.create_client().cluster("INFO")["cluster_state"] == "ok")
            await worker._retry_until_stored(worker._follow_run_id)
            with Voxsieve(nodes[0].url) as gallery:
                groups = gallery.archive.discover(1, include_known=True)
                assert len(gallery.archive.recordings()) == len(records)
                assert gallery.collection.store.get_section("voices").count_entries() == VOICE_COUNT * len(records)
                assert {gallery.archive.get_voice(item).group for item in voice_ids} == {item.group for item in groups}
