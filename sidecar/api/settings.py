"""The sidecar's section of the config file."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Positive = Annotated[int, Meta(gt=0)]
Duration = Annotated[str, Meta(pattern=r"^([0-9]{1,9}(\.[0-9]{1,9})?[smhd]){1,4}$")]


class Section(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class Limits(Section, frozen=True):
    message_bytes: Annotated[int, Meta(gt=0, lt=2**31)] = 64 * 2**20
    concurrent_calls: Positive = 256
    holds_per_client: Positive = 10_000
    """For holds taken outside the shim's session."""
    shapes: Positive = 2048
    """How many compiled pod shapes are kept for reuse."""
    tombstones: Positive = 100_000


class Numa(Section, frozen=True):
    cache: Literal["predict", "over-reserve", "discard-reserved", "passthrough"] = "predict"
    """How to make up for an exporter's lag. docs/topology.md compares the four."""
    stale_after: Duration = "5m"
    """How long to wait for an exporter to show a pod, before its figures are trusted as they are."""


class Settings(Section, frozen=True):
    topology_levels: tuple[str, ...] = ()
    """Node label keys, widest first. Kueue's Topology objects and the well-known labels need no entry."""
    close_by_default: bool = True
    """A gang that asks for no topology is packed into the fewest domains, though it never waits for that."""
    excluded_label: str = ""
    """Nodes with this label key are left out of the graph."""
    search_budget: Positive = 200_000
    """Steps of backtracking for one gang."""
    hold_ttl: Duration = "10m"
    """How long room on a live cluster is held for a client that names no time."""
    window_horizon: Duration = "24h"
    """How long before a NodeReservation a gang that states no run time is kept off its nodes."""
    learn_runtimes: bool = True
    """Learn run times from the pods that finish, and guess at those that state none."""
    usage_half_life: Duration = "7d"
    """After so long, half of a team's past use is forgiven. With 0s, only what it has now orders the queue."""
    numa: Numa = Numa()
    limits: Limits = Limits()
