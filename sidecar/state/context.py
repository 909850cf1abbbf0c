"""What every part of the sidecar shares."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fluxion.pack.accounts import AccountedBook
from kuberuntime.cache import Cache
from sidecar.api.settings import Settings
from sidecar.api.teams import Teams
from sidecar.state.events import ClusterEvents
from sidecar.state.network import Network
from sidecar.state.node_index import NodeIndex
from sidecar.state.records import NodeInfo, PodInfo
from sidecar.state.team_use import TeamUse


@dataclass(frozen=True, slots=True)
class Context:
    """`Mirror` writes the nodes, and `Allocations` the pods. Others only read them."""

    cache: Cache
    book: AccountedBook
    settings: Settings
    clock: Callable[[], float]
    """Seconds since 1970."""
    events: ClusterEvents
    network: Network
    teams: Teams
    use: TeamUse
    nodes: dict[str, NodeInfo] = field(default_factory=dict)
    """By name."""
    vertices: dict[int, NodeInfo] = field(default_factory=dict)
    labels: NodeIndex = field(default_factory=NodeIndex)
    pods: dict[str, PodInfo] = field(default_factory=dict)
    """Bound and assumed pods, by uid."""
    by_seat: dict[int, PodInfo] = field(default_factory=dict)
    """The same, and other schedulers' nominees."""
