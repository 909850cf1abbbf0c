"""Adds a sidecar to a daemon."""

import asyncio
from contextlib import suppress
from functools import partial

import structlog

from graphs import load_graph
from kubeflux import metrics
from kubeflux.daemon.process import Daemon
from kubeflux.daemon.topology import TopologyFile
from kuberuntime.api import Api
from kuberuntime.cache import Cache
from sidecar.engine import Engine
from sidecar.public.cluster_backend import ClusterBackend
from sidecar.public.graph_backend import GraphBackend
from sidecar.rpc.history_keeper import HistoryKeeper
from sidecar.rpc.local import LocalAllocator
from sidecar.rpc.server import Server
from sidecar.rpc.usage_keeper import UsageKeeper

_RESTATING = 1.0  # a shim that is alive opens its session well within this

log = structlog.get_logger()


def add_graph_sidecar(daemon: Daemon, path: str, policy: str, address: str) -> None:
    graph = load_graph(path)
    backend = GraphBackend(graph, policy)
    server = Server(
        address, daemon.options.access, daemon.config.sidecar.limits, backend, partial(asyncio.sleep, 0)
    )
    log.info("found nodes", nodes=len(graph.of_type("node")), vertices=len(graph.parents), graph=path)
    daemon.manager.add("gRPC", server.run)


def add_cluster_sidecar(
    daemon: Daemon, api: Api, cache: Cache, address: str, file: TopologyFile | None
) -> LocalAllocator:
    engine = Engine(cache, daemon.config.sidecar, topology=file.topology if file else None)
    allocator, ready = LocalAllocator(engine), asyncio.Event()

    async def get_ready() -> None:
        """Other clients wait until a shim has restated its binds, or has had the time to."""
        await cache.synced()
        log.info("found nodes", nodes=engine.count_nodes(), pods=engine.count_pods())
        with suppress(TimeoutError):
            async with asyncio.timeout(_RESTATING):
                await allocator.opened.wait()
        ready.set()
        await allocator.keep_time()

    limits, backend = daemon.config.sidecar.limits, ClusterBackend(engine, lambda: daemon.leading)
    server = Server(address, daemon.options.access, limits, backend, ready.wait, allocator)
    daemon.manager.add("gRPC", server.run)
    daemon.manager.add("ledger", get_ready)
    daemon.manager.add("topology writer", partial(allocator.write, api))
    if daemon.config.sidecar.learn_runtimes:
        keeper = HistoryKeeper(api, engine, allocator.opened)
        daemon.manager.add("run-time history", keeper.run, keeper.flush)
    usage = UsageKeeper(api, engine, allocator.opened)
    daemon.manager.add("usage", usage.run, usage.flush)
    if file:
        daemon.manager.add("topology file", partial(file.follow, engine))
    metrics.HOLDS.set_function(engine.count_holds)
    metrics.NODES.set_function(engine.count_nodes)
    return allocator
