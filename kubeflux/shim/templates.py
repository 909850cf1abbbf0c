"""Pods that do not exist yet, as the API server would make them from a template."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from kuberuntime.objects.core import (
    Container,
    Pod,
    PodAffinity,
    PodAffinityTerm,
    PodSpec,
    PodTemplate,
    PriorityClass,
    ResourceRequirements,
    Toleration,
    TopologySpreadConstraint,
)
from kuberuntime.objects.meta import LabelSelector, ObjectMeta, Requirement

IMAGINED = "imagined-"
_DEFAULT_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{key}", "Exists", effect="NoExecute")
    for key in ("not-ready", "unreachable")
)
_Term = TypeVar("_Term", PodAffinityTerm, TopologySpreadConstraint)


def imagine(
    template: PodTemplate,
    meta: ObjectMeta,
    classes: Collection[PriorityClass],
    labels: Mapping[str, str] = {},
) -> Pod:
    """`meta` gives the name, namespace, owner and age."""
    meta = replace(
        meta,
        uid=f"{IMAGINED}{meta.key}",
        labels={**template.metadata.labels, **labels},
        annotations=template.metadata.annotations,
    )
    return Pod(meta, _with_label_keys(_admitted(template.spec, classes), meta.labels))


def _admitted(spec: PodSpec, classes: Collection[PriorityClass]) -> PodSpec:
    name = spec.priority_class_name
    chosen = next(
        (each for each in classes if (each.metadata.name == name if name else each.global_default)), None
    )
    if name and chosen is None:
        raise ValueError(f"PriorityClass {name} does not exist")
    containers, inits = (
        tuple(map(_with_requests, spec.containers)),
        tuple(map(_with_requests, spec.init_containers)),
    )
    return replace(
        spec,
        containers=containers,
        init_containers=inits,
        resources=spec.resources and _with_pod_requests(spec.resources, (*containers, *inits)),
        tolerations=(*spec.tolerations, *_DEFAULT_TOLERATIONS),
        scheduling_gates=(),
        # An ephemeral volume's claim comes with the pod.
        volumes=tuple(volume for volume in spec.volumes if volume.ephemeral is None),
        priority=chosen.value if chosen else spec.priority,
        preemption_policy=chosen.preemption_policy if chosen else spec.preemption_policy,
    )


def _with_label_keys(spec: PodSpec, labels: Mapping[str, str]) -> PodSpec:
    """The API server writes matchLabelKeys and mismatchLabelKeys into the selectors, with the pod's values."""

    def of_pods(rules: PodAffinity | None) -> PodAffinity | None:
        return rules and PodAffinity(
            tuple(_narrowed(each, labels) for each in rules.required),
            tuple(
                replace(each, pod_affinity_term=_narrowed(each.pod_affinity_term, labels))
                for each in rules.preferred
            ),
        )

    if affinity := spec.affinity:
        affinity = replace(
            affinity,
            pod_affinity=of_pods(affinity.pod_affinity),
            pod_anti_affinity=of_pods(affinity.pod_anti_affinity),
        )
    spread = tuple(_narrowed(each, labels) for each in spec.topology_spread_constraints)
    return replace(spec, affinity=affinity, topology_spread_constraints=spread)


def _narrowed(term: _Term, labels: Mapping[str, str]) -> _Term:
    if term.label_selector is None:
        return term
    unlike = term.mismatch_label_keys if isinstance(term, PodAffinityTerm) else ()
    return replace(
        term, label_selector=_with_own_values(term.label_selector, term.match_label_keys, unlike, labels)
    )


def _with_own_values(
    selector: LabelSelector, like: Sequence[str], unlike: Sequence[str], labels: Mapping[str, str]
) -> LabelSelector:
    more = [
        Requirement(key, operator, (labels[key],))
        for operator, keys in (("In", like), ("NotIn", unlike))
        for key in keys
        if key in labels
    ]
    return replace(selector, match_expressions=(*selector.match_expressions, *more))


def _with_requests(container: Container) -> Container:
    resources = container.resources
    return replace(container, resources=replace(resources, requests=resources.limits | resources.requests))


def _with_pod_requests(
    whole: ResourceRequirements, containers: Collection[Container]
) -> ResourceRequirements:
    """A pod's limit stands for its request, unless a container has one. Huge pages are never overcommitted."""
    asked = {name for each in containers for name in each.resources.requests}
    implied = {n: limit for n, limit in whole.limits.items() if n not in asked or n.startswith("hugepages-")}
    return replace(whole, requests=implied | whole.requests)
