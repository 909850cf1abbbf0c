"""What a waiting pod's annotation tells those who may read only its namespace."""

from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from sidecar.api.annotations import LONGEST, WAITING

VERSION = 1


class Turn(Struct, frozen=True, omit_defaults=True):
    """A gang's place in the queue."""

    position: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    priority: Annotated[int, Meta(ge=-(2**31), lt=2**31)] = 0
    team: str = ""
    runtime: Annotated[float, Meta(ge=0, le=LONGEST)] | None = None


class Why(Struct, omit_defaults=True):
    """The fields are those of `views.Waiting`. The times have annotations of their own."""

    cause: Annotated[str, Meta(max_length=32)]  # every row of `queue` is as wide as the longest
    message: str
    reserved: bool = False
    behind: list[str] = []
    nodes: int = 0
    victims: list[str] = []
    basis: str = "unknown"
    runs: int = 0
    approximate: bool = False


class Notice(Struct, omit_defaults=True):
    """Every waiting pod names its gang. One of them has the rest, so that a new position costs one write."""

    v: int
    gang: tuple[str, str]
    """Its kind and name."""
    owners: list[tuple[str, str, str]] = []
    """The apiVersion, kind and name of each, since the reader may not be allowed to follow the chain."""
    why: Why | None = None
    turn: Turn = Turn()

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


_decode = msgspec.json.Decoder(Notice).decode


def read_notice(annotations: Mapping[str, str]) -> Notice | None:
    """None also for text that is not ours. Later versions only add fields, so they are read too."""
    try:
        return _decode(annotations[WAITING]) if WAITING in annotations else None
    except (msgspec.DecodeError, RecursionError):
        return None
