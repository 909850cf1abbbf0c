"""What a gang's minimum would add to its team's use."""

from sidecar.api.wire import Attempt, Part
from sidecar.policy.loans import Amounts, total
from sidecar.state.context import Context


def least_demand(context: Context, attempt: Attempt) -> Amounts:
    """Where the minimum leaves a choice of pods, the largest count, so that it is never understated."""
    pods = [{**shape.requests, "pods": 1} for shape in attempt.shapes]
    demand = {}
    for name in total(pods):
        needed, _ = _split(attempt.tree, [each.get(name, 0) for each in pods])
        demand[name] = sum(needed)
    return total([demand])


def _split(part: Part, by_shape: list[int]) -> tuple[list[int], list[int]]:
    """The amounts of the pods that make up the part's minimum, and those of the rest."""
    needed, rest = [], [] if part.shape is None else [by_shape[part.shape]] * len(part.members)
    for each in part.parts:
        theirs, spare = _split(each, by_shape)
        needed += theirs
        rest += spare
    rest.sort(reverse=True)
    lacking = max(part.minimum - len(needed), 0)
    return needed + rest[:lacking], rest[lacking:]
