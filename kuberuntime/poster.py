"""Calls about one object, over kept-alive connections.

aiohttp's work on each bind, Event or patch would be over a third of a busy scheduler's CPU. Lists, watches and
everything that goes through a proxy are left to aiohttp.
"""

import asyncio
import ssl
from collections.abc import Callable
from typing import NamedTuple, cast

import httptools
from yarl import URL

from kuberuntime.credentials import Auth, Credentials

_IDLE_SECONDS = 30.0  # well before servers and load balancers drop a connection, perhaps without a word


class Reply(NamedTuple):
    status: int
    retry_after: str
    body: bytes


class _Connection(asyncio.Protocol):
    def __init__(self, tls: ssl.SSLContext) -> None:
        self.tls, self.idle_since, self.lost = tls, 0.0, False
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[Reply] | None = None
        self._retry_after, self._body = "", bytearray()

    def exchange(self, request: bytes) -> asyncio.Future[Reply]:
        self._reply = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self._reply

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self.lost = True
        if self._reply is not None and not self._reply.done():
            self._reply.set_exception(error if isinstance(error, OSError) else ConnectionResetError())

    # The parser's calls

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"retry-after":
            self._retry_after = value.decode("latin-1")

    def on_body(self, chunk: bytes) -> None:
        self._body += chunk

    def on_message_complete(self) -> None:
        reply = Reply(self._parser.get_status_code(), self._retry_after, bytes(self._body))
        self._retry_after, self._body = "", bytearray()
        if reply.status < 200:
            return
        unasked = self._reply is None or self._reply.done()
        if unasked or not self._parser.should_keep_alive():
            self.transport.abort()
        if self._reply is not None and not unasked:
            self._reply.set_result(reply)


class Poster:
    def __init__(
        self, credentials: Credentials, headers: dict[str, str], guard: Callable[[], object]
    ) -> None:
        self._url, self._server_name, self._guard = URL(credentials.server), credentials.server_name, guard
        self._headers = {"Host": self._url.host_port_subcomponent, **headers}
        self._prefix = self._url.raw_path.rstrip("/")
        self._head: tuple[Auth | None, str] = (None, "")
        self._idle: list[_Connection] = []

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.abort()

    async def send(self, method: str, target: str, auth: Auth, body: bytes, content_type: str) -> Reply:
        """Raises OSError. The guard of a write runs after all the waiting that the request can do."""
        head = (
            f"{method} {self._prefix}{target} HTTP/1.1\r\n{self._head_for(auth)}"
            f"Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        request = head.encode() + body
        if connection := self._reusable(auth, asyncio.get_running_loop().time()):
            try:
                return await self._exchange(connection, method, request)
            except ConnectionError:  # the server may have closed it just as we wrote
                if method != "GET":
                    raise
        return await self._exchange(await self._connect(auth), method, request)

    async def _exchange(self, connection: _Connection, method: str, request: bytes) -> Reply:
        try:
            if method != "GET":
                self._guard()
            reply = await connection.exchange(request)
        except BaseException:
            connection.transport.abort()  # a late reply must not be taken for the next request's
            raise
        connection.idle_since = asyncio.get_running_loop().time()
        self._idle.append(connection)
        return reply

    def _head_for(self, auth: Auth) -> str:
        if self._head[0] is not auth:
            headers = (*self._headers.items(), *auth.headers)
            self._head = auth, "".join(f"{name}: {value}\r\n" for name, value in headers)
        return self._head[1]

    def _reusable(self, auth: Auth, now: float) -> _Connection | None:
        while self._idle:
            connection = self._idle.pop()
            fresh = connection.tls is auth.tls and now - connection.idle_since < _IDLE_SECONDS
            if fresh and not (connection.lost or connection.transport.is_closing()):
                return connection
            connection.transport.abort()
        return None

    async def _connect(self, auth: Auth) -> _Connection:
        url, secure = self._url, self._url.scheme == "https"
        assert url.raw_host and url.port
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: _Connection(auth.tls),
            url.raw_host,
            url.port,
            ssl=auth.tls if secure else None,
            server_hostname=(self._server_name or url.raw_host) if secure else None,
        )
        return connection
