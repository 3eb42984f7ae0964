"""The indexes, by name."""

from voxsieve_engine.common.arrays import Array
from voxsieve_engine.common.errors import ModelError
from voxsieve_engine.embedding.kernel.hashing import KEY_BYTES
from voxsieve_engine.embedding.kernel.model import KernelModel
from voxsieve_engine.embedding.kernel.statistics import get_statistics_width
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.index.core import Index
from voxsieve_engine.index.encoder import RPLSH_BITS, IndexEncoder
from voxsieve_engine.index.postings import PERMUTATIONS, ClusterShortlist, PermutationShortlist
from voxsieve_engine.index.pq.index import AutoIndex
from voxsieve_engine.index.rankers import HammingRanker, InnerProductRanker, KernelRanker
from voxsieve_engine.scoring.backend import Backend
from voxsieve_engine.scoring.scorer import Scorer

INDEXES = ("exact", "auto", "kmeans", "gmm", "rplsh", "lin", "linh", "klsh")
PRUNED_INDEXES = ("kmeans", "gmm", "rplsh", "klsh")
CLUSTER_INDEXES = ("kmeans", "gmm")
KERNEL_INDEXES = ("lin", "linh", "klsh")
# The effective count of independent frames in an utterance.
_KERNEL_FRAMES = 150
CODED_INDEXES = ("kmeans", "gmm", "rplsh", "linh", "klsh")


def compute_codes(
    voiceprints: Voiceprints, backend: Backend, encoder: IndexEncoder, kernel: KernelModel | None
) -> Array:
    codes = encoder.compute_codes(backend.compute_directions(voiceprints))
    if kernel and voiceprints.kernel.size:
        codes["klsh"] = kernel.hasher.compute_keys(voiceprints.kernel)
    return codes


def make_index(name: str, scorer: Scorer, encoder: IndexEncoder, kernel: KernelModel | None) -> Index:
    if name in KERNEL_INDEXES:
        if kernel is None:
            raise ModelError(f"{name} needs the utterance kernel, which this model lacks; choose another index")
        return make_kernel_index(name, kernel)
    ranker = InnerProductRanker(scorer.build_query_rows, scorer.build_speaker_rows, scorer.width)
    directions = scorer.backend.compute_directions
    match name:
        case "auto":
            return AutoIndex(ranker)
        case "exact":
            return Index(ranker)
        case "kmeans":
            return Index(ranker, ClusterShortlist(ranker, name, len(encoder.centroids)))
        case "gmm":
            return Index(ranker, ClusterShortlist(ranker, name, len(encoder.gmm.weights)))
        case "rplsh":
            return Index(
                ranker,
                PermutationShortlist(
                    lambda voiceprints: encoder.compute_hash_keys(directions(voiceprints)), name, RPLSH_BITS
                ),
            )
    raise ValueError(name)


def make_kernel_index(
    name: str, kernel: KernelModel, permutations: int = PERMUTATIONS, max_frames: float = _KERNEL_FRAMES
) -> Index:
    def compute_keys(voiceprints: Voiceprints) -> Array:
        return kernel.hasher.compute_keys(voiceprints.kernel)

    if name == "linh":
        return Index(HammingRanker(compute_keys, "klsh", KEY_BYTES))
    ranker = KernelRanker(
        get_statistics_width(kernel.eigenvoices.subspace.rank), max_frames * kernel.eigenvoices.trace_per_frame
    )
    return Index(
        ranker,
        PermutationShortlist(compute_keys, "klsh", kernel.hasher.bit_count, permutations) if name == "klsh" else None,
    )
