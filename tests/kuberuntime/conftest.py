import asyncio
import json
from collections import deque

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from kuberuntime.client import Client
from kuberuntime.credentials import Credentials
from kuberuntime.kubeconfig import Cluster, Selection, User


class ScriptedServer:
    """Gives its replies in order, whatever is asked. When it has none left, it never answers."""

    def __init__(self):
        self.requests = []
        self._replies = deque()

    def reply(self, body=None, status=200, headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body or {}).encode()
        self._replies.append(web.Response(body=body, status=status, headers=headers))

    def fall_silent(self):
        self._replies.append(None)

    async def handle(self, request):
        self.requests.append(request)
        reply = self._replies.popleft() if self._replies else None
        return await asyncio.Future() if reply is None else reply


@pytest.fixture
async def server():
    scripted = ScriptedServer()
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", scripted.handle)
    async with TestServer(app) as running:
        scripted.url = str(running.make_url(""))
        selection = Selection("test", "test", Cluster(scripted.url), User(token="hunter2"), "default")
        async with Client(Credentials(selection)) as scripted.client:
            yield scripted


@pytest.fixture
async def background():
    """Starts a coroutine, and cancels it when the test ends."""
    tasks = []

    def start(coroutine):
        tasks.append(asyncio.create_task(coroutine))
        return tasks[-1]

    yield start
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@pytest.fixture
def until():
    async def wait(condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.01)

    return wait
