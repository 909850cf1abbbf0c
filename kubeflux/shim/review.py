"""Looks at each gang that has changed: does it join the queue, wait for members, back off, or roll back?"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from kubeflux import metrics
from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.cycle import Rejected
from kubeflux.shim.deadlines import Deadlines
from kubeflux.shim.lifecycle import LONGEST_BACKOFF
from kubeflux.shim.needs import Candidate, assess
from kubeflux.shim.partial_bind import is_settled
from kubeflux.shim.profiles import Profiles
from kubeflux.shim.queue.gang_queue import GangQueue
from kubeflux.shim.reports import Report, Reports
from kubeflux.shim.session import Release


class PartialBinds(Protocol):
    def amend(self, candidate: Candidate) -> None:
        """Keep the gang's placements true, so that a successor can tell whether it is half bound."""

    def roll_back(self, info: GangInfo) -> None:
        """Begin to delete the bound members of a gang that is overdue."""

    def requeue(self, info: GangInfo, waited: float) -> None:
        """Begin to delete the survivors of a gang that has run below its minimum for too long."""


@dataclass(eq=False)
class Reviewer:
    _gangs: GangCache
    _queue: GangQueue
    _profiles: Profiles
    _reports: Reports
    _partial_binds: PartialBinds
    _deadlines: Deadlines
    _release: Release
    _clock: Callable[[], float]

    def review(self, info: GangInfo) -> None:
        self._queue.remove(info)
        if info.life.partial and not info.life.busy:
            self._review_partial(info, info.life.partial.deadline)
        if info.life.busy:
            return
        if info.life.awaiting:
            self._review_late(info)
        if not info.pods:
            self._satisfied(info)
            if info.life.remember_until > self._clock():
                self._gangs.touch_at(info, info.life.remember_until)
            else:
                self._gangs.forget(info)
        elif not self._profiles.passes_through(info):
            try:
                self._assess(info)
            except Rejected as error:
                self.fail(info, error)
            self._review_short(info, tried=info not in self._queue)

    def refused(self, info: GangInfo) -> None:
        self._review_short(info, tried=True)

    def fail(self, info: GangInfo, error: Rejected) -> None:
        """A plugin or a bind has failed, so the gang backs off."""
        self._queue.remove(info)
        self._release(info.life.failed(str(error), self._clock()))
        self._gangs.touch_at(info, info.life.retry_at)
        metrics.ATTEMPTS.labels(self._profiles.of(info).name, "error").inc()
        self._reports.report(info, Report(error.reason, error.cause, str(error), subject=f"{info.id}: "))

    def _assess(self, info: GangInfo) -> None:
        profile = self._profiles.of(info)
        found = assess(self._gangs, info, profile.held_back)
        if found is None:
            self._satisfied(info)
        elif isinstance(found, Candidate):
            info.may_be_short |= bool(found.survivors)  # late members may find no room, though none was lost
            if info.life.ready(self._clock()):
                self._queue.add(found)
            else:
                self._gangs.touch_at(info, info.life.retry_at)
            self._partial_binds.amend(found)
        else:
            self._release(info.life.incomplete())
            self._reports.report(info, Report(found.reason, "gang", found.message))
            if profile.polls:
                self._gangs.touch_at(info, self._clock() + LONGEST_BACKOFF)

    def _review_partial(self, info: GangInfo, deadline: float) -> None:
        if is_settled(self._gangs, info):
            self._release(info.life.completed_by_others())
        elif self._clock() < deadline:
            self._gangs.touch_at(info, deadline)
        else:
            self._partial_binds.roll_back(info)

    def _review_late(self, info: GangInfo) -> None:
        until = self._deadlines.keeps_room_until(info, self._clock())
        if until is None or until <= self._clock():
            self._release(info.life.awaits_nobody())
        else:
            self._gangs.touch_at(info, until)

    def _review_short(self, info: GangInfo, tried: bool) -> None:
        """A gang is requeued only once it has `tried` to mend itself where it is."""
        life, now = info.life, self._clock()
        if not info.may_be_short or life.partial or life.busy:
            return
        if (patience := self._deadlines.may_run_short_for(info)) is None:
            life.found_whole()
        elif now < (due := life.found_short(now) + patience):
            self._gangs.touch_at(info, due)
        elif tried and not life.nominated:
            self._queue.remove(info)
            self._partial_binds.requeue(info, patience)
        info.may_be_short = patience is not None

    def _satisfied(self, info: GangInfo) -> None:
        self._release(info.life.satisfied())
        self._reports.clear(info)
