"""The gangs that a workload's pods will form, before any of those pods exists."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kubeflux.workloads.model import Declaration, Incomplete, Role
from kubeflux.workloads.owner_kind import GROUP_SIZE, PodSet, minimum_of, opts_out
from kubeflux.workloads.readers import LonePod, Readers
from kubeflux.workloads.templates import Admission
from kubeflux.workloads.topology import constrain
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import ObjectMeta
from sidecar.api.wire import MAX_IMAGINED


def foresee(
    pod_sets: Sequence[PodSet], like: ObjectMeta, admission: Admission, readers: Readers
) -> Declaration:
    """One role for each gang, of pods that are named after `like`. A ValueError says why they cannot be placed."""
    if not 0 < sum(each.count for each in pod_sets) <= MAX_IMAGINED:
        raise ValueError(f"a gang has from 1 to {MAX_IMAGINED} pods")
    gangs: dict[tuple[object, ...], list[Pod]] = {}
    for job, pod in _pods(pod_sets, like, admission):
        reader, name = readers.gang_of(pod)
        gangs.setdefault(job if isinstance(reader, LonePod) else (reader, name), []).append(pod)
    declared = [_declaration(pods, readers) for pods in gangs.values()]
    return Declaration(
        Role(0, roles=[each.root for each in declared]),
        {key: value for each in declared for key, value in each.annotations.items()},
        priority=min((each.priority for each in declared if each.priority is not None), default=None),
        labels={key: value for each in declared for key, value in each.labels.items()},
    )


def _pods(
    pod_sets: Sequence[PodSet], like: ObjectMeta, admission: Admission
) -> Iterator[tuple[tuple[str, int], Pod]]:
    """Each with the job that will make it."""
    for number, each in enumerate(pod_sets):
        for index in range(each.count):
            pod = admission.admit(each.template, replace(like, name=f"{like.name}-{number}-{index}"))
            yield (each.job, index * each.replicas // each.count), pod


def _declaration(pods: Sequence[Pod], readers: Readers) -> Declaration:
    """A group that does not exist yet, or that has other members too, is taken to need all these pods."""
    meta = pods[-1].metadata
    reader, name = readers.gang_of(pods[-1])
    if isinstance(reader, LonePod):
        minimum = 1 if opts_out(meta.annotations) else minimum_of(len(pods), meta.labels.get(GROUP_SIZE))
    else:
        declared = readers.read(
            reader, f"{meta.namespace}/{name}", pods, collected={}, now=0
        )  # none is late yet
        if not isinstance(declared, Incomplete) and _is_met_by(declared.root, pods):
            return declared
        minimum = len(pods)
    root = Role(minimum, pods)
    constrain(root, meta.annotations)
    return Declaration(root, meta.annotations)


def _is_met_by(root: Role, pods: Sequence[Pod]) -> bool:
    def has_its_minimum(role: Role) -> bool:
        return sum(1 for _ in role.all_pods()) >= role.total_minimum and all(map(has_its_minimum, role.roles))

    return has_its_minimum(root) and sum(1 for _ in root.all_pods()) == len(pods)
