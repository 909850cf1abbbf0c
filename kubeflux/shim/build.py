"""Puts a shim together."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from kubeflux.config import Config, ProfileConfig
from kubeflux.framework import Gang, Node
from kubeflux.shim.binding import Binder
from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.cycle import CycleState, Rejected
from kubeflux.shim.disruption import Disruptor
from kubeflux.shim.needs import Candidate
from kubeflux.shim.plugins import basics
from kubeflux.shim.plugins.devices import DynamicResources
from kubeflux.shim.plugins.preemption import Preemption
from kubeflux.shim.plugins.refusals import KubeletRefusals
from kubeflux.shim.plugins.volumes import VolumeBinding
from kubeflux.shim.prefilter import prefilter
from kubeflux.shim.queue import GangQueue
from kubeflux.shim.reporter import Reporter
from kubeflux.shim.runtime import Profile
from kubeflux.shim.session import Session
from kubeflux.workloads.model import Incomplete
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.backlog import Backlog
from kuberuntime.cache import Cache
from kuberuntime.events import EventRecorder
from sidecar.api.annotations import parse_duration
from sidecar.api.ids import HoldKey, HoldKind
from sidecar.api.wire import Allocator, Changes, Placed

T = TypeVar("T")


class Parts:
    tasks: asyncio.TaskGroup
    """Outlives sessions: binds go on while the sidecar is away."""

    def __init__(
        self,
        config: Config,
        api: Api,
        cache: Cache,
        allocator: Allocator,
        clock: Callable[[], float] = time.time,
        guests: Mapping[str, object] = {},
    ) -> None:
        """`guests` are other schedulers whose gangs we place, each with the plugin that waits for its consent."""
        self.config, self.api, self.cache, self.clock = config, api, cache, clock
        self.wake = asyncio.Event()
        self.backlog = Backlog(concurrency=min(config.client.concurrency, 16), trickle=2)
        names = [profile.scheduler_name for profile in config.profiles]
        self.recorders = {name: EventRecorder(api, self.backlog, name) for name in names}
        self.gang_cache = GangCache(cache, [*names, *guests], clock)
        backfill = config.backfill
        self.queue = GangQueue(max(backfill.depth, backfill.estimates) if backfill.enabled else 0)
        self.session = Session(allocator, self.wake.set)
        self.reporter = Reporter(api, self.backlog, self.gang_cache, self.recorders, clock)
        self.disruptor = Disruptor(api, cache, self.gang_cache, self.recorders, self.session.identity, clock)
        self.on_victims_refused: list[Callable[[GangInfo], object]] = []
        gate = asyncio.Semaphore(config.client.concurrency)
        timeout = parse_duration(config.gangs.timeout)
        self.binder = Binder(api, self.gang_cache, self.session, self.reporter, clock, gate, timeout)
        self.on_placed: list[Callable[[GangInfo, Placed, bool], object]] = []
        """The flag says that none of the gang was placed before."""
        self.refusals = KubeletRefusals(
            self.gang_cache, parse_duration(config.gangs.avoid_refusing_node), self.wake_all, clock
        )
        self.on_changes: list[Callable[[Changes], object]] = []
        self.on_session: list[Callable[[], Awaitable[object]]] = []
        """Each runs when a session has opened, before any gang is placed in it."""
        self.sweeps: list[Callable[[], Awaitable[bool]]] = []
        """Each clears, at the start, what an earlier shim left on objects other than pods. True if it found any."""
        self.profiles = self._profiles(guests)
        self.nodes: Collection[Node] = ()
        if any(profile.judges_nodes for profile in self.profiles.values()):
            self._watch_nodes()
        self.drain_after = parse_duration(backfill.drain_after)
        self._last_sort_key: Any = None
        self._attempts = 0

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return self.tasks.create_task(work)

    def profile_of(self, info: GangInfo) -> Profile:
        pod = next(iter(info.pods.values()), None)
        return self.profiles[pod.spec.scheduler_name] if pod else next(iter(self.profiles.values()))

    def sort_key(self, gang: Gang) -> Any:
        profile = next(iter(self.profiles.values()))
        key = profile.sort_key(gang)
        try:  # here it fails one gang; in the queue's heap it would fail them all
            sorted([key, key if self._last_sort_key is None else self._last_sort_key])
        except TypeError as error:
            raise Rejected(
                f"plugin {profile.hooks['sort_key'][0].plugin} failed in sort_key: {error}"
            ) from None
        self._last_sort_key = key
        return key

    async def prefilter(self, candidate: Candidate) -> CycleState:
        """May raise Rejected."""
        info, now = candidate.info, self.clock()
        self._attempts += 1
        cycle = await prefilter(
            candidate,
            self.profile_of(info),
            self.nodes,
            HoldKey(HoldKind.ATTEMPT, f"{self.session.identity}-{self._attempts}"),
        )
        attempt = cycle.attempt
        attempt.drain = now - candidate.since >= self.drain_after
        attempt.preempt = self._may_preempt(candidate) and now >= info.preempt_after
        attempt.optional |= info.nominated  # it has its room, and needs no reservation
        return cycle

    def _may_preempt(self, candidate: Candidate) -> bool:
        pods = candidate.gang.pods
        allowed = self.config.preemption.enabled and pods[0].spec.scheduler_name in self.recorders
        return allowed and candidate.may_preempt

    def passes_through(self, info: GangInfo) -> bool:
        """Whether these pods are a guest's, and no gang, so that their own scheduler places them."""
        if self.profile_of(info).name in self.recorders:
            return False
        declared = self.gang_cache.read(info)
        return not isinstance(declared, Incomplete) and declared.root.floor <= 1

    def wake_all(self) -> None:
        self.queue.wake_all()
        self.wake.set()

    def _profiles(self, guests: Mapping[str, object]) -> dict[str, Profile]:
        config, api = self.config, self.api
        first = [
            basics.SchedulingGates(),
            basics.NodeResources(),
            basics.NodeRules(),
            basics.PodRules(),
            self.refusals,
        ]
        last = [basics.PrioritySort(), basics.DefaultBinder(api, parse_duration(config.client.bind_timeout))]
        devices = DynamicResources(api, self.gang_cache)
        self.sweeps.append(devices.sweep)
        claims = [devices, VolumeBinding(api)]  # a guest does these itself
        preemption = Preemption(
            self.disruptor, self.gang_cache, self.session, self.spawn, self.clock, self.on_victims_refused
        )
        profiles = {}
        for each in config.profiles:
            profiles[each.scheduler_name] = Profile(each, first, [*claims, preemption, *last])
        sorters = {tuple(hook.plugin for hook in profile.hooks["sort_key"]) for profile in profiles.values()}
        if len(sorters) > 1 or len(sorters.pop()) > 2:
            raise ValueError(
                "profiles share one queue, so they must all have the same QueueSort plugin, or none"
            )
        for name, consent in guests.items():
            if name in profiles:
                raise ValueError(f"extender.schedulerNames: {name} is also the name of one of our profiles")
            profiles[name] = Profile(ProfileConfig(name), first, [consent, *last])
        return profiles

    def _watch_nodes(self) -> None:
        def without_version(node: Node) -> Node:
            return Node(replace(node.metadata, resource_version=""), node.spec, node.status)

        store = self.cache.digest(kinds.NODE, without_version)
        store.subscribe(lambda _old, _new: self.wake_all())
        self.nodes = store.values()
