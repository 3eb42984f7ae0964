"""A collection stores only what its index uses."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.state.vector_collections import DIM, add_recordings, create_collection, load_model, read_speakers
from tests.support.samples import SAMPLES, get_sample_path, get_top_speaker
from voxsieve import Voxsieve, VoxsieveError
from voxsieve.service.model_migration.kernel_backfill import migrate_index
from voxsieve.service.model_migration.migrator import MigrationOptions
from voxsieve.state.collection import Collection
from voxsieve.state.location import open_store
from voxsieve.state.records import RecordCodec, compute_vector_digest
from voxsieve.state.reindexing import is_stale
from voxsieve.state.stores.base import Page
from voxsieve_engine.embedding.voiceprints import Voiceprints


@given(st.integers(0, 1000), st.sampled_from([0, 1e-20, 1e-3, 1, 1e20]), st.booleans())
def test_int16_errs_by_at_most_half_a_step_and_keeps_the_flags(seed, scale, is_narrowband):
    embeddings = (scale * np.random.default_rng(seed).standard_normal((2, DIM))).astype("f")
    source, target = RecordCodec(load_model(), "float32"), RecordCodec(load_model(), "int16")
    digests = np.array([compute_vector_digest(embeddings[0]), 7], np.uint64)
    entries = source.encode(Voiceprints.from_embeddings(embeddings, 3.0, is_narrowband), digests)
    (vectors,) = source.transcode([b"".join(entry["vectors"] for entry in entries)], target)
    decoded = target.decode(Page([1], {"vectors": [vectors]})).speakers.voiceprints
    assert (np.abs(decoded.embeddings - embeddings).max(axis=1) <= np.abs(embeddings).max(axis=1) / 65000).all()
    assert decoded.narrowband.tolist() == [is_narrowband] * 2
    assert target.detect_imported(target.decode_records(vectors)).tolist() == [True, False]


def test_codes_and_clusters_exist_only_while_the_index_uses_them(location, collection_name):
    collection = create_collection(location, collection_name, 300)

    def list_fields():
        return {field for entry in read_speakers(collection).values() for field in entry}

    assert (list_fields(), is_stale(collection)) == ({"profile", "vectors"}, False)
    collection.configure(index="kmeans")
    add_recordings(collection, ["speaker 00000"], seed=1)
    (page, *_) = collection.store.iter_changes({}, ["vectors", "codes"])
    assert (collection.codec.decode(page).slots["generation"][:, 0] == collection.generation.id).all()
    assert is_stale(collection)
    collection.configure(index="auto")
    assert list_fields() == {"profile", "vectors"}


def test_a_migration_adds_the_kernel_statistics_that_enrolment_would_have_stored(tmp_path):
    gallery, reference = Voxsieve(tmp_path), Voxsieve(tmp_path, collection="reference")
    reference.configure(index="klsh")
    moved = shutil.copy(get_sample_path("john", 2), tmp_path / "moved.opus")
    for target in (gallery, reference):
        list(
            target.enroll_many(
                [("john", get_sample_path("john", 1)), ("john", moved), ("cori", get_sample_path("cori", 1))]
            )
        )
    moved.unlink()
    collection, expected = (Collection(open_store(tmp_path, name)) for name in ("default", "reference"))
    assert "kernel" not in read_speakers(collection)["john"]
    result = migrate_index(collection, "klsh", MigrationOptions())
    assert (result.switched, [(f.speaker, f.code) for f in result.failures]) == (False, [("john", "missing_source")])
    with pytest.raises(VoxsieveError, match="voxsieve migrate --index lin"):
        gallery.search(get_sample_path("john", 3), index="lin")
    assert migrate_index(collection, "klsh", MigrationOptions(manifest=SAMPLES / "john")).switched
    for speaker in ("john", "cori"):
        actual, stored = (np.frombuffer(read_speakers(c)[speaker]["kernel"], "<f4") for c in (collection, expected))
        np.testing.assert_allclose(actual, stored, rtol=1e-3, atol=1e-3)
    assert (collection.settings.index, get_top_speaker(gallery.search(get_sample_path("john", 3)))) == ("klsh", "john")
