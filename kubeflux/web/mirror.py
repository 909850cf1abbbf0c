"""A whole cluster in the page's own engine. Waiting gangs are as the scheduler has described them on their pods."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from kubeflux.answers.one_namespace import waiting_as_told
from kubeflux.answers.snapshot import Snapshot
from kubeflux.shim.cache import GangCache
from kubeflux.shim.standing import standings
from kubeflux.shim.status import by_end, known_time
from kubeflux.shim.views import Running, Standings, Status, Waiting
from kubeflux.web.sight import Sight
from sidecar.api import wire
from sidecar.api.ids import GangId
from sidecar.api.teams import team_named_by
from sidecar.engine import Engine
from sidecar.queries.occupancy import Occupant

_time = lru_cache(maxsize=2**16)(known_time)


class Mirror:
    """Changes that are put into `cache` reach the engine at once. It never matches, so it holds no room."""

    def __init__(self, origin: Snapshot, clock: Callable[[], float]) -> None:
        self.cache, self._clock = origin.cache(), clock
        self.origin = replace(origin, objects=[])
        self._engine = Engine(self.cache, origin.config.sidecar, clock, origin.topology, origin.history)
        self._session = self._engine.open(wire.Open("ui", version=wire.VERSION)).session
        names = [each.scheduler_name for each in origin.config.profiles]
        self._gangs = GangCache(self.cache, names, clock, watched=False)

    def snapshot(self) -> Snapshot:
        return replace(self.origin, taken=self._clock(), objects=list(self.cache.objects()))

    def tick(self) -> None:
        self._engine.tick()
        self._engine.events.take()  # they are for a shim, and would pile up

    def sight(self, waiting: list[Waiting] | None = None) -> Sight:
        nodes = sorted(self._engine.occupancy(), key=lambda node: (_natural(node.rack), _natural(node.name)))
        members: dict[GangId, list[Occupant]] = {}
        for node in nodes:
            for pod in node.pods:
                if info := self._gangs.info_of(pod.uid):
                    pod.gang = info.id
                members.setdefault(pod.gang, []).append(pod)
        running = [
            running_row(pods)
            for gang, pods in members.items()
            if gang in self._gangs.by_id or _is_notable(pods)
        ]
        return Sight(
            Status(self._as_told() if waiting is None else waiting, by_end(running)),
            {node.name: node for node in nodes},
            {str(gang): pods for gang, pods in members.items()},
            {team.name: team.line for team in self._gangs.teams},
        )

    def team_names(self) -> list[str]:
        return sorted(team.name for team in self._gangs.teams)

    def standings(self, waiting: Sequence[Waiting]) -> Standings:
        census = self._engine.census(wire.Census(self._session, None))
        return standings(self._gangs.teams, census, ((row.team, row.pods) for row in waiting))

    def _as_told(self) -> list[Waiting]:
        rows = []
        for info in self._gangs:
            if info.unbound and (row := waiting_as_told(info.id, pods := list(info.pods.values()))):
                row.team = row.team or self._gangs.teams.team_of(info.id.namespace, team_named_by(pods[0]))
                rows.append(row)
        return sorted(rows, key=lambda row: (row.position is None, row.position, row.gang))


def running_row(pods: Sequence[Occupant]) -> Running:
    ends = [pod.end for pod in pods if pod.end is not None]
    return Running(
        str(pods[0].gang),
        len(pods),
        len({pod.node for pod in pods}),
        _time(min(pod.start for pod in pods)) or "",
        _time(max(ends)) if len(ends) == len(pods) else None,
        pods[0].team,
    )


def _is_notable(pods: Sequence[Occupant]) -> bool:
    """Of another scheduler's gang: it will end, or has GPUs."""
    return any(pod.gpus or not pod.service for pod in pods)


@lru_cache(maxsize=2**16)
def _natural(name: str) -> str:
    """Puts gpu-2 before gpu-10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(12), name)
