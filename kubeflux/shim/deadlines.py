"""How long a gang that runs may lack members: those that are yet to be made, and those that it has lost."""

from kubeflux.config import Gangs
from kubeflux.shim.cache import GangCache, GangInfo
from kubeflux.shim.needs import live_pods, waiting_pods
from kubeflux.shim.partial_bind import has_minimum
from kubeflux.workloads.model import Incomplete
from kubeflux.workloads.succeeded import has_succeeded
from sidecar.api.annotations import parse_duration, read_placement


class Deadlines:
    def __init__(self, config: Gangs, gangs: GangCache) -> None:
        self._gangs, self._keep_room_for = gangs, parse_duration(config.keep_room_for)
        self._requeue_after = None if config.requeue_after is None else parse_duration(config.requeue_after)

    def keeps_room_until(self, info: GangInfo, now: float) -> float | None:
        """None if it awaits nobody. Time runs from the first bind, as its pods show it, so a restart adds none."""
        live, declared = live_pods(self._gangs, info.pods.values()), self._gangs.read_whole(info)
        if not live or isinstance(declared, Incomplete):
            return None
        if not (declared.late or (info.life.kept and waiting_pods(self._gangs, info))):
            return None
        placements = (read_placement(pod.metadata.annotations) for pod in live)
        began = min((each.at for each in placements if each), default=now)
        return began + (self._keep_room_for if declared.keep_room_for is None else declared.keep_room_for)

    def may_run_short_for(self, info: GangInfo) -> float | None:
        """None if it has its minimum, has nothing running, or may run short for ever."""
        live = {pod.uid for pod in live_pods(self._gangs, info.pods.values())}
        if not live or isinstance(declared := self._gangs.read(info), Incomplete):
            return None
        if has_minimum(declared.root, lambda pod: pod.uid in live or has_succeeded(pod)):
            return None
        return self._requeue_after if declared.requeue_after is None else declared.requeue_after
