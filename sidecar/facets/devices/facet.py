"""Chooses devices for a gang's claims, and keeps the books of those that are allocated."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.msgpack import decode, encode

from fluxion.devices.book import DeviceBook
from fluxion.devices.model import Claim, Option
from fluxion.pack.accounts import Amounts, add
from fluxion.pack.model import Cause
from kuberuntime import kinds
from kuberuntime.extended_resources import extended_claim_of
from kuberuntime.objects.core import NodeSelector, Pod, Taint
from kuberuntime.objects.dra import DeviceClaim
from kuberuntime.pod_resources import claim_names
from kuberuntime.selectors import matches_node
from sidecar.api.teams import DEVICES
from sidecar.api.wire import Attempt, Member, Seat, Shape
from sidecar.facets.awaited import Awaited
from sidecar.facets.base import Assigns, CompilesPods, Facet, Unmet
from sidecar.facets.devices.claims import CompiledClaim
from sidecar.facets.devices.counts import EVERY, Counts, counts_asked
from sidecar.facets.devices.digest import MAX_CONSUMERS, KeptClaim, digest
from sidecar.facets.devices.extended import ExtendedClaim, ExtendedResources
from sidecar.facets.devices.inventory import Inventory
from sidecar.facets.devices.mix import Mix
from sidecar.facets.devices.promises import Promises, holdings_in
from sidecar.facets.devices.shares import Holding
from sidecar.facets.devices.taints import repelling
from sidecar.facets.node_filters import NodeFilters
from sidecar.state.context import Context
from sidecar.state.followers import FollowsNodes, FollowsPods
from sidecar.state.records import BoundPod, NodeInfo, PodInfo, Recipe

_OUT_OF_REACH = Cause("devices", "no access to the devices that a claim already has")


@dataclass(slots=True, eq=False)
class _Allocation:
    id: int


class _Ask(Struct, frozen=True, gc=False):
    """One claim of a member. Members whose own claims are alike have equal asks."""

    spec: bytes | None
    """None for a claim that is allocated already."""
    allocation: _Allocation | None = None
    nodes: NodeSelector | None = None


class _Uses(Struct, frozen=True, gc=False):
    """The keys of a bound pod's claims."""

    own: tuple[str, ...]
    extended: tuple[str, ...]
    """The one that a scheduler made, if any. Teams are charged by the pod's requests instead."""


class Devices(Facet, CompilesPods, Assigns, FollowsNodes, FollowsPods):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._book, self._layer = (
            context.book,
            DeviceBook(Cause("devices", "too few free devices that would do")),
        )
        self._inventory, self._filters = Inventory(context, self._layer.inventory), NodeFilters(context)
        self.extended = ExtendedResources(context, self._inventory, self._layer.inventory)
        self._allocations: dict[str, _Allocation] = {}
        self._promises, self._awaited = Promises(), Awaited(context)
        self._mix = Mix(context, self._layer, self._inventory)
        self._in_attempt: defaultdict[str, set[str]] = defaultdict(set)  # the members that name each claim
        self._users: dict[str, set[str]] = {}  # the uids of the bound pods of each claim
        self._compiled: dict[Recipe, tuple[int, list[CompiledClaim]]] = {}
        self._templates = context.cache.digest(
            kinds.RESOURCE_CLAIM_TEMPLATE, lambda each: encode(each.spec.spec.devices)
        )
        self._classes = context.cache.store(kinds.DEVICE_CLASS)
        self._claims = context.cache.digest(kinds.RESOURCE_CLAIM, digest)
        self._adrift: dict[str, set[str]] = {}  # those of its pods that have been charged without a Node
        context.use.claims_of, context.use.claims_adrift = self._held_by, self._held_adrift
        self._classes.subscribe(lambda _old, _new: self._on_class())
        self._claims.subscribe(self._on_claim)

    def by_node(self) -> dict[str, list[tuple[str, str]]]:
        """The driver and name of each untainted device that belongs to one node, and overlaps no other here."""
        self._inventory.settle()
        found: dict[str, list[tuple[str, str]]] = {}
        for name, device, spec in self._inventory.published.values():
            if spec.node_name and self._inventory.stands_apart(name) and not repelling(device):
                found.setdefault(spec.node_name, []).append((name.driver, name.device))
        return {node: sorted(set(names)) for node, names in found.items()}

    def repelled(self, recipes: Iterable[Recipe]) -> Counter[Taint]:
        """How many devices each taint keeps from pods that could otherwise have them."""
        claims = (claim for each in recipes if each in self._compiled for claim in self._compiled[each][1])
        return Counter(
            {number: taint for claim in claims for number, taint in claim.repelled().items()}.values()
        )

    # What teams are charged

    def asked_by(self, shape: Shape, member: Member) -> dict[Hashable, Amounts]:
        """The devices of each claim, by class. Pods that share a claim have the same key for it."""
        found = self._charges([f"{shape.namespace}/{name}" for name in member.claims])
        for number, name in enumerate(member.claim_templates):
            if spec := self._templates.get(f"{shape.namespace}/{name}"):
                found[shape.namespace, member.uid, number] = self._amounts(counts_asked(spec))
        return found

    def _held_by(self, info: PodInfo) -> dict[Hashable, Amounts]:
        member = None if info.pod else info.member
        if info.recipe and member and (member.claims or member.claim_templates):
            asked = self.asked_by(info.recipe.shape, member).items()
            return {(info.seat, key) if isinstance(key, tuple) else key: devices for key, devices in asked}
        return self._charges(keys) if (keys := self._charged_for(info.pod)) else {}

    def _held_adrift(self, pod: BoundPod) -> dict[Hashable, Amounts]:
        for key in (keys := self._charged_for(pod)):
            self._adrift.setdefault(key, set()).add(pod.uid)
        return self._charges(keys)

    def _charged_for(self, pod: BoundPod | None) -> tuple[str, ...]:
        uses: _Uses | None = pod.extras[self.index] if pod else None
        return uses.own if uses else ()

    def _charges(self, keys: Sequence[str]) -> dict[Hashable, Amounts]:
        """A key has the amounts in it, since an allocation may be for fewer devices than were asked for."""
        found: dict[Hashable, Amounts] = {}
        for claim in filter(None, map(self._claims.get, keys)):
            amounts = self._amounts(counts_asked(claim.spec) if claim.devices is None else claim.counts)
            found[f"{claim.key} {sorted(amounts.items())}"] = amounts
        return found

    def _amounts(self, counts: Counts) -> Amounts:
        amounts: dict[str, int] = {}
        for name, count in counts:
            most = self._most_on_a_node() if count == EVERY else count
            add(amounts, {name + DEVICES: most})
        return amounts

    def _most_on_a_node(self) -> int:
        self._inventory.settle()
        nodes = Counter(spec.node_name for _, _, spec in self._inventory.published.values() if spec.node_name)
        return max(nodes.values(), default=1)

    # Compiling

    def settle(self) -> None:
        """Catch up with slices, rules and classes."""
        self._inventory.settle()
        if self.extended.settle():
            self.edition = object()

    def begin(self, attempt: Attempt) -> None:
        self.extended.note(attempt)
        self.settle()
        if len(self._claims):
            self._in_attempt = defaultdict(set)
            for member in (member for leaf in attempt.tree.leaves() for member in leaf.members):
                for name in member.claims:
                    self._in_attempt[name].add(member.uid)

    def concerns(self, shape: Shape, members: Sequence[Member]) -> bool:
        return any(member.claims or member.claim_templates for member in members)

    def key(self, shape: Shape, member: Member) -> Hashable:
        asks = [self._ask(shape.namespace, name, member) for name in member.claims]
        for name in member.claim_templates:
            if (spec := self._templates.get(f"{shape.namespace}/{name}")) is None:
                raise Unmet("devices", f"ResourceClaimTemplate {name} does not exist")
            asks.append(_Ask(spec))
        return tuple(asks) or None

    def _ask(self, namespace: str, name: str, member: Member) -> _Ask:
        key = f"{namespace}/{name}"
        self._awaited.add(key, member.uid)
        claim = self._claims.get(key)
        if claim is None or claim.terminating:
            why = self._claims.unreadable.get(key)
            state = "is being deleted" if claim else f"cannot be read: {why}" if why else "does not exist"
            raise Unmet("devices", f"ResourceClaim {key} {state}")
        if claim.full:
            raise Unmet(
                "devices", f"ResourceClaim {key} has {MAX_CONSUMERS} pods, which is the limit", for_now=True
            )
        if claim.devices is not None:
            if rival := self._promises.rival_of(key, self._inventory.contested(claim.devices)):
                taken = f"ResourceClaim {key} names a device that ResourceClaim {rival} has"
                raise Unmet("devices", taken, for_now=True)
            return _Ask(None, self._allocations[key], claim.nodes)
        if claim.owner == member.uid:
            return _Ask(claim.spec)
        others = self._promises.holders(key) - self._in_attempt[name]
        # The devices that a preemptor has been promised are still its victims'.
        preempts = any(pod.nominated for uid in others if (pod := self.context.pods.get(uid)))
        if preempts or (key not in self._allocations and self._promises.holders(key) - {member.uid}):
            raise Unmet("devices", f"ResourceClaim {key} is being allocated for another pod", for_now=True)
        if key not in self._allocations and len(self._in_attempt[name]) == 1:
            return _Ask(claim.spec)
        return _Ask(claim.spec, self._allocation(key))

    def prepare(self, recipe: Recipe, key: tuple[_Ask, ...] | None) -> None:
        if names := frozenset(recipe.shape.devices):
            option = Option(self._inventory.named(recipe, names).id, len(names), False, ())
            number = self._layer.add_demand([Claim(((option,),), (), None)], [])
            recipe.demands.append((self._layer, number))
            recipe.undo.append(partial(self._layer.drop_demand, number))
        extended, key = self.extended.compile(recipe), key or ()
        if not (key or extended):
            return
        claims = [
            CompiledClaim(
                decode(ask.spec, type=DeviceClaim),
                ask.allocation.id if ask.allocation else None,
                recipe,
                self._inventory,
                self._classes,
            )
            for ask in key
            if ask.spec is not None
        ]
        kept = [ask.allocation.id for ask in key if ask.spec is None and ask.allocation]
        for nodes in {ask.nodes for ask in key if ask.nodes}:
            anchors = self.context.labels.anchors_of(nodes)
            self._filters.confine(recipe, nodes, partial(_judge, nodes), anchors, _OUT_OF_REACH)
        if extended:
            claims.append(extended)
        number = self._layer.add_demand([each.claim for each in claims], kept)
        self._compiled[recipe] = number, claims
        recipe.demands.append((self._layer, number))
        recipe.undo += [partial(self._layer.drop_demand, number), partial(self._compiled.pop, recipe)]

    def vet(self, recipe: Recipe) -> None:
        self.gave_up(recipe)  # an earlier search's does not count
        self.extended.vet(recipe)
        for claim in self._compiled[recipe][1] if recipe in self._compiled else ():
            for column in claim.columns:
                for error in column.errors.values():
                    raise Unmet("devices", error, error=True)

    def gave_up(self, recipe: Recipe) -> bool:
        return recipe in self._compiled and self._layer.gave_up(self._compiled[recipe][0])

    def refused(self, recipe: Recipe) -> None:
        if recipe in self._compiled and self._inventory.has_cards:
            self._mix.refused(recipe, self._compiled[recipe][1])

    def fill(self, gang: Sequence[tuple[PodInfo, Seat]]) -> None:
        for assumed, seat in gang if self._compiled else ():
            if assumed.recipe not in self._compiled or not (assumed.recipe and assumed.member):
                continue
            (number, claims), ticket = (
                self._compiled[assumed.recipe],
                self._book.ticket(assumed.seat, self._layer),
            )
            assert ticket is not None
            asks: Any = assumed.recipe.keys[self.index] or ()
            names = [
                name for name, ask in zip(assumed.member.claims, asks, strict=False) if ask.spec is not None
            ]
            chosen = self._layer.picks(ticket, number)
            for name, claim, picks in zip(names, claims, chosen, strict=False):
                seat.claims[name] = claim.allocation(picks, seat.node)
            if claims and isinstance(claims[-1], ExtendedClaim):
                claims[-1].fill(assumed, seat, chosen[-1])
            self._promises.make(assumed, seat, self._layer.allocations_of(ticket))
            if claims and self._inventory.has_cards:
                self._mix.placed(assumed.recipe, claims)

    def restore(self, assumed: PodInfo, seat: Seat) -> None:
        allocations, added = [], []
        for name, written in seat.claims.items():
            key, holdings = f"{assumed.namespace}/{name}", holdings_in(written)
            if (allocation := self._counted(key, holdings)) is None:
                added.append(allocation := self._layer.add_allocation())
                self._layer.set_allocation(allocation, *self._inventory.numbers(holdings))
            allocations.append(allocation)
        self._promises.make(assumed, seat, allocations)
        if allocations:
            self._book.attach(assumed.seat, self._layer, self._layer.join(allocations))
            self._book.touch()
        for allocation in added:
            self._layer.drop_allocation(allocation)

    def _counted(self, key: str, holdings: tuple[Holding, ...]) -> int | None:
        """The allocation by which the books have these shares of the claim already.

        A whole device may be held twice, by the claim and by a ticket, but a share would then count twice.
        """
        if all(share is None for _, share in holdings):
            return None
        claim = self._claims.get(key)
        if claim and claim.devices == holdings and key in self._allocations:
            return self._allocations[key].id
        for info, allocation in self._promises.alike(key, holdings):
            ticket = self._book.ticket(info.seat, self._layer)
            if ticket is not None and allocation in self._layer.allocations_of(ticket):
                return allocation
        return None

    def _pin(self, key: str, holdings: tuple[Holding, ...]) -> None:
        if key in self._allocations:  # its tickets keep their devices, which may be the newer ones
            self._layer.drop_allocation(self._allocations.pop(key).id)
        if (promised := self._counted(key, holdings)) is None:
            self._layer.set_allocation(self._allocation(key).id, *self._inventory.numbers(holdings))
        else:
            self._layer.pin(promised)
            self._allocations[key] = _Allocation(promised)

    # The cluster

    def node_added(self, node: NodeInfo) -> None:
        self._inventory.reach(node)
        self._filters.review([node])

    def node_changed(self, node: NodeInfo) -> None:
        self.node_added(node)

    def node_removed(self, node: NodeInfo) -> None:
        self._layer.inventory.set_reach(node.vertex, ())
        self.extended.review(node)

    def transform(self, pod: Pod) -> Hashable:
        made, namespace = extended_claim_of(pod), pod.metadata.namespace
        if not (made or pod.spec.resource_claims):
            return None
        own = tuple(f"{namespace}/{name}" for name in claim_names(pod) if name)
        return _Uses(own, (f"{namespace}/{made}",) if made else ())

    def seated(self, info: PodInfo) -> None:
        if claims := self._claims_of(info):
            for key in claims:
                self._users.setdefault(key, set()).add(info.uid)
            self._rejoin(info)

    def bound(self, info: PodInfo) -> None:
        if info.member:
            self._awaited.forget(info.member.uid)
        self.seated(info)

    def leaving(self, info: PodInfo) -> None:
        self._promises.end(info)
        for key in self._claims_of(info):
            self._users.get(key, set()).discard(info.uid)
            if not self._users.get(key):
                self._users.pop(key, None)

    def _claims_of(self, info: PodInfo) -> tuple[str, ...]:
        uses: _Uses | None = info.pod.extras[self.index] if info.pod else None
        return uses.own + uses.extended if uses else ()

    def _rejoin(self, info: PodInfo) -> None:
        """A pod keeps the ticket from the search until the watch has shown all its claims allocated as promised."""
        claims = [self._claims.get(key) for key in self._claims_of(info)]
        promised = {key: each.holdings for key, each in self._promises.made_to(info).items()}
        if all(
            claim and claim.devices is not None and claim.devices == promised.get(claim.key, claim.devices)
            for claim in claims
        ):
            ticket = self._layer.join([self._allocations[key].id for key in self._claims_of(info)])
            if (old := self._book.detach(info.seat, self._layer)) is not None:
                self._layer.leave(old)
            self._book.attach(info.seat, self._layer, ticket)

    def _allocation(self, key: str) -> _Allocation:
        if key not in self._allocations:
            self._allocations[key] = _Allocation(self._layer.add_allocation())
        return self._allocations[key]

    def _on_claim(self, old: KeptClaim | None, new: KeptClaim | None) -> None:
        claim, events = new or old, self.context.events
        assert claim is not None
        if new is not None and new.devices is not None:
            if old is None or old.devices != new.devices:
                self._pin(new.key, new.devices)
                for uid in self._users.get(new.key, ()):
                    self._rejoin(self.context.pods[uid])
                self._touch(new)
        elif (new is None or (old and old.devices is not None)) and claim.key in self._allocations:
            self._layer.drop_allocation(self._allocations.pop(claim.key).id)
            self._touch(old or claim)
            events.reshaped()
        if old != new:
            self._awaited.changed(claim.key)
            for uid in self._users.get(claim.key, ()) if new else ():
                self.context.use.recharge(self.context.pods[uid])
            adrift = self._adrift.pop(claim.key, ())
            for uid in adrift if new else ():
                self.context.use.recharge_adrift(uid)

    def _touch(self, claim: KeptClaim) -> None:
        for node in {self._inventory.node_of(name) for name, _ in claim.devices or ()} - {None}:
            if not node:
                self._book.touch()
            elif node_info := self.context.nodes.get(node):
                self._book.touch(node_info.vertex)

    def _on_class(self) -> None:
        self.edition = object()
        self.context.events.reshaped()


def _judge(nodes: NodeSelector, node: NodeInfo) -> tuple[Cause | None, int]:
    reaches = matches_node(nodes, node.name, node.labels)
    return None if reaches else _OUT_OF_REACH, 0
