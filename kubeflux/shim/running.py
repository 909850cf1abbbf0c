"""What each running gang must keep, for the sidecar's choice of victims."""

from collections.abc import Iterator

from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.needs import live_pods
from kubeflux.workloads.model import Declaration, Incomplete, Role
from kubeflux.workloads.readers import LonePod
from kubeflux.workloads.succeeded import has_succeeded
from kuberuntime.objects.core import Pod
from sidecar.api.ids import GangId
from sidecar.api.wire import Minimum, Running


class RunningGangs:
    """Reads a gang again only when it may have changed."""

    def __init__(self, gangs: GangCache) -> None:
        self.by_id: dict[GangId, Running] = {}
        self._gangs = gangs
        self._keepers: dict[str, GangInfo] = {}
        self._stale = dict.fromkeys(gangs.by_id)
        gangs.on_change = self._on_change

    def refresh(self) -> tuple[list[Running], list[GangId]]:
        """Returns those that have changed since the last call, and those that are no longer listed."""
        changed, ended = [], []
        stale, self._stale, self._keepers = self._stale, {}, {}
        for gang in stale:
            info = self._gangs.by_id.get(gang)
            running = _running(self._gangs, info) if info else None
            if running and running != self.by_id.get(gang):
                self.by_id[gang] = running
                changed.append(running)
            elif not running and gang in self.by_id:
                del self.by_id[gang]
                ended.append(gang)
            if info and self._may_change_unheard(info):
                self._stale[gang] = None
                self._keepers.update(dict.fromkeys(info.life.kept, info))
        return changed, ended

    def _on_change(self, info: GangInfo) -> None:
        if info.id in self.by_id or (info.pods and info.hold is None):
            self._stale[info.id] = None
        elif info.hold is None:
            self._stale.pop(info.id, None)

    def keeper_of(self, uid: str) -> GangInfo | None:
        """The gang that has room kept under this stand-in, as of the last refresh."""
        return self._keepers.get(uid)

    def _may_change_unheard(self, info: GangInfo) -> bool:
        """Nobody tells of the steps of a gang's lifecycle."""
        life = info.life
        unsettled = (
            life.busy or life.partial or life.awaiting or info.may_be_short or info in self._gangs.dirty
        )
        return bool(unsettled or 0 < info.unbound < len(info.pods))


def _running(gangs: GangCache, info: GangInfo) -> Running | None:
    pods = info.pods.values()
    if not any(map(gangs.node_of, pods)):
        return None
    if len(pods) < 2 and not (info.reader.has_priority or info.life.kept):
        alone = isinstance(info.reader, LonePod) and any(map(_has_job, pods))
        return Running(info.id, [Minimum(1, list(info.pods))]) if alone else None
    declared = gangs.read(info)
    if isinstance(declared, Incomplete):
        declared = Declaration(Role(len(pods), list(pods)))
    # While it is being bound, a member that landed after the others had gone would be stranded.
    if info.life.busy or info.life.partial:
        return Running(info.id, [Minimum(len(pods), list(info.pods))], spared=True)
    if info.life.kept:
        uids = [*(pod.uid for pod in live_pods(gangs, pods)), *sorted(info.life.kept)]
        return Running(info.id, [Minimum(len(uids), uids)], priority=declared.priority)
    return Running(info.id, list(_minimums(gangs, declared.root)), priority=declared.priority)


def _has_job(pod: Pod) -> bool:
    """The sidecar takes a Job for one gang, unless it is told that the Job's pods stand alone."""
    return pod.metadata.controller is not None and pod.metadata.controller.kind == "Job"


def _minimums(gangs: GangCache, role: Role) -> Iterator[Minimum]:
    pods = list(role.all_pods())
    succeeded = sum(map(has_succeeded, pods))
    yield Minimum(role.minimum - succeeded, [pod.metadata.uid for pod in live_pods(gangs, pods)])
    for each in role.roles:
        yield from _minimums(gangs, each)
