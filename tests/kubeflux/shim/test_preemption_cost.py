"""What preemptors cost, counted in calls and in jobs read."""

import asyncio

import pytest

from kubeflux.lab import builders as b
from kubeflux.shim.session import Session
from sidecar.engine import Engine
from sidecar.policy import preemption, victims
from sidecar.policy.precedence import ByPriority
from tests.support.manifests import budget, lasting, running
from tests.support.sim.scenarios import scenario

NODES = 200


@pytest.fixture
def record(monkeypatch):
    """Returns a list that gets the last argument of each later call."""

    def start(owner, name):
        calls, inner = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.append(args[-1]) or inner(*args))
        return calls

    return start


async def fill(sim, **more):
    sim.server.create(b.nodes(NODES, gpus=8), [running(f"low-{i}", f"n{i}", **more) for i in range(NODES)])
    await sim.settle()


def vips(count):
    return [b.pod(f"vip-{i}", gpus=8, priority=9) for i in range(count)]


def unlike_vips(count):
    """Each chooses its victims by itself."""
    return [b.pod(f"vip-{i}", gpus=8, priority=9, annotations=lasting(f"{i + 1}h")) for i in range(count)]


@scenario()
async def test_a_preemptor_reads_only_a_shortlist(sim, record):
    await fill(sim)
    read = record(victims, "whole")
    sim.server.create(vips(1))
    await sim.settle()
    assert len(sim.evicted()) == 1
    assert 0 < len(read) < NODES / 4


@scenario()
async def test_only_the_first_of_like_preemptors_reads_everything_before_it_breaks_a_budget(sim, record):
    sim.server.create(budget("db", 0))
    await fill(sim, labels={"app": "db"})
    read = record(victims, "whole")
    sim.server.create(unlike_vips(4))
    await sim.settle()
    assert len(sim.evicted()) == 4
    assert NODES <= len(read) < 2 * NODES


@scenario()
async def test_a_victim_beyond_the_shortlist_is_found_if_that_keeps_a_budget(sim):
    sim.server.create(budget("db", 1), b.node("far", gpus=8), running("dear", "far", priority=5))
    await fill(sim, labels={"app": "db"})
    sim.server.create(b.gang("vip", 2, gpus=8, priority=9))
    await sim.settle()
    assert sorted(name.split("-")[0] for name in sim.evicted()) == ["dear", "low"]


@scenario()
async def test_victims_are_chosen_once_and_a_waiting_preemptor_is_not_retried(sim, record):
    sim.server.create(b.nodes(3, gpus=8), [running(f"low-{i}", f"n{i}") for i in range(3)])
    await sim.settle()
    choices = record(Engine, "preempt")
    sim.server.create(vips(3))
    await sim.settle(1)
    assert sim.estimate("vip-0") is not None
    matches = record(Engine, "match")
    await sim.settle(25)
    assert (len(choices), matches) == (1, [])
    node = sim.server.pod("vip-2").status.nominated_node_name
    sim.remove(f"low-{node.removeprefix('n')}")
    await sim.settle()
    assert (len(choices), sim.placed("vip")) == (1, {"vip-2": node})


@scenario()
async def test_the_sidecar_is_told_of_a_gang_when_it_changes_and_after_a_restart(sim, record):
    sim.server.create(b.nodes(5, gpus=8), b.gang("kept", 2, gpus=8, priority=5))
    await sim.settle()
    sim.server.create([b.pod(f"low-{i}", gpus=8) for i in range(3)])
    await sim.settle()
    asked = record(Engine, "preempt")
    *first, last = unlike_vips(3)
    sim.server.create(first)
    await sim.settle()
    assert [len(each.running) for each in asked] == [1, 0]
    sim.kill("sidecar")
    sim.start_sidecar()
    sim.server.create(last)
    await sim.settle(10)
    assert (asked[2].changes_only, len(asked[2].running)) == (False, 1)
    assert sim.evicted() == ["low-0", "low-1", "low-2"]


@pytest.fixture
def slow_choices(monkeypatch):
    """Each Preempt takes 30 ms of simulated time. Returns the preemptors' names, in order."""
    asked, inner = [], Session.preempt

    async def preempt(session, request):
        asked.append(request.attempt.gang.name)
        await asyncio.sleep(0.03)
        return await inner(session, request)

    monkeypatch.setattr(Session, "preempt", preempt)
    return asked


@scenario()
async def test_a_small_pod_goes_between_preemptors_but_not_into_room_that_they_need(sim, slow_choices):
    sim.server.create(b.nodes(30, gpus=8), [running(f"low-{i}", f"n{i}", gpus=7) for i in range(30)])
    await sim.settle()
    sim.server.create(unlike_vips(30), b.pod("small", cpu="1m"), b.pod("rival", gpus=1))
    await asyncio.sleep(0.3)
    assert sim.server.pod("small").spec.node_name and len(slow_choices) < 15
    await sim.settle(5)
    assert (len(sim.evicted()), len(slow_choices), sim.server.pod("rival").spec.node_name) == (30, 30, "")


@scenario()
async def test_a_victims_end_retries_its_own_preemptor_and_only_a_few_others(sim, record):
    await fill(sim)
    sim.server.create(vips(20))
    await sim.settle(2)
    node = sim.server.pod("vip-9").status.nominated_node_name
    matches = record(Engine, "match")
    sim.remove(f"low-{node.removeprefix('n')}")
    await sim.settle(2)
    assert sim.placed("vip") == {"vip-9": node}
    assert sum(len(each.attempts) for each in matches) <= 4


@scenario()
async def test_waiting_preemptors_take_room_that_comes_free_elsewhere(sim):
    sim.server.create(b.nodes(5, gpus=8), [running(f"low-{i}", f"n{i}") for i in range(5)])
    sim.server.create(b.node("big", gpus=40), running("peer", "big", gpus=40, priority=9))
    await sim.settle()
    sim.server.create(vips(5), b.pod("late", gpus=8))
    await sim.settle(2)
    sim.remove("peer")
    await sim.settle(2)
    assert list(sim.placed("vip").values()) == ["big"] * 5


@pytest.mark.parametrize("preemptors", [vips, unlike_vips])
@scenario()
async def test_preemptors_in_a_row_do_not_each_spend_the_same_allowance(sim, preemptors):
    sim.server.create(budget("db", 1), b.nodes(4, gpus=8))
    sim.server.create([running(f"db-{i}", f"n{i}", labels={"app": "db"}) for i in range(2)])
    sim.server.create([running(f"dear-{i}", f"n{i}", priority=5) for i in (2, 3)])
    await sim.settle()
    sim.server.create(preemptors(2))
    await sim.settle()
    assert sorted(name.split("-")[0] for name in sim.evicted()) == ["db", "dear"]


@pytest.fixture
def slices(monkeypatch, slow_choices):
    """A choice is set aside at every step."""
    monkeypatch.setattr(preemption, "_SLICE", -1)
    return slow_choices


@scenario()
async def test_pods_come_and_go_between_the_slices_of_a_choice(sim, slices):
    sim.server.create(b.nodes(6, gpus=8), [running(f"low-{i}", f"n{i}") for i in range(6)])
    await sim.settle()
    sim.server.create(b.gang("vip", 6, gpus=8, priority=9))
    while len(slices) < 8:
        await asyncio.sleep(0.01)
    sim.remove("low-0")
    sim.server.create(b.pod("small", cpu="1m"))  # it takes the seat of low-0 in the books
    await asyncio.sleep(0.2)
    assert sim.server.pod("small").spec.node_name and not sim.evicted()
    await sim.settle(5)
    assert sim.evicted() == [f"low-{i}" for i in range(1, 6)]


@scenario()
async def test_a_gang_that_loses_its_spare_member_during_a_choice_is_not_left_short(sim, slices):
    sim.server.create(b.nodes(3, gpus=8), b.gang("low", 3, minimum=2, gpus=8))
    await sim.settle()
    sim.server.create(b.pod("vip", gpus=8, priority=9, nodeSelector={b.HOST: sim.placed("low")["low-2"]}))
    while len(slices) < 3:
        await asyncio.sleep(0.01)
    sim.remove("low-0")
    await sim.settle(5)
    assert sim.evicted() == ["low-1", "low-2"]


@scenario()
async def test_a_pinned_preemptor_with_a_rule_begins_with_its_own_node(sim, record):
    sim.server.create(b.node("far", gpus=8), running("dear", "far", priority=5))
    await fill(sim)
    term = {"topologyKey": b.HOST, "labelSelector": {"matchLabels": {"app": "vip"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    read = record(victims, "whole")
    sim.server.create(b.pod("vip", gpus=8, priority=9, nodeSelector={b.HOST: "far"}, affinity=apart))
    await sim.settle()
    assert sim.evicted() == ["dear"]
    assert len(read) < NODES / 4


@scenario()
async def test_later_preemptors_of_a_flood_do_not_read_every_pod(sim, record):
    await fill(sim)
    scans = record(ByPriority, "takeable")
    for pod in vips(24):
        sim.server.create(pod)
        await asyncio.sleep(0.05)
    await sim.settle()
    assert (len(sim.evicted()), scans) == (24, [])


@scenario()
async def test_a_preemptor_that_nothing_helps_reads_no_list_of_all_pods(sim, record):
    await fill(sim, gpus=4)
    sim.server.create([running(f"high-{i}", f"n{i}", gpus=4, priority=20) for i in range(NODES)])
    listed = record(ByPriority, "takeable")
    sim.server.create(vips(1))
    await sim.settle()
    assert (sim.evicted(), listed) == ([], [])
    assert "room for 0 of 1" in sim.why("vip-0")


@scenario()
async def test_an_end_that_helps_none_of_its_pods_wakes_no_gang_with_min_resources(sim, record):
    sim.server.create(b.nodes(2, gpus=8), [running(f"low-{i}", f"n{i % 2}", gpus=2) for i in range(8)])
    gangs = [b.gang(f"g{i}", 1, gpus=8, cpu=i + 1) for i in range(60)]
    for group, _ in gangs:
        group["spec"]["minResources"] = {"cpu": "70"}
    sim.server.create(*gangs)
    await sim.settle(20)
    matches = record(Engine, "match")
    sim.remove("low-0")
    await sim.settle()
    assert len({each.gang for match in matches for each in match.attempts}) < len(gangs)
