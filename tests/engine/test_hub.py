"""Downloads, the cache, `voxsieve models` and telemetry, against a mock hub."""

import hashlib
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import onnx
import pytest
from huggingface_hub import constants

from tests.support.networks import build_tiny_network, edit_network
from tests.support.samples import VOICES, get_sample_path, parse_json_lines
from tests.support.servers.hub import MockHub
from voxsieve_engine.common.errors import ModelError
from voxsieve_engine.diarization.segmentation import load_segmentation_model
from voxsieve_engine.models.catalog import open_model
from voxsieve_engine.models.registry import PINNED_MODELS

# No metadata or known input name, so a pinned model's convention can come only from its pin.
PINNED_NETWORK = build_tiny_network(input_name="x")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Serves PINNED_NETWORK at each pinned commit, with the pins' size and hash set to match it."""
    with MockHub() as server:
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        for name, pin in PINNED_MODELS.items():
            file = replace(pin.file, sha256=hashlib.sha256(PINNED_NETWORK).hexdigest(), size_bytes=len(PINNED_NETWORK))
            monkeypatch.setitem(PINNED_MODELS, name, replace(pin, file=file))
            publish_pinned_file(server, name, PINNED_NETWORK)
        server.publish_files("owner/one", {"README.md": b"text", "onnx/model.onnx": build_tiny_network()})
        server.publish_files("owner/two", {"a.onnx": build_tiny_network(dim=8), "b.onnx": build_tiny_network(dim=9)})
        yield server


def publish_pinned_file(hub, name, content):
    file = PINNED_MODELS[name].file
    hub.publish_files(file.repository, {file.filename: content}, file.revision)


def get_listings(cli):
    return {listing["name"]: listing for listing in parse_json_lines(cli("models", "list", "--json")[1])}


@pytest.mark.parametrize(("name", "convention"), [("campplus", "3d-speaker"), ("resnet34", "wespeaker")])
def test_a_short_name_downloads_its_pinned_commit_once(hub, name, convention):
    model = open_model(name)
    assert (model.name, model.extractor.convention, model.extractor.network) == (name, convention, PINNED_NETWORK)
    assert all(f"/resolve/{PINNED_MODELS[name].file.revision}/" in path for _, path, _ in hub.requests)
    hub.requests.clear()
    assert open_model(f"{convention}:{name}").fingerprint == model.fingerprint
    assert not hub.requests


def test_a_collection_made_with_a_short_name_needs_neither_hub_nor_cache(hub, cli, tmp_path):
    for voice in VOICES:
        assert cli("enroll", "--speaker", voice, get_sample_path(voice, 1), "--model", "campplus")[0] == 0
    shutil.rmtree(tmp_path / "cache")
    hub.requests.clear()
    assert (
        parse_json_lines(cli("search", get_sample_path("john", 2), "--json")[1])[0]["matches"][0]["speaker"] == "john"
    )
    assert not hub.requests


@pytest.mark.parametrize(
    ("name", "expected_status", "expected_text"),
    [
        ("owner/one", 0, "model"),
        ("resnet34", 0, "resnet34"),
        ("owner/two", 2, "add one"),
        ("owner/none", 2, "cannot get"),
    ],
)
def test_a_command_exits_with_2_only_if_its_model_is_unavailable(hub, cli, name, expected_status, expected_text):
    status, output, errors = cli("configure", "--json", "--model", name)
    assert status == expected_status
    assert expected_text in (errors if expected_status else parse_json_lines(output)[0]["model"])


def test_the_segmentation_model_is_the_default_pull_and_is_no_speaker_model(hub, cli):
    with pytest.raises(ModelError, match="makes no voiceprints"):
        open_model("segmentation")
    assert not hub.requests
    assert cli("models", "pull")[0] == 0
    assert [name for name, listing in get_listings(cli).items() if listing["cached"]] == ["default", "segmentation"]


def test_offline_ingest_fails_once_and_names_the_pull_command(hub, cli, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    load_segmentation_model.cache_clear()
    status, _, errors = cli("ingest", get_sample_path("john", 1), get_sample_path("cori", 1))
    assert status == 2
    assert errors.count("voxsieve models pull segmentation") == 1


def test_a_prefix_cannot_contradict_a_pin(hub):
    with pytest.raises(ModelError, match="campplus expects 3d-speaker features"):
        open_model("wespeaker:campplus")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (build_tiny_network(input_name="y"), "its SHA-256 is"),
        (PINNED_NETWORK[:100], f"it has 100 bytes, expected {len(PINNED_NETWORK)}"),
    ],
    ids=["hash", "size"],
)
def test_a_download_that_differs_from_its_pin_is_never_used(hub, cli, content, cause):
    publish_pinned_file(hub, "campplus", content)
    for _ in ("downloaded", "cached"):
        with pytest.raises(ModelError, match=f"{cause}.*models pull campplus"):
            open_model("campplus")
    assert cli("models", "pull", "campplus")[0] == 2
    publish_pinned_file(hub, "campplus", PINNED_NETWORK)
    assert cli("models", "pull", "campplus")[0] == 0
    assert open_model("campplus").extractor.network == PINNED_NETWORK


def test_an_interrupted_download_is_not_cached_and_can_be_repeated(hub, cli):
    hub.max_body_bytes = 1000
    with pytest.raises(ModelError, match=r"cannot get .*received 1000 bytes"):
        open_model("campplus")
    assert get_listings(cli)["campplus"]["cached"] is False
    hub.max_body_bytes = None
    assert open_model("campplus").extractor.network == PINNED_NETWORK


@pytest.mark.parametrize("keep_symlinks", [True, False])
@pytest.mark.parametrize("name", ["campplus", "owner/one"])
def test_pull_repairs_a_corrupt_cache(hub, cli, tmp_path, monkeypatch, name, keep_symlinks):
    expected = open_model(name).fingerprint
    cache_directory = shutil.copytree(tmp_path / "cache", tmp_path / "copy", symlinks=keep_symlinks)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache_directory))
    (path,) = cache_directory.glob("*/snapshots/**/*.onnx")
    path.write_bytes(path.read_bytes()[::-1])
    is_hash_known = keep_symlinks or name in PINNED_MODELS
    with pytest.raises(ModelError, match="is corrupt" if is_hash_known else "not a usable model"):
        open_model(name)
    assert get_listings(cli)["campplus"]["corrupt"] is (name == "campplus")
    assert cli("models", "pull", name)[0] == 0
    assert open_model(name).fingerprint == expected


def test_a_reference_selects_a_file_and_a_revision(hub):
    hub.publish_files("owner/one", {"old.onnx": build_tiny_network(dim=7)}, "2" * 40)
    references = ["owner/one", "owner/two/b.onnx", f"owner/one@{'2' * 40}"]
    assert [open_model(reference).dim for reference in references] == [96, 9, 7]


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("owner/two", "2 ONNX files; add one to its name: a.onnx, b.onnx"),
        ("owner/none", "HTTP 404"),
        ("owner/one/missing.onnx", "HTTP 404"),
    ],
)
def test_a_bad_reference_names_its_cause(hub, reference, cause):
    with pytest.raises(ModelError, match=cause):
        open_model(reference)


@pytest.mark.parametrize("keep_symlinks", [True, False])
def test_pulled_models_open_offline_from_a_copy_of_the_cache(hub, cli, tmp_path, monkeypatch, keep_symlinks):
    onnx.save(edit_network(dim=12), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    hub.publish_files("owner/split", {f"onnx/{path.name}": path.read_bytes() for path in tmp_path.glob("m.*")})
    names = ["campplus", "owner/one", "owner/two/b.onnx", "owner/split"]
    assert cli("models", "pull", *names)[0] == 0
    shutil.copytree(tmp_path / "cache", tmp_path / "copy", symlinks=keep_symlinks)
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "copy"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.requests.clear()
    assert [open_model(name).dim for name in names] == [96, 96, 9, 12]
    assert cli("models", "pull", *names)[0] == 0
    for name in ("resnet34", "owner/other"):
        with pytest.raises(ModelError, match=f"HF_HUB_OFFLINE is set.*models pull {name}"):
            open_model(name)
    assert not hub.requests


def test_pull_continues_after_a_failure_and_list_shows_the_result(hub, cli):
    status, _, errors = cli("models", "pull", "resnet", "campplus")
    assert status == 2
    assert "cannot pull resnet: expected OWNER/REPOSITORY or one of: campplus, resnet34" in errors
    hub.requests.clear()
    assert {name: (listing["license"], listing["cached"]) for name, listing in get_listings(cli).items()} == {
        "default": ("Apache-2.0", True),
        "campplus": ("Apache-2.0", True),
        "resnet34": ("CC-BY-4.0", False),
        "segmentation": ("MIT", False),
    }
    assert "resnet34 CC-BY-4.0 0 MB no Wespeaker/" in " ".join(cli("models", "list")[1].split())
    assert not hub.requests


TRACE_TELEMETRY = """
import os, runpy, sys

def trace(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print("ORT_DISABLE_TELEMETRY", os.environ["ORT_DISABLE_TELEMETRY"], file=sys.stderr, flush=True)
        if os.environ["ORT_DISABLE_TELEMETRY"] != "1":
            os._exit(1)  # A failing test must not send telemetry either.
    if event == "socket.connect":
        print("CONNECT", "%s:%d" % arguments[1], file=sys.stderr)

sys.addaudithook(trace)
runpy.run_module("voxsieve", run_name="__main__")
"""


def test_telemetry_is_off_and_only_the_hub_is_contacted(hub, tmp_path):
    (tmp_path / "home").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "XDG_"))} | {
        "HOME": str(tmp_path / "home"),
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(tmp_path / "hub"),
        "ORT_DISABLE_TELEMETRY": "0",
        "HF_HUB_DISABLE_TELEMETRY": "0",
        "AI_AGENT": "test",  # With telemetry on, the hub client reports this in its User-Agent.
    }
    arguments = ["enroll", "--speaker", "john", get_sample_path("john", 1), "--store", tmp_path, "--model", "owner/one"]
    command = [sys.executable, "-c", TRACE_TELEMETRY, *arguments]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False, timeout=120)
    assert process.returncode == 0, process.stderr
    events = {line for line in process.stderr.splitlines() if line.startswith(("ORT_", "CONNECT"))}
    assert events == {"ORT_DISABLE_TELEMETRY 1", f"CONNECT 127.0.0.1:{hub.server_port}"}
    assert not any("agent/" in headers["User-Agent"] for _, _, headers in hub.requests)
