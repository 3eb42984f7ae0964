"""Fits a `Denoiser` by least squares, from each training example to the original that it was made from."""

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.scoring.backend import DomainTransforms, apply_transforms
from voxsieve_engine.scoring.denoiser import Denoiser, build_inputs
from voxsieve_engine.scoring.labelled import LabelledVoiceprints

_HIDDEN_UNITS = 512
_EPOCHS = 20
_BATCH_SIZE = 256
_LEARNING_RATE = 0.003
_WEIGHT_DECAY = 0.05
_INPUT_NOISE = 0.7  # In standard deviations of the embeddings. Without it the network memorises its examples.
_MIN_EXAMPLES_PER_DIM = 20


def fit_denoiser(data: LabelledVoiceprints, transforms: DomainTransforms) -> Denoiser | None:
    """None if `data` has fewer than `_MIN_EXAMPLES_PER_DIM` degraded examples for each dimension."""
    embeddings, is_training = apply_transforms(data.voiceprints, transforms), ~data.labels["for_calibration"]
    dim = embeddings.shape[1]
    if np.count_nonzero(data.labels["is_degraded"] & is_training) < _MIN_EXAMPLES_PER_DIM * dim:
        return None
    originals = np.maximum.accumulate(np.where(data.is_original, np.arange(len(data)), 0))
    # Training in units of the embeddings' spread makes the constants hold for any model.
    scale = embeddings.std()
    mean = embeddings.mean(axis=0)
    inputs = build_inputs((embeddings - mean) / scale, data.voiceprints)[is_training]
    residuals = ((embeddings[originals] - embeddings) / scale)[is_training]
    hidden_weights, output_weights = _fit_network(inputs, residuals)
    hidden_weights[:dim] /= scale
    hidden_weights[dim] -= mean @ hidden_weights[:dim]
    return Denoiser(hidden_weights, output_weights * scale)


def _fit_network(inputs: Array, targets: Array) -> list[Array]:
    """AdamW with a linearly decaying learning rate."""
    rng, dim = np.random.default_rng(0), targets.shape[1]
    weights = [
        rng.standard_normal((inputs.shape[1], _HIDDEN_UNITS), "f") * inputs.shape[1] ** -0.5,
        rng.standard_normal((_HIDDEN_UNITS, dim), "f") * (0.1 * _HIDDEN_UNITS**-0.5),
    ]
    moments = [np.zeros((2, *matrix.shape), "f") for matrix in weights]
    step_count = _EPOCHS * len(inputs) // _BATCH_SIZE
    for step in range(step_count):
        rows = rng.integers(len(inputs), size=_BATCH_SIZE)
        batch = inputs[rows]
        batch[:, :dim] += _INPUT_NOISE * rng.standard_normal((_BATCH_SIZE, dim), "f")
        hidden = np.maximum(batch @ weights[0], 0)
        errors = hidden @ weights[1] - targets[rows]
        gradients = batch.T @ (errors @ weights[1].T * (hidden > 0)), hidden.T @ errors
        rate = _LEARNING_RATE * (1 - step / step_count)
        for matrix, gradient, (first, second) in zip(weights, gradients, moments, strict=True):
            first += 0.1 * (gradient - first)
            second += 0.01 * (np.square(gradient) - second)
            matrix -= rate * (first / (np.sqrt(second) + 1e-6) + _WEIGHT_DECAY * matrix)
    return weights
