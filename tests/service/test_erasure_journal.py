"""Erasures that a real Redis loses. The outbox stands in for Kafka, and the voiceprints are simulated."""

import re
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import msgspec
import numpy as np
import pytest

from tests.support.archives import VoiceprintIngester
from tests.support.population import enroll_extractions, enroll_population, simulate_voiceprints
from tests.support.rollback import lose_writes
from tests.support.servers.processes import wait_until
from tests.support.servers.redis import Redis, attach_replica
from voxsieve import Voxsieve
from voxsieve.schema.archive import DeleteAppearance, DeleteRecording
from voxsieve.schema.errors import StoreUnavailableError
from voxsieve.schema.speakers import Delete, RemoveRecording, Rename, UpdateSpeaker
from voxsieve.schema.voice_ids import DeleteVoice
from voxsieve.schema.watchlists import Unwatch
from voxsieve.schema.web import CreateKeyOptions
from voxsieve.service.erasure_restorer import ErasureRestorer
from voxsieve.service.recovery import require_recovery
from voxsieve.service.requests import Origin, Position, Request, get_timestamp
from voxsieve.service.web.audited_access import AuditedAccessControl
from voxsieve.state.erasure_records import ErasureOutbox, decode_erasure_record
from voxsieve.state.web_store import open_web_store
from voxsieve_engine.extraction.batch import Extraction


class Deployment:
    """Direct writers on a store that workers serve."""

    def __init__(self, server, model):
        self.server, self.model, self.records = server, model, []
        self.gallery, self.ingester = Voxsieve(server.url), VoiceprintIngester(server.url)
        self.context, self.run_command = self.ingester.context, self.ingester.service.run_command
        enroll_population(self.gallery, np.arange(20))
        self.gallery.set_watchlist("fraud")
        self.access = AuditedAccessControl(web_store := open_web_store(server.url), server.url)
        self.access.register_collections(["default"])
        self.resources = self.gallery, self.ingester, web_store

    def enroll(self, name, digest):
        extraction = Extraction(simulate_voiceprints(self.model, [1], seed=digest), [1], digest=digest)
        enroll_extractions(self.context, [(name, extraction)])

    def ingest(self, name, *speaker_ids):
        return self.ingester.ingest(name, simulate_voiceprints(self.model, speaker_ids, seed=1000 + len(name)))

    @contextmanager
    def lose_and_restore_erasures(self):
        require_recovery(store := self.gallery.collection.store)
        with lose_writes(self.server):
            yield
            self.records += ErasureOutbox(store).read_records()
        self.restore_erasures()

    def restore_erasures(self):
        self.context.collection.refresh()
        restorer = ErasureRestorer(self.context, self.server.url, is_first_recovery=True)
        restorer.add_records(self.records)
        return restorer.restore_erasures(lambda: None, is_before_replay=False)

    def list_names(self, watchlist=None):
        return {item.speaker for item in self.gallery.list(watchlist)}

    def list_voices(self):
        return sorted(name for item in self.gallery.archive.discover(1, include_known=True) for name in item.recordings)

    def close(self):
        for resource in self.resources:
            resource.close()


@pytest.fixture
def deployment(tmp_path, model, monkeypatch):
    monkeypatch.setattr("voxsieve.service.erasure_journal._COPY_TIMEOUT_SECONDS", 0)
    with Redis(tmp_path / "redis") as server, closing(Deployment(server, model)) as deployment:
        yield deployment


def wait_for_next_millisecond():
    timestamp = get_timestamp()
    wait_until(lambda: get_timestamp() > timestamp)


def test_every_kind_of_erasure_of_a_speaker_is_restored_once(deployment):
    gallery = deployment.gallery
    gallery.set_watchlist("dropped")
    for watchlist, speaker in (("fraud", "~1"), ("fraud", "~2"), ("dropped", "~3")):
        gallery.watch(watchlist, speaker)
    for digest in (1, 2):
        deployment.enroll("ann", digest)
    with deployment.lose_and_restore_erasures():
        gallery.delete("~4")
        gallery.unwatch("fraud", "~1")
        gallery.drop_watchlist("dropped")
        deployment.run_command(RemoveRecording(speaker="ann", id=f"{2:016x}"))
        deployment.run_command(Rename(speaker="~5", target="renamed"))
        deployment.run_command(Rename(speaker="renamed", target="renamed again"))
        gallery.delete("renamed again")
        deployment.run_command(Rename(speaker="~6", target="kept"))
        deployment.run_command(UpdateSpeaker(speaker="~7", expires=datetime.now(UTC) + timedelta(seconds=0.5)))
        wait_until(lambda: gallery.list() and gallery.collection.store.count_entries() == 18)
    # The rename of ~6 is lost, which must not lose the speaker.
    assert deployment.list_names() == {"ann", *(f"~{index}" for index in range(20) if index not in (4, 5, 7))}
    assert (deployment.list_names("fraud"), deployment.list_names("dropped")) == ({"~2"}, set())
    assert {item.speaker: item.recordings for item in gallery.list()}["ann"] == 1

    wait_for_next_millisecond()
    deployment.enroll("~4", 1)
    deployment.enroll("ann", 2)
    gallery.watch("fraud", "~1")
    assert deployment.restore_erasures() == 0
    assert ("~4" in deployment.list_names(), deployment.list_names("fraud")) == (True, {"~1", "~2"})


def test_every_kind_of_erasure_in_the_archive_is_restored_once(deployment):
    archive = deployment.gallery.archive
    deployment.ingest("a", 100, 101)
    second, third = deployment.ingest("bb", 102, 103), deployment.ingest("ccc", 104, 105, 8)
    with deployment.lose_and_restore_erasures():
        archive.delete("a")
        archive.delete_appearance(f"{second.id}:1")
        archive.delete_voice(third.voice_ids[0])
        assert deployment.gallery.delete("~8", appearances=True).erasure.archive_recordings == 1
    assert deployment.list_voices() == ["bb", "ccc"]
    assert [item.recording for item in archive.recordings()] == ["bb", "ccc"]

    wait_for_next_millisecond()
    deployment.ingest("a", 100, 101)
    assert deployment.restore_erasures() == 0
    assert deployment.list_voices() == ["a", "a", "bb", "ccc"]


def test_find_forgets_the_voices_that_a_rollback_has_lost(deployment):
    deployment.ingest("a", *range(100, 120))
    with lose_writes(deployment.server):
        voice_ids = deployment.ingest("bb", 1).voice_ids
        assert deployment.gallery.archive.find(speaker="~1").total == 1
    assert deployment.gallery.archive.find(speaker="~1").total == 0
    assert deployment.ingest("ccc", 1).voice_ids != voice_ids


def test_a_revoked_key_an_ended_session_and_a_used_link_stay_invalid(deployment):
    access = deployment.access
    revoked, kept = (access.create_key(CreateKeyOptions(name=name, role="admin")) for name in ("revoked", "kept"))
    session = access.create_session(access.verify_key(kept.key))
    link_token = access.create_link("kept", url="http://127.0.0.1").url.partition("=")[2]
    with deployment.lose_and_restore_erasures():
        assert access.delete_token("session", session)
        assert access.redeem_link(link_token)
        access.revoke_key("revoked")
    assert (access.verify_key(revoked.key), access.verify_key(kept.key).name) == (None, "kept")
    assert (access.verify_token("session", session), access.redeem_link(link_token)) == (None, None)

    replacement = access.create_key(CreateKeyOptions(name="revoked", role="reader"))
    assert (deployment.restore_erasures(), access.verify_key(replacement.key).role) == (0, "reader")


def test_an_erasure_reaches_a_speaker_in_a_recreated_collection(deployment, tmp_path):
    deployment.gallery.export(backup_path := tmp_path / "backup.zip")
    require_recovery(deployment.gallery.collection.store)
    deployment.gallery.delete("~1")
    deployment.records = ErasureOutbox(deployment.gallery.collection.store).read_records()
    with deployment.server.create_client() as client:
        client.flushall()
    deployment.context.collection.refresh()
    with Voxsieve(deployment.server.url) as gallery:
        gallery.set_watchlist("other")  # The collection now has another secret.
        gallery.import_backup(backup_path)
        assert deployment.restore_erasures() == 1
        assert {item.speaker for item in gallery.list()} == {f"~{index}" for index in range(20) if index != 1}


def test_an_import_after_the_recovery_of_an_empty_redis_skips_what_was_erased(deployment, tmp_path):
    for digest in (1, 2):
        deployment.enroll("ann", digest)
    deployment.gallery.export(backup_path := tmp_path / "backup.zip")
    require_recovery(deployment.gallery.collection.store)
    for command in (
        Delete(speaker="~1"),
        Rename(speaker="~2", target="erased"),
        Delete(speaker="erased"),
        Rename(speaker="~3", target="kept"),
        RemoveRecording(speaker="ann", id=f"{2:016x}"),
    ):
        deployment.run_command(command)
    deployment.records = ErasureOutbox(deployment.gallery.collection.store).read_records()
    with deployment.server.create_client() as client:
        client.flushall()
    with Voxsieve(deployment.server.url) as gallery:
        gallery.set_watchlist("other")  # The collection now has another secret.
        assert deployment.restore_erasures() == 0
        assert sorted(gallery.import_backup(backup_path).erased_speakers) == ["~1", "~2"]
        assert len(gallery.list_recordings("ann")) == 1


def test_the_retry_of_a_delete_that_stopped_before_its_record_is_restored(deployment, monkeypatch):
    with deployment.lose_and_restore_erasures():
        with monkeypatch.context() as patch:
            patch.setattr(ErasureOutbox, "add_records", lambda *_: None)
            deployment.run_command(Delete(speaker="~1"))
        deployment.run_command(Rename(speaker="~2", target="kept"))
        events = deployment.ingester.service.answer_requests([Request(Delete(speaker=name)) for name in ("~1", "~2")])
        assert [event.code for event in events] == ["not_found"] * 2
    assert deployment.list_names() & {"~1", "~2"} == {"~2"}


def test_a_replayed_request_spares_what_was_stored_under_its_name_later(deployment):
    """A store that a backup has filled has no watermarks, so recovery applies every retained request."""
    timestamp = get_timestamp()
    wait_for_next_millisecond()
    for digest in (1, 2):
        deployment.enroll("ann", digest)
    deployment.run_command(removal := RemoveRecording(speaker="ann", id=f"{2:016x}"))
    deployment.enroll("ann", 2)
    event = deployment.ingest("a", 100)
    commands = [
        removal,
        Delete(speaker="ann"),
        Rename(speaker="ann", target="other"),
        DeleteRecording(recording="a"),
        DeleteAppearance(id=f"{event.id}:1"),
        DeleteVoice(voice_id=event.voice_ids[0]),
    ]
    for offset, command in enumerate(commands):
        origin = Origin(None, timestamp, Position(0, offset, timestamp), is_recovery=True)
        deployment.ingester.service.answer_requests([Request(command, origin)])
        assert (len(deployment.gallery.list_recordings("ann")), deployment.list_voices()) == (2, ["a"])


def build_removal_requests(deployment):
    for digest in (1, 2):
        deployment.enroll("ann", digest)
    deployment.gallery.watch("fraud", "~1")
    events = [deployment.ingest(name, index) for index, name in enumerate(["a", "bb", "ccc"], 30)]
    commands = [
        DeleteRecording(recording="a"),
        DeleteAppearance(id=f"{events[1].id}:1"),
        DeleteVoice(voice_id=events[2].voice_ids[0]),
        Delete(speaker="~2"),
        RemoveRecording(speaker="ann", id=f"{2:016x}"),
        Unwatch(speaker="~1", watchlist="fraud"),
    ]
    wait_for_next_millisecond()
    positions = [Position(0, offset, get_timestamp()) for offset in range(len(commands))]
    return [
        Request(command, Origin(f"request {position.offset}", position.timestamp, position))
        for command, position in zip(commands, positions, strict=True)
    ]


def test_a_removal_that_the_journal_has_restored_keeps_its_first_answer(deployment):
    requests = build_removal_requests(deployment)
    with deployment.lose_and_restore_erasures(), closing(VoiceprintIngester(deployment.server.url)) as first_worker:
        first_results = first_worker.service.answer_requests(requests)
    assert [result.code for result in first_results] == [None] * len(requests)
    results = deployment.ingester.service.answer_requests(requests)
    for event in first_results[3], results[3]:  # Outside a worker, it includes the duration of this attempt's scrub.
        event.erasure = msgspec.structs.replace(event.erasure, files_clean_by=None)
    assert results == first_results
    assert not {"ann", "~1", "~2"} & set(re.findall(r"[\w~]+", msgspec.json.encode(deployment.records).decode()))
    # A repeat with the request id gets that answer too, and another request finds nothing.
    position = Position(0, 10, get_timestamp())
    origins = [
        Origin(name, position.timestamp, position._replace(partition=index))
        for index, name in enumerate(["request 3", "new"], 1)
    ]
    results = deployment.ingester.service.answer_requests([Request(requests[3].command, item) for item in origins])
    assert [result.code for result in results] == [None, "not_found"]


def test_a_removal_that_stopped_before_its_receipt_reports_what_it_removed(deployment, monkeypatch):
    service, requests = deployment.ingester.service, build_removal_requests(deployment)[:3]
    results = []
    for request in requests:
        with monkeypatch.context() as patch, pytest.raises(StoreUnavailableError):
            patch.setattr(deployment.context, "request_scrub", Mock(side_effect=StoreUnavailableError("down")))
            service.answer_requests([request])
        results += service.answer_requests([request])
    assert [result.type for result in results] == ["recording_deleted", "appearance_deleted", "voice_deleted"]
    assert (results[0].recording, results[0].voices, results[2].appearances) == ("a", 1, 1)


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": "speaker_receipt", "keys": [1], "item": "0a1b", "receipt": "{}"},
        {"kind": "speaker", "keys": [1], "collection_id": "a"},
        {"kind": "voices", "keys": [1], "collection_id": "a"},
        {"kind": "speaker", "keys": [1], "collection_id": "a" * 65, "name_digests": [1]},
        {"kind": "speaker", "keys": [1], "collection_id": "a", "name_digests": [-1]},
        {"kind": "voices", "keys": [-1]},
        {"kind": "api_key", "keys": []},
    ],
)
def test_a_malformed_record_is_not_decoded(fields):
    with pytest.raises(msgspec.DecodeError):
        decode_erasure_record(msgspec.json.encode(fields | {"timestamp": 1}))


def test_without_workers_a_removal_is_on_disk_before_it_is_acknowledged(deployment):
    gallery, access, server = deployment.gallery, deployment.access, deployment.server
    gallery.watch("fraud", "~1")
    key = access.create_key(CreateKeyOptions(name="revoked", role="admin"))
    with server.create_client() as client:
        client.save()
    for remove in (lambda: gallery.unwatch("fraud", "~1"), lambda: access.revoke_key("revoked")):
        assert remove().notices is None
        server.kill()
        server.start()
        assert deployment.list_names("fraud") == set()
    assert access.verify_key(key.key) is None


def test_a_receipt_says_that_a_disconnected_replica_may_undo_the_erasure(deployment, tmp_path):
    gallery, access = deployment.gallery, deployment.access
    gallery.watch("fraud", "~1")
    access.create_key(CreateKeyOptions(name="revoked", role="admin"))
    event = deployment.ingest("a", 100, 101)
    with Redis(tmp_path / "replica") as replica, deployment.server.create_client() as primary:
        attach_replica(replica.create_client(), primary)
        assert gallery.delete("~2").notices is None
        replica.create_client().replicaof("NO", "ONE")
        wait_until(lambda: not primary.info("replication")["connected_slaves"])
        results = [
            gallery.delete("~3"),
            gallery.unwatch("fraud", "~1"),
            gallery.archive.delete_voice(event.voice_ids[0]),
            gallery.archive.delete("a"),
            access.revoke_key("revoked"),
        ]
        for result in results:
            assert [(item.code, "disconnected" in item.message) for item in result.notices] == [("not_durable", True)]
        with Voxsieve(replica.url) as promoted:
            assert {"~2", "~3"} & {item.speaker for item in promoted.list()} == {"~3"}
