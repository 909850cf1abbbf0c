"""HTTP to one API server: credentials, deadlines, throttling, retries and fencing."""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from multidict import CIMultiDict
from yarl import URL

from kuberuntime.credentials import Auth, Credentials
from kuberuntime.decoding import decode_error
from kuberuntime.errors import KubeconfigError, NoCredentials, Unreachable
from kuberuntime.poster import Poster, Reply
from kuberuntime.throttle import Throttle, backoff

JSON = "application/json"
_RETRIES = 10
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}  # a dead peer shows within 25 s


class _FencedConnector(aiohttp.TCPConnector):
    """Runs the guard once a connection is in hand, which is after all the waiting that a write can do."""

    guard: Callable[[], object] | None = None

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(req, *args, **kwargs)
        if self.guard is not None and req.method != "GET":
            try:
                self.guard()
            except BaseException:
                connection.release()
                raise
        return connection


class Transport:
    """Make it inside the event loop, and close it."""

    def __init__(
        self, credentials: Credentials, throttle: Throttle, user_agent: str, guard: Callable[[], object]
    ) -> None:
        self._credentials = credentials
        self._throttle = throttle
        # Compression would cost the API server more than the bytes do.
        headers = {"User-Agent": user_agent, "Accept-Encoding": "identity"}
        self._poster = Poster(credentials, {**headers, "Accept": JSON}, guard)
        connector = _FencedConnector(limit=0, keepalive_timeout=60)
        connector.guard = guard
        self._session = aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            headers=headers,
            read_bufsize=2**18,
        )

    async def close(self) -> None:
        self._poster.close()
        await self._session.close()

    async def request(
        self,
        method: str,
        target: str,
        timeout: float,
        body: bytes | None = None,
        *,
        content_type: str = JSON,
        accept: str | None = None,
    ) -> bytes:
        """Repeats a request only when the server says that it may be repeated, and while time remains.

        `accept` is for a list.
        """
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        try:
            async with asyncio.timeout_at(deadline):
                attempt = 0
                while True:
                    attempt += 1
                    async with self._throttle:
                        auth = await self._auth(until=deadline)
                        timed = target if method == "GET" else _with_timeout(target, deadline - loop.time())
                        reply = await self._exchange(method, timed, auth, body, content_type, accept)
                    if reply.status < 300:
                        self._throttle.succeeded()
                        return reply.body
                    delay = self._retry_delay(reply, auth, attempt)
                    if delay is None or attempt > _RETRIES or loop.time() + delay >= deadline:
                        raise decode_error(reply.body, reply.status)
                    await asyncio.sleep(delay)
        except TimeoutError:
            raise TimeoutError(
                f"the API server at {self._credentials.server} did not answer in {timeout:g} s"
            ) from None

    @asynccontextmanager
    async def stream(self, target: str, accept: str) -> AsyncIterator[aiohttp.StreamReader]:
        """A long GET, outside the throttle. The caller sets the deadline and tries again."""
        try:
            auth = await self._auth()
            async with await self._send("GET", target, auth, None, JSON, accept) as response:
                if response.status >= 300:
                    reply = await _read(response)
                    await asyncio.sleep(self._retry_delay(reply, auth, 1) or 0)
                    raise decode_error(reply.body, reply.status)
                _probe_when_silent(response)
                yield response.content
        except aiohttp.ClientError as error:
            raise self._unreachable(error) from None

    async def _auth(self, until: float = 0) -> Auth:
        """To callers, a plugin that keeps failing or a token file that stays away is an outage like any other."""
        attempt = 0
        while True:
            attempt += 1
            try:
                return await self._credentials.auth()
            except KubeconfigError as error:
                delay = backoff(attempt, 0.1, 1)
                if asyncio.get_running_loop().time() + 2 * delay >= until:
                    raise NoCredentials(str(error)) from None
            await asyncio.sleep(delay)

    async def _exchange(
        self, method: str, target: str, auth: Auth, body: bytes | None, content_type: str, accept: str | None
    ) -> Reply:
        try:
            if accept is None and self._credentials.proxy is None:
                return await self._poster.send(method, target, auth, body or b"", content_type)
            async with await self._send(method, target, auth, body, content_type, accept or JSON) as response:
                return await _read(response)
        except (aiohttp.ClientError, OSError) as error:
            raise self._unreachable(error) from None

    async def _send(
        self, method: str, target: str, auth: Auth, body: bytes | None, content_type: str, accept: str
    ) -> aiohttp.ClientResponse:
        credentials = self._credentials
        headers = CIMultiDict(auth.headers, Accept=accept)
        if body is not None:
            headers["Content-Type"] = content_type
        return await self._session.request(
            method,
            URL(credentials.server + target, encoded=True),
            data=body,
            headers=headers,
            ssl=auth.tls,
            server_hostname=credentials.server_name,
            proxy=credentials.proxy,
            allow_redirects=False,
        )

    def _retry_delay(self, reply: Reply, auth: Auth, attempt: int) -> float | None:
        if reply.status == 401:
            self._credentials.rejected(auth)
            return 0 if attempt == 1 else None
        asked = reply.retry_after
        if reply.status == 429 or (reply.status >= 500 and asked.isdecimal()):
            self._throttle.pushed_back(asyncio.get_running_loop().time())
            return min(float(asked), 300) if asked.isdecimal() else backoff(attempt, 0.1, 5)
        return None

    def _unreachable(self, error: Exception) -> Unreachable:
        """In our own words, since aiohttp's can quote the request and its headers."""
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            error = error.certificate_error
        if isinstance(error, ssl.SSLCertVerificationError):
            cause = f"its certificate is not trusted ({getattr(error, 'verify_message', '')})"
        elif isinstance(error, aiohttp.ClientSSLError | ssl.SSLError):
            cause = "the TLS handshake failed"
        elif isinstance(error, aiohttp.ClientHttpProxyError):
            cause = f"the proxy answered {error.status}"
        elif isinstance(error, OSError) and error.errno:
            cause = os.strerror(error.errno) if error.errno > 0 else str(error.strerror)
        else:
            cause = f"the connection broke ({type(error).__name__})"
        return Unreachable(f"cannot reach the API server at {self._credentials.server}: {cause}")


async def _read(response: aiohttp.ClientResponse) -> Reply:
    return Reply(response.status, response.headers.get("Retry-After", ""), await response.read())


def _with_timeout(target: str, seconds: float) -> str:
    """Tells the server when we stop waiting, so that a write cannot land long afterwards."""
    return f"{target}{'&' if '?' in target else '?'}timeout={max(int(seconds * 1000), 1)}ms"


def _probe_when_silent(response: aiohttp.ClientResponse) -> None:
    transport = response.connection.transport if response.connection else None
    if transport is not None and (sock := transport.get_extra_info("socket")) is not None:
        with suppress(OSError, AttributeError):  # not every system has every option
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in _KEEPALIVE.items():
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
