"""Moving a collection to a new generation while searches and writes go on."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from voxsieve.schema.errors import ConcurrentReindexError
from voxsieve.state.codes import backfill_codes
from voxsieve.state.collection import Collection
from voxsieve.state.generation import Generation
from voxsieve.state.settings import Settings
from voxsieve.state.stores.base import Cursor
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.index.catalog import CLUSTER_INDEXES
from voxsieve_engine.index.encoder import MAX_CLUSTERS, SAMPLES_PER_CLUSTER
from voxsieve_engine.index.encoder_fitting import MIN_SPEAKERS_TO_CLUSTER
from voxsieve_engine.scoring.backend import Backend

_SAMPLE_RECORDINGS = MAX_CLUSTERS * SAMPLES_PER_CLUSTER
# Training all the clusters takes most of a minute, so a collection whose index does not use them gets fewer.
_COARSE_SAMPLE_RECORDINGS = _SAMPLE_RECORDINGS // 8
_SAMPLED_PER_SPEAKER = 100
# Retraining at each fourfold growth adds a third to the cost of coding every recording once.
_GROWTH_FACTOR = 4
_DRIFT_SAMPLE = 256
_DRIFT_TOLERANCE = 0.1


def sample_gallery(collection: Collection, limit: int = _SAMPLE_RECORDINGS) -> tuple[Voiceprints, Array] | None:
    """About `limit` recordings, and their speakers' keys. Keys are hashes, so the low ones are a uniform sample."""
    batches: list[tuple[Voiceprints, Array]] = []
    cutoff = np.iinfo(np.int64).max
    for page in collection.store.iter_changes({}, ["vectors"]):
        speakers = collection.codec.decode(page).speakers
        owners = np.repeat(speakers.keys, speakers.counts)
        ranks = np.arange(len(owners)) - np.repeat(np.cumsum(speakers.counts) - speakers.counts, speakers.counts)
        mask = (owners <= cutoff) & (ranks < _SAMPLED_PER_SPEAKER)
        batches.append((speakers.voiceprints[mask], owners[mask]))
        while sum(len(keys) for _, keys in batches) > 1.25 * limit:
            cutoff = cutoff // 5 * 4
            batches = [(rows[keys <= cutoff], keys[keys <= cutoff]) for rows, keys in batches]
    if not any(len(keys) for _, keys in batches):
        return None
    return Voiceprints.concatenate([rows for rows, _ in batches]), np.concatenate([keys for _, keys in batches])


def reindex_if_stale(collection: Collection) -> None:
    if is_stale(collection):
        with suppress(ConcurrentReindexError):
            reindex(collection)


def is_stale(collection: Collection) -> bool:
    """Whether the collection's index uses clusters, and the gallery has outgrown them or drifted from them."""
    collection.refresh()
    if collection.settings.index not in CLUSTER_INDEXES:
        return False
    count = collection.store.count_entries()
    if count < MIN_SPEAKERS_TO_CLUSTER:
        return False
    generation = collection.generation
    if generation.mean_similarity is None or count >= _GROWTH_FACTOR * generation.speakers:
        return True
    if generation.is_coarse:
        return True
    # With few new speakers the estimate is noisy, and a reindex could not change it.
    if count - generation.speakers < max(_DRIFT_SAMPLE, generation.speakers // 10):
        return False
    page = collection.store.read_entries(collection.store.list_latest_keys(_DRIFT_SAMPLE), ["vectors"])
    recent = generation.backend.compute_directions(collection.codec.decode(page).speakers.voiceprints)
    return generation.encoder.compute_mean_similarity(recent) < (1 - _DRIFT_TOLERANCE) * generation.mean_similarity


def reindex(
    collection: Collection,
    backend: Backend | None = None,
    progress: Callable[[int], object] = lambda done: None,
) -> Generation:
    """Retrain the clusters, on a new back end if one is given, write every record's codes, and switch over.

    A reader that meets a record without current codes computes them, so an interruption loses nothing.
    """
    fingerprint = collection.settings.model  # `backend` was fitted to this model's voiceprints.
    collection.create_with_same_model()
    old, store = collection.generation, collection.store
    is_coarse = collection.settings.index not in CLUSTER_INDEXES
    # A new back end alone is no reason to train clusters that the collection has never needed.
    skips_training = is_coarse and backend is not None and old.mean_similarity is None
    sample_size = _COARSE_SAMPLE_RECORDINGS if is_coarse else _SAMPLE_RECORDINGS
    sample, backend = None if skips_training else sample_gallery(collection, sample_size), backend or old.backend
    new = replace(
        Generation.build(collection.model, backend, 1 - old.slot, store.count_entries(), sample), is_coarse=is_coarse
    )
    cursor: Cursor = {}
    if collection.stores_codes:
        backfill_codes(store, collection.codec, new, cursor, progress)
    collection.save_generation(new)
    dropped: list[int | None] = []

    def switch(settings: Settings) -> Settings:
        if settings.generation != old.id:
            collection.drop_generation(new.id)
            raise ConcurrentReindexError("another process changed the collection's indexes meanwhile; try again")
        if backend.digest == old.backend.digest:
            dropped[:] = [old.id]
            return replace(settings, generation=new.id)
        dropped[:] = [settings.previous_generation]
        backends = [*(digest for digest in settings.backends if digest != backend.digest), backend.digest]
        scoring = settings.scoring if backend.supports_scoring(settings.scoring) else backend.scoring
        return replace(settings, generation=new.id, previous_generation=old.id, backends=backends, scoring=scoring)

    collection.update(switch)
    collection.require_model(fingerprint)
    if collection.stores_codes:  # Writers used the old generation until they saw the switch.
        backfill_codes(store, collection.codec, new, cursor)
    for generation_id in filter(None, dropped):
        collection.drop_generation(generation_id)
    return new
