"""Writes a waiting gang's report to its pods: a condition, two annotations and an Event. The writes yield to binds."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.needs import waiting_pods
from kubeflux.shim.reports import Report
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.backlog import Backlog
from kuberuntime.events import EventRecorder
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import find_condition, format_time
from sidecar.api.annotations import ESTIMATED_START, LATEST_START


class PodReporter:
    def __init__(
        self,
        api: Api,
        backlog: Backlog,
        gangs: GangCache,
        recorders: Mapping[str, EventRecorder],
        clock: Callable[[], float],
    ) -> None:
        """Only pods whose scheduler name has a recorder are written to."""
        self._api, self._backlog, self._gangs = api, backlog, gangs
        self._recorders, self._clock = recorders, clock
        self._shown: dict[GangInfo, Report] = {}
        gangs.subscribe(self._on_pod)

    def publish(self, info: GangInfo, report: Report | None, news: bool) -> None:
        if report is None:
            self._shown.pop(info, None)
            return
        self._shown[info] = report
        for pod in waiting_pods(self._gangs, info):
            if self._patch_for(pod, report) is not None:
                self._backlog.submit(pod.uid, partial(self._write, pod.uid))
                if news or find_condition(pod.status.conditions, "PodScheduled") is None:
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
        if old and new and (report := self._shown.get(info)) and self._patch_for(new, report) is not None:
            self._backlog.submit(new.uid, partial(self._write, new.uid))

    async def _write(self, uid: str) -> None:
        info = self._gangs.info_of(uid)
        if info and (report := self._shown.get(info)) and (patch := self._patch_for(info.pods[uid], report)):
            key = info.pods[uid].metadata.key
            await self._api.patch(kinds.POD, key, patch, strategy="strategic", subresource="status")

    def _patch_for(self, pod: Pod, report: Report) -> dict[str, Any] | None:
        """None if the pod shows the report already, or is not ours to tell."""
        meta, spec = pod.metadata, pod.spec
        if self._gangs.node_of(pod) or spec.scheduling_gates or meta.deletion_timestamp or pod.finished:
            return None
        start, latest = (None if at is None else format_time(at) for at in (report.start, report.latest))
        if spec.scheduler_name not in self._recorders:
            return None
        wanted = ("False", report.reason, report.text, start, latest, report.nominated.get(meta.uid, ""))
        old = find_condition(pod.status.conditions, "PodScheduled")
        shown = (*map(meta.annotations.get, (ESTIMATED_START, LATEST_START)), pod.status.nominated_node_name)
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
            "metadata": {
                "resourceVersion": meta.resource_version,
                "annotations": {ESTIMATED_START: start, LATEST_START: latest},
            },
            "status": {"conditions": [condition], "nominatedNodeName": report.nominated.get(meta.uid)},
        }
