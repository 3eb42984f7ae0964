import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.population import simulate_speaker_batch, simulate_voiceprints
from voxsieve_engine.index.catalog import CLUSTER_INDEXES, INDEXES, PRUNED_INDEXES, make_index
from voxsieve_engine.index.encoder import IndexEncoder
from voxsieve_engine.index.encoder_fitting import fit_encoder
from voxsieve_engine.index.row_ids import RowIdMap
from voxsieve_engine.scoring.scorer import Scorer

KEYS = np.arange(600) * 31 + 5


@pytest.fixture(scope="module")
def encoder(model):
    return fit_encoder(model, model.backend, None, 0)[0]


@pytest.fixture(scope="module")
def gallery(model, encoder):
    return simulate_speaker_batch(model, encoder, KEYS, 1 + KEYS % 3)


@pytest.fixture(scope="module")
def queries(model):
    return simulate_voiceprints(model, KEYS[:40], seed=1)


@pytest.fixture(scope="module")
def build_index(model, encoder):
    def build_index(name, batch=None, scoring="plda"):
        index = make_index(name, Scorer(model.backend, scoring), encoder, model.kernel)
        if batch:
            index.put(batch)
        return index

    return build_index


@pytest.mark.parametrize("scoring", ["plda", "cosine"])
def test_exact_search_is_a_sort_of_the_scores(model, build_index, gallery, queries, scoring, monkeypatch):
    for name in ("_MIN_BLOCK_ROWS", "_MAX_BLOCK_ROWS"):
        monkeypatch.setattr(f"voxsieve_engine.index.core.{name}", 64)
    scorer = Scorer(model.backend, scoring)
    scores = scorer.build_query_rows(queries) @ scorer.build_speaker_rows(gallery.voiceprints, gallery.counts).T
    for ranking, query_scores in zip(build_index("exact", gallery, scoring).search(queries, 7), scores, strict=True):
        np.testing.assert_allclose(ranking.scores, np.sort(query_scores)[::-1][:7], atol=0.02)
        np.testing.assert_allclose(query_scores[KEYS.searchsorted(ranking.keys)], ranking.scores, atol=0.02)


@pytest.mark.parametrize("scoring", ["plda", "cosine"])
@pytest.mark.parametrize("name", PRUNED_INDEXES)
def test_a_pruned_index_at_breadth_1_equals_its_exhaustive_search(build_index, gallery, queries, name, scoring):
    exhaustive = build_index("lin" if name == "klsh" else "exact", gallery, scoring).search(queries, 10)
    for actual, expected in zip(
        build_index(name, gallery, scoring).search(queries, 10, breadth=1), exhaustive, strict=True
    ):
        assert actual.scored_count == len(KEYS)
        np.testing.assert_array_equal(actual.keys, expected.keys)
        np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-3)


@pytest.mark.parametrize("name", INDEXES)
def test_each_index_finds_its_speakers(build_index, gallery, queries, name):
    rankings = build_index(name, gallery).search(queries, 5)
    assert np.mean([ranking.keys[0] for ranking in rankings] == KEYS[:40]) >= 0.9
    assert all(len(ranking.keys) == 5 for ranking in rankings)
    if name in PRUNED_INDEXES:
        assert np.mean([ranking.scored_count for ranking in rankings]) < 0.65 * len(KEYS)


@pytest.mark.parametrize("name", CLUSTER_INDEXES)
def test_clusters_fitted_to_the_gallery_keep_the_exact_searchs_best_speaker(model, build_index, gallery, name):
    """The `encoder` fixture is fitted to the model's training vectors, as for a gallery too small to cluster."""
    sample = gallery.voiceprints, np.repeat(KEYS, gallery.counts)
    encoder, _ = fit_encoder(model, model.backend, sample, len(KEYS))
    index = make_index(name, Scorer(model.backend, "plda"), encoder, model.kernel)
    index.put(simulate_speaker_batch(model, encoder, KEYS, gallery.counts))
    queries = simulate_voiceprints(model, KEYS, seed=1)
    expected = [ranking.keys[0] for ranking in build_index("exact", gallery).search(queries, 1)]
    rankings = index.search(queries, 1)
    # Scoring a random third of the gallery would keep a third of them.
    assert np.mean([ranking.scored_count for ranking in rankings]) < len(KEYS) / 3
    assert np.mean(np.equal([ranking.keys[0] for ranking in rankings], expected)) >= 0.99


@pytest.mark.parametrize("name", INDEXES)
def test_a_filtered_search_returns_top_allowed_keys(build_index, gallery, queries, name):
    allowed_keys = np.append(KEYS[300:330], 4)
    for ranking in build_index(name, gallery).search(queries, 10, allowed_keys=allowed_keys):
        assert (len(ranking.keys), ranking.eligible_count) == (10, 30)
        assert set(ranking.keys) <= set(allowed_keys)


@pytest.mark.parametrize("name", INDEXES)
@settings(max_examples=10)
@given(operations=st.lists(st.tuples(st.booleans(), st.sets(st.integers(0, 25), min_size=1, max_size=12)), max_size=8))
def test_any_sequence_of_puts_and_removes_leaves_the_expected_keys(
    model, encoder, build_index, queries, name, operations
):
    index, expected_keys = build_index(name), set()
    for seed, (is_put, keys) in enumerate(operations):
        if is_put:
            index.put(simulate_speaker_batch(model, encoder, sorted(keys), 1 + seed % 2, seed))
        else:
            index.remove(np.array(sorted(keys)))
        expected_keys = expected_keys | keys if is_put else expected_keys - keys
        (all_results,) = index.search(queries[:1], 30)
        (top_results,) = index.search(queries[:1], 3)
        assert (sorted(all_results.keys), len(index)) == (sorted(expected_keys), len(expected_keys))
        assert set(top_results.keys) <= expected_keys
        assert len(top_results.keys) == min(3, len(expected_keys))


def test_remove_zeroes_the_rows(build_index, gallery):
    index = build_index("exact", gallery)
    index.remove(KEYS)
    assert not index.ranker.quantized_rows.any()


def test_the_row_id_map_agrees_with_a_dict_across_merges():
    rng, row_ids, expected = np.random.default_rng(0), RowIdMap(), {}
    for _ in range(40):
        keys = rng.choice(30_000, 1500, replace=False)
        assert sorted(row_ids.release_rows(keys)) == sorted(
            expected.pop(key) for key in keys.tolist() if key in expected
        )
        expected |= zip(keys[:1000].tolist(), row_ids.allocate_rows(keys[:1000]).tolist(), strict=True)
    is_found, rows = row_ids.find_rows(np.arange(30_000))
    assert dict(zip(np.flatnonzero(is_found).tolist(), rows[is_found].tolist(), strict=True)) == expected
    assert len(set(expected.values())) == len(expected) == len(row_ids)


def test_no_centroid_approximates_a_single_speaker(model):
    speaker_ids = np.concatenate([np.zeros(400, int), np.arange(1, 400)])
    directions = model.backend.compute_directions(simulate_voiceprints(model, speaker_ids))
    encoder, dominant_mean = IndexEncoder.fit(directions, speaker_ids), directions[:400].mean(axis=0)
    labels = encoder.compute_codes(directions)["kmeans"]
    assert min(len(set(speaker_ids[labels == label])) for label in set(labels)) >= 5
    assert (encoder.centroids @ dominant_mean).max() / np.linalg.norm(dominant_mean) < 0.8
