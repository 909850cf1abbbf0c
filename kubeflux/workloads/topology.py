"""Topology that annotations ask for, ours and Kueue's, laid over a gang however it was declared."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import msgspec

from kubeflux.workloads.model import Role, positive
from kubeflux.workloads.rank import leads, places
from kuberuntime.objects.core import Pod
from sidecar.api.annotations import PREFERRED_TOPOLOGY, REQUIRED_TOPOLOGY, SLICE_TOPOLOGY

_HOST = "kubernetes.io/hostname"
_KUEUE = "kueue.x-k8s.io/podset"
_KUEUE_ASKS = tuple(
    f"{_KUEUE}-{name}"
    for name in (
        "required-topology",
        "preferred-topology",
        "slice-required-topology",
        "slice-required-topology-constraints",
    )
)


class _Slicing(msgspec.Struct):
    topology: str
    size: int


def constrain(root: Role, asks: Mapping[str, str], first_ordinal: Callable[[Pod], int] = lambda _: 0) -> None:
    root.required = root.required or asks.get(REQUIRED_TOPOLOGY) or None
    root.preferred = root.preferred or asks.get(PREFERRED_TOPOLOGY) or None
    if SLICE_TOPOLOGY in asks or any(
        key in pod.metadata.annotations for pod in root.all_pods() for key in _KUEUE_ASKS
    ):
        led = any(map(leads, root.all_pods()))
        slices = _our_slices(asks[SLICE_TOPOLOGY]) if SLICE_TOPOLOGY in asks else []
        _subdivide(root, slices, lambda pod: first_ordinal(pod) or int(led))


def as_ours(notes: Mapping[str, str]) -> dict[str, str]:
    """An owner's annotations. There, Kueue's are about the whole gang."""
    slices = ",".join(f"{each.topology}={each.size}" for each in _kueue_slices(notes))
    ours = {
        REQUIRED_TOPOLOGY: notes.get(_KUEUE_ASKS[0]),
        PREFERRED_TOPOLOGY: notes.get(_KUEUE_ASKS[1]),
        SLICE_TOPOLOGY: slices,
    }
    return {**{key: value for key, value in ours.items() if value}, **notes}


def spans_roles(root: Role, asks: Mapping[str, str]) -> bool:
    """Whether a slice, or one of Kueue's groups of pod sets, may take pods of several roles."""
    return SLICE_TOPOLOGY in asks or any(
        f"{_KUEUE}-group-name" in pod.metadata.annotations for pod in root.all_pods()
    )


def _subdivide(role: Role, slices: Sequence[_Slicing], first_index: Callable[[Pod], int]) -> None:
    """The new roles have no minimums of their own: the gang's minimum stays as it was declared."""
    for each in role.roles:
        _subdivide(each, slices, first_index)
    pod_sets: dict[tuple[str | None, ...], list[Pod]] = {}
    for pod in role.pods:
        notes = pod.metadata.annotations
        name = notes.get(f"{_KUEUE}-group-name") or pod.metadata.labels.get(_KUEUE)
        pod_sets.setdefault((name, *map(notes.get, _KUEUE_ASKS)), []).append(pod)
    roles = []
    for (_, required, preferred, *_), pods in pod_sets.items():
        theirs = _kueue_slices(pods[0].metadata.annotations)
        cuts = [each for each in theirs if not _assigned(pods, each.topology)] if theirs else slices
        part = Role(0, pods, required=required, preferred=preferred)
        if cuts:
            members = [pod for pod in pods if not is_over(pod)]
            ranked = list(zip(members, places(members, first_index(pods[-1])), strict=True))
            part.pods, part.roles = list(filter(is_over, pods)), _slices(ranked, cuts)
        roles.append(part)
    role.pods, role.roles = (), [*role.roles, *roles]


def is_over(pod: Pod) -> bool:
    return pod.status.phase == "Failed" or bool(pod.metadata.deletion_timestamp)


def _assigned(pods: Sequence[Pod], level: str) -> bool:
    """Whether Kueue has given each waiting pod its domain. Its slices need not be runs of our ranks."""
    waiting = [pod for pod in pods if not (pod.spec.node_name or pod.spec.scheduling_gates or is_over(pod))]
    return all(
        _KUEUE in pod.metadata.labels and pod.spec.node_selector.keys() & {level, _HOST} for pod in waiting
    )


def _slices(ranked: Sequence[tuple[Pod, tuple[int, int]]], cuts: Sequence[_Slicing]) -> list[Role]:
    """By index where pods have one, so that a replacement joins the slice of the pod that it replaces."""
    slices: dict[tuple[int, int], list[tuple[Pod, tuple[int, int]]]] = {}
    for pod, (job, index) in ranked:
        slices.setdefault((job, index // cuts[0].size), []).append((pod, (job, index)))
    if len(cuts) > 1:
        return [Role(0, roles=_slices(each, cuts[1:]), required=cuts[0].topology) for each in slices.values()]
    return [Role(0, [pod for pod, _ in each], required=cuts[0].topology) for each in slices.values()]


def _our_slices(text: str) -> list[_Slicing]:
    pairs = [each.strip().rpartition("=") for each in text.split(",")]
    return _checked(
        [_Slicing(key, positive(size, f"a size in {SLICE_TOPOLOGY}")) for key, _, size in pairs],
        SLICE_TOPOLOGY,
    )


def _kueue_slices(notes: Mapping[str, str]) -> list[_Slicing]:
    one, many, size = _KUEUE_ASKS[2], _KUEUE_ASKS[3], f"{_KUEUE}-slice-size"
    if many in notes:
        try:
            return _checked(msgspec.json.decode(notes[many], type=list[_Slicing]), many)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"{many}: {error}") from None
    return [_Slicing(notes[one], positive(notes.get(size, ""), size))] if one in notes else []


def _checked(slices: list[_Slicing], annotation: str) -> list[_Slicing]:
    sizes = [each.size for each in slices]
    if len(slices) > 3 or not all(each.topology and each.size > 0 for each in slices):
        raise ValueError(f"{annotation} takes up to three levels, each a node label key and a size")
    if any(wider % narrower for wider, narrower in pairwise(sizes)):
        raise ValueError(f"{annotation}: each size must divide the one before it")
    return slices
