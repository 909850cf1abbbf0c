import asyncio
from contextlib import aclosing

import pytest

from kubeflux.lab import builders as b
from kuberuntime.backlog import Backlog
from kuberuntime.client import Client, Query
from kuberuntime.errors import ApiError, Conflict, KubeconfigError, NotFound, NotLeader, Unreachable
from kuberuntime.events import EventRecorder
from kuberuntime.kinds import EVENT, LEASE, NODE, POD
from kuberuntime.throttle import Throttle


async def test_every_verb_on_a_real_server(cluster):
    api, key = cluster.client, "default/a"
    assert (await api.check()).startswith("v1.")
    pod = await api.create(POD, b.pod("a", nodeName=""))
    await api.patch(
        POD, key, [{"op": "add", "path": "/metadata/labels", "value": {"x": "1"}}], strategy="json"
    )
    status = {"status": {"conditions": [{"type": "PodScheduled", "status": "False"}]}}
    patched = await api.patch(POD, key, status, strategy="strategic", subresource="status")
    assert patched.status.conditions[0].status == "False"
    assert await api.list(POD, "default", labels="x=1") == [patched]
    with pytest.raises(Conflict):
        await api.patch(
            POD, key, {"metadata": {"resourceVersion": pod.metadata.resource_version, "labels": None}}
        )

    raw = await api.get(POD.raw, key)
    raw["metadata"]["labels"]["x"] = "2"
    assert (await api.update(POD, raw)).metadata.labels == {"x": "2"}
    lease = {"metadata": {"namespace": "default", "name": "applied"}, "spec": {"holderIdentity": "me"}}
    assert (await api.apply(LEASE, lease, manager="test")).spec.holder_identity == "me"

    await cluster.create(b.node("n0"))
    await api.post(POD, key, b'{"metadata":{"name":"a"},"target":{"name":"n0"}}', subresource="binding")
    assert (await api.get(POD, key)).spec.node_name == "n0"
    with pytest.raises(Conflict):
        await api.delete(POD, key, uid="another")
    await api.delete(POD, key, uid=pod.uid, grace=0)
    with pytest.raises(NotFound, match='"a" not found'):
        await api.get(POD, key)


async def test_lists_come_in_pages(cluster):
    await cluster.create(b.nodes(5))
    async with aclosing(cluster.client.pages(Query(NODE), size=2)) as pages:
        assert [len(page.changes) async for page in pages] == [2, 2, 1]


async def test_the_server_accepts_events_at_their_limits(cluster, background):
    pod = await cluster.client.create(POD, b.pod("a" * 229 + "-" + "b" * 23))
    node = await cluster.client.create(NODE, b.node("n0"))
    backlog = Backlog()
    events = EventRecorder(cluster.client, backlog, "kubeflux")
    events.record(POD, pod.metadata, "Tested", "replaced", action="Testing")
    events.record(POD, pod.metadata, "Tested", "é" * 2000, action="Testing", warning=True)
    events.record(NODE, node.metadata, "Tested", "short", action="Testing")
    background(backlog.run())
    assert await backlog.flush(30)
    written = await cluster.client.list(EVENT, fields="reason=Tested")
    assert [(each["type"], each["note"]) for each in written] == [
        ("Warning", "é" * 510 + "..."),
        ("Normal", "short"),
    ]


async def test_a_request_is_repeated_only_when_the_server_allows(server):
    server.reply(status=429)
    server.reply(status=503, headers={"Retry-After": "0"})
    server.reply(b"<html>\n oops", status=500)
    with pytest.raises(ApiError, match=r"<html> oops \(500\)"):
        await server.client.post(POD, "ns/a", {})
    assert len(server.requests) == 3


async def test_a_wait_beyond_the_deadline_is_not_begun(server):
    server.reply(status=429, headers={"Retry-After": "100"})
    with pytest.raises(ApiError, match="429"):
        await server.client.post(POD, "ns/a", {}, timeout=50)
    assert 0 < int(server.requests[0].query["timeout"].removesuffix("ms")) <= 50_000


async def test_silence_is_a_timeout(server):
    with pytest.raises(TimeoutError, match="did not answer"):
        await server.client.get(POD, "ns/a", timeout=0.05)


async def test_the_guard_stops_a_repeated_write_but_no_read(server):
    def guard():
        if server.requests:
            raise NotLeader

    server.client.guard = guard
    server.reply(status=429, headers={"Retry-After": "0"})
    server.reply()
    with pytest.raises(NotLeader):
        await server.client.post(POD, "ns/a", {})
    await server.client.get(POD, "ns/a")
    assert [each.method for each in server.requests] == ["POST", "GET"]


@pytest.mark.parametrize("key", ["ns/", "a", ""])
async def test_a_delete_must_name_one_object(server, key):
    with pytest.raises(ValueError, match="does not name one Pod"):
        await server.client.delete(POD, key)


@pytest.mark.parametrize(
    ("status", "error", "words"),
    [
        (401, KubeconfigError, "refused our credentials"),
        (502, Unreachable, "not serving"),
        (200, Unreachable, "does not answer like"),
    ],
)
async def test_check_says_what_is_wrong(server, status, error, words):
    server.reply(b"nope", status)
    server.reply(b"nope", status)
    with pytest.raises(error, match=words) as raised:
        await server.client.check()
    assert "hunter2" not in repr(raised.value)


async def test_check_waits_for_a_starting_server_to_load_its_roles(server):
    server.reply(status=403)
    server.reply({"gitVersion": "v1.34.0"})
    server.reply()
    assert await server.client.check() == "v1.34.0"


@pytest.mark.parametrize("statuses", [[200, 403], [403] * 20], ids=["anonymous", "never-allowed"])
async def test_check_reports_a_lasting_refusal(server, statuses):
    for status in statuses:
        server.reply({"gitVersion": "v1.34.0"}, status)
    with pytest.raises(KubeconfigError, match="refused our credentials"):
        await server.client.check(timeout=2)


async def test_concurrency_is_limited_and_a_timeout_frees_its_place(server, background, until):
    async with Client(server.client.credentials, concurrency=1) as client:
        server.fall_silent()
        server.reply()
        first = background(client.get(POD, "ns/first"))
        await until(lambda: server.requests)
        with pytest.raises(TimeoutError):
            await client.get(POD, "ns/second", timeout=0.05)
        first.cancel()
        await client.get(POD, "ns/third")
    assert [each.path.rpartition("/")[2] for each in server.requests] == ["first", "third"]


def test_the_window_halves_once_for_each_overload_and_recovers():
    throttle = Throttle(0, 1, 16)
    for now in (0, 0.1, 2):
        throttle.pushed_back(now)
    assert throttle.window == 4
    for _ in range(200):
        throttle.succeeded()
    assert throttle.window == 16


async def test_requests_beyond_the_burst_wait(background):
    throttle = Throttle(qps=0.001, burst=3, concurrency=10)
    entries = [background(throttle.__aenter__()) for _ in range(5)]
    await asyncio.sleep(0.01)
    assert [each.done() for each in entries] == [True, True, True, False, False]
