"""Runs one case on a simulated cluster, and prints a line of JSON for each span that the case measures.

The clock also advances by this process's CPU time, so waits are what a dedicated core would see. Cases use only
what the first release's simulator has too, so that `--against` can run them there.
"""

import asyncio
import gc
import json
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from kubeflux.lab import builders
from kuberuntime import kinds

if (Path(builders.__file__).parents[1] / "sim").is_dir():
    from kubeflux.sim import clock
    from kubeflux.sim.cluster import SimCluster
else:  # the checkout is of the first release
    from tests.support.sim.world import World as SimCluster

    from tests.support.sim import clock

_BYSTANDER_EVERY = 0.5


class Meter:
    def __init__(self) -> None:
        self._longest_turn = 0.0
        self._bystanders = 0
        self._charge_cpu_to_the_clock()

    def cluster(self, config: dict[str, Any] | None = None) -> SimCluster:
        """Fill it, and then `start`."""
        self.sim = SimCluster(config)
        return self.sim

    def fill(self, template: dict[str, Any], rows: Iterable[tuple[str, str, dict[str, str]]]) -> None:
        """Makes running pods cheaply, each from its name, node and labels."""
        pod = builders.typed(template)
        running = replace(pod.status, phase="Running")
        for name, node, labels in rows:
            metadata, spec = (
                replace(pod.metadata, name=name, labels=labels),
                replace(pod.spec, node_name=node),
            )
            self.sim.server.add(kinds.POD, replace(pod, metadata=metadata, spec=spec, status=running))

    async def start(self) -> None:
        """Treats the collector as the daemon does."""
        gc.disable()
        self.sim.start()
        await self.sim.settle(1)
        await self._bystander()
        gc.freeze()
        gc.set_threshold(20_000, 20, 100)
        gc.enable()

    def bound(self, name: str) -> bool:
        pod = self.sim.server.pod(name)
        return bool(pod and pod.spec.node_name)

    async def until(self, condition: Callable[[], object], limit: float = 600, step: float = 0.05) -> None:
        async with asyncio.timeout(limit):
            while not condition():
                await asyncio.sleep(step)

    @asynccontextmanager
    async def span(self, label: str = "") -> AsyncIterator[None]:
        """One row of the table. Meanwhile tiny pods come, which must fit somewhere.

        Whatever the case itself does inside counts too, so it should create many objects a few at a time.
        """
        await asyncio.sleep(0)
        waits: list[float] = []
        over = asyncio.Event()
        self._longest_turn, began, memory = 0.0, time.process_time(), _memory("VmRSS")
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        bystanders = asyncio.create_task(self._send_bystanders(waits, over))
        yield
        over.set()
        await bystanders
        await self.sim.settle(0)
        row = {
            "label": label,
            "cpu": time.process_time() - began,
            "turn": self._longest_turn,
            "wait": max(waits, default=0),
            "memory": _memory("VmHWM") - memory,
        }
        print(json.dumps(row), flush=True)

    async def _send_bystanders(self, waits: list[float], over: asyncio.Event) -> None:
        """A wait counts from when the pod was due, since a busy loop delays its creation too."""
        due = clock.now()
        while True:
            await self._bystander()
            waits.append(clock.now() - due)
            due = clock.now() + _BYSTANDER_EVERY
            try:
                await asyncio.wait_for(over.wait(), _BYSTANDER_EVERY)
            except TimeoutError:
                continue
            waits.append(clock.now() - due)
            return

    async def _bystander(self) -> None:
        self._bystanders += 1
        name = f"bystander-{self._bystanders}"
        self.sim.server.create(builders.pod(name, cpu="1m", memory="1Mi"))
        await self.until(lambda: self.bound(name), step=0.01)

    def _charge_cpu_to_the_clock(self) -> None:
        loop = asyncio.get_running_loop()
        selector = loop._jumping
        select, last = selector.select, time.process_time()

        def charged(timeout: float | None = None) -> list[Any]:
            nonlocal last
            turn = time.process_time() - last
            last += turn
            self._longest_turn = max(self._longest_turn, turn)
            selector.now += turn
            return select(timeout and max(timeout - turn, 0))

        selector.select = charged
        loop.time = lambda: selector.now + time.process_time() - last


def _memory(field: str) -> float:
    """In MiB."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


async def _run(module: str, name: str, scale: str) -> None:
    await getattr(import_module(module), name)(Meter(), float(scale))


if __name__ == "__main__":
    clock.simulate(_run(*sys.argv[1:]))
