"""Keeps pods off nodes whose power is dirty, and prefers the cleanest of the rest."""

from kubeflux.framework import Cycle, Node, Pod, Status

CARBON = "example.com/grams-per-kwh"


class GreenNodes:
    def __init__(self, limit: int = 500) -> None:
        self.limit = limit

    def pre_filter(self, cycle: Cycle, pod: Pod) -> Status | None:
        if cycle.gang.annotations.get("example.com/urgent") == "true":
            return Status.skip()
        return None

    def filter(self, cycle: Cycle, pod: Pod, node: Node) -> Status | None:
        if carbon(node) > self.limit:
            return Status.unschedulable(f"over {self.limit} g/kWh")
        return None

    def score(self, cycle: Cycle, pod: Pod, node: Node) -> int:
        return 100 - 100 * carbon(node) // self.limit


def carbon(node: Node) -> int:
    return int(node.metadata.labels.get(CARBON, "0"))
