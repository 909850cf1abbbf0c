"""The sidecar's section of the config file."""

from typing import Annotated

from msgspec import Meta, Struct

Positive = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0)]


class Section(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class Limits(Section):
    message_bytes: Annotated[int, Meta(gt=0, lt=2**31)] = 64 * 2**20
    concurrent_calls: Positive = 256
    holds_per_client: Positive = 10_000
    """For holds taken outside the shim's session."""
    shapes: Positive = 2048
    """How many compiled pod shapes are kept for reuse."""
    tombstones: Positive = 100_000


class Settings(Section):
    topology_levels: tuple[str, ...] = ()
    """Node label keys, widest first. Kueue's Topology objects and the well-known labels need no entry."""
    search_budget: Positive = 200_000
    """Steps of backtracking for one gang."""
    limits: Limits = Limits()
