import numpy as np
import pytest

from benchmarks.population import Population
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.index.core import Ranking, SpeakerBatch
from voxsieve_engine.index.pq import index as pq_index
from voxsieve_engine.index.pq.index import AutoIndex
from voxsieve_engine.index.rankers import InnerProductRanker
from voxsieve_engine.scoring.scorer import Scorer

SIZE = 40_000


@pytest.fixture(scope="module", params=["plda", "cosine"])
def population(request):
    return Population.simulate(SIZE, 101, 7, cosine=request.param == "cosine")


def measure_recall(index, vectors, top=10, max_scored_fraction=0.5, aggregate=max, **options):
    queries = Voiceprints.from_embeddings(vectors, 10)
    actual, exact = index.search(queries, top, **options), index.search(queries, top, breadth=1, **options)
    assert aggregate([ranking.scored_count / ranking.eligible_count for ranking in actual]) <= max_scored_fraction
    return np.mean(
        [np.isin(expected.keys, ranking.keys).mean() for ranking, expected in zip(actual, exact, strict=True)]
    )


def put_vectors(index, keys, vectors):
    index.put(SpeakerBatch(keys, np.ones_like(keys), Voiceprints.from_embeddings(vectors.astype("f"), 10)))


def test_recall_holds_for_single_queries_batches_and_large_top(population):
    index = population.build_index(AutoIndex)
    assert min(measure_recall(index, population.queries, top) for top in (1, 10, 100)) > 0.97
    batch = index.search(Voiceprints.from_embeddings(population.queries[:6], 10), 10)
    for row, batched in enumerate(batch):
        (single,) = index.search(Voiceprints.from_embeddings(population.queries[row : row + 1], 10), 10)
        np.testing.assert_array_equal(single.keys[:3], batched.keys[:3])


def test_a_top_above_the_limit_uses_exact_search(population):
    (ranking,) = population.build_index(AutoIndex).search(
        Voiceprints.from_embeddings(population.queries[:1], 10), 2 * SIZE
    )
    assert (len(ranking.keys), ranking.scored_count) == (SIZE, SIZE)


def test_inserts_deletes_and_filters_need_no_rebuild(population):
    index, queries = population.build_index(AutoIndex), Voiceprints.from_embeddings(population.queries, 10)
    codebook, best = index._codebook, np.array([ranking.keys[0] for ranking in index.search(queries, 1)])
    index.remove(best)
    assert not np.isin([ranking.keys for ranking in index.search(queries, 10)], best).any()
    added = SIZE + np.arange(len(queries))
    put_vectors(index, added, population.queries)
    assert [ranking.keys[0] for ranking in index.search(queries, 10)] == added.tolist()
    # This filter excludes exactly the rows that the queries resemble on the leading axis.
    allowed_keys = np.flatnonzero(population.gallery[:, 0] < 0.6)
    biased_queries = population.queries + 3 * np.eye(1, population.queries.shape[1], dtype="f")
    assert np.isin(
        [
            ranking.keys
            for ranking in index.search(Voiceprints.from_embeddings(biased_queries, 10), 10, allowed_keys=allowed_keys)
        ],
        allowed_keys,
    ).all()
    assert measure_recall(index, biased_queries, allowed_keys=allowed_keys) > 0.97
    assert index._codebook is codebook
    index.remove(np.arange(SIZE + len(queries)))
    assert not any(array.any() for array in (index._codes, index._sq4_codes, index.ranker.quantized_rows))


def test_recall_holds_for_rows_outside_the_codebooks_distribution(population):
    index, rng = population.build_index(AutoIndex), np.random.default_rng(0)
    outliers = 1.5 * rng.standard_normal((3050, population.gallery.shape[1])) + rng.standard_normal(
        population.gallery.shape[1]
    )
    put_vectors(index, SIZE + np.arange(3000), outliers[:3000])
    assert measure_recall(index, population.queries, max_scored_fraction=0.2) > 0.97
    # A query that is itself an outlier may need every row, so the bound for those is on the mean.
    assert measure_recall(index, outliers[3000:].astype("f"), max_scored_fraction=0.75, aggregate=np.mean) > 0.97


def test_recall_holds_when_newer_rows_and_the_queries_share_a_new_channel(model):
    scorer, rng = Scorer(model.backend, "plda"), np.random.default_rng(0)
    index = AutoIndex(InnerProductRanker(scorer.build_query_rows, scorer.build_speaker_rows, scorer.width))
    training = model.training.draw_sample().voiceprints
    wideband = training.embeddings[~training.narrowband]
    vectors = rng.multivariate_normal(wideband.mean(axis=0), np.cov(wideband.T), 2 * SIZE + 101).astype("f")
    put_vectors(index, np.arange(SIZE), vectors[:SIZE])
    pq_index.KERNELS.load()
    index.prepare_search()
    shifted = vectors[SIZE:-1] + vectors[-1] - wideband.mean(axis=0)
    put_vectors(index, SIZE + np.arange(SIZE), shifted[:SIZE])
    assert measure_recall(index, shifted[SIZE:]) > 0.98


def test_recall_holds_in_a_narrow_domain_whose_estimates_are_all_too_low():
    population = Population.simulate(SIZE, 100, 11)
    population.gallery[: SIZE // 3] = 0.5 * population.gallery[: SIZE // 3] + 0.7
    assert (
        measure_recall(population.build_index(AutoIndex), 0.5 * population.queries + 0.7, max_scored_fraction=1) > 0.97
    )


def test_search_handles_thousands_of_identical_rows(population):
    index = population.build_index(AutoIndex)
    put_vectors(index, SIZE + np.arange(9000), np.tile(population.queries[0], (9000, 1)))
    assert (index.search(Voiceprints.from_embeddings(population.queries[:1], 10), 10)[0].keys >= SIZE).all()


def test_the_index_switches_from_exact_to_pq_after_enough_searches(monkeypatch):
    population, prepare_search = Population.simulate(SIZE, 1, 7), AutoIndex.prepare_search
    monkeypatch.setattr(AutoIndex, "prepare_search", lambda self: None)
    index = population.build_index(AutoIndex)
    monkeypatch.setattr(AutoIndex, "prepare_search", prepare_search)
    monkeypatch.setattr(pq_index, "_ROWS_TO_LOAD", SIZE)
    scored_counts = [
        index.search(Voiceprints.from_embeddings(population.queries, 10), 10)[0].scored_count for _ in range(50)
    ]
    assert scored_counts[0] == SIZE > pq_index.MIN_QUANTIZED_ROWS > scored_counts[-1]


def test_miss_counts_equal_the_neighbours_absent_from_a_ranking(population):
    index, query = population.build_index(AutoIndex), Voiceprints.from_embeddings(population.queries[:1], 10)
    (exact,) = index.search(query, 12, breadth=1)
    for kept, missed in [(np.arange(10), 0), (np.delete(np.arange(12), [1, 4]), 2)]:
        ranking = Ranking(exact.keys[kept], exact.scores[kept], SIZE, 10)
        assert list(index.iter_miss_counts(query, ranking))[-1] == missed


@pytest.mark.parametrize("top", [1, 22])
def test_a_small_gallery_loses_no_neighbour(top):
    population = Population.simulate(10_000, 200, 7)
    assert measure_recall(population.build_index(AutoIndex), population.queries, top, max_scored_fraction=0.6) == 1


def test_a_filter_that_keeps_only_the_newest_rows_keeps_recall(population):
    index = population.build_index(AutoIndex)
    allowed_keys = np.arange(SIZE - pq_index.MIN_QUANTIZED_ROWS, SIZE)
    assert measure_recall(index, population.queries, allowed_keys=allowed_keys) > 0.97


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_degenerate_query_ends(population, value):
    index = population.build_index(AutoIndex)
    (ranking,) = index.search_prepared(np.full((1, index.ranker.quantized_rows.shape[1]), value), 10)
    assert len(ranking.keys) == (10 if value == 0 else 0)
