"""The scheduling loop: review the gangs that changed, match a batch, and start a flight for each that fits."""

import asyncio
import math
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

import structlog

from kubeflux import metrics
from kubeflux.framework import Status
from kubeflux.shim import partial_bind
from kubeflux.shim.binding import BindingCycle
from kubeflux.shim.build import Parts
from kubeflux.shim.cache import GangInfo, PartialBind
from kubeflux.shim.cycle import CycleState, Rejected
from kubeflux.shim.needs import Candidate, assess, live_pods, waiting_pods
from kubeflux.shim.plugins.preemption import AGAIN_AFTER
from kubeflux.shim.queue import Entry
from kubeflux.shim.recovery import open_first_session, open_session, take_over
from kubeflux.shim.reporter import Report
from kubeflux.workloads.model import Incomplete
from kuberuntime.objects.core import Pod
from sidecar.api.wire import Changes, Placed, Refused, SessionLost

_BATCH_PODS = 256
_PODS_IN_FLIGHT = 512
_REVIEWS = 1024  # between batches, so that a flood of changes holds up no bind
_RECHECK = 15.0  # how often an estimate that has passed moves on
_LONGEST_BACKOFF = 10.0
_AFTER_RELEASE = 30.0
_RELEASE_AGAIN = 15.0

log = structlog.get_logger()


class Scheduler:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._config, self._clock = parts, parts.config, parts.clock
        self._gang_cache, self._queue, self._session, self._reporter = (
            parts.gang_cache,
            parts.queue,
            parts.session,
            parts.reporter,
        )
        self._wake = parts.wake
        self._flights: set[asyncio.Task[None]] = set()
        self._in_flight = 0
        self._starting, self._stopping = True, False
        parts.gang_cache.subscribe(self._on_pod)
        parts.on_victims_refused.append(self._preempt_afresh)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._parts.tasks:
            self._parts.backlog.hold()  # until the backlog of gangs has had its first look
            complaint, taken_over = "", False
            while True:
                try:
                    await (open_session if taken_over else open_first_session)(self._parts)
                    if not taken_over:
                        taken_over, self._gang_cache.on_dirty = True, self._wake.set
                        binds_may_have_landed = await take_over(self._parts)
                        self._parts.spawn(self._parts.disruptor.run())
                        if binds_may_have_landed:
                            continue  # so that the sidecar catches up with the binds that landed meanwhile
                    log.info("scheduling", names=list(self._parts.profiles), session=self._session.id)
                    complaint = ""
                    await self._work_in_session()
                except* SessionLost as lost:
                    if not complaint:
                        log.warning("waiting for the sidecar", why=(complaint := str(lost.exceptions[0])))
                self._session.id = ""
                for info in [each for each in self._gang_cache.dirty if not each.pods]:  # lest they pile up
                    del self._gang_cache.dirty[info]
                    self._review(info)
                await asyncio.sleep(0.05)

    async def stop(self) -> None:
        """Start nothing more, and finish the binds in flight."""
        self._stopping = True
        for info in self._gang_cache.by_id.values():
            if info.interrupt is not None:
                info.interrupt()
        while self._flights:
            await asyncio.wait(self._flights)

    async def _work_in_session(self) -> None:
        for restore in self._parts.on_session:
            await restore()
        self._queue.clear()
        for info in self._gang_cache.by_id.values():
            if info.unbound:
                self._gang_cache.touch(info)
        async with asyncio.TaskGroup() as session:
            session.create_task(self._session.follow(self._on_changes))
            while True:
                self._wake.clear()
                if not await self._step():
                    if self._starting:
                        self._starting = False
                        self._parts.backlog.resume()
                    await self._session.flush()
                    await self._sleep()

    async def _sleep(self) -> None:
        due = math.inf if self._stopping or self._in_flight >= _PODS_IN_FLIGHT else self._queue.next_sweep
        with suppress(TimeoutError):
            async with asyncio.timeout(None if due == math.inf else max(due - self._clock(), 0.001)):
                await self._wake.wait()

    async def _step(self) -> bool:
        """False if there was nothing to do."""
        if self._stopping:
            return False
        dirty = self._gang_cache.dirty
        while dirty:  # all of them before any match, or the queue's order would be that of arrival
            for info in list(dirty)[:_REVIEWS]:
                del dirty[info]
                self._review(info)
            if len(dirty) < _REVIEWS:
                continue
            await asyncio.sleep(0)
        if self._in_flight >= _PODS_IN_FLIGHT:
            return False
        began = self._clock()
        self._queue.sweep(began)
        batch = await self._next_batch()
        if not (batch or self._queue.replan):
            return False
        retried = sum(entry.refused is not None for entry, _ in batch)
        placed = await self._match(batch)
        if retried > placed:
            now = self._clock()
            self._queue.spent((now - began) * (retried - placed) / len(batch), now)
        await asyncio.sleep(0)
        return True

    # Reviewing

    def _review(self, info: GangInfo) -> None:
        self._queue.remove(info)
        if info.busy or self._watch_forming(info):
            return
        if not info.pods:
            self._settle(info)
            if info.kept_until > self._clock():
                self._touch_at(info, info.kept_until)
            else:
                self._gang_cache.forget(info)
            return
        profile = self._parts.profile_of(info)
        if self._parts.passes_through(info):
            return
        try:
            found = assess(self._gang_cache, info, profile.held_back)
            if isinstance(found, Candidate) and info.not_before > self._clock():
                self._touch_at(info, info.not_before)
            elif isinstance(found, Candidate):
                self._queue.add(found, self._parts.sort_key(found.gang))
        except Rejected as error:
            self._fail(info, error)
            return
        if isinstance(found, Candidate):
            for pod, placement in partial_bind.amendments(self._gang_cache, found):
                write = partial(partial_bind.rewrite_placement, self._parts.api, pod, placement)
                self._parts.backlog.submit((pod.uid, "placement"), write)
        elif found is None:
            self._settle(info)
        elif isinstance(found, Incomplete):
            self._let_go(info)
            self._reporter.report(info, Report(found.reason, "gang", found.message))
            if profile.polls:
                self._touch_at(info, self._clock() + _LONGEST_BACKOFF)

    def _watch_forming(self, info: GangInfo) -> bool:
        """True if the gang's time is up, and it is being released."""
        if info.forming is None:
            return False
        if partial_bind.is_settled(self._gang_cache, info):
            info.forming = None
            self._let_go(info)
        elif self._clock() < info.forming.deadline:
            self._touch_at(info, info.forming.deadline)
        else:
            info.busy = True
            self._parts.spawn(self._roll_back(info, info.forming))
        return info.busy

    async def _roll_back(self, info: GangInfo, half: PartialBind) -> None:
        latest = self._reporter.latest(info)
        waited = half.deadline - half.since
        error = latest.message if latest else half.error or "its other members could not be bound"
        why = f"{info.id} was released after {waited:.0f}s half bound: {error}"
        log.warning("releasing", gang=str(info.id), why=why)
        metrics.RELEASED.inc()
        if await partial_bind.roll_back(self._parts.disruptor, self._gang_cache, info, why):
            info.forming = None
            info.not_before = info.kept_until = self._clock() + min(waited, _AFTER_RELEASE)
        else:
            half.deadline = self._clock() + _RELEASE_AGAIN
        info.busy = False
        self._let_go(info)
        self._gang_cache.touch(info)

    def _settle(self, info: GangInfo) -> None:
        """No pod of it waits."""
        self._let_go(info)
        self._reporter.clear(info)

    def _let_go(self, info: GangInfo) -> None:
        """Release what was kept for it, unless it is half bound."""
        info.nominated = False
        if info.kept and info.forming is None:
            self._session.release(info.kept)
            info.kept = frozenset()

    def _preempt_afresh(self, info: GangInfo) -> None:
        """A victim cannot be deleted, so the room that is held for the gang will never be free."""
        if info.nominated:
            self._let_go(info)
            info.preempt_after = 0
            self._gang_cache.touch(info)

    def _fail(self, info: GangInfo, error: Rejected) -> None:
        self._queue.remove(info)
        self._let_go(info)
        if info.forming is not None:
            info.forming.error = str(error)
        info.failures += 1
        longest = 2 if info.forming else _LONGEST_BACKOFF
        info.not_before = self._clock() + min(0.25 * 2 ** min(info.failures, 8), longest)
        self._touch_at(info, info.not_before)
        metrics.ATTEMPTS.labels(self._parts.profile_of(info).name, "error").inc()
        self._reporter.report(info, Report(error.reason, error.cause, f"{info.id}: {error}"))

    def _touch_at(self, info: GangInfo, moment: float) -> None:
        if info.forming is not None:
            moment = min(moment, info.forming.deadline)
        if info.timer is not None:
            info.timer.cancel()
        info.timer = asyncio.get_running_loop().call_later(
            moment - self._clock() + 0.001, self._gang_cache.touch, info
        )

    # Matching

    async def _next_batch(self) -> list[tuple[Entry, CycleState]]:
        batch, pods = [], 0
        while pods < _BATCH_PODS and (entry := self._queue.pop()) is not None:
            try:
                batch.append((entry, await self._parts.prefilter(entry.candidate)))
                pods += len(entry.candidate.gang.pods)
            except Rejected as error:
                self._fail(entry.candidate.info, error)
            if self._queue.ends_batch(entry):
                break
        return batch

    async def _match(self, batch: list[tuple[Entry, CycleState]]) -> int:
        """Returns how many gangs were placed."""
        backfill, began = self._config.backfill, self._clock()
        replan, self._queue.replan = self._queue.replan, False
        attempts = [cycle.attempt for _, cycle in batch]
        outcomes = await self._session.match(
            attempts, replan, backfill.depth * backfill.enabled, backfill.estimates
        )
        metrics.MATCH_TIME.observe((self._clock() - began) / max(len(outcomes), 1))
        answered = list(zip(batch, outcomes, strict=False))
        for (
            entry,
            cycle,
        ), outcome in answered:  # first, and without a pause: nothing else would release these
            if isinstance(outcome, Placed):
                self._launch(entry, cycle, outcome)
        for entry, _ in batch[len(outcomes) :]:
            self._queue.activate(entry)
        for (entry, cycle), outcome in answered:
            if isinstance(outcome, Refused):
                await self._refuse(entry, cycle, outcome)
        return sum(isinstance(outcome, Placed) for outcome in outcomes)

    async def _refuse(self, entry: Entry, cycle: CycleState, refused: Refused) -> None:
        info, cycle.refused = entry.candidate.info, refused
        profile = self._parts.profile_of(info)
        metrics.ATTEMPTS.labels(profile.name, "unschedulable").inc()
        metrics.REFUSALS.labels(refused.cause).inc()
        try:
            await profile.post_filter(cycle, Status.unschedulable(refused.message))
        except Rejected as error:
            self._fail(info, error)
            return
        now = self._clock()
        self._queue.park(entry, cycle.attempt, refused)
        if refused.preemptible:
            info.preempt_after = now + AGAIN_AFTER
        if info.nominated and cycle.attempt.preempt and not cycle.seats:
            self._let_go(info)
            self._gang_cache.touch(info)
        elif info.nominated:
            self._touch_at(info, info.preempt_after)
            if not cycle.seats:
                return
        elif refused.preemptible:  # no victims would do after all, so let it have an estimate
            self._queue.activate(entry)
        if refused.start is not None:
            self._queue.sweep_by(max(refused.start + 1, now + _RECHECK))
        elif refused.behind and not cycle.attempt.drain:
            self._queue.sweep_by(entry.candidate.since + self._parts.drain_after)
        report = Report.of(info.id, refused)
        report.nominated = {uid: seat.node for uid, seat in cycle.seats.items()}
        self._reporter.report(info, report)

    # Binding

    def _launch(self, entry: Entry, cycle: CycleState, placed: Placed) -> None:
        info = entry.candidate.info
        cycle.seats = {seat.uid: seat for seat in placed.seats}
        self._session.release(info.kept - cycle.seats.keys())
        info.busy, info.nominated, info.kept = True, False, frozenset()
        info.in_flight = cycle.seats
        self._queue.placed(entry)
        self._reporter.clear(info)
        for listener in self._parts.on_placed:
            listener(info, placed, not entry.candidate.need.counted)
        task = self._parts.spawn(self._fly(info, cycle))
        self._flights.add(task)
        task.add_done_callback(self._flights.discard)

    async def _fly(self, info: GangInfo, cycle: CycleState) -> None:
        profile = self._parts.profile_of(info)
        flight = BindingCycle(self._parts.binder, profile, cycle)
        await flight.prepare()
        await self._ahead_of_reports(flight.bind(), len(cycle.seats))
        info.busy, info.in_flight = False, ()
        self._release_gone(cycle)
        if info.forming is not None and not live_pods(self._gang_cache, info.pods.values()):
            info.forming = None
        info.kept = frozenset(flight.unbound)
        self._let_go(info)
        if flight.failure is not None:
            self._fail(info, flight.failure)
        elif not flight.unbound:
            info.failures = 0
            metrics.ATTEMPTS.labels(profile.name, "scheduled").inc()
            metrics.TIME_TO_SCHEDULE.observe(self._clock() - cycle.candidate.since)
            nodes = len({seat.node for seat in cycle.seats.values()})
            log.info("placed", gang=str(info.id), pods=len(cycle.seats), nodes=nodes)
        if info.forming or not info.pods or waiting_pods(self._gang_cache, info):
            self._gang_cache.touch(info)

    async def _ahead_of_reports(self, binds: Coroutine[Any, Any, None], pods: int) -> None:
        self._in_flight += pods
        self._parts.backlog.hold()
        try:
            await binds
        finally:
            self._parts.backlog.resume()
            self._in_flight -= pods
            if self._in_flight < _PODS_IN_FLIGHT <= self._in_flight + pods:
                self._wake.set()

    # News

    def _on_changes(self, changes: Changes) -> None:
        self._queue.hear(changes)
        for listener in self._parts.on_changes:
            listener(changes)
        for uid in changes.lost:
            if info := self._gang_cache.info_of(uid):
                self._gang_cache.touch(info)
                if info.interrupt is not None:
                    info.interrupt()
        if self._queue.next_sweep < math.inf:
            self._wake.set()

    def _on_pod(self, info: GangInfo, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod is None or (uid := pod.metadata.uid) not in self._session.held:
            return
        gone = new is None or new.finished
        if (gone or pod.metadata.deletion_timestamp) and info.interrupt is not None:
            info.interrupt()
        may_be_replaced = not pod.spec.node_name and (uid in info.in_flight or uid in info.kept)
        if gone and not may_be_replaced:
            self._session.release([uid])  # neither watch need ever have shown it bound

    def _release_gone(self, cycle: CycleState) -> None:
        """Pods that were bound, and ended before the flight did."""
        for uid in cycle.bound:
            pod = self._gang_cache.pod(uid)
            if pod is None or pod.finished:
                self._session.release([uid])
