"""Kubeflow Trainer's TrainJob. Its operator makes a JobSet from a runtime, and that says which pods there are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace as amend
from typing import Any

from msgspec.structs import replace

from kubeflux.workloads.jobset import JobSet, JobSets, ReplicatedJob
from kubeflux.workloads.kind import WorkloadKind
from kubeflux.workloads.operator_kind import OperatorKind
from kubeflux.workloads.owner_kind import PodSet, inherited
from kuberuntime import kinds
from kuberuntime.cache import Cache
from kuberuntime.kinds import Json
from kuberuntime.objects.core import PodTemplate, ResourceRequirements
from kuberuntime.objects.meta import Model, Object
from kuberuntime.store import Store
from sidecar.api.annotations import PREFERRED_TOPOLOGY, REQUIRED_TOPOLOGY

_VERSION = "trainer.kubeflow.org/v1alpha1"
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"


class _Mpi(Model, frozen=True):
    run_launcher_as_node: bool = False


class _Policy(Model, frozen=True):
    num_nodes: int = 1
    mpi: _Mpi | None = None


class _RuntimeSpec(Model, frozen=True):
    ml_policy: _Policy = _Policy()
    template: JobSet = JobSet()


class Runtime(Object, frozen=True):
    spec: _RuntimeSpec = _RuntimeSpec()


class ClusterRuntime(Runtime, frozen=True):
    pass


class _Reference(Model, frozen=True):
    name: str = ""
    kind: str = "ClusterTrainingRuntime"


class _Trainer(Model, frozen=True):
    num_nodes: int | None = None
    resources_per_node: ResourceRequirements | None = None


class _RuntimePatch(Model, frozen=True):
    training_runtime_spec: _RuntimeSpec = _RuntimeSpec()


class _Spec(Model, frozen=True):
    runtime_ref: _Reference = _Reference()
    trainer: _Trainer = _Trainer()
    runtime_patches: tuple[_RuntimePatch, ...] = ()


class TrainJob(Object, frozen=True):
    spec: _Spec = _Spec()


_RUNTIME = kinds.register(_VERSION, "TrainingRuntime", "trainingruntimes", Runtime)
_CLUSTER_RUNTIME = kinds.register(
    _VERSION, "ClusterTrainingRuntime", "clustertrainingruntimes", ClusterRuntime, namespaced=False
)


class _TrainJobs(OperatorKind[TrainJob]):
    api, delegates = kinds.register(_VERSION, "TrainJob", "trainjobs", TrainJob), True
    left_to_its_jobs = (REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY)
    end_conditions = ("Complete", "Failed")

    def pod_sets(self, obj: TrainJob) -> list[PodSet]:
        return []

    def delegate(self, obj: TrainJob, cache: Cache) -> JobSet:
        named, trainer = obj.spec.runtime_ref, obj.spec.trainer
        namespaced = named.kind == _RUNTIME.kind
        store: Store[Any] = cache.store(_RUNTIME) if namespaced else cache.store(_CLUSTER_RUNTIME)
        runtime: Runtime | None = store.get(
            f"{obj.metadata.namespace}/{named.name}" if namespaced else named.name
        )
        if runtime is None:
            why = f"cannot be read: {store.forbidden}" if store.forbidden else "does not exist"
            raise ValueError(f"spec.runtimeRef: {named.kind} {named.name} {why}")
        policy, made = runtime.spec.ml_policy, runtime.spec.template
        nodes = policy.num_nodes if trainer.num_nodes is None else trainer.num_nodes
        launcher_trains = bool(policy.mpi and policy.mpi.run_launcher_as_node)
        jobs = []
        for job in (_patched(each, obj.spec.runtime_patches) for each in made.spec.replicated_jobs):
            trains = job.template.metadata.labels.get(_STEP) == "trainer"
            if policy.mpi and job.name == "node":
                jobs.append(_sized(job, max(nodes - launcher_trains, 1), trainer))
            elif policy.mpi:
                jobs.append(_sized(job, 1, trainer) if trains and launcher_trains else job)
            else:
                jobs.append(_sized(job, nodes, trainer) if trains else job)
        return replace(made, spec=replace(made.spec, replicated_jobs=tuple(jobs)))

    def to_hold(self, obj: TrainJob, cache: Cache) -> Sequence[PodSet]:
        made, owner = self.delegate(obj, cache), self.owner(obj)
        notes = made.metadata.annotations | obj.metadata.annotations
        sets = JobSets().foreseen(replace(made, metadata=replace(made.metadata, annotations=notes)))
        return [amend(each, template=inherited(each.template, owner)) for each in sets]

    def prepare_pods(self, job: Json, labels: Mapping[str, str], scheduler: str) -> None:
        """Its runtime has the templates, and must name the scheduler."""
        job["metadata"]["labels"].update(labels)


def _patched(job: ReplicatedJob, patches: Sequence[_RuntimePatch]) -> ReplicatedJob:
    """With what the patches say about where its pods may run."""
    pod = job.template.spec.template
    for patch in patches:
        for each in patch.training_runtime_spec.template.spec.replicated_jobs:
            if each.name == job.name:
                old, new = pod, each.template.spec.template
                pod = PodTemplate(
                    replace(
                        old.metadata,
                        labels=old.metadata.labels | new.metadata.labels,
                        annotations=old.metadata.annotations | new.metadata.annotations,
                    ),
                    replace(
                        old.spec,
                        node_selector=old.spec.node_selector | new.spec.node_selector,
                        tolerations=new.spec.tolerations or old.spec.tolerations,
                        affinity=new.spec.affinity or old.spec.affinity,
                    ),
                )
    return replace(job, template=replace(job.template, spec=replace(job.template.spec, template=pod)))


def _sized(job: ReplicatedJob, count: int, trainer: _Trainer) -> ReplicatedJob:
    spec, asked = job.template.spec, trainer.resources_per_node
    containers = tuple(
        replace(each, resources=asked) if asked and each.name == "node" else each
        for each in spec.template.spec.containers
    )
    template = replace(spec.template, spec=replace(spec.template.spec, containers=containers))
    spec = replace(spec, parallelism=count, completions=count, template=template)
    return replace(job, replicas=1, template=replace(job.template, spec=spec))


KIND = WorkloadKind(_TrainJobs(), consulted=(_RUNTIME, _CLUSTER_RUNTIME))
