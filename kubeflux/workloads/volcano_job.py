"""Volcano's Job. Its controller always emits a group, which learns of late tasks from here."""

from collections.abc import Mapping
from dataclasses import replace as amend

from msgspec.structs import replace

from kubeflux.workloads.kind import WorkloadKind
from kubeflux.workloads.operator_kind import OperatorKind, Seat, number
from kubeflux.workloads.owner_kind import FieldPath, Owner, PodSet, name_scheduler
from kuberuntime import kinds
from kuberuntime.kinds import Json
from kuberuntime.objects.core import PodTemplate
from kuberuntime.objects.meta import Model, Object

_TASK, _INDEX = "volcano.sh/task-spec", "volcano.sh/task-index"
_WITH_SSH = ("ssh", "mpi")  # its webhook adds the first plugin to the second


class _DependsOn(Model, frozen=True):
    name: tuple[str, ...] = ()


class _Task(Model, frozen=True):
    name: str = ""
    replicas: int = 0
    min_available: int | None = None
    depends_on: _DependsOn = _DependsOn()
    template: PodTemplate = PodTemplate()


class _Spec(Model, frozen=True):
    tasks: tuple[_Task, ...] = ()
    min_available: int = 0
    priority_class_name: str = ""


class VolcanoJob(Object, frozen=True):
    spec: _Spec = _Spec()


class _VolcanoJobs(OperatorKind[VolcanoJob]):
    api, count_field = kinds.register("batch.volcano.sh/v1alpha1", "Job", "jobs", VolcanoJob), "spec.tasks"
    end_conditions, has_managed_by = ("Completed", "Failed", "Terminated"), False

    @property
    def name(self) -> str:
        return "VolcanoJob"

    def pod_sets(self, obj: VolcanoJob) -> list[PodSet]:
        sets = [
            PodSet(
                _with_priority(task.template, obj.spec.priority_class_name),
                task.replicas,
                role=task.name or f"default{at}",
                optional=0 if task.min_available is None else max(task.replicas - task.min_available, 0),
                path=("spec", "tasks", at, "template"),
                late=bool(task.depends_on.name),
            )
            for at, task in enumerate(obj.spec.tasks)
        ]
        return _within(obj.spec.min_available, sets) if obj.spec.min_available else sets

    def stated_minimum(self, obj: VolcanoJob) -> int | None:
        return obj.spec.min_available or None

    def seat(self, labels: Mapping[str, str]) -> Seat:
        return Seat(labels.get(_TASK, ""), 0, number(labels, _INDEX))

    def seat_labels(self, owner: Owner, seat: Seat, gang: int = 0) -> dict[str, str]:
        return {"volcano.sh/job-name": owner.name, _TASK: seat.role, _INDEX: str(seat.number)}

    def prepare_pods(self, job: Json, labels: Mapping[str, str], scheduler: str) -> None:
        spec = job["spec"]
        if plugin := next((each for each in _WITH_SSH if each in spec.get("plugins", ())), None):
            raise ValueError(
                f"spec.plugins.{plugin}: Volcano writes its ssh config only once, and would list no hosts "
                "for a copy that waits with no pods"
            )
        name_scheduler(spec, scheduler)
        super().prepare_pods(job, labels, spec["schedulerName"])

    def counts(self, spec: Json) -> dict[FieldPath, int]:
        """With the defaults that its webhook gives only to a new Job, which here has no pods."""
        counts: dict[FieldPath, int] = {}
        least = 0
        for at, task in enumerate(spec.get("tasks", ())):
            counts["tasks", at, "replicas"] = replicas = task.get("replicas", 0)
            counts["tasks", at, "minAvailable"] = needed = task.get("minAvailable", replicas)
            least += needed
        return counts | {("minAvailable",): spec.get("minAvailable") or least}

    def mirrored(self, shown: Json, remote: Json, earlier_failures: int) -> Json:
        return remote

    def has_ended(self, status: Json) -> bool:
        return status.get("state", {}).get("phase") in self.end_conditions


def _within(minimum: int, sets: list[PodSet]) -> list[PodSet]:
    """A minimum below the sum of the tasks' own needs only those late pods that the first tasks cannot make up for."""
    if minimum >= sum(each.count - each.optional for each in sets):
        return sets
    lacking = max(minimum - sum(each.count for each in sets if not each.late), 0)
    lowered = []
    for each in sets:
        needed = min(lacking, each.count) if each.late else 0
        lowered.append(amend(each, optional=each.count - needed) if each.late else each)
        lacking -= needed
    return lowered


def _with_priority(template: PodTemplate, name: str) -> PodTemplate:
    spec = template.spec
    return replace(template, spec=replace(spec, priority_class_name=spec.priority_class_name or name))


KIND = WorkloadKind(_VolcanoJobs(), rank_key=_INDEX)
