"""The i-vector maths against the joint Gaussian of all of a recording's frames."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import subspace_angles
from scipy.stats import multivariate_normal

from voxsieve_engine.embedding.ivector.extractor import Ubm
from voxsieve_engine.embedding.ivector.gmm import Gmm
from voxsieve_engine.embedding.ivector.variability import TotalVariability
from voxsieve_engine.features.cepstra import Cepstra
from voxsieve_engine.training.ivectors import fit_whitening

GAUSSIANS, FEATURES, RANK = 4, 3, 2


def simulate_recording(rng, loadings, frames):
    """Whitened frames whose Gaussians are known, and their statistics."""
    components = rng.integers(GAUSSIANS, size=frames)
    observed = loadings[components] @ rng.standard_normal(RANK) + rng.standard_normal((frames, FEATURES))
    members = (components == np.arange(GAUSSIANS)[:, None]).astype("f")
    return components, observed, members.sum(axis=1), (members @ observed).astype("f")


def build_joint_gaussian(loadings, components):
    matrix = loadings[components].reshape(-1, RANK).astype(float)
    return matrix, matrix @ matrix.T + np.eye(len(matrix))


@given(st.integers(0, 999), st.integers(1, 30))
def test_an_ivector_is_the_conditional_mean(seed, frames):
    rng = np.random.default_rng(seed)
    loadings = rng.standard_normal((GAUSSIANS, FEATURES, RANK)).astype("f")
    components, observed, counts, centred = simulate_recording(rng, loadings, frames)
    matrix, covariance = build_joint_gaussian(loadings, components)
    expected = matrix.T @ np.linalg.solve(covariance, observed.ravel())
    np.testing.assert_allclose(
        TotalVariability(loadings).extract_ivectors(counts[None], centred[None])[0], expected, atol=1e-4
    )


def test_em_raises_the_marginal_likelihood_and_finds_the_subspace():
    rng = np.random.default_rng(0)
    true_loadings = rng.standard_normal((GAUSSIANS, FEATURES, RANK))
    recordings = [simulate_recording(rng, true_loadings, 10) for _ in range(300)]
    counts, centred = (np.array([recording[column] for recording in recordings]) for column in (2, 3))

    def compute_likelihood(model):
        densities = (
            multivariate_normal(cov=build_joint_gaussian(model.loadings, c)[1]).logpdf(x.ravel())
            for c, x, *_ in recordings
        )
        return sum(densities)

    models = [TotalVariability(0.1 * rng.standard_normal(true_loadings.shape).astype("f"))]
    for _ in range(6):
        models.append(models[-1].run_em_step([(counts[:100], centred[:100]), (counts[100:], centred[100:])]))
    assert (np.diff([compute_likelihood(model) for model in models]) > -0.01).all()
    initial = TotalVariability.from_statistics(counts, centred.copy(), RANK)
    for model in (models[-1], initial):
        assert subspace_angles(model.loadings.reshape(-1, RANK), true_loadings.reshape(-1, RANK)).max() < 0.15


def test_whitened_statistics_have_the_mahalanobis_length_of_each_gaussian():
    rng, assignments = np.random.default_rng(0), np.arange(200_000) % GAUSSIANS
    mixing = np.eye(FEATURES) + 0.3 * rng.standard_normal((GAUSSIANS, FEATURES, FEATURES))
    covariances, means = mixing @ mixing.transpose(0, 2, 1), rng.standard_normal((GAUSSIANS, FEATURES))
    frames = means[assignments] + np.matvec(mixing[assignments], rng.standard_normal((len(assignments), FEATURES)))
    gmm = Gmm(np.full(GAUSSIANS, 1 / GAUSSIANS), means, np.diagonal(covariances, axis1=1, axis2=2))
    ubm = Ubm(Cepstra(), gmm, gmm, 1, fit_whitening(gmm, frames, assignments))
    offsets = rng.standard_normal((5, GAUSSIANS, FEATURES))
    whitened = ubm.whiten_statistics(np.concatenate([np.ones((5, GAUSSIANS, 1)), means + offsets], axis=2))[1]
    expected = np.vecdot(offsets, np.matvec(np.linalg.inv(covariances), offsets))
    np.testing.assert_allclose(np.vecdot(whitened, whitened), expected, rtol=0.1)
