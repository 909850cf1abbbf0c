"""batch/v1's Job: a gang unless it opts out."""

from typing import Any

from msgspec.structs import replace

from kubeflux.workloads.kind import WorkloadKind
from kubeflux.workloads.owner_kind import Owner, OwnerKind, PodSet
from kuberuntime import kinds
from kuberuntime.kinds import Json, Kind
from kuberuntime.objects.apps import Job
from kuberuntime.objects.core import Pod
from sidecar.api.groups import declared_gang, volcano_task

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_JOBSET = "jobset.sigs.k8s.io/jobset-name"
_PRECURSORS = ("SuccessCriteriaMet", "FailureTarget")


class Jobs(OwnerKind[Job]):
    api, count_field, end_conditions = kinds.JOB, "spec.parallelism", ("Complete", "Failed")

    def pod_sets(self, obj: Job) -> list[PodSet]:
        spec = obj.spec
        at_once = spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)
        return [PodSet(spec.template, at_once)]

    def owner(self, obj: Job) -> Owner:
        meta, template = obj.metadata, obj.spec.template
        ranges = [each.split("-") for each in obj.status.failed_indexes.split(",") if each]
        labels = meta.labels | template.metadata.labels
        named = replace(template.metadata, namespace=meta.namespace, labels=labels)
        return replace(
            super().owner(obj),
            succeeded=obj.status.succeeded,
            given_up=sum(int(each[-1]) - int(each[0]) + 1 for each in ranges),
            deadline=obj.spec.active_deadline_seconds,
            parent=_parent(obj),
            group=declared_gang(Pod(named, template.spec)),
            ended=any(
                each.type in self.end_conditions and each.status == "True" for each in obj.status.conditions
            ),
            pod_labels=labels if meta.controller else {},
            task=volcano_task(Pod(template.metadata)),
        )

    def submitted(self, obj: Job) -> tuple[Kind[Any], Any]:
        """With no status, and its template's labels if it has none."""
        labels = obj.metadata.labels or obj.spec.template.metadata.labels
        return self.api, Job(replace(obj.metadata, labels=labels), obj.spec)

    def owner_labels(self, name: str, uid: str) -> dict[str, str]:
        own = {"job-name": name, "controller-uid": uid}
        return own | {f"batch.kubernetes.io/{key}": value for key, value in own.items()}

    def pod_labels(self, obj: Job, index: int) -> dict[str, str]:
        own = {} if obj.spec.manual_selector else super().pod_labels(obj, index)
        return own | ({COMPLETION_INDEX: str(index)} if obj.spec.completion_mode == "Indexed" else {})

    def clean(self, spec: Json) -> None:
        if not spec.get("manualSelector"):
            spec.pop("selector", None)
            for label in self.owner_labels("", ""):
                spec["template"].get("metadata", {}).get("labels", {}).pop(label, None)

    def mirrored(self, shown: Json, remote: Json, earlier_failures: int) -> Json:
        """Counts may not fall, the start may not move, and a precursor of the end may not be withdrawn."""
        final = self.has_ended(remote)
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


def _parent(job: Job) -> str:
    """Only these two kinds make Jobs that run as one. Each Job of a CronJob, say, is a run of its own."""
    if jobset := job.spec.template.metadata.labels.get(_JOBSET):
        return f"{job.metadata.namespace}/{jobset}"
    return owner.uid if (owner := job.metadata.controller) and owner.kind == "MPIJob" else ""


KIND = WorkloadKind(Jobs(), rank_key=COMPLETION_INDEX)
