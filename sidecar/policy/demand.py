"""What a gang's minimum would add to its team's use."""

from collections.abc import Callable, Hashable, Mapping
from typing import TypeAlias

from sidecar.api.wire import Attempt, Member, Part, Shape
from sidecar.policy.loans import Amounts, total

ClaimsOf: TypeAlias = Callable[[Shape, Member], Mapping[Hashable, Amounts]]


def least_demand(attempt: Attempt, claims_of: ClaimsOf, is_paid: Callable[[Hashable], bool]) -> Amounts:
    """Where the minimum leaves a choice of pods, the largest count, so that it is never understated."""
    tree = attempt.tree
    if tree.members and not (tree.parts or any(each.claims or each.claim_templates for each in tree.members)):
        pods, size = min(tree.minimum, len(tree.members)), attempt.shapes[tree.shape or 0].requests
        return {name: amount * pods for name, amount in {**size, "pods": 1}.items() if amount and pods}
    sizes: dict[str, Amounts] = {}  # by uid
    seen: set[Hashable] = set()
    for leaf in tree.leaves():
        shape = attempt.shapes[leaf.shape or 0]
        plain = {**shape.requests, "pods": 1}
        for member in leaf.members:
            claims = claims_of(shape, member) if member.claims or member.claim_templates else {}
            new = [devices for key, devices in claims.items() if not (key in seen or is_paid(key))]
            seen.update(claims)
            sizes[member.uid] = total([plain, *new]) if new else plain
    names = dict.fromkeys(name for size in sizes.values() for name in size)
    return {name: amount for name in names if (amount := sum(_split(tree, sizes, name)[0]))}


def _split(part: Part, sizes: Mapping[str, Amounts], name: str) -> tuple[list[int], list[int]]:
    """Of one resource: the amounts of the pods that make up the part's minimum, and those of the rest."""
    needed: list[int] = []
    rest = [sizes[member.uid].get(name, 0) for member in part.members]
    for each in part.parts:
        theirs, spare = _split(each, sizes, name)
        needed += theirs
        rest += spare
    rest.sort(reverse=True)
    lacking = max(part.minimum - len(needed), 0)
    return needed + rest[:lacking], rest[lacking:]
