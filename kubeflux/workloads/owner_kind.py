"""A kind of object that makes pods from templates. The scheduler, `whatif`, holds and dispatch all ask it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from dataclasses import replace as amend
from typing import Any, Generic, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from kubeflux.workloads.model import positive
from kuberuntime.cache import Cache
from kuberuntime.kinds import Json, Kind, metadata_of
from kuberuntime.objects.core import PodTemplate
from kuberuntime.objects.meta import ObjectMeta
from kuberuntime.objects.storage import PersistentVolumeClaim
from sidecar.api.annotations import HOLD, OPT_OUT, POD_GROUP, TEAM
from sidecar.api.ids import GangId
from sidecar.api.teams import KAI_QUEUE

T = TypeVar("T")
FieldPath = tuple[str | int, ...]
Address = tuple[str, str, str]
"""An object's apiVersion, kind and key."""
GROUP_SIZE = "fluence.group-size"
_KEPT_LABELS = (GROUP_SIZE, POD_GROUP, TEAM, KAI_QUEUE, HOLD)


@dataclass(frozen=True, slots=True)
class PodSet:
    template: PodTemplate
    count: int
    job: str = ""
    """Pod sets with the same value here are parts of one job."""
    replicas: int = 1
    """So many alike jobs share the count, as in a JobSet."""
    role: str = ""
    optional: int = 0
    """How many of them the gang can start without."""
    path: FieldPath = ("spec", "template")
    """Where the template is in its owner's manifest. Empty if the operator makes it up."""
    first: int = 0
    """The index of its first pod."""
    late: bool = False
    """They are made only once other members are bound or running."""
    after: frozenset[str] = frozenset()
    """The roles that must have completed before they are made."""
    exclusive: str = ""
    """The level in which each replica takes one domain. The others are made once its first pod is bound."""
    required: str | None = None
    preferred: str | None = None
    """The levels that each replica asks for by itself."""

    @property
    def is_placed_apart(self) -> bool:
        return bool(self.exclusive or self.required or self.preferred)


class Owner(Struct, frozen=True, gc=False):
    """What we keep of an object that makes pods."""

    kind: str
    key: str
    uid: str
    labels: Mapping[str, str]
    """Only those that declare a gang, or choose its team or its hold."""
    annotations: Mapping[str, str]
    created: str | None
    size: int
    """The most pods that it runs at once."""
    optional: int = 0
    roles: tuple[tuple[str, int], ...] = ()
    """The name and minimum of each."""
    controller: Address | None = None
    ordered: bool = False
    """It makes each pod when the one before is Ready."""
    first_ordinal: int = 0
    succeeded: int = 0
    given_up: int = 0
    """Indexes that have failed for good."""
    deadline: int | None = None
    parent: str = ""
    """What a Job shares with the other Jobs of its owner."""
    group: GangId | None = None
    """The group that a Job's pods name."""
    task: str = ""
    """Their role in that group."""
    controller_uid: str = ""
    ended: bool = False
    pod_labels: Mapping[str, str] = {}
    """Of an operator's Job."""
    sets: tuple[PodSet, ...] = ()
    """Only an operator's are kept."""
    minimum: int | None = None
    """If it states one."""

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]


class OwnerKind(ABC, Generic[T]):
    """Only `api` and `pod_sets` must be given."""

    api: Kind[T]
    through: tuple[Kind[Any], ...] = ()
    """The owners that may stand between it and its pods."""
    role_label = ""
    """The label by which a pod names the role of its pod set."""
    count_field = "spec"
    """What to blame for too many pods."""
    gang_by_default = True
    """Else only with Fluence's label."""
    end_conditions: tuple[str, ...] = ()
    """Those that say it has finished."""
    controls: tuple[str, ...] = ()
    """Where in its spec `suspend`, `managedBy` and `time_to_live` are."""
    time_to_live = "ttlSecondsAfterFinished"
    has_managed_by = True
    """Without that field, it can be dispatched only from a cluster where its operator does not run."""

    @property
    def name(self) -> str:
        """Unique in the registry, and shown to users."""
        return self.api.kind

    @property
    def can_be_dispatched(self) -> bool:
        return bool(self.end_conditions)

    @abstractmethod
    def pod_sets(self, obj: T) -> Sequence[PodSet]:
        """The pods that run together."""

    def owner(self, obj: T) -> Owner:
        meta, sets = metadata_of(obj), self.pod_sets(obj)
        return Owner(
            self.name,
            meta.key,
            meta.uid,
            {key: meta.labels[key] for key in _KEPT_LABELS if key in meta.labels},
            {key: value for key, value in meta.annotations.items() if not key.startswith("kubectl.")},
            meta.creation_timestamp,
            max(sum(each.count for each in sets), 1),
            sum(each.optional for each in sets),
            tuple((each.role, each.count - each.optional) for each in sets if each.role),
            controller_of(meta),
            controller_uid=meta.controller.uid if meta.controller else "",
        )

    # For pods that do not exist yet

    def foreseen(self, obj: T) -> Sequence[PodSet]:
        """Its pod sets, with what their gang will take from it."""
        owner = self.owner(obj)
        return [amend(each, template=inherited(each.template, owner)) for each in self.pod_sets(obj)]

    def submitted(self, obj: T) -> tuple[Kind[Any], Any]:
        """The controller of its pods, as the cluster would hold it once it is submitted."""
        return self.api, obj

    def owner_labels(self, name: str, uid: str) -> dict[str, str]:
        """Those by which its pods name it."""
        return {}

    def pod_labels(self, obj: T, index: int) -> dict[str, str]:
        """Those that a pod has beside its template's and its role."""
        meta = metadata_of(obj)
        return self.owner_labels(meta.name, meta.uid)

    def claim_templates(self, obj: T) -> Sequence[PersistentVolumeClaim]:
        return ()

    # For dispatch

    def to_hold(self, obj: T, cache: Cache) -> Sequence[PodSet]:
        """The pods that a worker must have room for. A ValueError says why it cannot tell."""
        return self.foreseen(obj)

    def prepare_pods(self, job: Json, labels: Mapping[str, str], scheduler: str) -> None:
        """Change the manifest so that its pods get the labels, and the scheduler unless they name their own."""
        for each in self.foreseen(self.api.from_dict(job)):
            template = field_at(job, each.path)
            template.setdefault("metadata", {}).setdefault("labels", {}).update(labels)
            name_scheduler(template["spec"], scheduler)

    def counts(self, spec: Json) -> Mapping[FieldPath, int]:
        """Of a kind that has no `suspend`: the fields that are zero in its place, and their true values."""
        return {}

    def clean(self, spec: Json) -> None:
        """Remove what the API server generated, and would refuse in a copy."""

    def mirrored(self, shown: Json, remote: Json, earlier_failures: int) -> Json:
        """The status for the original. `remote` is empty while no copy runs."""
        conditions = [each for each in remote.get("conditions", ()) if each["type"] != "Suspended"]
        return {key: value for key, value in (remote | {"conditions": conditions}).items() if value != []}

    def while_suspended(self, shown: Json, now: str) -> Json:
        """What the status of a suspended original says of that."""
        fresh = {"type": "Suspended", "status": "True", "reason": "Suspended", "message": "Suspended"}
        old = [each for each in shown.get("conditions", ()) if each["type"] == "Suspended"]
        return {"conditions": old or [fresh | {"lastTransitionTime": now}]}

    def has_ended(self, status: Json) -> bool:
        conditions = status.get("conditions", ())
        return any(each["type"] in self.end_conditions and each["status"] == "True" for each in conditions)


def controller_of(meta: ObjectMeta) -> Address | None:
    above = meta.controller
    return (above.api_version, above.kind, f"{meta.namespace}/{above.name}") if above else None


def inherited(template: PodTemplate, owner: Owner) -> PodTemplate:
    """The template, with what its pods' gang will take from their owner."""
    meta, spec = template.metadata, template.spec
    own_group = {POD_GROUP: meta.labels[POD_GROUP]} if POD_GROUP in meta.labels else {}
    labels = {**meta.labels, **owner.labels, **own_group}
    earliest = min(filter(None, (owner.deadline, spec.active_deadline_seconds)), default=None)
    return PodTemplate(
        replace(meta, labels=labels, annotations={**meta.annotations, **owner.annotations}),
        replace(spec, active_deadline_seconds=earliest),
    )


def name_scheduler(spec: Json, scheduler: str) -> None:
    if spec.get("schedulerName", "default-scheduler") == "default-scheduler":
        spec["schedulerName"] = scheduler


def opts_out(*annotations: Mapping[str, str]) -> bool:
    """The first that says anything decides."""
    return next((each[OPT_OUT] for each in annotations if OPT_OUT in each), None) == "false"


def minimum_of(at_once: int, group_size: str | None) -> int:
    """Of an owner's gang. Fluence's label may lower it."""
    return min(positive(group_size, GROUP_SIZE), at_once) if group_size else at_once


def field_at(manifest: Json, path: FieldPath) -> Json:
    """Not a copy. Empty if it is absent."""
    found: Any = manifest
    for step in path:
        found = found[step] if isinstance(step, int) else found.get(step, {})
    return cast(Json, found)
