"""Pods that do not exist yet, as the API server would make them from a template."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from kuberuntime import kinds
from kuberuntime.cache import Cache
from kuberuntime.objects.core import (
    Container,
    LimitRange,
    Pod,
    PodAffinity,
    PodAffinityTerm,
    PodSpec,
    PodTemplate,
    PriorityClass,
    ResourceRequirements,
    RuntimeClass,
    Toleration,
    TopologySpreadConstraint,
)
from kuberuntime.objects.meta import LabelSelector, ObjectMeta, Requirement, ResourceList

IMAGINED = "imagined-"
_DEFAULT_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{key}", "Exists", effect="NoExecute")
    for key in ("not-ready", "unreachable")
)
_Term = TypeVar("_Term", PodAffinityTerm, TopologySpreadConstraint)


class Admission:
    """What the API server's own admission plugins add to a new pod."""

    def __init__(self, cache: Cache) -> None:
        self._priorities = cache.store(kinds.PRIORITY_CLASS)
        self._runtimes = cache.store(kinds.RUNTIME_CLASS)
        self._ranges = cache.store(kinds.LIMIT_RANGE)
        self._ranges.index("namespace", lambda each: (each.metadata.namespace,))

    def admit(self, template: PodTemplate, meta: ObjectMeta, labels: Mapping[str, str] = {}) -> Pod:
        pod = pod_from_template(template, meta, self._priorities.values(), labels)
        spec = pod.spec
        for each in sorted(self._ranges.lookup("namespace", meta.namespace), key=lambda r: r.metadata.name):
            spec = _with_defaults(spec, each)
        if runtime := self._runtimes.get(spec.runtime_class_name):
            spec = _with_runtime(spec, runtime)
        return Pod(pod.metadata, spec)


def pod_from_template(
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
    containers = tuple(map(_with_requests, spec.containers))
    inits = tuple(map(_with_requests, spec.init_containers))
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


def _with_defaults(spec: PodSpec, limit_range: LimitRange) -> PodSpec:
    """A container's own limit has become its request by now, so a default request does not replace that."""
    limits: ResourceList = {}
    requests: ResourceList = {}
    for item in limit_range.spec.limits:
        if item.type == "Container":
            limits |= item.max | item.default
            requests |= item.min | item.max | item.default | item.default_request

    def filled(container: Container) -> Container:
        own = container.resources
        resources = replace(own, limits=limits | own.limits, requests=requests | own.requests)
        return replace(container, resources=resources)

    return replace(
        spec,
        containers=tuple(map(filled, spec.containers)),
        init_containers=tuple(map(filled, spec.init_containers)),
    )


def _with_runtime(spec: PodSpec, runtime: RuntimeClass) -> PodSpec:
    return replace(
        spec,
        overhead=spec.overhead or runtime.overhead.pod_fixed,
        node_selector=spec.node_selector | runtime.scheduling.node_selector,
        tolerations=(*spec.tolerations, *runtime.scheduling.tolerations),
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
    return replace(spec, affinity=affinity)


def spread_of(pod: Pod) -> list[TopologySpreadConstraint]:
    """With matchLabelKeys in the selectors. Before Kubernetes 1.34 the API server left that to the scheduler."""
    return [_narrowed(each, pod.metadata.labels) for each in pod.spec.topology_spread_constraints]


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
    return replace(selector, match_expressions=tuple(dict.fromkeys((*selector.match_expressions, *more))))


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
