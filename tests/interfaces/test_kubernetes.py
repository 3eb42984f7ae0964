"""The Kubernetes manifests, as far as they run with no cluster. scripts/validate_manifests.py checks their schemas."""

import re
import sys
from contextlib import ExitStack
from functools import partial
from typing import get_args

import pytest
import typer.main

from tests.support.encryption import NEW_KEY, OLD_KEY, read_files
from tests.support.samples import VOICES, get_sample_path, get_top_speaker
from tests.support.servers.pods import ROOT, Pod, get_container, render_manifests, resolve_container, select_kinds
from tests.support.servers.processes import wait_until
from tests.support.servers.prometheus import Prometheus
from tests.support.servers.redis import Redis
from voxsieve import Voxsieve
from voxsieve.interfaces.cli.main import build_app
from voxsieve.interfaces.kafka.assignment import Role
from voxsieve.runtime.collectors import GroupCollector
from voxsieve.state.encryption.keys import Key


@pytest.fixture(scope="module")
def manifests(tmp_path_factory):
    return render_manifests(tmp_path_factory.mktemp("manifests"))


@pytest.fixture(scope="module")
def workloads(manifests):
    """By role."""
    return {
        workload["spec"]["selector"]["matchLabels"]["app.kubernetes.io/component"]: workload
        for workload in select_kinds(manifests, "Deployment", "StatefulSet")
    }


def read_product_source():
    return "".join(path.read_text() for path in (ROOT / "streams/voxsieve").rglob("*.py"))


def test_each_role_has_a_workload_whose_flags_ports_and_probes_exist(manifests, workloads, monkeypatch):
    assert workloads.keys() == set(get_args(Role))
    serve, source = typer.main.get_command(build_app()).commands["serve"], read_product_source()
    for role, workload in workloads.items():
        container, (arguments, variables) = get_container(workload), resolve_container(manifests, workload, 1)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
            setting = name.removeprefix("VOXSIEVE_").removesuffix("_FILE")
            assert setting == name or re.search(rf'envvar="{name}"|get_(setting|secret)\("{setting}"\)', source)
        options = serve.make_context(arguments[0], arguments[1:]).params
        assert (arguments[0], list(options["role"]), options["shards"]) == ("serve", [role], 2)
        assert list(options["shard"] or []) == ([1] if role == "shard" else [])
        ports = {"metrics": options["metrics_port"]} | ({"http": options["port"]} if role == "web" else {})
        assert {port["name"]: port["containerPort"] for port in container["ports"]} == ports
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            request = container[probe]["httpGet"]
            assert request["port"] == "metrics" and f'"{request["path"]}": lambda' in source
        paths = [value for value in (*variables.values(), *arguments) if value.startswith("/")]
        assert all(path.startswith(tuple(mount["mountPath"] for mount in container["volumeMounts"])) for path in paths)
    assert workloads["shard"]["spec"]["replicas"] == 2


def test_each_pod_runs_as_the_image_user_on_a_read_only_root(workloads):
    (uid,) = re.findall(r"--uid (\d+)", (ROOT / "deploy/Dockerfile").read_text())
    for workload in workloads.values():
        security, container = workload["spec"]["template"]["spec"]["securityContext"], get_container(workload)
        assert (security["runAsNonRoot"], security["runAsUser"]) == (True, int(uid))
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["resources"]["requests"]["cpu"] and container["resources"]["limits"]["memory"]


def test_services_and_scaling_name_ports_workloads_and_metrics_that_exist(manifests, workloads):
    services = select_kinds(manifests, "Service")
    for service in services:
        selector = service["spec"]["selector"].items()
        selected = [w for w in workloads.values() if selector <= w["spec"]["template"]["metadata"]["labels"].items()]
        (port,) = service["spec"]["ports"]
        assert selected and all(port["targetPort"] in [p["name"] for p in get_container(w)["ports"]] for w in selected)
    (monitor,) = (item["spec"] for item in select_kinds(manifests, "ServiceMonitor"))
    (service,) = (s for s in services if monitor["selector"]["matchLabels"].items() <= s["metadata"]["labels"].items())
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
    assert f'job="{service["metadata"]["name"]}"' in (ROOT / "deploy/prometheus/alerts.yml").read_text()
    metric_names = {family.name for family in GroupCollector({}).collect()}
    for scaled in (item["spec"] for item in select_kinds(manifests, "ScaledObject")):
        metric, role = re.search(r'(voxsieve_\w+)\{.*role="(\w+)"', scaled["triggers"][0]["metadata"]["query"]).groups()
        assert metric in metric_names and scaled["scaleTargetRef"]["name"] == workloads[role]["metadata"]["name"]


@pytest.mark.slow
@pytest.mark.usefixtures("segmentation_model")
def test_a_container_can_write_only_to_its_volumes_and_caches_compiled_code(manifests, workloads, tmp_path):
    pod = Pod(tmp_path, manifests, workloads["search"], tmp_path / "secrets", {})
    paths = ["/", "/home/voxsieve", "/secrets", str(ROOT), sys.prefix, "/tmp", "/var/cache/numba"]
    script = f"import os; print(os.getuid(), *[path for path in {paths} if os.access(path, os.W_OK)])"
    assert pod.run_python("-c", script).split() == ["10001", "/tmp", "/var/cache/numba"]
    pod.run_python("-c", "import voxsieve_engine.index.pq.sq4")  # Only a large gallery loads it.
    assert list((tmp_path / "voxsieve-search-0/numba-cache").iterdir())


@pytest.mark.slow
@pytest.mark.usefixtures("segmentation_model")
def test_every_container_serves_requests_through_a_key_rotation(manifests, workloads, kafka, collection_name, tmp_path):
    (secrets := tmp_path / "secrets").mkdir()
    (secrets / "encryption-key").write_text(OLD_KEY)
    (secrets / "redis-password").write_text("password")
    with ExitStack() as stack:
        redis = stack.enter_context(Redis(tmp_path / "redis", "--requirepass", "password", "--appendonly", "yes"))
        overrides = {"VOXSIEVE_KAFKA": kafka, "VOXSIEVE_STORE": redis.url, "VOXSIEVE_COLLECTION": collection_name}
        pods = {
            (role, index): stack.enter_context(Pod(tmp_path, manifests, workload, secrets, overrides, index))
            for role, workload in workloads.items()
            for index in range(2 if role == "shard" else 1)
        }
        prometheus = stack.enter_context(Prometheus(tmp_path, *(pod.port for pod in pods.values())))
        for pod in pods.values():
            wait_until(lambda pod=pod: pod.is_ready() and pod.run_probe("readinessProbe"), 600, pod.log_path.stem)

        run_in_pod = partial(pods["web", 0].run_python, "-m", "voxsieve")
        key = run_in_pod("keys", "create", "test", "--role", "admin").strip()
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("VOXSIEVE_KEY", key)
        url = f"http://127.0.0.1:{pods['web', 0].ports['http']}"
        gallery = stack.enter_context(Voxsieve(url=url, collection=collection_name, timeout=300))
        for voice in VOICES:
            assert gallery.enroll(voice, get_sample_path(voice, 1)).type == "enrolled"
            if voice == VOICES[1]:
                (secrets / "encryption-key").write_text(f"{NEW_KEY}\n{OLD_KEY}")
                run_in_pod("encryption", "rotate")
                (secrets / "encryption-key").write_text(NEW_KEY)
        assert get_top_speaker(gallery.search(get_sample_path("john", 2))) == "john"
        assert gallery.archive.ingest(get_sample_path("cori", 2), name="interview").voices == 1
        assert run_in_pod("listen", "--json", get_sample_path("john", 3)).count('"speaker":"john"')
        assert "4 speakers" in run_in_pod("export", "/tmp/backup.zip")
        stored = read_files(tmp_path / "redis/appendonlydir") + read_files(tmp_path / "voxsieve-web-0/spool")
        assert Key(NEW_KEY).frame_prefix in stored and Key(OLD_KEY).frame_prefix not in stored
        assert not re.search(b"kristin|norman|interview", stored)

        for scaled in select_kinds(manifests, "ScaledObject"):
            # Kubernetes's service discovery adds this label.
            query = scaled["spec"]["triggers"][0]["metadata"]["query"].replace('namespace="voxsieve", ', "")
            assert len(wait_until(lambda query=query: prometheus.query_values(query))) == 1
        assert all(pod.run_probe("livenessProbe") for pod in pods.values())
        for pod in pods.values():
            pod.send_sigterm()
        for pod in pods.values():
            assert pod.process.wait(40) == 0
            log = pod.log_path.read_text()
            assert not re.search("Read-only file system|Permission denied|not cached|Traceback", log), log
