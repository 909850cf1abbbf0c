"""Random pods come and go on real kubelets: `python -m hack.compare_kubelet [--pods N] [--seed N] [SETUP...]`.

A pod that kubeflux leaves waiting is bound by hand, to hear kubelet's verdict on it too. Fails if a pod that
kubeflux bound is refused, or if more than 1 % of the pods wait needlessly. Needs what real nodes need.
"""

import argparse
import asyncio
import contextlib
import json
import random
import sys
from collections import Counter

from hack.measuring import fresh_cluster
from kubeflux.lab import builders as b
from kubeflux.lab.cluster import Cluster, for_each, scheduling_condition
from kubeflux.lab.real import host
from kubeflux.lab.real.hardware import GIB, Hardware
from kubeflux.lab.real.image import IMAGE
from kubeflux.lab.real.node import RealNode
from kubeflux.lab.real.settings import aligning
from kuberuntime import kinds

FAILED, NEEDLESS = "bound, then failed", "waited needlessly"
SECOND_THOUGHTS = 1.0  # seconds in which a waiting pod may still be bound, as news of the node arrives

PLAIN = Hardware(cores=12, memory=16 * GIB)
THREADED = Hardware(cores=6, threads=2, memory=16 * GIB)
FOUR_ZONES = Hardware(zones=4, zones_per_socket=2, cores=6, memory=16 * GIB, gpus=2)
VARIANTS = {
    "container": (PLAIN, {}),
    "pod": (PLAIN, {"topologyManagerScope": "pod"}),
    "threads": (THREADED, {}),
    "whole-cores": (THREADED, {"cpuManagerPolicyOptions": {"full-pcpus-only": "true"}}),
    "memory": (
        PLAIN,
        {
            "memoryManagerPolicy": "Static",
            "systemReserved": {"memory": "1Gi"},
            "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}],
        },
    ),
    "four-zones": (FOUR_ZONES, {}),
    "closest": (FOUR_ZONES, {"topologyManagerPolicyOptions": {"prefer-closest-numa-nodes": "true"}}),
}
SETUPS = {
    f"{policy}-{variant}": (hardware, aligning(policy) | settings)
    for policy in ("single-numa-node", "restricted")
    for variant, (hardware, settings) in VARIANTS.items()
} | {"best-effort": (PLAIN, aligning("best-effort"))}


def random_pod(dice: random.Random, name: str, node: RealNode) -> b.Manifest:
    def container(name: str, script: str = "trap exit TERM; sleep inf & wait", **fields) -> b.Manifest:
        part = dice.choice((0.2, 0.2, 0.5, 0.5, 1.4))  # of a zone, at most
        cpus = dice.randint(1, max(1, round(part * node.hardware.cores * node.hardware.threads)))
        return b.container(
            name,
            cpu=cpus if dice.random() < 0.85 else "1500m",
            memory=f"{dice.randint(1, round(part * node.hardware.memory / GIB))}Gi",
            gpus=dice.choice((0, dice.randint(0, round(part * node.hardware.gpus)))),
            guaranteed=dice.random() < 0.9,
            image=IMAGE,
            command=["sh", "-c", script],
            **fields,
        )

    main = [container(f"main-{index}") for index in range(dice.choice((1, 1, 1, 2)))]
    first = dice.choice(
        ([], [], [], [container("init", "true")], [container("side", restartPolicy="Always")])
    )
    return b.pod(name, containers=main, initContainers=first, nodeSelector={b.HOST: node.name})


async def remove(cluster: Cluster, name: str) -> None:
    await cluster.client.delete(kinds.POD, f"default/{name}")
    await cluster.eventually(lambda: f"default/{name}" not in cluster.pods, f"{name} is gone")


async def seen(cluster: Cluster, name: str, fact, within: float = 60):
    """Wait until a function of the pod is true, and return its value."""
    return await cluster.eventually(
        lambda: (pod := cluster.pods.get(f"default/{name}")) and fact(pod), f"{name} moves on", within
    )


async def kubelets_refusal(cluster: Cluster, name: str) -> str | None:
    status = await seen(cluster, name, lambda pod: "startTime" in pod["status"] and pod["status"])
    return status.get("reason")


async def judge(cluster: Cluster, node: RealNode, pod: b.Manifest) -> tuple[str, str]:
    """The outcome and what was said. Only a pod whose outcome is "both admit" stays."""
    name = pod["metadata"]["name"]
    await cluster.create(pod)
    condition = await seen(cluster, name, scheduling_condition)
    with contextlib.suppress(TimeoutError):
        await seen(cluster, name, lambda pod: pod["spec"].get("nodeName"), SECOND_THOUGHTS)
    if name in cluster.placed(name):
        if not (refusal := await kubelets_refusal(cluster, name)):
            return "both admit", ""
        await remove(cluster, name)
        return FAILED, refusal
    await remove(cluster, name)
    await cluster.create(pod | {"spec": pod["spec"] | {"nodeName": node.name}})
    refusal = await kubelets_refusal(cluster, name)
    await remove(cluster, name)
    return "both refuse" if refusal else NEEDLESS, condition.get("message", "")


async def compare(cluster: Cluster, setup: str, pods: int, seed: int) -> Counter[str]:
    dice, outcomes, running = random.Random(f"{seed} {setup}"), Counter(), []
    hardware, settings = SETUPS[setup]
    async with RealNode(cluster, setup, hardware, kubelet=settings) as node:
        for number in range(pods):
            while len(running) > dice.randint(1, 8):
                await remove(cluster, running.pop(dice.randrange(len(running))))
            if number == 0 or dice.random() < 0.3:  # exporters lag
                await node.export()
                await asyncio.sleep(SECOND_THOUGHTS)
            pod = random_pod(dice, f"{setup}-{number}", node)
            outcome, said = await judge(cluster, node, pod)
            outcomes[outcome] += 1
            if outcome == "both admit":
                running.append(pod["metadata"]["name"])
            elif outcome in (FAILED, NEEDLESS):
                containers = (*pod["spec"]["initContainers"], *pod["spec"]["containers"])
                limits = {each["name"]: each["resources"]["limits"] for each in containers}
                print(f"{pod['metadata']['name']} {outcome}: {said} {json.dumps(limits)}", flush=True)
        await for_each(running, lambda name: remove(cluster, name))
    print(f"{setup}: {dict(outcomes)}", flush=True)
    return outcomes


async def main(setups: list[str], pods: int, seed: int, width: int) -> bool:
    total = Counter()
    async with fresh_cluster() as cluster:
        cluster.start_scheduler()

        async def run(setup: str) -> None:
            total.update(await compare(cluster, setup, pods, seed))

        await for_each(setups, run, width)
    print(f"all {total.total()} pods: {dict(total)}")
    return not total[FAILED] and total[NEEDLESS] <= total.total() / 100


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setups", nargs="*", metavar="SETUP", help=f"default: all of {', '.join(SETUPS)}")
    parser.add_argument("--pods", type=int, default=100, help="for each setup")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--width", type=int, default=5, help="nodes at once")
    options = parser.parse_args()
    if unknown := [setup for setup in options.setups if setup not in SETUPS]:
        parser.error(f"there is no setup {unknown[0]}")
    if why := host.obstacle():
        sys.exit(f"real kubelets cannot run here: {why}")
    sys.exit(not asyncio.run(main(options.setups or list(SETUPS), options.pods, options.seed, options.width)))
