"""A service on a real broker, whose Redis restarts from an old snapshot."""

import asyncio
import os
import signal
from contextlib import ExitStack, closing, contextmanager

import pytest

from tests.support.rollback import lose_writes
from tests.support.samples import VOICES, get_sample_path, get_top_speaker
from tests.support.servers.redis import Redis
from tests.support.servers.service import Service
from tests.support.servers.web import WebServer
from voxsieve import Client, Voxsieve
from voxsieve.schema.speakers import EnrollAppearance
from voxsieve.schema.voice_ids import GetVoice, MergeVoices, SplitVoice
from voxsieve.schema.web import CreateKeyOptions
from voxsieve.service.web.audited_access import AuditedAccessControl
from voxsieve.state.web_store import open_web_store

NAMES = "a", "b", "c", "d"  # They lie in both partitions.


@contextmanager
def pause_worker(service, role):
    (process_id,) = service.get_worker_pids(role)
    os.kill(process_id, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process_id, signal.SIGCONT)


async def assert_pending(*tasks):
    done, _ = await asyncio.wait(tasks, timeout=1)
    assert not done


@pytest.mark.slow
@pytest.mark.usefixtures("segmentation_model")
async def test_no_erasure_comes_back_no_recording_is_lost_and_readers_wait(kafka, collection_name, tmp_path):
    flags = "--role", "ingest,search,archive", "--session-timeout", 30
    web_command = "serve", "--role", "web", "--kafka", kafka, "--metrics-port", 0
    with (
        Redis(tmp_path / "redis") as redis,
        Service(tmp_path, kafka, redis.url, collection_name, *flags) as service,
        WebServer(tmp_path, store=redis.url, collections=[collection_name], command=web_command) as web,
        Voxsieve(redis.url, collection=collection_name) as gallery,
        closing(open_web_store(redis.url)) as web_store,
        ExitStack() as pauses,
    ):
        access = AuditedAccessControl(web_store, redis.url)
        revoked_key, key = (access.create_key(CreateKeyOptions(name=name, role="admin")) for name in ("old", "new"))
        async with Client(kafka, collection=collection_name) as client:
            await client.set_watchlist("fraud")
            for voice in VOICES[:3]:
                await client.enroll(voice, get_sample_path(voice, 1), watchlist="fraud")
                await client.ingest(get_sample_path(voice, 2), name=voice)
            with lose_writes(redis):
                # Only the replay of a topic enrols him again, and no topic has his delete.
                await client.enroll("norman", get_sample_path("norman", 1))
                ingested = await client.ingest(get_sample_path("kristin", 3), name="lost")
                # These depend on requests in another partition, or in another topic.
                await client.set_watchlist("new")
                for name in NAMES:
                    await client.run_command(EnrollAppearance(speaker=name, id=f"{ingested.id}:1", watchlist="new"))
                await client.delete_recording("cori")
                results = [gallery.delete("norman"), gallery.delete("john", appearances=True)]
                results += [gallery.unwatch("fraud", "cori"), access.revoke_key("old")]
                assert [result.notices for result in results] == [None] * 4
                pauses.enter_context(pause_worker(service, "ingest"))
            search = asyncio.create_task(client.search(get_sample_path("john", 3)))
            with web.open_client(revoked_key) as revoked:
                await assert_pending(
                    search, response := asyncio.create_task(asyncio.to_thread(revoked.get, "/v1/hits"))
                )
                pauses.close()
                assert (await response).status_code == 401
            assert get_top_speaker(await search) != "john"
            assert len((await client.find(speaker="kristin")).appearances) == 2

            # Only the archive's readers wait for the archive role.
            with lose_writes(redis):
                await client.ingest(get_sample_path("kristin", 1), name="lost later")
                pauses.enter_context(pause_worker(service, "archive"))
            await client.search(get_sample_path("john", 3))
            await assert_pending(find := asyncio.create_task(client.find(speaker="kristin")))
            pauses.close()
            appearances = (await find).appearances
            assert {item.recording for item in appearances} == {"kristin", "lost", "lost later"}
            assert {item.voice_id for item in appearances} == set(ingested.voice_ids)
        expected = {"cori": [], "kristin": ["fraud"]} | {name: ["new"] for name in NAMES}
        assert {item.speaker: item.watchlists for item in gallery.list()} == expected
        assert [item.recording for item in gallery.archive.recordings()] == ["john", "kristin", "lost", "lost later"]
        assert len(gallery.archive.discover(1, include_known=True)) == 1
        with web.open_client(key) as valid:
            assert valid.get("/v1/hits").status_code == 200


@pytest.mark.slow
@pytest.mark.usefixtures("segmentation_model")
async def test_published_voice_ids_survive_a_rollback_after_their_first_voice_is_erased(
    kafka, collection_name, tmp_path
):
    with (
        Redis(tmp_path / "redis") as redis,
        Service(tmp_path, kafka, redis.url, collection_name, "--role", "ingest,search,archive"),
    ):
        async with Client(kafka, collection=collection_name) as client:
            with lose_writes(redis):
                events = [await client.ingest(get_sample_path("john", index), name=f"{index}") for index in (1, 2, 3)]
                ((voice_id,),) = {tuple(event.voice_ids) for event in events}
                split = await client.run_command(SplitVoice(voice_id=voice_id, appearances=f"{events[2].id}:1"))
                # The replay erases "1" first, so the target of this merge then has no voice.
                undone = await client.run_command(SplitVoice(voice_id=voice_id, appearances=f"{events[1].id}:1"))
                await client.run_command(MergeVoices(voice_id=undone.new_id, into=voice_id))
                await client.delete_recording("1")
            groups = [(await client.run_command(GetVoice(voice_id=item))).voice for item in (voice_id, split.new_id)]
    assert [(item.group, item.recordings) for item in groups] == [(voice_id, ["2"]), (split.new_id, ["3"])]
