"""Kubernetes quantities, such as `500m`, `1.5Gi` and `2e3`."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from kuberuntime.objects.meta import Quantity

_SYNTAX = re.compile(r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[eE]([+-]?[0-9]{1,3})|([KMGTPE]i|[numkMGTPE]))?")
_BINARY = {f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTPE", start=1)}
_DECIMAL = {prefix: Fraction(1000) ** power for power, prefix in enumerate("num kMGTPE", start=-3)}
_INT64_MAX = 2**63 - 1


def exact(quantity: Quantity) -> Fraction:
    parts = _SYNTAX.fullmatch(str(quantity).strip())
    if parts is None:
        raise ValueError(f"{quantity!r} is not a quantity, such as 2, 500m or 4Gi")
    number, exponent, suffix = parts.groups()
    if suffix:
        return Fraction(number) * (_BINARY.get(suffix) or _DECIMAL[suffix])
    return Fraction(number) * Fraction(10) ** int(exponent or 0)


@lru_cache(maxsize=8192)
def milli(quantity: Quantity) -> int:
    """In thousandths, rounded up and capped at int64."""
    return round_up(exact(quantity) * 1000)


@lru_cache(maxsize=8192)
def whole(quantity: Quantity) -> int:
    """In whole units, rounded up and capped at int64."""
    return round_up(exact(quantity))


def amount(resource: str, quantity: Quantity) -> int:
    """In the unit that the resource is counted in: millicores for CPU, else whole units."""
    return milli(quantity) if resource == "cpu" else whole(quantity)


def round_up(value: Fraction | int) -> int:
    return max(-_INT64_MAX, min(math.ceil(value), _INT64_MAX))


def format_amount(resource: str, amount: int) -> str:
    """The inverse of `amount`: the shortest usual quantity with exactly this value."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and (
        resource in ("memory", "storage", "ephemeral-storage") or resource.startswith("hugepages-")
    ):
        units = [*_BINARY.items(), *((prefix, int(_DECIMAL[prefix])) for prefix in "kMGTPE")]
        forms = [f"{amount // size}{suffix}" for suffix, size in units if amount % size == 0]
        return min(forms, key=len, default=str(amount))
    return str(amount)
