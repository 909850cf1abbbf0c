import asyncio
import json

import pytest

from kubeflux.lab import builders as b
from kuberuntime import informer
from kuberuntime.errors import HandlerFailed
from kuberuntime.informers import InformerCache
from kuberuntime.kinds import CRD, NATIVE_POD_GROUPS, NODE, Kind


def node(name, version, **spec):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": str(version)}, "spec": spec}


def listing(version, *items):
    return {"metadata": {"resourceVersion": str(version)}, "items": items}


def events(*pairs):
    return b"".join(json.dumps({"type": type, "object": obj}).encode() + b"\n" for type, obj in pairs)


def asked(server):
    return [each.query.get("resourceVersion", "list") for each in server.requests]


@pytest.fixture
def cache(server):
    return InformerCache(server.client)


async def test_a_watch_resumes_where_it_ended(server, cache, background, until):
    server.reply(listing(1))
    server.reply(events(("ADDED", node("a", 2)), ("BOOKMARK", node("", 7))) + b'{"type": "cut sho')
    server.reply(status=429, headers={"Retry-After": "0"})
    server.reply(b"")
    nodes = cache.store(NODE)
    background(cache.run())
    await until(lambda: len(server.requests) == 5)
    assert asked(server) == ["list", "1", "7", "7", "7"]
    assert list(nodes.keys()) == ["a"]
    assert list(cache.last_heard()) == ["nodes/v1"]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        pytest.param(events(("ERROR", {"code": 410, "status": "Failure"})), 200, id="expired-event"),
        pytest.param(b"{}", 410, id="expired-status"),
        pytest.param(b"<html>\n", 200, id="garbage"),
    ],
)
async def test_listing_again_reports_only_differences(server, cache, background, until, body, status):
    server.reply(listing(1, node("same", 1), node("gone", 1)))
    server.reply(body, status)
    server.reply(listing(9, node("same", 1), node("new", 8)))
    seen = []
    cache.store(NODE).subscribe(lambda old, new: seen.append(f"+{new.uid}" if new else f"-{old.uid}"))
    background(cache.run())
    await until(lambda: len(server.requests) == 4)
    assert (seen, asked(server)) == (["+same", "+gone", "+new", "-gone"], ["list", "1", "list", "9"])


async def test_a_bad_object_stops_nothing(server, cache, background, until):
    server.reply(
        listing(1, node("bad", 1, taints=3), node("gone", 1, taints=3), node("good", 1, taints=None))
    )
    server.reply(
        events(
            ("MODIFIED", node("good", 2, taints=3)),
            ("DELETED", node("gone", 3, taints=3)),
            ("ADDED", node("new", 4)),
        )
    )
    nodes = cache.store(NODE)
    background(cache.run())
    await until(lambda: len(server.requests) == 3)
    assert (list(nodes.keys()), list(nodes.unreadable)) == (["good", "new"], ["bad", "good"])
    assert "spec.taints" in nodes.unreadable["bad"]


@pytest.mark.parametrize("fault", [KeyError, ValueError, OSError, TimeoutError])
@pytest.mark.parametrize("listed", [True, False], ids=["in a list", "in a watch"])
async def test_a_handler_that_raises_ends_the_cache(server, cache, fault, listed):
    def handler(_old, _new):
        raise fault("no such thing")

    server.reply(listing(1, node("a", 1)) if listed else listing(1))
    server.reply(events(("ADDED", node("a", 2))))
    cache.store(NODE).subscribe(handler)
    with pytest.raises(ExceptionGroup) as raised:
        await cache.run()
    assert raised.group_contains(HandlerFailed, match=f"nodes/v1 failed on a: {fault.__name__}")


async def test_a_dead_watch_is_replaced(server, cache, background, until, monkeypatch):
    monkeypatch.setattr(informer, "_WATCH_SECONDS", (0, 0))
    monkeypatch.setattr(informer, "_WATCH_GRACE", 0.2)
    server.reply(listing(1))
    cache.store(NODE)
    background(cache.run())
    await until(lambda: len(server.requests) >= 3)
    assert asked(server)[:3] == ["list", "1", "1"]


@pytest.mark.parametrize(
    ("costly", "replies"),
    [
        pytest.param(100, [listing(5, node("a", 5))], id="by-listing"),
        pytest.param(
            0, [listing(5), events(("ADDED", node("a", 3)), ("BOOKMARK", node("", 5)))], id="by-bookmark"
        ),
    ],
)
async def test_catching_up_overtakes_a_stalled_watch(
    server, cache, background, until, monkeypatch, costly, replies
):
    monkeypatch.setattr(informer, "_COSTLY_LIST", costly)
    server.reply(listing(1))
    server.fall_silent()
    for reply in replies:
        server.reply(reply)
    nodes = cache.store(NODE)
    background(cache.run())
    await until(lambda: len(server.requests) == 2)
    await cache.catch_up()
    assert "a" in nodes


async def test_catching_up_restarts_a_list_that_has_just_begun(server, cache, background):
    server.reply(listing(1, node("a", 1)) | {"metadata": {"resourceVersion": "1", "continue": "2"}})
    server.reply(listing(1, node("b", 1)) | {"metadata": {"resourceVersion": "1", "continue": "3"}})
    server.reply(listing(5, node("c", 5)))
    server.reply(listing(5, node("c", 5)))  # the page that was asked for ahead may have taken the last reply
    nodes, caught_up = cache.store(NODE), asyncio.Future()
    nodes.subscribe(lambda *_: caught_up.done() or caught_up.set_result(background(cache.catch_up())))
    seen = []
    nodes.subscribe(lambda _, new: new and seen.append(new.uid))
    background(cache.run())
    await (await caught_up)
    assert (seen, list(nodes.keys())) == (["a", "c"], ["c"])


async def test_a_store_that_may_lag_is_not_listed_again(server, background, until):
    server.reply(listing(1, node("a", 1)))
    cache = InformerCache(server.client)
    names = cache.digest(NODE, lambda each: each.metadata.name, may_lag=True)
    background(cache.run())
    await cache.catch_up()
    await cache.catch_up()
    await until(lambda: len(server.requests) >= 2)
    assert (list(names.values()), sum("watch" not in each.query for each in server.requests)) == (["a"], 1)


async def test_a_forbidden_kind_is_an_error_only_if_it_is_served(server, background):
    for _ in range(5):
        server.reply({"message": "not for you"}, 403)
        server.reply({"resources": [{"name": "nodes"}]})
    server.reply(status=403)
    server.reply(status=404)
    cache = InformerCache(server.client)
    nodes = cache.store(NODE)
    running = background(cache.run())
    with pytest.raises(PermissionError, match=r"nodes.*not for you"):
        await cache.synced()
    running.cancel()

    cache = InformerCache(server.client)
    nodes = cache.store(NODE)
    background(cache.run())
    await cache.synced()
    assert not nodes.served


@pytest.mark.parametrize(
    "statuses",
    [
        pytest.param([403, 403] * 5, id="discovery-is-forbidden-too"),
        pytest.param([503] * 4 + [401, 401], id="one-refusal-ends-an-outage"),
    ],
)
async def test_a_starting_server_is_not_taken_to_refuse_us(server, background, statuses):
    for status in statuses:
        server.reply(status=status)
    server.reply(listing(5, node("a", 5)))
    cache = InformerCache(server.client)
    nodes = cache.store(NODE)
    background(cache.run())
    await cache.synced()
    assert list(nodes.keys()) == ["a"]


async def test_stores_follow_a_real_server_through_a_restart(control_plane_factory, background, until):
    cluster = await control_plane_factory(controllers=[], install_crds=False)
    cache = InformerCache(cluster.client)
    background(cache.run())
    nodes = cache.store(NODE)
    await cluster.create(b.node("before"))
    await cache.catch_up()
    names_seen = cache.digest(NODE, lambda each: each.metadata.name.upper())
    await cache.synced()
    assert list(names_seen.values()) == ["BEFORE"]
    await cluster.restart("apiserver")
    await cluster.create(b.node("after"))
    await cluster.delete(NODE, "before")
    await until(lambda: list(nodes.keys()) == list(names_seen.keys()) == ["after"])


async def test_a_crd_may_come_and_go(cluster, background, until):
    widget = Kind("example.com", "v1", "widgets", "Widget", False, dict)
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object"}},
    }
    names = {"plural": "widgets", "kind": "Widget"}
    crd = {
        "metadata": {"name": str(widget)},
        "spec": {"group": widget.group, "scope": "Cluster", "names": names, "versions": [version]},
    }
    cache = InformerCache(cluster.client)
    widgets, built_in = cache.store(widget), cache.store(NATIVE_POD_GROUPS[-1])
    background(cache.run())
    await cache.synced()
    assert not widgets.served and not built_in.served

    await cluster.client.create(CRD, crd)
    await until(lambda: widgets.served)
    await cluster.client.create(widget, {"metadata": {"name": "w"}})
    await until(lambda: "w" in widgets)
    await cluster.client.delete(CRD, str(widget))
    await until(lambda: not widgets.served and len(widgets) == 0)
