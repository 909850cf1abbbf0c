"""Flux's compact lists: idsets (RFC 22), hostlists (RFC 29) and count strings (RFC 45)."""

import re
from itertools import pairwise
from typing import Literal, cast

from jobspec.schemas import brief
from jobspec.tree import Count

MAX_COUNT = 2**31 - 1
MAX_LISTED_COUNTS = 4096
MAX_HOSTS = 250_000

_SPAN = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_SERIES = re.compile(r"([0-9]{1,18})(?:\+|-([0-9]{1,18}))(?::([0-9]{1,18})(?::([+*^]))?)?")
_HOSTS = re.compile(r"([^\[\],\s]{0,253})(?:\[([^\[\]]*)\]([^\[\],\s]{0,253}))?(?:,|\Z)")


class CountSet(Count, frozen=True, gc=False):
    """Counts that form no series, such as "4,9,16,25". Read as a plain `Count`, it is the two ends."""

    values: tuple[int, ...] = ()
    """Rising."""


def parse_idset(text: str) -> list[tuple[int, int]]:
    """The first and last id of each run in "0-3,8"."""
    inner = _unbracket(text)
    return [_span(part) for part in inner.split(",")] if inner else []


def expand_hostlist(text: str, room: int = MAX_HOSTS) -> list[str]:
    """The names in "login,gpu[08-11,15]-ib", if they are no more than `room`."""
    hosts: list[str] = []
    position = 0
    while position < len(text):
        if not (entry := _HOSTS.match(text, position)) or not entry[0].rstrip(","):
            raise ValueError(f"{brief(text)} is not a hostlist such as 'gpu[0-3,8],login'")
        prefix, numbers, suffix = entry.groups()
        parts = ["0"] if numbers is None else numbers.split(",")
        padding = _padding(parts[0])  # RFC 29: that of the first holds for the whole list
        for part in parts:
            first, last = _span(part)
            if len(hosts) + last - first >= room:
                raise ValueError(f"over the hostlist limit of {MAX_HOSTS:,} names")
            width = _padding(part) or padding
            run = (f"{prefix}{str(number).zfill(width)}{suffix}" for number in range(first, last + 1))
            hosts.extend([prefix] if numbers is None else run)
        position = entry.end()
    return hosts


def parse_count(text: str) -> Count:
    """A series ("2+", "1-8", "1-64:2:*") or an idset ("4,9,16")."""
    if series := _SERIES.fullmatch(_unbracket(text)):
        least, most, operand, operator = series.groups()
        operator = cast(Literal["+", "*", "^"], operator or "+")
        return Count(int(least), int(most) if most else None, operator, int(operand or 1))
    try:
        runs = parse_idset(text)
    except ValueError:
        runs = []
    if not runs:
        raise ValueError(f"{brief(text)} is not a count such as 4, '2+', '1-64:2:*' or '4,9,16'")
    if sum(last - first + 1 for first, last in runs) > MAX_LISTED_COUNTS:
        raise ValueError(f"over the limit of {MAX_LISTED_COUNTS:,} listed counts")
    values = sorted({value for first, last in runs for value in range(first, last + 1)})
    steps = {after - before for before, after in pairwise(values)}
    if len(steps) <= 1:
        return Count(values[0], values[-1], "+", min(steps, default=1))
    return CountSet(values[0], values[-1], "+", values[-1] - values[0], tuple(values))


def check_count(count: Count) -> None:
    """Refuse a series that is empty, never grows or is out of bounds."""
    if count.min < 1:
        raise ValueError("must be at least 1")
    if max(count.min, count.max or 0, count.operand) > MAX_COUNT:
        raise ValueError(f"over the count limit of {MAX_COUNT:,}")
    if count.max is not None and count.max < count.min:
        raise ValueError(f"max {count.max} is less than min {count.min}")
    if count.operand < (least := 1 if count.operator == "+" else 2):
        raise ValueError(f"the operand of {count.operator!r} must be at least {least}")
    if count.operator == "^" and count.min < 2:
        raise ValueError("with the operator '^', min must be at least 2")


def _padding(span: str) -> int:
    first = span.strip().partition("-")[0]
    return len(first) if len(first) > 1 and first.startswith("0") else 0


def _unbracket(text: str) -> str:
    return text[1:-1] if text.startswith("[") and text.endswith("]") else text


def _span(text: str) -> tuple[int, int]:
    span = _SPAN.fullmatch(text.strip())
    if not span or int(span[2] or span[1]) < int(span[1]):
        raise ValueError(f"{brief(text)} is not a number or a rising range such as 0-3")
    return int(span[1]), int(span[2] or span[1])
