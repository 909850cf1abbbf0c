"""What the page can see of a cluster at one moment. Every view is a plain function of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from kubeflux.shim.views import Running, Status, Waiting
from sidecar.queries.occupancy import NodeUse, Occupant

T = TypeVar("T")
Json = dict[str, Any]


class Unknown(LookupError):
    """There is no such gang or node."""


@dataclass
class Sight:
    """With one namespace's rights, it has only the status."""

    status: Status
    nodes: dict[str, NodeUse] = field(default_factory=dict)
    """By rack, and then by name."""
    members: dict[str, list[Occupant]] = field(default_factory=dict)
    """Each gang's bound pods, of every scheduler."""
    lines: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Each team, with its ancestors."""

    def line(self, team: str) -> tuple[str, ...]:
        return self.lines.get(team, (team,))

    @cached_property
    def waiting(self) -> dict[str, Waiting]:
        return {row.gang: row for row in self.status.waiting}

    @cached_property
    def running(self) -> dict[str, Running]:
        return {row.gang: row for row in self.status.running}

    @cached_property
    def racks(self) -> dict[str, list[NodeUse]]:
        racks: dict[str, list[NodeUse]] = {}
        for node in self.nodes.values():
            racks.setdefault(node.rack, []).append(node)
        return racks

    @cached_property
    def gpus_used(self) -> dict[str, float]:
        """By node."""
        return {name: round(sum(pod.gpus for pod in node.pods), 3) for name, node in self.nodes.items()}

    def racks_of(self, nodes: Sequence[str]) -> dict[str, str]:
        return {name: self.nodes[name].rack for name in nodes if name in self.nodes}

    def gpu_totals(self) -> Json:
        return {
            "gpus": sum(node.gpus for node in self.nodes.values()),
            "gpusUsed": sum(self.gpus_used.values()),
        }


def parts_of(gang: str) -> tuple[str, str, str]:
    """Its kind, namespace and name."""
    kind, _, key = gang.partition(" ")
    namespace, _, name = key.partition("/")
    return kind, namespace, name


def matches(search: str, *texts: str) -> bool:
    """Every word is in one of the texts."""
    return not search or all(word in " ".join(texts).lower() for word in search.lower().split())


def paged(rows: Sequence[T], page: int, size: int) -> tuple[Sequence[T], Json]:
    """A page past the end is the last, since lists shrink while they are read."""
    pages = -(-len(rows) // size)
    page = max(min(page, pages - 1), 0)
    return rows[page * size : (page + 1) * size], {"page": page, "pages": pages}
