"""Preemptors on nodes that are full of one-GPU pods, which take 30 s to end."""

import asyncio
from collections.abc import Sequence
from typing import Any

from full_cluster.meter import Meter
from kubeflux.lab import builders as b

_GRACE = 30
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
    loop = asyncio.get_running_loop()
    sim.server.on_delete = lambda pod: loop.call_later(_GRACE, sim.remove, pod.metadata.name)
    waiting = [each["metadata"]["name"] for each in preemptors if each["kind"] == "Pod"]
    await meter.start()
    async with meter.span():
        for first in range(0, len(preemptors), 50):
            sim.server.create(list(preemptors[first : first + 50]))
            await asyncio.sleep(0)
        await meter.until(lambda: all(map(meter.bound, waiting)), step=0.5)
