"""The AdmissionCheck `kubeflux.io/fit`: Ready only while room is held for all of a Workload's pod sets."""

import math
from dataclasses import dataclass
from typing import Any

from kubeflux.controllers.holds import HoldController, Holds
from kubeflux.controllers.workload import awaits_topology, has_quota, is_true, pod_sets, true_since
from kubeflux.shim.build import Parts
from kubeflux.shim.cache import GangInfo
from kubeflux.workloads.readers import HOLD
from kuberuntime.controller import Controller
from kuberuntime.kinds import Json, Kind, metadata_of, register
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import format_time, parse_time
from sidecar.api.annotations import parse_duration
from sidecar.api.ids import GangId
from sidecar.api.phrases import counted
from sidecar.api.wire import Placed, Refused

CONTROLLER = "kubeflux.io/fit"
_API = "kueue.x-k8s.io/v1beta2"
WORKLOAD: Kind[Json] = register(_API, "Workload", "workloads", dict)
ADMISSION_CHECK: Kind[Json] = register(_API, "AdmissionCheck", "admissionchecks", dict, namespaced=False)
RESOURCE_FLAVOR: Kind[Json] = register(_API, "ResourceFlavor", "resourceflavors", dict, namespaced=False)

_MANAGER = "kubeflux-fit"
_REQUEUE_SECONDS = (
    1  # Kueue 0.19 evicts only when this has passed, and the Workload keeps its quota meanwhile
)


@dataclass(slots=True)
class _Promise:
    """What we know of a Workload that was told Ready."""

    uid: str
    inherited: bool = False
    """It was admitted before we started, so it may have run already, and be between pods."""
    started: bool = False
    """We have seen a pod of it bound."""
    lost: str = ""
    """Why the hold could not be taken again in a new session."""


class KueueFit:
    def __init__(self, parts: Parts, holds: Holds) -> None:
        self._parts, self._holds, self._api = parts, holds, parts.api
        self._duration = parse_duration(parts.config.kueue.hold)
        self._workloads, self._checks = parts.cache.store(WORKLOAD), parts.cache.store(ADMISSION_CHECK)
        self._flavors = parts.cache.store(RESOURCE_FLAVOR)
        self._promises: dict[str, _Promise] = {}  # by the Workload's key
        self.workloads = HoldController("Workload", parts, self._restore, self._reconcile)
        self.checks = Controller("AdmissionCheck", self._activate)
        self._workloads.index("uid", lambda workload: (workload["metadata"]["uid"],))
        self._workloads.subscribe(self._on_workload)
        self._checks.subscribe(self._on_check)
        parts.gang_cache.subscribe(self._on_pod)

    async def _restore(self) -> set[str]:
        for workload in list(self._workloads.values()):
            if not self._is_ready(workload):
                continue
            promise = self._promise(workload)
            if not self._has_started(workload) and self._time_left(workload) > 0:
                try:
                    outcome = await self._take(workload)
                    promise.lost = outcome.message if isinstance(outcome, Refused) else ""
                except ValueError as error:
                    promise.lost = str(error)
        return {*self._workloads.keys(), *self._promises}

    def _on_pod(self, _: GangInfo, old: Pod | None, new: Pod | None) -> None:
        """A pod may be bound, end and be deleted between two looks at its Workload."""
        if new and HOLD in new.metadata.labels and new.spec.node_name and not (old and old.spec.node_name):
            for workload in self._workloads.lookup("uid", new.metadata.labels[HOLD]):
                if promise := self._promises.get(metadata_of(workload).key):
                    promise.started = True

    def _on_workload(self, old: Json | None, new: Json | None) -> None:
        self.workloads.enqueue(metadata_of(new or old).key)

    def _on_check(self, old: Json | None, new: Json | None) -> None:
        if new and _names_us(new):
            self.checks.enqueue(new["metadata"]["name"])
            for key in self._workloads.keys() if old is None else ():
                self.workloads.enqueue(key)

    async def _activate(self, name: str) -> None:
        check = self._checks.get(name)
        if check and not is_true(check, "Active"):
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
        workload, promise = self._workloads.get(key), self._promises.get(key)
        self.workloads.waiting.pop(key, None)
        if promise and not (
            workload and self._entries(workload) and promise.uid == metadata_of(workload).uid
        ):
            self._release(key)
        if workload is None or not self._entries(workload):
            return None
        if self._is_ready(workload) and (
            is_true(workload, "Admitted") or self._has_started(workload) or self._time_left(workload) <= 0
        ):
            return await self._watch_over(workload)
        return await self._decide(key, workload)

    async def _decide(self, key: str, workload: Json) -> float | None:
        """Until admission no pod can use the hold, so it is renewed, and follows what other checks add."""
        self.workloads.waiting[key] = None
        try:
            outcome = await self._take(workload)
        except ValueError as error:
            await self._write(workload, "Rejected", f"kubeflux can never place it: {error}")
            return None
        left = self._time_left(workload)
        if isinstance(outcome, Placed):
            promise = self._promises[key] = _Promise(metadata_of(workload).uid)
            self.workloads.waiting.pop(key, None)
            label = {HOLD: promise.uid}
            updates = [{"name": each["name"], "labels": label} for each in workload["spec"]["podSets"]]
            message = f"room is held for {counted(len(outcome.seats), 'pod')}"
            await self._write(workload, "Ready", message, podSetUpdates=updates)
        elif left <= 0:
            await self._write(workload, "Retry", outcome.message, requeueAfterSeconds=_REQUEUE_SECONDS)
        else:
            await self._write(workload, "Pending", outcome.message)
        return min(left, self._duration / 2) if left > 0 else None

    async def _watch_over(self, workload: Json) -> float | None:
        promise, left = self._promise(workload), self._time_left(workload)
        never_ran = not (self._has_started(workload) or promise.inherited)
        if never_ran and (promise.lost or left <= 0):
            why = promise.lost or "no pod was bound in time"
            await self._write(
                workload, "Retry", f"the hold was lost: {why}", requeueAfterSeconds=_REQUEUE_SECONDS
            )
        elif left <= 0:  # what its pods have left of the hold
            self._holds.release(metadata_of(workload).namespace, promise.uid)
        return min(left, self._duration) if left > 0 else None

    def _promise(self, workload: Json) -> _Promise:
        meta = metadata_of(workload)
        return self._promises.setdefault(meta.key, _Promise(meta.uid, is_true(workload, "Admitted")))

    def _entries(self, workload: Json) -> list[Json]:
        """Ours, while the Workload has quota and we have not given it up."""
        entries = workload["status"].get("admissionChecks", ()) if has_quota(workload) else ()
        ours = [each for each in entries if self._is_ours(each)]
        return ours if all(each["state"] in ("Pending", "Ready") for each in ours) else []

    def _is_ours(self, entry: Json) -> bool:
        return _names_us(self._checks.get(entry["name"]) or {})

    def _is_ready(self, workload: Json) -> bool:
        return {each["state"] for each in self._entries(workload)} == {"Ready"}

    def _has_started(self, workload: Json) -> bool:
        promise = self._promise(workload)
        promise.started |= self._holds.is_used(metadata_of(workload).namespace, promise.uid)
        return promise.started

    def _time_left(self, workload: Json) -> float:
        """Time runs from the last step towards admission, and only while we or the pods are all that is missing.

        A Retry would reset the other checks, and one of those may be bringing the very nodes that we lack.
        """
        entries = workload["status"]["admissionChecks"]
        if not is_true(workload, "Admitted") and (
            any(each["state"] != "Ready" and not self._is_ours(each) for each in entries)
            or (self._is_ready(workload) and awaits_topology(workload))
        ):
            return math.inf
        steps = [parse_time(each["lastTransitionTime"]) for each in entries]
        steps += [true_since(workload, condition) or 0 for condition in ("QuotaReserved", "Admitted")]
        return max(steps) + self._duration - self._parts.clock()

    def _release(self, key: str) -> None:
        self._holds.release(key.partition("/")[0], self._promises.pop(key).uid)

    async def _take(self, workload: Json) -> Placed | Refused:
        meta = metadata_of(workload)
        flavors = {name: flavor.get("spec", {}) for name, flavor in self._flavors.items()}
        owner = self._parts.gang_cache.readers.owners.of(Pod(meta))  # its pods will have the same
        sets = list(pod_sets(workload, flavors, owner))
        # The last renewal comes before admission, and the hold must last for the whole duration after that.
        ttl = 2 * self._duration + 1
        return await self._holds.take(
            meta.namespace, meta.uid, GangId("Workload", meta.namespace, meta.name), sets, ttl
        )

    async def _write(self, workload: Json, state: str, message: str, **more: Any) -> None:
        """Only our entries, and only if the Workload is as we saw it, so that a stale Ready cannot follow a reset."""
        ours, now = self._entries(workload), format_time(self._parts.clock())
        if all((old["state"], old.get("message")) == (state, message) for old in ours):
            return
        entries = [
            {
                "name": old["name"],
                "state": state,
                "message": message,
                "lastTransitionTime": old["lastTransitionTime"] if state == old["state"] else now,
                **more,
            }
            for old in ours
        ]
        meta = {field: workload["metadata"][field] for field in ("name", "namespace", "resourceVersion")}
        body = {"metadata": meta, "status": {"admissionChecks": entries}}
        await self._api.apply(WORKLOAD, body, manager=_MANAGER, force=True, subresource="status")


def _names_us(check: Json) -> bool:
    return bool(check.get("spec", {}).get("controllerName") == CONTROLLER)
