"""The AdmissionCheck `kubeflux.io/fit`: Ready only while room is held for all of a Workload's pod sets."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from kubeflux.config import Kueue
from kubeflux.controllers.holds import HoldController
from kubeflux.controllers.workload import awaits_topology, has_quota, is_true, pod_sets, true_since
from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.holds import Holds, Wanted
from kubeflux.shim.session import Session
from kuberuntime.api import Api
from kuberuntime.cache import Cache
from kuberuntime.controller import Controller
from kuberuntime.kinds import Json, Kind, metadata_of, register
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import format_time, parse_time
from sidecar.api.annotations import FIT_CHECK, HOLD, parse_duration
from sidecar.api.ids import GangId
from sidecar.api.phrases import counted
from sidecar.api.wire import Placed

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
    def __init__(
        self,
        config: Kueue,
        api: Api,
        cache: Cache,
        gangs: GangCache,
        holds: Holds,
        session: Session,
        clock: Callable[[], float],
    ) -> None:
        self._api, self._holds, self._owners, self._clock = api, holds, gangs.readers.owners, clock
        self._duration = parse_duration(config.hold)
        self._workloads, self._checks = cache.store(WORKLOAD), cache.store(ADMISSION_CHECK)
        self._flavors = cache.store(RESOURCE_FLAVOR)
        self._promises: dict[GangId, _Promise] = {}
        self.workloads = HoldController("Workload", session, self._restore, self._reconcile)
        self.checks = Controller("AdmissionCheck", self._activate)
        self._workloads.index("uid", lambda workload: (workload["metadata"]["uid"],))
        self._workloads.subscribe(self._on_workload)
        self._checks.subscribe(self._on_check)
        gangs.subscribe(self._on_pod)

    async def _restore(self) -> set[GangId]:
        """Those that still wait join the queue now too, so that no later pod takes their turn."""
        for workload in [each for each in self._workloads.values() if self._entries(each)]:
            if not self._is_ready(workload):
                with suppress(ValueError):  # it is rejected when it is reconciled
                    await self._take(workload)
            elif not self._has_started(workload) and self._time_left(workload) > 0:
                try:
                    answer = await self._take(workload, promised=True)
                except ValueError as error:
                    answer = str(error)
                self._promise(workload).lost = answer if isinstance(answer, str) else ""
                if isinstance(answer, str) and is_true(workload, "Admitted"):
                    self._holds.release(_gang_of(workload))  # its own pods stand in the queue for it
        held = {gang for gang in self._holds.gangs() if gang.kind == WORKLOAD.kind}
        return {*map(_gang_of, self._workloads.values()), *self._promises, *held}

    def _on_pod(self, _: GangInfo, old: Pod | None, new: Pod | None) -> None:
        """A pod may be bound, end and be deleted between two looks at its Workload."""
        if new and HOLD in new.metadata.labels and new.spec.node_name and not (old and old.spec.node_name):
            for workload in self._workloads.lookup("uid", new.metadata.labels[HOLD]):
                if promise := self._promises.get(_gang_of(workload)):
                    promise.started = True

    def _on_workload(self, old: Json | None, new: Json | None) -> None:
        self.workloads.enqueue(_gang_of(new or old))

    def _on_check(self, old: Json | None, new: Json | None) -> None:
        if new and _names_us(new):
            self.checks.enqueue(new["metadata"]["name"])
            for workload in self._workloads.values() if old is None else ():
                self.workloads.enqueue(_gang_of(workload))

    async def _activate(self, name: str) -> None:
        check = self._checks.get(name)
        if check and not is_true(check, "Active"):
            active = {
                "type": "Active",
                "status": "True",
                "reason": "Active",
                "message": "kubeflux is running",
            }
            active["lastTransitionTime"] = format_time(self._clock())
            body = {"metadata": {"name": name}, "status": {"conditions": [active]}}
            await self._api.apply(ADMISSION_CHECK, body, manager=_MANAGER, force=True, subresource="status")

    async def _reconcile(self, gang: GangId) -> float | None:
        workload, promise = self._workloads.get(gang.key), self._promises.get(gang)
        if workload is None or not self._entries(workload):
            self._release(gang)
            return None
        if promise and promise.uid != metadata_of(workload).uid:
            self._release(gang)
        meta = metadata_of(workload)
        # The watch of pods may be ahead, and their match may have used the hold up already.
        admitted = is_true(workload, "Admitted") or self._holds.has_pods(meta.namespace, meta.uid)
        if self._is_ready(workload) and (
            admitted or self._has_started(workload) or self._time_left(workload) <= 0
        ):
            return await self._watch_over(workload)
        return await self._decide(gang, workload)

    async def _decide(self, gang: GangId, workload: Json) -> float | None:
        """Until admission no pod can use the hold, so it is renewed, and follows what other checks add."""
        try:
            outcome = await self._take(workload)
        except ValueError as error:
            await self._write(workload, "Rejected", f"kubeflux can never place it: {error}")
            return None
        if outcome is None:  # its turn is still to come
            return None
        left = self._time_left(workload)
        if isinstance(outcome, Placed):
            promise = self._promises[gang] = _Promise(metadata_of(workload).uid)
            label = {HOLD: promise.uid}
            updates = [{"name": each["name"], "labels": label} for each in workload["spec"]["podSets"]]
            message = f"room is held for {counted(len(outcome.seats), 'pod')}"
            await self._write(workload, "Ready", message, podSetUpdates=updates)
        elif left <= 0:
            await self._write(workload, "Retry", outcome, requeueAfterSeconds=_REQUEUE_SECONDS)
        else:
            await self._write(workload, "Pending", outcome)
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
            self._holds.release(_gang_of(workload))
        return min(left, self._duration) if left > 0 else None

    def _promise(self, workload: Json) -> _Promise:
        meta = metadata_of(workload)
        return self._promises.setdefault(
            _gang_of(workload), _Promise(meta.uid, is_true(workload, "Admitted"))
        )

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
        return max(steps) + self._duration - self._clock()

    def _release(self, gang: GangId) -> None:
        self._promises.pop(gang, None)
        self._holds.release(gang)

    async def _take(self, workload: Json, promised: bool = False) -> Placed | str | None:
        meta = metadata_of(workload)
        flavors = {name: flavor.get("spec", {}) for name, flavor in self._flavors.items()}
        owner = self._owners.of(Pod(meta))  # its pods will have the same
        sets = list(pod_sets(workload, flavors, owner))
        # The last renewal comes before admission, and the hold must last for the whole duration after that.
        ttl = 2 * self._duration + 1
        gang = _gang_of(workload)
        wanted = Wanted(
            gang, meta.uid, sets, ttl, meta.creation_timestamp, partial(self.workloads.enqueue, gang)
        )
        return await self._holds.take(wanted, promised)

    async def _write(self, workload: Json, state: str, message: str, **more: Any) -> None:
        """Only our entries, and only if the Workload is as we saw it, so that a stale Ready cannot follow a reset."""
        ours, now = self._entries(workload), format_time(self._clock())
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
    return bool(check.get("spec", {}).get("controllerName") == FIT_CHECK)


def _gang_of(workload: Json | None) -> GangId:
    meta = metadata_of(workload)
    return GangId(WORKLOAD.kind, meta.namespace, meta.name)
