"""The chart, the plain manifest, the alerts, the dashboard and the workflow."""

import asyncio
import json
import re

import pytest
import yaml
from prometheus_client import REGISTRY

from kubeflux import metrics
from kubeflux.config import parse_config
from kubeflux.lab import builders as b
from kubeflux.lab.processes import free_port
from kuberuntime import kinds
from tests.support.chart import CHART, DISPATCH, ROOT, render, tool

ADD_ONS = "crds.podGroup=true,kueue.enabled=true,monitoring.enabled=true"
EXTENDER = "replicas=1,extender.enabled=true,extender.tlsSecret=s"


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


@pytest.mark.parametrize(
    ("values", "naming"), [("replica=3", "replica"), ("extender.enabled=true", "replicas: 1")]
)
def test_wrong_values_are_refused(values, naming):
    assert naming in tool("helm", "template", CHART, "--kube-version=1.34.0", "--set", values).stderr


async def test_it_installs_under_the_restricted_standard_and_its_containers_schedule(
    control_plane_factory, tmp_path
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
        f"crds.podGroup=true,{DISPATCH}",
    ]
    done = await asyncio.to_thread(tool, "helm", *install)
    assert (done.returncode, "PodSecurity" in done.stderr) == (0, False), done.stderr
    (config,) = await cluster.list(
        await cluster.kind_of({"apiVersion": "v1", "kind": "ConfigMap"}), labels="kubeflux.io/config"
    )
    (tmp_path / "config.yaml").write_text(config["data"]["config.yaml"])
    kubeconfig = await cluster.kubeconfig_of("kf", "kf")
    for container in (await cluster.get(kinds.DEPLOYMENT, "kf/kf"))["spec"]["template"]["spec"]["containers"]:
        arguments = (re.sub("/(etc|run)/kubeflux", str(tmp_path), each) for each in container["args"])
        local = (re.sub(r"0\.0\.0\.0:\d+", f"127.0.0.1:{free_port()}", each) for each in arguments)
        cluster.spawn(*local, "--kubeconfig", kubeconfig)
    await cluster.gang("a", 2)
    await cluster.bound("a-", 2)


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


def test_the_workflow_is_valid():
    done = tool("actionlint", ".github/workflows/ci.yaml")
    assert done.returncode == 0, done.stdout + done.stderr
