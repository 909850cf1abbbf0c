"""Preemptors on nodes that are full of one-GPU pods, which take 30 s to end."""

import asyncio
from collections.abc import Sequence
from typing import Any

from full_cluster.meter import Meter
from kubeflux.lab import builders as b
from kuberuntime import kinds

_GRACE = 30
_ADMISSION = 0.05
_GPUS = 8


async def lone_preemptors(meter: Meter, scale: float) -> None:
    """100 one-GPU pods preempt on 5,000 nodes."""
    await _preempt(meter, scale, _lone(int(100 * scale), gpus=1))


async def gang_among_budgets(meter: Meter, scale: float) -> None:
    """A gang of 1,000 whole nodes preempts among 200 budgets."""
    await _preempt(meter, scale, b.gang("hi", int(1000 * scale), gpus=_GPUS, priority=100), int(200 * scale))


async def lone_preemptors_among_spent_budgets(meter: Meter, scale: float) -> None:
    """100 one-GPU pods preempt where every victim breaks a budget."""
    await _preempt(meter, scale, _lone(int(100 * scale), gpus=1), int(200 * scale), allowed=0)


async def preemptors_that_keep_apart(meter: Meter, scale: float) -> None:
    """100 pods with anti-affinity each need a whole node."""
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "hi"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    await _preempt(meter, scale, _lone(int(100 * scale), gpus=_GPUS, labels={"app": "hi"}, affinity=affinity))


async def a_flood_of_preemptors(meter: Meter, scale: float) -> None:
    """500 one-GPU pods preempt on 1,000 nodes."""
    await _preempt(meter, scale / 5, _lone(int(500 * scale), gpus=1))


async def preemptors_that_need_a_rack(meter: Meter, scale: float) -> None:
    """20 gangs each need 16 whole nodes of one rack."""
    asks = {b.REQUIRED_TOPOLOGY: b.RACK}
    gangs = (b.gang(f"hi{i}", 16, asks=asks, gpus=_GPUS, priority=100) for i in range(int(20 * scale)))
    await _preempt(meter, scale, [each for gang in gangs for each in gang])


async def preemptors_that_spread(meter: Meter, scale: float) -> None:
    """100 one-GPU pods spread evenly over the racks."""
    rule = {"maxSkew": 1, "topologyKey": b.RACK, "whenUnsatisfiable": "DoNotSchedule"}
    spread = [rule | {"labelSelector": {"matchLabels": {"app": "hi"}}}]
    pods = _lone(int(100 * scale), gpus=1, labels={"app": "hi"}, topologySpreadConstraints=spread)
    await _preempt(meter, scale, pods)


async def preemptors_of_our_own_gangs(meter: Meter, scale: float) -> None:
    """100 whole-node pods preempt on 5,000 nodes, where gangs of 10 run: rigid ones, or with 2 to spare."""
    sim, nodes = meter.cluster(), int(5000 * scale)
    sim.server.create(b.nodes(nodes, gpus=_GPUS))
    for i in range(nodes // 10):
        group, *pods = b.gang(f"v{i}", 10, minimum=8 if i % 20 == 0 else 10, gpus=_GPUS)
        for rank, pod in enumerate(pods):
            pod["spec"]["nodeName"] = f"n{i * 10 + rank}"
        sim.server.create(group, pods)
    await _measure(meter, _lone(int(100 * scale), gpus=_GPUS))


async def preemptors_that_need_a_zone(meter: Meter, scale: float) -> None:
    """100 pods each need one of the two NUMA zones of a node, on 5,000 nodes."""
    sim, nodes = meter.cluster(), int(5000 * scale)
    sim.server.create(b.nodes(nodes, gpus=_GPUS))
    zone = {"cpu": 16, "memory": "128Gi", b.GPU: _GPUS // 2}
    sim.server.create([b.nrt(f"n{i}", [zone, zone]) for i in range(nodes)])
    victim = b.pod("victim", gpus=_GPUS // 2, scheduler="default-scheduler")
    meter.fill(victim, ((f"v{i}-{j}", f"n{i}", {}) for j in range(2) for i in range(nodes)))

    def admit(kind: object, old: Any, new: Any) -> None:
        """A pod is bound to a NUMA node only once kubelet has admitted those before it."""
        if kind is kinds.POD and old and new and new.spec.node_name != old.spec.node_name:
            asyncio.get_running_loop().call_later(
                _ADMISSION, sim.server.set_phase, new.metadata.name, "Running"
            )

    sim.server.controllers.append(admit)
    await _measure(meter, _lone(int(100 * scale), gpus=_GPUS // 2))


async def preemptors_that_nothing_helps(meter: Meter, scale: float) -> None:
    """100 unlike pods each want a whole node of 5,000, and every node has a pod that outranks them."""
    sim, nodes = meter.cluster(), int(5000 * scale)
    sim.server.create(b.nodes(nodes, gpus=_GPUS))
    for priority, places in (1000, [0]), (0, range(1, _GPUS)):
        pod = b.pod("victim", gpus=1, scheduler="default-scheduler", priority=priority)
        meter.fill(pod, ((f"v{i}-{j}", f"n{i}", {}) for j in places for i in range(nodes)))
    await meter.start()
    async with meter.span():
        count = int(100 * scale)
        sim.server.create([b.pod(f"hi-{i}", gpus=_GPUS, cpu=f"{i + 1}m", priority=100) for i in range(count)])
        await meter.until(lambda: all(sim.why(f"hi-{i}") for i in range(count)), step=0.5)


def _lone(count: int, **shape: Any) -> list[dict[str, Any]]:
    return [b.pod(f"hi-{i}", priority=100, **shape) for i in range(count)]


async def _preempt(
    meter: Meter, scale: float, preemptors: Sequence[dict[str, Any]], budgets: int = 0, allowed: int = 4
) -> None:
    sim, nodes = meter.cluster(), int(5000 * scale)
    sim.server.create([b.node(f"n{i}", gpus=_GPUS, rack=f"r{i // 32}") for i in range(nodes)])
    meter.fill(
        b.pod("victim", gpus=1, scheduler="default-scheduler"),
        (
            (f"v{i}-{j}", f"n{i}", {"app": f"a{(i * _GPUS + j) % max(budgets, 1)}"})
            for j in range(_GPUS)
            for i in range(nodes)
        ),
    )
    for k in range(budgets):
        spec, status = {"selector": {"matchLabels": {"app": f"a{k}"}}}, {"disruptionsAllowed": allowed}
        sim.server.create(
            b.manifest("policy/v1", "PodDisruptionBudget", f"b{k}", "default", spec=spec, status=status)
        )
    await _measure(meter, preemptors)


async def _measure(meter: Meter, preemptors: Sequence[dict[str, Any]]) -> None:
    sim, loop = meter.sim, asyncio.get_running_loop()
    sim.server.on_delete = lambda pod: loop.call_later(_GRACE, sim.remove, pod.metadata.name)
    waiting = [each["metadata"]["name"] for each in preemptors if each["kind"] == "Pod"]
    await meter.start()
    async with meter.span():
        for first in range(0, len(preemptors), 50):
            sim.server.create(list(preemptors[first : first + 50]))
            await asyncio.sleep(0)
        await meter.until(lambda: all(map(meter.bound, waiting)), step=0.5)
