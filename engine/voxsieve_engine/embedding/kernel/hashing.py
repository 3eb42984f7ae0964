"""Kernelized locality-sensitive hashing (Kulis and Grauman), over the utterance kernel's statistics."""

from functools import cached_property

import msgspec
import numpy as np

from voxsieve_engine.common.arrays import Array, compute_symmetric_power, normalize_length
from voxsieve_engine.common.packing import SerializableStruct
from voxsieve_engine.embedding.kernel.comparison import compute_log_evidence, compute_log_kernel
from voxsieve_engine.embedding.kernel.statistics import compute_posterior_means, scale_to_trace

ANCHOR_COUNT, BIT_COUNT, SUBSET_SIZE = 300, 300, 30  # The paper's p, b and t.
KEY_BYTES = 40
_MEDIAN_SIMILARITY = 0.2


class KernelHasher(SerializableStruct, frozen=True):
    """Eq. 8 itself cannot be hashed: between real utterances it underflows to 0. Two substitute kernels work.

    With `target_trace` None, the kernel is the cosine of posterior means.
    Otherwise it is eq. 8, normalised, between statistics that are first scaled down to that trace.
    """

    anchors: Array
    target_trace: float | None = msgspec.field(name="size")
    weights: Array  # (anchors, bits)
    offsets: Array  # (bits,)

    @classmethod
    def fit(cls, anchors: Array, *, rescaled: bool = False, bits: int = BIT_COUNT, seed: int = 0) -> KernelHasher:
        """The anchors' statistics must come from training data: enrolled ones would outlive an erasure."""
        rng, count = np.random.default_rng(seed), len(anchors)
        target_trace = _fit_target_trace(anchors) if rescaled else None
        gram = _compute_similarities(anchors, _normalize_statistics(anchors, target_trace), target_trace).astype(float)
        centring = np.eye(count) - 1 / count
        subset = min(SUBSET_SIZE, count // 2)
        subsets = rng.permuted(np.tile(np.arange(count) < subset, (bits, 1)), axis=1).T
        # The paper's step 2 omits this minus sign.
        weights = compute_symmetric_power(centring @ gram @ centring, -0.5, floor=1e-5) @ (subsets / subset - 1 / count)
        return cls(anchors, target_trace, weights.astype("f"), (gram.mean(axis=0) @ weights).astype("f"))

    @property
    def bit_count(self) -> int:
        return len(self.offsets)

    def compute_keys(self, statistics: Array) -> Array:
        signs = np.zeros((len(statistics), 8 * KEY_BYTES), bool)
        signs[:, : self.bit_count] = (
            _compute_similarities(statistics, self._normalized_anchors, self.target_trace) @ self.weights > self.offsets
        )
        return np.packbits(signs, axis=1)

    @cached_property
    def _normalized_anchors(self) -> Array:
        return _normalize_statistics(self.anchors, self.target_trace)


def _normalize_statistics(statistics: Array, target_trace: float | None) -> Array:
    return (
        scale_to_trace(statistics, target_trace)
        if target_trace
        else normalize_length(compute_posterior_means(statistics))
    )


def _compute_similarities(statistics: Array, anchors: Array, target_trace: float | None) -> Array:
    if target_trace is None:
        return _normalize_statistics(statistics, None) @ anchors.T
    scaled = scale_to_trace(statistics, target_trace)
    query_norms, anchor_norms = (
        compute_log_evidence(2 * side) - 2 * compute_log_evidence(side) for side in (scaled, anchors)
    )
    return np.exp(compute_log_kernel(scaled, anchors) - 0.5 * (query_norms[:, None] + anchor_norms))


def _fit_target_trace(anchors: Array) -> float:
    low, high = 1e-2, 1e5
    for _ in range(12):
        target_trace = (low * high) ** 0.5
        is_too_similar = (
            np.median(_compute_similarities(anchors, scale_to_trace(anchors, target_trace), target_trace))
            > _MEDIAN_SIMILARITY
        )
        low, high = (target_trace, high) if is_too_similar else (low, target_trace)
    return target_trace
