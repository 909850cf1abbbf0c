"""Small pieces of English, for the messages of both the shim and the sidecar."""

from collections.abc import Sequence

_NAMES_SHOWN = 3


def listed(names: Sequence[object]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(map(str, names[:_NAMES_SHOWN])) + (f" and {more} more" if more > 0 else "")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" + "s" * (number != 1)
