"""What a Kueue Workload says: its conditions, and the pods that it will have once it is admitted."""

import copy
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from kubeflux.workloads.owner_kind import Owner, PodSet, inherited
from kubeflux.workloads.registry import owner_kinds
from kuberuntime.kinds import Json, metadata_of
from kuberuntime.objects.core import PodTemplate
from kuberuntime.objects.meta import parse_time
from sidecar.api.annotations import HOLD

_POD_SET = "kueue.x-k8s.io/podset"


def true_since(obj: Json, condition: str) -> float | None:
    for each in obj.get("status", {}).get("conditions", ()):
        if each["type"] == condition and each["status"] == "True":
            return parse_time(each["lastTransitionTime"])
    return None


def is_true(obj: Json, condition: str) -> bool:
    return true_since(obj, condition) is not None


def has_quota(workload: Json) -> bool:
    over = (
        is_true(workload, "Evicted")
        or is_true(workload, "Finished")
        or workload["metadata"].get("deletionTimestamp")
        or workload.get("spec", {}).get("active") is False
    )
    return is_true(workload, "QuotaReserved") and not over


def awaits_topology(workload: Json) -> bool:
    """Kueue assigns it in a second pass, when all checks are Ready, if one of them brings the nodes."""
    return any(each.get("delayedTopologyRequest") == "Pending" for each in _assignments(workload).values())


def pod_sets(workload: Json, flavors: dict[str, Json], owner: Owner | None) -> Iterator[PodSet]:
    """Kueue copies none of the owner's labels and annotations to the Workload, so those come separately."""
    assignments = _assignments(workload)
    for pod_set in workload["spec"]["podSets"]:
        name = pod_set["name"]
        assigned = assignments.get(name, {})
        template = _as_started(workload, pod_set, assigned, flavors)
        if owner:
            template = inherited(template, owner)
            kind = next(k for k in owner_kinds() if k.name == owner.kind)
            template.metadata.labels.update(kind.owner_labels(owner.key.partition("/")[2], owner.uid))
        if domains := _domains(assigned.get("topologyAssignment")):
            yield from (PodSet(_confined(template, domain), count, name) for domain, count in domains)
        else:
            count = assigned.get("count", pod_set.get("count", 1))
            yield PodSet(template, count, name, _jobs_in(pod_set))


def _assignments(workload: Json) -> dict[str, Json]:
    admission = workload["status"].get("admission", {})
    return {each["name"]: each for each in admission.get("podSetAssignments", ())}


def _as_started(workload: Json, pod_set: Json, assigned: Json, flavors: dict[str, Json]) -> PodTemplate:
    """With what Kueue adds for the assigned flavors, and for every check, and with the Workload's annotations."""
    name, template = pod_set["name"], copy.deepcopy(pod_set["template"])
    spec, meta = template.setdefault("spec", {}), template.setdefault("metadata", {})
    extras = [flavors.get(each, {}) for each in sorted(set(assigned.get("flavors", {}).values()))]
    for check in workload["status"].get("admissionChecks", ()):
        extras += [update for update in check.get("podSetUpdates", ()) if update["name"] == name]
    selector, labels = spec.setdefault("nodeSelector", {}), meta.setdefault("labels", {})
    for extra in extras:
        selector |= extra.get("nodeLabels", {}) | extra.get("nodeSelector", {})
        labels |= extra.get("labels", {})
        meta.setdefault("annotations", {}).update(extra.get("annotations", {}))
        spec.setdefault("tolerations", []).extend(extra.get("tolerations", ()))
    labels |= {_POD_SET: name, HOLD: workload["metadata"]["uid"]}
    meta.setdefault("annotations", {}).update(metadata_of(workload).annotations)
    return msgspec.convert(template, PodTemplate)


def _jobs_in(pod_set: Json) -> int:
    """A JobSet has one pod set for all the replicas of a Job."""
    request = pod_set.get("topologyRequest", {})
    replicated = request.get("subGroupIndexLabel") == "jobset.sigs.k8s.io/job-index"
    return max(request.get("subGroupCount", 1), 1) if replicated else 1


def _confined(template: PodTemplate, domain: dict[str, str]) -> PodTemplate:
    """By choosing the domains, Kueue has met what its own annotations ask."""
    meta, spec = template.metadata, template.spec
    asks = {key: value for key, value in meta.annotations.items() if not key.startswith(_POD_SET)}
    return PodTemplate(
        replace(meta, annotations=asks), replace(spec, node_selector=spec.node_selector | domain)
    )


def _domains(assignment: Json | None) -> list[tuple[dict[str, str], int]]:
    """The node labels of each domain that Kueue chose, and how many pods go there."""
    domains = []
    for piece in assignment["slices"] if assignment else ():
        assert assignment is not None
        counts = piece["podCounts"]
        for index in range(piece["domainCount"]):
            labels = {
                key: _value(each, index)
                for key, each in zip(assignment["levels"], piece["valuesPerLevel"], strict=True)
            }
            domains.append(
                (labels, counts["universal"] if "universal" in counts else counts["individual"][index])
            )
    return domains


def _value(level: Json, index: int) -> str:
    if "universal" in level:
        return str(level["universal"])
    each = level["individual"]
    return f"{each.get('prefix', '')}{each['roots'][index]}{each.get('suffix', '')}"
