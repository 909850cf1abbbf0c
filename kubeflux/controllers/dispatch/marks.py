"""What dispatch writes on an original and on its copies. Both formats are versioned, and only ever gain fields."""

from typing import TypeVar

import msgspec
import xxhash

from kubeflux.controllers.dispatch.adapters import NEGOTIATION, Adapter
from kubeflux.workloads.owner_kind import field_at
from kuberuntime.kinds import Json
from sidecar.api.annotations import ANSWER, COPY_OF, DISPATCH, HOLD, ORIGIN

T = TypeVar("T")

MANAGED_BY = FINALIZER = STATE = DISPATCH
_MULTIKUEUE = "kueue.x-k8s.io/multikueue"
HELD = "held"
"""The ANSWER of a worker that has room."""


class State(msgspec.Struct, frozen=True):
    """On the original."""

    uid: str
    """Its own, so that a manifest that was exported and applied again starts afresh."""
    v: int = 1
    attempt: int = 1
    worker: str = ""
    """Written before the copy there may run."""
    failed: int = 0
    """Pods that failed in earlier attempts."""
    preemptor: str = ""
    """The one worker that may preempt for it, since none has room."""


class CopyOf(msgspec.Struct, frozen=True):
    uid: str
    attempt: int
    spec: str
    """A hash of the original's."""
    v: int = 1


def is_ours(adapter: Adapter, job: Json) -> bool:
    """Kubeflow and KubeRay accept no outside manager but MultiKueue, so there a label says that we are meant."""
    manager, labels = adapter.controls(job).get("managedBy"), job["metadata"].get("labels", {})
    return manager == MANAGED_BY or (manager == _MULTIKUEUE and labels.get(DISPATCH) == "true")


def read_mark(obj: Json, annotation: str, type: type[T]) -> T | None:
    try:
        return msgspec.json.decode(obj["metadata"].get("annotations", {}).get(annotation, ""), type=type)
    except (msgspec.DecodeError, RecursionError):
        return None


def state_of(job: Json) -> State | None:
    state = read_mark(job, STATE, State)
    return state if state and state.uid == job["metadata"]["uid"] else None


def answer_of(job_copy: Json) -> str:
    return str(job_copy["metadata"].get("annotations", {}).get(ANSWER, ""))


def says(job_copy: Json, flag: str) -> bool:
    return flag in job_copy["metadata"].get("annotations", {})


def flagged(flag: str, on: bool) -> Json:
    """For a merge patch of the annotations."""
    return {flag: "true" if on else None}


def spec_hash(adapter: Adapter, job: Json) -> str:
    spec = adapter.spec_without(job, "suspend", "ttlSecondsAfterFinished")
    return xxhash.xxh64_hexdigest(msgspec.json.encode(spec, order="sorted"))


def hold_label(mark: CopyOf) -> str:
    return f"{mark.uid}-{mark.attempt}"


def offer(adapter: Adapter, job: Json, state: State, origin: str, scheduler: str) -> Json:
    """A suspended copy. It has no time to live, since it must outlast the mirroring of its end."""
    meta, mark = job["metadata"], CopyOf(state.uid, state.attempt, spec_hash(adapter, job))
    spec = adapter.spec_without(job, "managedBy", "ttlSecondsAfterFinished")
    adapter.workload.clean(spec)
    for template in (field_at({"spec": spec}, each.path) for each in adapter.pod_sets(job)):
        template.setdefault("metadata", {}).setdefault("labels", {})[HOLD] = hold_label(mark)
        if template["spec"].get("schedulerName", "default-scheduler") == "default-scheduler":
            template["spec"]["schedulerName"] = scheduler
    notes = {
        key: value for key, value in meta.get("annotations", {}).items() if key not in (STATE, *NEGOTIATION)
    }
    labels = {
        key: value for key, value in meta.get("labels", {}).items() if not key.endswith("controller-uid")
    }
    return {
        "metadata": {
            "name": meta["name"],
            "namespace": meta["namespace"],
            "labels": labels | {ORIGIN: origin},
            "annotations": notes | {COPY_OF: msgspec.json.encode(mark).decode()},
        },
        "spec": adapter.suspended(spec, True),
    }
