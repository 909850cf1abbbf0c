"""Each team against its quota, and GPU-hours over time."""

import math
from collections.abc import Collection

from kubeflux.answers.team_tree import resources_shown
from kubeflux.shim.views import Standing, Standings
from kubeflux.web.sight import Json
from kuberuntime.quantity import exact
from sidecar.api.teams import DEVICES
from sidecar.api.usage import HOUR, StoredUsage, gpu_hours_over_time, known_until

_STEP_HOURS = {1: 1, 7: 3, 30: 12}  # by the days shown


def teams(found: Standings, usage: StoredUsage | str, days: int, now: float) -> Json:
    if days not in _STEP_HOURS:
        raise ValueError(f"days: expected one of {', '.join(map(str, _STEP_HOURS))}")
    shown, depths, rows = resources_shown(found.teams), {"": -1}, []
    for team in found.teams:
        depths[team.name] = depths[team.parent] + 1
        rows.append(_row(team, depths[team.name], shown))
    if (rest := found.without_team) and (rest.used or rest.waiting_gangs):
        rows.append(_row(rest, 0, shown))
    return {
        "teams": rows,
        "usage": {"absence": usage} if isinstance(usage, str) else _over_time(usage, days, now),
    }


def _row(team: Standing, depth: int, shown: Collection[str]) -> Json:
    return {
        "name": team.name,
        "depth": depth,
        "weight": team.weight,
        "waiting": team.waiting_gangs,
        "mistakes": [each.message for each in team.mistakes],
        "shares": [_share(team, resource) for resource in team.used if resource in shown],
    }


def _share(team: Standing, resource: str) -> Json:
    """`within` and `beyond` are parts of a bar as long as the larger of use and quota."""
    amounts = {"used": team.used, "quota": team.quota, "borrowed": team.borrowed, "limit": team.limit}
    used, quota, borrowed, _ = (float(exact(each.get(resource, 0))) for each in amounts.values())
    whole = max(used, quota) or 1
    return {
        "resource": resource.replace(DEVICES, " devices"),
        **{name: each.get(resource) for name, each in amounts.items()},
        "within": (used - borrowed) / whole,
        "beyond": borrowed / whole,
    }


def _over_time(usage: StoredUsage, days: int, now: float) -> Json:
    step = _STEP_HOURS[days] * HOUR
    last, until = math.ceil(now / step) * step, known_until(usage, now)
    moments = [last - back * step for back in range(round(days * 24 * HOUR / step), -1, -1)]
    series = gpu_hours_over_time(usage, [min(each, until) for each in moments])
    return {"moments": moments, "series": series}
