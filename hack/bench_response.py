"""How soon things happen on a real control plane. Name the measurements to make, or none for all."""

import argparse
import asyncio
import gc
import time
from collections import Counter
from statistics import median, quantiles

import uvloop
from measuring import bind_times, cpu_seconds, fresh_cluster, memory_mib, start_both

from kubeflux.answers.dry_run import DryRun
from kubeflux.cli.source import Source
from kubeflux.lab import builders as b
from kubeflux.lab.cluster import Cluster, for_each
from kubeflux.lab.processes import free_port
from kuberuntime import kinds


async def time_to_bind(cluster: Cluster, bound: dict[str, float], name: str, size: int) -> float:
    """From the gang's last pod being created."""
    await cluster.create(b.gang(name, size, cpu="10m", memory="1Mi"))
    created = time.monotonic()
    await cluster.eventually(
        lambda: all(f"{name}-{i}" in bound for i in range(size)), f"{name} is bound", 120
    )
    return max(bound[f"{name}-{i}"] for i in range(size)) - created


async def latency() -> None:
    async with fresh_cluster() as cluster:
        await cluster.create(b.nodes(5000))
        bound, spans = bind_times(cluster), []
        start_both(cluster)
        await time_to_bind(cluster, bound, "warm", 64)
        for number in range(100):
            await asyncio.sleep(0.2)
            spans.append(await time_to_bind(cluster, bound, f"g{number}", 64) * 1000)
        print(f"a 64-pod gang: median {median(spans):.0f} ms, p99 {quantiles(spans, n=100)[98]:.0f} ms")
        await asyncio.sleep(3)
        before = cpu_seconds(cluster)
        await asyncio.sleep(5)
        print(f"idle: {(cpu_seconds(cluster) - before) * 200:.0f} ms of CPU a second")


async def fill(cluster: Cluster) -> None:
    await cluster.create(b.nodes(5000, gpus=8))
    await cluster.create(
        b.pod(f"full{i}", gpus=8, nodeName=f"n{i}", activeDeadlineSeconds=9000) for i in range(5000)
    )


async def block(cluster: Cluster, numbers: range) -> None:
    await cluster.create(b.pod(f"blocked{i}", gpus=1 + i % 8, activeDeadlineSeconds=600 + i) for i in numbers)


async def explain() -> None:
    """For the last gang in the queue, from connecting to the answer."""
    async with fresh_cluster() as cluster:
        await cluster.stop()
        await fill(cluster)
        for numbers in (range(500), range(500, 5000)):
            await block(cluster, numbers)
            spans = []
            for _ in range(5):
                gc.collect()
                began = time.monotonic()
                snapshot = await Source(cluster.kubeconfig, None).read()
                await DryRun(snapshot.cache(), snapshot.config, snapshot.taken).explain(
                    "default", f"blocked{numbers[-1]}"
                )
                spans.append(time.monotonic() - began)
            print(f"explain, on 5,000 full nodes with {numbers.stop} gangs waiting: {median(spans):.2f} s")


async def blocked() -> None:
    async with fresh_cluster() as cluster:
        await fill(cluster)
        await block(cluster, range(5000))
        bound = bind_times(cluster)
        start_both(cluster)
        await time_to_bind(cluster, bound, "warm", 8)
        spans = [await time_to_bind(cluster, bound, f"g{number}", 8) for number in range(10)]
        print(f"behind 5,000 blocked gangs, a gang that fits is bound in at most {max(spans):.2f} s")
        deleting = cluster.background(
            for_each(range(5000), lambda i: cluster.client.delete(kinds.POD, f"default/blocked{i}"))
        )
        spans = []
        while not deleting.done():
            spans.append(await time_to_bind(cluster, bound, f"d{len(spans)}", 8))
        print(f"while they are all deleted, in at most {max(spans):.2f} s")


async def restart() -> None:
    env = [{"name": f"SETTING_{i}", "value": "x" * 40} for i in range(12)]
    volumes = [{"name": f"v{i}", "configMap": {"name": f"c{i}"}} for i in range(3)]
    main = b.container(
        env=env, volumeMounts=[{"name": each["name"], "mountPath": f"/{each['name']}"} for each in volumes]
    )
    async with fresh_cluster() as cluster:
        await cluster.create(b.nodes(5000))
        await cluster.stop()  # our own watch of 50,000 pods would only get in the way
        for chunk in range(0, 50_000, 1000):
            shape = {"containers": [main], "volumes": volumes}
            await cluster.create(
                b.pod(f"p{i}", group=f"g{i // 8}", nodeName=f"n{i % 5000}", **shape)
                for i in range(chunk, chunk + 1000)
            )
        spans, peaks = [], []
        for run in range(3):
            await cluster.create(b.pod(f"probe{run}"))
            began = time.monotonic()
            start_both(cluster)
            while not (await cluster.client.get(kinds.POD, f"default/probe{run}")).spec.node_name:
                await asyncio.sleep(0.1)
            spans.append(time.monotonic() - began)
            peaks.append(sum(memory_mib(each.pid) for each in cluster.spawned.values()))
            await cluster.stop()
        print(
            f"with 50,000 running pods: the first bind after {median(spans):.1f} s, in {max(peaks):.0f} MiB"
        )


async def failover() -> None:
    async with fresh_cluster() as cluster:
        await cluster.create(b.nodes(100))
        bound, leader = bind_times(cluster), cluster.start_scheduler("--leader-elect")
        await time_to_bind(cluster, bound, "warm", 1)
        for ending in ("terminate", "kill"):
            cluster.address = f"127.0.0.1:{free_port()}"
            standby = cluster.start_scheduler("--leader-elect", name=ending)
            await cluster.eventually(lambda standby=standby: "found nodes" in standby.output())
            began = time.monotonic()
            getattr(leader, ending)()
            await time_to_bind(cluster, bound, ending, 1)
            print(f"failover after {ending}: {bound[f'{ending}-0'] - began:.1f} s")
            leader = standby


async def numa() -> None:
    """2,000 pods of a second or two, on 40 nodes of two zones whose exporter reports every 3 s."""
    for scheduler in ("predict", "over-reserve", "discard-reserved", "passthrough", "kube-scheduler"):
        async with fresh_cluster() as cluster:
            await cluster.create(b.numa_node(f"n{i}") for i in range(40))
            cluster.start_exporter(cluster.start_kubelet(), period=3)
            await asyncio.sleep(3)
            await cluster.create(
                b.pod(f"p{i}", gpus=1 + i * 7 % 4, annotations={b.RUNTIME: f"{1 + i % 2}s"})
                for i in range(2000)
            )
            bound = bind_times(cluster)
            if scheduler == "kube-scheduler":
                cluster.start_kube_scheduler("kubeflux")
            else:
                cluster.start_scheduler(config={"sidecar": {"numa": {"cache": scheduler}}})
            deadline = time.monotonic() + (120 if scheduler == "predict" else 30)
            began = time.monotonic()
            while len(bound) < 2000 and time.monotonic() < deadline:
                await asyncio.sleep(0.2)
            await asyncio.sleep(1)
            in_30 = sum(when < began + 30 for when in bound.values())
            phases = Counter(pod["status"]["phase"] for pod in cluster.pods.values())
            print(
                f"{scheduler}: {in_30} pods placed in 30 s; kubelet refused {phases['Failed']} of {len(bound)}",
                flush=True,
            )


MEASUREMENTS = {each.__name__: each for each in (latency, explain, blocked, restart, failover, numa)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(MEASUREMENTS))
    for chosen in parser.parse_args().names or MEASUREMENTS:
        uvloop.run(MEASUREMENTS[chosen]())
