"""Start times for a whole queue."""

import asyncio
import random

from full_cluster.meter import Meter
from kubeflux.lab import builders as b


async def told(meter: Meter, scale: float) -> None:
    """5,000 unlike gangs come to 5,000 full nodes in four pools. Each must be told a start within 30 s."""
    sim, count, chance = meter.cluster(), int(5000 * scale), random.Random(0)
    sim.server.create([b.node(f"n{i}", gpus=8, cpu=64, rack=f"r{i % 4}") for i in range(count)])
    for first in range(min(500, count)):
        stated = {b.EXPECTED_RUNTIME: f"{1200 + first * 23}s"}
        rows = ((f"v{i}", f"n{i}", {}) for i in range(first, count, 500))
        meter.fill(b.pod("t", gpus=8, scheduler="default-scheduler", annotations=stated), rows)
    await meter.start()
    untold = []
    async with meter.span("arrival"):
        for name in (f"g{i}" for i in range(count)):
            shape = chance.choice([{}, {"nodeSelector": {b.RACK: f"r{chance.randrange(4)}"}}])
            shape |= {"gpus": chance.choice([2, 4, 8]), "cpu": chance.randrange(1, 16)}
            asks = {b.EXPECTED_RUNTIME: f"{chance.randrange(600, 9000)}s"}
            sim.server.create(b.gang(name, chance.choice([1, 2, 4]), asks=asks, **shape))
            untold.append(f"{name}-0")
            if len(untold) % 50 == 0:
                await asyncio.sleep(0.001)

        def all_are_told() -> bool:
            while untold and sim.estimate(untold[-1]) is not None:
                untold.pop()
            return not untold

        await meter.until(all_are_told, limit=30)
    async with meter.span("a node comes, and an urgent gang"):
        sim.server.create(b.node("new", gpus=8, cpu=64, rack="r0"))
        sim.server.create(b.gang("urgent", 4, gpus=8, priority=1, preemptionPolicy="Never"))
        await sim.settle(10)
