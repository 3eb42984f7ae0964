"""Small collections of random vectors, written without the service layer."""

from datetime import UTC, datetime
from functools import cache

import msgspec
import numpy as np

from voxsieve.state.backup import open_backup
from voxsieve.state.collection import Collection
from voxsieve.state.location import open_store
from voxsieve.state.profiles import SpeakerProfile, decode_profile
from voxsieve.state.stores.base import FIELDS, SECTION_NAMES, Change
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.models.catalog import build_external_model

DIM = 64
load_model = cache(lambda: build_external_model(DIM))


def create_collection(location, name="default", speaker_count=0):
    collection = Collection(open_store(location, name), load_model())
    collection.create()
    add_recordings(collection, [f"speaker {index:05}" for index in range(speaker_count)])
    return collection


def add_recordings(collection, speakers, seed=0):
    """Add one recording to each speaker, and return its fields."""
    rng = np.random.default_rng(seed)
    voiceprints = Voiceprints.from_embeddings(rng.standard_normal((len(speakers), DIM), "f"), 10.0)
    entries = collection.encode_recordings(voiceprints, rng.integers(2**63, size=len(speakers)))
    keys = list(map(collection.hash_speaker_name, speakers))
    changes = []
    for speaker, key, entry, old in zip(speakers, keys, entries, read_profiles(collection, keys), strict=True):
        count = decode_profile(old).recordings + 1 if old else 1
        profile = SpeakerProfile(
            speaker=speaker, recordings=count, speech_seconds=10 * count, enrolled=datetime(2020, 1, 1, tzinfo=UTC)
        )
        changes.append(Change(key, old, replace={"profile": msgspec.json.encode(profile)}, append=entry))
    assert all(collection.store.write_changes(changes))
    return entries


def erase_speakers(collection, speakers, timestamp=1000):
    keys = list(map(collection.hash_speaker_name, speakers))
    pairs = zip(keys, read_profiles(collection, keys), strict=True)
    assert all(collection.store.write_changes([Change(k, old, delete=True, tombstone=timestamp) for k, old in pairs]))


def read_profiles(collection, keys):
    return collection.store.read_entries(keys, ["profile"]).columns["profile"]


def read_speakers(collection):
    """Every live entry, by its speaker's name."""
    entries = dict(row for page in collection.store.iter_changes({}, FIELDS) for row in page.iter_entries())
    return {decode_profile(entry["profile"]).speaker: entry for entry in entries.values() if entry}


def restore_backup(path, location, name="default"):
    """Return the collection and the backup's reader."""
    with open_backup(path) as backup:
        collection = backup.prepare_collection(Collection(open_store(location, name)))
        for section in SECTION_NAMES:
            for page in backup.iter_pages(collection, section):
                changes = [Change(key, None, replace=entry) for key, entry in page.iter_entries()]
                collection.store.get_section(section).write_changes(changes)
    return collection, backup
