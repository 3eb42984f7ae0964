"""Eq. 8 of Jeon and Cheng, in logarithms.

An utterance's statistics are L = Σ VᵀC⁻¹V (packed; the paper's D_A⁻¹) followed by d = Σ VᵀC⁻¹(x − m).
With g(L, d) = ½ dᵀ(I + L)⁻¹d − ½ log|I + L|, the log-kernel is g(a + b) − g(a) − g(b).
"""

import numpy as np

from voxsieve_engine.common.arrays import Array, iter_blocks, unpack_symmetric
from voxsieve_engine.common.background_compiler import CompiledModule
from voxsieve_engine.embedding.kernel.statistics import get_rank

COMPILED_EVIDENCE = CompiledModule("voxsieve_engine.embedding.kernel.compiled_evidence")
_NUMPY_BLOCK_ROWS = 256


def compute_log_evidence(statistics: Array) -> Array:
    """g for each row."""
    return _compute_pairwise_evidence(np.zeros_like(statistics[:1]), statistics)[0]


def compute_log_kernel(queries: Array, targets: Array, target_evidence: Array | None = None) -> Array:
    """Compare every query with every target. The paper's constant 1/W is left out."""
    scores = _compute_pairwise_evidence(queries, targets)
    scores -= compute_log_evidence(queries)[:, None]
    scores -= compute_log_evidence(targets) if target_evidence is None else target_evidence
    return scores


def _compute_pairwise_evidence(queries: Array, targets: Array) -> Array:
    """g(query + target). NumPy computes it until the compiled code is cached, so that no request waits for that."""
    if compiled := COMPILED_EVIDENCE.load_if_cached():
        return compiled.compute_pairwise_evidence(queries, targets, get_rank(targets))
    result = np.empty((len(queries), len(targets)), np.float32)
    for index, query in enumerate(queries):
        for block in iter_blocks(len(targets), _NUMPY_BLOCK_ROWS):
            result[index, block] = _compute_evidence_with_numpy(query + targets[block])
    return result


def _compute_evidence_with_numpy(statistics: Array) -> Array:
    """By elimination, with the rows along the last axis. This is quicker than LAPACK on each small matrix."""
    rank, columns = get_rank(statistics), np.ascontiguousarray(statistics.T)
    matrices, linear = columns[unpack_symmetric(np.arange(len(columns) - rank))], columns[-rank:]
    evidence = np.zeros(len(statistics))
    for k in range(rank):
        pivots = matrices[k, k] + 1
        evidence += 0.5 * (linear[k] ** 2 / pivots - np.log(pivots))
        factors = matrices[k, k + 1 :] / pivots
        linear[k + 1 :] -= factors * linear[k]
        matrices[k + 1 :, k + 1 :] -= factors[:, None] * matrices[k, k + 1 :]
    return evidence
