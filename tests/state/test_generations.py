"""Reindexing and adaptation."""

import gc
import weakref

import numpy as np
import pytest

from tests.support.population import enroll_population
from tests.support.samples import VOICES, get_sample_path, get_top_speaker
from voxsieve import Voxsieve, VoxsieveError
from voxsieve.state import reindexing
from voxsieve.state.reindexing import is_stale, reindex
from voxsieve.state.replicas import Replicas


@pytest.fixture
def gallery(location, collection_name, monkeypatch):
    # The secret decides the keys, and so the clusters that are trained and what a pruned index recalls.
    monkeypatch.setattr("voxsieve.state.collection.generate_secret", lambda: "fixed")
    with Voxsieve(location, collection=collection_name) as gallery:
        gallery.configure(index="kmeans")
        list(gallery.enroll_many((voice, get_sample_path(voice, 1)) for voice in VOICES))
        enroll_population(gallery, np.arange(300))
        yield gallery


def has_current_codes(collection):
    generation, pages = collection.generation, collection.store.iter_changes({}, ["vectors", "codes"])
    return all(
        (collection.codec.decode(p).slots["generation"][:, generation.slot] == generation.id).all() for p in pages
    )


def test_writes_during_a_reindex_are_kept_and_deletes_stay_deleted(gallery, location, collection_name, monkeypatch):
    other, store = Voxsieve(location, collection=collection_name), gallery.collection.store
    write, interruptions = store.write_changes, []

    def interrupted(changes):
        """Between the backfill's read of a page and its write."""
        if not interruptions:
            interruptions.append([other.delete(speaker.speaker) for speaker in other.list()[-200:]])
            other.enroll("norman", get_sample_path("norman", 2))
            assert get_top_speaker(other.search(get_sample_path("norman", 3), index="kmeans")) == "norman"
        return write(changes)

    monkeypatch.setattr(store, "write_changes", interrupted)
    before = gallery.collection.generation.id
    gallery.reindex()
    assert (store.count_entries(), store.get_value(f"generation:{before}")) == (104, None)
    assert has_current_codes(gallery.collection)
    assert get_top_speaker(other.search(get_sample_path("norman", 3), index="kmeans")) == "norman"


def test_a_replaced_index_leaves_memory_at_once(gallery):
    replicas = Replicas(gallery.collection)
    gc.disable()
    try:
        old = weakref.ref(replicas.get_replica("kmeans").index)
        gallery.reindex()
        for _ in range(10):
            replicas.sync_indexes()
        assert old() is None
    finally:
        gc.enable()


def test_a_reindex_that_is_interrupted_loses_nothing(gallery):
    with pytest.raises(ZeroDivisionError):
        reindex(gallery.collection, progress=lambda done: 1 / 0)
    assert get_top_speaker(gallery.search(get_sample_path("john", 2), index="gmm")) == "john"
    gallery.reindex()
    assert has_current_codes(gallery.collection)


def test_clusters_go_stale_with_growth(gallery):
    assert is_stale(gallery.collection)
    gallery.reindex()
    assert not is_stale(gallery.collection)
    enroll_population(gallery, np.arange(400, 1700))
    assert is_stale(gallery.collection)


def test_choosing_a_cluster_index_brings_all_the_classes(tmp_path, monkeypatch):
    monkeypatch.setattr(reindexing, "_COARSE_SAMPLE_RECORDINGS", 300)
    enroll_population(gallery := Voxsieve(tmp_path), np.arange(1200))
    gallery.reindex()
    coarse = len(gallery.collection.generation.encoder.centroids)
    gallery.configure(index="kmeans")
    assert len(gallery.collection.generation.encoder.centroids) > 2 * coarse
    assert not is_stale(gallery.collection)


def test_speakers_with_many_recordings_do_not_fill_the_sample(tmp_path):
    enroll_population(gallery := Voxsieve(tmp_path), np.repeat([1, 2], [150, 3]))
    assert sorted(np.unique(reindexing.sample_gallery(gallery.collection)[1], return_counts=True)[1]) == [3, 100]


def test_losing_the_race_to_reindex_is_no_error_for_an_enrolment(gallery, location, collection_name, monkeypatch):
    other, save = Voxsieve(location, collection=collection_name), gallery.collection.save_generation
    monkeypatch.setattr(gallery.collection, "save_generation", lambda new: (other.reindex(), save(new)))
    assert gallery.enroll("john", get_sample_path("john", 2)).type == "enrolled"
    assert gallery.collection.settings.generation == other.collection.settings.generation


def test_drift_alone_makes_clusters_stale(tmp_path):
    gallery = Voxsieve(tmp_path)
    gallery.configure(index="kmeans")
    enroll_population(gallery, np.arange(600), shift=0.6)
    gallery.reindex()
    enroll_population(gallery, np.arange(600, 900), shift=0.6)
    assert not is_stale(gallery.collection)
    enroll_population(gallery, np.arange(900, 1200), shift=-0.6)
    assert is_stale(gallery.collection)


def test_adapting_to_the_stored_vectors_and_going_back(gallery, location, collection_name):
    other = Voxsieve(location, collection=collection_name)
    gallery.configure(index="auto")
    before = other.search(get_sample_path("john", 2))
    with pytest.raises(VoxsieveError, match="has not been adapted"):
        gallery.undo_adaptation()
    gallery.adapt()
    adapted = other.search(get_sample_path("john", 2))
    assert (get_top_speaker(adapted), adapted.outcome) == ("john", "match")
    assert adapted.matches[0].score != before.matches[0].score
    gallery.reindex()
    gallery.undo_adaptation()
    assert other.search(get_sample_path("john", 2)) == before


def test_adaptation_needs_enough_audio(tmp_path):
    with pytest.raises(VoxsieveError, match="needs 100 recordings"):
        Voxsieve(tmp_path).adapt([get_sample_path("john", 1)])


def test_an_adapted_model_file_is_not_silently_ignored(gallery, location, collection_name, cli, tmp_path):
    store_flags = ["--store", location, "--collection", collection_name]
    assert cli("adapt", "--out", tmp_path / "adapted.vxm", *store_flags)[0] == 0
    assert (
        "--scoring-from"
        in cli("search", get_sample_path("john", 2), "--model", tmp_path / "adapted.vxm", *store_flags)[2]
    )
    assert cli("reindex", "--scoring-from", tmp_path / "adapted.vxm", *store_flags)[0] == 0
    # The fixture's index is pruned, and can miss a speaker whatever the scoring.
    search_flags = ["--index", "auto", "--model", tmp_path / "adapted.vxm", *store_flags]
    assert "match: john" in cli("search", get_sample_path("john", 2), *search_flags)[1]
