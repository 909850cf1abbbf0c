"""What differs between kinds of job."""

from collections.abc import Hashable
from typing import Protocol

from kubeflux.config import nearest
from kuberuntime import kinds
from kuberuntime.kinds import Json, Kind, register

_GENERATED_LABELS = (
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
)
_PRECURSORS = ("SuccessCriteriaMet", "FailureTarget")


class Adapter(Hashable, Protocol):
    kind: Kind[Json]

    def pod_sets(self, job: Json) -> list[tuple[Json, int]]:
        """Each pod template, not copied, and how many of its pods start together."""

    def jobs(self, job: Json) -> list[tuple[Json, int]]:
        """Each batch Job that makes pods, or its template, and how many such Jobs there will be."""

    def clean(self, spec: Json) -> None:
        """Remove what the API server generated, and would refuse in a copy."""

    def is_finished(self, job: Json) -> bool: ...

    def mirrored(self, shown: Json, remote: Json, earlier_failures: int) -> Json:
        """The status for the original. `remote` is empty while no copy runs."""


class JobAdapter:
    kind = kinds.JOB.raw

    def pod_sets(self, job: Json) -> list[tuple[Json, int]]:
        spec = job["spec"]
        parallelism = spec.get("parallelism", 1)
        return [(spec["template"], min(parallelism, spec.get("completions", parallelism)))]

    def jobs(self, job: Json) -> list[tuple[Json, int]]:
        return [(job, 1)]

    def clean(self, spec: Json) -> None:
        if not spec.get("manualSelector"):
            spec.pop("selector", None)
            for label in _GENERATED_LABELS:
                spec["template"].get("metadata", {}).get("labels", {}).pop(label, None)

    def is_finished(self, job: Json) -> bool:
        return _has(job.get("status", {}), "Complete", "Failed")

    def mirrored(self, shown: Json, remote: Json, earlier_failures: int) -> Json:
        """Counts may not fall, the start may not move, and a precursor of the end may not be withdrawn."""
        final = _has(remote, "Complete", "Failed")
        status = {
            field: remote.get(field)
            for field in ("active", "ready", "terminating", "completedIndexes", "failedIndexes")
        }
        status["startTime"] = shown.get("startTime") or remote.get("startTime")
        status["succeeded"] = max(shown.get("succeeded", 0), remote.get("succeeded", 0))
        status["failed"] = max(shown.get("failed", 0), earlier_failures + remote.get("failed", 0))
        conditions = [each for each in remote.get("conditions", ()) if each["type"] != "Suspended"]
        status["conditions"] = [each for each in conditions if final or each["type"] not in _PRECURSORS]
        if "completionTime" in remote:
            status["completionTime"] = max(remote["completionTime"], status["startTime"] or "")
        return {field: value for field, value in status.items() if value}


class JobSetAdapter:
    kind: Kind[Json] = register("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets", dict)

    def pod_sets(self, job: Json) -> list[tuple[Json, int]]:
        return [
            (template, count * replicas)
            for each, replicas in self.jobs(job)
            for template, count in JobAdapter().pod_sets(each)
        ]

    def jobs(self, job: Json) -> list[tuple[Json, int]]:
        return [(each["template"], each.get("replicas", 1)) for each in job["spec"].get("replicatedJobs", ())]

    def clean(self, spec: Json) -> None:
        pass

    def is_finished(self, job: Json) -> bool:
        return _has(job.get("status", {}), "Completed", "Failed")

    def mirrored(self, shown: Json, remote: Json, earlier_failures: int) -> Json:
        return remote | {
            "conditions": [each for each in remote.get("conditions", ()) if each["type"] != "Suspended"]
        }


ADAPTERS: dict[str, Adapter] = {"Job": JobAdapter(), "JobSet": JobSetAdapter()}


def adapters_for(names: list[str] | None) -> list[Adapter]:
    for name in names or ():
        if name not in ADAPTERS:
            raise ValueError(
                f"the kind {name} cannot be dispatched, as it has no adapter; {nearest(name, list(ADAPTERS))}"
            )
    return [ADAPTERS[name] for name in dict.fromkeys(names or ADAPTERS)]


def _has(status: Json, *types: str) -> bool:
    return any(each["type"] in types and each["status"] == "True" for each in status.get("conditions", ()))
