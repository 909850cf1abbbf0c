"""What the page is sent about a snapshot, and who is refused."""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import pytest
from aiohttp.test_utils import TestClient, TestServer

import kubeflux.web
from kubeflux.cli.ui import ui
from kubeflux.lab import builders as b
from kubeflux.sim.clock import simulate
from kubeflux.web.following import Follower
from kubeflux.web.outlook import Outlook
from kubeflux.web.page import application
from kuberuntime import kinds
from sidecar.api.usage import Account, StoredUsage
from tests.support.snapshots import NOW, running, snapshot


@asynccontextmanager
async def serving(*manifests, usage=None):
    outlook = Outlook()
    await outlook.show_snapshot(snapshot(*manifests))
    outlook.usage = usage or outlook.usage
    async with TestClient(TestServer(application(outlook))) as client:
        yield client


async def view(client, path, **query):
    response = await client.get(f"/api/{path}", params=query)
    assert response.status == 200, await response.text()
    return await response.json()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9"}, 200),
        ({"Host": "[::1]:9", "Origin": "http://[::1]:9"}, 200),
        ({"Host": "elsewhere.example"}, 403),
        ({"Host": "127.0.0.1.elsewhere.example"}, 403),
        ({"Host": "elsewhere.example@localhost"}, 403),
        ({"Host": ""}, 403),
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
async def test_only_the_page_itself_is_answered(headers, status):
    async with serving(b.node("n0")) as client:
        response = await client.post("/api/whatif", json={"drain": ["n0"]}, headers=headers)
    assert response.status == status
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize("address", ["0.0.0.0:4280", ":4280", "127.0.0.1", "127.0.0.1:0", "unix:/page"])
def test_it_listens_only_on_loopback(address):
    with pytest.raises(ValueError, match="expected a loopback address"):
        ui(listen=address, snapshot="absent.json")


def test_no_script_turns_text_into_markup():
    scripts = list(Path(kubeflux.web.__file__).with_name("static").glob("*.js"))
    sinks = r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|https?://"
    assert scripts and [each.name for each in scripts if re.search(sinks, each.read_text())] == []


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "nothing to suppose"),
        ({"drain": ["n9"]}, "there is no node n9"),
        ({"like": "n0", "count": 0}, "a count from 1"),
        ({"manifests": "# only this"}, "holds no manifest"),
        ({"manifests": "a: ["}, "the manifests"),
        ({"drain": "n0"}, "drain"),
    ],
)
async def test_a_bad_supposition_is_told_why(body, words):
    async with serving(b.node("n0")) as client:
        response = await client.post("/api/whatif", json=body)
        assert (response.status, words in await response.text()) == (400, True)


async def test_the_queue_is_paged_and_a_page_past_the_end_is_the_last():
    async with serving(
        b.node("n0", gpus=8), running("full", "n0"), [b.pod(f"p{i}", gpus=8) for i in range(51)]
    ) as client:
        found = await view(client, "queue", page=7)
    assert (found["page"], found["pages"], [row["position"] for row in found["rows"]]) == (1, 2, [51])


async def test_free_gpus_on_closed_nodes_are_neither_whole_nor_scattered():
    nodes = [b.node(f"n{i}", gpus=8, rack="r") for i in (10, 2, 1, 3)]
    nodes[3]["spec"] = {"unschedulable": True}
    async with serving(nodes, running("small", "n1", gpus=3)) as client:
        found = await view(client, "cluster")
    assert (found["wholeFree"], found["scattered"], found["closed"]) == (2, 5, 1)
    assert [node["name"] for node in found["racks"][0]["nodes"]] == ["n1", "n2", "n3", "n10"]


async def test_a_claimed_device_is_a_gpu_in_use():
    claim, pod = b.resource_claim("card"), running("user", "n0", gpus=0)
    result = {"request": "gpu", "driver": b.DRIVER, "pool": "n0", "device": "gpu-1"}
    claim["status"] = {
        "allocation": {"devices": {"results": [result]}},
        "reservedFor": [{"resource": "pods", "name": "user", "uid": b.typed(pod).uid}],
    }
    async with serving(b.node("n0"), b.device_class(), b.resource_slice("n0", 2), claim, pod) as client:
        totals, node = await view(client, "cluster"), await view(client, "node", name="n0")
    assert (totals["gpusUsed"], totals["gpus"]) == (1, 2)
    assert [each["users"] for each in node["devices"]] == [[], ["default/user"]]


async def test_gpu_hours_stop_at_the_present():
    usage = StoredUsage(1, NOW - 900, [Account("a", "default")], [], {0: (8, 0, 0)}, {})
    async with serving(b.team("a"), usage=usage) as client:
        found = await view(client, "teams", days=30)
    assert sum(found["usage"]["series"]["a"]) == pytest.approx(2)


async def test_the_filter_by_team_takes_in_its_descendants():
    teams = [b.team("parent", namespaces=[]), b.team("child", parent="parent")]
    async with serving(teams, b.node("n0"), b.pod("large", gpus=8)) as client:
        found = await view(client, "queue", team="parent")
    assert ([row["team"] for row in found["rows"]], found["teams"]) == (["child"], ["child", "parent"])


async def test_the_limit_on_supposed_pods_is_for_all_manifests_together(monkeypatch):
    monkeypatch.setattr("kubeflux.answers.changes.MAX_IMAGINED", 3)
    manifests = "\n---\n".join(json.dumps(b.job(name, 2)) for name in "ab")
    async with serving(b.node("n0")) as client:
        response = await client.post("/api/whatif", json={"manifests": manifests})
        assert (response.status, "pods to 4, which is over the limit" in await response.text()) == (400, True)


async def test_teams_that_may_not_be_read_are_not_shown_as_none():
    outlook, found = Outlook(), snapshot(b.node("n0"))
    found.forbidden = {kinds.TEAM: "403 Forbidden"}
    await outlook.show_snapshot(found)
    async with TestClient(TestServer(application(outlook))) as client:
        assert (await client.get("/api/teams")).status == 403


def test_a_right_that_is_taken_away_is_shown_until_it_is_back():
    async def run():
        outlook, never_granted = Outlook(), {kinds.TEAM: "403"}
        informers, problems = Mock(catch_up=AsyncMock()), []
        pulse = asyncio.create_task(
            Follower(AsyncMock(), outlook, print)._keep_in_touch(informers, {kinds.POD})
        )
        for lost in ({}, {kinds.POD: "403"}, {}):
            informers.refusals = (never_granted | lost).copy
            await asyncio.sleep(2.5)
            problems.append(outlook.problem)
        pulse.cancel()
        assert problems == ["", "cannot list and watch pods any more: 403", ""]

    simulate(run())
