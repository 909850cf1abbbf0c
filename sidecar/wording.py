"""Puts a refusal's evidence into words."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from fluxion.pack.allowance import Shortage
from fluxion.pack.model import UNKNOWN, Cause, Refusal, Shortfall, Verdict
from fluxion.pack.request import Group, Request, slots_of
from kuberuntime.objects.meta import format_time
from kuberuntime.quantity import format_amount
from sidecar.api.ids import GangId
from sidecar.api.phrases import counted, listed
from sidecar.facets.calendar import Window
from sidecar.facets.compiler import Compiled
from sidecar.policy.backfill import Planned
from sidecar.policy.runtime import RunTime
from sidecar.state.records import PodInfo

_CAUSES_SHOWN = 5


def word_reservation(ahead: Sequence[tuple[GangId, Planned]], run_time: RunTime) -> str:
    start = min(planned.start for _, planned in ahead)
    whom = listed([gang for gang, _ in ahead])
    if start >= UNKNOWN:
        return f"the free room is reserved for {whom}"
    lasting = "would not end by then" if run_time.limit else "has no expected run time"
    if run_time.runs and not run_time.limit:
        lasting = f"might not end by then, going by {counted(run_time.runs, 'earlier run')}"
    return f"the free room is reserved from {format_time(start)} for {whom}, and this gang {lasting}"


def word_shortage(shortage: Shortage) -> str:
    account, name = shortage.account, shortage.resource
    limit = account.limit[name]
    wanted, most, used = (
        format_amount(name, each) for each in (shortage.wanted, limit, limit - shortage.free)
    )
    said = f"it needs {wanted} {name}, and Team {account.name}"
    if shortage.is_hopeless:
        return f"{said} has a limit of {most}, so it can never start"
    said += f" uses {used} of its limit of {most}"
    return said if shortage.wanted > shortage.free else f"{said}; the rest is kept for a gang ahead"


def word_windows(windows: Sequence[Window], now: float, has_runtime: bool) -> str:
    first, *others = sorted(windows, key=lambda each: (each.start, each.name))
    said = f"NodeReservation {first.name} keeps {counted(len(first.nodes), 'node')}"
    if first.start <= now:
        said += f" until {format_time(first.end)}"
    else:
        lasting = "would not end by then" if has_runtime else "states no run time"
        said += f" from {format_time(first.start)} to {format_time(first.end)}, and this gang {lasting}"
    return f"{said} (also in the way: {listed([each.name for each in others])})" if others else said


def word_survivors(pods: Sequence[PodInfo]) -> str:
    """Devices are named if they hold any, else CPUs."""
    held: Counter[str] = Counter()
    for each in pods:
        held.update(each.pod.requests if each.pod else {})
    names = sorted(name for name in held if "/" in name) or ["cpu"] * bool(held["cpu"])
    amounts = ", ".join(f"{format_amount(name, held[name])} {name}" for name in names) or "room"
    members, nodes = (
        counted(len(pods), "running member"),
        counted(len({pod.node.name for pod in pods}), "node"),
    )
    return f"meanwhile its {members} {'holds' if len(pods) == 1 else 'hold'} {amounts} on {nodes}"


def word_refusal(refusal: Refusal, compiled: Compiled, nodes: int) -> tuple[str, str]:
    """One word for metrics, and the message."""
    if not nodes:
        return "resources", "the cluster has no nodes"
    if refusal.topology is not None:
        return "topology", _word_topology(refusal.topology, refusal.best_domain, compiled.request)
    lacking = [each for each in refusal.shortfalls if each.room_for < each.wanted]
    words: Counter[str] = Counter()
    clauses = [_word_shortfall(each, compiled, nodes, words) for each in (lacking or refusal.shortfalls)[:2]]
    if refusal.verdict is Verdict.GAVE_UP:
        clauses.insert(0, "the search gave up, though a fit may exist")
    elif not lacking:
        clauses.insert(0, "the pods do not fit together")
    return max(words, key=words.__getitem__, default="resources"), "; ".join(clauses)


def _word_topology(key: str, best: tuple[str, int] | None, request: Request) -> str:
    if best is None:
        return f"no node with room has the label {key}"
    (domain, room), sizes = best, list(_group_sizes(request, key))
    who = "the pods" if sizes[0] == _size(request) else f"a group of {counted(max(sizes), 'pod')}"
    if room < max(sizes):
        return f"{who} must share one {key}, and the roomiest ({domain}) has room for {room}"
    if len(sizes) > 1:
        return f"{len(sizes)} groups of pods must each share one {key}, and they do not all fit at once"
    return f"{who} must share one {key}, and in none do they fit together"


def _group_sizes(request: Request, key: str) -> Iterator[int]:
    if request.within and request.within.required == key:
        yield _size(request)
    for child in request.children if isinstance(request, Group) else ():
        yield from _group_sizes(child, key)


def _size(request: Request) -> int:
    return sum(slot.count for slot in slots_of(request))


def tally(
    causes: Mapping[Cause | str, int], requests: Mapping[str, int], most_free: Mapping[str, int] = {}
) -> list[tuple[int, str, str]]:
    """For each cause, most first: how many nodes, one word, and a phrase."""
    worded = ((count, word_cause(cause, requests, most_free)) for cause, count in causes.items())
    rows = [(count, cause.word, cause.phrase) for count, cause in worded]
    return sorted(rows, key=lambda row: (-row[0], row[1:]))


def _word_shortfall(shortfall: Shortfall, compiled: Compiled, nodes: int, words: Counter[str]) -> str:
    recipe, members = compiled.slots[shortfall.slot]
    rejected = tally(shortfall.rejected, recipe.shape.requests, shortfall.most_free)
    exhausted = tally(shortfall.exhausted, recipe.shape.requests)
    causes = rejected + exhausted
    for count, word, _ in causes:
        words[word] += count
    like = f" like {members[0].name}" if len(compiled.slots) > 1 else ""
    room = f"room for {shortfall.room_for} of {counted(shortfall.wanted, 'pod')}{like}"
    if shortfall.room_for >= shortfall.wanted:
        room = f"pods{like} would fit by themselves"
    clauses = [f"{n} {'has' if n == 1 else 'have'} {phrase}" for n, _, phrase in rejected[:_CAUSES_SHOWN]]
    reasons = ", ".join(clauses + [f"{n} would then have {phrase}" for n, _, phrase in exhausted[:2]])
    named = {
        "devices": ("ResourceClaim", members[0].claims),
        "volume": ("PersistentVolumeClaim", members[0].volumes),
    }
    for word, (kind, names) in named.items():
        if names and any(word == blamed for _, blamed, _ in causes):
            room += f" with {kind} {listed(names)}"
    return f"{room}: of {counted(nodes, 'node')}, {reasons}" if reasons else room


def word_cause(cause: Cause | str, requests: Mapping[str, int], most_free: Mapping[str, int] = {}) -> Cause:
    if isinstance(cause, Cause):
        return cause
    if cause == "pods":
        return Cause("resources", "no free pod slot")
    if cause not in requests:
        return Cause("resources", f"too little {cause}")
    amounts = f"{format_amount(cause, requests[cause])} a pod"
    if cause in most_free:
        amounts += f", at most {format_amount(cause, max(most_free[cause], 0))} free"
    return Cause("resources", f"too little {cause} ({amounts})")
