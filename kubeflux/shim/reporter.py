"""Tells waiting pods why and until when, in as few writes as will keep that true."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import structlog

from kubeflux.shim.cache import ESTIMATED_START, GangCache, GangInfo
from kubeflux.shim.needs import waiting_pods
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.backlog import Backlog
from kuberuntime.events import EventRecorder
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import find_condition, format_time
from sidecar.api.ids import GangId
from sidecar.api.phrases import listed
from sidecar.api.wire import Refused

_GATHERING = (
    1.0  # a gang's pods are seldom made further apart, so most are never told that they wait for the rest
)
_REWORDING = 10.0  # counts in a message change with every pod that ends
_JITTER = 2.0
_MAX_MESSAGE = 1000

log = structlog.get_logger()


@dataclass(slots=True)
class Report:
    reason: str
    cause: str
    message: str
    start: float | None = None
    behind: list[GangId] = field(default_factory=list)
    reserved: bool = False
    nominated: Mapping[str, str] = field(default_factory=dict)
    """Each pod's node, by uid."""

    @classmethod
    def of(cls, gang: GangId, refused: Refused) -> "Report":
        reason = "SchedulerError" if refused.verdict == "error" else "Unschedulable"
        message = f"{gang} waits: {refused.message}"
        return cls(reason, refused.cause, message, refused.start, refused.behind, refused.reserved)

    @property
    def text(self) -> str:
        text = self.message[:_MAX_MESSAGE]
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


class Reporter:
    def __init__(
        self,
        api: Api,
        backlog: Backlog,
        gang_cache: GangCache,
        recorders: Mapping[str, EventRecorder],
        clock: Callable[[], float],
    ) -> None:
        """Only pods whose scheduler name has a recorder are written to."""
        self._api, self._backlog, self._gang_cache, self._recorders, self._clock = (
            api,
            backlog,
            gang_cache,
            recorders,
            clock,
        )
        self._said: dict[GangInfo, _Said] = {}
        gang_cache.subscribe(self._on_pod)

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
        if (said := self._said.pop(info, None)) and said.timer:
            said.timer.cancel()

    def event(self, pod: Pod, reason: str, note: str, action: str, warning: bool = False) -> None:
        if recorder := self._recorders.get(pod.spec.scheduler_name):
            recorder.record(kinds.POD, pod.metadata, reason, note, action=action, warning=warning)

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
        for pod in waiting_pods(self._gang_cache, info):
            if self._patch_for(pod, report) is not None:
                self._backlog.submit(pod.metadata.uid, partial(self._write, pod.metadata.uid))
                condition = find_condition(pod.status.conditions, "PodScheduled")
                if news or condition is None:
                    self.event(pod, "FailedScheduling", report.text, "Scheduling", warning=True)

    def _on_pod(self, info: GangInfo, old: Pod | None, new: Pod | None) -> None:
        """A write that met a newer version of the pod is made again."""
        said = self._said.get(info)
        if said and said.report and old and new and self._patch_for(new, said.report) is not None:
            self._backlog.submit(new.metadata.uid, partial(self._write, new.metadata.uid))

    async def _write(self, uid: str) -> None:
        info = self._gang_cache.info_of(uid)
        said = self._said.get(info) if info else None
        if info and said and said.report and (patch := self._patch_for(info.pods[uid], said.report)):
            key = info.pods[uid].metadata.key
            await self._api.patch(kinds.POD, key, patch, strategy="strategic", subresource="status")

    def _patch_for(self, pod: Pod, report: Report) -> dict[str, Any] | None:
        """None if the pod shows the report already, or is not ours to tell."""
        meta, spec = pod.metadata, pod.spec
        if self._gang_cache.node_of(pod) or spec.scheduling_gates or meta.deletion_timestamp or pod.finished:
            return None
        start = None if report.start is None else format_time(report.start)
        if spec.scheduler_name not in self._recorders:
            return None
        wanted = ("False", report.reason, report.text, start, report.nominated.get(meta.uid, ""))
        old = find_condition(pod.status.conditions, "PodScheduled")
        shown = (meta.annotations.get(ESTIMATED_START), pod.status.nominated_node_name)
        if old is not None and (old.status, old.reason, old.message, *shown) == wanted:
            return None
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": report.reason,
            "message": report.text,
        }
        if old is None or old.status != "False":
            condition["lastTransitionTime"] = format_time(self._clock())
        return {
            # Without the version, a late write would mark a bound pod as unscheduled.
            "metadata": {"resourceVersion": meta.resource_version, "annotations": {ESTIMATED_START: start}},
            "status": {"conditions": [condition], "nominatedNodeName": report.nominated.get(meta.uid)},
        }
