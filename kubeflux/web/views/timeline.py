"""The head of the queue, and each rack's running work and windows."""

from collections.abc import Iterable, Sequence

from kubeflux.shim.views import Running
from kubeflux.web.sight import Json, Sight, matches, paged
from kuberuntime import kinds
from kuberuntime.cache import Cache
from kuberuntime.objects.meta import format_time
from kuberuntime.selectors import matches_labels
from sidecar.queries.occupancy import NodeUse

_RACKS = 12  # on a page
_LANES = 480  # shared among those
_WAITING = 16


def timeline(sight: Sight, cache: Cache | None, now: float, search: str, page: int) -> Json:
    """With one namespace's rights there is no cache, and all work is in one nameless rack."""
    if search in sight.racks and search:  # rack-1 is not to bring rack-10 too
        lanes = {search: _running_on(sight, sight.racks[search])}
    elif cache is None:
        lanes = {"": rows} if (rows := _matching(sight.status.running, "", search)) else {}
    elif search:
        found = (
            (rack, _matching(_running_on(sight, nodes), rack, search)) for rack, nodes in sight.racks.items()
        )
        lanes = {rack: rows for rack, rows in found if rows or matches(search, rack)}
    else:
        lanes = {}
    names, place = paged(list(lanes if search or cache is None else sight.racks), page, _RACKS)

    def rack(name: str) -> Json:
        rows, most = (
            lanes[name] if name in lanes else _running_on(sight, sight.racks[name]),
            _LANES // len(names),
        )
        windows = _windows(cache, sight.racks[name], now) if cache else []
        return {"name": name, "running": rows[:most], "more": len(rows[most:]), "windows": windows}

    waiting = [row for row in sight.status.waiting if matches(search, row.gang, row.team)]
    return {
        "racks": list(map(rack, names)),
        **place,
        "waiting": waiting[:_WAITING],
        "moreWaiting": len(waiting[_WAITING:]),
        "reserved": [row for row in sight.status.waiting if row.reserved],
    }


def _matching(rows: Iterable[Running], rack: str, search: str) -> list[Running]:
    return [row for row in rows if matches(search, rack, row.gang, row.team)]


def _running_on(sight: Sight, nodes: Sequence[NodeUse]) -> list[Running]:
    """The first to end comes first."""
    gangs = map(str, {pod.gang for node in nodes for pod in node.pods})
    rows = filter(None, map(sight.running.get, gangs))
    return sorted(rows, key=lambda row: (row.end is None, row.end, row.gang))


def _windows(cache: Cache, nodes: Sequence[NodeUse], now: float) -> list[Json]:
    labels = [node.metadata.labels for each in nodes if (node := cache.store(kinds.NODE).get(each.name))]
    found = []
    for name, window in sorted(cache.store(kinds.NODE_RESERVATION).items()):
        start, end = window.spec.period
        if end > now and (taken := sum(matches_labels(window.spec.node_selector, each) for each in labels)):
            found.append({"name": name, "start": format_time(start), "end": format_time(end), "nodes": taken})
    return found
