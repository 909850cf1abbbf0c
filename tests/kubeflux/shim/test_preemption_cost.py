"""What preemptors cost, counted in calls and in jobs read."""

import pytest

from kubeflux.lab import builders as b
from sidecar.engine import Engine
from sidecar.policy import victims
from tests.support.manifests import budget, running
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
    sim.server.create(vips(4))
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
    assert (len(choices), matches) == (3, [])
    node = sim.server.pod("vip-2").status.nominated_node_name
    sim.remove(f"low-{node.removeprefix('n')}")
    await sim.settle()
    assert (len(choices), sim.placed("vip")) == (3, {"vip-2": node})


@scenario()
async def test_the_sidecar_is_told_of_a_gang_when_it_changes_and_after_a_restart(sim, record):
    sim.server.create(b.nodes(5, gpus=8), b.gang("kept", 2, gpus=8, priority=5))
    await sim.settle()
    sim.server.create([b.pod(f"low-{i}", gpus=8) for i in range(3)])
    await sim.settle()
    asked = record(Engine, "preempt")
    *first, last = vips(3)
    sim.server.create(first)
    await sim.settle()
    assert [len(each.running) for each in asked] == [1, 0]
    sim.kill("sidecar")
    sim.start_sidecar()
    sim.server.create(last)
    await sim.settle(10)
    assert (asked[2].changes_only, len(asked[2].running)) == (False, 1)
    assert sim.evicted() == ["low-0", "low-1", "low-2"]
