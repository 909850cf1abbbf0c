"""Writes a waiting gang's report to its pods: a condition, annotations and an Event. The writes yield to binds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.finding import owners_of
from kubeflux.shim.needs import waiting_pods
from kubeflux.shim.notices import VERSION, Notice, Turn, Why
from kubeflux.shim.owner_events import OwnerEvents
from kubeflux.shim.positions import Positions
from kubeflux.shim.reports import MAX_MESSAGE, Report
from kubeflux.shim.status import likely_team
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.backlog import Backlog
from kuberuntime.events import EventRecorder
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import find_condition, format_time
from sidecar.api.annotations import ESTIMATED_START, LATEST_START, WAITING

_MOST_NAMED = 16  # gangs or victims in one annotation


@dataclass(frozen=True, slots=True)
class _Shown:
    report: Report
    lead: str
    """The uid of the pod whose notice says why, and the position."""


class PodReporter:
    def __init__(
        self,
        api: Api,
        backlog: Backlog,
        gangs: GangCache,
        recorders: Mapping[str, EventRecorder],
        positions: Positions,
        owner_events: OwnerEvents,
        clock: Callable[[], float],
    ) -> None:
        """Only pods whose scheduler name has a recorder are written to."""
        self._api, self._backlog, self._gangs = api, backlog, gangs
        self._recorders, self._positions, self._clock = recorders, positions, clock
        self._owner_events = owner_events
        self._shown: dict[GangInfo, _Shown] = {}
        gangs.subscribe(self._on_pod)
        positions.on_move = self._on_move

    def publish(self, info: GangInfo, report: Report | None, news: bool) -> None:
        self._positions.outdated()
        pods = list(filter(self._is_ours_to_tell, waiting_pods(self._gangs, info))) if report else []
        lead = min(pods, key=lambda pod: pod.metadata.name, default=None)
        if report and lead:
            self._owner_events.waits(info, lead, report)
        else:
            self._owner_events.waits_no_more(info)
        if report is None:
            self._shown.pop(info, None)
            return
        self._shown[info] = _Shown(report, lead.uid if lead else "")
        for pod in pods:
            if self._update(info, pod) and (
                news or find_condition(pod.status.conditions, "PodScheduled") is None
            ):
                self._recorders[pod.spec.scheduler_name].record(
                    kinds.POD,
                    pod.metadata,
                    "FailedScheduling",
                    report.text,
                    action="Scheduling",
                    warning=True,
                )

    def _on_pod(self, info: GangInfo, old: Pod | None, new: Pod | None) -> None:
        """A write that met a newer version of the pod is made again."""
        if self._shown:
            self._positions.outdated()  # the order between teams goes by what they use
        if old and new and info in self._shown:
            self._update(info, new)

    def _on_move(self, info: GangInfo) -> None:
        if (shown := self._shown.get(info)) and (lead := info.pods.get(shown.lead)):
            self._update(info, lead)

    def _update(self, info: GangInfo, pod: Pod) -> bool:
        if outdated := self._patch_for(info, pod) is not None:
            self._backlog.submit(pod.uid, partial(self._write, pod.uid))
        return outdated

    async def _write(self, uid: str) -> None:
        info = self._gangs.info_of(uid)
        if info in self._shown and (patch := self._patch_for(info, info.pods[uid])):
            key = info.pods[uid].metadata.key
            await self._api.patch(kinds.POD, key, patch, strategy="strategic", subresource="status")

    def _is_ours_to_tell(self, pod: Pod) -> bool:
        gone = self._gangs.node_of(pod) or pod.metadata.deletion_timestamp or pod.finished
        return pod.spec.scheduler_name in self._recorders and not (gone or pod.spec.scheduling_gates)

    def _notice(self, info: GangInfo, pod: Pod) -> Notice:
        shown = self._shown[info]
        notice = Notice(VERSION, (info.id.kind, info.id.name))
        if pod.uid == shown.lead:
            notice.owners, notice.why = owners_of(pod, self._gangs.readers.owners), _why(shown.report)
            notice.turn = self._positions.told.get(info) or Turn(team=likely_team(self._gangs, info))
        return notice

    def _patch_for(self, info: GangInfo, pod: Pod) -> dict[str, Any] | None:
        """None if the pod shows the report already, or is not ours to tell."""
        if not self._is_ours_to_tell(pod):
            return None
        meta, report = pod.metadata, self._shown[info].report
        start, latest = (None if at is None else format_time(at) for at in (report.start, report.latest))
        annotations = {ESTIMATED_START: start, LATEST_START: latest, WAITING: str(self._notice(info, pod))}
        wanted = (
            "False",
            report.reason,
            report.text,
            *annotations.values(),
            report.nominated.get(meta.uid, ""),
        )
        old = find_condition(pod.status.conditions, "PodScheduled")
        shown = (*map(meta.annotations.get, annotations), pod.status.nominated_node_name)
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
            "metadata": {"resourceVersion": meta.resource_version, "annotations": annotations},
            "status": {"conditions": [condition], "nominatedNodeName": report.nominated.get(meta.uid)},
        }


def _why(report: Report) -> Why:
    why = Why(report.cause, report.message[:MAX_MESSAGE], report.reserved, nodes=report.nodes)
    why.behind = list(map(str, report.behind[:_MOST_NAMED]))
    why.victims = [f"{each.namespace}/{each.name}" for each in report.victims[:_MOST_NAMED]]
    if report.start is not None:
        why.basis, why.runs, why.approximate = report.grounds.basis, report.grounds.runs, report.far
    return why
