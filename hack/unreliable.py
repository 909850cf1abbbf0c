"""A proxy on loopback, in front of a lab's API server, that misbehaves on request."""

import asyncio
import json
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from kubeflux.lab.control_plane import ControlPlane

_EXPIRED = json.dumps({"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}})
_PASSED_ON = ("Accept", "Content-Type", "Retry-After")


class Unreliable:
    kubeconfig: Path

    def __init__(self, plane: ControlPlane, session: aiohttp.ClientSession, rng: random.Random) -> None:
        self.mood = ""
        """What befalls half the requests: "429", "500", "503" or "lost replies"."""
        self.spoiled = 0
        self._plane, self._session, self._rng = plane, session, rng
        self._watches: dict[aiohttp.ClientResponse, bool] = {}  # whether it is to end with a 410

    def end_watches(self, expired: bool) -> None:
        for watch in self._watches:
            self._watches[watch] = expired
            watch.close()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        mood = self.mood if self._rng.random() < 0.5 else ""
        self.spoiled += bool(mood)
        if mood.isdigit():
            return web.Response(status=int(mood), headers={"Retry-After": "1"} if mood == "429" else None)
        with suppress(aiohttp.ClientError, OSError):
            url = URL(self._plane.url + request.raw_path, encoded=True)
            body, headers = await request.read() or None, _some(request.headers)
            async with self._session.request(request.method, url, data=body, headers=headers) as answer:
                if "watch" in request.query and answer.ok:
                    return await self._relay(request, answer)
                body = await answer.read()
                if not mood:
                    return web.Response(status=answer.status, body=body, headers=_some(answer.headers))
        if request.transport is not None:
            request.transport.abort()
        return web.Response()

    async def _relay(self, request: web.BaseRequest, watch: aiohttp.ClientResponse) -> web.StreamResponse:
        response = web.StreamResponse()
        await response.prepare(request)
        self._watches[watch] = False
        try:
            with suppress(aiohttp.ClientError):
                async for line in watch.content:
                    await response.write(line)
            if self._watches[watch]:
                await response.write(f"{_EXPIRED}\n".encode())
        finally:
            del self._watches[watch]
        return response


@asynccontextmanager
async def unreliable(plane: ControlPlane, rng: random.Random) -> AsyncIterator[Unreliable]:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=plane.tls),
        headers={"Authorization": f"Bearer {plane.token}"},
        timeout=aiohttp.ClientTimeout(),
        read_bufsize=2**22,
    ) as session:
        proxy = Unreliable(plane, session, rng)
        async with RawTestServer(lambda request: _handled(proxy, request)) as server:
            config = yaml.safe_load(plane.kubeconfig.read_text())
            config["clusters"][0]["cluster"] = {"server": str(server.make_url(""))}
            config["users"][0]["user"] = {}
            proxy.kubeconfig = plane.directory / "unreliable.kubeconfig"
            proxy.kubeconfig.write_text(yaml.safe_dump(config))
            yield proxy
            proxy.end_watches(expired=False)


async def _handled(proxy: Unreliable, request: web.BaseRequest) -> web.StreamResponse:
    """A write goes on when its sender has died, as it would on its way to a real server."""
    return await (proxy.handle(request) if request.method == "GET" else asyncio.shield(proxy.handle(request)))


def _some(headers: dict[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in _PASSED_ON if name in headers}
