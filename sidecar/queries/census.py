"""What runs now."""

from collections.abc import Collection

from fluxion.pack.model import UNKNOWN
from sidecar.api import wire
from sidecar.state.context import Context


def census(context: Context, schedulers: Collection[str] | None) -> wire.Counted:
    if schedulers is None:
        return wire.Counted(len(context.nodes), [])
    pods = [
        wire.Bound(uid, each.gang, each.node.name, each.pod.started, each.end if each.end < UNKNOWN else None)
        for uid, each in context.pods.items()
        if each.pod is not None and (each.end <= UNKNOWN or each.pod.scheduler in schedulers)
    ]
    return wire.Counted(len(context.nodes), pods)
