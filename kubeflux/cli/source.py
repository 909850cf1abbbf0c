"""The cluster, snapshot or graph that a command reads."""

import gc
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from kubeflux.cli.common import working

if TYPE_CHECKING:
    from kubeflux.answers.snapshot import Snapshot
    from kuberuntime.credentials import Credentials


@dataclass(frozen=True)
class GraphCluster:
    """A cluster that exists only as a file."""

    path: str
    gpu_resource: str
    numa_policy: str


@dataclass(frozen=True)
class Source:
    kubeconfig: Path | None
    context: str | None
    snapshot: str | None = None
    config: Path | None = None
    names: list[str] | None = None
    topology: str | None = None
    graph: GraphCluster | None = None

    def __post_init__(self) -> None:
        if self.graph and (self.kubeconfig or self.context or self.snapshot is not None):
            raise ValueError(
                "--graph is the cluster, so it does not go with --kubeconfig, --context or --snapshot"
            )

    @property
    def supposes(self) -> bool:
        """It may differ from what the cluster's scheduler sees."""
        return self.snapshot is not None or bool(self.config or self.names or self.topology or self.graph)

    @cached_property
    def credentials(self) -> "Credentials":
        """Loaded once, so that a credentials plugin prompts only when its token has expired."""
        from kuberuntime.credentials import load_credentials

        return load_credentials(self.kubeconfig, self.context)

    def namespace(self) -> str:
        return "default" if self.snapshot is not None else self.credentials.namespace

    async def read(self) -> "Snapshot":
        from kubeflux import logs
        from kubeflux.answers.snapshot import load_snapshot, take_snapshot
        from kubeflux.config import load_config
        from kuberuntime.client import Client
        from sidecar.api.topology import load_topology

        logs.configure(quiet=True)
        gc.set_threshold(200_000, 20, 100)
        config = load_config(self.config) if self.config else None
        topology = load_topology(self.topology) if self.topology is not None else None
        if graph := self.graph:
            from kubeflux.answers.graph_nodes import graph_snapshot

            found = graph_snapshot(graph.path, config, graph.gpu_resource, graph.numa_policy)
        elif self.snapshot is not None:
            found = load_snapshot(self.snapshot, config)
        else:
            async with Client(self.credentials) as client:
                await client.check()  # a credentials plugin may prompt
                with working("Reading the cluster"):
                    found = await take_snapshot(client, config, topology)
        found.topology = topology or found.topology
        found.config = found.config.named(self.names)
        return found
