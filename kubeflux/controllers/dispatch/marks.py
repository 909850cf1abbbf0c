"""What dispatch writes on an original and on its copies. Both formats are versioned, and only ever gain fields."""

from typing import TypeVar

import msgspec
import xxhash

from kubeflux.controllers.dispatch.adapters import NEGOTIATION, Adapter
from kuberuntime.client import USER_AGENT
from kuberuntime.kinds import Json, metadata_of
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
    """A label says that we are meant where `managedBy` cannot: some kinds accept only MultiKueue, some lack it."""
    manager, labels = adapter.controls(job).get("managedBy"), job["metadata"].get("labels", {})
    if manager == MANAGED_BY:
        return True
    left_alone = manager == _MULTIKUEUE or not adapter.workload.has_managed_by
    return left_alone and labels.get(DISPATCH) == "true" and ORIGIN not in labels


def is_copy(labelled: Json) -> bool:
    """An operator may hand a copy's labels down, as KubeRay does from a RayJob to its RayCluster."""
    return metadata_of(labelled).controller is None


def local_operator(adapter: Adapter, job: Json) -> str | None:
    """Who else writes the status of an original that has no `managedBy`, and so runs it where it stands."""
    writes = () if adapter.workload.has_managed_by else job["metadata"].get("managedFields", ())
    writers = (each.get("manager") for each in writes if each.get("subresource") == "status")
    return next((each for each in writers if each != USER_AGENT), None)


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
    spec = adapter.spec_without(job, "suspend", adapter.workload.time_to_live)
    return xxhash.xxh64_hexdigest(msgspec.json.encode(spec, order="sorted"))


def hold_label(mark: CopyOf) -> str:
    return f"{mark.uid}-{mark.attempt}"


def offer(adapter: Adapter, job: Json, state: State, origin: str, scheduler: str) -> Json:
    """A suspended copy. It has no time to live, since it must outlast the mirroring of its end."""
    meta, mark = job["metadata"], CopyOf(state.uid, state.attempt, spec_hash(adapter, job))
    spec = adapter.spec_without(job, "managedBy", adapter.workload.time_to_live)
    adapter.workload.clean(spec)
    notes = {
        key: value for key, value in meta.get("annotations", {}).items() if key not in (STATE, *NEGOTIATION)
    }
    labels = {
        key: value for key, value in meta.get("labels", {}).items() if not key.endswith("controller-uid")
    }
    copy = {
        "metadata": {
            "name": meta["name"],
            "namespace": meta["namespace"],
            "labels": labels | {ORIGIN: origin},
            "annotations": notes | {COPY_OF: msgspec.json.encode(mark).decode()},
        },
        "spec": spec,
    }
    adapter.workload.prepare_pods(copy, {HOLD: hold_label(mark)}, scheduler)
    adapter.suspend(copy)
    return copy
