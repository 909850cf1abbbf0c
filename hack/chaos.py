"""Gangs with racks, NUMA, claims and preemption on a real control plane, through seeded faults.

The judge reads only the API server. At the end, a gang that needs every GPU proves that no room has leaked.
Kills fall in the first third, so that the processes then live long enough for their memory to be judged.
"""

import argparse
import asyncio
import contextlib
import random
import sys
import time
from collections import Counter, defaultdict, deque
from itertools import cycle

import uvloop
from measuring import fresh_cluster, memory_mib, start_both
from unreliable import Unreliable, unreliable

from kubeflux import crds
from kubeflux.lab import builders as b
from kubeflux.lab.audit import Audit
from kubeflux.lab.cluster import Cluster
from kuberuntime import kinds
from kuberuntime.errors import ApiError

NODES = 12
STRANDED_AFTER = 120 + 60  # the default deadline, and time for the faults that delay acting on it
FLAT = 1.1
CLAIM = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one"}]}


def node(number: int) -> dict:
    return b.numa_node(f"n{number}", rack=f"r{number // 4}")


class Judge:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.audit, self.claims = (
            cluster,
            Audit(cluster.pods, cluster.nodes),
            cluster.cache.store(kinds.RESOURCE_CLAIM.raw),
        )
        self.faults: set[str] = set()
        self.bound: dict[str, set[str]] = defaultdict(set)
        self.first_bind: dict[str, float] = {}
        self.started: set[str] = set()
        self.refused: dict[str, str] = {}
        self.lately: deque[str] = deque(maxlen=2)  # faults
        self.preempted: set[str] = set()
        cluster.pods.subscribe(self.on_pod)

    def on_pod(self, old: dict | None, new: dict | None) -> None:
        if new and new["spec"].get("nodeName"):
            labels = new["metadata"]["labels"]
            gang = labels["gang"]
            self.bound[gang].add(new["metadata"]["uid"])
            self.first_bind.setdefault(gang, time.monotonic())
            if len(self.bound[gang]) >= int(labels["size"]):
                self.started.add(gang)
            if any(
                each.get("reason") == "PreemptionByScheduler" for each in new["status"].get("conditions", ())
            ):
                self.preempted.add(new["metadata"]["uid"])
            if new["status"].get("reason"):  # a pod that is deleted fails too, but with no reason
                why = f"{new['status']['reason']} on {new['spec']['nodeName']}, after {' and '.join(self.lately)}"
                self.refused.setdefault(new["metadata"]["name"], why)

    def look(self) -> None:
        self.faults.update(self.audit.faults(self.claims.values()))
        for pod in self.cluster.pods.values():
            gang, live = pod["metadata"]["labels"]["gang"], pod["status"]["phase"] in ("Pending", "Running")
            half_bound = live and pod["spec"].get("nodeName") and gang not in self.started
            if half_bound and time.monotonic() > self.first_bind[gang] + STRANDED_AFTER:
                self.faults.add(f"{gang} is stranded")


async def submit(cluster: Cluster, rng: random.Random, name: str) -> None:
    size = rng.randint(1, 6)
    shape = rng.choice([{"gpus": 1}, {"gpus": 2}, {"gpus": 4}, CLAIM]) | rng.choice(
        [{}, {}, {}, {"priorityClassName": "high"}]
    )
    asks = {b.EXPECTED_RUNTIME: f"{rng.randint(2, 15)}s"} | rng.choice([{}, {b.REQUIRED_TOPOLOGY: b.RACK}])
    runtime = {b.RUNTIME: asks[b.EXPECTED_RUNTIME]}
    await cluster.create(
        b.gang(name, size, asks=asks, annotations=runtime, labels={"gang": name, "size": str(size)}, **shape)
    )


async def tidy(cluster: Cluster, ages: dict[str, float], older_than: float) -> None:
    """As an owner would: remove the gangs that have ended, or that a fault has left incomplete."""
    pods = defaultdict(list)
    for pod in cluster.pods.values():
        pods[pod["metadata"]["labels"]["gang"]].append(pod)
    for name, born in list(ages.items()):
        unfinished = [pod for pod in pods[name] if pod["status"]["phase"] in ("Pending", "Running")]
        age = time.monotonic() - born
        if (not unfinished and age > 5) or (
            age > older_than and not any(pod["spec"].get("nodeName") for pod in unfinished)
        ):
            with contextlib.suppress(ApiError):
                for pod in pods[name]:
                    await cluster.client.delete(kinds.POD, f"default/{pod['metadata']['name']}")
                await cluster.client.delete(kinds.POD_GROUP, f"default/{name}")
            del ages[name]


async def work(cluster: Cluster, judge: Judge, rng: random.Random, ages: dict[str, float]) -> None:
    for number in range(10**9):
        with contextlib.suppress(ApiError, OSError):
            if len(ages) < 30:
                ages[f"g{number}"] = time.monotonic()
                await submit(cluster, rng, f"g{number}")
            await tidy(cluster, ages, 60)
        judge.look()
        await asyncio.sleep(0.3)


async def inject(cluster: Cluster, proxy: Unreliable, rng: random.Random, fault: str) -> None:
    verb, _, target = fault.partition(" ")
    if verb == "kill":
        for name in target.split():
            cluster.spawned[name].restart()
    elif verb == "freeze":
        process = cluster.spawned.get(target) or cluster.plane.processes[target]
        process.freeze()
        await asyncio.sleep(rng.uniform(1, 7))
        process.thaw()
    elif verb == "restart":
        await asyncio.to_thread(cluster.plane.restart, target)
    elif verb == "answer":
        proxy.mood = target
        await asyncio.sleep(rng.uniform(2, 7))
        proxy.mood = ""
    elif target == "watches":
        proxy.end_watches(expired=verb == "expire")
    elif target == "group" and (groups := await cluster.client.list(kinds.POD_GROUP.raw)):
        group = rng.choice(groups)
        await cluster.client.delete(kinds.POD_GROUP, kinds.metadata_of(group).key)
        kept = {key: group["metadata"].get(key) for key in ("name", "annotations")}
        await cluster.client.create(kinds.POD_GROUP.raw, {"metadata": kept, "spec": group["spec"]})
    elif target == "node":
        number = rng.randrange(NODES)
        await cluster.client.delete(kinds.NODE, f"n{number}")
        await cluster.create(node(number))
    elif target == "pod" and cluster.pods:
        await cluster.client.delete(kinds.POD, rng.choice(sorted(cluster.pods.keys())))
    elif target == "CRD":
        await cluster.client.delete(kinds.CRD, "podgroups.scheduling.x-k8s.io")
        await asyncio.sleep(3)
        await asyncio.to_thread(cluster.plane.install, crds.load())


KILLS = ["kill shim", "kill sidecar", "kill shim sidecar"]
OTHERS = [
    *(
        "freeze shim",
        "freeze sidecar",
        "freeze etcd",
        "freeze apiserver",
        "restart apiserver",
        "restart etcd",
    ),
    *("answer 429", "answer 500", "answer 503", "answer lost replies", "end watches", "expire watches"),
    *("recreate node", "recreate group", "recreate CRD", "delete pod"),
]


def schedule(count: int, rng: random.Random) -> list[str]:
    """Every kind in turn, so that none is left to chance."""
    kills, others = cycle(KILLS), cycle(rng.sample(OTHERS, len(OTHERS)))
    return [next(kills if number < count / 3 and number % 2 == 0 else others) for number in range(count)]


async def main(minutes: float, count: int, seed: int) -> int:
    rng, ages, injected, memory = random.Random(seed), {}, Counter(), []
    async with (
        fresh_cluster("resourceclaim-controller", "garbagecollector") as cluster,
        unreliable(cluster.plane, random.Random(seed)) as proxy,
    ):
        await cluster.create(map(node, range(NODES)), b.priority_class("high", 100), b.device_class())
        await cluster.create(
            (b.resource_slice(f"n{i}", 2) for i in range(NODES)), b.resource_claim_template("one")
        )
        cluster.start_exporter(cluster.start_kubelet(), period=10)
        judge = Judge(cluster)
        start_both(cluster, proxy.kubeconfig)
        working, began = cluster.background(work(cluster, judge, random.Random(seed), ages)), time.monotonic()
        for number, fault in enumerate(schedule(count, rng)):
            await asyncio.sleep(max(began + (number + 1) * minutes * 60 / count - time.monotonic(), 0.5))
            injected[fault] += 1
            judge.lately.append(fault)
            with contextlib.suppress(ApiError, OSError):
                await inject(cluster, proxy, rng, fault)
            cluster.check_processes()
            if number > count / 3 + 1:
                memory.append(sum(memory_mib(each.pid, "VmRSS") for each in cluster.spawned.values()))
        working.cancel()
        while cluster.pods:
            ages |= {pod["metadata"]["labels"]["gang"]: 0 for pod in cluster.pods.values()}
            await tidy(cluster, ages, 0)
            judge.look()
            await asyncio.sleep(1)
        for name, shape in (("all-gpus", {"gpus": 4}), ("all-devices", CLAIM)):
            await cluster.create(
                b.gang(name, 2 * NODES, labels={"gang": name, "size": str(2 * NODES)}, **shape)
            )
            try:
                await cluster.eventually(lambda name=name: name in judge.started)
            except TimeoutError:
                judge.faults.add(f"room has leaked: the gang {name} does not start")
    if memory[-1] > FLAT * memory[0]:
        judge.faults.add("memory has grown")
    print(f"{count} faults, which spoiled {proxy.spoiled} requests: {dict(injected)}")
    print(f"{len(judge.started)} gangs started, and {len(judge.preempted)} pods were preempted")
    print(f"kubelet refused {len(judge.refused)} pods: {list(judge.refused.items())[:10]}")
    print(f"memory over the last two thirds: {[round(each) for each in memory[::-7][::-1]]} MiB")
    print("\n".join(sorted(judge.faults)) or "No overbooking, no stranded gang and no leak.")
    return bool(judge.faults)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    sys.exit(uvloop.run(main(options.minutes, options.faults, options.seed)))
