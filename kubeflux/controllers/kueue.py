"""The AdmissionCheck `kubeflux.io/fit`: Ready only while room is held for all of a Workload's pod sets."""

import copy
from collections.abc import Iterator
from typing import Any

import msgspec

from kubeflux.shim.gangs.readers import HOLD
from kubeflux.shim.holds import HoldController, Holds, PodSet
from kubeflux.shim.parts import Parts
from kuberuntime.controller import Controller
from kuberuntime.kinds import Json, Kind, metadata_of, register
from kuberuntime.objects.core import PodTemplate
from kuberuntime.objects.meta import format_time, parse_time
from sidecar.annotations import parse_duration
from sidecar.wire import Placed, Refused

CONTROLLER = "kubeflux.io/fit"
_API = "kueue.x-k8s.io/v1beta2"
WORKLOAD: Kind[Json] = register(_API, "Workload", "workloads", dict)
ADMISSION_CHECK: Kind[Json] = register(_API, "AdmissionCheck", "admissionchecks", dict, namespaced=False)
RESOURCE_FLAVOR: Kind[Json] = register(_API, "ResourceFlavor", "resourceflavors", dict, namespaced=False)

_MANAGER = "kubeflux-fit"
_REQUEUE_SECONDS = 60


class KueueFit:
    def __init__(self, parts: Parts, holds: Holds) -> None:
        self._parts, self._holds, self._api = parts, holds, parts.api
        self._duration = parse_duration(parts.config.kueue.hold)
        self._workloads, self._checks = parts.cache.store(WORKLOAD), parts.cache.store(ADMISSION_CHECK)
        self._flavors = parts.cache.store(RESOURCE_FLAVOR)
        self._held: dict[str, str] = {}  # each Workload's uid, by key
        self._used: set[str] = set()
        self._lost: dict[str, str] = {}  # why a promised hold could not be taken again
        self.workloads = HoldController("Workload", parts, self._restore, self._reconcile)
        self.checks = Controller("AdmissionCheck", self._activate)
        self._workloads.subscribe(self._on_workload)
        self._checks.subscribe(self._on_check)

    async def _restore(self) -> set[str]:
        for key, workload in list(self._workloads.items()):
            entry, meta = self._entry(workload), metadata_of(workload)
            if (
                entry
                and entry["state"] == "Ready"
                and not self._is_used(key, workload)
                and not self._lapsed(entry)
            ):
                try:
                    outcome = await self._take(workload)
                    self._held[key] = meta.uid
                    if isinstance(outcome, Refused):
                        self._lost[key] = outcome.message
                except ValueError as error:
                    self._lost[key] = str(error)
        return {*self._workloads.keys(), *self._held}

    def _on_workload(self, old: Json | None, new: Json | None) -> None:
        self.workloads.enqueue(metadata_of(new or old).key)

    def _on_check(self, old: Json | None, new: Json | None) -> None:
        if new and new["spec"].get("controllerName") == CONTROLLER:
            self.checks.enqueue(new["metadata"]["name"])
            for key in self._workloads.keys() if old is None else ():
                self.workloads.enqueue(key)

    async def _activate(self, name: str) -> None:
        check = self._checks.get(name)
        if check and not _is(check, "Active"):
            active = {
                "type": "Active",
                "status": "True",
                "reason": "Active",
                "message": "kubeflux is running",
            }
            active["lastTransitionTime"] = format_time(self._parts.clock())
            body = {"metadata": {"name": name}, "status": {"conditions": [active]}}
            await self._api.apply(ADMISSION_CHECK, body, manager=_MANAGER, force=True, subresource="status")

    async def _reconcile(self, key: str) -> float | None:
        workload = self._workloads.get(key)
        entry = self._entry(workload) if workload else None
        self.workloads.waiting.pop(key, None)
        if workload is None or entry is None or self._held.get(key) not in (None, metadata_of(workload).uid):
            self._release(key)
        if workload is None or entry is None:
            return None
        if entry["state"] == "Ready":
            return await self._watch_over(key, workload, entry)
        return await self._decide(key, workload, entry)

    async def _decide(self, key: str, workload: Json, entry: Json) -> float | None:
        self._used.discard(key)
        self.workloads.waiting[key] = None
        try:
            outcome = await self._take(workload)
        except ValueError as error:
            await self._write(workload, entry, "Rejected", f"kubeflux can never place it: {error}")
            return None
        uid = metadata_of(workload).uid
        if isinstance(outcome, Placed):
            self._held[key] = uid
            self.workloads.waiting.pop(key, None)
            updates = [{"name": each["name"], "labels": {HOLD: uid}} for each in workload["spec"]["podSets"]]
            await self._write(
                workload, entry, "Ready", f"room is held for {len(outcome.seats)} pods", podSetUpdates=updates
            )
        elif self._lapsed(entry):
            await self._write(workload, entry, "Retry", outcome.message, requeueAfterSeconds=_REQUEUE_SECONDS)
        else:
            await self._write(workload, entry, "Pending", outcome.message)
            return self._time_left(entry)
        return None

    async def _watch_over(self, key: str, workload: Json, entry: Json) -> float | None:
        if self._is_used(key, workload):
            return None
        if key not in self._lost and not self._lapsed(entry):
            return min(self._time_left(entry), 5)
        why = self._lost.get(key, "no pod was bound in time")
        await self._write(workload, entry, "Retry", f"the hold was lost: {why}", requeueAfterSeconds=1)
        return None

    def _entry(self, workload: Json) -> Json | None:
        """Ours, if the Workload has quota and the entry is Pending or Ready."""
        over = (
            _is(workload, "Evicted")
            or _is(workload, "Finished")
            or workload["metadata"].get("deletionTimestamp")
        )
        if over or not _is(workload, "QuotaReserved") or workload["spec"].get("active") is False:
            return None
        for entry in workload["status"].get("admissionChecks", ()):
            check = self._checks.get(entry["name"])
            if (
                check
                and check["spec"].get("controllerName") == CONTROLLER
                and entry["state"] in ("Pending", "Ready")
            ):
                return dict(entry)
        return None

    def _is_used(self, key: str, workload: Json) -> bool:
        meta = metadata_of(workload)
        if self._holds.is_used(meta.namespace, meta.uid):
            self._used.add(key)
        return key in self._used

    def _time_left(self, entry: Json) -> float:
        return parse_time(entry["lastTransitionTime"]) + self._duration - self._parts.clock()

    def _lapsed(self, entry: Json) -> bool:
        return self._time_left(entry) <= 0

    def _release(self, key: str) -> None:
        self._used.discard(key)
        self._lost.pop(key, None)
        if uid := self._held.pop(key, None):
            self._holds.release(key.partition("/")[0], uid)

    async def _take(self, workload: Json) -> Placed | Refused:
        meta = metadata_of(workload)
        flavors = {name: flavor.get("spec", {}) for name, flavor in self._flavors.items()}
        sets = list(pod_sets(workload, flavors))
        return await self._holds.take(
            meta.namespace, meta.uid, f"Workload {meta.key}", sets, meta.annotations, self._duration + 1
        )

    async def _write(self, workload: Json, old: Json, state: str, message: str, **more: Any) -> None:
        """Only our entry, and only if the Workload is as we saw it, so that a stale Ready cannot follow a reset."""
        if (old["state"], old.get("message")) == (state, message):
            return
        since = old["lastTransitionTime"] if state == old["state"] else format_time(self._parts.clock())
        entry = {"name": old["name"], "state": state, "message": message, "lastTransitionTime": since, **more}
        meta = {field: workload["metadata"][field] for field in ("name", "namespace", "resourceVersion")}
        body = {"metadata": meta, "status": {"admissionChecks": [entry]}}
        await self._api.apply(WORKLOAD, body, manager=_MANAGER, force=True, subresource="status")


def pod_sets(workload: Json, flavors: dict[str, Json]) -> Iterator[PodSet]:
    """The pods as they will be once Kueue has added what it assigned."""
    status = workload["status"]
    assignments = {each["name"]: each for each in status.get("admission", {}).get("podSetAssignments", ())}
    updates = [
        update for check in status.get("admissionChecks", ()) for update in check.get("podSetUpdates", ())
    ]
    for pod_set in workload["spec"]["podSets"]:
        name, template = pod_set["name"], copy.deepcopy(pod_set["template"])
        assigned, spec, meta = (
            assignments.get(name, {}),
            template.setdefault("spec", {}),
            template.setdefault("metadata", {}),
        )
        extras = [flavors.get(each, {}) for each in set(assigned.get("flavors", {}).values())]
        for extra in (*extras, *(update for update in updates if update["name"] == name)):
            spec["nodeSelector"] = (
                spec.get("nodeSelector", {}) | extra.get("nodeLabels", {}) | extra.get("nodeSelector", {})
            )
            spec["tolerations"] = [*spec.get("tolerations", ()), *extra.get("tolerations", ())]
            meta["labels"] = meta.get("labels", {}) | extra.get("labels", {})
        meta["labels"] = meta.get("labels", {}) | {"kueue.x-k8s.io/podset": name}
        count = assigned.get("count", pod_set.get("count", 1))
        for domain, pods in _domains(assigned.get("topologyAssignment")) or [({}, count)]:
            placed = template | {"spec": spec | {"nodeSelector": spec.get("nodeSelector", {}) | domain}}
            yield PodSet(msgspec.convert(placed, PodTemplate), pods)


def _domains(assignment: Json | None) -> list[tuple[dict[str, str], int]]:
    """The node labels of each domain that Kueue chose, and how many pods go there."""
    domains = []
    for piece in assignment["slices"] if assignment else ():
        assert assignment is not None
        counts = piece["podCounts"]
        for index in range(piece["domainCount"]):
            labels = {
                key: _value(each, index)
                for key, each in zip(assignment["levels"], piece["valuesPerLevel"], strict=True)
            }
            domains.append(
                (labels, counts["universal"] if "universal" in counts else counts["individual"][index])
            )
    return domains


def _value(level: Json, index: int) -> str:
    if "universal" in level:
        return str(level["universal"])
    each = level["individual"]
    return f"{each.get('prefix', '')}{each['roots'][index]}{each.get('suffix', '')}"


def _is(obj: Json, condition: str) -> bool:
    return any(
        each["type"] == condition and each["status"] == "True"
        for each in obj.get("status", {}).get("conditions", ())
    )
