"""Which preemptors are alike. A service that scales up on a full cluster makes them by the hundred."""

from collections.abc import Sequence

from msgspec.structs import replace

from sidecar.api.wire import Attempt

LARGEST_CROWD = 64
"""Each member is told of every pod of the jobs that go for it, so a reply can be this many times a job's size."""


def are_alike(preemptor: Attempt, other: Attempt) -> bool:
    """Whether the other may be tried before the preemptor has chosen victims: it cannot use the room that is free."""
    return _ask(preemptor) == _ask(other)


def are_peers(preemptor: Attempt, other: Attempt) -> bool:
    """Whether both are lone pods, and so alike that they may choose their victims together."""
    return (
        _is_lone(preemptor)
        and _is_lone(other)
        and (preemptor.runtime, preemptor.service) == (other.runtime, other.service)
        and are_alike(preemptor, other)
    )


def as_crowd(peers: Sequence[Attempt]) -> Attempt:
    """One gang of them all. It reclaims no reserved room, since a reservation is for one of them."""
    first = peers[0]
    tree = replace(first.tree, minimum=len(peers), members=[each.tree.members[0] for each in peers])
    return replace(first, tree=tree, reclaim=None, crowd=True)


def _ask(attempt: Attempt) -> tuple[object, ...]:
    tree = attempt.tree
    return (
        attempt.priority,
        attempt.preempt,
        attempt.team,
        attempt.shapes,
        tree.minimum,
        tree.required,
        tree.parts,
    )


def _is_lone(attempt: Attempt) -> bool:
    """A single pod that has no room yet, and no ties to other pods' places."""
    tree = attempt.tree
    if len(tree.members) != 1 or tree.members[0].volumes or tree.members[0].late:
        return False
    has_room = attempt.replaces or attempt.vacated or attempt.urgent or attempt.optional or attempt.ttl
    return not (
        has_room or attempt.survivors or attempt.min_resources or tree.beside or tree.asks_for_topology()
    )
