"""The oracles that need a whole run's record, or the store itself."""

from collections import Counter

from tests.support.load.archive import ArchiveWorkload
from tests.support.load.deployment import COLLECTION
from tests.support.load.workload import check_equal
from voxsieve import Voxsieve


def verify_store(traffic):
    """Nothing is damaged, and the store holds exactly the reference models' speakers and recordings."""
    speakers = {name: count for item in traffic.workloads for name, count in item.recording_counts.items()}
    recordings = [name for item in traffic.workloads if isinstance(item, ArchiveWorkload) for name in item.receipts]
    with Voxsieve(traffic.deployment.store_url, collection=COLLECTION) as gallery:
        check_equal({item.speaker: item.recordings for item in gallery.list()}, speakers, "the stored speakers")
        stored_recordings = sorted(item.recording for item in gallery.archive.recordings())
        check_equal(stored_recordings, sorted(recordings), "the stored recordings")
        result = gallery.check()
    expected = [], len(speakers), len(recordings), len(recordings)
    check_equal((result.damaged, result.speakers, result.recordings, result.voices), expected, "the store's check")


def verify_alerts(alerts):
    """Each alert has one hit id and one webhook id. The stream sends it again only if the store has lost it."""
    repeated_hits = {name: events for name, events in alerts.events.items() if len(dict(events)) > 1}
    check_equal(repeated_hits, {}, "alerts with several hit ids")
    repeated_events = {name: events for name, events in alerts.events.items() if len(set(events)) < len(events)}
    check_equal(repeated_events, {}, "alerts that the event stream has repeated within one run of the store")
    repeated_webhooks = {name: ids for name, ids in alerts.get_webhook_ids().items() if len(set(ids)) > 1}
    check_equal(repeated_webhooks, {}, "alerts with several webhook ids")


def verify_topic_alerts(result_log):
    repeated = {identity: count for identity, count in _count_topic_alerts(result_log).items() if count > 1}
    check_equal(repeated, {}, "alerts that the topic has several times")


def _count_topic_alerts(result_log):
    """Of calls and of archived recordings. The web role adds `#` and an id to a call's name."""
    return Counter(
        (
            result.get("call", "").partition("#")[0] or result["appearance_id"],
            result["watchlist"],
            result["matches"][0]["speaker"],
        )
        for results in result_log.results.values()
        for _, result in results
        if result.get("stage") == "alert" or ("appearance_id" in result and result["outcome"] == "match")
    )


def count_repeats(traffic):
    """A webhook and an event are delivered at least once, under one id."""
    counts = Counter({"alerts on the topic": len(_count_topic_alerts(traffic.result_log))})
    for ids in traffic.alerts.get_webhook_ids().values():
        counts.update({"webhook alerts": 1, "repeats of those, with the same id": len(ids) - 1})
    for events in traffic.alerts.events.values():
        counts.update(
            {"event stream alerts": 1, "repeats of those after a rollback, with the same id": len(events) - 1}
        )
    return counts
