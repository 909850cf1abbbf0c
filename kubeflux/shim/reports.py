"""Why and until when each gang waits. A report is published only as often as it takes to keep it true."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import structlog

from kubeflux.shim.cache import GangInfo
from kubeflux.shim.cycle import CycleState
from kuberuntime.objects.meta import format_time
from sidecar.api.ids import GangId
from sidecar.api.phrases import listed
from sidecar.api.wire import Verdict, Victim

_GATHERING = 1.0  # a gang's pods are seldom made further apart, so few are told that they wait for the rest
_REWORDING = 10.0  # counts in a message change with every pod that ends
_JITTER = 2.0
_MAX_MESSAGE = 1000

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

    @classmethod
    def of(cls, cycle: CycleState) -> "Report":
        refused, nominated = cycle.refused, {uid: seat.node for uid, seat in cycle.seats.items()}
        return cls(
            "SchedulerError" if refused.verdict is Verdict.ERROR else "Unschedulable",
            refused.cause,
            refused.message,
            f"{cycle.attempt.gang} waits: ",
            refused.start,
            refused.behind,
            refused.reserved,
            nominated,
            cycle.victims,
            refused.nodes,
        )

    @property
    def text(self) -> str:
        text = (self.subject + self.message)[:_MAX_MESSAGE]
        if self.start is not None:
            text += f". Expected to start at {format_time(self.start)}"
            text += f", after {listed(self.behind)}" if self.behind else ""
        elif self.behind:
            text += f". The start is unknown: no run time is stated for {listed(self.behind)}"
        return text + (", and room is reserved" if self.reserved else "")

    def gist(self) -> tuple[object, ...]:
        return (
            self.reason,
            self.cause,
            self.start,
            self.reserved,
            self.nominated,
            self.start is None and self.behind[:1],
        )


@dataclass(slots=True)
class _Said:
    report: Report | None = None
    """What the pods should show."""
    at: float = 0.0
    later: Report | None = None
    timer: asyncio.TimerHandle | None = None
    due_since: float | None = None

    def steadied(self, start: float | None, now: float) -> float | None:
        """The start to show: the old one, unless it has moved materially."""
        shown = self.report and self.report.start
        if start is None or start > now + _JITTER:
            self.due_since = None
        else:  # it waits for an overdue pod; the longer that lasts, the further off we put the start
            self.due_since = self.due_since or now
            start = now + (now - self.due_since) / 5
            if shown and now < shown <= start:
                return shown
        return shown if shown and start and abs(start - shown) <= max(_JITTER, (shown - now) / 20) else start


class Publisher(Protocol):
    def publish(self, info: GangInfo, report: Report | None, news: bool) -> None:
        """None withdraws the report. `news` says that the reason or the cause is new."""


class Reports:
    def __init__(self, publisher: Publisher, clock: Callable[[], float]) -> None:
        self._publisher, self._clock = publisher, clock
        self._said: dict[GangInfo, _Said] = {}

    def report(self, info: GangInfo, report: Report) -> None:
        said, now = self._said.setdefault(info, _Said()), self._clock()
        old, said.later = said.report, report
        report.start = said.steadied(report.start, now)
        if report.reason == "WaitingForGang" and not (old and old.reason == report.reason):
            delay = _GATHERING
        else:
            delay = said.at + _REWORDING - now if old and old != report and old.gist() == report.gist() else 0
        if delay <= 0:
            self._publish(info, said)
        elif said.timer is None:
            said.timer = asyncio.get_running_loop().call_later(delay, self._publish, info, said)

    def latest(self, info: GangInfo) -> Report | None:
        said = self._said.get(info)
        return (said.later or said.report) if said else None

    def clear(self, info: GangInfo) -> None:
        if said := self._said.pop(info, None):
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
            self._publisher.publish(info, report, news)
        elif old != report:
            info.hold.on_answer(None)
