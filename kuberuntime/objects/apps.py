"""The built-in owners of pods."""

from kuberuntime.objects.core import PodTemplate
from kuberuntime.objects.meta import Condition, LabelSelector, Model, Object
from kuberuntime.objects.storage import PersistentVolumeClaim


class PodFailureRule(Model, frozen=True):
    action: str = ""
    on_pod_conditions: tuple[Condition, ...] = ()


class PodFailurePolicy(Model, frozen=True):
    rules: tuple[PodFailureRule, ...] = ()


class JobSpec(Model, frozen=True):
    parallelism: int = 1
    completions: int | None = None
    completion_mode: str = "NonIndexed"
    active_deadline_seconds: int | None = None
    pod_failure_policy: PodFailurePolicy = PodFailurePolicy()
    suspend: bool = False
    managed_by: str = ""
    manual_selector: bool = False
    selector: LabelSelector | None = None
    template: PodTemplate = PodTemplate()
    backoff_limit: int = 6


class JobStatus(Model, frozen=True):
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    failed_indexes: str = ""
    start_time: str | None = None
    completion_time: str | None = None
    conditions: tuple[Condition, ...] = ()


class Job(Object, frozen=True):
    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()


class ReplicatedSpec(Model, frozen=True):
    replicas: int = 1
    selector: LabelSelector | None = None
    template: PodTemplate = PodTemplate()


class Deployment(Object, frozen=True):
    spec: ReplicatedSpec = ReplicatedSpec()


class ReplicaSet(Object, frozen=True):
    spec: ReplicatedSpec = ReplicatedSpec()


class Ordinals(Model, frozen=True):
    start: int = 0


class StatefulSetSpec(ReplicatedSpec, frozen=True):
    pod_management_policy: str = "OrderedReady"
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[PersistentVolumeClaim, ...] = ()


class StatefulSet(Object, frozen=True):
    spec: StatefulSetSpec = StatefulSetSpec()
