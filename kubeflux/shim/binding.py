"""Runs a binding cycle for each gang that is placed, and settles the gang's room when the cycle ends."""

import asyncio
from collections.abc import Callable, Iterable
from typing import NamedTuple

import structlog

from kubeflux import metrics
from kubeflux.shim.binding_cycle import BindingCycle, BindingTools
from kubeflux.shim.cache import GangInfo
from kubeflux.shim.cycle import CycleState, Rejected
from kubeflux.shim.needs import Candidate, live_pods, waiting_pods
from kubeflux.shim.owner_events import OwnerEvents
from kubeflux.shim.profiles import Profiles
from kubeflux.shim.queue.order import Entry
from kuberuntime.backlog import Backlog
from kuberuntime.objects.core import Pod
from sidecar.api.wire import Placed

_PODS_IN_FLIGHT = 512

log = structlog.get_logger()


class _Binding(NamedTuple):
    entry: Entry
    cycle: BindingCycle
    task: asyncio.Task[None]


class Binder:
    def __init__(
        self,
        tools: BindingTools,
        profiles: Profiles,
        backlog: Backlog,
        tasks: asyncio.TaskGroup,
        fail: Callable[[GangInfo, Rejected], object],
        wake: Callable[[], object],
        owner_events: OwnerEvents,
    ) -> None:
        self._tools, self._gangs, self._session = tools, tools.gangs, tools.session
        self._profiles, self._backlog, self._tasks = profiles, backlog, tasks
        self._fail, self._wake, self._owner_events = fail, wake, owner_events
        self._bindings: dict[GangInfo, _Binding] = {}
        self._listeners: list[Callable[[Candidate, Placed], object]] = []
        self._pods_in_flight = 0
        self._gangs.subscribe(self._on_pod)

    @property
    def saturated(self) -> bool:
        return self._pods_in_flight >= _PODS_IN_FLIGHT

    def entries(self) -> Iterable[Entry]:
        return (each.entry for each in self._bindings.values())

    def subscribe(self, listener: Callable[[Candidate, Placed], object]) -> None:
        """Hear of each gang that is placed."""
        self._listeners.append(listener)

    def start(self, entry: Entry, cycle: CycleState, placed: Placed) -> None:
        info = entry.candidate.info
        for listener in self._listeners:
            listener(entry.candidate, placed)
        binding = BindingCycle(self._tools, self._profiles.of(info), cycle)
        self._bindings[info] = _Binding(entry, binding, self._tasks.create_task(self._run(binding, cycle)))

    def node_lost(self, uid: str) -> None:
        if info := self._gangs.info_of(uid):
            self._gangs.touch(info)
            self._interrupt(info)
        elif info := next((each for each in self._gangs if uid in each.life.kept), None):
            self._session.release(info.life.awaits(info.life.kept - {uid}))
            self._gangs.touch(info)

    async def finish(self) -> None:
        """Give up the cycles that have bound nothing, and wait for the others."""
        for info in self._bindings:
            self._interrupt(info)
        while self._bindings:
            await asyncio.wait([each.task for each in self._bindings.values()])

    async def _run(self, binding: BindingCycle, cycle: CycleState) -> None:
        info, pods = cycle.candidate.info, len(cycle.seats)
        try:
            await binding.prepare()
            self._pods_in_flight += pods
            self._backlog.hold()  # reports yield to binds
            try:
                await binding.bind()
            finally:
                self._backlog.resume()
                was_saturated, self._pods_in_flight = self.saturated, self._pods_in_flight - pods
                if was_saturated and not self.saturated:
                    self._wake()
        finally:
            del self._bindings[info]
        self._settle(info, binding, cycle)

    def _settle(self, info: GangInfo, binding: BindingCycle, cycle: CycleState) -> None:
        ended = [uid for uid in cycle.bound if (pod := self._gangs.pod(uid)) is None or pod.finished]
        self._session.release(ended)
        if info.life.partial and not live_pods(self._gangs, info.pods.values()):
            info.life.no_longer_partial()
        self._session.release(info.life.cycle_ended(binding.unbound))
        if binding.failure is not None:
            self._fail(info, binding.failure)
        elif not binding.unbound:
            metrics.ATTEMPTS.labels(binding.profile.name, "scheduled").inc()
            metrics.TIME_TO_SCHEDULE.observe(self._tools.clock() - cycle.candidate.since)
            nodes = len({seat.node for seat in cycle.seats.values()})
            log.info("placed", gang=str(info.id), pods=len(cycle.seats), nodes=nodes)
            if binding.profile.name in self._tools.recorders:
                self._owner_events.started(info, len(cycle.seats), nodes)
        unsettled = info.life.partial or info.life.awaiting or info.may_be_short
        if unsettled or not info.pods or waiting_pods(self._gangs, info):
            self._gangs.touch(info)

    def _interrupt(self, info: GangInfo) -> None:
        if binding := self._bindings.get(info):
            binding.cycle.interrupt()

    def _on_pod(self, info: GangInfo, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod is None or (uid := pod.metadata.uid) not in self._session.held:
            return
        gone = new is None or new.finished
        if gone or pod.metadata.deletion_timestamp:
            self._interrupt(info)
        may_be_replaced = not pod.spec.node_name and uid in info.life.assumed
        if gone and not may_be_replaced:
            self._session.release([uid])  # neither watch need ever have shown the pod bound
