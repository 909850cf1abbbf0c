"""Answers for someone who may read one namespace, from what the scheduler has written on its pods."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import asdict

from kubeflux.answers.snapshot import NoRights
from kubeflux.shim.cache import GangCache
from kubeflux.shim.finding import Named, find_gang, names_of
from kubeflux.shim.notices import Turn, Why, read_notice
from kubeflux.shim.status import by_end, known_time
from kubeflux.shim.views import Explanation, Running, Standings, Status, Waiting
from kubeflux.workloads.registry import owner_kinds
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.cache import StaticCache
from kuberuntime.errors import ApiError, NotFound
from kuberuntime.kinds import Kind
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import find_condition, format_time, parse_time
from sidecar.api.annotations import ESTIMATED_START, LATEST_START, PLACEMENT, WAITING, read_placement
from sidecar.api.ids import GangId

_SEEN = "This is what the scheduler has written on the pods of {}. Rights to read the whole cluster would add"


class OneNamespace:
    def __init__(self, cache: StaticCache, namespace: str) -> None:
        self._namespace = namespace
        pods = cache.store(kinds.POD).values()
        ours = (pod for pod in pods if not pod.metadata.annotations.keys().isdisjoint((PLACEMENT, WAITING)))
        seen = GangCache(cache, {"kubeflux", *(pod.spec.scheduler_name for pod in ours)}, watched=False)
        self._owners = seen.readers.owners
        self._gangs: dict[GangId, list[Pod]] = {}
        for pod in sorted(pods, key=lambda pod: (not _waits(pod), pod.metadata.name)):
            if info := seen.info_of(pod.uid):
                self._gangs.setdefault(_stated_gang(pod) or info.id, []).append(pod)

    @classmethod
    async def read(cls, api: Api, namespace: str) -> "OneNamespace":
        """Only the pods must be readable. Their owners sort those that the scheduler has yet to write to."""
        cache = StaticCache()

        async def put(kind: Kind[Any]) -> None:
            try:
                for each in await api.list(kind, namespace):
                    cache.put(each, kind)
            except NotFound:
                pass
            except ApiError as error:
                problem = f"cannot list {kind.plural}: {error}"
                if error.transient:
                    raise ConnectionError(problem) from None
                if kind is kinds.POD:
                    raise ValueError(f"{problem}; name a namespace of yours with -n") from None
                cache.forbid(kind, str(error))

        await put(kinds.POD)
        await asyncio.gather(*(put(each.api) for each in owner_kinds()))
        return cls(cache, namespace)

    async def status(self) -> Status:
        waiting = [row for gang, pods in self._gangs.items() if (row := waiting_as_told(gang, pods))]
        running = [busy for gang, pods in self._gangs.items() if (busy := _running(gang, pods))]
        waiting.sort(key=lambda row: (row.position is None, row.position, row.gang))
        note = f"{_SEEN.format(self._namespace)} other namespaces, and exact positions beyond the tenth."
        return Status(waiting, by_end(running), [note])

    async def teams(self) -> Standings:
        raise NoRights("cannot show teams, whose use spans namespaces")

    async def explain(self, namespace: str, name: str) -> Explanation:
        gangs = {gang: self._names(pods) for gang, pods in self._gangs.items() if gang.namespace == namespace}
        pods = self._gangs[gang := find_gang(gangs, namespace, name)]
        found = Explanation(str(gang), {pod.metadata.name: pod.spec.node_name for pod in pods if _runs(pod)})
        if row := waiting_as_told(gang, pods):
            more = "what rules out each node, the nearest miss, and remedies."
            found.waiting, found.notes = row, [f"{_SEEN.format(namespace)} {more}"]
        return found

    def _names(self, pods: Sequence[Pod]) -> Iterator[Named]:
        yield from names_of(pods, self._owners)
        for pod in pods:
            yield from notice.owners if (notice := read_notice(pod.metadata.annotations)) else ()


def _stated_gang(pod: Pod) -> GangId | None:
    """The scheduler sees operators' objects that we may not."""
    meta = pod.metadata
    placement, notice = read_placement(meta.annotations), read_notice(meta.annotations)
    stated = (placement and placement.gang) or (notice and notice.gang)
    return GangId(stated[0], meta.namespace, stated[1]) if stated else None


def _waits(pod: Pod) -> bool:
    return not (pod.spec.node_name or pod.finished or pod.metadata.deletion_timestamp)


def _runs(pod: Pod) -> bool:
    return bool(pod.spec.node_name) and not (pod.finished or pod.metadata.deletion_timestamp)


def waiting_as_told(gang: GangId, members: Sequence[Pod]) -> Waiting | None:
    if not (pods := list(filter(_waits, members))):
        return None
    notices = ((pod, read_notice(pod.metadata.annotations)) for pod in pods)
    told = ((pod, notice.why, notice.turn) for pod, notice in notices if notice and notice.why)
    lead, why, turn = next(told, None) or (pods[0], _by_condition(pods[0]), Turn())
    row = Waiting(str(gang), len(pods), position=turn.position, **asdict(why))
    row.priority, row.team = turn.priority, turn.team
    row.placement = {pod.metadata.name: node for pod in pods if (node := pod.status.nominated_node_name)}
    start, latest = (_moment(lead.metadata.annotations.get(key)) for key in (ESTIMATED_START, LATEST_START))
    row.start, row.latest_start = known_time(start), known_time(latest)
    row.end = known_time(start + turn.runtime) if start is not None and turn.runtime else None
    return row


def _by_condition(pod: Pod) -> Why:
    """For a gated pod, a new one, or one that an earlier release has refused."""
    if (condition := find_condition(pod.status.conditions, "PodScheduled")) and condition.message:
        return Why("gang" if pod.spec.scheduling_gates else "unknown", condition.message)
    return Why("unknown", "the scheduler has written nothing on it yet")


def _running(gang: GangId, members: Sequence[Pod]) -> Running | None:
    if not (pods := list(filter(_runs, members))):
        return None
    starts, ends, team = [], [], ""
    for pod in pods:
        placed = read_placement(pod.metadata.annotations)
        began = _moment(pod.status.start_time) or (placed.at if placed else None)
        starts.append(start := began or _moment(pod.metadata.creation_timestamp) or 0)
        ends.append(start + placed.runtime if placed and placed.runtime else float("inf"))
        team = team or (placed.team if placed else "")
    nodes = len({pod.spec.node_name for pod in pods})
    return Running(str(gang), len(pods), nodes, format_time(min(starts)), known_time(max(ends)), team)


def _moment(text: str | None) -> float | None:
    with suppress(ValueError):  # anyone who may edit a pod may have written it
        return moment if text and (moment := parse_time(text)) >= 0 else None
    return None
