"""The blocks of the `auto` index, and the choice of those that a query scans."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

from benchmarks.population import Population
from tests.engine.test_auto_index import measure_recall, put_vectors
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.index.pq import probing
from voxsieve_engine.index.pq.gallery import Partition
from voxsieve_engine.index.pq.index import AutoIndex
from voxsieve_engine.index.pq.layout import BLOCK_ROWS, CENTROID_STEPS_PER_STD, TILE_ROWS
from voxsieve_engine.index.pq.slots import SlotMap

SIZE = 80_000


@pytest.fixture(scope="module")
def population():
    return Population.simulate(SIZE, 100, 11)


@pytest.fixture
def uncompiled_probing(monkeypatch):
    for name in ("prioritize_blocks", "_add_axis", "_quantize_scores", "_find_cutoff", "_count_neighbors"):
        monkeypatch.setattr(probing, name, getattr(probing, name).py_func)


@pytest.mark.parametrize("seed", range(3))
def test_the_skipped_blocks_hold_the_requested_fraction_of_neighbours(uncompiled_probing, seed):
    rng, top, skipped_fraction = np.random.default_rng(seed), 20, 0.05
    centroids, query = rng.integers(-16, 17, (6, 600), dtype=np.int8), rng.standard_normal(10, "f")
    partition = Partition(centroids, np.ones(600, "f"), rng.uniform(0.5, 1, 10).astype("f"), 0)
    counts, priorities = rng.integers(0, 3, 608, dtype=np.int32) * 128, np.empty(608, np.uint8)
    cutoff, _ = probing.prioritize_blocks(query, partition, counts, top, skipped_fraction, priorities)

    means, deviation = query[:6] @ centroids / CENTROID_STEPS_PER_STD, np.sqrt(query**2 @ partition.axis_variances)
    threshold = brentq(lambda score: counts[:600] @ norm.sf(score, means, deviation) - top, -100, 100)
    expected_counts = counts[:600] * norm.sf(threshold, means, deviation)
    assert expected_counts[priorities[:600] < cutoff].sum() / top == pytest.approx(skipped_fraction, rel=0.2)
    np.testing.assert_array_equal(priorities[600:] >= cutoff, counts[600:] > 0)
    assert (priorities[counts == 0] < probing.MIN_PRIORITY).all()


@pytest.mark.parametrize("seed", range(5))
def test_slots_stay_distinct_and_new_rows_go_to_the_tail(seed):
    rng = np.random.default_rng(seed)
    regions = np.split(rng.permutation(3000), [2 * BLOCK_ROWS, 2 * BLOCK_ROWS + TILE_ROWS])
    slot_map, rows = SlotMap(*regions), set(range(3000))
    for _ in range(30):
        released = rng.choice(sorted(rows), 400, replace=False)
        slot_map.release_slots(released)
        rows -= set(released.tolist())
        added = rng.choice(sorted(set(range(3500)) - rows), 400, replace=False)
        assert slot_map.allocate_slots(added).min() >= 2 * TILE_ROWS
        rows |= set(added.tolist())
        assert sorted(slot_map.rows[: slot_map.end_slot][slot_map.in_use]) == sorted(rows)
    assert slot_map.end_slot <= 2 * TILE_ROWS + 3000


def build_index(population, gallery):
    index = Population(gallery, population.queries, population.plda).build_index(AutoIndex)
    assert len(index._partition.spreads) > 0.8 * SIZE / BLOCK_ROWS
    return index


def test_recall_holds_for_a_rare_channel_that_the_blocks_ignore(population):
    rng, gallery = np.random.default_rng(0), population.gallery.copy()
    channel = np.where(np.arange(gallery.shape[1]) >= 70, rng.choice([-2.5, 2.5], gallery.shape[1]), 0).astype("f")
    gallery[rng.choice(SIZE, 100, replace=False)] += channel
    assert measure_recall(build_index(population, gallery), population.queries + channel, max_scored_fraction=2) > 0.95


def test_a_speaker_who_was_enrolled_over_another_channel_is_found(population):
    gallery = population.gallery.copy()
    gallery[: SIZE // 3] = 0.8 * gallery[: SIZE // 3] + 0.5
    index = build_index(population, gallery)
    for queries in (population.queries, 0.8 * population.queries + 0.5):
        assert measure_recall(index, queries, top=1) >= 0.99


@pytest.mark.parametrize("distinct_count", [1, 50])
def test_a_gallery_of_repeated_rows_is_searched(population, distinct_count):
    gallery = population.gallery[4 * (np.arange(SIZE) % distinct_count)]
    (ranking,) = build_index(population, gallery).search(Voiceprints.from_embeddings(gallery[:1], 10), 100)
    assert len(set(ranking.keys)) == 100
    assert not (ranking.keys % distinct_count).any()


def test_recall_holds_with_a_filter_and_while_every_row_is_replaced(population):
    index, replacements = build_index(population, population.gallery), Population.simulate(SIZE, 100, 12)
    allowed_keys = np.flatnonzero(population.gallery[:, 0] < -0.5)  # It excludes the blocks nearest to the queries.
    assert measure_recall(index, population.queries + 3 * np.eye(1, 127, dtype="f"), allowed_keys=allowed_keys) > 0.98
    for keys in np.array_split(np.arange(SIZE), 3):
        put_vectors(index, keys, replacements.gallery[keys])
        assert min(measure_recall(index, item.queries) for item in (population, replacements)) > 0.98
    index.remove(np.arange(SIZE))
    assert not any(array.any() for array in (index._codes, index._sq4_codes, index._partition.centroids))


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_degenerate_query_ends(population, value):
    index = build_index(population, population.gallery)
    (ranking,) = index.search_prepared(np.full((1, index.ranker.quantized_rows.shape[1]), value), 10)
    assert len(ranking.keys) == (10 if value == 0 else 0)
