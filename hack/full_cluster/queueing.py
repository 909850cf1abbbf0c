"""Deep queues, and what jobs leave behind."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from full_cluster.meter import Meter
from kubeflux.lab import builders as b
from kuberuntime import kinds
from kuberuntime.objects.core import PodTemplate

Json = dict[str, Any]


async def racks(meter: Meter, scale: float) -> None:
    """2,000 unlike gangs wait for racks."""
    await _deep_queue(meter, scale, lambda _: {"asks": {b.REQUIRED_TOPOLOGY: b.RACK}})


async def apart(meter: Meter, scale: float) -> None:
    """2,000 unlike gangs wait for a node for each pod."""
    await _deep_queue(meter, scale, lambda own: {"affinity": _anti_affinity(own)})


async def spread(meter: Meter, scale: float) -> None:
    """2,000 unlike gangs wait to be spread over racks."""
    rule = {"maxSkew": 1, "topologyKey": b.RACK, "whenUnsatisfiable": "DoNotSchedule"}
    await _deep_queue(
        meter, scale, lambda own: {"topologySpreadConstraints": [rule | {"labelSelector": own}]}
    )


async def mixed(meter: Meter, scale: float) -> None:
    """2,000 unlike gangs with a node selector or a preferred rack."""
    chance = random.Random(1)

    def rules(_: Json) -> Json:
        rack = f"r{chance.randrange(max(int(5000 * scale) // 32, 1))}"
        return chance.choice(
            [{"nodeSelector": {b.RACK: rack}}, {"asks": {"kubeflux.io/preferred-topology": b.RACK}}]
        )

    await _deep_queue(meter, scale, rules)


async def ports(meter: Meter, scale: float) -> None:
    """2,000 unlike gangs wait, each pod with a host port."""
    port = {"containerPort": 29500, "hostPort": 29500}
    await _deep_queue(meter, scale, lambda _: {"initContainers": [_sidecar(port)]})


async def zones(meter: Meter, scale: float) -> None:
    """2,000 unlike gangs wait for a NUMA zone for each pod."""
    await _deep_queue(meter, scale, lambda _: {}, numa=True)


async def elastic(meter: Meter, scale: float) -> None:
    """2,000 unlike gangs wait that could start with two pods."""
    await _deep_queue(meter, scale, lambda _: {"minimum": 2})


async def min_resources(meter: Meter, scale: float) -> None:
    """2,000 unlike gangs wait whose minResources asks for more than their pods."""

    async def create(gang: list[Json]) -> None:
        gang[0]["spec"]["minResources"] = {"cpu": "600"}
        meter.sim.server.create(gang)

    await _deep_queue(meter, scale, lambda _: {}, submit=create)


async def holds(meter: Meter, scale: float) -> None:
    """2,000 unlike requests for holds wait, as Kueue's admission check makes them."""
    from kubeflux.shim.holds import Wanted
    from kubeflux.workloads.owner_kind import PodSet
    from sidecar.api.ids import GangId

    async def ask(gang: list[Json]) -> None:
        name, pod = gang[0]["metadata"]["name"], b.typed(gang[1])
        pods = [PodSet(PodTemplate(spec=pod.spec), len(gang) - 1)]
        await meter.sim.shim.holds.take(
            Wanted(GangId("Job", "default", name), name, pods, 600, None, lambda: None)
        )

    await _deep_queue(meter, scale, lambda _: {}, submit=ask)


async def leftovers(meter: Meter, scale: float) -> None:
    """500 short jobs with anti-affinity by matchExpressions come and go. Plain pods should cost the same after."""
    sim, nodes = meter.cluster(), int(1000 * scale)
    sim.server.create(b.nodes(nodes, cpu=200))
    others = ((f"v{i}", f"n{i % nodes}", {"app": "x"}) for i in range(20 * nodes))
    meter.fill(b.pod("t", scheduler="default-scheduler"), others)
    await meter.start()
    await _plain_pods(meter, "before")
    async with meter.span("jobs"):
        for name in (f"j{i}" for i in range(int(500 * scale))):
            own = {"matchExpressions": [{"key": "job", "operator": "In", "values": [name]}]}
            sim.server.create(b.gang(name, 2, labels={"job": name}, affinity=_anti_affinity(own)))
            await meter.until(lambda name=name: meter.bound(f"{name}-1"))
            sim.remove(f"{name}-0", f"{name}-1")
            sim.server.remove(kinds.POD_GROUP, f"default/{name}")
    await _plain_pods(meter, "after")


async def one_too_many(meter: Meter, scale: float) -> None:
    """A gang of two shapes has one pod more than 200 fragmented nodes hold, and so must preempt."""
    sim, chance = meter.cluster(), random.Random(0)
    free = [chance.randrange(8) for _ in range(int(200 * scale))]
    sim.server.create(b.nodes(len(free), gpus=8, cpu=64))
    running = ((f"v{i}-{j}", f"n{i}", {}) for i, gpus in enumerate(free) for j in range(8 - gpus))
    meter.fill(b.pod("t", gpus=1, scheduler="default-scheduler"), running)
    large = sum(gpus // 4 for gpus in free) // 2
    sizes = [4] * large + [2] * (sum(gpus // 2 for gpus in free) - 2 * large + 1)
    await meter.start()
    async with meter.span():
        sim.server.create(b.pod_group("g", len(sizes)))
        sim.server.create(b.pod(f"g-{i}", group="g", gpus=gpus, priority=9) for i, gpus in enumerate(sizes))
        await meter.until(sim.evicted, limit=20)


async def new_array(meter: Meter, scale: float) -> None:
    """A Job runs 100 pods at a time, and replaces each that ends."""
    await _array(meter, 0)


async def old_array(meter: Meter, scale: float) -> None:
    """The same, once 20,000 have finished."""
    await _array(meter, int(20_000 * scale))


async def _deep_queue(
    meter: Meter,
    scale: float,
    rules: Callable[[Json], Json],
    submit: Callable[[list[Json]], Awaitable[None]] | None = None,
    numa: bool = False,
) -> None:
    """Every node has one GPU free, and each pod needs 4 or 8. A running pod ends twice a second."""
    sim, nodes, chance = meter.cluster(), int(5000 * scale), random.Random(0)
    sim.server.create([b.node(f"n{i}", gpus=8, cpu=64, rack=f"r{i // 32}") for i in range(nodes)])
    halves = [{b.GPU: (free, 4), "cpu": 32} for free in (0, 1)]
    sim.server.create(b.nrt(f"n{i}", halves) for i in range(nodes * numa))
    by_end: dict[int, list[tuple[str, str, Json]]] = {}
    for i in range(nodes):
        for j in range(7):
            by_end.setdefault((hash((i // 4, j)) + j) % 64, []).append((f"v{i}-{j}", f"n{i}", {}))
    for end, rows in sorted(by_end.items()):
        stated = {b.EXPECTED_RUNTIME: f"{600 + end * 170}s"}
        meter.fill(b.pod("t", gpus=1, scheduler="default-scheduler", annotations=stated), rows)
    await meter.start()
    async with meter.span("arrival"):
        for name in (f"g{i}" for i in range(int(2000 * scale))):
            shape = rules({"matchLabels": {b.GROUP_LABEL: name}})
            shape["asks"] = shape.get("asks", {}) | {b.EXPECTED_RUNTIME: f"{chance.randrange(600, 9000)}s"}
            shape |= {"cpu": chance.randrange(4, 32), "memory": f"{chance.randrange(8, 200)}Gi"}
            gang = b.gang(name, chance.choice([2, 4, 8, 16]), gpus=chance.choice([4, 8]), **shape)
            if submit:
                await submit(gang)
            else:
                sim.server.create(gang)
            await asyncio.sleep(0.01)
        await sim.settle(12)
    async with meter.span("churn"):
        for node in chance.sample(range(nodes), min(80, nodes)):
            sim.remove(f"v{node}-0")
            await asyncio.sleep(0.5)
    async with meter.span("whole nodes end"):
        for node in chance.sample(range(nodes), min(20, nodes)):
            sim.remove(*(f"v{node}-{j}" for j in range(1, 7)))
            await asyncio.sleep(0.5)
    async with meter.span("nodes come"):
        for i in range(20):
            sim.server.create(b.node(f"new{i}", cpu=64, rack="new"))
            await asyncio.sleep(0.5)


async def _plain_pods(meter: Meter, when: str) -> None:
    async with meter.span(f"plain pods {when}"):
        meter.sim.server.create([b.pod(f"{when}{i}", labels={"app": "y"}) for i in range(500)])
        await meter.until(lambda: meter.bound(f"{when}499"))
        await meter.sim.settle(1)


async def _array(meter: Meter, finished: int) -> None:
    sim = meter.cluster()
    sim.server.create(b.nodes(50), b.job("sweep", 100, 1_000_000, spec={"completionMode": "Indexed"}))
    uid, manifest = sim.server.get(kinds.JOB, "default/sweep").uid, b.pod("t")
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "sweep", "uid": uid, "controller": True}
    manifest["metadata"]["ownerReferences"] = [owner]
    pod = b.typed(manifest)

    def make(index: int, node: str = "", phase: str = "Pending") -> None:
        annotations = {"batch.kubernetes.io/job-completion-index": str(index)}
        metadata = replace(pod.metadata, name=f"s-{index}", annotations=annotations)
        spec, status = replace(pod.spec, node_name=node), replace(pod.status, phase=phase)
        sim.server.add(kinds.POD, replace(pod, metadata=metadata, spec=spec, status=status))

    for index in range(finished):
        make(index, "n0", "Succeeded")
    await meter.start()
    for index in range(finished, finished + 100):
        make(index)
    await sim.settle(3)
    async with meter.span():
        for index in range(finished, finished + 50):
            sim.server.set_phase(f"s-{index}", "Succeeded")
            await sim.settle(0.3)
            make(index + 100)
            await meter.until(lambda index=index: meter.bound(f"s-{index + 100}"))


def _sidecar(port: Json) -> Json:
    return b.container("proxy", restartPolicy="Always", ports=[port])


def _anti_affinity(selector: Json) -> Json:
    term = {"topologyKey": b.HOST, "labelSelector": selector}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
