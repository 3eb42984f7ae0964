"""The default index beside tuned FAISS, on simulated voiceprints and one core."""

import argparse
import json
import sys
import time
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parents[1]))  # So that this also runs as a plain script.

from benchmarks.faiss_baseline import TOP, FaissBaseline, Search, compute_accuracy, list_recipes, time_search
from benchmarks.population import Population
from benchmarks.tables import print_table
from voxsieve_engine.common.arrays import Array
from voxsieve_engine.decision.policy import NEIGHBOR_COUNT
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.index.core import Index
from voxsieve_engine.index.pq.index import AutoIndex

_TIMED_QUERIES, _ROUNDS = 200, 7
_TIMED_ROWS = 200_000_000  # A large gallery gets fewer rounds, so that their queries × rows stay near this.


@dataclass(frozen=True)
class Result:
    name: str
    alone: float  # Milliseconds of CPU for a query.
    batched: float
    recall: float
    same_best: float


def time_searches(searches: dict[str, Search], expected: Array, count: int, round_count: int) -> list[Result]:
    """The searches alternate, so that load affects them equally, and each keeps its best round."""
    times = np.min([[time_search(search, count) for search in searches.values()] for _ in range(round_count)], axis=0)
    return [
        Result(name, *best_times, *compute_accuracy(search(slice(None))[:, :TOP], expected))
        for (name, search), best_times in zip(searches.items(), times.tolist(), strict=True)
    ]


def measure_blas_ratio(index: Index, queries: Voiceprints, width: int, round_count: int) -> float:
    """An exact batched search's time, over that of its multiplications at the speed of a large square product."""
    square, best = np.ones((2048, 2048), "f"), np.full(2, np.inf)
    for _ in range(round_count):
        start = time.process_time()
        index.search(queries, TOP, breadth=1)
        middle = time.process_time()
        square @ square
        best = np.minimum(best, [middle - start, time.process_time() - middle])
    return float(best[0] / (len(queries) * width * len(index)) / (best[1] / 2048**3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--queries", type=int, default=400)
    parser.add_argument("--rounds", type=int, help="timed rounds; by default 7, or fewer above a million rows")
    parser.add_argument("--cosine", action="store_true", help="256 dimensions and cosine scoring, instead of PLDA")
    parser.add_argument("--quick", action="store_true", help="only the FAISS recipes that are usually fastest")
    parser.add_argument("--retune", action="store_true", help="also try the recipes that were slow on an earlier seed")
    parser.add_argument("--json", action="store_true", help="end with one JSON object")
    arguments = parser.parse_args()
    faiss.omp_set_num_threads(1)
    population = Population.simulate(arguments.size, arguments.queries, arguments.seed, cosine=arguments.cosine)
    index, query_voiceprints = population.build_index(AutoIndex), Voiceprints.from_embeddings(population.queries, 10)
    rows, queries = population.build_faiss_vectors()
    (size, dim), count = rows.shape, min(_TIMED_QUERIES, len(queries))
    del population  # At ten million, every copy is 5 GB.
    baseline = FaissBaseline(rows, queries, f"{'cosine' if arguments.cosine else 'plda'}-{size}", arguments.seed)
    del rows
    prepared = index.ranker.prepare_queries(query_voiceprints)  # As FAISS's queries are, outside the timed section.

    def search_index(top: int, span: slice) -> Array:
        return np.array([ranking.keys for ranking in index.search_prepared(prepared[span], top)])

    searches: dict[str, Search] = {
        "Voxsieve auto": partial(search_index, TOP),
        f"Voxsieve auto, with a decision's {NEIGHBOR_COUNT} neighbours": partial(search_index, NEIGHBOR_COUNT),
    }
    recipes = list_recipes(size, dim, is_quick=arguments.quick)
    searches.update(baseline.iter_searches(recipes, is_exhaustive=arguments.retune))
    round_count = arguments.rounds or int(np.clip(_ROUNDS * _TIMED_ROWS // (count * size), 2, _ROUNDS))
    auto_result, cohort_result, *faiss_results = results = time_searches(
        searches, baseline.expected, count, round_count
    )

    lines = [
        [result.name, f"{result.alone:.3f}", f"{result.batched:.3f}", f"{result.recall:.3f}", f"{result.same_best:.3f}"]
        for result in results
    ]
    print_table(f"{size:,} simulated voiceprints", ["index", "ms alone", "ms batched", "recall@10", "same best"], lines)
    faiss_alone, faiss_batched = np.min([(result.alone, result.batched) for result in faiss_results], axis=0).tolist()
    summary = {
        "speedup_alone": faiss_alone / auto_result.alone,
        "speedup_batched": faiss_batched / auto_result.batched,
        "speedup_alone_with_cohort": faiss_alone / cohort_result.alone,
        "speedup_batched_with_cohort": faiss_batched / cohort_result.batched,
        "recall_at_10": auto_result.recall,
        "same_best_match": auto_result.same_best,
        "exact_batched_over_blas_limit": measure_blas_ratio(
            index, query_voiceprints[:count], dim, max(1, round_count // 2)
        ),
    }
    if arguments.json:
        print(json.dumps(summary | {"results": list(map(asdict, results))}))
    else:
        print("", *(f"{name}: {value:.3f}" for name, value in summary.items()), sep="\n")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
