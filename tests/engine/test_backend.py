"""LDA, WCCN, calibration and adaptation, on simulated vectors with known parameters."""

import numpy as np
import pytest
from msgspec.structs import replace
from scipy.linalg import eigh, subspace_angles

from voxsieve_engine.embedding.neural.extractor import NeuralExtractor
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.evaluation.metrics import select_cross_session_trials
from voxsieve_engine.models.model import Model
from voxsieve_engine.scoring.backend import Backend
from voxsieve_engine.scoring.calibration import Calibration, compute_quality_measures
from voxsieve_engine.scoring.labelled import LABEL_DTYPE, LabelledVoiceprints, TrainingSet
from voxsieve_engine.scoring.scorer import Scorer
from voxsieve_engine.training import backend as training
from voxsieve_engine.training.adaptation import adapt_backend, estimate_speaker_count
from voxsieve_engine.training.backend import calibrate_backend, fit_backend, fit_narrowband_transform
from voxsieve_engine.training.domains import cluster_domains, compute_domain_covariance

DIM = 60
SPEAKER_STDS = np.linspace(2, 0.3, DIM)


def simulate_speakers(count, seed, recordings_per_speaker=6):
    """Shorter recordings are noisier. Each is a separate session."""
    rng, labels = np.random.default_rng(seed), np.zeros(count * recordings_per_speaker, LABEL_DTYPE)
    labels["person"], labels["session"] = np.divmod(np.arange(len(labels)), recordings_per_speaker)
    labels["known_session"] = True
    seconds = np.exp(rng.uniform(0, 3, len(labels)))
    noise = rng.standard_normal((len(labels), DIM)) * np.sqrt(1 + 4 / seconds)[:, None]
    vectors = (rng.standard_normal((count, DIM)) * SPEAKER_STDS)[labels["person"]] + noise
    return LabelledVoiceprints(Voiceprints.from_embeddings(vectors.astype("f"), seconds), labels)


def replace_embeddings(data, vectors):
    return LabelledVoiceprints(replace(data.voiceprints, embeddings=vectors.astype("f")), data.labels)


def score_trials(backend, data):
    scorer = Scorer(backend, backend.scoring)
    scores = (
        scorer.build_query_rows(data.voiceprints)
        @ scorer.build_speaker_rows(data.voiceprints, np.ones(len(data), int)).T
    )
    return select_cross_session_trials(scores, data.labels["person"], data.labels["session"])


@pytest.fixture(scope="module")
def trained():
    data = simulate_speakers(400, 0)
    backend = fit_backend(data, (None, None), DIM)
    return Model(
        "test", None, NeuralExtractor(b"", "wespeaker", DIM), None, backend, TrainingSet.from_voiceprints(data)
    )


def test_lda_is_the_generalised_eigenproblem_and_wccn_whitens(monkeypatch):
    monkeypatch.setattr(training, "_UNSEEN_VARIABILITY", 0)
    data = simulate_speakers(300, 0)
    data = replace_embeddings(data, data.voiceprints.embeddings @ np.random.default_rng(1).standard_normal((DIM, DIM)))
    grouped = data.voiceprints.embeddings.astype(float).reshape(300, 6, DIM)
    within = np.mean([np.cov(rows.T) for rows in grouped], axis=0)
    matrix = fit_backend(data, (None, None), 10).projection.matrix
    assert subspace_angles(matrix, eigh(np.cov(grouped.mean(axis=1).T), within)[1][:, -10:]).max() < 0.01
    np.testing.assert_allclose(matrix.T @ within @ matrix, np.eye(10), atol=1e-3)


def test_the_narrowband_transform_inverts_an_affine_channel():
    data, mixing = simulate_speakers(300, 0), np.linalg.qr(np.random.default_rng(1).standard_normal((DIM, DIM)))[0]
    wideband = data.voiceprints.embeddings
    labels = np.repeat(data.labels, 2)
    labels["is_copy"][1::2] = True
    pairs = Voiceprints.from_embeddings(
        np.stack([wideband, wideband @ mixing + 5], axis=1).reshape(-1, DIM), 5, labels["is_copy"]
    )
    np.testing.assert_allclose(
        fit_narrowband_transform(LabelledVoiceprints(pairs, labels))(wideband @ mixing + 5), wideband, atol=0.1
    )


def test_the_inner_product_is_the_calibration_formula():
    rng = np.random.default_rng(0)
    calibration = Calibration(*rng.normal(0, 0.3, (2, 5)).astype("f"), 2.0, -0.7)
    x = compute_quality_measures(np.array([4.0]), np.array([True]))
    y = compute_quality_measures(np.array([30.0]), np.array([0.5]), np.array([3]))
    u, v = rng.standard_normal((2, 1, 8))
    raw = u[0] @ v[0] + 1.5 - 0.5
    expected = np.exp((x + y) @ calibration.log_scale) * (raw - 2) + (x + y) @ calibration.offset - 0.7 * 0.5
    actual = (
        calibration.build_query_rows(u, np.array([1.5]), x) @ calibration.build_speaker_rows(v, np.array([-0.5]), y).T
    )
    np.testing.assert_allclose(actual[0], expected, rtol=1e-5)


def test_calibrated_scores_equal_empirical_llrs_at_every_duration(trained):
    backend = calibrate_backend(trained.backend, [(trained.backend, simulate_speakers(200, 1))])
    unseen = simulate_speakers(500, 2)
    for rows in (unseen.voiceprints.seconds < 3, unseen.voiceprints.seconds > 8):
        trials = score_trials(backend, unseen[rows])
        for llr in (1, 4):
            target, nontarget = (
                np.mean(np.abs(class_scores - llr) < 0.7)
                for class_scores in (trials.target_scores, trials.nontarget_scores)
            )
            assert np.log(target / nontarget) == pytest.approx(llr, abs=1)
        assert np.mean(trials.nontarget_scores > np.log(1000)) < 1e-3


def test_too_few_speakers_give_no_calibration(trained):
    backend = calibrate_backend(trained.backend, [(trained.backend, simulate_speakers(5, 1))])
    assert Scorer(backend, "plda").calibration is None


def simulate_domains(seed):
    """Three domains with different mean shifts. Each recording's domain is independent of its speaker."""
    data, shifts = simulate_speakers(300, seed), 1.5 * np.random.default_rng(9).standard_normal((3, DIM))
    domains = np.random.default_rng(seed).integers(3, size=len(data))
    return replace_embeddings(data, data.voiceprints.embeddings + shifts[domains]), domains


def test_clustering_recovers_three_domains_and_does_not_split_one(trained):
    reference, (data, domains) = trained.training.draw_sample().voiceprints.embeddings, simulate_domains(3)
    clusters = cluster_domains(data.voiceprints.embeddings, reference, 300)
    assert np.mean((clusters[:, None] == clusters) == (domains[:, None] == domains)) > 0.98
    single_domain = simulate_speakers(300, 4).voiceprints.embeddings + 2
    assert not cluster_domains(single_domain, reference, 300).any()
    shift = single_domain.mean(axis=0) - reference.mean(axis=0)
    np.testing.assert_allclose(
        compute_domain_covariance(single_domain, reference, 300), np.outer(shift, shift) / 4, atol=1e-3
    )


@pytest.mark.parametrize("method", ["coral", "wcc"])
@pytest.mark.parametrize("has_training", [True, False])
def test_adaptation_lowers_the_eer_under_domain_mismatch(trained, method, has_training, monkeypatch):
    model = (
        trained if has_training else Model("plain", None, trained.extractor, None, Backend.create_identity(DIM), None)
    )
    monkeypatch.setattr("voxsieve_engine.training.adaptation.estimate_speaker_count", lambda *_: 300)
    unlabelled, test_data = simulate_domains(3)[0].voiceprints, simulate_domains(4)[0]
    assert (
        score_trials(adapt_backend(model, model.backend, unlabelled, method), test_data).eer
        < 0.75 * score_trials(model.backend, test_data).eer
    )


def test_adapting_to_a_few_speakers_does_not_raise_their_eer(trained):
    few = simulate_speakers(12, 5, recordings_per_speaker=20)
    assert estimate_speaker_count(trained.backend, few.voiceprints) == pytest.approx(12, abs=4)
    assert (
        score_trials(adapt_backend(trained, trained.backend, few.voiceprints, "coral"), few).eer
        < score_trials(trained.backend, few).eer + 0.01
    )
