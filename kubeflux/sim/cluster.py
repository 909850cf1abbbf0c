"""A shim and a sidecar that can be killed and started again, joined to a simulated API server."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar, cast

import msgspec

from kubeflux import logs
from kubeflux.config import parse_config
from kubeflux.shim.build import Shim
from kubeflux.shim.reports import Publisher
from kubeflux.sim.apiserver import Server, Watches
from kubeflux.sim.clock import now
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.kinds import Json
from kuberuntime.objects.meta import find_condition, parse_time
from sidecar.api.annotations import ESTIMATED_START
from sidecar.api.topology import Topology
from sidecar.api.wire import Allocator, Changes, SessionLost
from sidecar.engine import Engine
from sidecar.rpc.local import LocalAllocator

T = TypeVar("T")

LATENCY = 0.001


class SimCluster:
    """Make one inside `clock.simulate`. Its network loses nothing; a subclass's may."""

    def __init__(self, config: Json | None = None, publisher: Publisher | None = None) -> None:
        """Without a `publisher`, reports are written to the pods, which takes most of a long run's time."""
        logs.configure(quiet=True)
        self.server, self.config, self._publisher = Server(), parse_config(config, "config"), publisher
        self.allocator: LocalAllocator | None = None
        self.topology: Topology | None = None
        self.crashes: list[BaseException] = []
        self._running: dict[str, tuple[Watches, list[asyncio.Task[object]]]] = {}
        asyncio.get_running_loop().set_exception_handler(
            lambda _, context: self.crashes.append(
                context.get("exception") or RuntimeError(context["message"])
            )
        )

    def start(self) -> None:
        self.start_sidecar()
        self.start_shim()

    def start_sidecar(self) -> None:
        cache = Watches(self.server, partial(self.watch_lag, "sidecar"))
        self.allocator = LocalAllocator(Engine(cache, self.config.sidecar, now, self.topology))
        self._run("sidecar", cache, self.allocator.keep_time)

    def start_shim(self) -> None:
        self.cache = cache = Watches(self.server, partial(self.watch_lag, "shim"))
        self.api = cast(Api, _ApiClient(self, cache))
        self.shim = self._make_shim(cache)
        self._run("shim", cache, self.shim.backlog.run, self.shim.scheduler.run)

    def _make_shim(self, cache: Watches) -> Shim:
        sidecar = cast(Allocator, _SidecarClient(self, cache))
        return Shim(self.config, self.api, cache, sidecar, now, publisher=self._publisher)

    def set_topology(self, topology: Topology) -> None:
        self.topology = topology
        if self.allocator:
            self.allocator.engine.set_topology(topology)

    def is_running(self, name: str) -> bool:
        return name in self._running

    def kill(self, name: str) -> None:
        """`name` is "shim" or "sidecar"."""
        cache, tasks = self._running.pop(name)
        cache.close()
        for task in tasks:
            task.cancel()
        if name == "sidecar" and self.allocator:
            allocator, self.allocator = self.allocator, None
            allocator.engine.sessions.current = "gone"
            allocator.engine.events.on_event()

    def _run(self, name: str, cache: Watches, *services: Callable[[], Coroutine[Any, Any, object]]) -> None:
        def note(task: asyncio.Task[object]) -> None:
            if not task.cancelled():
                self.crashes.append(task.exception() or RuntimeError(f"a service of the {name} ended"))

        self._running[name] = cache, [asyncio.create_task(run()) for run in services]
        for task in self._running[name][1]:
            task.add_done_callback(note)

    # The network. A process is known by its watches.

    def delay(self) -> float:
        return LATENCY

    def watch_lag(self, name: str) -> float:
        return self.delay()

    async def call_server(self, sender: Watches, request: partial[T]) -> T:
        await self._travel(sender)
        return request()

    async def call_sidecar(self, sender: Watches, request: Callable[[], Awaitable[T]]) -> T:
        await self._travel(sender)
        return await request()

    async def _travel(self, sender: Watches) -> None:
        if sender not in self.server.watches:
            raise asyncio.CancelledError
        await asyncio.sleep(self.delay())

    # Time, and pods of the default namespace by name

    async def settle(self, seconds: float = 2.0) -> None:
        """Lets time pass, and raises whatever has crashed."""
        await asyncio.sleep(seconds)
        for crash in self.crashes:
            raise crash

    def placed(self, prefix: str = "") -> dict[str, str]:
        pods = (pod for pod in self.server.pods() if pod.metadata.name.startswith(prefix))
        return {pod.metadata.name: pod.spec.node_name for pod in pods if pod.spec.node_name}

    def evicted(self) -> list[str]:
        return sorted(pod.metadata.name for pod in self.server.pods() if pod.metadata.deletion_timestamp)

    def why(self, name: str) -> str | None:
        pod = self.server.get(kinds.POD, f"default/{name}")
        condition = find_condition(pod.status.conditions, "PodScheduled")
        return f"{condition.reason}: {condition.message}" if condition else None

    def estimate(self, name: str) -> float | None:
        """In seconds from now."""
        text = self.server.get(kinds.POD, f"default/{name}").metadata.annotations.get(ESTIMATED_START)
        return parse_time(text) - now() if text else None

    def remove(self, *names: str) -> None:
        for name in names:
            self.server.remove(kinds.POD, f"default/{name}")


class DirectCluster(SimCluster):
    """For long runs: one process, as in `kubeflux run`, whose requests take no time. Binds get no Events."""

    def _make_shim(self, cache: Watches) -> Shim:
        assert self.allocator is not None
        return Shim(
            self.config, self.api, cache, self.allocator, now, publisher=self._publisher, announce_binds=False
        )

    async def call_server(self, sender: Watches, request: partial[T]) -> T:
        return request()


class _ApiClient:
    def __init__(self, sim: SimCluster, process: Watches) -> None:
        self._sim, self._process = sim, process

    def __getattr__(self, verb: str) -> Callable[..., Awaitable[Any]]:
        async def call(*arguments: object, **options: object) -> Any:
            method = getattr(self._sim.server, "create_one" if verb == "create" else verb)
            request = partial(method, *arguments, **options)
            return await self._sim.call_server(self._process, request)

        return call


class _SidecarClient:
    def __init__(self, sim: SimCluster, process: Watches) -> None:
        self._sim, self._process = sim, process

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        async def call(request: object) -> Any:
            allocator = self._connected()
            reply = await self._sim.call_sidecar(
                self._process, partial(getattr(allocator, method), _copy(request))
            )
            if self._sim.allocator is not allocator:
                raise SessionLost("the sidecar died")
            return _copy(reply)

        return call

    async def changes(self, session: str) -> AsyncIterator[Changes]:
        async for changes in self._connected().changes(session):
            await asyncio.sleep(self._sim.delay())
            yield changes

    def _connected(self) -> LocalAllocator:
        if self._sim.allocator is None:
            raise SessionLost("the sidecar is away")
        return self._sim.allocator


def _copy(message: T) -> T:
    """Two processes share no object."""
    return msgspec.msgpack.decode(msgspec.msgpack.encode(message), type=type(message))
