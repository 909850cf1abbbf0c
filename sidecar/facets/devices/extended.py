"""Extended resources that a DRA driver serves, on the nodes where no device plugin offers them.

Such a node is given an amount of the resource: the most that its devices could ever serve. So forecasts, Teams and
minResources see one resource on both kinds of node. The amount only bounds the search, and the devices decide.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

import fluxion.devices.inventory
from fluxion.devices.model import OnSite, Pick
from kuberuntime import kinds
from kuberuntime.extended_resources import IMPLICIT, Served, extended_claim_name, served_requests
from kuberuntime.objects.core import Container, PodSpec, ResourceRequirements
from kuberuntime.objects.dra import Device, DeviceClaim, DeviceClass
from kuberuntime.quantity import exact
from kuberuntime.store import Store
from sidecar.api.wire import Attempt, Seat, Shape
from sidecar.facets.base import Unmet
from sidecar.facets.devices.cel import Selector, SelectorError, selector
from sidecar.facets.devices.claims import CompiledClaim
from sidecar.facets.devices.inventory import Inventory
from sidecar.state.context import Context
from sidecar.state.records import NodeInfo, PodInfo, Recipe


@dataclass(slots=True)
class _Resource:
    device_class: str
    selectors: list[Selector]
    problem: str = ""
    nodes: set[str] = field(default_factory=set)
    """Those on which the driver serves it."""


class ExtendedClaim(CompiledClaim):
    """One claim for all of a pod's resources. On a node with the device plugin, a request takes no device."""

    def __init__(
        self,
        served: Sequence[Served],
        sites: Mapping[str, int],
        recipe: Recipe,
        inventory: Inventory,
        classes: Store[DeviceClass],
    ) -> None:
        super().__init__(
            DeviceClaim(tuple(each.request for each in served)), None, recipe, inventory, classes
        )
        self._served = served
        requests = zip(served, self.claim.requests, strict=True)
        options = tuple((OnSite(sites[each.resource]), *ways) for each, ways in requests)
        self.claim = replace(self.claim, requests=options)

    def fill(self, assumed: PodInfo, seat: Seat, picks: Sequence[Pick]) -> None:
        by_driver = []
        for pick in picks:
            request, resource, _ = self._served[pick.request]
            if request.exactly and not assumed.node.advertised.get(resource):
                seat.classes[resource] = request.exactly.device_class_name
                by_driver.append(replace(pick, option=0))
        if by_driver:
            seat.claims[extended_claim_name(assumed.name, assumed.uid)] = self.allocation(
                by_driver, seat.node
            )


class ExtendedResources:
    def __init__(
        self, context: Context, inventory: Inventory, columns: fluxion.devices.inventory.Inventory
    ) -> None:
        self.offer: Callable[[NodeInfo, Mapping[str, int]], object] = lambda _node, _amounts: None
        """Gives a node the amounts that drivers serve there."""
        self.on_served: Callable[[Mapping[str, str]], object] = lambda _classes: None
        self._served: dict[str, str] = {}  # the class of each resource that a driver serves on some node
        self._context, self._inventory, self._columns = context, inventory, columns
        self._resources: dict[str, _Resource] = {}
        self._sites: dict[str, int] = {}  # by resource: a column of the nodes with its device plugin
        self._implicit: set[str] = set()  # the classes that pods have asked for by their implicit names
        self._dirty: set[str] = set()
        self._classes_changed = False
        self._classes = context.cache.store(kinds.DEVICE_CLASS)
        self._classes.subscribe(lambda _old, _new: self._on_class())
        inventory.on_reach = self.review

    def note(self, attempt: Attempt) -> None:
        """Every class has an implicit name, so one is served only once a pod has asked for it."""
        for shape in attempt.shapes if len(self._classes) else ():
            for name in (each.removeprefix(IMPLICIT) for each in shape.requests if each.startswith(IMPLICIT)):
                if name not in self._implicit and self._classes.get(name):
                    self._implicit.add(name)
                    self._on_class()

    def settle(self) -> bool:
        """Call once the inventory has settled. True if pods must be compiled anew."""
        if self._classes_changed:
            self._classes_changed = False
            served, self._resources = bool(self._resources), self._read_classes()
            self._dirty.update(self._context.nodes if served or self._resources else ())
        if not self._dirty:
            return False
        for name in sorted(self._dirty):
            self._count(name)
        self._dirty.clear()
        before = self._served
        self._served = {name: each.device_class for name, each in self._resources.items() if each.nodes}
        if changed := self._served != before:
            self.on_served(self._served)
        return changed

    def review(self, node: NodeInfo) -> None:
        """The node, or the devices that it reaches, may have changed or gone."""
        if self._resources:
            self._dirty.add(node.name)
            self._context.events.freed()  # what the node advertises does not tell which gangs it could help

    def compile(self, recipe: Recipe) -> ExtendedClaim | None:
        """None if device plugins offer all that the pod asks for. A jobspec that names devices means just those."""
        shape = recipe.shape
        classes = {name: each for name, each in self._served.items() if shape.requests.get(name)}
        if shape.devices or not (served := classes and served_requests(_containers(shape, classes), classes)):
            return None
        return ExtendedClaim(served, self._sites, recipe, self._inventory, self._classes)

    def vet(self, recipe: Recipe) -> None:
        """A class that we cannot evaluate serves no node. It fails only the pods that nothing else could serve."""
        for name, resource in self._resources.items():
            doubtful = resource.problem and recipe.shape.requests.get(name)
            if doubtful and not any(node.allocatable.get(name) for node in self._context.nodes.values()):
                raise Unmet("devices", f"DeviceClass {resource.device_class}: {resource.problem}", error=True)

    def _on_class(self) -> None:
        self._classes_changed = True

    def _read_classes(self) -> dict[str, _Resource]:
        """Of classes that give one name, the newest has it; and of those as new, the first by name."""
        by_name = sorted(self._classes.values(), key=lambda each: each.metadata.name, reverse=True)
        resources = {}
        for each in sorted(by_name, key=lambda each: each.metadata.creation_timestamp or ""):
            if each.spec.extended_resource_name:
                resources[each.spec.extended_resource_name] = _resource(each)
            if each.metadata.name in self._implicit:
                resources[IMPLICIT + each.metadata.name] = _resource(each)
        for name in resources.keys() - self._sites.keys():
            self._sites[name] = self._columns.add_column(of_sites=True)
        return resources

    def _count(self, name: str) -> None:
        node, amounts = self._context.nodes.get(name), {}
        for resource_name, resource in self._resources.items():
            resource.nodes.discard(name)
            if node is not None:
                has_plugin = bool(node.advertised.get(resource_name))
                self._columns.set_value(self._sites[resource_name], node.vertex, has_plugin)
                if not has_plugin and (amount := self._amount(resource, node)):
                    amounts[resource_name] = amount
                    resource.nodes.add(name)
        if node is not None:
            self.offer(node, amounts)

    def _amount(self, resource: _Resource, node: NodeInfo) -> int:
        """Tainted devices count, since the pods that were given them still do."""
        amount = 0
        for driver, device in self._inventory.reached_by(node):
            try:
                if all(each(driver, device) for each in resource.selectors):
                    amount += _most_shares(device, node.advertised.get("pods", 0))
            except SelectorError as error:
                resource.problem = str(error)
        return amount


def _resource(device_class: DeviceClass) -> _Resource:
    name, given = device_class.metadata.name, device_class.spec.selectors
    try:
        return _Resource(name, [selector(each.cel.expression if each.cel else "") for each in given])
    except SelectorError as error:
        return _Resource(name, [selector("false")], str(error))


def _most_shares(device: Device, pods: int) -> int:
    """How many requests that name no capacity the device can serve at once."""
    if not device.allow_multiple_allocations:
        return 1
    most = []
    for capacity in device.capacity.values():
        default = capacity.request_policy.default if capacity.request_policy else None
        if taken := exact(capacity.value if default is None else default):
            most.append(exact(capacity.value) // taken)
    return min(most, default=pods)


def _containers(shape: Shape, classes: Mapping[str, str]) -> PodSpec:
    """A client's hold has only amounts."""
    amounts = ResourceRequirements({name: shape.requests[name] for name in classes})
    return shape.containers or PodSpec(containers=(Container(resources=amounts),))
