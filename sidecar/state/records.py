"""What the sidecar remembers of nodes and pods."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from kuberuntime.objects.core import Taint
from sidecar.api.ids import GangId

if TYPE_CHECKING:
    from fluxion.pack.layer import Layer
    from fluxion.pack.model import Rule
    from sidecar.api.wire import Member, Shape

CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class BoundPod(Struct, frozen=True, gc=False):
    """What is kept of a pod that is bound and unfinished. Its mappings are shared, so never change them."""

    uid: str
    namespace: str
    name: str
    node: str
    labels: Mapping[str, str]
    requests: Mapping[str, int]
    priority: int
    scheduler: str
    grace: int
    """The seconds that it is given to end."""
    deleted_by: float | None
    """When its grace period ends, if it is terminating."""
    service: bool
    """It does not run to completion."""
    group: str
    """The key of its PodGroup, or ""."""
    declared: GangId | None
    """The group of any kind that it names."""
    ours: bool
    """It carries a placement, from this kubeflux or another."""
    borrowed: bool
    """As that placement says."""
    zones: dict[str, dict[str, int]] | None
    """What that placement predicted."""
    owner: GangId | None
    """Its Job, ReplicaSet or StatefulSet."""
    ganged: bool
    """Its owner's pods are one job: the owner is a Job, or a kubeflux bound this pod as one of several."""
    operated: GangId | None
    """The operator's gang that its placement names."""
    owning_pod: str
    """The uid of the pod that owns it, or ""."""
    task: str
    """Its role in a Volcano group, or ""."""
    started: float
    """When it was bound."""
    runtime: float | None
    """As its own annotation has it, else its placement."""
    deadline: float | None
    """Its own activeDeadlineSeconds."""
    extras: tuple[Any, ...]
    """What each facet's `transform` returned."""
    named_team: str = ""
    """As its placement has it, else its label or its queue. That Team may not admit it."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def gang(self) -> GangId:
        owner = self.owner if self.ganged else None
        return self.declared or self.operated or owner or GangId("Pod", self.namespace, self.name)

    @property
    def terminating(self) -> bool:
        return self.deleted_by is not None


class NodeInfo(Struct, eq=False):
    """A node. The same record lasts from the node's coming to its going."""

    name: str
    vertex: int
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    """A cordon is among them."""
    allocatable: Mapping[str, int]
    """What it advertises, and the extended resources that DRA drivers serve there."""
    domains: Mapping[str, str]
    """Its labels, and the topology file's keys. Selectors see only `labels`, since kubelet checks them again."""
    pods: dict[str, PodInfo] = {}
    """By uid."""
    advertised: Mapping[str, int] = {}
    """Its `status.allocatable`."""


class Recipe(Struct, eq=False):
    """A pod shape as the search knows it. Facets append to the lists."""

    shape: Shape
    keys: tuple[Hashable, ...]
    """What each facet's `key` returned."""
    filters: list[int] = []
    rules: list[Rule] = []
    marks: list[int] = []
    demands: list[tuple[Layer, int]] = []
    undo: list[Callable[[], object]] = []
    """Called, last first, when the recipe is dropped. Bound pods may still have tickets that came from it."""
    only: Collection[str] | None = None
    """Kept current: no other node admits it. None unless they are few."""
    id: int = -1
    """The shape's number in the PoolBook."""
    pins: int = 0
    """It is not dropped while assumed pods or reservations use it."""
    refused: bool = False
    """A gang may be waiting for what its counters count."""


class PodInfo(Struct, eq=False, gc=False):
    """Who has a seat: a bound pod, or an assumed one, which keeps its record when it is bound."""

    uid: str
    namespace: str
    name: str
    labels: Mapping[str, str]
    node: NodeInfo
    seat: int
    priority: int
    end: float
    """Estimated; UNKNOWN or NEVER where there is no estimate."""
    gang: GangId
    pod: BoundPod | None = None
    """None for an assumed pod, which alone has the next three."""
    member: Member | None = None
    recipe: Recipe | None = None
    jobid: int = 0
    team: str = ""
    """Kept current as Teams change."""
    nominated: bool = False
    """It is assumed on top of its victims, and will be placed afresh before it is bound."""
