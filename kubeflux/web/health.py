"""/metrics, /healthz and /readyz, and how any HTTP listener of ours is opened."""

import asyncio
import re
import ssl
from collections.abc import Callable

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from kubeflux import metrics
from sidecar.rpc.access import Access, split_address

log = structlog.get_logger()


class StatusPage:
    def __init__(self) -> None:
        self.checks: list[Callable[[], str | None]] = []
        """Each says why the process is not ready, if it is not."""
        self.on_scrape: list[Callable[[], object]] = []

    def application(self) -> web.Application:
        app = web.Application(client_max_size=1024)
        app.add_routes(
            [
                web.get("/metrics", self._metrics),
                web.get("/healthz", self._live),
                web.get("/readyz", self._ready),
            ]
        )
        return app

    async def _metrics(self, request: web.Request) -> web.Response:
        for update in self.on_scrape:
            update()
        metrics.READY.set(not self._problems())
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _live(self, request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _ready(self, request: web.Request) -> web.Response:
        problems = self._problems()
        return web.Response(text="\n".join(problems or ["ok"]) + "\n", status=503 if problems else 200)

    def _problems(self) -> list[str]:
        return [problem for check in self.checks if (problem := check())]


def tls_for(address: str, access: Access) -> ssl.SSLContext | None:
    return access.server_context() if access.uses_tls(_with_host(address)) else None


def _with_host(address: str) -> str:
    """`:PORT` is every address of this machine, IPv4 and IPv6."""
    return f"*{address}" if re.fullmatch(r":\d+", address) else address


async def serve_http(app: web.Application, address: str, tls: ssl.SSLContext | None) -> None:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5, handler_cancellation=True)
    await runner.setup()
    try:
        try:
            if address.startswith("unix:"):
                await web.UnixSite(runner, address.removeprefix("unix:"), ssl_context=tls).start()
            else:
                host, port = split_address(_with_host(address))
                hosts = None if host == "*" else host
                await web.TCPSite(runner, hosts, port, ssl_context=tls, backlog=1024).start()
        except OSError as error:
            raise ValueError(
                f"cannot listen on {address}: {(error.strerror or str(error)).rpartition(': ')[2]}"
            ) from None
        log.info(
            "listening", address=address, paths=sorted({each.canonical for each in app.router.resources()})
        )
        await asyncio.Future()
    finally:
        await runner.cleanup()
