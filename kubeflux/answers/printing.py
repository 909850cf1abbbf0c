"""The answers as text, for 80 columns. Names from the cluster stay text."""

import shutil
import textwrap
from collections.abc import Iterator, Mapping, Sequence

from kubeflux.shim.reports import word_grounds
from kubeflux.shim.views import Explanation, Running, Waiting, WhatIf
from kubeflux.text import printable
from kuberuntime.objects.meta import parse_time
from sidecar.api.phrases import counted, listed

_NODES_SHOWN = 12
_TEAM_WIDTH = 12


def span(seconds: float) -> str:
    seconds = round(abs(seconds))
    for large, small, size, part in (("d", "h", 86400, 3600), ("h", "m", 3600, 60), ("m", "s", 60, 1)):
        if seconds >= size:
            rest = seconds % size // part
            return f"{seconds // size}{large}" + (f"{rest}{small}" if rest else "")
    return f"{seconds}s"


def when(moment: str | None, now: float) -> str:
    if moment is None:
        return "unknown"
    ahead = parse_time(moment) - now
    return "now" if -2 < ahead < 1 else f"in {span(ahead)}" if ahead > 0 else f"{span(ahead)} ago"


def shortened(name: str, room: int) -> str:
    return name if len(name) <= room else name[: (room - 1) // 2] + "…" + name[-(room // 2) :]


def queue_lines(waiting: Sequence[Waiting], running: Sequence[Running], now: float) -> Iterator[str]:
    has_teams = any(each.team for each in waiting) or any(each.team for each in running)

    def team(name: str) -> tuple[str, ...]:
        return (shortened(name, _TEAM_WIDTH) or "-",) if has_teams else ()

    rows = [
        (
            str(each.position or "-"),
            each.gang,
            *team(each.team),
            str(each.pods),
            str(each.priority),
            each.cause,
            when(each.start, now) + "*" * each.reserved,
            when(each.latest_start, now) if each.latest_start else "-",
        )
        for each in waiting
    ]
    yield from (
        table(("#", "WAITING", *team("TEAM"), "PODS", "PRIORITY", "CAUSE", "START", "LATEST"), rows, 1)
        if rows
        else ["Nothing waits."]
    )
    if any(each.reserved for each in waiting):
        yield "* Room is reserved."
    if running:
        yield ""
        busy = [
            (
                each.gang,
                *team(each.team),
                str(each.pods),
                str(each.nodes),
                when(each.start, now),
                when(each.end, now),
            )
            for each in running
        ]
        yield from table(("RUNNING", *team("TEAM"), "PODS", "NODES", "STARTED", "END"), busy, 0)


def explanation_lines(found: Explanation, now: float) -> Iterator[str]:
    if found.waiting is None:
        yield from _wrap(f"{found.gang} has no pod that waits.")
    else:
        yield from _outcome(found.waiting, now)
    yield from section("Running", list(_by_node(found.running)))
    yield from section("It needs", found.needs)
    removed = [
        f"{each.nodes} {'has' if each.nodes == 1 else 'have'} {each.message}" for each in found.removed
    ]
    yield from section(f"Of {counted(found.nodes, 'node')}", removed)
    yield from section("Nearest miss", [found.nearest_miss] if found.nearest_miss else [])
    yield from section("Remedies, each checked by matching", found.remedies)
    yield from section("Note", found.notes)


def whatif_lines(found: WhatIf, now: float) -> Iterator[str]:
    for note in found.notes:
        yield from _wrap(note)
    for gang in found.gangs:
        yield from _outcome(gang, now)
    yield from section("Evicted", [", ".join(found.evicted)] if found.evicted else [])
    for title, shifts in (("Delayed", found.delayed), ("Sooner", found.sooner)):
        yield from section(
            title, [f"{each.gang}: {when(each.after, now)}, not {when(each.before, now)}" for each in shifts]
        )
    moved = (*found.delayed, *found.sooner)
    yield from section(
        "Victims", [f"for {each.gang}: {', '.join(each.victims)}" for each in moved if each.victims]
    )
    if not moved:
        yield "No waiting gang's start changes."


def _outcome(gang: Waiting, now: float) -> Iterator[str]:
    place = f" (number {gang.position} in the queue)" if gang.position else ""
    message = gang.message.removeprefix(f"{gang.gang}: ")
    if message.startswith(f"{gang.gang} "):
        message = f"it{message.removeprefix(gang.gang)}"
    yield from _wrap(f"{gang.gang}{place}: {message}.")
    if gang.start is not None and not gang.placement:
        after = f", after {listed(gang.behind)}" if gang.behind else ""
        yield from _wrap(
            f"Expected start: {gang.start} ({when(gang.start, now)}){after}."
            + " Room is reserved." * gang.reserved
        )
        if gang.latest_start:
            yield from _wrap(
                f"Latest start, nine times in ten: {gang.latest_start} ({when(gang.latest_start, now)}), "
                f"{word_grounds(gang.basis, gang.runs)}."
            )
    elif gang.behind and not gang.placement:
        yield from _wrap(f"The start is unknown: no run time is stated for {listed(gang.behind)}.")
    yield from section("Placement", list(_by_node(gang.placement)))
    yield from section("Victims", [", ".join(gang.victims)] if gang.victims else [])


def _by_node(placement: Mapping[str, str]) -> Iterator[str]:
    nodes: dict[str, list[str]] = {}
    for pod, node in placement.items():
        nodes.setdefault(node, []).append(pod)
    yield from (f"{node}: {listed(pods)}" for node, pods in list(nodes.items())[:_NODES_SHOWN])
    if len(nodes) > _NODES_SHOWN:
        yield f"and {counted(len(nodes) - _NODES_SHOWN, 'more node')}"


def section(title: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        yield from ("", f"{title}:")
    for item in items:
        yield from _wrap(item, "  ")


def _wrap(text: str, indent: str = "") -> list[str]:
    width = min(shutil.get_terminal_size().columns, 100)
    return textwrap.wrap(
        printable(text), width, initial_indent=indent, subsequent_indent=indent + "  ", break_on_hyphens=False
    )


def table(head: Sequence[str], rows: Sequence[Sequence[str]], elastic: int) -> Iterator[str]:
    """The `elastic` column gives way, and loses the middle of a long name."""
    cells = [[printable(cell) for cell in row] for row in (head, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    excess = sum(widths) + 2 * (len(widths) - 1) - shutil.get_terminal_size().columns
    widths[elastic] = room = max(widths[elastic] - max(excess, 0), min(widths[elastic], 12))
    for row in cells:
        row[elastic] = shortened(row[elastic], room)
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
