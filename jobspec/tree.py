"""A jobspec's resources, as a tree."""

from typing import Literal

from msgspec import Struct

SLOT = "slot"


class Count(Struct, frozen=True, gc=False):
    """The series min, min <operator> operand, ... up to max (None: no bound). The largest that fits wins."""

    min: int = 1
    max: int | None = 1
    operator: Literal["+", "*", "^"] = "+"
    operand: int = 1


class Request(Struct, frozen=True):
    """So many of one type of resource, each with its children."""

    type: str
    count: Count = Count()
    children: tuple["Request", ...] = ()
    exclusive: bool | None = None
    label: str | None = None
    unit: str | None = None
