"""The allocations that the shim was told to write. The watch of claims may show them late, or older ones first."""

from collections.abc import Iterable, Mapping
from typing import Any

from sidecar.api.wire import Seat
from sidecar.facets.devices.inventory import DeviceName
from sidecar.state.records import PodInfo


class Promises:
    def __init__(self) -> None:
        self._made: dict[PodInfo, dict[str, tuple[DeviceName, ...]]] = {}  # then by the claim's key
        self._claims: dict[DeviceName, list[str]] = {}  # a key for each pod that was promised the device
        self._holders: dict[str, set[PodInfo]] = {}  # by the claim's key

    def make(self, assumed: PodInfo, seat: Seat) -> None:
        for name, allocation in seat.claims.items():
            key = f"{assumed.namespace}/{name}"
            devices = self._made.setdefault(assumed, {})[key] = _occupied(allocation)
            self._holders.setdefault(key, set()).add(assumed)
            for device in devices:
                self._claims.setdefault(device, []).append(key)

    def end(self, info: PodInfo) -> None:
        for key, devices in self._made.pop(info, {}).items():
            self._holders[key].remove(info)
            if not self._holders[key]:
                del self._holders[key]
            for device in devices:
                self._claims[device].remove(key)
                if not self._claims[device]:
                    del self._claims[device]

    def made_to(self, info: PodInfo) -> Mapping[str, tuple[DeviceName, ...]]:
        return self._made.get(info, {})

    def holders(self, key: str) -> set[str]:
        """The uids of the pods that were promised an allocation of this claim."""
        return {info.uid for info in self._holders.get(key, ())}

    def rival_of(self, key: str, devices: Iterable[DeviceName]) -> str | None:
        """Another claim that was promised one of these devices, when the watch did not yet show them taken."""
        return next((each for name in devices for each in self._claims.get(name, ()) if each != key), None)


def _occupied(allocation: dict[str, Any]) -> tuple[DeviceName, ...]:
    results = (each for each in allocation["devices"]["results"] if not each.get("adminAccess"))
    return tuple(DeviceName(each["driver"], each["pool"], each["device"]) for each in results)
