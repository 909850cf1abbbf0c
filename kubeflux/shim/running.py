"""What each running gang must keep, for the sidecar's choice of victims."""

from collections.abc import Iterator

from kubeflux.shim.assessment import live_pods
from kubeflux.shim.gangs.model import Declaration, Incomplete, Role
from kubeflux.shim.gangs.readers import WITH_PRIORITY, LonePod
from kubeflux.shim.gangs.succeeded import has_succeeded
from kubeflux.shim.roster import Roster
from kuberuntime.objects.core import Pod
from sidecar.wire import Floor, Running


def running_below(roster: Roster, priority: int) -> list[Running]:
    """The gangs that have members of a lower priority, with what each must keep."""
    running = []
    for record in roster.gangs.values():
        pods = record.pods.values()
        if all(pod.spec.priority >= priority for pod in pods):
            continue
        if len(pods) < 2 and not isinstance(record.reader, WITH_PRIORITY):
            if isinstance(record.reader, LonePod) and any(map(_has_job, pods)):
                running.append(Running(record.key, [Floor(1, list(record.pods))]))
            continue
        declared = roster.read(record)
        if isinstance(declared, Incomplete):
            declared = Declaration(Role(len(pods), list(pods)))
        outranks = declared.priority is not None and declared.priority >= priority
        # While it is being bound, a member that landed after the others had gone would be stranded.
        if outranks or record.busy or record.forming:
            running.append(Running(record.key, [Floor(len(pods), list(record.pods))], spared=True))
        else:
            running.append(
                Running(record.key, list(_floors(roster, declared.root)), priority=declared.priority)
            )
    return running


def _has_job(pod: Pod) -> bool:
    """The sidecar takes a Job for one gang, unless it is told that the Job's pods stand alone."""
    return pod.metadata.controller is not None and pod.metadata.controller.kind == "Job"


def _floors(roster: Roster, role: Role) -> Iterator[Floor]:
    pods = list(role.all_pods())
    succeeded = sum(map(has_succeeded, pods))
    yield Floor(role.minimum - succeeded, [pod.metadata.uid for pod in live_pods(roster, pods)])
    for each in role.roles:
        yield from _floors(roster, each)
