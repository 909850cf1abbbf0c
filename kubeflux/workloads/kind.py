"""What a kind of workload tells the registry."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from kubeflux.workloads.model import Reader, Role, Sources
from kubeflux.workloads.owner_kind import OwnerKind
from kubeflux.workloads.owners import Owners
from kuberuntime.kinds import Kind
from kuberuntime.objects.core import Pod


@dataclass(frozen=True, slots=True)
class Late:
    """Members that cannot be made until others are bound or running."""

    count: int
    like: Pod | None = None
    """A member of their role. None if they may have any role."""
    certain: bool = True
    role: Role | None = None
    """Their role, if it has no member to be like."""


@dataclass(frozen=True, slots=True)
class WorkloadKind:
    """Its CRDs may be absent, or installed later: their stores are empty until then."""

    owner: OwnerKind[Any] | None = None
    """The object that makes the pods."""
    reader: Callable[[Sources, Owners], Reader] | None = None
    """Sorts pods into gangs. Without one, each `owner` object is a gang."""
    groups: tuple[Kind[Any], ...] = ()
    """What the reader watches."""
    consulted: tuple[Kind[Any], ...] = ()
    """What `whatif` and holds read, to tell which pods an owner will make."""
    rank_key: str = ""
    """The label or annotation that holds a pod's index."""
    annotations: tuple[str, ...] = ()
    """Prefixes of the other annotations that it reads. A snapshot drops the rest."""
    late: Callable[[Role, Sequence[Pod], Owners], Iterable[Late]] | None = None
    """Asked about a gang that lacks members and whose operator's object we cannot see, with the members that it has."""
