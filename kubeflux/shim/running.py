"""What each running gang must keep, for the sidecar's choice of victims."""

from collections.abc import Iterator

from kubeflux.shim.cache import GangCache
from kubeflux.shim.needs import live_pods
from kubeflux.workloads.model import Declaration, Incomplete, Role
from kubeflux.workloads.readers import LonePod
from kubeflux.workloads.succeeded import has_succeeded
from kuberuntime.objects.core import Pod
from sidecar.api.wire import Minimum, Running


def running_gangs(gangs: GangCache) -> list[Running]:
    running = []
    for info in gangs.by_id.values():
        pods = info.pods.values()
        if not any(map(gangs.node_of, pods)):
            continue
        if len(pods) < 2 and not (info.reader.has_priority or info.life.kept):
            if isinstance(info.reader, LonePod) and any(map(_has_job, pods)):
                running.append(Running(info.id, [Minimum(1, list(info.pods))]))
            continue
        declared = gangs.read(info)
        if isinstance(declared, Incomplete):
            declared = Declaration(Role(len(pods), list(pods)))
        # While it is being bound, a member that landed after the others had gone would be stranded.
        if info.life.busy or info.life.partial:
            running.append(Running(info.id, [Minimum(len(pods), list(info.pods))], spared=True))
        elif info.life.kept:
            uids = [*(pod.uid for pod in live_pods(gangs, pods)), *sorted(info.life.kept)]
            running.append(Running(info.id, [Minimum(len(uids), uids)], priority=declared.priority))
        else:
            running.append(
                Running(info.id, list(_minimums(gangs, declared.root)), priority=declared.priority)
            )
    return running


def _has_job(pod: Pod) -> bool:
    """The sidecar takes a Job for one gang, unless it is told that the Job's pods stand alone."""
    return pod.metadata.controller is not None and pod.metadata.controller.kind == "Job"


def _minimums(gangs: GangCache, role: Role) -> Iterator[Minimum]:
    pods = list(role.all_pods())
    succeeded = sum(map(has_succeeded, pods))
    yield Minimum(role.minimum - succeeded, [pod.metadata.uid for pod in live_pods(gangs, pods)])
    for each in role.roles:
        yield from _minimums(gangs, each)
