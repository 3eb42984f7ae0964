"""Fits the detector's network with Adam. It is small enough to differentiate by hand."""

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from scripts.speech_detector.clips import NON_SPEECH, SPEECH
from voxsieve_engine.common.arrays import Array, iter_blocks
from voxsieve_engine.features.speech import HIGH_BAND, POOLING_FLOOR, POOLING_WINDOWS, STEPS_PER_BLOCK, SpeechDetector
from voxsieve_engine.features.windows import compute_running_mean

Layer = tuple[Array, Array]

_STEP_UNITS, _BLOCK_UNITS, _POOLED_UNITS = 32, 24, 24
_BATCH_SIZE = 24
_LEARNING_RATE, _WARM_UP_UPDATES, _WEIGHT_DECAY = 6e-3, 100, 0.05
_FEATURE_JITTER = 0.1  # A random offset of each clip's features, for regularisation.
_NON_SPEECH_COST = 2  # Music in a voiceprint does more harm than a little lost speech.
_LABEL_SMOOTHING = 0.002  # Bounds the log-odds, so that no block dominates their running mean.


class Adam:
    """Updates one array in place."""

    def __init__(self, values: Array, decay: float) -> None:
        self._values, self._decay = values, decay
        self._mean, self._mean_square = np.zeros_like(values), np.zeros_like(values)

    def update(self, gradient: Array, rate: float) -> None:
        self._mean += 0.1 * (gradient - self._mean)
        self._mean_square += 0.01 * (gradient**2 - self._mean_square)
        self._values -= rate * (self._mean / (np.sqrt(self._mean_square) + 1e-7) + self._decay * self._values)


def fit_detector(rng: Generator, features: Array, labels: Array, epochs: int) -> SpeechDetector:
    """Takes what `clips.build_training_set` returns."""
    loudness = features[..., -1:]
    loud_features = features[loudness[..., 0] > 0.2]
    means = loud_features.mean(axis=0, dtype=float).astype("f")
    stds = loud_features.std(axis=0, dtype=float).astype("f")
    layers = _initialize_layers(rng, len(means))
    optimisers = [(Adam(weights, _WEIGHT_DECAY), Adam(biases, 0)) for weights, biases in layers]
    # Row i of such a matrix takes the mean over block i's window, and its transpose carries errors back.
    poolers = [compute_running_mean(np.eye(labels.shape[1], dtype="f"), *window) for window in POOLING_WINDOWS]

    batches = list(iter_blocks(len(features), _BATCH_SIZE))
    for epoch in range(epochs):
        order, losses = rng.permutation(len(features)), []
        for update, batch in enumerate(batches, epoch * len(batches) + 1):
            rows = order[batch]
            jitter = rng.normal(0, _FEATURE_JITTER, (len(rows), 1, 1, len(means))).astype("f")
            inputs = (features[rows] - means) / stds + jitter
            loss, gradients = _compute_loss_and_gradients(layers, poolers, inputs, loudness[rows], labels[rows])
            losses.append(loss)
            rate = _LEARNING_RATE * min(update / _WARM_UP_UPDATES, 1) * (1 - update / (epochs * len(batches)))
            for (weight_optimiser, bias_optimiser), (weight_gradient, bias_gradient) in zip(
                optimisers, gradients, strict=True
            ):
                weight_optimiser.update(weight_gradient, rate)
                bias_optimiser.update(bias_gradient, rate)
        print(f"Epoch {epoch + 1} of {epochs}: loss {np.mean(losses):.4f}", flush=True)

    # The first layer absorbs the standardisation, so that the detector takes raw features.
    weights, biases = layers[0]
    return SpeechDetector([(weights / stds[:, None], biases - (means / stds) @ weights), *layers[1:]], HIGH_BAND)


def _initialize_layers(rng: Generator, feature_count: int) -> list[Layer]:
    pooled_count = len(POOLING_WINDOWS) * (_BLOCK_UNITS + 1)
    shapes = [
        (feature_count, _STEP_UNITS),
        (_STEP_UNITS, _BLOCK_UNITS),
        (pooled_count, _POOLED_UNITS),
        (_POOLED_UNITS, 1),
    ]
    return [
        (rng.normal(0, np.sqrt(1.5 / inputs), (inputs, outputs)).astype("f"), np.zeros(outputs, "f"))
        for inputs, outputs in shapes
    ]


def _compute_loss_and_gradients(
    layers: list[Layer], poolers: list[Array], inputs: Array, loudness: Array, labels: Array
) -> tuple[float, list[Layer]]:
    step_layer, block_layer, pooled_layer, output_layer = layers

    # Forward pass: `SpeechDetector.compute_log_odds` for a batch of clips, keeping the activations.
    step_weights = loudness / STEPS_PER_BLOCK
    block_loudness = step_weights.sum(axis=2)
    step_units = np.maximum(_apply_layer(step_layer, inputs), 0)
    block_means = (step_weights.swapaxes(2, 3) @ step_units)[:, :, 0]
    block_units = np.maximum(_apply_layer(block_layer, block_means), 0)
    activations = np.concatenate([block_units * block_loudness, block_loudness], axis=2)
    divisors = [pooler @ block_loudness + POOLING_FLOOR for pooler in poolers]
    pooled = np.concatenate([p @ activations / d for p, d in zip(poolers, divisors, strict=True)], axis=2)
    pooled_units = np.maximum(_apply_layer(pooled_layer, pooled), 0)
    log_odds = _apply_layer(output_layer, pooled_units)

    labels = labels[..., None]
    is_speech, is_non_speech = labels == SPEECH, (labels == NON_SPEECH) & (block_loudness > 0)
    costs = (is_speech + _NON_SPEECH_COST * is_non_speech).astype("f") / labels.size
    targets = np.where(is_speech, 1 - _LABEL_SMOOTHING, _LABEL_SMOOTHING).astype("f")
    loss = (costs * (np.logaddexp(0, log_odds) - targets * log_odds)).sum()

    # Backward pass: each error is the loss's gradient at a layer's outputs, before they are rectified.
    output_error = costs * (expit(log_odds) - targets)
    pooled_error = _backpropagate_error(output_layer, output_error) * (pooled_units > 0)
    by_window = np.split(_backpropagate_error(pooled_layer, pooled_error), len(poolers), axis=2)
    activation_error = np.sum([p.T @ (e / d) for p, e, d in zip(poolers, by_window, divisors, strict=True)], axis=0)
    block_error = activation_error[..., :-1] * block_loudness * (block_units > 0)
    step_error = _backpropagate_error(block_layer, block_error)[:, :, None] * step_weights * (step_units > 0)
    return float(loss), [
        _compute_layer_gradients(inputs, step_error),
        _compute_layer_gradients(block_means, block_error),
        _compute_layer_gradients(pooled, pooled_error),
        _compute_layer_gradients(pooled_units, output_error),
    ]


def _apply_layer(layer: Layer, inputs: Array) -> Array:
    weights, biases = layer
    return (_flatten_batch(inputs) @ weights + biases).reshape(*inputs.shape[:-1], -1)


def _backpropagate_error(layer: Layer, error: Array) -> Array:
    weights, _ = layer
    return (_flatten_batch(error) @ weights.T).reshape(*error.shape[:-1], -1)


def _compute_layer_gradients(inputs: Array, error: Array) -> Layer:
    return _flatten_batch(inputs).T @ _flatten_batch(error), np.einsum("nd->d", _flatten_batch(error))


def _flatten_batch(batch: Array) -> Array:
    """One large matrix product is much faster than a stack of small ones."""
    return batch.reshape(-1, batch.shape[-1])
