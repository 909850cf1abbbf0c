"""JGF as it is on disk. These types accept what schema.json accepts, and decode far faster."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from graphs.model import MAX_NAME, MAX_SIZE

CONTAINMENT = "containment"

Int64 = Annotated[int, Meta(ge=-MAX_SIZE, le=MAX_SIZE)]
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME)]
Text = Annotated[str, Meta(max_length=MAX_NAME)]


class Metadata(Struct, gc=False, omit_defaults=True, kw_only=True):
    type: Name
    basename: Text | None = None
    name: Text | None = None
    id: Int64 | None = None
    uniq_id: Int64 | None = None
    rank: Int64 = -1
    size: Annotated[int, Meta(ge=0, le=MAX_SIZE)] = 1
    unit: Text = ""
    status: Literal[0, 1] = 0
    properties: dict[str, str] | UnsetType = UNSET
    paths: dict[str, str]


class Vertex(Struct, gc=False):
    id: str
    metadata: Metadata


class EdgeMetadata(Struct, gc=False, omit_defaults=True):
    subsystem: str | None = None
    name: dict[str, str] | str | None = None
    """Fluxion up to v0.37: the subsystem and the relation, as in {"containment": "contains"}."""


class Edge(Struct, gc=False, omit_defaults=True):
    source: str
    target: str
    metadata: EdgeMetadata | None = None


class Body(Struct, gc=False):
    """Records stay undecoded here, to be decoded and dropped one at a time."""

    nodes: list[Raw] | dict[str, Raw]
    edges: list[Raw]


class Scheduling(Struct, gc=False):
    graph: Body | None = None


class Document(Struct, gc=False):
    """JGF, or an R document (RFC 20). JGF under `scheduling` says more than `execution`, and so wins."""

    graph: Body | None = None
    scheduling: Scheduling | None = None
    execution: Raw = Raw()
