"""Manifests that are not yet submitted, read and checked as the API server would."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import fields, replace

from kubeflux.answers.versions import upgraded
from kubeflux.config import nearest
from kubeflux.workloads.owner_kind import FieldPath, field_at
from kubeflux.workloads.registry import owner_kind
from kubeflux.workloads.templates import IMAGINED
from kuberuntime import kinds
from kuberuntime.kinds import Json, Kind
from kuberuntime.objects.core import Pod, PodTemplate
from kuberuntime.objects.kubeflux import TeamSpec
from kuberuntime.objects.meta import Model, ObjectMeta, format_time
from kuberuntime.objects.storage import PersistentVolumeClaim
from kuberuntime.quantity import exact
from sidecar.api.annotations import EXPECTED_RUNTIME, parse_duration

# Built-in kinds that make no pods. Those that scheduling reads are in the scheme, which comes first.
_PODLESS_GROUPS = {
    "autoscaling",
    "policy",
    *(
        f"{name}.k8s.io"
        for name in (
            *("admissionregistration", "apiextensions", "apiregistration", "authentication", "authorization"),
            *("certificates", "coordination", "discovery", "events", "flowcontrol.apiserver", "networking"),
            *("node", "rbac.authorization", "storage", "storagemigration"),
        )
    ),
}
_PODLESS_KINDS = {
    "": (
        *("ConfigMap", "Endpoints", "Event", "LimitRange", "PodTemplate", "ResourceQuota", "Secret"),
        *("Service", "ServiceAccount"),
    ),
    "apps": ("ControllerRevision",),
}
_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")
_COUNTS = (
    "parallelism",
    "completions",
    "replicas",
    "minReplicas",
    "maxReplicas",
    "minExecutors",
    "initialExecutors",
    "cores",
    "size",
    "instances",
    "numNodes",
    "numOfHosts",
    "minAvailable",
    "start",
    "minMember",
    "activeDeadlineSeconds",
)
_RESOURCE_LISTS = (
    *("requests", "limits", "overhead", "minResources", "allocatable", "capacity"),
    *("min", "max", "default", "defaultRequest", "podFixed"),
)
_USERS_KEYS = ("labels", "matchLabels", "nodeSelector", "attributes", "opaque")


@dataclass(frozen=True, slots=True)
class Manifest:
    source: str
    kind: Kind[Any]
    obj: Any
    ephemeral: dict[FieldPath, dict[str, PersistentVolumeClaim]]
    """For each pod template, the claim of each ephemeral volume, which a typed pod leaves out."""

    @property
    def title(self) -> str:
        return f"{self.kind.kind} {self.obj.metadata.key}"


class _Ephemeral(Model, frozen=True):
    volume_claim_template: PersistentVolumeClaim


class _Volume(Model, frozen=True):
    name: str = ""
    ephemeral: _Ephemeral | None = None


class _PodSpec(Model, frozen=True):
    volumes: tuple[_Volume, ...] = ()


class _Pod(Model, frozen=True):
    spec: _PodSpec = _PodSpec()


def read_manifests(
    source: str,
    documents: list[Any],
    namespace: str,
    now: float,
    note: Callable[[str], object] = lambda _: None,
) -> Iterator[Manifest]:
    """Those that matter to scheduling. A ValueError names the file, the object and the field."""
    for number, document in enumerate(documents, 1):
        for place, item in flatten(document, f"{source}: document {number}"):
            if not (
                isinstance(item, dict)
                and all(isinstance(item.get(key), str) for key in ("apiVersion", "kind"))
            ):
                raise ValueError(f"{place} is not a manifest: it needs an apiVersion and a kind")
            if _is_podless(item["apiVersion"], item["kind"]):
                continue
            name = _name(item)
            if _is_foreign(item["apiVersion"], item["kind"]) and not _may_make_pods(item):
                note(
                    f"{item['kind']} {name} was skipped: we do not know the kind, and it has no pod template."
                )
                continue
            try:
                yield _read(source, upgraded(item), name, namespace, now)
            except ValueError as error:
                what = f"{source}: {item['kind']} {name}" if name else f"{place}: {item['kind']}"
                raise ValueError(f"{what}: {error}") from None


def flatten(document: Any, place: str) -> Iterator[tuple[str, Any]]:
    items, implied = document, {}
    if (
        isinstance(document, dict)
        and "items" in document
        and str(document.get("kind", "List")).endswith("List")
    ):
        items = document["items"] or []
        if kind := document.get("kind", "").removesuffix(
            "List"
        ):  # the items of a JobList need not say it again
            implied = {"apiVersion": document.get("apiVersion"), "kind": kind}
    if not isinstance(items, list):
        yield place, document
        return
    for number, item in enumerate(items, 1):
        yield from flatten(implied | item if isinstance(item, dict) else item, f"{place}, item {number}")


def check_team_fields(document: Json) -> None:
    """Every field is optional, so a mistyped one would otherwise look like a quota that changes nothing."""
    known = [field.encode_name for field in fields(TeamSpec)]
    for key in document.get("spec") or ():
        if key not in known:
            raise ValueError(f"spec has no field {key!r}; {nearest(key, known)}")
    for key in known:
        if key in document:
            raise ValueError(f"{key} belongs under spec")


def _is_podless(api_version: str, kind: str) -> bool:
    group = api_version.rpartition("/")[0]
    if any((each.group, each.kind) == (group, kind) and each.type is not dict for each in kinds.registered()):
        return False
    return group in _PODLESS_GROUPS or kind in _PODLESS_KINDS.get(group, ())


def _is_foreign(api_version: str, kind: str) -> bool:
    """A custom kind that we read in no version. A built-in group with an unknown kind is a slip of the pen."""
    group = api_version.rpartition("/")[0]
    return "." in group and not any(
        each.type is not dict
        and each.group == group
        and (each.kind.lower() == kind.lower() or group.endswith(".k8s.io"))
        for each in kinds.registered()
    )


def _may_make_pods(document: Json) -> bool:
    text = msgspec.json.encode(document, enc_hook=str)
    return any(key in text for key in (b'"containers":', b'"container":', b'"image":'))


def _name(document: Json) -> str:
    meta = document.get("metadata")
    return (
        str(meta.get("name") or str(meta.get("generateName") or "").rstrip("-"))
        if isinstance(meta, dict)
        else ""
    )


def _read(source: str, document: Json, name: str, namespace: str, now: float) -> Manifest:
    kind = kinds.lookup(document["apiVersion"], document["kind"])
    if kind is None or kind.type is dict:
        raise ValueError(_why_unknown(document["apiVersion"], document["kind"]))
    obj = kind.from_dict(document)
    if kind is kinds.TEAM:
        check_team_fields(document)
    if not name:
        raise ValueError("metadata.name is missing")
    for field, text in (("name", name), ("namespace", obj.metadata.namespace)):
        if text and not _NAME.fullmatch(text):
            raise ValueError(f"metadata.{field}: expected lower-case letters, digits, hyphens and dots")
    _check(kind.to_dict(obj), "")
    templates: dict[FieldPath, Pod | PodTemplate] = {(): obj} if kind is kinds.POD else {}
    if owner := owner_kind(kind):
        for pods in owner.pod_sets(obj):
            if pods.path:
                templates[pods.path] = pods.template
            else:  # the operator makes it up, so it has no claims to look for
                _check(msgspec.to_builtins(pods.template), f"the {pods.role}'s pod")
    ephemeral = {path: _ephemeral_claims(each, document, path) for path, each in templates.items()}
    given = obj.metadata
    meta = ObjectMeta(
        name,
        (given.namespace or namespace) if kind.namespaced else "",
        creation_timestamp=format_time(now),
        labels=given.labels,
        annotations=given.annotations,
        owner_references=given.owner_references,
    )
    meta = replace(meta, uid=f"{IMAGINED}{kind.kind}-{meta.key}")
    return Manifest(source, kind, replace(obj, metadata=meta), ephemeral)


def _why_unknown(api_version: str, name: str) -> str:
    group = api_version.rpartition("/")[0]
    for kind in kinds.registered():
        if (kind.group, kind.kind) == (group, name) and kind.type is not dict:
            return f"apiVersion: we do not read {api_version}; write {kind.api_version}"
    return f"we cannot tell which pods a {name} in {api_version} makes"


def _ephemeral_claims(
    pod: Pod | PodTemplate, document: Json, path: FieldPath
) -> dict[str, PersistentVolumeClaim]:
    """Checks the pod's spec too."""
    prefix = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    field = f"{prefix}.spec".removeprefix(".")
    if not pod.spec.containers:
        raise ValueError(f"{field}.containers: a pod needs at least one")
    try:
        spec = kinds.POD.decoded_as(_Pod).from_dict(field_at(document, path)).spec
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace("`$", f"`${prefix}")) from None
    _check(msgspec.to_builtins(spec), field)
    return {each.name: each.ephemeral.volume_claim_template for each in spec.volumes if each.ephemeral}


def _check(value: Any, path: str) -> None:
    """What the types do not say: quantities, durations and counts, wherever they are."""
    if isinstance(value, list | tuple):
        for index, each in enumerate(value):
            _check(each, f"{path}[{index}]")
    for key, each in value.items() if isinstance(value, dict) else ():
        field = f"{path}.{key}".removeprefix(".")
        try:
            _check_field(path.rpartition(".")[2], key, each)
        except ValueError as error:
            raise ValueError(f"{field}: {error}") from None
        if key not in _USERS_KEYS:
            _check(each, field)


def _check_field(parent: str, key: str, value: Any) -> None:
    if (parent, key) == ("annotations", EXPECTED_RUNTIME):
        parse_duration(value)
    elif parent in _RESOURCE_LISTS and not isinstance(value, dict):
        if exact(value) < 0:
            raise ValueError(f"{value} is negative")
    elif key in _COUNTS and isinstance(value, int) and value < 0:
        raise ValueError(f"{value} is negative")
