"""Jeon and Cheng's four tables, with the product's indexes."""

import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from benchmarks.papers.kernel_data import LENGTHS, Experiment, RealSpeech, simulate_experiment
from benchmarks.tables import print_table
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.embedding.kernel.hashing import BIT_COUNT, KernelHasher
from voxsieve_engine.embedding.kernel.model import KernelModel
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.evaluation.gmm_map import GmmMap
from voxsieve_engine.evaluation.indexes import Measurement, measure_index
from voxsieve_engine.index.catalog import make_kernel_index
from voxsieve_engine.index.core import SpeakerBatch
from voxsieve_engine.index.encoder import CODE_DTYPE
from voxsieve_engine.index.postings import PERMUTATIONS
from voxsieve_engine.models.model import Model

_TIMED_GMMS = 200


def _build_voiceprints(statistics: Array) -> Voiceprints:
    return replace(Voiceprints.from_embeddings(np.empty((len(statistics), 0), "f"), 0), kernel=statistics)


def _measure_index(
    kernel: KernelModel, data: Experiment, name: str, seconds: int, permutations: int = PERMUTATIONS, **options: float
) -> Measurement:
    keys, codes = np.arange(len(data.targets)), np.zeros(len(data.targets), CODE_DTYPE)
    codes["klsh"] = kernel.hasher.compute_keys(data.targets)
    index = make_kernel_index(name, kernel, permutations, **options)
    index.put(SpeakerBatch(keys, np.ones_like(keys), _build_voiceprints(data.targets), codes))
    statistics, query_speakers = data.queries[seconds]
    return measure_index(index, keys, _build_voiceprints(statistics), query_speakers, top=1)


def _format_cell(measurement: Measurement) -> str:
    return f"{measurement.mrr:.3f} / {measurement.top1:.3f}"


def _print_tables(kernel: KernelModel, data: Experiment, gmm_seconds: float, extraction_seconds: float) -> None:
    by_length = {name: {n: _measure_index(kernel, data, name, n) for n in LENGTHS} for name in ("klsh", "linh", "lin")}
    by_length["lin, as published"] = {n: _measure_index(kernel, data, "lin", n, max_frames=np.inf) for n in LENGTHS}
    rescaled = replace(kernel, hasher=KernelHasher.fit(kernel.hasher.anchors, rescaled=True))
    by_length["klsh, hashing eq. 8"] = {n: _measure_index(rescaled, data, "klsh", n) for n in LENGTHS}
    rows = [[name, *map(_format_cell, results.values())] for name, results in by_length.items()]
    rows.append(["queries", *(len(data.queries[n][1]) for n in LENGTHS)])
    print_table(f"Table 1 ({data.label}): MRR / top-1 by query length", ["seconds", *LENGTHS], rows)

    by_bit_count = {
        bits: replace(kernel, hasher=KernelHasher.fit(kernel.hasher.anchors, bits=bits))
        for bits in (50, 150, 250, BIT_COUNT)
    }
    rows = [
        [name, *(_format_cell(_measure_index(variant, data, name, 60)) for variant in by_bit_count.values())]
        for name in ("klsh", "linh")
    ]
    print_table(f"Table 2 ({data.label}): MRR / top-1 at 60 s by key length", ["bits", *by_bit_count], rows)

    by_permutation_count = {count: _measure_index(kernel, data, "klsh", 60, count) for count in (10, 20, 40, 60, 80)}
    rows = [
        ["klsh", *map(_format_cell, by_permutation_count.values())],
        ["ms", *(f"{result.milliseconds:.2f}" for result in by_permutation_count.values())],
    ]
    print_table(
        f"Table 3 ({data.label}): MRR / top-1 at 60 s by permutations", ["permutations", *by_permutation_count], rows
    )

    gmm = 1e3 * gmm_seconds * len(data.targets)
    searches = [by_length[n][10].milliseconds for n in ("lin", "linh", "klsh")]
    totals = [gmm, *(milliseconds + 1e3 * extraction_seconds for milliseconds in searches)]
    rows = [
        ["search, ms", *(f"{milliseconds:,.2f}" for milliseconds in [gmm, *searches])],
        ["with extraction, ms", *(f"{milliseconds:,.1f}" for milliseconds in totals)],
        ["speed-up", *(f"{gmm / milliseconds:,.0f}×" for milliseconds in totals)],
    ]
    print_table(f"Table 4 ({data.label}): a 10 s query; GMM is extrapolated", ["", "GMM", "lin", "linh", "klsh"], rows)


def run_experiments(model: Model, speech: Path) -> None:
    assert model.kernel
    real = RealSpeech.from_directory(model, speech)
    baseline, segments = GmmMap(real.eigenvoices.ubm, real.targets[:_TIMED_GMMS]), real.cut_query_frames(10)[0][:10]
    start = time.process_time()
    for frames in segments:
        baseline.score_frames(frames)
    scored = time.process_time()
    real.compute_statistics(segments)
    extraction = 10 * real.extraction_seconds + (time.process_time() - scored) / len(segments)
    experiment = real.build_experiment()
    for data in (experiment, simulate_experiment(experiment)):
        _print_tables(model.kernel, data, (scored - start) / len(segments) / _TIMED_GMMS, extraction)
