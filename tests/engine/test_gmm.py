import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from voxsieve_engine.embedding.ivector.gmm import Gmm, fit_gmm


def draw_gmm(rng, gaussians=5, features=3):
    shape = gaussians, features
    parts = rng.dirichlet(np.ones(gaussians)), rng.normal(0, 2, shape), rng.uniform(0.5, 2, shape)
    return Gmm(*(part.astype("f") for part in parts))


def compute_reference_densities(gmm, frames):
    components = zip(gmm.weights, gmm.means, gmm.variances, strict=True)
    return np.array([np.log(w) + multivariate_normal(m, np.diag(v)).logpdf(frames) for w, m, v in components])


@given(st.integers(0, 999))
def test_statistics_are_posterior_weighted_sums(seed):
    rng = np.random.default_rng(seed)
    gmm, frames, values = draw_gmm(rng), rng.normal(0, 3, (50, 3)).astype("f"), rng.normal(size=(50, 7)).astype("f")
    densities = compute_reference_densities(gmm, frames)
    posteriors = softmax(densities, axis=0)
    np.testing.assert_allclose(gmm.compute_log_densities(frames), densities, atol=1e-3)
    np.testing.assert_array_equal(gmm.assign_components(frames), densities.argmax(axis=0))
    np.testing.assert_allclose(gmm.accumulate_statistics(frames)[:, 0], posteriors.sum(axis=1), atol=1e-3)
    np.testing.assert_allclose(gmm.accumulate_statistics(frames)[:, 1:], posteriors @ frames, atol=1e-3)
    np.testing.assert_allclose(gmm.accumulate_statistics(frames, values)[:, 1:], posteriors @ values, atol=1e-3)


@given(st.integers(0, 60))
def test_statistics_are_additive(split_point):
    rng = np.random.default_rng(0)
    gmm, frames = draw_gmm(rng), rng.normal(0, 3, (60, 3)).astype("f")
    parts = gmm.accumulate_statistics(frames[:split_point]) + gmm.accumulate_statistics(frames[split_point:])
    np.testing.assert_allclose(parts, gmm.accumulate_statistics(frames), atol=1e-4)


def test_em_never_lowers_the_likelihood():
    rng = np.random.default_rng(1)
    gmm, frames = draw_gmm(rng), rng.laplace(0, 2, (2000, 3)).astype("f")
    likelihoods = []
    for _ in range(8):
        likelihoods.append(logsumexp(compute_reference_densities(gmm, frames), axis=0).mean())
        gmm = gmm.run_em_step(frames)
    assert (np.diff(likelihoods) > -1e-6).all()
    assert likelihoods[-1] > likelihoods[0] + 0.1


def test_splitting_finds_separate_clusters():
    rng = np.random.default_rng(2)
    centres = np.array([[-9, -8], [-3, -3], [3, 4], [9, 8]], "f")
    frames = centres[rng.integers(4, size=4000)] + rng.normal(0, 0.5, (4000, 2)).astype("f")
    gmm = fit_gmm(frames, 4, final_iterations=60)
    np.testing.assert_allclose(gmm.means[np.argsort(gmm.means[:, 0])], centres, atol=0.1)
    np.testing.assert_allclose(gmm.variances, 0.25, atol=0.25)
