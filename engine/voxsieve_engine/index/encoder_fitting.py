"""Fits an `IndexEncoder` for a gallery of any size, including an empty one."""

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.index.encoder import SAMPLES_PER_CLUSTER, IndexEncoder
from voxsieve_engine.models.model import Model
from voxsieve_engine.scoring.backend import Backend

# With fewer speakers than this, clusters come from the model's training vectors.
MIN_SPEAKERS_TO_CLUSTER = 256
_INITIAL_CLUSTER_COUNT = 64


def fit_encoder(
    model: Model, backend: Backend, sample: tuple[Voiceprints, Array] | None, speaker_count: int
) -> tuple[IndexEncoder, float | None]:
    """`sample` holds recordings of the gallery, and their speaker ids.

    If the clusters were learnt from it, also return held-out recordings' mean cosine to their nearest centroid.
    """
    if sample and speaker_count >= MIN_SPEAKERS_TO_CLUSTER:
        directions, speaker_ids = backend.compute_directions(sample[0]), sample[1]
        is_held_out = np.isin(speaker_ids, np.unique(speaker_ids)[::8][:1024])
        encoder = IndexEncoder.fit(directions[~is_held_out], speaker_ids[~is_held_out])
        return encoder, encoder.compute_mean_similarity(directions[is_held_out])
    if model.training:
        training = model.training.draw_sample(2 * _INITIAL_CLUSTER_COUNT * SAMPLES_PER_CLUSTER)
        cluster_count = int(np.clip(len(training) // SAMPLES_PER_CLUSTER, 1, _INITIAL_CLUSTER_COUNT))
        return IndexEncoder.fit(
            backend.compute_directions(training.voiceprints), training.labels["person"], cluster_count
        ), None
    return IndexEncoder.from_random_vectors(backend.dim), None
