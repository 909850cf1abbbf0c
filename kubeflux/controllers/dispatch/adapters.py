"""A kind of the registry as dispatch sees it: whole manifests, since a copy must lose no field."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kubeflux.config import nearest
from kubeflux.workloads.owner_kind import OwnerKind, PodSet, field_at
from kubeflux.workloads.registry import owner_kinds
from kuberuntime.kinds import Json, Kind
from sidecar.api.annotations import ANSWER, COULD_PREEMPT, MAY_PREEMPT

NEGOTIATION = (ANSWER, COULD_PREEMPT, MAY_PREEMPT)
"""The annotations of a copy that are neither its original's nor its pods'."""


@dataclass(frozen=True, slots=True)
class Adapter:
    workload: OwnerKind[Any]

    @property
    def kind(self) -> Kind[Json]:
        return self.workload.api.raw

    def pod_sets(self, job: Json) -> Sequence[PodSet]:
        """What manager and worker tell each other does not change them."""
        meta = job.get("metadata", {})
        asks = {key: value for key, value in meta.get("annotations", {}).items() if key not in NEGOTIATION}
        asking = {"metadata": meta | {"annotations": asks}, "spec": job["spec"]}
        return self.workload.foreseen(self.workload.api.from_dict(asking))

    def controls(self, job: Json) -> Json:
        """The part of its spec that has `suspend` and `managedBy`."""
        return field_at(job, ("spec", *self.workload.controls))

    def spec_without(self, job: Json, *controls: str) -> Json:
        spec: Json = copy.deepcopy(job["spec"])
        for key in controls:
            field_at(spec, self.workload.controls).pop(key, None)
        return spec

    def is_suspended(self, job: Json) -> bool:
        return bool(self.controls(job).get("suspend"))

    def suspended(self, spec: Json, suspend: bool) -> Json:
        """The same spec, changed."""
        controls = spec
        for step in self.workload.controls:
            controls = controls.setdefault(step, {})
        controls["suspend"] = suspend
        return spec

    def is_finished(self, job: Json) -> bool:
        return self.workload.has_ended(job.get("status", {}))


def all_adapters() -> dict[str, Adapter]:
    return {each.name: Adapter(each) for each in owner_kinds() if each.can_be_dispatched}


def adapters_for(names: list[str] | None) -> list[Adapter]:
    known, reasons = all_adapters(), {each.name: each.why_not_dispatched for each in owner_kinds()}
    for name in names or ():
        if name not in known and (why := reasons.get(name)):
            raise ValueError(f"the kind {name} cannot be dispatched: {why}")
        if name not in known:
            raise ValueError(
                f"the kind {name} cannot be dispatched, as it has no adapter; {nearest(name, sorted(known))}"
            )
    return [known[name] for name in dict.fromkeys(names or sorted(known))]
