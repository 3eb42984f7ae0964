"""The baseline that Jeon and Cheng compare with: a MAP-adapted GMM for each speaker, scored on every frame."""

from collections.abc import Sequence

import numpy as np

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.embedding.ivector.gmm import Gmm
from voxsieve_engine.embedding.kernel.eigenvoices import compute_map_offsets, shift_means


class GmmMap:
    def __init__(self, ubm: Gmm, speaker_frames: Sequence[Array]) -> None:
        self._ubm = ubm
        self._speakers = [
            shift_means(ubm, compute_map_offsets(ubm, ubm.accumulate_statistics(frames))) for frames in speaker_frames
        ]

    def score_frames(self, frames: Array) -> Array:
        """Each speaker's log-likelihood per frame, minus the UBM's so that scores compare across queries."""
        totals = np.array([speaker.compute_log_likelihood(frames) for speaker in self._speakers])
        return ((totals - self._ubm.compute_log_likelihood(frames)) / max(1, len(frames))).astype("f")
