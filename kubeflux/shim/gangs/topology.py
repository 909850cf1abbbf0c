"""Topology that annotations ask for, ours and Kueue's, laid over a gang however it was declared."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import msgspec

from kubeflux.shim.gangs.model import Role, positive
from kubeflux.shim.gangs.rank import rank
from kuberuntime.objects.core import Pod

REQUIRED = "kubeflux.io/required-topology"
PREFERRED = "kubeflux.io/preferred-topology"
SLICES = "kubeflux.io/slice-topology"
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


def constrain(root: Role, asks: Mapping[str, str]) -> None:
    root.required = root.required or asks.get(REQUIRED) or None
    root.preferred = root.preferred or asks.get(PREFERRED) or None
    if SLICES in asks or any(
        key in pod.metadata.annotations for pod in root.all_pods() for key in _KUEUE_ASKS
    ):
        _subdivide(root, _our_slices(asks[SLICES]) if SLICES in asks else [])


def _subdivide(role: Role, slices: Sequence[_Slicing]) -> None:
    """The new roles have no floors of their own: the gang's minimum stays as it was declared."""
    for each in role.roles:
        _subdivide(each, slices)
    pod_sets: dict[tuple[str | None, ...], list[Pod]] = {}
    for pod in role.pods:
        notes = pod.metadata.annotations
        name = notes.get(f"{_KUEUE}-group-name") or pod.metadata.labels.get(_KUEUE)
        pod_sets.setdefault((name, *map(notes.get, _KUEUE_ASKS)), []).append(pod)
    roles = []
    for (_, required, preferred, *_), pods in pod_sets.items():
        theirs = _kueue_slices(pods[0].metadata.annotations)
        roles.append(_sliced(Role(0, pods, required=required, preferred=preferred), theirs or slices))
    role.pods, role.roles = (), [*role.roles, *roles]


def _sliced(role: Role, slices: Sequence[_Slicing]) -> Role:
    """By index where pods have one, so that a replacement joins the slice of the pod that it replaces."""
    if not slices:
        return role
    pods = [pod for pod in role.pods if pod.status.phase != "Failed" and not pod.metadata.deletion_timestamp]
    places = [rank(pod)[:2] for pod in pods]
    if any(index < 0 for _, index in places):
        places = [(0, position) for position in range(len(pods))]
    members: dict[tuple[int, int], list[Pod]] = {}
    for pod, (job, index) in zip(pods, places, strict=True):
        members.setdefault((job, index // slices[0].size), []).append(pod)
    role.pods = [pod for pod in role.pods if pod.status.phase == "Failed" or pod.metadata.deletion_timestamp]
    role.roles = [
        _sliced(Role(0, each, required=slices[0].topology), slices[1:]) for each in members.values()
    ]
    return role


def _our_slices(text: str) -> list[_Slicing]:
    pairs = [each.strip().rpartition("=") for each in text.split(",")]
    return _checked([_Slicing(key, positive(size, f"a size in {SLICES}")) for key, _, size in pairs], SLICES)


def _kueue_slices(notes: Mapping[str, str]) -> list[_Slicing]:
    one, many, size = _KUEUE_ASKS[2], _KUEUE_ASKS[3], f"{_KUEUE}-slice-size"
    if many in notes:
        try:
            return _checked(msgspec.json.decode(notes[many], type=list[_Slicing]), many)
        except msgspec.DecodeError as error:
            raise ValueError(f"{many}: {error}") from None
    return [_Slicing(notes[one], positive(notes.get(size, ""), size))] if one in notes else []


def _checked(slices: list[_Slicing], annotation: str) -> list[_Slicing]:
    sizes = [each.size for each in slices]
    if len(slices) > 3 or not all(each.topology and each.size > 0 for each in slices):
        raise ValueError(f"{annotation} takes up to three levels, each a node label key and a size")
    if any(wider % narrower for wider, narrower in pairwise(sizes)):
        raise ValueError(f"{annotation}: each size must divide the one before it")
    return slices
