"""The only ways into and out of a node's network namespace: relays from one loopback to the other."""

import asyncio
import contextlib
import ctypes
import os
import socket
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kubeflux.lab.processes import LOOPBACK

Network = Callable[[], socket.socket]

_CLONE_NEWNET = 0x4000_0000
_IP_FREEBIND = 15


def network_of(pid: int) -> Network:
    """A socket stays in the network namespace of the thread that made it, so a passing thread makes each."""

    def enter_and_open() -> socket.socket:
        with Path(f"/proc/{pid}/ns/net").open() as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                raise OSError(f"cannot enter the node's network: {os.strerror(ctypes.get_errno())}")
        return socket.socket()

    def open_socket() -> socket.socket:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_open).result()

    return open_socket


@contextlib.asynccontextmanager
async def relay(port: int, source: Network, target: Network) -> AsyncIterator[None]:
    """Carry connections to a loopback port of one network on to the same port of the other."""

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(writer):
            onward = target()
            onward.setblocking(False)
            try:
                await asyncio.get_running_loop().sock_connect(onward, (LOOPBACK, port))
            except OSError:
                onward.close()
                return
            answers, questions = await asyncio.open_connection(sock=_prompt(onward))
            await asyncio.gather(_copy(reader, questions), _copy(answers, writer))

    listener = _prompt(source())
    listener.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)  # a new namespace's loopback is still down
    listener.bind((LOOPBACK, port))
    with contextlib.closing(await asyncio.start_server(carry, sock=listener)):
        yield


def _prompt(connection: socket.socket) -> socket.socket:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
