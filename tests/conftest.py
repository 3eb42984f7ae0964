import os
import sqlite3
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest
from huggingface_hub import constants
from hypothesis import settings
from threadpoolctl import threadpool_limits

from tests.support.servers.kafka import Kafka
from tests.support.servers.processes import UnavailableError, find_executable
from tests.support.servers.redis import Redis
from voxsieve_engine.common.errors import ModelError
from voxsieve_engine.diarization import segmentation
from voxsieve_engine.embedding.kernel.comparison import COMPILED_EVIDENCE
from voxsieve_engine.models.catalog import open_model, read_segmentation_network

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"


def skip_or_fail(reason):
    """A missing server or tool skips the test locally, and fails it in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def pytest_xdist_auto_num_workers():
    """Tests of servers spend much of their time waiting, so one more process than cores keeps those busy."""
    return os.process_cpu_count() + 1


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Start the files that use Kafka or the speech corpus first, so that parallel processes end on short files."""
    slow_paths = {item.path for item in items if {"kafka", "secure_kafka", "speech"} & set(item.fixturenames)}
    slow_paths |= set(Path(__file__).parent.glob("scenarios/test_*.py"))  # They request their servers at run time.
    items.sort(key=lambda item: item.path not in slow_paths)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup():
    with handle_unavailable_error():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with handle_unavailable_error():
        return (yield)


@contextmanager
def handle_unavailable_error():
    try:
        yield
    except UnavailableError as error:
        skip_or_fail(str(error))


@pytest.fixture(scope="session", autouse=True)
def _isolate_environment(tmp_path_factory):
    """Remove the VOXSIEVE_* variables that would select the developer's store or service."""
    for name in [name for name in os.environ if name.startswith("VOXSIEVE_") and not name.startswith("VOXSIEVE_TEST")]:
        del os.environ[name]
    os.environ["VOXSIEVE_STORE"] = str(tmp_path_factory.mktemp("default-store"))
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session", autouse=True)
def _export_warning_filters(pytestconfig):
    """Make a deprecated call fail in workers and commands too."""
    os.environ["PYTHONWARNINGS"] = ",".join(pytestconfig.getini("filterwarnings"))


@pytest.fixture(scope="session", autouse=True)
def _compile_kernel_comparison_in_process():
    """NumPy's scores differ by rounding, so a child that finished compiling during a test could reorder near ties."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(COMPILED_EVIDENCE, "load_if_cached", COMPILED_EVIDENCE.load)
        yield


@pytest.fixture(scope="session", autouse=True)
def _skip_without_segmentation_model():
    """A test that diarizes in this process downloads the model as a user does, and is skipped if that fails."""

    def read_network_or_skip():
        try:
            return read_segmentation_network()
        except ModelError as error:
            # A test that replaces the hub's cache expects the error.
            if cache_directory == constants.HF_HUB_CACHE:
                skip_or_fail(str(error))
            raise

    cache_directory = constants.HF_HUB_CACHE
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segmentation, "read_segmentation_network", read_network_or_skip)
        yield


@pytest.fixture(scope="session")
def segmentation_model(_skip_without_segmentation_model):
    """For a test that diarizes in another process."""
    return segmentation.load_segmentation_model()


@pytest.fixture(scope="session")
def model():
    return open_model(None)


@pytest.fixture(scope="session")
def speech():
    """The directory of real, labelled speech, which is not part of the repository."""
    if directory := os.environ.get("VOXSIEVE_TEST_SPEECH"):
        return Path(directory)
    if not (SHARED_DIRECTORY / "speech").exists():
        # A skip in CI too, because .ci/run cannot install the corpus.
        pytest.skip("the speech corpus is absent; set VOXSIEVE_TEST_SPEECH to its directory")
    return SHARED_DIRECTORY / "speech"


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    if url := os.environ.get("VOXSIEVE_TEST_REDIS"):
        yield url
        return
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server.url


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    if servers := os.environ.get("VOXSIEVE_TEST_KAFKA"):
        yield servers
        return
    with Kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server.servers


@pytest.fixture
def collection_name():
    """Unique to the test, so that tests can share servers."""
    return f"test-{uuid.uuid4().hex[:10]}"


@pytest.fixture(params=["sqlite", "redis"])
def location(request, tmp_path):
    return tmp_path / "store" if request.param == "sqlite" else request.getfixturevalue("redis_url")


@pytest.fixture(scope="session")
def ffmpeg():
    path = find_executable("ffmpeg")
    return lambda *arguments, **options: subprocess.run(
        [path, "-nostdin", "-loglevel", "error", "-y", *map(str, arguments)], check=True, **options
    )


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Run the command in this process, on a store in `tmp_path`. Returns (exit status, stdout, stderr)."""
    from voxsieve.interfaces.cli.main import main

    monkeypatch.setenv("VOXSIEVE_STORE", str(tmp_path / "store"))

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["voxsieve", *map(str, arguments)])
        with pytest.raises(SystemExit) as raised:
            main()
        return raised.value.code or 0, *capfd.readouterr()

    return run_command


@pytest.fixture
def mount_read_only(monkeypatch):
    """Call it to make every later connection read-only. File permissions do not restrict root."""
    connect = sqlite3.connect

    def connect_read_only(database, **options):
        return connect(database.replace("mode=rw", "mode=ro"), **options)

    return lambda: monkeypatch.setattr(sqlite3, "connect", connect_read_only)
