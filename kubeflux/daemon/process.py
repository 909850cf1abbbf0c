"""What the long-running commands share: a client, a cache, the status page, and an ordered shutdown."""

import asyncio
import gc
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import structlog
import uvloop

from kubeflux import logs, metrics
from kubeflux.config import Config
from kubeflux.web.health import StatusPage, serve_http, tls_for
from kuberuntime.client import Client
from kuberuntime.credentials import load_credentials
from kuberuntime.errors import HandlerFailed, NotLeader
from kuberuntime.informers import InformerCache
from kuberuntime.leader import LeaderElector
from kuberuntime.manager import Manager
from sidecar.rpc.access import Access

_SILENCE = 180.0  # a healthy watch gets a bookmark every minute

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Options:
    config: Config
    access: Access
    http: str | None = None
    kubeconfig: Path | None = None
    context: str | None = None


class Daemon:
    def __init__(self, options: Options, stack: AsyncExitStack) -> None:
        self.options, self.config, self.stack = options, options.config, stack
        self.manager, self.status = Manager(), StatusPage()
        self._elector: LeaderElector | None = None
        self._lease = ""
        if options.http:
            # kubelet's probes cannot show a certificate, so --insecure wins here over those for other listeners.
            tls = None if options.access.insecure else tls_for(options.http, options.access)
            self.manager.add("status page", partial(serve_http, self.status.application(), options.http, tls))

    def client_for(self, kubeconfig: Path | None, context: str | None = None) -> Client:
        limits = self.config.client
        credentials = load_credentials(kubeconfig, context)
        client = Client(credentials, qps=limits.qps, burst=limits.burst, concurrency=limits.concurrency)
        self.stack.push_async_callback(client.close)
        return client

    async def connect(self, lease: str | None = None) -> tuple[Client, InformerCache]:
        """With the name of a Lease, nothing is written unless this process holds it."""
        client = self.client_for(self.options.kubeconfig, self.options.context)
        log.info("connected", kubernetes=await client.check())
        if lease is not None:
            self._elector = elector = LeaderElector(client, self.config.leader_election.namespace, lease)
            self._lease, client.guard = lease, elector.check
            self.manager.add("leader election", elector.run)
            self.status.checks.append(lambda: None if elector.leading else elector.problem)
        cache = InformerCache(client)
        self.manager.add("watches", cache.run)
        self._report_on(cache)
        return client, cache

    @property
    def leading(self) -> bool:
        return self._elector is None or self._elector.leading

    def when_leading(
        self,
        name: str,
        run: Callable[[], Awaitable[object]],
        stop: Callable[[], Awaitable[object]] | None = None,
        *,
        reading: InformerCache | None = None,
    ) -> None:
        """The cache that it is `reading` has caught up by then. Without one, that is up to `run`."""

        async def lead() -> None:
            if self._elector is not None:
                await self._elector.elected()
            if reading is not None:
                await (reading.synced() if self._elector is None else reading.catch_up())
            await run()

        self.manager.add(name, lead, stop)
        metrics.LEADER.labels(self._lease).set_function(lambda: self.leading)

    def _report_on(self, cache: InformerCache) -> None:
        synced = asyncio.Event()

        async def note_sync() -> None:
            await cache.synced()
            synced.set()
            gc.freeze()
            gc.enable()
            await asyncio.Future()

        def silence() -> float:
            now = asyncio.get_running_loop().time()
            return now - min(cache.last_heard().values(), default=now)

        gc.disable()  # the first lists make millions of objects, and no garbage
        self.manager.add("readiness", note_sync)
        self.status.checks.append(lambda: None if synced.is_set() else "the watches have not synced")
        self.status.checks.append(lambda: "the API server is silent" if silence() > _SILENCE else None)
        metrics.WATCH_LAG.set_function(silence)


def run_daemon(options: Options, assemble: Callable[[Daemon], Awaitable[object]]) -> None:
    async def main() -> None:
        async with AsyncExitStack() as stack:
            daemon = Daemon(options, stack)
            await assemble(daemon)
            await daemon.manager.run()

    logs.configure()
    gc.set_threshold(20_000, 20, 100)
    try:
        uvloop.run(main())
    except NotLeader as error:
        raise ConnectionError(f"{error}; stopping, so that the new leader works alone") from None
    except HandlerFailed as error:
        log.error("stopping, so that a restart reads the cluster afresh", error=str(error), exc_info=error)
        raise SystemExit(1) from None
