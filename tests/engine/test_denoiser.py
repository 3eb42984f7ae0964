"""The denoiser and its quality measure, on simulated embeddings whose channels are known."""

from functools import partial

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.lib.recfunctions import repack_fields

from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.scoring.labelled import LABEL_DTYPE, LabelledVoiceprints, TrainingSet
from voxsieve_engine.scoring.scorer import Scorer
from voxsieve_engine.training.backend import fit_backend, fit_calibrated_backend
from voxsieve_engine.training.denoiser import fit_denoiser

DIM = 24
CHANNEL_OFFSETS = 2 * np.random.default_rng(0).standard_normal((6, DIM))


def simulate_examples(person_count, seed):
    """Each original is followed by a degraded copy, which has a channel's offset and more noise."""
    rng, labels = np.random.default_rng(seed), np.zeros(16 * person_count, LABEL_DTYPE)
    labels["person"], labels["session"] = np.divmod(np.arange(len(labels)) // 2, 8)
    labels["known_session"], labels["for_calibration"] = True, labels["session"] < 3
    voices = rng.standard_normal((person_count, DIM))[labels["person"][::2]]
    embeddings = np.repeat(voices + 0.7 * rng.standard_normal(voices.shape), 2, axis=0)
    channels = rng.integers(len(CHANNEL_OFFSETS), size=len(voices))
    embeddings[1::2] += CHANNEL_OFFSETS[channels] + rng.standard_normal(voices.shape)
    labels["is_degraded"][1::2], labels["shared_channel"][1::2] = True, 1 + channels
    # The scale and mean are far from 1 and 0, as another model's may be.
    return LabelledVoiceprints(Voiceprints.from_embeddings((0.01 * embeddings + 0.02).astype("f"), 5), labels)


@pytest.fixture(scope="module")
def backend():
    data = simulate_examples(400, 1)
    denoiser = fit_denoiser(data, (None, None))
    return fit_calibrated_backend(data, partial(fit_backend, transforms=(None, None), dim=DIM, denoiser=denoiser))


def test_the_denoiser_removes_channel_offsets_and_keeps_clean_embeddings(backend):
    voiceprints = simulate_examples(100, 2).voiceprints
    denoised = backend.denoiser.denoise_embeddings(voiceprints.embeddings, voiceprints)
    errors = np.square((denoised - np.repeat(voiceprints.embeddings[::2], 2, axis=0)) / 0.01)
    assert errors[::2].mean() < 0.1
    # The error is 5 before. Subtracting the true offset leaves 1, and the Wiener filter then leaves 1.49 / 2.49.
    assert 0.59 < errors[1::2].mean() < 1


def test_the_distortion_measure_separates_degraded_embeddings(backend):
    voiceprints = simulate_examples(100, 2).voiceprints
    vectors, distortion = backend.project_with_quality(voiceprints)
    np.testing.assert_allclose(vectors, backend.project_embeddings(voiceprints))
    assert np.quantile(distortion[::2], 0.99) < np.quantile(distortion[1::2], 0.01)


def test_non_targets_that_share_a_channel_keep_the_likelihood_ratio_bound(backend):
    data, scorer = simulate_examples(300, 2), Scorer(backend, "plda")
    data = data[data.labels["shared_channel"] == 1]
    scores = (
        scorer.build_query_rows(data.voiceprints)
        @ scorer.build_speaker_rows(data.voiceprints, np.ones(len(data), int)).T
    )
    assert np.mean(scores[data.labels["person"][:, None] != data.labels["person"]] > np.log(100)) < 0.01


def test_a_recording_pooled_with_itself_keeps_its_distortion(backend):
    voiceprints, scorer = simulate_examples(1, 2).voiceprints, Scorer(backend, "plda")
    pooled = scorer.compute_speaker_terms(voiceprints[[0, 0, 1, 1, 1]], np.array([2, 3]))[2]
    np.testing.assert_allclose(pooled[:, -1], scorer.compute_query_terms(voiceprints[:2])[2][:, -1], rtol=1e-3)


def test_too_few_degraded_examples_give_no_denoiser():
    assert fit_denoiser(simulate_examples(10, 1), (None, None)) is None


def test_a_format_1_training_set_has_only_undegraded_examples():
    stored = TrainingSet.from_voiceprints(simulate_examples(3, 1))
    labels = repack_fields(stored.quantized.labels[list(LABEL_DTYPE.names[:6])])
    loaded = replace(stored, quantized=replace(stored.quantized, labels=labels)).draw_sample()
    assert loaded.is_original.all()
    assert loaded.labels[list(labels.dtype.names)].tolist() == labels.tolist()
