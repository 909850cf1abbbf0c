"""Drives a control plane from asyncio, with plain manifests in and out."""

import asyncio
import inspect
import itertools
import json
import socket
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import AsyncExitStack
from typing import Any, Self, TypeVar

from kubeflux.lab.builders import Manifest
from kubeflux.lab.control_plane import START_TIMEOUT, ControlPlane
from kubeflux.lab.exporter import Exporter
from kubeflux.lab.kubelet import Kubelet
from kubeflux.lab.processes import KUBEFLUX, LOOPBACK, Process, free_port
from kuberuntime import kinds
from kuberuntime.client import Client
from kuberuntime.credentials import load_credentials
from kuberuntime.informers import InformerCache
from kuberuntime.kinds import Kind

T = TypeVar("T")


def scheduling_condition(pod: Manifest) -> Manifest:
    """The pod's PodScheduled condition, or {}."""
    return next((each for each in pod["status"].get("conditions", ()) if each["type"] == "PodScheduled"), {})


async def for_each(items: Iterable[T], act: Callable[[T], Awaitable[object]], width: int = 16) -> None:
    """Act on so many items at a time. The first failure is raised as it is, and stops the rest."""
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await act(item)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(width):
                workers.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


class Cluster:
    """Use with `async with`. The tasks and processes started through it end with it."""

    def __init__(self, plane: ControlPlane) -> None:
        self.plane = plane
        self.kubeconfig = plane.kubeconfig
        self.address = f"{LOOPBACK}:{free_port()}"  # where `start_scheduler` listens
        self.spawned: dict[str, Process] = {}
        self._tasks: list[asyncio.Task[Any]] = []
        self._kinds: dict[tuple[str, str], Kind[Any]] = {}

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self.client = await stack.enter_async_context(
                Client(load_credentials(self.kubeconfig), timeout=120)
            )
            stack.push_async_callback(self.stop)
            self.cache = InformerCache(self.client)
            self.pods, self.nodes = self.cache.store(kinds.POD.raw), self.cache.store(kinds.NODE.raw)
            self.background(self.cache.run())
            await self.cache.synced()
            self._exit = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit.aclose()

    async def stop(self) -> None:
        """End the processes and tasks, and raise the failure of any task. The client stays open."""
        for process in self.spawned.values():
            process.kill()
        tasks, self._tasks = self._tasks, []
        for task in reversed(tasks):
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    def background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work, name=getattr(work, "__qualname__", None))
        self._tasks.append(task)
        return task

    def spawn(self, *arguments: object, name: str = "", env: Mapping[str, str] | None = None) -> Process:
        """Run `kubeflux ARGUMENTS` in place of any process of this name, which defaults to the subcommand."""
        name = name or str(arguments[0])
        self.spawned[name] = self.plane.spawn(name, *KUBEFLUX, *arguments, env=env)
        return self.spawned[name]

    def start_scheduler(self, *flags: object, config: Manifest | None = None, name: str = "run") -> Process:
        if config is not None:
            path = self.plane.directory / f"{name}-config.yaml"
            path.write_text(json.dumps(config))
            flags = (*flags, "--config", path)
        return self.spawn("run", "--kubeconfig", self.kubeconfig, "--listen", self.address, *flags, name=name)

    async def scheduler_listens(self) -> None:
        host, _, port = self.address.rpartition(":")

        def accepts() -> bool:
            self.check_processes()
            with socket.socket() as probe:
                return probe.connect_ex((host, int(port))) == 0

        await self.eventually(accepts, f"the scheduler listens on {self.address}", START_TIMEOUT)

    def start_kube_scheduler(self, *arguments: Any, **options: Any) -> Process:
        self.spawned["kube-scheduler"] = self.plane.start_kube_scheduler(*arguments, **options)
        return self.spawned["kube-scheduler"]

    def start_kubelet(self, **options: Any) -> Kubelet:
        kubelet = Kubelet(self.client, self.cache, **options)
        self.background(kubelet.run())
        return kubelet

    def start_exporter(self, kubelet: Kubelet, **options: Any) -> Exporter:
        exporter = Exporter(self.client, self.cache, kubelet, **options)
        self.background(exporter.run())
        return exporter

    async def create(self, *manifests: Manifest | Iterable[Manifest], width: int = 16) -> list[Manifest]:
        """Create objects, one kind after another and `width` at a time, and return them as stored."""
        flat = [one for each in manifests for one in ([each] if isinstance(each, dict) else each)]
        stored: dict[int, Manifest] = {}

        async def create_one(numbered: tuple[int, Manifest]) -> None:
            index, manifest = numbered
            kind = await self.kind_of(manifest)
            if kind.namespaced:
                manifest = manifest | {"metadata": {"namespace": "default", **manifest["metadata"]}}
            stored[index] = await self.client.create(kind, manifest)

        for _, batch in itertools.groupby(enumerate(flat), key=lambda numbered: numbered[1]["kind"]):
            await for_each(batch, create_one, width)
        return [stored[index] for index in range(len(flat))]

    async def kind_of(self, manifest: Manifest) -> Kind[Manifest]:
        name = (manifest["apiVersion"], manifest["kind"])
        if known := kinds.lookup(*name):
            return known.raw
        if name not in self._kinds:
            self._kinds |= {(kind.api_version, kind.kind): kind for kind in await self.discover(name[0])}
        if name not in self._kinds:
            raise ValueError(f"the cluster has no kind {name[1]} in {name[0]}")
        return self._kinds[name]

    async def discover(self, api_version: str, verb: str = "create") -> list[Kind[Manifest]]:
        group, _, version = api_version.rpartition("/")
        listing = await self.client.get_json(f"/apis/{api_version}" if group else f"/api/{version}")
        return [
            Kind(group, version, each["name"], each["kind"], each["namespaced"], dict)
            for each in listing["resources"]
            if "/" not in each["name"] and verb in each["verbs"]
        ]

    def named(self, prefix: str = "") -> dict[str, Manifest]:
        """The pods whose names begin so. Outside the default namespace, a name is "namespace/name"."""
        names = ((key.removeprefix("default/"), pod) for key, pod in self.pods.items())
        return {name: pod for name, pod in names if name.startswith(prefix)}

    def placed(self, prefix: str = "") -> dict[str, str]:
        """The node of each of those pods that is bound."""
        return {
            name: node for name, pod in self.named(prefix).items() if (node := pod["spec"].get("nodeName"))
        }

    async def eventually(self, condition: Callable[[], Any], what: str = "", within: float = 60) -> Any:
        """Poll a plain or async function until its value is true, and return that value."""
        deadline = time.monotonic() + within
        while True:
            value = condition()
            if value := (await value if inspect.isawaitable(value) else value):
                return value
            self.check_tasks()
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"after {within:g} s it is still not so that {what or 'the condition holds'}"
                )
            await asyncio.sleep(0.05)

    async def run_until_failure(self) -> None:
        await asyncio.wait(self._tasks, return_when=asyncio.FIRST_EXCEPTION)
        self.check_tasks()

    def check_tasks(self) -> None:
        """Raise the failure of any background task."""
        for task in self._tasks:
            if task.done() and not task.cancelled():
                task.result()

    def check_processes(self) -> None:
        """Raise if a spawned process has failed by itself."""
        for name, process in self.spawned.items():
            if (process.returncode or 0) > 0:
                raise ChildProcessError(
                    f"{name} stopped with status {process.returncode}:\n{process.output(15)}"
                )
