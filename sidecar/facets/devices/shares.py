"""What a request takes of a device's capacities, and what an allocation says that it took."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

import fluxion.devices.inventory
from fluxion.devices.model import WHOLE
from kuberuntime.objects.dra import Device, DeviceCapacity, DeviceResult
from kuberuntime.objects.meta import Quantity
from kuberuntime.quantity import format_amount, milli

_SPARE_SHARES = 1024

Share: TypeAlias = tuple[tuple[str, int], ...]
"""Thousandths of each capacity, by name."""


class DeviceName(NamedTuple):
    driver: str
    pool: str
    device: str


class Holding(NamedTuple):
    name: DeviceName
    share: Share | None = None
    """None for the whole device."""


class Shares:
    """The numbers by which the books know shares and the names of capacities."""

    def __init__(self, inventory: fluxion.devices.inventory.Inventory) -> None:
        self._inventory = inventory
        self._numbers: dict[Share | None, int] = {None: WHOLE}
        self._shares: dict[int, Share] = {}
        self._names: dict[str, int] = {}
        self._sweep_at = _SPARE_SHARES

    def __getitem__(self, number: int) -> Share:
        return self._shares[number]

    def number(self, share: Share | None) -> int:
        if share not in self._numbers and share is not None:
            self._numbers[share] = self._inventory.add_share(self.numbered(share))
            self._shares[self._numbers[share]] = share
        return self._numbers[share]

    def numbered(self, share: Share) -> tuple[tuple[int, int], ...]:
        return tuple((self._names.setdefault(name, len(self._names)), amount) for name, amount in share)

    def sweep(self, needed: Iterable[int]) -> None:
        """Users choose the amounts, so now and then those that nothing refers to are forgotten."""
        if len(self._shares) > self._sweep_at:
            for number in self._shares.keys() - set(needed):
                if self._inventory.discard_share(number):
                    del self._numbers[self._shares.pop(number)]
            self._sweep_at = 2 * len(self._shares) + _SPARE_SHARES


def share_of(quantities: Mapping[str, Quantity]) -> Share:
    return tuple(sorted((name, milli(quantity)) for name, quantity in quantities.items()))


def capacities_of(device: Device) -> Share:
    return share_of({name: each.value for name, each in device.capacity.items()})


def quantities_of(share: Share) -> dict[str, str]:
    return {
        name: f"{amount}m" if amount % 1000 else format_amount("memory", amount // 1000)
        for name, amount in share
    }


def holdings_of(results: Iterable[DeviceResult]) -> tuple[Holding, ...]:
    """Admin access holds nothing. A result with no shareID holds its device whole, whatever the slice says."""
    return tuple(
        Holding(
            DeviceName(each.driver, each.pool, each.device),
            None if each.share_id is None else share_of(each.consumed_capacity),
        )
        for each in results
        if not each.admin_access
    )


def granted(device: Device, asked: Share) -> Share | None:
    """The request, completed and rounded up by the device's policies. None if not even an idle device would do."""
    amounts = dict(asked)
    if not amounts.keys() <= device.capacity.keys():
        return None
    share = []
    for name, capacity in sorted(device.capacity.items()):
        amount = _by_policy(capacity, amounts.get(name))
        if amount is None or amount > milli(capacity.value):
            return None
        share.append((name, amount))
    return tuple(share)


def _by_policy(capacity: DeviceCapacity, asked: int | None) -> int | None:
    policy = capacity.request_policy
    if asked is None:
        return milli(policy.default if policy and policy.default is not None else capacity.value)
    if policy and policy.valid_values:
        return min((each for each in map(milli, policy.valid_values) if each >= asked), default=None)
    if policy and (valid := policy.valid_range):
        least, step = milli(valid.min), milli(valid.step or 0)
        amount = max(asked, least)
        amount += (least - amount) % step if step > 0 else 0
        return amount if valid.max is None or amount <= milli(valid.max) else None
    return asked
