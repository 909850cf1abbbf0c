"""A shim and a sidecar that can be killed, joined to a server by a network that delays, reorders and loses."""

import asyncio
import random
from functools import partial

import msgspec

from kubeflux import logs
from kubeflux.config import parse_config
from kubeflux.shim.build import Shim
from kuberuntime import kinds
from kuberuntime.errors import ApiError, Unreachable
from kuberuntime.objects.meta import find_condition, parse_time
from sidecar.api.annotations import ESTIMATED_START
from sidecar.api.wire import SessionLost
from sidecar.engine import Engine
from sidecar.rpc.local import LocalAllocator
from tests.support.sim.apiserver import Server, Watches
from tests.support.sim.clock import now

REQUEST_DEADLINE = 5.0


class SimCluster:
    def __init__(self, config=None, seed=0):
        logs.configure(quiet=True)
        self.server, self.random = Server(), random.Random(seed)
        self.config = parse_config(config, "config")
        self.trouble = 0.0
        """The chance that a message is late or lost."""
        self.on_step = lambda: None
        """Called as each message is sent and as it arrives."""
        self.on_patch = lambda kind, key, patch: None
        """Called as the shim sends one."""
        self.allocator = self.shim = self.publisher = None
        self.crashes = []
        self.shown_bound = set()
        """Uids of the pods that a shim's watch has shown bound."""
        self._running = {}
        asyncio.get_running_loop().set_exception_handler(
            lambda _, context: self.crashes.append(context.get("exception"))
        )

    def start(self):
        self.start_sidecar()
        self.start_shim()

    def start_sidecar(self):
        cache = Watches(self.server, self.delay)
        self.allocator = LocalAllocator(Engine(cache, self.config.sidecar, now))
        self._run("sidecar", cache, self.allocator.keep_time)

    def start_shim(self):
        cache = Watches(self.server, self.delay)
        self.api, self.cache = _Client(self, cache), cache
        self.shim = Shim(self.config, self.api, cache, _Books(self, cache), now, publisher=self.publisher)
        self.shim.gangs.subscribe(
            lambda _, *pods: self.shown_bound.update(pod.uid for pod in pods if pod and pod.spec.node_name)
        )
        self._run("shim", cache, self.shim.backlog.run, self.shim.scheduler.run)

    def is_running(self, name):
        return name in self._running

    def kill(self, name):
        cache, tasks = self._running.pop(name)
        cache.close()
        for task in tasks:
            task.cancel()
        if name == "sidecar":
            allocator, self.allocator = self.allocator, None
            allocator.engine.session = "gone"
            allocator.engine.events.on_event()

    def _run(self, name, cache, *services):
        def note(task):
            if not task.cancelled():
                self.crashes.append(task.exception())

        self._running[name] = cache, [asyncio.create_task(run()) for run in services]
        for task in self._running[name][1]:
            task.add_done_callback(note)

    def delay(self):
        if self.trouble and self.random.random() < self.trouble:
            return self.random.uniform(0, REQUEST_DEADLINE)
        return self.random.uniform(0.001, 0.01) if self.trouble else 0.001

    async def send(self, sender, act, failure):
        """What was sent may arrive although its sender has given up, or died."""
        if sender not in self.server.watches:
            raise asyncio.CancelledError
        roll = self.random.random() / self.trouble if self.trouble else 1
        if roll < 0.2:
            raise failure

        async def arrive():
            await asyncio.sleep(delay := self.random.uniform(0, 1) if roll < 0.5 else self.delay())
            if sender not in self.server.watches:
                await asyncio.sleep(self.random.uniform(0, REQUEST_DEADLINE - delay))
            result = act()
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

    # For tests

    async def settle(self, seconds=2.0):
        await asyncio.sleep(seconds)
        for crash in self.crashes:
            raise crash

    def placed(self, prefix=""):
        pods = (pod for pod in self.server.pods() if pod.metadata.name.startswith(prefix))
        return {pod.metadata.name: pod.spec.node_name for pod in pods if pod.spec.node_name}

    def evicted(self):
        return sorted(pod.metadata.name for pod in self.server.pods() if pod.metadata.deletion_timestamp)

    def why(self, name):
        condition = find_condition(self.server.pod(name).status.conditions, "PodScheduled")
        return condition and f"{condition.reason}: {condition.message}"

    def estimate(self, name):
        """In seconds from now."""
        text = self.server.pod(name).metadata.annotations.get(ESTIMATED_START)
        return text and parse_time(text) - now()

    def remove(self, *names):
        for name in names:
            self.server.remove(kinds.POD, f"default/{name}")


class _Client:
    def __init__(self, sim, process):
        self._sim, self._process = sim, process

    def __getattr__(self, verb):
        async def call(*arguments, **options):
            failure = self._sim.random.choice([Unreachable("reset"), TimeoutError(), ApiError(503)])
            if verb == "patch":
                self._sim.on_patch(*arguments)
            act = partial(getattr(self._sim.server, verb), *arguments, **options)
            return await self._sim.send(self._process, act, failure)

        return call


class _Books:
    def __init__(self, sim, process):
        self._sim, self._process = sim, process

    def __getattr__(self, method):
        async def call(request):
            allocator, copied = self._connected(), _copy(request)
            reply = await self._sim.send(
                self._process, lambda: getattr(allocator, method)(copied), SessionLost("reset")
            )
            if self._sim.allocator is not allocator:
                raise SessionLost("the sidecar died")
            return _copy(reply)

        return call

    async def changes(self, session):
        async for changes in self._connected().changes(session):
            await asyncio.sleep(self._sim.delay())
            yield changes

    def _connected(self):
        if self._sim.allocator is None:
            raise SessionLost("the sidecar is away")
        return self._sim.allocator


def _copy(message):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(message), type=type(message))
