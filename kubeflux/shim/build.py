"""Puts a shim together. `Core` decides and writes nothing, so a dry run has one too."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from msgspec.structs import replace

from kubeflux.config import Config, ProfileConfig
from kubeflux.framework import Node
from kubeflux.shim.binding import Binder
from kubeflux.shim.binding_cycle import BindingTools
from kubeflux.shim.cache import GangCache
from kubeflux.shim.deadlines import Deadlines
from kubeflux.shim.disruption import Disruptor
from kubeflux.shim.forecaster import Forecaster
from kubeflux.shim.holds import Holds
from kubeflux.shim.owner_events import OwnerEvents
from kubeflux.shim.plugins import basics
from kubeflux.shim.plugins.devices import DynamicResources
from kubeflux.shim.plugins.preemption import Deleter, Preemption
from kubeflux.shim.plugins.refusals import KubeletRefusals
from kubeflux.shim.plugins.volumes import VolumeBinding
from kubeflux.shim.positions import Positions
from kubeflux.shim.prefilter import Attempts
from kubeflux.shim.profiles import Profiles
from kubeflux.shim.queue.fair import FairOrder
from kubeflux.shim.queue.gang_queue import GangQueue
from kubeflux.shim.queue.order import PriorityOrder
from kubeflux.shim.recovery import Recovery
from kubeflux.shim.reporter import PodReporter
from kubeflux.shim.reports import Publisher, Reports
from kubeflux.shim.review import PartialBinds, Reviewer
from kubeflux.shim.roll_back import PartialBindWriter
from kubeflux.shim.runtime import Profile
from kubeflux.shim.scheduler import Scheduler
from kubeflux.shim.scheduling import Binds, Scheduling
from kubeflux.shim.session import Session
from kubeflux.shim.status import ReadModel
from kubeflux.shim.turns import Turns
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.backlog import Backlog
from kuberuntime.cache import Cache
from kuberuntime.events import EventRecorder
from sidecar.api.annotations import parse_duration
from sidecar.api.wire import Allocator


class Core:
    def __init__(
        self,
        config: Config,
        cache: Cache,
        gangs: GangCache,
        session: Session,
        reports: Reports,
        deleter: Deleter,
        partial_binds: PartialBinds,
        tasks: asyncio.TaskGroup,
        wake: Callable[[], object],
        clock: Callable[[], float],
        writers: Sequence[object] = (),
        guests: Mapping[str, Sequence[object]] = {},
    ) -> None:
        """`writers` are the plugins from PreBind on; each of the `guests` has its own."""
        self._config, self._gangs, self._session, self._reports = config, gangs, session, reports
        self._wake, self._clock = wake, clock
        self.refusals = KubeletRefusals(
            gangs, parse_duration(config.gangs.avoid_refusing_node), self._wake_all, clock
        )
        first = [
            basics.SchedulingGates(),
            basics.NodeResources(),
            basics.NodeRules(),
            basics.PodRules(),
            self.refusals,
        ]
        preemption = Preemption(deleter, gangs, session, tasks, clock)
        last = [basics.ResourceClaims(), basics.VolumeClaims(), preemption, basics.PrioritySort(), *writers]
        self.profiles = Profiles(
            {each.scheduler_name: Profile(each, first, last) for each in config.profiles},
            {name: Profile(ProfileConfig(name), first, plugins) for name, plugins in guests.items()},
            gangs,
        )
        planned = max(config.backfill.depth, config.backfill.estimates) * config.backfill.enabled
        defer_up_to = parse_duration(config.backfill.defer_up_to) * config.backfill.enabled
        order = FairOrder(PriorityOrder(self.profiles.sort_key, defer_up_to), gangs.teams)
        self.queue = GangQueue(order, planned)
        self.forecaster = Forecaster(self.queue, session, reports, clock)
        self.attempts = Attempts(
            config, self.profiles, self._nodes(cache), lambda: self.refusals.edition, session.identity, clock
        )
        self.reviewer = Reviewer(
            gangs,
            self.queue,
            self.profiles,
            reports,
            partial_binds,
            Deadlines(config.gangs, gangs),
            session.release,
            clock,
        )

    def scheduling(self, binds: Binds) -> Scheduling:
        deciding = (self._gangs, self.queue, self.profiles, self.reviewer, self.attempts)
        telling = (self._reports, self.forecaster)
        return Scheduling(self._config.backfill, *deciding, self._session, *telling, binds, self._clock)

    def read_model(self, binds: Binds) -> ReadModel:
        return ReadModel(
            self._gangs, self.queue, self.attempts, self._session, self._reports, binds, self._clock
        )

    def _wake_all(self) -> None:
        self.queue.wake_all()
        self._wake()

    def _nodes(self, cache: Cache) -> Collection[Node]:
        """Only users' Filter and Score plugins need the nodes in this process."""

        def without_version(node: Node) -> Node:
            return Node(replace(node.metadata, resource_version=""), node.spec, node.status)

        if not any(profile.judges_nodes for profile in self.profiles.all.values()):
            return ()
        store = cache.digest(kinds.NODE, without_version)
        store.subscribe(lambda _old, _new: self._wake_all())
        return store.values()


class Shim:
    """A live shim's parts, for the daemon to run and to hand to controllers. No part is given this whole."""

    def __init__(
        self,
        config: Config,
        api: Api,
        cache: Cache,
        allocator: Allocator,
        clock: Callable[[], float] = time.time,
        guests: Mapping[str, object] = {},
        publisher: Publisher | None = None,
        announce_binds: bool = True,
    ) -> None:
        """`guests` are other schedulers whose gangs we place, each with the plugin that waits for its consent.

        Without a `publisher`, reports are written to the pods. `announce_binds` writes an Event for each bind.
        """
        wake, tasks, timeout = asyncio.Event(), asyncio.TaskGroup(), parse_duration(config.gangs.timeout)
        self.backlog = backlog = Backlog(concurrency=min(config.client.concurrency, 16), trickle=2)
        recorders = {
            each.scheduler_name: EventRecorder(api, backlog, each.scheduler_name) for each in config.profiles
        }
        self.gangs = gangs = GangCache(cache, [*recorders, *guests], clock)
        self.session = session = Session(allocator, wake.set, config.history)
        positions = Positions(lambda: core.queue.arrange(core.queue), clock)
        owner_events = OwnerEvents(gangs, cache.store(kinds.POD_GROUP), recorders, clock)
        private = config.privacy.hide_other_namespaces
        publisher = publisher or PodReporter(api, backlog, gangs, recorders, positions, owner_events, clock)
        self.reports = reports = Reports(publisher, clock, private)
        disruptor = Disruptor(
            api, cache, gangs, recorders, session.identity, clock, owner_events, private, Turns(backlog)
        )
        partial_binds = PartialBindWriter(
            api, backlog, gangs, disruptor, reports, session.release, tasks, clock
        )
        devices = DynamicResources(api, gangs, tasks)
        binding = basics.DefaultBinder(api, parse_duration(config.client.bind_timeout))
        core: Core = Core(
            *(config, cache, gangs, session, reports, disruptor, partial_binds, tasks, wake.set, clock),
            writers=[devices, VolumeBinding(api), binding],
            # A guest writes its own claims.
            guests={name: [consent, binding] for name, consent in guests.items()},
        )
        self.profiles, self.refusals = core.profiles, core.refusals
        gate = asyncio.Semaphore(config.client.concurrency)
        tools = BindingTools(api, gangs, session, recorders if announce_binds else {}, clock, gate, timeout)
        self.binder = binder = Binder(
            tools, core.profiles, backlog, tasks, core.reviewer.fail, wake.set, owner_events
        )
        recovery = Recovery(
            api, cache, gangs, session, disruptor, devices.sweep, tasks, wake.set, timeout, clock
        )
        scheduling, self.read_model = core.scheduling(binder), core.read_model(binder)
        self.scheduler = Scheduler(
            *(scheduling, core.queue, core.forecaster, binder, recovery, self.read_model),
            *(session, backlog, tasks, wake, clock),
        )
        self.holds = Holds(cache, gangs, core.profiles, core.attempts, session, reports, private)
