"""The successor of a crashed live worker may publish results again, and a call's receiver gets each once."""

import asyncio
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest

from tests.review.fixtures import build_call_result
from tests.support.rollback import lose_writes
from tests.support.servers.redis import Redis
from voxsieve.interfaces.kafka.admin.clients import KafkaClients
from voxsieve.interfaces.kafka.assignment import Assignment, Config
from voxsieve.interfaces.kafka.broker import Broker
from voxsieve.interfaces.kafka.client.session import RemoteCall
from voxsieve.interfaces.kafka.messages import Incoming
from voxsieve.interfaces.kafka.replies import encode_replies
from voxsieve.interfaces.kafka.roles.call_checkpoints import CallCheckpoints
from voxsieve.interfaces.kafka.roles.call_outbox import CallOutbox
from voxsieve.interfaces.kafka.roles.call_state import PartitionCallState
from voxsieve.interfaces.kafka.roles.live import LiveWorker
from voxsieve.interfaces.kafka.topics import Topics, create_topics
from voxsieve.interfaces.kafka.workers.consumer import EvictedError
from voxsieve.interfaces.kafka.workers.host import WorkerHost
from voxsieve.schema.search import CallResult, Listen
from voxsieve.service.recovery import RecoveryPendingError, require_rebuild
from voxsieve.service.requests import Position, get_timestamp
from voxsieve.state.location import open_store


def list_accepted(watchlists, *items):
    """Each item is a watchlist, a stage and a speaker. Return the accepted ones, and whether the call has finished."""
    call, accepted = RemoteCall(None, Listen(call="line-1", watchlist=watchlists)), []
    for watchlist, stage, speaker in items:
        result = build_call_result(speaker, 1.0, stage, 2.0)
        result.watchlist = watchlist
        accepted += [(watchlist, stage, speaker)] if call.accept_result(result) else []
    return accepted, call.is_finished


def test_an_alert_is_accepted_once_for_each_watchlist_and_speaker():
    alerts = [("fraud", "alert", "ann"), ("fraud", "alert", "bob"), ("vip", "alert", "ann")]
    assert list_accepted("fraud,vip", *alerts, *alerts) == (alerts, False)
    results = [(None, "alert", "ann"), (None, "final", "ann")]
    assert list_accepted(None, results[0], *results, *results) == (results, True)


def test_a_repeated_final_result_does_not_stand_for_another_watchlist():
    fraud, vip = ("fraud", "final", "ann"), ("vip", "final", "ann")
    assert list_accepted("fraud,vip", fraud, ("fraud", "provisional", "ann"), fraud) == ([fraud], False)
    assert list_accepted("fraud,vip", fraud, fraud, vip) == ([fraud, vip], True)


def test_a_rejection_ends_every_watchlist():
    call = RemoteCall(None, Listen(call="line-1", watchlist="fraud,vip"))
    assert (call.accept_result(CallResult.build_rejection("invalid_request", "")), call.is_finished) == (True, True)


def test_an_idle_partitions_checkpoint_is_written_again_after_a_rollback(tmp_path):
    state = PartitionCallState(None, None)
    state.watermark, state.is_dirty = Position(0, 7, 1000).advance_watermark(None), True

    def run_ticks():
        for _ in range(2):  # The first write only learns what the store has.
            checkpoints.mark_outdated({0: state})
            checkpoints.save_dirty({0: state})

    with Redis(tmp_path) as redis:
        checkpoints = CallCheckpoints(open_store(redis.url, "calls"))
        with lose_writes(redis):
            run_ticks()
        run_ticks()
        assert checkpoints.read_checkpoint(0) == state.encode_checkpoint()


def test_a_new_call_is_not_checked_against_a_store_that_awaits_recovery(tmp_path):
    worker, store = LiveWorker.__new__(LiveWorker), open_store(tmp_path, "calls")
    collection = SimpleNamespace(store=store, refresh=int, require_model=len)
    worker.context = SimpleNamespace(collection=collection, check_collection_not_lost=int)
    worker._states, worker._fingerprint = {0: PartitionCallState(None, None)}, ""
    require_rebuild(store)
    with pytest.raises(RecoveryPendingError):
        worker._consume_messages([SimpleNamespace(partition=0, key="line-1")])


async def test_a_copy_of_the_store_from_before_the_first_call_loses_no_chunk(tmp_path):
    ranges, store = [], open_store(tmp_path, "calls")

    async def read_batches(partition, start, stop, batch_size):
        ranges.append((start, stop))
        for records in ():
            yield records

    for next_offset in 0, 5:  # The second worker finds the store as the first left it before any call.
        worker = LiveWorker.__new__(LiveWorker)
        worker._states, worker.topic, worker.run_blocking = {}, "live", asyncio.to_thread
        worker.context = SimpleNamespace(collection=SimpleNamespace(store=store), searcher=None)
        worker.reader = SimpleNamespace(read_batches=read_batches)
        await worker._restore_partition(0, next_offset)
        worker._checkpoints.save_dirty(worker._states)
    assert ranges == [(0, 5)]


async def test_a_successor_publishes_only_the_alerts_that_the_topic_lacks(kafka, collection_name):
    topics, broker = Topics.for_collection(collection_name), Broker([kafka])
    await create_topics(broker, topics, 2, timedelta(hours=1))
    start_timestamp = get_timestamp()

    def build_replies(result, message):
        result.origin, result.request_id = message.build_reply_envelope(topics.live).origin, "line-1"
        return encode_replies(topics, "live", result, "line-1", message.reply_headers)

    async def publish_results(first_offset, offset, *results):
        """As a new worker would, for the call that starts at `first_offset`. Return the topics that it wrote to."""
        headers = {"request-id": "line-1", "reply-address": "0:client"}
        message, outgoing = Incoming(0, offset, start_timestamp + offset, "line-1", b"", headers), []

        async def publish_replies(replies):
            outgoing.extend(replies)
            await clients.send_messages(replies)

        members = {"build_replies": build_replies, "publish_replies": publish_replies, "record_progress": int}
        members |= {
            "reader": clients.reader,
            "get_interruption_timestamp": get_timestamp,
            "require_membership": int,
        }
        outbox = CallOutbox(SimpleNamespace(topics=topics, topic=topics.live, **members))
        results = [build_call_result(speaker, 1.0, stage, 2.0) for stage, speaker in results]
        for result in results:
            result.call = "line-1"
        outbox.add_results(results, message, Position(0, first_offset, start_timestamp + first_offset))
        await outbox.publish_results()
        return [reply.topic for reply in outgoing]

    both, copy_only = [topics.matches, topics.replies], [topics.replies]
    async with KafkaClients.open(broker) as clients:
        assert await publish_results(0, 3, ("alert", "ann")) == both
        assert await publish_results(0, 4, ("alert", "ann"), ("alert", "bob")) == copy_only + both
        await publish_results(0, 9, ("final", "ann"))
        # A later call has the same name. Its alerts and the earlier call's do not suppress each other.
        assert await publish_results(10, 12, ("alert", "ann"), ("alert", "eve")) == both + both
        assert await publish_results(0, 5, ("alert", "eve")) == both
        # A replay of the finished call can find a speaker who has been enrolled since.
        assert await publish_results(0, 9, ("alert", "joe"), ("final", "joe")) == both + both
        assert await publish_results(0, 9, ("alert", "joe")) == copy_only


async def test_an_evicted_worker_may_publish_no_alert_until_its_next_assignment(tmp_path):
    config = Config(kafka="127.0.0.1:1", store=str(tmp_path), collections=["calls"], session_timeout=1000)
    host = WorkerHost(Assignment(config, "live", 0, str(tmp_path / "worker")), SimpleNamespace(reader=None))
    worker = LiveWorker(host, "calls")
    assert worker.get_interruption_timestamp() == 0
    host._check_time -= 600
    worker.require_membership()
    assert worker.get_interruption_timestamp() > 0
    host._check_time -= 1100
    with pytest.raises(EvictedError):
        worker.require_membership()
    worker.subscription.assignment_time = time.monotonic()
    worker.require_membership()
