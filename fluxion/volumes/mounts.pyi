from collections.abc import Iterable

from fluxion.pack.layer import Layer
from fluxion.pack.model import Cause

class Mounts(Layer):
    """Volumes are (driver, hash) pairs. The hash 0 stands for a volume that no other pod uses."""

    def __init__(self, cause: Cause) -> None: ...
    def add_demand(self, volumes: Iterable[tuple[int, int]]) -> int: ...
    def mount(self, node: int, volumes: Iterable[tuple[int, int]]) -> int:
        """Book a fact, whether or not it fits, and return its ticket."""
    def drop(self, number: int) -> None:
        """A demand, or a ticket."""

class AttachLimits(Mounts):
    """A node attaches only so many distinct volumes of each driver."""

    def add_driver(self) -> int: ...
    def set_limit(self, node: int, driver: int, limit: int | None) -> None: ...

class SoleUse(Mounts):
    """Volumes that one pod in the cluster may use at a time. Drivers do not matter."""
