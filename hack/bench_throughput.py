"""Binds a backlog with kubeflux, with kube-scheduler, and with a client that only posts Bindings (the limit)."""

import argparse
import asyncio
import time

import uvloop
from measuring import bind_times, cpu_seconds, fresh_cluster, medians, memory_mib, print_table, start_both

from kubeflux.lab import builders as b
from kubeflux.lab.cluster import Cluster, for_each
from kuberuntime import kinds
from kuberuntime.keys import ZONE

GANG = 8
WORKLOADS = ("gangs", "lone", "rules", "claims", "shapes", "blocked", "teams")
TEAMS = 500
SCHEDULERS = ("limit", "kube-scheduler", "kubeflux")


def pod(workload: str, number: int) -> dict:
    shape: dict = {"cpu": 4, "gpus": 1, "group": None if workload == "lone" else f"g{number // GANG}"}
    if workload == "rules":
        app = {"app": shape["group"]}
        apart = {"topologyKey": b.HOST, "labelSelector": {"matchLabels": app}}
        spread = {
            "topologyKey": ZONE,
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": app},
        }
        affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
        shape |= {"labels": app, "affinity": affinity, "topologySpreadConstraints": [spread]}
    elif workload == "claims":
        shape |= {"gpus": 0, "resourceClaims": [{"name": "gpu", "resourceClaimName": f"c{number}"}]}
    elif workload == "shapes":
        shape["cpu"] = f"{1000 + number // GANG % 500 * 7}m"
    elif workload == "teams":
        shape["labels"] = {b.TEAM: f"t{number // GANG % TEAMS}"}
    return b.pod(f"p{number}", **shape)


async def prepare(cluster: Cluster, workload: str, nodes: int, pods: int) -> None:
    await cluster.create(b.node(f"n{i}", gpus=8, labels={ZONE: f"z{i % 4}"}) for i in range(nodes))
    if workload == "claims":
        await cluster.create(b.device_class(), (b.resource_slice(f"n{i}") for i in range(nodes)))
        await cluster.create(b.resource_claim(f"c{i}") for i in range(pods))
    if workload == "blocked":  # they wait for the one node of their kind, which a service fills
        await cluster.create(b.node("rare", extra={"example.com/rare": 1}))
        await cluster.create(
            b.pod("service", extra={"example.com/rare": 1}, nodeName="rare", restartPolicy="Always")
        )
        await cluster.create(b.pod(f"blocked{i}", extra={"example.com/rare": 1}) for i in range(5000))
    if workload == "teams":
        await cluster.create(b.team(f"t{i}", weight=1 + i % 4, quota={b.GPU: GANG}) for i in range(TEAMS))
    if workload != "lone":
        await cluster.create(b.pod_group(f"g{i}", GANG) for i in range(pods // GANG))
    await cluster.create(pod(workload, i) for i in range(pods))


async def post_bindings(cluster: Cluster, nodes: int, pods: int) -> None:
    async def bind(number: int) -> None:
        binding = {"metadata": {"name": f"p{number}"}, "target": {"name": f"n{number % nodes}"}}
        await cluster.client.post(kinds.POD, f"default/p{number}", binding, subresource="binding")

    await for_each(range(pods), bind, width=64)


async def last_event(cluster: Cluster, expected: int) -> float:
    """When there were so many Events. Counting them costs the API server little, but it is only done afterwards."""
    while True:
        page = await cluster.client.get_json("/api/v1/events?limit=1")
        if len(page["items"]) + page["metadata"].get("remainingItemCount", 0) >= expected:
            return time.monotonic()
        await asyncio.sleep(0.1)


async def measure(scheduler: str, workload: str, nodes: int, pods: int) -> dict[str, float]:
    async with fresh_cluster() as cluster:
        await prepare(cluster, workload, nodes, pods)
        bound, launched = bind_times(cluster), time.monotonic()
        if scheduler == "limit":
            await post_bindings(cluster, nodes, pods)
        elif scheduler == "kube-scheduler":
            cluster.start_kube_scheduler("kubeflux")
        else:
            start_both(cluster)
        await cluster.eventually(lambda: bound, "a pod is bound", 300)
        cpu_before = cpu_seconds(cluster)
        await cluster.eventually(lambda: len(bound) == pods, "all pods are bound", 900)
        first, last = min(bound.values()), max(bound.values())
        figures = {"binds/s": pods / (last - first), "launch to last bind, s": last - launched}
        if scheduler != "limit":
            figures["to last Event, /s"] = pods / (
                await last_event(cluster, pods + 5000 * (workload == "blocked")) - first
            )
            figures["CPU per pod, ms"] = (cpu_seconds(cluster) - cpu_before) / pods * 1000
            figures["peak MiB"] = sum(memory_mib(each.pid) for each in cluster.spawned.values())
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["gangs"])
    parser.add_argument("--schedulers", nargs="+", choices=SCHEDULERS, default=SCHEDULERS)
    options = parser.parse_args()
    rows, pods = [], options.pods // GANG * GANG
    for workload in options.workloads:
        runs: dict[str, list[dict[str, float]]] = {scheduler: [] for scheduler in options.schedulers}
        for scheduler in list(runs) * options.runs:  # in turn, so that a slow spell of the machine meets all
            runs[scheduler].append(uvloop.run(measure(scheduler, workload, options.nodes, pods)))
        rows += [
            {"workload": workload, "scheduler": scheduler} | medians(its) for scheduler, its in runs.items()
        ]
    print_table(rows)


if __name__ == "__main__":
    main()
