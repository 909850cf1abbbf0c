"""A kind of the registry as dispatch sees it: whole manifests, since a copy must lose no field."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from kubeflux.config import nearest
from kubeflux.workloads.owner_kind import FieldPath, OwnerKind, PodSet, field_at
from kubeflux.workloads.registry import owner_kinds
from kuberuntime.cache import Cache
from kuberuntime.kinds import Json, Kind
from sidecar.api.annotations import ANSWER, COULD_PREEMPT, MAY_PREEMPT, STARTS_WITH

NEGOTIATION = (ANSWER, COULD_PREEMPT, MAY_PREEMPT, STARTS_WITH)
"""The annotations of a copy that are neither its original's nor its pods'."""


class _StartsWith(msgspec.Struct, frozen=True):
    counts: list[int]
    """In the order of `OwnerKind.counts`."""
    v: int = 1


@dataclass(frozen=True, slots=True)
class Adapter:
    workload: OwnerKind[Any]

    @property
    def kind(self) -> Kind[Json]:
        return self.workload.api.raw

    def pod_sets(self, job: Json) -> Sequence[PodSet]:
        """Those that its own manifest has."""
        return self.workload.foreseen(self._as_started(job))

    def to_hold(self, job: Json, cache: Cache) -> Sequence[PodSet]:
        return self.workload.to_hold(self._as_started(job), cache)

    def controls(self, job: Json) -> Json:
        """The part of its spec that has `suspend` and `managedBy`."""
        return field_at(job, ("spec", *self.workload.controls))

    def spec_without(self, job: Json, *controls: str) -> Json:
        spec: Json = copy.deepcopy(job["spec"])
        for key in controls:
            field_at(spec, self.workload.controls).pop(key, None)
        return spec

    def is_suspended(self, job: Json) -> bool:
        return bool(self.controls(job).get("suspend")) or _is_scaled_down(job)

    def suspend(self, job: Json) -> None:
        """Change the manifest so that it makes no pods: by `suspend`, or for want of that by counts of zero."""
        if counts := self.workload.counts(job["spec"]):
            noted = msgspec.json.encode(_StartsWith([*counts.values()])).decode()
            job["metadata"].setdefault("annotations", {})[STARTS_WITH] = noted
            for path in counts:
                _put(job["spec"], path, 0)
        else:
            _put(job["spec"], (*self.workload.controls, "suspend"), True)

    def resumption(self, job: Json) -> Json:
        """The merge patch that undoes `suspend`, for this version of the job alone."""
        meta = {"resourceVersion": job["metadata"]["resourceVersion"]}
        if _is_scaled_down(job):
            return {"metadata": meta | {"annotations": {STARTS_WITH: None}}, "spec": self._scaled_up(job)}
        patch: Json = {"metadata": meta}
        _put(patch, ("spec", *self.workload.controls, "suspend"), False)
        return patch

    def is_finished(self, job: Json) -> bool:
        return self.workload.has_ended(job.get("status", {}))

    def _as_started(self, job: Json) -> Any:
        """What manager and worker tell each other does not change its pods."""
        meta = job.get("metadata", {})
        asks = {key: value for key, value in meta.get("annotations", {}).items() if key not in NEGOTIATION}
        spec = self._scaled_up(job) if _is_scaled_down(job) else job["spec"]
        return self.workload.api.from_dict({"metadata": meta | {"annotations": asks}, "spec": spec})

    def _scaled_up(self, job: Json) -> Json:
        spec = self.spec_without(job)
        try:
            noted = msgspec.json.decode(job["metadata"]["annotations"][STARTS_WITH], type=_StartsWith)
            for path, count in zip(self.workload.counts(spec), noted.counts, strict=True):
                _put(spec, path, count)
        except ValueError as error:
            raise ValueError(f"the annotation {STARTS_WITH} does not suit its spec: {error}") from error
        return spec


def _is_scaled_down(job: Json) -> bool:
    return STARTS_WITH in job.get("metadata", {}).get("annotations", {})


def _put(manifest: Any, path: FieldPath, value: object) -> None:
    for step in path[:-1]:
        manifest = manifest[step] if isinstance(step, int) else manifest.setdefault(step, {})
    manifest[path[-1]] = value


def all_adapters() -> dict[str, Adapter]:
    return {each.name: Adapter(each) for each in owner_kinds() if each.can_be_dispatched}


def adapters_for(names: list[str] | None) -> list[Adapter]:
    known = all_adapters()
    for name in names or ():
        if name not in known:
            raise ValueError(
                f"the kind {name} cannot be dispatched, as it has no adapter; {nearest(name, sorted(known))}"
            )
    return [known[name] for name in dict.fromkeys(names or sorted(known))]
