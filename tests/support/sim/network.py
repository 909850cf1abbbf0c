"""A simulated cluster whose network delays, reorders and loses messages. A seed fixes every run."""

import asyncio
import random
from enum import Enum, auto

from kubeflux.sim.cluster import LATENCY, SimCluster
from kuberuntime.errors import ApiError, Unreachable
from sidecar.api.wire import SessionLost

REQUEST_DEADLINE = 5.0


class Fate(Enum):
    """Of one request."""

    SLOW = auto()
    """It lands, and is answered, after seconds."""
    IN_DOUBT = auto()
    """It fails at once, and lands after seconds."""
    LOST = auto()


class UnreliableCluster(SimCluster):
    def __init__(self, config=None, seed=0):
        super().__init__(config)
        self.random = random.Random(seed)
        self.trouble = 0.0
        """The chance that a message is late or lost."""
        self.on_step = lambda: None
        """Called as each message is sent and as it arrives."""
        self.on_send = lambda verb, *arguments: None
        """Called as the shim sends a request. It may return a `Fate`."""
        self.lagging = None
        """The process whose watches are always seconds behind."""
        self.shown_bound = set()
        """Uids of the pods that a shim's watch has shown bound."""

    def start_shim(self):
        super().start_shim()
        self.shim.gangs.subscribe(
            lambda _, *pods: self.shown_bound.update(pod.uid for pod in pods if pod and pod.spec.node_name)
        )

    def delay(self):
        if self.trouble and self.random.random() < self.trouble:
            return self.random.uniform(0, REQUEST_DEADLINE)
        return self.random.uniform(LATENCY, 0.01) if self.trouble else LATENCY

    def watch_lag(self, name):
        return self._seconds() if name == self.lagging else self.delay()

    def _seconds(self):
        return self.random.uniform(0.7 * REQUEST_DEADLINE, REQUEST_DEADLINE)

    async def call_server(self, sender, request):
        failure = self.random.choice([Unreachable("reset"), TimeoutError(), ApiError(503)])
        return await self._send(sender, request, failure)

    async def call_sidecar(self, sender, request):
        return await self._send(sender, request, SessionLost("reset"))

    async def _send(self, sender, request, failure):
        """What was sent may arrive although its sender has given up, or died."""
        if sender not in self.server.watches:
            raise asyncio.CancelledError
        fate = self.on_send(getattr(request.func, "__name__", ""), *request.args)
        roll = self.random.random() / self.trouble if self.trouble and not fate else 1
        if fate is Fate.LOST or roll < 0.2:
            raise failure
        delay = self._seconds() if fate else self.random.uniform(0, 1) if roll < 0.5 else self.delay()

        async def arrive():
            await asyncio.sleep(delay)
            if sender not in self.server.watches:
                await asyncio.sleep(self.random.uniform(0, REQUEST_DEADLINE - delay))
            result = request()
            result = await result if asyncio.iscoroutine(result) else result
            self.on_step()
            return result

        arrival = asyncio.create_task(arrive())
        arrival.add_done_callback(lambda task: task.cancelled() or task.exception())
        self.on_step()
        if fate is Fate.IN_DOUBT or roll < 0.6:
            await asyncio.sleep(self.delay())
            raise failure
        return await asyncio.shield(arrival)
