"""One simulated kubelet for every node: it admits bound pods, runs them on a timer, and ends them.

Room is given back only when the watch shows a pod finished or gone. The scheduler learns of it from the same
ordered stream, so a pod that it binds to freed room is never refused by mistake.
"""

import math
import re
import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

import structlog

from kubeflux.lab.admission import Machine
from kubeflux.lab.amounts import is_finished, is_sidecar
from kubeflux.lab.builders import EXIT_CODE, EXPECTED_RUNTIME, GROUP_LABEL, RUNTIME, Manifest
from kubeflux.lab.numa import Refusal
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.cache import Cache
from kuberuntime.controller import Controller
from kuberuntime.errors import Conflict, NotFound

DEFAULT_RUNTIME = 5.0
_CLAIM_RETRY = 1.0
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_TERM = r"(\d+(?:\.\d+)?)([smhd])"

log = structlog.get_logger()


@dataclass(slots=True)
class _Run:
    refusal: Refusal | None = None
    started: float | None = None
    waits_for_claim: bool = False


class Kubelet:
    """`refused` counts by reason the pods that could not start."""

    def __init__(self, api: Api, cache: Cache, *, default_runtime: float = DEFAULT_RUNTIME) -> None:
        self.machines: dict[str, Machine] = {}
        self.refused: Counter[str] = Counter()
        self._api, self._cache, self._default_runtime = api, cache, default_runtime
        self._unregistered: dict[str, Machine] = {}
        self._runs: dict[str, _Run] = {}
        self._controller: Controller[str] = Controller("kubelet", self._reconcile, workers=16)
        self._jobs, self._groups = cache.store(kinds.JOB), cache.store(kinds.POD_GROUP)
        self._pods = cache.store(kinds.POD.raw)
        self._pods.index("node", lambda pod: [pod["spec"].get("nodeName", "")])
        cache.store(kinds.NODE.raw).subscribe(self._on_node)
        self._pods.subscribe(self._on_pod)

    async def run(self) -> None:
        await self._cache.synced()
        await self._controller.run()

    def _on_node(self, old: Manifest | None, node: Manifest | None) -> None:
        name = (node or old or {})["metadata"]["name"]
        if node is None:
            if machine := self.machines.pop(name, None):
                self._unregistered[name] = machine
        elif name in self.machines:
            self.machines[name].node = node
        else:
            machine = self._unregistered.pop(name, None)
            try:
                # The pods that outlived their node's object keep their zones.
                self.machines[name] = machine if machine and machine.tenants else Machine(node)
                self.machines[name].node = node
            except ValueError as error:
                log.warning("this node runs no pods", why=str(error))
            for pod in self._pods.lookup("node", name):
                self._on_pod(None, pod)

    def _on_pod(self, old: Manifest | None, new: Manifest | None) -> None:
        pod = new or old or {}
        if not (node := pod["spec"].get("nodeName")):
            return
        uid, machine = pod["metadata"]["uid"], self.machines.get(node)
        if new is None or is_finished(pod):
            self._runs.pop(uid, None)
            if machine := machine or self._unregistered.get(node):
                machine.release(uid)
        elif machine and pod["status"]["phase"] == "Running":
            machine.adopt(pod)
        self._controller.enqueue(f"{pod['metadata']['namespace']}/{pod['metadata']['name']}")

    async def _reconcile(self, key: str) -> float | None:
        pod = self._pods.get(key)
        if pod is None or not pod["spec"].get("nodeName"):
            return None
        try:
            if "deletionTimestamp" in pod["metadata"]:
                await self._stop(key, pod)
            elif not is_finished(pod) and (machine := self.machines.get(pod["spec"]["nodeName"])):
                run = self._runs.setdefault(pod["metadata"]["uid"], _Run())
                if pod["status"]["phase"] == "Running":
                    return await self._end_when_due(key, pod, run)
                return await self._start(key, pod, run, machine)
        except (Conflict, NotFound):
            pass  # the pod has changed, and the watch will bring it back
        return None

    async def _start(self, key: str, pod: Manifest, run: _Run, machine: Machine) -> float | None:
        if not run.refusal and pod["metadata"]["uid"] not in machine.tenants:
            run.refusal = machine.admit(pod)
            if run.refusal:
                self.refused[run.refusal.reason] += 1
        if run.refusal:
            message = f"The node refused the pod: {run.refusal.message}"
            await self._report(
                key, pod, {"phase": "Failed", "reason": run.refusal.reason, "message": message}
            )
        elif claim := await self._unreserved_claim(pod):
            if not run.waits_for_claim:  # unlike a refusal, this can still be put right
                reason, message = (
                    "FailedPrepareDynamicResources",
                    f"claim {claim} is not reserved for the pod",
                )
                await self._report(key, pod, {"reason": reason, "message": message})
                run.waits_for_claim = True
                self.refused[reason] += 1
            return _CLAIM_RETRY
        else:
            run.started = time.time()
            await self._report(key, pod, _running(pod, run.started))
        return None

    async def _unreserved_claim(self, pod: Manifest) -> str | None:
        generated = {
            s["name"]: s.get("resourceClaimName") for s in pod["status"].get("resourceClaimStatuses", ())
        }
        extended = pod["status"].get("extendedResourceClaimStatus")
        for entry in (*pod["spec"].get("resourceClaims", ()), *filter(None, [extended])):
            name: str | None = entry.get("resourceClaimName") or generated.get(entry["name"])
            if not name:
                if entry["name"] in generated:
                    continue  # the controller found that none is needed
                return str(entry["name"])
            try:
                claim = await self._api.get(
                    kinds.RESOURCE_CLAIM.raw, f"{pod['metadata']['namespace']}/{name}"
                )
            except NotFound:
                return name
            if all(user["uid"] != pod["metadata"]["uid"] for user in claim["status"].get("reservedFor", ())):
                return name
        return None

    async def _end_when_due(self, key: str, pod: Manifest, run: _Run) -> float | None:
        if run.started is None:  # it ran before we did
            since = pod["status"].get("startTime")
            run.started = datetime.fromisoformat(since).timestamp() if since else time.time()
        runtime, deadline = self._runtime(pod), pod["spec"].get("activeDeadlineSeconds", math.inf)
        if (left := run.started + min(runtime, deadline) - time.time()) > 0:
            return None if math.isinf(left) else float(left)
        if deadline < runtime:
            await self._report(key, pod, _ended(pod, 137) | {"reason": "DeadlineExceeded"})
        else:
            code = pod["metadata"].get("annotations", {}).get(EXIT_CODE, "0")
            await self._report(key, pod, _ended(pod, int(code) if re.fullmatch(r"\d{1,3}", code) else 1))
        return None

    def _runtime(self, pod: Manifest) -> float:
        metadata = pod["metadata"]
        jobs = [owner["name"] for owner in metadata.get("ownerReferences", ()) if owner["kind"] == "Job"]
        group = self._groups.get(f"{metadata['namespace']}/{metadata.get('labels', {}).get(GROUP_LABEL)}")
        job = self._jobs.get(f"{metadata['namespace']}/{jobs[0]}") if jobs else None
        sources = [owner.metadata.annotations for owner in (group, job) if owner]
        sources.append(metadata.get("annotations", {}))
        is_service = pod["spec"]["restartPolicy"] == "Always"
        for annotation in (RUNTIME,) if is_service else (RUNTIME, EXPECTED_RUNTIME):
            for source in sources:
                if (stated := seconds(source.get(annotation, ""))) is not None:
                    return stated
        return math.inf if is_service else self._default_runtime

    async def _stop(self, key: str, pod: Manifest) -> None:
        if not is_finished(pod):
            await self._report(key, pod, _ended(pod, 143))
        elif pod["metadata"].get("deletionGracePeriodSeconds"):
            await self._api.delete(kinds.POD, key, uid=pod["metadata"]["uid"], grace=0)

    async def _report(self, key: str, pod: Manifest, status: Manifest) -> None:
        patch = {"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}, "status": status}
        await self._api.patch(kinds.POD.raw, key, patch, strategy="strategic", subresource="status")


def seconds(duration: str) -> float | None:
    """Reads "90s", "1h30m" or "forever"; anything else is None."""
    if duration == "forever":
        return math.inf
    if not re.fullmatch(f"(?:{_TERM})+", duration):
        return None
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TERM, duration))


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _running(pod: Manifest, moment: float) -> Manifest:
    now = timestamp(moment)
    status = _status(pod, "Running", {"running": {"startedAt": now}}, now)
    return status | {"startTime": now, "reason": None, "message": None}


def _ended(pod: Manifest, exit_code: int) -> Manifest:
    now = timestamp(time.time())
    state = {"exitCode": exit_code, "reason": "Error" if exit_code else "Completed", "finishedAt": now}
    return _status(pod, "Failed" if exit_code else "Succeeded", {"terminated": state}, now)


def _status(pod: Manifest, phase: str, state: Manifest, now: str) -> Manifest:
    def describe(container: Manifest, state: Manifest) -> Manifest:
        alive = "running" in state
        identity = {"name": container["name"], "image": container["image"], "imageID": ""}
        return identity | {"state": state, "ready": alive, "started": alive, "restartCount": 0}

    done = {"terminated": {"exitCode": 0, "reason": "Completed"}}
    verdicts = {"Initialized": True, "ContainersReady": phase == "Running", "Ready": phase == "Running"}
    return {
        "phase": phase,
        "conditions": [
            {"type": key, "status": str(ok), "lastTransitionTime": now} for key, ok in verdicts.items()
        ],
        "containerStatuses": [describe(container, state) for container in pod["spec"]["containers"]],
        "initContainerStatuses": [
            describe(container, state if is_sidecar(container) else done)
            for container in pod["spec"].get("initContainers", ())
        ],
    }
