"""Where each team stands: what it is promised, has and waits for. The command, the status and the metrics show this."""

from collections import Counter
from collections.abc import Iterable, Mapping

from kubeflux.shim.views import Mistake, Standing, Standings
from kuberuntime.quantity import format_amount
from sidecar.api.teams import NO_TEAM, TeamInfo, Teams
from sidecar.api.wire import Counted


def standings(teams: Teams, census: Counted, waiting: Iterable[tuple[str, int]]) -> Standings:
    """`waiting` has the team of each gang that waits, and how many of its pods do."""
    gangs, pods = Counter[str](), Counter[str]()
    for name, count in waiting:
        for each in teams.line(name) or (NO_TEAM,):
            gangs[each] += 1
            pods[each] += count
    judged = {resource for team in teams for resource in team.quota}
    above_cluster = teams.above_cluster(census.capacity)

    def standing(team: TeamInfo) -> Standing:
        used = {**dict.fromkeys((*team.quota, *team.limit), 0), **census.used.get(team.name, {})}
        excess = {name: used[name] - team.quota.get(name, 0) for name in used.keys() & judged}
        mistakes = [*team.mistakes, *([above_cluster[team.name]] if team.name in above_cluster else [])]
        return Standing(
            name=team.name,
            parent=team.parent,
            weight=team.weight,
            quota=_quantities(team.quota),
            limit=_quantities(team.limit),
            used=_quantities(used),
            borrowed=_quantities({name: amount for name, amount in excess.items() if amount > 0}),
            waiting_gangs=gangs[team.name],
            waiting_pods=pods[team.name],
            mistakes=[Mistake(*each) for each in mistakes],
        )

    depth_first = sorted(teams, key=lambda team: team.line[::-1])
    return Standings(list(map(standing, depth_first)), standing(TeamInfo(NO_TEAM)) if teams else None)


def _quantities(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: format_amount(name, amounts[name]) for name in sorted(amounts)}
