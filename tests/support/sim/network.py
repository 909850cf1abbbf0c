"""A simulated cluster whose network delays, reorders and loses messages. A seed fixes every run."""

import asyncio
import random

from kubeflux.sim.cluster import LATENCY, SimCluster
from kuberuntime.errors import ApiError, Unreachable
from sidecar.api.wire import SessionLost

REQUEST_DEADLINE = 5.0


class UnreliableCluster(SimCluster):
    def __init__(self, config=None, seed=0):
        super().__init__(config)
        self.random = random.Random(seed)
        self.trouble = 0.0
        """The chance that a message is late or lost."""
        self.on_step = lambda: None
        """Called as each message is sent and as it arrives."""
        self.on_send = lambda verb, *arguments: False
        """Called as the shim sends a request. If it returns True, that fails at once, and lands seconds later."""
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

    async def call_server(self, sender, request):
        failure = self.random.choice([Unreachable("reset"), TimeoutError(), ApiError(503)])
        return await self._send(sender, request, failure)

    async def call_sidecar(self, sender, request):
        return await self._send(sender, request, SessionLost("reset"))

    async def _send(self, sender, request, failure):
        """What was sent may arrive although its sender has given up, or died."""
        if sender not in self.server.watches:
            raise asyncio.CancelledError
        roll = self.random.random() / self.trouble if self.trouble else 1
        if self.on_send(getattr(request.func, "__name__", ""), *request.args):
            roll, delay = 0.2, self.random.uniform(REQUEST_DEADLINE / 2, REQUEST_DEADLINE)
        elif roll < 0.2:
            raise failure
        else:
            delay = self.random.uniform(0, 1) if roll < 0.5 else self.delay()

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
        if roll < 0.6:
            await asyncio.sleep(self.delay())
            raise failure
        return await asyncio.shield(arrival)
