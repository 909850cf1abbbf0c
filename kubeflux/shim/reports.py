"""Why and until when each gang waits. A report is published only as often as it takes to keep it true."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import structlog

from kubeflux.shim.cache import GangInfo
from kubeflux.shim.calibration import Calibration
from kubeflux.shim.cycle import CycleState
from kubeflux.shim.estimate import Estimate
from kubeflux.shim.privacy import STRANGER, without_strangers
from kuberuntime.objects.meta import format_time
from sidecar.api.ids import GangId
from sidecar.api.phrases import counted, listed
from sidecar.api.wire import Grounds, Start, Verdict, Victim

_GATHERING = 1.0  # a gang's pods are seldom made further apart, so few are told that they wait for the rest
_REWORDING = 10.0  # counts in a message change with every pod that ends
_REWRITES = 10  # pods a second whose far start is rewritten
_SAVED_UP = 600.0  # seconds of unused rewrites that may be spent at once
MAX_MESSAGE = 1000

log = structlog.get_logger()


@dataclass(slots=True)
class Report:
    reason: str
    cause: str
    message: str
    subject: str = ""
    """What goes before the message, where that does not name the gang."""
    start: float | None = None
    behind: list[GangId] = field(default_factory=list)
    reserved: bool = False
    nominated: Mapping[str, str] = field(default_factory=dict)
    """Each pod's node, by uid."""
    victims: Sequence[Victim] = field(default=(), compare=False)
    nodes: int = field(default=0, compare=False)
    """How many it will have at its start."""
    latest: float | None = None
    """Nine gangs in ten have started by this time."""
    grounds: Grounds = field(default_factory=Grounds)
    far: bool = field(default=False, compare=False)
    """Its start comes from the play of the queue, and not from a search."""

    @classmethod
    def of(cls, cycle: CycleState, far: bool = False) -> "Report":
        refused, nominated = cycle.refused, {uid: seat.node for uid, seat in cycle.seats.items()}
        unschedulable = (
            "QuotaExceeded" if refused.limited_by else "Unschedulable"
        )  # autoscalers heed the second
        return cls(
            "SchedulerError" if refused.verdict is Verdict.ERROR else unschedulable,
            refused.cause,
            refused.message,
            f"{cycle.attempt.gang} waits: ",
            refused.start,
            refused.behind,
            refused.reserved,
            nominated,
            cycle.victims,
            refused.nodes,
            grounds=refused.grounds,
            far=far,
        )

    @property
    def text(self) -> str:
        text = (self.subject + self.message)[:MAX_MESSAGE]
        if self.start is not None:
            text += f". Expected to start at {format_time(self.start)}"
            text += f", after {listed(self.behind)}" if self.behind else ""
            if self.latest is not None:
                grounds = word_grounds(self.grounds.basis, self.grounds.runs)
                text += f" (nine times in ten by {format_time(self.latest)}, {grounds})"
        elif self.behind:
            text += f". The start is unknown: no run time is stated for {listed(self.behind)}"
        return text + (", and room is reserved" if self.reserved else "")

    def for_insiders_of(self, namespace: str) -> "Report":
        """Without the names of other namespaces."""
        behind = dict.fromkeys(each if each.namespace == namespace else STRANGER for each in self.behind)
        victims = [each for each in self.victims if each.namespace == namespace]
        return replace(
            self, message=without_strangers(self.message, namespace), behind=[*behind], victims=victims
        )

    def gist(self) -> tuple[object, ...]:
        return (
            self.reason,
            self.cause,
            self.start,
            self.latest,
            self.reserved,
            self.nominated,
            self.start is None and self.behind[:1],
        )


def word_grounds(basis: str, runs: int) -> str:
    if basis == "learned":
        return f"going by run times learned from {counted(runs, 'run')}"
    return "going by stated run times" if basis == "stated" else "a guess, since run times are unknown"


@dataclass(slots=True)
class _Said:
    estimate: Estimate
    report: Report | None = None
    """What the pods should show."""
    at: float = 0.0
    later: Report | None = None
    timer: asyncio.TimerHandle | None = None
    played: bool = False
    """Its estimate is from a play of the queue."""


class Publisher(Protocol):
    def publish(self, info: GangInfo, report: Report | None, news: bool) -> None:
        """None withdraws the report. `news` says that the reason or the cause is new."""


class Reports:
    def __init__(self, publisher: Publisher, clock: Callable[[], float], private: bool = False) -> None:
        self._publisher, self._clock, self._private = publisher, clock, private
        self._said: dict[GangInfo, _Said] = {}
        self._calibration = Calibration()
        self._spent_until = -math.inf

    def report(self, info: GangInfo, report: Report) -> None:
        if info not in self._said:
            self._said[info] = _Said(Estimate(self._calibration))
        said, now = self._said[info], self._clock()
        old, said.later, estimate = said.report, report, said.estimate
        estimate.pods = len(info.pods)
        if not report.far:
            said.played = False
            estimate.revise(Start(report.start, report.grounds), report.reserved, False, now)
        report.start, report.latest, report.grounds = estimate.start, estimate.latest, estimate.grounds
        if report.reason == "WaitingForGang" and not (old and old.reason == report.reason):
            delay = _GATHERING
        elif report.far and not (said.played or (old and old.far)):
            delay = _GATHERING  # its start is about to be known, and one write will do for both
        else:
            delay = said.at + _REWORDING - now if old and old != report and old.gist() == report.gist() else 0
        if delay <= 0:
            self._publish(info, said)
        elif said.timer is None:
            said.timer = asyncio.get_running_loop().call_later(delay, self._publish, info, said)

    def approximate(self, info: GangInfo, start: Start) -> bool:
        """Gives a far gang its start. False if that must wait, since too many have been rewritten lately."""
        if (report := self.latest(info)) is None or not report.far:
            return True
        said, now = self._said[info], self._clock()
        if said.played and said.estimate.stands(start, False, True, now):
            return True
        if said.played and report.start is not None:
            if self._spent_until > now:
                return False
            self._spent_until = max(self._spent_until, now - _SAVED_UP) + len(info.pods) / _REWRITES
        said.played = True
        said.estimate.revise(start, False, True, now)
        self.report(info, replace(report))
        return True

    def latest(self, info: GangInfo) -> Report | None:
        said = self._said.get(info)
        return (said.later or said.report) if said else None

    def to_write(self, info: GangInfo) -> Report | None:
        """The latest, as the gang's namespace may read it."""
        report = self.latest(info)
        return report.for_insiders_of(info.id.namespace) if report and self._private else report

    def clear(self, info: GangInfo, started: bool = False) -> None:
        if said := self._said.pop(info, None):
            said.estimate.end(self._clock(), started)
            self._publisher.publish(info, None, False)
            if said.timer:
                said.timer.cancel()

    def _publish(self, info: GangInfo, said: _Said) -> None:
        if said.timer is not None:
            said.timer.cancel()
        report, said.later, said.timer = said.later, None, None
        if report is None:
            return
        old, said.report = said.report, report
        if old != report:
            said.at = self._clock()
        news = old is None or (old.reason, old.cause) != (report.reason, report.cause)
        if news:
            log.info("waiting", gang=str(info.id), cause=report.cause, why=report.text)
        if info.hold is None:
            self._publisher.publish(info, self.to_write(info), news)
        elif old != report:
            info.hold.on_answer(None)
