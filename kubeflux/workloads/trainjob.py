"""Kubeflow Trainer's TrainJob. Its operator makes a JobSet from a runtime, and that says which pods there are."""

from msgspec.structs import replace

from kubeflux.workloads.jobset import JobSet, ReplicatedJob
from kubeflux.workloads.kind import WorkloadKind
from kubeflux.workloads.operator_kind import OperatorKind
from kubeflux.workloads.owner_kind import PodSet
from kuberuntime import kinds
from kuberuntime.cache import Cache
from kuberuntime.objects.core import ResourceRequirements
from kuberuntime.objects.meta import Model, Object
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


class _Spec(Model, frozen=True):
    runtime_ref: _Reference = _Reference()
    trainer: _Trainer = _Trainer()


class TrainJob(Object, frozen=True):
    spec: _Spec = _Spec()


_RUNTIME = kinds.register(_VERSION, "TrainingRuntime", "trainingruntimes", Runtime)
_CLUSTER_RUNTIME = kinds.register(
    _VERSION, "ClusterTrainingRuntime", "clustertrainingruntimes", ClusterRuntime, namespaced=False
)


class _TrainJobs(OperatorKind[TrainJob]):
    api, delegates = kinds.register(_VERSION, "TrainJob", "trainjobs", TrainJob), True
    left_to_its_jobs = (REQUIRED_TOPOLOGY, PREFERRED_TOPOLOGY)
    why_not_dispatched = "its pod templates are in its runtime, where no hold can be named; dispatch a JobSet"

    def pod_sets(self, obj: TrainJob) -> list[PodSet]:
        return []

    def delegate(self, obj: TrainJob, cache: Cache) -> JobSet:
        named, trainer = obj.spec.runtime_ref, obj.spec.trainer
        runtime = (
            cache.store(_RUNTIME).get(f"{obj.metadata.namespace}/{named.name}")
            if named.kind == _RUNTIME.kind
            else cache.store(_CLUSTER_RUNTIME).get(named.name)
        )
        if runtime is None:
            raise ValueError(f"spec.runtimeRef: {named.kind} {named.name} does not exist; give its file too")
        policy, made = runtime.spec.ml_policy, runtime.spec.template
        nodes = policy.num_nodes if trainer.num_nodes is None else trainer.num_nodes
        launcher_trains = bool(policy.mpi and policy.mpi.run_launcher_as_node)
        jobs = []
        for job in made.spec.replicated_jobs:
            trains = job.template.metadata.labels.get(_STEP) == "trainer"
            if policy.mpi and job.name == "node":
                jobs.append(_sized(job, max(nodes - launcher_trains, 1), trainer))
            elif policy.mpi:
                jobs.append(_sized(job, 1, trainer) if trains and launcher_trains else job)
            else:
                jobs.append(_sized(job, nodes, trainer) if trains else job)
        return replace(made, spec=replace(made.spec, replicated_jobs=tuple(jobs)))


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
