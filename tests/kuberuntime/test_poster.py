"""What calls about one object do with their connections. test_client.py covers their answers."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

import pytest

from kubeflux.lab.processes import free_port
from kuberuntime.client import Client
from kuberuntime.credentials import Credentials
from kuberuntime.errors import ApiError, Unreachable
from kuberuntime.kinds import POD
from kuberuntime.kubeconfig import Cluster, Selection, User

CREATED = b"HTTP/1.1 201 Created\r\nContent-Length: 2\r\n\r\n{}"
REFUSED = b"HTTP/1.1 409 Conflict\r\nTransfer-Encoding: chunked\r\n\r\n3\r\ntoo\r\n5\r\n late\r\n0\r\n\r\n"


def client_of(url):
    return Client(Credentials(Selection("test", "test", Cluster(url), User(token="hunter2"), "default")))


@asynccontextmanager
async def serving(*script, call=lambda client, **options: client.post(POD, "ns/a", {}, **options)):
    """Each step is the seconds to wait, the bytes to send, and whether to hang up then."""
    steps, connections, heads = iter(script), [], []

    async def serve(reader, writer):
        connections.append(writer)
        while not writer.is_closing() and (request := await reader.read(2**16)):
            heads.append(request)
            delay, reply, hang_up = next(steps)
            await asyncio.sleep(delay)
            writer.write(reply)
            if hang_up:
                writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        async with client_of(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/prefix") as client:
            yield partial(call, client), connections, heads
        for each in connections:
            each.close()


async def test_a_connection_serves_again_until_the_server_closes_it():
    script = [(0, CREATED, False), (0, REFUSED, True), (0, CREATED, False)]
    async with serving(*script) as (post, connections, heads):
        await post()
        with pytest.raises(ApiError, match=r"too late \(409"):
            await post()
        assert len(connections) == 1
        await asyncio.sleep(0.2)
        await post()
        assert len(connections) == 2
    assert heads[0].startswith(b"POST /prefix/api/v1/namespaces/ns/pods/a?") and b"Bearer hunter2" in heads[0]


async def test_a_late_reply_is_not_taken_for_the_next_requests():
    async with serving((0.6, CREATED, False), (0.6, REFUSED, False)) as (post, _, _):
        with pytest.raises(TimeoutError):
            await post(timeout=0.3)
        with pytest.raises(ApiError, match="too late"):
            await post()


@pytest.mark.parametrize(
    "reply", [b"", CREATED[:-1], b"SSH-2.0-OpenSSH\r\n"], ids=["none", "cut", "not HTTP"]
)
async def test_a_broken_reply_is_an_error_and_is_not_sent_again(reply):
    async with serving((0, reply, True)) as (post, _, heads):
        with pytest.raises(Unreachable, match="connection"):
            await post()
        assert len(heads) == 1


async def test_only_a_read_is_sent_again_when_a_kept_connection_was_closed_under_it():
    script = [(0, CREATED, False), (0, b"", True), (0, CREATED, False)]
    async with serving(*script, call=lambda client: client.get_json("/api")) as (get, connections, _):
        assert (await get(), await get(), len(connections)) == ({}, {}, 2)
    async with serving(*script) as (post, _, heads):
        await post()
        with pytest.raises(Unreachable, match="connection"):
            await post()
        assert len(heads) == 2


async def test_a_closed_port_is_named():
    async with client_of(url := f"http://127.0.0.1:{free_port()}") as client:
        with pytest.raises(Unreachable, match=f"{url}: Connection refused"):
            await client.post(POD, "ns/a", {})
