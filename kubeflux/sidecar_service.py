"""Adds a sidecar to a daemon."""

import asyncio
from contextlib import suppress
from functools import partial

import structlog

from graphs import load_graph
from kubeflux import metrics
from kubeflux.daemon import Daemon
from kuberuntime.api import Api
from kuberuntime.cache import Cache
from sidecar.books import LocalBooks
from sidecar.engine import Engine
from sidecar.public.cluster_desk import ClusterDesk
from sidecar.public.graph_desk import GraphDesk
from sidecar.server import Server

_RESTATING = 1.0  # a shim that is alive opens its session well within this

log = structlog.get_logger()


def add_graph_sidecar(daemon: Daemon, path: str, policy: str, address: str) -> None:
    graph = load_graph(path)
    desk = GraphDesk(graph, policy)
    server = Server(
        address, daemon.options.access, daemon.config.sidecar.limits, desk, partial(asyncio.sleep, 0)
    )
    log.info("found nodes", nodes=len(graph.of_type("node")), vertices=len(graph.parents), graph=path)
    daemon.manager.add("gRPC", server.run)


def add_cluster_sidecar(daemon: Daemon, api: Api, cache: Cache, address: str) -> LocalBooks:
    engine = Engine(cache, daemon.config.sidecar)
    books, ready = LocalBooks(engine), asyncio.Event()

    async def get_ready() -> None:
        """Other clients wait until a shim has restated its binds, or has had the time to."""
        await cache.synced()
        log.info("found nodes", nodes=len(engine.context.hosts), pods=len(engine.context.tenants))
        with suppress(TimeoutError):
            async with asyncio.timeout(_RESTATING):
                await books.opened.wait()
        ready.set()
        await books.keep_time()

    limits, desk = daemon.config.sidecar.limits, ClusterDesk(engine, lambda: daemon.leading)
    server = Server(address, daemon.options.access, limits, desk, ready.wait, books)
    daemon.manager.add("gRPC", server.run)
    daemon.manager.add("ledger", get_ready)
    daemon.manager.add("topology writer", partial(books.write, api))
    metrics.HOLDS.set_function(engine.ledger.__len__)
    metrics.NODES.set_function(engine.context.hosts.__len__)
    return books
