"""`kubeflux teams` as text."""

from collections.abc import Collection, Iterator, Sequence

from kubeflux.answers.printing import section, table
from kubeflux.shim.views import Standing, Standings
from sidecar.api.phrases import counted
from sidecar.api.teams import DEVICES

_HEAD = ("TEAM", "WEIGHT", "RESOURCE", "QUOTA", "LIMIT", "USED", "BORROWED", "WAITING")
_DEEPEST_INDENT = 8


def team_lines(found: Standings) -> Iterator[str]:
    shown, depths, rows = resources_shown(found.teams), {"": -1}, list[Sequence[str]]()
    for team in found.teams:
        depths[team.name] = depth = depths[team.parent] + 1
        rows += _rows("  " * min(depth, _DEEPEST_INDENT) + team.name, f"{team.weight:g}", team, shown)
    if (rest := found.without_team) and (rest.used or rest.waiting_gangs):
        rows += _rows("(no team)", "-", rest, shown)
    yield from table(_HEAD, rows, 0)
    yield from section(
        "Mistakes", [f"{team.name}: {each.message}." for team in found.teams for each in team.mistakes]
    )


def resources_shown(teams: Sequence[Standing]) -> Collection[str]:
    """Those that any quota or limit names; else the devices in use; else CPU."""
    named = {name for team in teams for name in (*team.quota, *team.limit)}
    return named or {name for team in teams for name in team.used if "/" in name} or {"cpu"}


def _rows(title: str, weight: str, team: Standing, shown: Collection[str]) -> Iterator[Sequence[str]]:
    waiting = f"{team.waiting_gangs} ({counted(team.waiting_pods, 'pod')})" if team.waiting_gangs else "-"
    for name in [name for name in team.used if name in shown] or ["-"]:
        amounts = (each.get(name, "-") for each in (team.quota, team.limit, team.used, team.borrowed))
        yield (title, weight, name.replace(DEVICES, " devices"), *amounts, waiting)
        title = weight = waiting = ""
