"""The queue, and one gang."""

from collections.abc import Sequence

from kubeflux.shim.views import Running, Waiting
from kubeflux.web.mirror import running_row
from kubeflux.web.sight import Json, Sight, Unknown, matches, paged, parts_of

_PAGE = 50


def queue(sight: Sight, running: bool, search: str, team: str, namespace: str, page: int) -> Json:
    status = sight.status
    everyone: Sequence[Waiting | Running] = [*status.waiting, *status.running]
    listed: Sequence[Waiting | Running] = status.running if running else status.waiting
    found = [
        row
        for row in listed
        if (not team or team in sight.line(row.team))
        and (not namespace or namespace == parts_of(row.gang)[1])
        and matches(
            search, row.gang, row.team, *((row.cause, row.message) if isinstance(row, Waiting) else ())
        )
    ]
    rows, place = paged(found, page, _PAGE)
    return {
        "rows": rows,
        **place,
        **sight.gpu_totals(),
        "waiting": len(status.waiting),
        "waitingPods": sum(row.pods for row in status.waiting),
        "running": len(status.running),
        "nextStart": min((row.start for row in status.waiting if row.start), default=None),
        "teams": sorted(
            {each for name in {row.team for row in everyone} - {""} for each in sight.line(name)}
        ),
        "namespaces": sorted({parts_of(row.gang)[1] for row in everyone}),
        "notes": status.notes,
    }


def gang(sight: Sight, name: str, placement: dict[str, str]) -> Json:
    """`placement` has the node of each pod that runs."""
    waiting, pods = sight.waiting.get(name), sight.members.get(name)
    running = running_row(pods) if pods else sight.running.get(name)
    if not (waiting or running):
        raise Unknown(f"{name} neither waits nor runs. It may have finished.")
    racks = sight.racks_of(list(placement.values()))
    return {"gang": name, "waiting": waiting, "running": running, "placement": placement, "racks": racks}
