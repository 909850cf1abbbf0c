"""The chart, the plain manifest, the alerts, the dashboard and the workflow."""

import asyncio
import json
import os
import re
import socket
import sys
from itertools import product
from pathlib import Path

import pytest
import yaml
from prometheus_client import REGISTRY

from kubeflux import metrics
from kubeflux.config import parse_config
from kubeflux.controllers.dispatch.adapters import adapters_for
from kubeflux.lab import builders as b
from kubeflux.lab.binaries import ensure
from kubeflux.lab.certificates import Authority
from kubeflux.lab.processes import free_port
from kubeflux.workloads.registry import KINDS, owner_kinds
from kuberuntime import kinds
from tests.support.chart import CHART, DISPATCH, ROOT, render, tool
from tests.support.commands import kubeflux

ADD_ONS = "crds.podGroup=true,kueue.enabled=true,monitoring.enabled=true"
EXTENDER = "replicas=1,extender.enabled=true,extender.tlsSecret=s,extender.nodeName=n0"


def test_the_plain_manifest_is_the_charts():
    assert list(yaml.safe_load_all((ROOT / "deploy/kubeflux.yaml").read_text())) == render(), (
        "run `make manifest`"
    )


def test_every_mode_renders_a_config_that_we_read():
    objects = render("--set", f"{ADD_ONS},{EXTENDER},{DISPATCH},config.backfill.depth=3")
    (text,) = [each["data"]["config.yaml"] for each in objects if "config.yaml" in each.get("data", {})]
    config = parse_config(yaml.safe_load(text), "config.yaml")
    assert (config.backfill.depth, config.kueue.enabled) == (3, True)
    assert {"CustomResourceDefinition", "Service", "PrometheusRule"} <= {each["kind"] for each in objects}


def only(kind, *flags):
    (found,) = (each for each in render(*flags) if each["kind"] == kind)
    return found


@pytest.mark.parametrize(
    ("flags", "field", "value"),
    [
        ((), "priorityClassName", "system-cluster-critical"),
        (("--set=priorityClassName=high",), "priorityClassName", "high"),
        (("--namespace=other",), "priorityClassName", None),  # some clusters keep that class to kube-system
        ((f"--set={EXTENDER}",), "nodeName", "n0"),
    ],
)
def test_the_scheduler_itself_keeps_a_node(flags, field, value):
    assert only("Deployment", *flags)["spec"]["template"]["spec"].get(field) == value


def test_it_may_watch_every_kind_of_workload_and_dispatch_those_that_can_be():
    def lacking(needs, *flags):
        rules = only("ClusterRole", *flags)["rules"]
        granted = {
            each for rule in rules for each in product(rule["apiGroups"], rule["resources"], rule["verbs"])
        }
        return needs - granted

    watched = [*(api for kind in KINDS for api in kind.groups), *(each.api for each in owner_kinds())]
    sent = [each.kind for each in adapters_for(None)]
    assert lacking({(api.group, api.plural, verb) for api in watched for verb in ("list", "watch")}) == set()
    assert (
        lacking({(api.group, api.plural, "patch") for api in sent}) == set()
    )  # a worker answers on the copy
    assert (
        lacking({(api.group, f"{api.plural}/status", "patch") for api in sent}, f"--set={DISPATCH}") == set()
    )


def test_it_may_allocate_claims_on_kubernetes_1_36():
    rules = only("ClusterRole")["rules"]
    assert [each["verbs"] for each in rules if "resourceclaims/binding" in each["resources"]] == [["patch"]]


@pytest.mark.parametrize("kind", ["PodMonitor", "PrometheusRule"])
def test_prometheus_can_select_what_we_install(kind):
    assert only(kind, f"--set={ADD_ONS},monitoring.labels.release=p")["metadata"]["labels"] == {
        "release": "p"
    }


@pytest.mark.parametrize(
    ("values", "naming"), [("replica=3", "replica"), ("extender.enabled=true", "replicas: 1")]
)
def test_wrong_values_are_refused(values, naming):
    assert naming in tool("helm", "template", CHART, "--kube-version=1.34.0", "--set", values).stderr


async def test_it_installs_under_the_restricted_standard_and_its_containers_schedule(
    control_plane_factory, tmp_path, monkeypatch
):
    cluster = await control_plane_factory(install_crds=False)
    await cluster.create(b.namespace("kf", {"pod-security.kubernetes.io/warn": "restricted"}), b.node("n0"))
    install = [
        "install",
        "kf",
        CHART,
        "-n",
        "kf",
        "--kubeconfig",
        cluster.kubeconfig,
        "--set",
        f"crds.podGroup=true,{EXTENDER},{DISPATCH}",
    ]
    done = await asyncio.to_thread(tool, "helm", *install)
    assert (done.returncode, "PodSecurity" in done.stderr) == (0, False), done.stderr
    (config,) = await cluster.list(
        await cluster.kind_of({"apiVersion": "v1", "kind": "ConfigMap"}), labels="kubeflux.io/config"
    )
    (tmp_path / "config.yaml").write_text(config["data"]["config.yaml"])
    authority, extender_at = Authority(tmp_path), f"127.0.0.1:{free_port()}"
    authority.issue("tls")
    client = authority.issue("client")
    kubeconfig = await cluster.kubeconfig_of("kf", "kf")
    for container in (await cluster.get(kinds.DEPLOYMENT, "kf/kf"))["spec"]["template"]["spec"]["containers"]:
        line = re.sub("/etc/kubeflux(-tls)?", str(tmp_path), "\n".join(container["args"]))
        line = line.replace("127.0.0.1:4242", cluster.address).replace("=:4243", f"={extender_at}")
        line = re.sub(r"=:\d+", f"=127.0.0.1:{free_port()}", line)
        cluster.spawn(*line.splitlines(), "--kubeconfig", kubeconfig)
    await cluster.gang("a", 2)
    await cluster.bound("a-", 2)

    (extender,) = yaml.safe_load((ROOT / "examples/kube-scheduler.yaml").read_text())["extenders"]
    files = {"caFile": authority.certificate, "certFile": client.certificate, "keyFile": client.key}
    tls = {"serverName": "localhost"} | {key: str(path) for key, path in files.items()}
    secure = {"urlPrefix": f"https://{extender_at}", "enableHTTPS": True, "tlsConfig": tls}
    cluster.start_kube_scheduler(extenders=[extender | secure])
    await cluster.create(b.gang("stock", 2, scheduler="default-scheduler"))
    await cluster.bound("stock-", 2)

    # No kubelet runs the pod, so the real kubectl cannot forward to it, and a script then plays kubectl.
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    scripts, kubectl = Path(sys.executable).parent, ensure("kubectl")["kubectl"]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, (tmp_path, scripts, kubectl.parent, os.defpath))))
    refused = await asyncio.to_thread(tool, "kubectl", "kubeflux", "jobs")
    assert (refused.returncode, f"pod kf/{socket.gethostname()}" in refused.stderr) == (3, True), (
        refused.stderr
    )
    script = f'echo "$@" > {tmp_path}/asked; echo "Forwarding from {cluster.address} -> 4242"; exec sleep 60'
    (tmp_path / "kubectl").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "kubectl").chmod(0o755)
    assert "Nothing is held" in (await kubeflux("jobs", "--kubeconfig", cluster.kubeconfig)).out
    assert (
        f"--namespace=kf --address=127.0.0.1 pod/{socket.gethostname()} :4242"
        in (tmp_path / "asked").read_text()
    )


def test_alerts_and_dashboard_ask_for_real_metrics():
    endings = {"counter": ["_total"], "histogram": ["_bucket", "_sum", "_count"]}
    real = {each.name + end for each in REGISTRY.collect() for end in endings.get(each.type, [""])}
    rules = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]
    panels = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
    for query in (
        each["expr"] for each in [*rules, *(target for panel in panels for target in panel["targets"])]
    ):
        names = set(re.findall(r"\b(?:kubeflux|scheduler|leader)_\w+", query))
        assert names and names <= real, f"{metrics.__name__} lacks {names - real}"
        shared = re.findall(r'\b(?:scheduler|leader)_\w+(\{container="shim")?', query)
        assert all(shared), f"{query} takes in kube-scheduler's own series"


def test_the_workflow_is_valid():
    done = tool("actionlint", ".github/workflows/ci.yaml")
    assert done.returncode == 0, done.stdout + done.stderr
