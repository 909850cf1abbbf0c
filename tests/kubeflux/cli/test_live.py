"""`queue` and `explain`, asking the scheduler that runs."""

import asyncio
import json
import os

import grpc
import pytest

from kubeflux.lab import builders as b
from kubeflux.lab.processes import free_port
from tests.support.commands import kubeflux

RACKS = [b.node(f"{rack}{i}", gpus=8, rack=rack) for rack in "ab" for i in range(2)]


async def ask(*arguments):
    return json.loads((await kubeflux(*arguments, "-o", "json")).out)


async def block(cluster):
    await cluster.create(RACKS)
    for node, runtime in ("a0", "1h"), ("b0", "2h"):
        await cluster.occupy(f"on-{node}", node, gpus=8, annotations={b.EXPECTED_RUNTIME: runtime})
    await cluster.gang("g", 2, gpus=8, asks={b.REQUIRED_TOPOLOGY: b.RACK, b.EXPECTED_RUNTIME: "3h"})
    await cluster.create(b.pod("huge", gpus=9))


@pytest.mark.parametrize("processes", [1, 2])
async def test_the_scheduler_and_a_dry_run_give_one_answer(cluster, processes):
    await block(cluster)
    if processes == 1:
        cluster.start_scheduler()
    else:
        cluster.spawn("sidecar", "--kubeconfig", cluster.kubeconfig, "--listen", cluster.address)
        cluster.spawn("shim", "--kubeconfig", cluster.kubeconfig, "--sidecar", cluster.address)
    await cluster.waiting("g-", 2, stay=0)
    await cluster.waiting("huge", stay=0)
    live, dry = ["--sidecar", cluster.address], ["--kubeconfig", cluster.kubeconfig]
    explained, replayed = await asyncio.gather(*(ask("explain", "g", *way) for way in (live, dry)))
    assert "fits once Pod default/on-a0 ends" in explained["remedies"]
    replayed["remedies"] = [each for each in replayed["remedies"] if "more node" not in each]
    explained["remedies"] = [each for each in explained["remedies"] if "more node" not in each]
    assert explained == replayed
    status, replayed = await asyncio.gather(*(ask("queue", *way) for way in (live, dry)))
    assert status == replayed
    assert [row["gang"] for row in status["waiting"] if row["reserved"]] == ["PodGroup default/g"]
    assert "did you mean huge" in (await kubeflux("explain", "hugr", *live, status=2)).err


async def test_an_installed_scheduler_is_asked_through_a_tunnel_and_else_a_dry_run_answers(
    cluster, tmp_path, monkeypatch
):
    """The scheduler has a name that the chart's config lacks, so only it knows the pod."""
    config = b.manifest("v1", "ConfigMap", "kubeflux-live", "kube-system", data={"config.yaml": "{}"})
    config["metadata"]["labels"] = {"kubeflux.io/config": "true"}
    await cluster.create(config, b.pod("p", scheduler="second"))
    try:
        cluster.start_scheduler(
            "--leader-elect", "--scheduler-name", "kubeflux", "--scheduler-name", "second"
        )
        await cluster.waiting("p", stay=0)
        kubectl = tmp_path / "kubectl"
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        for script, waiting in (
            (f"echo 'Forwarding from {cluster.address} -> 4242'; exec sleep 60", ["Pod default/p"]),
            ("echo 'error: pods is forbidden'; exit 1", []),
        ):
            kubectl.write_text(f"#!/bin/sh\n{script}\n")
            kubectl.chmod(0o755)
            status = await ask("queue", "--kubeconfig", cluster.kubeconfig)
            assert [row["gang"] for row in status["waiting"]] == waiting
    finally:
        await cluster.delete(await cluster.kind_of(config), "kube-system/kubeflux-live")


async def test_a_sidecar_that_cannot_answer_is_an_error():
    address = f"127.0.0.1:{free_port()}"
    assert address in (await kubeflux("queue", "--sidecar", address, status=3)).err
    assert "--snapshot" in (await kubeflux("queue", "--sidecar", address, "--snapshot", "s", status=2)).err
    older = grpc.aio.server()
    older.add_insecure_port(address)
    await older.start()
    try:
        assert "older release" in (await kubeflux("explain", "p", "--sidecar", address, status=3)).err
    finally:
        await older.stop(0)
