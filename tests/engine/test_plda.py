"""PLDA against the two Gaussians whose ratio it is."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from voxsieve_engine.scoring.plda import Plda, Scatter, fit_plda


def draw_covariance(rng, dim):
    root = rng.standard_normal((dim, dim + 2))
    return root @ root.T / dim + 0.1 * np.eye(dim)


@given(st.integers(0, 999), st.integers(1, 6))
def test_the_score_is_the_log_likelihood_ratio(seed, dim):
    rng = np.random.default_rng(seed)
    mean, between, within = rng.standard_normal(dim), draw_covariance(rng, dim), draw_covariance(rng, dim)
    pair, total = mean + rng.standard_normal((2, dim)), between + within
    same = multivariate_normal(np.tile(mean, 2), np.block([[total, between], [between, total]])).logpdf(pair.ravel())
    different = multivariate_normal(mean, total).logpdf(pair).sum()
    vectors, biases = Plda.from_scatter(Scatter(mean, between, within)).compute_factors(pair.astype("f"))
    assert abs(vectors[0] @ vectors[1] + biases.sum() - (same - different)) < 1e-3


def test_em_recovers_the_covariances_where_the_raw_scatter_is_biased():
    rng = np.random.default_rng(0)
    between, within = draw_covariance(rng, 3), 2 * draw_covariance(rng, 3)
    labels = np.repeat(np.arange(20_000), rng.integers(1, 4, 20_000))
    speaker_means = rng.multivariate_normal(np.ones(3), between, 20_000)
    vectors = speaker_means[labels] + rng.multivariate_normal(np.zeros(3), within, len(labels))
    fitted = fit_plda(vectors, labels, iterations=60)
    np.testing.assert_allclose(fitted.between, between, atol=0.15)
    np.testing.assert_allclose(fitted.within, within, atol=0.15)
    assert np.abs(Scatter.from_vectors(vectors, labels).between - between).max() > 1
