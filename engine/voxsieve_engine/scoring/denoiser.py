"""Estimates the embedding that a recording would have had without noise, reverberation or codec loss.

LDA and PLDA treat every recording alike, so they must trade clean speech against distorted speech. This network
predicts a correction for each embedding.
"""

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.packing import SerializableStruct
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.scoring.calibration import compute_quality_measures


class Denoiser(SerializableStruct, frozen=True):
    """One hidden layer of rectified units, whose output is added to the embedding."""

    hidden_weights: Array  # The inputs are those of `build_inputs`, whose constant column gives the biases.
    output_weights: Array

    def denoise_embeddings(self, embeddings: Array, voiceprints: Voiceprints) -> Array:
        hidden = build_inputs(embeddings, voiceprints) @ self.hidden_weights
        return embeddings + np.maximum(hidden, 0, out=hidden) @ self.output_weights


def build_inputs(embeddings: Array, voiceprints: Voiceprints) -> Array:
    """The transformed `embeddings` of `voiceprints`, then their durations and bandwidths."""
    return np.hstack([embeddings, compute_quality_measures(voiceprints.seconds, voiceprints.narrowband)])
