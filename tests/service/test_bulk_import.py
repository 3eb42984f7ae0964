"""A large import of vectors stores and answers what the same rows give one at a time."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from msgspec.structs import replace

from voxsieve import Voxsieve
from voxsieve.interfaces.python import vectors as vector_runs
from voxsieve.service.handlers import enrollment
from voxsieve.service.speakers.bulk import insert_new_speakers
from voxsieve.state.profiles import decode_profile
from voxsieve.state.stores.base import FIELDS
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.formats.vectors import Vectors

ROW_COUNT = 60


def build_vectors(model, speakers, seed):
    rng = np.random.default_rng(seed)
    embeddings = rng.standard_normal((len(speakers), model.dim), "f")
    embeddings[::7] = 0  # These rows are rejected, the first among them.
    voiceprints = Voiceprints.from_embeddings(embeddings, rng.uniform(1, 30, len(speakers)), embeddings[:, 0] > 0)
    return Vectors(voiceprints, list(map(str, range(len(speakers)))), speakers, model.fingerprint)


def import_and_read(gallery, model, options):
    gallery.set_watchlist("fraud")
    list(gallery.enroll_vectors(build_vectors(model, ["a", "speaker 1", "speaker 2"], 0)))
    speakers = [f"speaker {index}" for index in np.random.default_rng(1).integers(0, 40, ROW_COUNT)]
    speakers[3:6] = " speaker 50\u200b", "speaker 50", "\n"  # Two spellings of one name, and an invalid one.
    events = list(gallery.enroll_vectors(build_vectors(model, speakers, 2), **options))
    store, entries = gallery.collection.store, {}
    for page in store.iter_changes({}, FIELDS):
        for _, entry in page.iter_entries():
            profile = replace(decode_profile(entry.pop("profile")), enrolled=None)
            entries[profile.speaker] = profile, entry
    notices = {(row, item.code): item.llr for row, event in enumerate(events) for item in event.notices or []}
    return notices, [replace(event, notices=None) for event in events], entries, len(store.list_expired_keys(1e12))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"watchlist": "fraud", "consent": "7", "expires": datetime.now(UTC) + timedelta(1), "metadata": {"a": "b"}},
        {"watchlist": "unknown"},
    ],
    ids=["plain", "options", "rejected"],
)
def test_a_bulk_import_equals_the_ledger_s(location, collection_name, model, monkeypatch, options):
    monkeypatch.setattr(enrollment, "insert_new_speakers", lambda *arguments: {})
    monkeypatch.setattr(enrollment, "BATCH_VECTORS", 1)
    with Voxsieve(location, collection=collection_name, check_lookalikes=False) as gallery:
        expected_notices, *expected = import_and_read(gallery, model, options)
    inserted_counts = []

    def count_inserted(*arguments):
        inserted_counts.append(len(events := insert_new_speakers(*arguments)))
        return events

    monkeypatch.setattr(enrollment, "insert_new_speakers", count_inserted)
    monkeypatch.setattr(enrollment, "BATCH_VECTORS", 4)
    monkeypatch.setattr(vector_runs, "BATCH_ROWS", ROW_COUNT // 2)
    with Voxsieve(location, collection=f"{collection_name}-bulk", check_lookalikes=False) as gallery:
        notices, *actual = import_and_read(gallery, model, options)
    assert (notices, actual) == (pytest.approx(expected_notices, abs=0.002), expected)
    assert bool(notices) == (options.get("watchlist") != "unknown")
    assert [count > 0 for count in inserted_counts] == [options.get("watchlist") != "unknown"] * 2
