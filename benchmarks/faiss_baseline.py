"""Tunes FAISS for a simulated population. Trained indexes and settings are cached in the user's cache directory."""

import itertools
import json
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np

from voxsieve_engine.common.arrays import Array, iter_blocks
from voxsieve_engine.index.top_k import TopK

TOP, RECALL, SAME_BEST = 10, 0.98, 0.995
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "voxsieve-benchmarks"
_MAX_SHORTLIST_FACTOR = 1000
# An IVF index is tried with the fewest probes whose lists hold these fractions of the true neighbours.
_PROBED_RECALLS = (0.984, 0.989, 0.995)
# Recipes within this ratio of the fastest, alone or batched, are timed. Only they are tuned for a further seed.
_FINALIST_RATIO = 1.2
# Above this, each recipe takes minutes to build, so only the families that are fastest at a million are tried.
_MAX_SIZE_FOR_ALL_RECIPES = 2_000_000
_TUNING_QUERIES, _ROTATION_ROWS = 64, 8192

Search = Callable[[slice], Array]  # Maps a slice of the queries to their result rows.


class Setting(NamedTuple):
    recipe: str
    probe_count: int  # 0 without IVF.
    shortlist_factor: float

    def describe(self) -> str:
        probes = f", {self.probe_count} lists" if self.probe_count else ""
        return f"FAISS {self.recipe},RFlat{probes}, {self.shortlist_factor:g}× shortlist"


def compute_accuracy(actual: Array, expected: Array) -> tuple[float, float]:
    """Return the recall, and the fraction of queries with the same best match."""
    recall = (actual[:, :, None] == expected[:, None]).any(axis=1).mean()
    return float(recall), float(np.mean(actual[:, 0] == expected[:, 0]))


def time_search(search: Search, query_count: int) -> Array:
    """Milliseconds of CPU for a query, alone and batched."""
    start = time.process_time()
    for row in range(query_count):
        search(slice(row, row + 1))
    middle = time.process_time()
    search(slice(query_count))
    return 1e3 * np.array([middle - start, time.process_time() - middle]) / query_count


def list_recipes(size: int, dim: int, *, is_quick: bool) -> list[str]:
    """The quick ones are those that usually win."""
    list_count = 2 ** round(np.log2(size) / 2)
    full, reduced, rotation = f"PQ{dim // 2}x4fs", f"PQ{dim * 3 // 8}x4fs", f"OPQ{dim * 3 // 8}_{dim * 3 // 4}"
    recipes = [f"{rotation},IVF{list_count},{reduced}", f"{rotation},{reduced}"]
    if is_quick:
        return recipes
    recipes += [f"{rotation},IVF{count},{reduced}" for count in (list_count // 4, 4 * list_count)]
    if size <= _MAX_SIZE_FOR_ALL_RECIPES:
        recipes += [full, f"{full}_64", f"{rotation},{reduced}_64"]
        recipes += [f"OPQ{dim // 4},PQ{dim // 4}x4fs", f"PQ{dim}x4fs"]
        recipes += [f"IVF{list_count},{full}", f"IVF{list_count // 4},{full}"]
        recipes.append(f"{rotation},IVF{list_count // 16},{reduced}")
    return recipes


class FaissBaseline:
    def __init__(self, rows: Array, queries: Array, name: str, seed: int) -> None:
        """`name` identifies the population, apart from its seed."""
        self._flat = faiss.IndexFlatIP(rows.shape[1])
        self._flat.add(rows)
        self._rows = faiss.rev_swig_ptr(self._flat.get_xb(), rows.size).reshape(rows.shape)  # A view, to save memory.
        self._queries = queries
        self._directory = CACHE_DIRECTORY / f"faiss-{faiss.__version__}" / name / f"{seed}-{len(queries)}"
        self._directory.mkdir(parents=True, exist_ok=True)
        self.expected = np.array(_read_or_compute(self._directory / "neighbours.json", self._find_exact_neighbours))

    def iter_searches(self, recipes: list[str], *, is_exhaustive: bool) -> Iterator[tuple[str, Search]]:
        """The settings that are fastest, or nearly, among those that reach `RECALL` and `SAME_BEST`."""
        if len(self._rows) <= 100_000:
            yield "FAISS Flat", lambda span: self._flat.search(self._queries[span], TOP)[1]
        finalists_path = self._directory.parent / f"finalists-of-{len(recipes)}.json"
        seed_finalists_path = self._directory / f"settings-of-{len(recipes)}.json"
        if is_exhaustive:
            seed_finalists_path.unlink(missing_ok=True)
        elif finalists_path.exists():
            recipes = json.loads(finalists_path.read_text())
        searches = {}
        for recipe in recipes:
            base = self._load_index(recipe)
            for fields in _read_or_compute(self._directory / f"{recipe}.json", partial(self._tune, recipe, base)):
                searches[Setting(*fields)] = self._build_search(base, Setting(*fields))

        def select_finalists() -> list[Setting]:
            rounds = [[time_search(search, _TUNING_QUERIES) for search in searches.values()] for _ in range(2)]
            times = np.min(rounds, axis=0)
            return list(itertools.compress(searches, (times <= _FINALIST_RATIO * times.min(axis=0)).any(axis=1)))

        finalists = [Setting(*fields) for fields in _read_or_compute(seed_finalists_path, select_finalists)]
        if is_exhaustive or not finalists_path.exists():
            finalists_path.write_text(json.dumps(sorted({setting.recipe for setting in finalists})))
        yield from ((setting.describe(), searches[setting]) for setting in finalists if setting in searches)

    def _find_exact_neighbours(self) -> list[list[int]]:
        top_k = TopK(len(self._queries), TOP)
        for block in iter_blocks(len(self._rows), 2048):
            top_k.add_scores(self._queries @ self._rows[block].T, block.start)
        return top_k.collect_results()[0].tolist()

    def _load_index(self, recipe: str) -> faiss.Index:
        if (path := self._directory / f"{recipe}.index").exists():
            return faiss.read_index(str(path))
        index = self._train_index(recipe)
        for block in iter_blocks(len(self._rows), 1 << 18):
            index.add(self._rows[block])
        faiss.write_index(index, str(path))
        return index

    def _train_index(self, recipe: str) -> faiss.Index:
        size, dim = self._rows.shape
        if recipe.startswith("OPQ"):
            rotation_recipe, recipe = recipe.split(",", 1)
            rotation = self._load_rotation(rotation_recipe)
            index = faiss.IndexPreTransform(
                rotation, faiss.index_factory(rotation.d_out, recipe, faiss.METRIC_INNER_PRODUCT)
            )
        else:
            index = faiss.index_factory(dim, recipe, faiss.METRIC_INNER_PRODUCT)
        ivf = faiss.try_extract_index_ivf(index)
        index.train(self._rows[:: max(1, size // max(20_000, 40 * ivf.nlist if ivf else 0))])
        return index

    def _load_rotation(self, recipe: str) -> faiss.VectorTransform:
        if not (path := self._directory / f"{recipe}.rotation").exists():
            rotation = faiss.OPQMatrix(self._rows.shape[1], *map(int, recipe.removeprefix("OPQ").split("_")))
            # By default the rotation is trained for 8-bit codes, which is slower, and not what is scanned.
            quantizer = faiss.ProductQuantizer(rotation.d_out, rotation.M, 4)
            rotation.pq, rotation.niter = quantizer, 25
            rotation.train(self._rows[:: max(1, len(self._rows) // _ROTATION_ROWS)])
            faiss.write_VectorTransform(rotation, str(path))
        return faiss.read_VectorTransform(str(path))

    def _tune(self, recipe: str, base: faiss.Index) -> list[Setting]:
        """For each probe count, the shortest shortlist that is accurate enough on the queries that will be timed."""
        settings = []
        for probe_count in self._list_probe_counts(base):
            _set_probe_count(base, probe_count)
            shortlists = base.search(self._queries, min(_MAX_SHORTLIST_FACTOR * TOP, len(self._rows) // 8))[1]
            is_found = shortlists[:, None] == self.expected[:, :, None]
            ranks = np.where(is_found.any(axis=2), is_found.argmax(axis=2) + 1, np.inf)
            length = max(
                np.sort(ranks.ravel())[int(np.ceil(RECALL * ranks.size)) - 1],
                np.sort(ranks[:, 0])[int(np.ceil(SAME_BEST * len(ranks))) - 1],
            )
            while length <= shortlists.shape[1]:  # Ties among the estimates can make `length` slightly too short.
                setting = Setting(recipe, probe_count, float(np.ceil(length / TOP)))
                recall, same_best = compute_accuracy(self._build_search(base, setting)(slice(None)), self.expected)
                if recall >= RECALL and same_best >= SAME_BEST:
                    settings.append(setting)
                    break
                length = 1.03 * length + TOP
        return settings

    def _list_probe_counts(self, base: faiss.Index) -> list[int]:
        if not (ivf := faiss.try_extract_index_ivf(base)):
            return [0]
        transform = base.chain.at(0).apply if isinstance(base, faiss.IndexPreTransform) else np.asarray
        lists = ivf.quantizer.assign(transform(self._rows[self.expected.ravel()]), 1).reshape(self.expected.shape)
        probe_order = ivf.quantizer.assign(transform(self._queries), ivf.nlist)
        ranks = (probe_order[:, None] == lists[:, :, None]).argmax(axis=2) + 1
        minimum = np.quantile(ranks[:, 0], SAME_BEST, method="inverted_cdf")
        return np.unique(np.quantile(ranks, _PROBED_RECALLS, method="inverted_cdf").clip(minimum)).tolist()

    def _build_search(self, base: faiss.Index, setting: Setting) -> Search:
        index = faiss.IndexRefine(base, self._flat)
        index.k_factor = setting.shortlist_factor
        ivf = faiss.try_extract_index_ivf(base)

        def search(span: slice) -> Array:
            if ivf:
                ivf.nprobe = setting.probe_count
            return index.search(self._queries[span], TOP)[1]

        return search


def _set_probe_count(index: faiss.Index, probe_count: int) -> None:
    if probe_count:
        faiss.extract_index_ivf(index).nprobe = probe_count


def _read_or_compute(path: Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())
