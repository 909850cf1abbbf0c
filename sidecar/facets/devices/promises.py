"""The allocations that the shim was told to write. The watch of claims may show them late, or older ones first."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import convert

from kuberuntime.objects.dra import DeviceAllocation
from sidecar.api.wire import Seat
from sidecar.facets.devices.shares import DeviceName, Holding, holdings_of
from sidecar.state.records import PodInfo


class Promise(NamedTuple):
    holdings: tuple[Holding, ...]
    allocation: int
    """In the pod's ticket, as it was then."""


class Promises:
    def __init__(self) -> None:
        self._made: dict[PodInfo, dict[str, Promise]] = {}  # then by the claim's key
        self._claims: dict[DeviceName, list[str]] = {}  # a key for each pod that was promised the device
        self._holders: dict[str, set[PodInfo]] = {}  # by the claim's key

    def make(self, assumed: PodInfo, seat: Seat, allocations: Sequence[int]) -> None:
        """`allocations` are those of the seat's claims, in order."""
        for (name, written), allocation in zip(seat.claims.items(), allocations, strict=False):
            key = f"{assumed.namespace}/{name}"
            promise = self._made.setdefault(assumed, {})[key] = Promise(holdings_in(written), allocation)
            self._holders.setdefault(key, set()).add(assumed)
            for device, _ in promise.holdings:
                self._claims.setdefault(device, []).append(key)

    def end(self, info: PodInfo) -> None:
        for key, promise in self._made.pop(info, {}).items():
            self._holders[key].remove(info)
            if not self._holders[key]:
                del self._holders[key]
            for device, _ in promise.holdings:
                self._claims[device].remove(key)
                if not self._claims[device]:
                    del self._claims[device]

    def made_to(self, info: PodInfo) -> Mapping[str, Promise]:
        return self._made.get(info, {})

    def alike(self, key: str, holdings: tuple[Holding, ...]) -> Iterator[tuple[PodInfo, int]]:
        """The pods that were promised just these for the claim, each with its allocation."""
        for info in self._holders.get(key, ()):
            if self._made[info][key].holdings == holdings:
                yield info, self._made[info][key].allocation

    def holders(self, key: str) -> set[str]:
        """The uids of the pods that were promised an allocation of this claim."""
        return {info.uid for info in self._holders.get(key, ())}

    def rival_of(self, key: str, devices: Iterable[DeviceName]) -> str | None:
        """Another claim that was promised one of these devices, when the watch did not yet show them taken."""
        return next((each for name in devices for each in self._claims.get(name, ()) if each != key), None)


def holdings_in(allocation: dict[str, Any]) -> tuple[Holding, ...]:
    return holdings_of(convert(allocation["devices"], DeviceAllocation).results)
