"""Follows the --topology file, as a mounted ConfigMap changes."""

import asyncio
from pathlib import Path

import structlog

from sidecar.api.phrases import listed
from sidecar.api.topology import load_topology
from sidecar.engine import Engine

_POLL = 2.0

log = structlog.get_logger()


class TopologyFile:
    def __init__(self, path: str) -> None:
        """Raises GraphError: at the start there is no last good graph to fall back on."""
        if path == "-":
            raise ValueError("--topology is read again when it changes, so it cannot be standard input")
        self._path = path
        self._version = self._stat()
        self.topology = load_topology(path)

    async def follow(self, engine: Engine) -> None:
        told: set[str] = set()
        while True:
            await asyncio.sleep(_POLL)
            if await self.reread():
                engine.set_topology(self.topology)
            outside = engine.nodes_outside_topology()
            if new := [name for name in outside if name not in told]:
                log.warning(
                    "nodes that the topology lacks are in no domain", file=self._path, nodes=listed(new)
                )
            told = set(outside)

    async def reread(self) -> bool:
        """True if there is a new topology."""
        if (version := self._stat()) == self._version:
            return False
        self._version, earlier = version, self.topology
        try:
            self.topology = await asyncio.to_thread(load_topology, self._path)
        except (OSError, ValueError) as error:
            log.error("cannot read the topology; the last good one stays in force", error=str(error))
        if self.topology != earlier:
            log.info("read the topology again", file=self._path, nodes=len(self.topology.homes))
        return self.topology != earlier

    def _stat(self) -> tuple[int, ...]:
        """kubelet swaps a symbolic link, which gives another inode."""
        try:
            found = Path(self._path).stat()
        except OSError:
            return ()
        return found.st_ino, found.st_mtime_ns, found.st_size
