"""What a jobspec asks of a live cluster, whichever vertices it has."""

from collections.abc import Iterator, Sequence
from math import gcd

from jobspec import Jobspec
from jobspec.schemas import brief
from jobspec.tree import SLOT, Count, Request
from sidecar.api.wire import MAX_IMAGINED
from sidecar.public.backend import UNIT_BYTES


def check(spec: Jobspec) -> None:
    """Raises ValueError for what cannot be honoured on any cluster."""
    least = sum(map(_pods, spec.resources))
    if least > MAX_IMAGINED:
        raise ValueError(f"resources: {least} pods are over the limit of {MAX_IMAGINED}")
    for request, exclusive in _each(spec.resources, False):
        if exclusive and request.exclusive is False:
            raise ValueError(f"{request.type!r} says `exclusive: false` in a slot or an exclusive request")
        if request.type == "memory" and (request.unit or "GB") not in UNIT_BYTES:
            raise ValueError(f"the unit of memory must be B, KB, MB, GB or TB, not {brief(request.unit)}")


def only_amounts(spec: Jobspec) -> bool:
    """It asks for shared nodes or slots with so much in each, as pods do, and names no other level."""
    return all(
        top.type in ("node", SLOT)
        and not (top.type == "node" and top.exclusive)
        and all(
            each.type == SLOT or not (each.children or each.type in ("node", "socket"))
            for each, _ in _each(top.children, False)
        )
        for top in spec.resources
    )


def fewest_nodes(requests: Sequence[Request]) -> int:
    """A lower bound: requests that stand beside each other may share nodes."""
    return max(
        (each.count.min * (1 if each.type == "node" else fewest_nodes(each.children)) for each in requests),
        default=0,
    )


def _pods(request: Request) -> int:
    inside = sum(map(_pods, request.children))
    if request.type == "node" and all(
        each.children for each, _ in _each([request], False) if each.type == SLOT
    ):
        return max(request.count.min, inside)  # its slots share one pod, and its leaves bound their number
    return request.count.min * (max(inside, 1) if request.type in ("node", SLOT) else inside)


def _each(requests: Sequence[Request], exclusive: bool) -> Iterator[tuple[Request, bool]]:
    for request in requests:
        yield request, exclusive
        yield from _each(request.children, exclusive or request.type == SLOT or bool(request.exclusive))


def amount_of(request: Request) -> int:
    return request.count.min * (UNIT_BYTES[request.unit or "GB"] if request.type == "memory" else 1)


def steps_of(requests: Sequence[Request]) -> dict[str, int]:
    """The books count room in pods, so a pool is measured in the largest step that loses nothing."""
    steps: dict[str, int] = {}
    for request, _ in _each(requests, False):
        if request.type != "core":
            steps[request.type] = gcd(steps.get(request.type, 0), amount_of(request))
    return steps


def largest(count: Count, found: int) -> int:
    """The last of the count's series that is at most `found`, or 0."""
    best, value = 0, count.min
    while best < value <= found:
        if count.operator == "+":
            return found - (found - value) % max(count.operand, 1)
        best = value
        value = value * count.operand if count.operator == "*" else value ** min(count.operand, 64)
    return best
