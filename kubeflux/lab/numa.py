"""Kubelet's topology manager: which NUMA zones a pod gets, or that it gets none.

Each decision (one for each container, or one for the pod) has three phases:

1. Every aligned resource offers hints: the zone sets with enough free. A hint is preferred if no smaller set
   would do on an empty node.
2. The hints are merged into the best set, which the policy accepts or not.
3. The resources are taken from that set, lowest zone first, then from the other zones.

There is no backtracking between containers. A zone set is a bit mask.
"""

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple

import msgspec

from kubeflux.lab import amounts
from kubeflux.lab.builders import Amount, Manifest

Zones = list[Counter[str]]


class Layout(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A simulated node's hardware and kubelet flags, as kept in its `lab.kubeflux.io/numa` annotation."""

    zones: Annotated[list[dict[str, Amount]], msgspec.Meta(min_length=1, max_length=8)]
    policy: Literal["none", "best-effort", "restricted", "single-numa-node"] = "single-numa-node"
    scope: Literal["container", "pod"] = "container"
    static_cpu: bool = True
    static_memory: bool = False
    version: Literal[1] = 1


class Refusal(NamedTuple):
    reason: str
    message: str


class _Hint(NamedTuple):
    mask: int
    preferred: bool


class _Grant:
    """What one pod holds."""

    def __init__(self, zones: int) -> None:
        self.held: Zones = [Counter() for _ in range(zones)]
        self.reusable: Zones = [Counter() for _ in range(zones)]  # the part that its init containers left
        self.memory_masks: set[int] = set()


def _is_memory(resource: str) -> bool:
    return resource == "memory" or resource.startswith("hugepages-")


def _is_guaranteed(spec: Manifest) -> bool:
    for container in [*spec.get("initContainers", ()), *spec["containers"]]:
        asked, limits = (
            amounts.requests(container),
            amounts.parse(container.get("resources", {}).get("limits")),
        )
        if not all(0 < limits[resource] == asked[resource] for resource in ("cpu", "memory")):
            return False
    return True


def _by_manager(asked: Counter[str]) -> list[dict[str, int]]:
    """Memory and hugepages are placed together; every other resource by itself."""
    memory = {resource: amount for resource, amount in asked.items() if _is_memory(resource)}
    others = [{resource: amount} for resource, amount in asked.items() if resource not in memory]
    return [*others, memory] if memory else others


def _covers(zones: Zones, mask: int, asked: dict[str, int]) -> bool:
    inside = [zone for index, zone in enumerate(zones) if mask >> index & 1]
    return all(sum(zone[resource] for zone in inside) >= amount for resource, amount in asked.items())


class TopologyManager:
    """The books of one node."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.total: Zones = [amounts.parse(zone) for zone in layout.zones]
        self.free: Zones = [zone.copy() for zone in self.total]
        self._grants: dict[str, _Grant] = {}
        self._masks = sorted(range(1, 1 << len(self.total)), key=int.bit_count)  # narrowest, then lowest

    def held(self, key: str) -> Zones:
        """What an admitted pod holds in each zone."""
        return self._grants[key].held if key in self._grants else []

    def admit(self, key: str, spec: Manifest) -> Refusal | None:
        grant = self._grants[key] = _Grant(len(self.total))
        if refusal := self._place(grant, spec):
            self.release(key)
        return refusal

    def release(self, key: str) -> None:
        if grant := self._grants.pop(key, None):
            for free, held in zip(self.free, grant.held, strict=True):
                free.update(held)

    def _place(self, grant: _Grant, spec: Manifest) -> Refusal | None:
        exclusive = _is_guaranteed(spec) and not spec.get("resources")

        def aligned(container: Manifest) -> Counter[str]:
            asked = amounts.requests(container).items()
            return Counter({key: amount for key, amount in asked if self._aligns(key, amount, exclusive)})

        per_pod = self.layout.scope == "pod"
        pod_mask = self._decide(grant, amounts.peak(spec, aligned)) if per_pod else None
        steps = [
            (container, not amounts.is_sidecar(container)) for container in spec.get("initContainers", ())
        ]
        for container, exits in [*steps, *((container, False) for container in spec["containers"])]:
            asked = aligned(container)
            mask = pod_mask if per_pod else self._decide(grant, asked)
            if mask is None:
                return Refusal(
                    "TopologyAffinityError", f"no NUMA zones satisfy the {self.layout.policy} policy"
                )
            for part in _by_manager(asked):
                if not self._take(grant, part, mask, exits):
                    return Refusal("UnexpectedAdmissionError", f"the NUMA zones lack {', '.join(part)}")
        return None

    def _aligns(self, resource: str, amount: int, exclusive: bool) -> bool:
        if not amount or not any(zone[resource] for zone in self.total):
            return False
        if resource == "cpu":
            return exclusive and self.layout.static_cpu and amount % amounts.UNIT == 0
        if _is_memory(resource):
            return exclusive and self.layout.static_memory
        return True

    def _hints(self, grant: _Grant, asked: dict[str, int]) -> list[_Hint]:
        usable = [free + reusable for free, reusable in zip(self.free, grant.reusable, strict=True)]
        masks = [mask for mask in self._masks if _covers(usable, mask, asked)]
        if _is_memory(resource := next(iter(asked))):
            # A zone's memory serves one zone set at a time.
            in_use = {mask for other in self._grants.values() for mask in other.memory_masks}
            masks = [mask for mask in masks if all(mask == used or not mask & used for used in in_use)]
        else:
            left_behind = sum(1 << index for index, zone in enumerate(grant.reusable) if zone[resource])
            masks = [mask for mask in masks if mask & left_behind == left_behind]
        narrowest = next((mask.bit_count() for mask in self._masks if _covers(self.total, mask, asked)), 0)
        return [_Hint(mask, mask.bit_count() == narrowest) for mask in masks]

    def _decide(self, grant: _Grant, asked: Counter[str]) -> int | None:
        policy, anywhere = self.layout.policy, self._masks[-1]
        if policy == "none" or not asked:
            return anywhere
        offers = [self._hints(grant, part) for part in _by_manager(asked)]
        agreed = next((mask for mask in self._masks if all((mask, True) in hints for hints in offers)), None)
        if policy == "best-effort":
            return agreed or _compromise([hints for hints in offers if hints], anywhere)
        if policy == "single-numa-node" and agreed and agreed.bit_count() > 1:
            return None
        return agreed

    def _take(self, grant: _Grant, asked: dict[str, int], mask: int, exits: bool) -> bool:
        feasible = [hint.mask for hint in self._hints(grant, asked)]
        if _is_memory(next(iter(asked))):  # it cannot spill over, so its zone set widens instead
            if self.layout.policy != "none":
                feasible = [wider for wider in feasible if wider & mask == mask]
            if feasible:
                mask = feasible[0]
                grant.memory_masks.add(mask)
        if not feasible:
            return False
        order = sorted(range(len(self.free)), key=lambda index: not mask >> index & 1)
        for resource, amount in asked.items():
            self._draw(grant, resource, amount, order, exits)
        return True

    def _draw(self, grant: _Grant, resource: str, amount: int, order: Iterable[int], exits: bool) -> None:
        usable = [index for index in order if grant.reusable[index][resource] or self.free[index][resource]]
        for index in usable:
            reused = min(amount, grant.reusable[index][resource])
            amount -= reused
            if not exits:
                grant.reusable[index][resource] -= reused
        for index in usable:
            fresh = min(amount, self.free[index][resource])
            amount -= fresh
            self.free[index][resource] -= fresh
            grant.held[index][resource] += fresh
            if exits:
                grant.reusable[index][resource] += fresh


def _compromise(offers: list[list[_Hint]], anywhere: int) -> int:
    """With no set that all prefer: the overlap nearest in width to what the widest resource needs."""
    overlaps = {anywhere}
    for hints in offers:
        overlaps = {mask & hint.mask for mask, hint in itertools.product(overlaps, hints)} - {0}
    needed = max((hints[0].mask.bit_count() for hints in offers), default=anywhere.bit_count())

    def distance(mask: int) -> tuple[bool, int, int]:
        return mask.bit_count() > needed, abs(mask.bit_count() - needed), mask

    return min(overlaps, key=distance, default=anywhere)
