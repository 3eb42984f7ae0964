import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import norm

from voxsieve_engine.common.arrays import normalize_length, pack_symmetric
from voxsieve_engine.embedding.ivector.gmm import Gmm
from voxsieve_engine.embedding.ivector.variability import TotalVariability
from voxsieve_engine.embedding.kernel.comparison import COMPILED_EVIDENCE, compute_log_kernel
from voxsieve_engine.embedding.kernel.eigenvoices import Eigenvoices, compute_map_offsets, shift_means
from voxsieve_engine.embedding.kernel.hashing import KernelHasher
from voxsieve_engine.embedding.kernel.statistics import compute_posterior_means

# Gaussians so far apart that every frame's assignment is unambiguous.
UBM = Gmm(np.full(3, 1 / 3, "f"), np.array([[-60, 0], [0, 60], [60, 0]], "f"), np.array([[1, 4], [2, 1], [3, 2]], "f"))


def simulate_utterance(rng, loadings, factors, frames):
    components = rng.integers(3, size=frames)
    whitened = loadings[components] @ factors + rng.standard_normal((frames, 2))
    return components, (UBM.means[components] + whitened * np.sqrt(UBM.variances[components])).astype("f")


@given(st.integers(0, 999), st.integers(1, 8), st.integers(1, 8))
def test_the_kernel_equals_its_integral(seed, first, second):
    """Eq. 5 and 7 by quadrature over two speaker factors, from the frames themselves."""
    rng = np.random.default_rng(seed)
    loadings = 0.7 * rng.standard_normal((3, 2, 2)).astype("f")
    pair = [simulate_utterance(rng, loadings, rng.standard_normal(2), frames) for frames in (first, second)]
    axis, step = np.linspace(-7, 7, 181, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis)).reshape(2, -1)
    prior = norm.logpdf(grid).sum(axis=0) + 2 * np.log(step)

    def compute_likelihood(components, frames):
        deviations = np.sqrt(UBM.variances[components])[..., None]
        means = UBM.means[components][..., None] + deviations * (loadings[components] @ grid)
        return norm.logpdf(frames[..., None], means, deviations).sum(axis=(0, 1))

    a, b = (compute_likelihood(*utterance) for utterance in pair)
    expected = logsumexp(a + b + prior) - logsumexp(a + prior) - logsumexp(b + prior)
    statistics = [Eigenvoices(UBM, TotalVariability(loadings)).compute_statistics(frames)[None] for _, frames in pair]
    assert compute_log_kernel(*statistics)[0, 0] == pytest.approx(expected, abs=2e-3)


def simulate_statistics(rng, count, rank=20, frames=200):
    roots = rng.standard_normal((count, rank, 2 * rank)) * np.sqrt(frames / rank / 20)
    precisions = roots @ roots.transpose(0, 2, 1)
    linear = (precisions @ rng.standard_normal((count, rank, 1)))[..., 0]
    return precisions, linear, np.hstack([pack_symmetric(precisions), linear]).astype("f")


@pytest.mark.parametrize("is_compiled", [True, False])
def test_the_kernel_equals_eq_8_as_printed(monkeypatch, is_compiled):
    monkeypatch.setattr(COMPILED_EVIDENCE, "load_if_cached", COMPILED_EVIDENCE.load if is_compiled else lambda: None)
    precisions, linear, statistics = simulate_statistics(np.random.default_rng(0), 270)
    j = np.linalg.inv(precisions + np.eye(20))
    actual = compute_log_kernel(statistics[:2], statistics)
    for a, b in [(0, 1), (1, 63), (0, 64), (1, 69), (0, 269)]:
        joint, d = np.linalg.inv(np.linalg.inv(j[a]) + np.linalg.inv(j[b]) - np.eye(20)), linear[a] + linear[b]
        determinants = np.linalg.det(j[a]) * np.linalg.det(j[b]) / np.linalg.det(joint)
        exponent = -d @ joint @ d + linear[a] @ j[a] @ linear[a] + linear[b] @ j[b] @ linear[b]
        assert actual[a, b] == pytest.approx(-0.5 * np.log(determinants) - 0.5 * exponent, abs=0.01)


def test_map_adaptation_weighs_the_data_against_the_prior():
    frames = np.tile(UBM.means[0] + [1, 2], (16, 1)).astype("f")
    np.testing.assert_allclose(
        shift_means(UBM, compute_map_offsets(UBM, UBM.accumulate_statistics(frames))).means - UBM.means,
        [[0.5, 1], [0, 0], [0, 0]],
        atol=1e-4,
    )


def test_eigenvoices_give_the_training_speakers_unit_variance():
    rng = np.random.default_rng(0)
    loadings = rng.standard_normal((3, 2, 2))
    speakers = [simulate_utterance(rng, loadings, rng.standard_normal(2), 3000)[1] for _ in range(200)]
    fitted = Eigenvoices.fit(UBM, np.array([UBM.accumulate_statistics(frames) for frames in speakers]), 2)
    factors = compute_posterior_means(np.array([fitted.compute_statistics(frames) for frames in speakers]))
    np.testing.assert_allclose(factors.T @ factors / len(factors), np.eye(2), atol=0.1)


@pytest.mark.parametrize("rescaled", [False, True])
def test_hamming_distance_follows_the_distance_between_voices(rescaled):
    rng = np.random.default_rng(0)
    hasher = KernelHasher.fit(simulate_statistics(rng, 300)[2], rescaled=rescaled)
    statistics = simulate_statistics(rng, 80)[2]
    bits = np.unpackbits(hasher.compute_keys(statistics), axis=1)[:, : hasher.bit_count]
    assert 0.4 < bits.mean() < 0.6
    directions, pairs = normalize_length(compute_posterior_means(statistics)), np.triu_indices(80, 1)
    assert np.corrcoef((bits[:, None] == bits).mean(axis=2)[pairs], (directions @ directions.T)[pairs])[0, 1] > 0.5
