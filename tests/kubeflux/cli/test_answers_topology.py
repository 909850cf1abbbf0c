"""The answering commands with --topology and --graph."""

import asyncio
import base64
import gzip
import json

import pytest

from graphs import GraphBuilder
from graphs.generate import generate
from graphs.writer import write_graph
from kubeflux.answers.dry_run import DryRun
from kubeflux.answers.graph_nodes import graph_snapshot
from kubeflux.answers.snapshot import load_snapshot
from kubeflux.cli.source import Source
from kubeflux.lab import builders as b
from kuberuntime import kinds
from tests.support.chart import render
from tests.support.commands import kubeflux
from tests.support.snapshots import NOW, snapshot
from tests.support.topologies import topology

IN_A_RACK = {b.REQUIRED_TOPOLOGY: "graph.kubeflux.io/rack"}
CONF = "SwitchName=a Nodes=n[0-1]\nSwitchName=b Nodes=n2\n"


def racked():
    found = snapshot(b.nodes(3, gpus=8), b.gang("a", 3, gpus=8, asks=IN_A_RACK))
    found.topology = topology({"rack0": ["n0"], "rack1": ["n1", "n2"]})
    return found


async def test_the_remedy_adds_a_node_to_its_models_rack():
    found = racked()
    answer = await DryRun(found.cache(), found.config, NOW, found.topology).explain("default", "a")
    assert "needs 1 more node like n1" in answer.remedies


async def test_a_snapshot_keeps_its_topology_and_a_damaged_one_is_refused(tmp_path):
    (path := tmp_path / "s.json").write_bytes(racked().dump())
    assert load_snapshot(path, None).topology == racked().topology
    assert "has room for 2" in (await kubeflux("explain", "a", "--snapshot", path)).out
    path.write_bytes(racked().dump().replace(b'"parent":0', b'"parent":1'))
    with pytest.raises(ValueError, match=r"topology.containers\[1\]"):
        load_snapshot(path, None)


async def test_the_flag_goes_before_the_snapshots_topology(tmp_path):
    (path := tmp_path / "s.json").write_bytes(racked().dump())
    (conf := tmp_path / "topology.conf").write_text(CONF)
    said = (await kubeflux("explain", "a", "--snapshot", path, "--topology", conf)).out
    assert "graph.kubeflux.io/switch" in said


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("", 1),
        ("--add-nodes node3=1", 0),
        ("--add-nodes node3=1 --drain node2", 1),
        ("--add-nodes node3=1 --numa-policy single-numa-node", 1),
        ("--add-nodes node3=1 --gpu-resource amd.com/gpu", 1),
        ("--context other", 2),
    ],
)
async def test_whatif_on_a_graph(tmp_path, flags, code):
    write_graph(generate(racks=2, nodes=2), graph := str(tmp_path / "plan.json"))
    (job := tmp_path / "job.json").write_text(json.dumps(b.job("a", 3, gpus=8, asks=IN_A_RACK)))
    await kubeflux("whatif", "--graph", graph, "-f", job, *flags.split(), status=code)


def test_a_graphs_nodes_inherit_properties_and_lack_what_is_down(tmp_path):
    builder = GraphBuilder()
    rack = builder.add(builder.add(None, "cluster"), "rack", up=False, properties={"a": "rack", "b": "rack"})
    node = builder.add(rack, "node", properties={"b": "node"})
    for number in range(2):
        builder.add(builder.add(node, "socket", number, up=bool(number)), "core", number)
    write_graph(builder.build(), path := str(tmp_path / "plan.json"))
    ((_, made),) = graph_snapshot(path, None, b.GPU, "none").objects
    assert (made.metadata.labels["a"], made.metadata.labels["b"]) == ("rack", "node")
    assert (made.spec.unschedulable, made.status.allocatable["cpu"]) == (True, "1")


@pytest.mark.parametrize("own", [False, True])
async def test_the_charts_topology_reaches_the_sidecar_and_the_commands(cluster, tmp_path, own):
    (conf := tmp_path / "topology.conf").write_text(CONF)
    flags = ("--set", "topology.configMap=ours") if own else ("--set-file", f"topology.text={conf}")
    objects = await asyncio.to_thread(render, *flags)
    maps = [each for each in objects if each["kind"] == "ConfigMap"]
    if own:
        packed = base64.b64encode(gzip.compress(CONF.encode())).decode()
        maps.append({**maps[0], "metadata": {"name": "ours"}, "data": {}, "binaryData": {"topology": packed}})
    (pod,) = [each["spec"]["template"]["spec"] for each in objects if each["kind"] == "Deployment"]
    sidecar = pod["containers"][1]
    assert "--topology=/etc/kubeflux-topology/topology" in sidecar["args"]
    assert {"name": "topology", "mountPath": "/etc/kubeflux-topology"} in sidecar["volumeMounts"]
    assert {"name": "topology", "configMap": {"name": maps[1]["metadata"]["name"]}} in pod["volumes"]
    for each in maps:
        each["metadata"]["namespace"] = "default"
        await cluster.client.create(kinds.CONFIG_MAP, each)
    try:
        found = await Source(cluster.kubeconfig, None).read()
    finally:
        for each in maps:
            await cluster.client.delete(kinds.CONFIG_MAP, f"default/{each['metadata']['name']}")
    assert list(found.topology.homes) == ["n0", "n1", "n2"]
