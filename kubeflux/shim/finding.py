"""Which gang a user means by a name, such as train, job/train or that of a pod."""

from collections.abc import Iterable, Iterator, Mapping

from kubeflux.config import nearest
from kubeflux.workloads.owners import Owners
from kuberuntime.objects.core import Pod
from sidecar.api.ids import GangId

Named = tuple[str, str, str]
"""An object's apiVersion, kind and name."""
_SHORT_NAMES = {("batch.volcano.sh", "Job"): "vcjob", ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): "lw"}
"""As kubectl has them, less a final s."""


class NoSuchGang(ValueError):
    pass


def owners_of(pod: Pod, owners: Owners) -> list[Named]:
    chain = ((version, kind, key.partition("/")[2]) for version, kind, key in owners.chain(pod))
    return list(dict.fromkeys(chain))


def names_of(pods: Iterable[Pod], owners: Owners) -> Iterator[Named]:
    for pod in pods:
        yield "v1", "Pod", pod.metadata.name
        yield from ((each.api_version, each.kind, each.name) for each in pod.metadata.owner_references)
        yield from owners_of(pod, owners)


def find_gang(gangs: Mapping[GangId, Iterable[Named]], namespace: str, name: str) -> GangId:
    """`gangs` are the namespace's, those that wait first, each with its pods and their owners."""
    kind, _, name = name.lower().rpartition("/")
    kind = kind.partition(".")[0].removesuffix("s")
    named = [gang for gang in gangs if gang.name == name and gang.kind.lower().endswith(kind)]
    if exact := [gang for gang in named if kind in ("", gang.kind.lower())]:
        return exact[0]
    for gang, objects in gangs.items():
        for version, its, theirs in objects:
            if name == theirs and kind in (
                "",
                its.lower(),
                _SHORT_NAMES.get((version.partition("/")[0], its)),
            ):
                return gang
    if named:
        return named[0]
    hint = f"; {nearest(name, sorted(gang.name for gang in gangs)[:1000])}"[:200] if gangs else ""
    raise NoSuchGang(f"no pod of ours in the namespace {namespace} is, or belongs to, {name!r}{hint}")
