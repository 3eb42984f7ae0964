import json
from collections import defaultdict
from contextlib import suppress
from types import SimpleNamespace

import pytest

from tests.support.samples import get_sample_path
from tests.support.servers.redis import Redis
from voxsieve import Voxsieve
from voxsieve.interfaces.kafka.assignment import Assignment, Config
from voxsieve.interfaces.kafka.messages import Incoming
from voxsieve.interfaces.kafka.roles.ingest import IngestWorker
from voxsieve.interfaces.kafka.workers.host import WorkerHost
from voxsieve.schema.errors import StoreRollbackError, StoreUnavailableError
from voxsieve.service.ledger import EntryWrite, Ledger
from voxsieve.service.recovery import RecoveryBarrier, mark_recovered, require_recovery
from voxsieve.service.requests import Origin, Position
from voxsieve.state.location import open_store


def test_a_store_that_restarts_empty_is_not_searched_until_it_is_recovered(tmp_path):
    with Redis(tmp_path) as redis:
        running_barrier = RecoveryBarrier(open_store(redis.url, "recovery"))
        running_barrier.confirm_reads()
        redis.kill()
        redis.start()
        running_barrier._store = store = open_store(redis.url, "recovery")
        with pytest.raises(StoreUnavailableError, match="not yet checked"):
            running_barrier.confirm_reads()
        require_recovery(store)
        with pytest.raises(StoreUnavailableError, match="not yet checked"):
            (new_barrier := RecoveryBarrier(store)).confirm_reads()
        mark_recovered(store, store.get_run_id_and_uptime()[0], 0, 1)
        for barrier in (running_barrier, new_barrier):
            with pytest.raises(StoreUnavailableError, match="read again"):
                barrier.confirm_reads()
            barrier.confirm_reads()


def restore_snapshot(server):
    server.kill()
    server.start()  # It loads the last SAVE.


@pytest.fixture
def worker_setup(tmp_path, monkeypatch):
    """An ingest worker on a real Redis, which has a snapshot. Its topic is `records`, by partition."""
    records, answered_offsets, recording_counts = defaultdict(list), {}, []

    def add_enrollment(partition, sample_index):
        audio, timestamp = get_sample_path("john", sample_index).read_bytes(), 1000 + sample_index
        fields = {"offset": len(records[partition]), "timestamp": timestamp, "key": b"john", "value": audio}
        records[partition].append(record := SimpleNamespace(partition=partition, headers=[], **fields))
        return Incoming.from_record(record)

    async def read_batches(partition, start, stop, batch_size):
        if start < stop:
            yield records[partition.partition][start:stop]

    async def return_zero(*arguments, **options):
        return 0

    async def find_answered_offsets():
        return answered_offsets

    async def publish_replies(replies):
        recording_counts.extend(json.loads(reply.value)["recordings"] for reply in replies)

    monkeypatch.setattr("voxsieve.interfaces.kafka.roles.writer.restore_erasures", return_zero)
    reader = SimpleNamespace(read_batches=read_batches, find_offset_by_time=return_zero)
    with Redis(tmp_path) as server:
        config = Config(kafka="127.0.0.1:1", store=server.url, collections=["default"])  # No worker is started.
        host = WorkerHost(Assignment(config, "ingest", 0, str(tmp_path / "worker")), SimpleNamespace(reader=reader))
        worker = IngestWorker(host, "default")
        worker.publish_replies, worker.subscription.get_next_offset = publish_replies, return_zero
        worker._find_answered_offsets = find_answered_offsets
        worker.collection.create()
        server.create_client().save()
        yield SimpleNamespace(
            worker=worker,
            server=server,
            add_enrollment=add_enrollment,
            answered_offsets=answered_offsets,
            recording_counts=recording_counts,
        )


async def answer_messages(worker, messages):
    await worker._retry_until_stored(lambda: worker.handle_messages(messages))


async def test_a_write_that_recovery_applied_is_applied_again_after_a_rollback(worker_setup):
    messages = [worker_setup.add_enrollment(0, index) for index in (1, 2)]
    await worker_setup.worker._recover_partitions({0: 1})
    assert worker_setup.recording_counts == [1]
    restore_snapshot(worker_setup.server)
    await answer_messages(worker_setup.worker, messages)
    assert (worker_setup.recording_counts[-1], Voxsieve(worker_setup.server.url).list()[0].recordings) == (2, 2)


async def test_a_write_in_progress_during_a_rollback_does_not_overtake_the_replay(worker_setup):
    worker, apply_messages = worker_setup.worker, worker_setup.worker.apply_messages

    async def apply_after_rollback(messages):
        worker.apply_messages = apply_messages
        restore_snapshot(worker_setup.server)
        with suppress(StoreUnavailableError):  # As another thread would, this replaces the broken connection.
            worker.collection.store.count_entries()
        await apply_messages(messages)

    await answer_messages(worker, [worker_setup.add_enrollment(0, 1)])
    worker_setup.answered_offsets[0], worker.apply_messages = 1, apply_after_rollback
    await answer_messages(worker, [worker_setup.add_enrollment(1, 2)])
    assert worker_setup.recording_counts == [1, 1, 2]


def test_the_rollback_of_a_write_that_was_seen_only_as_a_replay_is_detected(tmp_path):
    def apply_write(ledger, offset):
        write = EntryWrite(1, Origin(position=Position(0, offset, 1000 + offset)), lambda entry, change: None)
        return ledger.apply_writes([write])[0]

    with Redis(tmp_path) as server:
        server.create_client().save()
        assert apply_write(Ledger(open_store(server.url, "default")), 0) == "unchanged"
        ledger = Ledger(open_store(server.url, "default"))
        assert apply_write(ledger, 0) is None
        restore_snapshot(server)
        ledger._store = open_store(server.url, "default")
        with pytest.raises(StoreRollbackError):
            apply_write(ledger, 1)
