"""The objects that declare a gang: scheduler-plugins', Volcano's, Grove's and Kubernetes' own."""

from typing import Any

from msgspec import field

from kuberuntime.objects.core import PodResourceClaim, Present
from kuberuntime.objects.meta import Condition, LabelSelector, Model, Object, ResourceList

# scheduling.x-k8s.io


class PodGroupSpec(Model, frozen=True):
    min_member: int = 0
    min_resources: ResourceList = {}
    schedule_timeout_seconds: int = 0


class PodGroupStatus(Model, frozen=True):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    occupied_by: str = ""
    schedule_start_time: str | None = None


class PodGroup(Object, frozen=True):
    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()


# scheduling.volcano.sh


class VolcanoNetworkTopology(Model, frozen=True):
    mode: str = "hard"
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


class VolcanoSubGroupPolicy(Model, frozen=True):
    name: str = ""
    sub_group_size: int | None = None
    min_sub_groups: int | None = None
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    network_topology: VolcanoNetworkTopology | None = None


class VolcanoPodGroupSpec(Model, frozen=True):
    min_member: int = 0
    min_task_member: dict[str, int] = {}
    min_resources: ResourceList = {}
    queue: str = "default"
    priority_class_name: str = ""
    network_topology: VolcanoNetworkTopology | None = None
    sub_group_policy: tuple[VolcanoSubGroupPolicy, ...] = ()


class VolcanoCondition(Model, frozen=True):
    transition_id: str = field(default="", name="transitionID")
    """The session of Volcano's scheduler that wrote it."""


class VolcanoPodGroupStatus(PodGroupStatus, frozen=True):
    conditions: tuple[VolcanoCondition, ...] = ()


class VolcanoPodGroup(Object, frozen=True):
    spec: VolcanoPodGroupSpec = VolcanoPodGroupSpec()
    status: VolcanoPodGroupStatus = VolcanoPodGroupStatus()


# scheduler.grove.io


class NamespacedName(Model, frozen=True):
    namespace: str = ""
    name: str = ""


class PackConstraint(Model, frozen=True):
    required: str = ""
    preferred: str = ""


class TopologyConstraint(Model, frozen=True):
    pack_constraint: PackConstraint = PackConstraint()


class PodGangGroup(Model, frozen=True):
    name: str = ""
    pod_references: tuple[NamespacedName, ...] = ()
    min_replicas: int = 0
    topology_constraint: TopologyConstraint = TopologyConstraint()


class PodGangGroupConfig(Model, frozen=True):
    name: str = ""
    pod_group_names: tuple[str, ...] = ()
    topology_constraint: TopologyConstraint = TopologyConstraint()


class PodGangSpec(Model, frozen=True):
    pod_groups: tuple[PodGangGroup, ...] = field(default=(), name="podgroups")
    topology_constraint: TopologyConstraint = TopologyConstraint()
    topology_constraint_group_configs: tuple[PodGangGroupConfig, ...] = ()
    priority_class_name: str = ""


class PodGangStatus(Model, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    placement_score: float | None = None


class PodGang(Object, frozen=True):
    spec: PodGangSpec = PodGangSpec()
    status: PodGangStatus = PodGangStatus()


# scheduling.k8s.io: one shape that covers every version


class GangPolicy(Model, frozen=True):
    min_count: int = 0


class SchedulingPolicy(Model, frozen=True):
    basic: Present | None = None
    gang: GangPolicy | None = None


class WorkloadPodGroup(Model, frozen=True):
    name: str = ""
    policy: SchedulingPolicy = SchedulingPolicy()


class WorkloadSpec(Model, frozen=True):
    pod_groups: tuple[WorkloadPodGroup, ...] = ()


class Workload(Object, frozen=True):
    """v1alpha1. Later versions hold only templates, and their pods name a `NativePodGroup`."""

    spec: WorkloadSpec = WorkloadSpec()


class TopologyKey(Model, frozen=True):
    key: str = ""


class SchedulingConstraints(Model, frozen=True):
    topology: tuple[TopologyKey, ...] = ()


class NativePodGroupSpec(Model, frozen=True):
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    scheduling_constraints: SchedulingConstraints = SchedulingConstraints()
    priority_class_name: str = ""
    priority: int | None = None
    preemption_policy: str = ""
    disruption_mode: str | dict[str, Any] | None = None
    resource_claims: tuple[PodResourceClaim, ...] = ()
    parent_composite_pod_group_name: str = ""


class NativePodGroupStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()


class NativePodGroup(Object, frozen=True):
    spec: NativePodGroupSpec = NativePodGroupSpec()
    status: NativePodGroupStatus = NativePodGroupStatus()
