"""With an empty numba cache, every interface answers while the compiler's process has not finished."""

import os
import subprocess
import sys

import pytest

from benchmarks.filling import fill_speakers, postpone_reindex
from tests.support.samples import get_sample_path
from tests.support.servers.processes import wait_until
from tests.support.servers.service import Service
from voxsieve import Client, Voxsieve
from voxsieve_engine.index.pq.index import MIN_STRICT_ROWS

pytestmark = pytest.mark.slow
INDEXES = ["auto", "lin", "linh", "klsh"]
QUERY_PATH = get_sample_path("john", 1)
# A compiler's process records its module, and then compiles nothing for as long as its parent lives.
SITE_SCRIPT = """
import os, pathlib, sys, time

if "voxsieve_engine.common.background_compiler" in sys.orig_argv:
    pathlib.Path(__file__).with_name(sys.orig_argv[-1].split(".")[-1] + ".started").touch()
    while os.getppid() == int(os.environ["COMPILER_PARENT_PID"]):
        time.sleep(0.1)
    os._exit(0)
os.environ["COMPILER_PARENT_PID"] = str(os.getpid())
"""
# As in a gallery that is large enough for one search to need the compiled scan.
PREAMBLE = """
import math, sys
from voxsieve_engine.index.pq import index
index._PASSES_TO_ENCODE = -math.inf
"""
CLI_SCRIPT = "from voxsieve.interfaces.cli.main import main; main()"
PYTHON_SCRIPT = f"""
from voxsieve import Voxsieve
with Voxsieve(sys.argv[1]) as gallery:
    print(*(gallery.search(sys.argv[2], index=name).matches[0].speaker for name in {INDEXES}))
"""


@pytest.fixture
def environment(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SITE_SCRIPT)
    yield {"NUMBA_CACHE_DIR": str(tmp_path / "numba"), "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    expected = {"kernels", "compiled_evidence"}
    wait_until(lambda: {path.stem for path in tmp_path.glob("*.started")} == expected, description="both compilers")
    assert not list(tmp_path.rglob("*.nbc"))  # A request that had compiled would have saved its code.


def fill_gallery(location, collection="default"):
    with Voxsieve(location, collection=collection) as gallery:
        gallery.configure(index="lin")  # Stores kernel statistics.
        gallery.configure(index="auto")
        gallery.enroll("john", QUERY_PATH)
        fill_speakers(gallery.collection, MIN_STRICT_ROWS)
        postpone_reindex(gallery.collection)


def run_script(environment, script, *arguments):
    command = [sys.executable, "-c", PREAMBLE + script, *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_a_command_does_not_wait_for_the_compiler(tmp_path, environment):
    fill_gallery(store := tmp_path / "store")
    for name in INDEXES:
        output = run_script(environment, CLI_SCRIPT, "search", QUERY_PATH, "--store", store, "--index", name)
        assert "match: john" in output


def test_python_does_not_wait_for_the_compiler(tmp_path, environment):
    fill_gallery(store := tmp_path / "store")
    assert run_script(environment, PYTHON_SCRIPT, store, QUERY_PATH).split() == ["john"] * len(INDEXES)


async def test_a_worker_does_not_wait_for_the_compiler(tmp_path, environment, kafka, redis_url, collection_name):
    fill_gallery(redis_url, collection_name)
    with Service(tmp_path, kafka, redis_url, collection_name, "--role", "search", env=environment):
        async with Client(kafka, collection=collection_name, timeout=300) as client:
            for name in INDEXES:
                assert (await client.search(QUERY_PATH, index=name)).matches[0].speaker == "john"
