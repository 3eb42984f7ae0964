"""Compiling in the background, also in an installation that numba cannot write its cache to."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import voxsieve_engine
from benchmarks.population import Population
from voxsieve_engine.embedding.voiceprints import Voiceprints
from voxsieve_engine.index.pq.index import KERNELS, AutoIndex

ROOT = Path(__file__).parents[2]
SEARCH_SCRIPT = """
import time
import numpy as np
from benchmarks.population import Population
from voxsieve_engine.index.pq import scan
from voxsieve_engine.index.pq.index import KERNELS, AutoIndex
from voxsieve_engine.embedding.kernel.comparison import COMPILED_EVIDENCE, compute_log_evidence
from voxsieve_engine.embedding.voiceprints import Voiceprints

assert KERNELS.load_if_cached() is COMPILED_EVIDENCE.load_if_cached() is None
while not (KERNELS.load_if_cached() and COMPILED_EVIDENCE.load_if_cached()):
    time.sleep(0.1)
population = Population.simulate(40_000, 1, 7)
index, query = population.build_index(AutoIndex), Voiceprints.from_embeddings(population.queries, 10)
(approximate,), (exact,) = index.search(query, 1), index.search(query, 1, breadth=1)
assert approximate.keys == exact.keys and approximate.scored_count < exact.scored_count
# At rank 1, g(L, d) = d² / 2(1 + L) − log(1 + L) / 2.
np.testing.assert_allclose(compute_log_evidence(np.array([[3, 4]], "f")), [2 - np.log(2)], rtol=1e-6)
print(scan.__file__)
"""
SQUARE_SCRIPT = """
from voxsieve_engine.common.jit import compile_cached

@compile_cached
def compute_square(value):
    return value * value

print(compute_square(7), compute_square.stats.cache_hits.total())
"""
CUBE_MODULE = """
from voxsieve_engine.common.jit import compile_cached

def compute_cube(value):
    return value * value * value

compute_cube = compile_cached(compute_cube, "i8(i8)")
"""
BACKGROUND_SCRIPT = """
import time
from voxsieve_engine.common.background_compiler import CompiledModule

module = CompiledModule("cube")
assert module.load_if_cached() is None
while not (cube := module.load_if_cached()):
    time.sleep(0.05)
print(cube.compute_cube(3), cube.compute_cube.stats.cache_misses.total())
"""


def run_without_home(directory, *arguments, **variables):
    environment = {key: value for key, value in os.environ.items() if key not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    environment |= {"HOME": os.devnull} | variables
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.slow
def test_search_works_without_a_writable_cache_directory(tmp_path):
    package_directory = tmp_path / "voxsieve_engine"
    shutil.copytree(voxsieve_engine.__path__[0], package_directory, ignore=shutil.ignore_patterns("__pycache__"))
    # Root ignores permission bits, but no user can create a directory at the path of a regular file.
    for directory in {path.parent for path in package_directory.rglob("*.py")}:
        (directory / "__pycache__").touch()
    result = run_without_home(tmp_path, "-c", SEARCH_SCRIPT, PYTHONPATH=f"{tmp_path}{os.pathsep}{ROOT}")
    assert Path(result.stdout.strip()).is_relative_to(package_directory)
    (warning,) = result.stderr.splitlines()
    assert "NUMBA_CACHE_DIR" in warning


def test_a_child_process_compiles_into_a_temporary_cache_that_is_then_removed(tmp_path):
    (tmp_path / "cube.py").write_text(CUBE_MODULE)
    (tmp_path / "__pycache__").touch()
    (temporary_directory := tmp_path / "tmp").mkdir()
    result = run_without_home(tmp_path, "-c", BACKGROUND_SCRIPT, TMPDIR=str(temporary_directory))
    assert result.stdout == "27 0\n"
    assert "NUMBA_CACHE_DIR" in result.stderr
    assert not list(temporary_directory.iterdir())


def test_searches_are_exact_until_the_compiled_code_is_cached(monkeypatch):
    population = Population.simulate(20_000, 1, 7)
    query = Voiceprints.from_embeddings(population.queries, 10)
    with monkeypatch.context() as patch:
        patch.setattr(KERNELS, "load_if_cached", lambda: None)
        index = population.build_index(AutoIndex)
        assert index.search(query, 1)[0].scored_count == len(index)
    index.prepare_search()
    assert index.search(query, 1)[0].scored_count < len(index)


def test_numba_cache_dir_restores_the_cache(tmp_path):
    (tmp_path / "square.py").write_text(SQUARE_SCRIPT)
    (tmp_path / "__pycache__").touch()
    results = [run_without_home(tmp_path, "square.py", NUMBA_CACHE_DIR=str(tmp_path / "cache")) for _ in range(2)]
    assert [(result.stdout, result.stderr) for result in results] == [("49 0\n", ""), ("49 1\n", "")]
