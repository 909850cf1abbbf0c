"""What runs now."""

from collections.abc import Collection

from fluxion.pack.model import UNKNOWN
from sidecar.api import wire
from sidecar.api.teams import DEVICES, NO_TEAM
from sidecar.state.context import Context


def census(context: Context, schedulers: Collection[str] | None) -> wire.Counted:
    pods = [] if schedulers is None else _bound(context, schedulers)
    used = {name: dict(context.use.of(name)) for name in (NO_TEAM, *(team.name for team in context.teams))}
    capacity = {
        name: sum(node.allocatable.get(name, 0) for node in context.nodes.values())
        for name in {name for team in context.teams for name in team.quota if not name.endswith(DEVICES)}
    }
    return wire.Counted(len(context.nodes), pods, used, capacity)


def _bound(context: Context, schedulers: Collection[str]) -> list[wire.Bound]:
    return [
        wire.Bound(
            uid,
            each.gang,
            each.node.name,
            each.pod.started,
            each.end if each.end < UNKNOWN else None,
            each.team,
        )
        for uid, each in context.pods.items()
        if each.pod is not None and (each.end <= UNKNOWN or each.pod.scheduler in schedulers)
    ]
