"""Upgrades the chart from an earlier release while gangs run and wait, on a real control plane.

Usage: python -m hack.check_upgrade OLD_CHART OLD_KUBEFLUX

No kubelet runs, so each container's arguments are run as a local process, under the chart's ServiceAccount.
"""

import asyncio
import re
import sys

from kubeflux.lab import builders as b
from kubeflux.lab.control_plane import WORKLOAD_CONTROLLERS, ControlPlane
from kubeflux.lab.processes import KUBEFLUX, free_port
from kuberuntime import kinds
from sidecar.api.annotations import ESTIMATED_START, WAITING
from tests.support.chart import CHART, tool
from tests.support.cluster import Stage
from tests.support.manifests import lasting


async def roll_out(cluster, release, program, *helm):
    """Returns the processes of the Deployment's new pod."""
    done = await asyncio.to_thread(tool, "helm", *helm, "-n", "kf", "--kubeconfig", cluster.kubeconfig)
    assert done.returncode == 0, done.stderr
    (folder := cluster.plane.directory / release).mkdir()
    (folder / "config.yaml").write_text((await cluster.get(kinds.CONFIG_MAP, "kf/kf"))["data"]["config.yaml"])
    kubeconfig, sidecar, pod = await cluster.kubeconfig_of("kf", "kf"), f"127.0.0.1:{free_port()}", []
    for container in (await cluster.get(kinds.DEPLOYMENT, "kf/kf"))["spec"]["template"]["spec"]["containers"]:
        line = (
            "\n".join(container["args"])
            .replace("/etc/kubeflux", str(folder))
            .replace("127.0.0.1:4242", sidecar)
        )
        arguments = re.sub(r"=:\d+", f"=127.0.0.1:{free_port()}", line).splitlines()
        name = f"{release}-{container['name']}"
        cluster.spawned[name] = cluster.plane.spawn(name, *program, *arguments, "--kubeconfig", kubeconfig)
        pod.append(cluster.spawned[name])
    return pod


async def check(cluster, old_chart, old_program):
    def note(key):
        return cluster.named()["next-0"]["metadata"].get("annotations", {}).get(key)

    await cluster.create(b.namespace("kf"), b.nodes(3, gpus=8))
    old = await roll_out(
        cluster, "old", [old_program], "install", "kf", old_chart, "--set=crds.podGroup=true"
    )
    await cluster.create(
        b.gang("first", 2, gpus=8, asks=lasting("2h")), b.job("job", 2, gpus=4, asks=lasting("3h"))
    )
    placed = await cluster.bound("first-", 2, within=180) | await cluster.bound("job-", 2)
    await cluster.gang("next", 2, gpus=8, asks=lasting("1h"))
    await cluster.waiting("next-", 2, naming="Expected to start")
    promised = note(ESTIMATED_START)

    new = await roll_out(cluster, "new", KUBEFLUX, "upgrade", "kf", CHART, "--reuse-values")
    for process in old:
        await asyncio.to_thread(process.terminate)
    await cluster.eventually(
        lambda: "position" in (note(WAITING) or ""), "the new release reports", within=180
    )
    assert note(ESTIMATED_START) == promised, "the estimate has moved"
    assert {**cluster.placed("first-"), **cluster.placed("job-")} == placed and not cluster.evicted()

    await cluster.create(b.team("a", quota={b.GPU: 24}))
    await cluster.poll(
        kinds.TEAM, "a", lambda team: team.get("status", {}).get("used", {}).get(b.GPU) == "24"
    )
    await cluster.finish("first-0", "first-1")
    await cluster.bound("next-", 2)
    assert not any("orbidden" in process.output() for process in new), "the new release lacks a right"
    assert cluster.audit.faults([]) == []


async def main(plane):
    async with Stage(plane) as cluster:
        try:
            await check(cluster, *sys.argv[1:])
        except BaseException:
            print(cluster.report())
            raise
    print("Running gangs stayed, the waiting one kept its estimate and then started, and Teams work.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with ControlPlane(controllers=WORKLOAD_CONTROLLERS, install_crds=False) as plane:
        asyncio.run(main(plane))
