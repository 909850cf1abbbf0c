"""Kubelet's topology manager: which NUMA zones a pod gets, or that it gets none.

Each decision (one for each container, or one for the pod) has three phases:

1. Every aligned resource offers hints: the zone sets with enough free. A hint is preferred if no smaller set
   would do on an empty node.
2. The hints are merged into the best set, which the policy accepts or not.
3. The resources are taken from that set, then from the other zones: CPUs from wholly free zones and then from the
   fullest, devices as chance has it, and memory from the lowest.

There is no backtracking between containers. A zone set is a bit mask.
"""

import itertools
import random
from collections import Counter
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
    threads_per_core: Annotated[int, msgspec.Meta(ge=1, le=8)] = 1
    """Counts only with `full_pcpus_only`."""
    full_pcpus_only: bool = False
    prefer_closest_numa_nodes: bool = False
    zones_per_socket: Annotated[int, msgspec.Meta(ge=1)] = 1
    version: Literal[1] = 1

    def distance(self, zone: int, other: int) -> int:
        same_socket = zone // self.zones_per_socket == other // self.zones_per_socket
        return 10 if zone == other else 12 if same_socket else 21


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
        self._masks = sorted(range(1, 1 << len(self.total)), key=self._rank)
        self._chance = random.Random(0)

    def held(self, key: str) -> Zones:
        """What an admitted pod holds in each zone."""
        return self._grants[key].held if key in self._grants else []

    def listed(self) -> Zones:
        """What is free by the pod-resources API, which leaves out what only init containers hold."""
        left_behind = [grant.reusable for grant in self._grants.values()]
        return [sum(parts, Counter()) for parts in zip(self.free, *left_behind, strict=True)]

    def admit(self, key: str, spec: Manifest) -> Refusal | None:
        grant = self._grants[key] = _Grant(len(self.total))
        if refusal := self._place(grant, spec):
            self.release(key)
        return refusal

    def release(self, key: str) -> None:
        if grant := self._grants.pop(key, None):
            for free, held in zip(self.free, grant.held, strict=True):
                free.update(held)

    def _rank(self, mask: int) -> tuple[int, int, int]:
        """Narrowest, then closest if that is asked for, then lowest."""
        pairs = itertools.product(self._zones_in(mask), repeat=2)
        apart = sum(itertools.starmap(self.layout.distance, pairs))
        return mask.bit_count(), apart * self.layout.prefer_closest_numa_nodes, mask

    def _zones_in(self, mask: int) -> list[int]:
        return [index for index in range(len(self.total)) if mask >> index & 1]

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
            if self.layout.full_pcpus_only and not self._has_whole_cores(asked["cpu"]):
                per_core = self.layout.threads_per_core
                return Refusal("SMTAlignmentError", f"it cannot have whole cores: cpus per core = {per_core}")
            for part in _by_manager(asked):
                if not self._take(grant, part, mask, exits):
                    return Refusal("UnexpectedAdmissionError", f"the NUMA zones lack {', '.join(part)}")
        return None

    def _core(self) -> int:
        return amounts.UNIT * (self.layout.threads_per_core if self.layout.full_pcpus_only else 1)

    def _has_whole_cores(self, cpu: int) -> bool:
        """Those that the pod's init containers left do not count."""
        cores, rest = divmod(cpu, self._core())
        return not rest and cores <= sum(zone["cpu"] // self._core() for zone in self.free)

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
        for resource, amount in asked.items():
            wanted = amount
            for zones in self._zones_in(mask), self._zones_in(~mask):
                for index, part in self._split(grant, resource, wanted, zones).items():
                    self._give(grant, resource, index, part, exits)
                    wanted -= part
        return True

    def _split(self, grant: _Grant, resource: str, amount: int, zones: list[int]) -> Counter[int]:
        """How much of the amount each of these zones supplies."""
        left = [(index, grant.reusable[index][resource]) for index in zones]
        free = [(index, self.free[index][resource]) for index in zones]
        if resource == "cpu":
            return self._pack_cpus(amount, Counter(dict(left)) + Counter(dict(free)))
        if not _is_memory(resource) and len(zones) > 1:
            free = [(index, amounts.UNIT) for index, some in free for _ in range(some // amounts.UNIT)]
            self._chance.shuffle(free)
        return _in_turn(amount, left + free)

    def _pack_cpus(self, amount: int, usable: Counter[int]) -> Counter[int]:
        taken: Counter[int] = Counter()
        for index in sorted(usable):
            if usable[index] == self.total[index]["cpu"] <= amount - taken.total():
                taken[index] = usable.pop(index)

        def crowding(index: int) -> tuple[int, int, int, int]:
            socket = index // self.layout.zones_per_socket
            in_socket = sum(
                n for other, n in usable.items() if other // self.layout.zones_per_socket == socket
            )
            return in_socket, socket, usable[index], index

        cores = [
            (index, usable[index] - usable[index] % self._core()) for index in sorted(usable, key=crowding)
        ]
        return taken + _in_turn(amount - taken.total(), cores)

    def _give(self, grant: _Grant, resource: str, index: int, amount: int, exits: bool) -> None:
        fresh = max(amount - grant.reusable[index][resource], 0)
        self.free[index][resource] -= fresh
        grant.held[index][resource] += fresh
        grant.reusable[index][resource] += fresh if exits else fresh - amount


def _in_turn(amount: int, offers: list[tuple[int, int]]) -> Counter[int]:
    taken: Counter[int] = Counter()
    for index, offered in offers:
        taken[index] += min(offered, amount - taken.total())
    return taken


def _compromise(offers: list[list[_Hint]], anywhere: int) -> int:
    """With no set that all prefer: the overlap nearest in width to what the widest resource needs."""
    overlaps = {anywhere}
    for hints in offers:
        overlaps = {mask & hint.mask for mask, hint in itertools.product(overlaps, hints)} - {0}
    needed = max((hints[0].mask.bit_count() for hints in offers), default=anywhere.bit_count())

    def distance(mask: int) -> tuple[bool, int, int]:
        return mask.bit_count() > needed, abs(mask.bit_count() - needed), mask

    return min(overlaps, key=distance, default=anywhere)
