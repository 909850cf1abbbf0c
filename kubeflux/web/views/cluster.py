"""All nodes by rack, and one node."""

from itertools import groupby
from operator import attrgetter

from kubeflux.shim.status import known_time
from kubeflux.web.sight import Json, Sight, Unknown, matches, paged
from kuberuntime import kinds
from kuberuntime.cache import Cache
from kuberuntime.objects.topology import Zone
from kuberuntime.quantity import amount, format_amount
from sidecar.queries.occupancy import NodeUse, devices_on

_PAGE = 1000


def cluster(sight: Sight, search: str, page: int) -> Json:
    nodes, used = list(sight.nodes.values()), sight.gpus_used
    shown, place = paged([node for node in nodes if matches(search, node.name, node.rack)], page, _PAGE)
    usable = [node for node in nodes if node.gpus and not node.closed]
    leftovers = [node.gpus - used[node.name] for node in usable if 0 < used[node.name] < node.gpus]
    return {
        "racks": [
            {"name": rack, "nodes": list(map(_strip, its))}
            for rack, its in groupby(shown, attrgetter("rack"))
        ],
        **place,
        **sight.gpu_totals(),
        "nodes": len(nodes),
        "closed": sum(node.closed for node in nodes),
        "wholeFree": sum(not used[node.name] for node in usable),
        "partlyUsed": len(leftovers),
        "scattered": sum(leftovers),
    }


def _strip(node: NodeUse) -> Json:
    """In GPUs, or in CPUs for a node that has none."""
    teams: dict[str, float] = {}
    for pod in node.pods:
        if taken := pod.gpus if node.gpus else pod.requests.get("cpu", 0) / 1000:
            teams[pod.team] = teams.get(pod.team, 0) + taken
    return {
        "name": node.name,
        "gpus": bool(node.gpus),
        "size": node.gpus or node.allocatable.get("cpu", 0) / 1000,
        "closed": node.closed,
        "teams": {team: round(teams[team], 3) for team in sorted(teams)},
    }


def node(sight: Sight, cache: Cache, name: str) -> Json:
    use, found = sight.nodes.get(name), cache.store(kinds.NODE).get(name)
    if not (use and found):
        raise Unknown(f"There is no node {name}.")
    topology = cache.store(kinds.NODE_RESOURCE_TOPOLOGY).get(name)
    return {
        "name": name,
        "rack": use.rack,
        "resources": [
            _usage(resource, sum(pod.requests.get(resource, 0) for pod in use.pods), total)
            for resource, total in sorted(use.allocatable.items())
            if total
        ],
        "zones": list(map(_zone, topology.zones)) if topology else [],
        "devices": devices_on(cache, name),
        "pods": [
            {
                "name": pod.name,
                "gang": str(pod.gang),
                "team": pod.team,
                "gpus": round(pod.gpus, 2),
                "end": known_time(pod.end),
            }
            for pod in sorted(use.pods, key=lambda pod: (-pod.gpus, pod.name))
        ],
        "taints": [
            f"{each.key}{'=' * bool(each.value)}{each.value}:{each.effect}" for each in found.spec.taints
        ],
        "labels": [f"{key}={value}" for key, value in sorted(found.metadata.labels.items())],
    }


def _zone(zone: Zone) -> Json:
    """As its exporter last reported it."""
    amounts = (
        (each.name, amount(each.name, each.allocatable), amount(each.name, each.available))
        for each in zone.resources
    )
    return {
        "name": zone.name,
        "resources": [_usage(name, total - free, total) for name, total, free in amounts if total],
    }


def _usage(resource: str, used: int, total: int) -> Json:
    return {
        "name": resource,
        "used": format_amount(resource, used),
        "total": format_amount(resource, total),
        "share": used / total,
    }
