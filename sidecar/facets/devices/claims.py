"""From a claim's spec to what the search is asked, and from what it chose to the claim's allocation."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from fluxion.devices.model import ALL, Claim, Constraint, Option, Pick
from kuberuntime.objects.core import NodeSelectorTerm, Taint
from kuberuntime.objects.dra import DeviceClaim, DeviceClass, ExactDeviceRequest
from kuberuntime.store import Store
from sidecar.facets.base import Unmet
from sidecar.facets.devices.cel import SelectorError, selector
from sidecar.facets.devices.inventory import Column, Inventory
from sidecar.facets.devices.taints import repelling
from sidecar.state.records import Recipe


@dataclass(slots=True)
class _Way:
    """A request, or one of its subrequests."""

    name: str
    parent: str
    asked: ExactDeviceRequest
    device_class: DeviceClass


class CompiledClaim:
    def __init__(
        self,
        spec: DeviceClaim,
        shared: int | None,
        recipe: Recipe,
        inventory: Inventory,
        classes: Store[DeviceClass],
    ) -> None:
        self._spec, self._inventory = spec, inventory
        self._ways: list[list[_Way]] = []
        self.columns: list[Column] = []
        for request in spec.requests:
            asks = {f"{request.name}/{each.name}": each for each in request.first_available}
            asks = {request.name: request.exactly} if request.exactly else asks
            self._ways.append(
                [_Way(name, request.name, each, _class_of(each, classes)) for name, each in asks.items()]
            )
        constraints = []
        for each in spec.constraints:
            if not (attribute := each.match_attribute or each.distinct_attribute):
                raise Unmet("devices", "it has a kind of constraint that is not supported", error=True)
            constraints.append(
                Constraint(inventory.attribute(recipe, attribute).id, not each.match_attribute)
            )
        options = tuple(tuple(self._option(way, recipe) for way in ways) for ways in self._ways)
        self.claim = Claim(options, tuple(constraints), shared)

    def allocation(self, picks: Sequence[Pick], node: str) -> dict[str, Any]:
        results, local = [], False
        requirements: list[NodeSelectorTerm] = []
        chosen: dict[str, _Way] = {}
        for pick in picks:
            assert pick.device is not None
            way = self._ways[pick.request][pick.option]
            (driver, pool, name), device, home = self._inventory.published[pick.device]
            chosen[way.name] = way
            result: dict[str, Any] = {"request": way.name, "driver": driver, "pool": pool, "device": name}
            result |= self._inventory.share_fields(pick.share)
            if way.asked.tolerations:  # the eviction controller reads them here
                result["tolerations"] = msgspec.to_builtins(way.asked.tolerations)
            results.append(result | {"adminAccess": True} if way.asked.admin_access else result)
            local = local or bool(home.node_name) or device.binds_to_node
            requirements += home.node_selector.node_selector_terms[:1] if home.node_selector else ()
        allocation: dict[str, Any] = {"devices": {"results": results}}
        if config := self._config(list(chosen.values())):
            allocation["devices"]["config"] = config
        if local:
            term: dict[str, Any] = {
                "matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]
            }
        else:
            expressions = dict.fromkeys(each for term_ in requirements for each in term_.match_expressions)
            fields = dict.fromkeys(each for term_ in requirements for each in term_.match_fields)
            merged = {"matchExpressions": list(expressions), "matchFields": list(fields)}
            term = msgspec.to_builtins({key: value for key, value in merged.items() if value})
        return allocation | {"nodeSelector": {"nodeSelectorTerms": [term]}} if term else allocation

    def repelled(self) -> dict[int, Taint]:
        """The devices that a request selects and does not tolerate, each with a taint to blame."""
        found = {}
        for way in (way for ways in self._ways for way in ways):
            given = (*way.device_class.spec.selectors, *way.asked.selectors)
            selectors = [selector(each.cel.expression) for each in given if each.cel]
            for number, (name, device, _) in self._inventory.published.items():
                if taint := repelling(device, way.asked.tolerations):
                    with suppress(SelectorError):
                        if all(each(name.driver, device) for each in selectors):
                            found[number] = taint
        return found

    def _config(self, chosen: list[_Way]) -> list[dict[str, Any]]:
        users: dict[str, list[_Way]] = {}
        for way in chosen:
            users.setdefault(way.asked.device_class_name, []).append(way)
        config = [
            {"source": "FromClass", "requests": [way.name for way in ways], "opaque": each.opaque}
            for ways in users.values()
            for each in ways[0].device_class.spec.config
        ]
        names = {name for way in chosen for name in (way.name, way.parent)}
        return config + [
            {"source": "FromClaim", "requests": list(each.requests), "opaque": each.opaque}
            for each in self._spec.config
            if not each.requests or names.intersection(each.requests)
        ]

    def _option(self, way: _Way, recipe: Recipe) -> Option:
        asked = way.asked
        selectors = [each.cel for each in (*way.device_class.spec.selectors, *asked.selectors)]
        if asked.allocation_mode not in ("ExactCount", "All") or not all(selectors):
            lacking = "its allocation mode, or a selector's kind,"
            raise Unmet("devices", f"request {way.name}: {lacking} is not supported", error=True)
        capacity = asked.capacity.requests if asked.capacity else {}
        try:
            column = self._inventory.selected(
                recipe, [each.expression for each in selectors if each], asked.tolerations, capacity
            )
        except SelectorError as error:
            raise Unmet("devices", f"request {way.name}: {error}", error=True) from None
        self.columns.append(column)
        applying = [
            number
            for number, each in enumerate(self._spec.constraints)
            if not each.requests or way.name in each.requests or way.parent in each.requests
        ]
        count = ALL if asked.allocation_mode == "All" else asked.count
        return Option(column.id, count, asked.admin_access, tuple(applying))


def _class_of(asked: ExactDeviceRequest, classes: Store[DeviceClass]) -> DeviceClass:
    found = classes.get(asked.device_class_name)
    if found is None:
        raise Unmet("devices", f"DeviceClass {asked.device_class_name} does not exist")
    return found
