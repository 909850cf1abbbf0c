"""Pods that do not exist yet, as the API server would make them from a template."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from kuberuntime.objects.core import (
    Container,
    Pod,
    PodSpec,
    PodTemplate,
    PriorityClass,
    ResourceRequirements,
    Toleration,
)
from kuberuntime.objects.meta import ObjectMeta

IMAGINED = "imagined-"
_DEFAULT_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{key}", "Exists", effect="NoExecute")
    for key in ("not-ready", "unreachable")
)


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
    return Pod(meta, _admitted(template.spec, classes))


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
