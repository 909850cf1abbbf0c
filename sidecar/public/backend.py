"""What the public services need of a graph file or a live cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from fluxion.results import NoFit, Resource
from graphs import Graph
from graphs.usage import NodeUse
from jobspec import Jobspec

UNIT_BYTES = {"B": 1} | {
    prefix + ending: 1024**power for power, prefix in enumerate("KMGT", 1) for ending in ("B", "iB", "i", "")
}
"""Flux's GB is Kubernetes' Gi."""


@dataclass(frozen=True, slots=True)
class Job:
    jobid: int
    key: str
    owner: str
    start: int
    end: int
    """0 is never."""
    reserved: bool = False
    nodes: list[str] = field(default_factory=list)
    """The node of each pod, for room that was asked for in pods."""


@dataclass(frozen=True, slots=True)
class Pods:
    """Fluence's request: so many identical pods, each on one node."""

    count: int
    cores: int
    memory: int
    gpus: int
    storage: int
    one_zone: bool


class Backend(Protocol):
    """A ValueError says what is wrong with the request."""

    def allocate(self, spec: Jobspec, or_reserve: bool, key: str, owner: str) -> Job | NoFit: ...
    def allocate_pods(self, pods: Pods, key: str, owner: str) -> Job | NoFit: ...
    def unsatisfiable(self, spec: Jobspec) -> str | None:
        """Why it could never fit."""

    def cancel(self, jobid: int) -> Job | None: ...
    def find(self, key: str) -> Job | None: ...
    def jobs(self) -> list[Job]: ...
    def held_by(self, owner: str) -> int: ...
    def resources(self, jobid: int) -> Mapping[str, Resource]: ...
    def jgf(self, jobid: int) -> bytes: ...
    def graph(self) -> Graph: ...
    def usage(self) -> dict[str, NodeUse]: ...
