"""A gang that has lost members."""

import pytest

from kubeflux.config import parse_config
from kubeflux.lab import builders as b
from kubeflux.sim.controllers import JobController, Kubelet
from kuberuntime import kinds
from sidecar.api.annotations import REQUEUE_AFTER
from tests.support.sim.scenarios import scenario

AFTER_A_MINUTE = {REQUEUE_AFTER: "1m"}


async def lose_a_node(sim, asks, replaced=True):
    sim.server.create(b.nodes(3, gpus=8), b.gang("a", 3, gpus=8, asks=asks))
    await sim.settle(100)
    sim.server.remove(kinds.NODE, sim.placed()["a-2"])
    sim.remove("a-2")
    sim.server.create([b.pod("a-again", group="a", gpus=8)] * replaced)


@pytest.mark.parametrize("replaced", [True, False])
@pytest.mark.parametrize("restarts", [True, False])
@scenario()
async def test_survivors_give_their_room_back_at_the_stated_time(sim, replaced, restarts):
    await lose_a_node(sim, AFTER_A_MINUTE, replaced)
    if restarts:
        sim.kill("shim")
        sim.start_shim()
    await sim.settle(58)
    assert sim.evicted() == []
    await sim.settle(4)
    assert sim.evicted() == ["a-0", "a-1"]
    assert {name for name, reason, _ in sim.server.events if reason == "GangRequeued"} == {"a-0", "a-1"}


@scenario()
async def test_unasked_it_waits_and_is_promised_nothing_that_rests_on_its_own_end(sim):
    await lose_a_node(sim, {b.EXPECTED_RUNTIME: "1h"})
    await sim.settle(1800)
    assert (sim.evicted(), sim.estimate("a-again")) == ([], None)
    assert sim.why("a-again").endswith("meanwhile its 2 running members hold 16 nvidia.com/gpu on 2 nodes")


@scenario({"gangs": {"requeueAfter": "1m"}})
async def test_a_gang_that_is_mended_in_time_stays_and_its_next_loss_starts_a_new_clock(sim):
    await lose_a_node(sim, {})
    await sim.settle(50)
    sim.server.create(b.node("spare", gpus=8))
    await sim.settle(50)
    sim.remove("a-again")
    await sim.settle(50)
    assert sim.evicted() == []
    await sim.settle(15)
    assert sim.evicted() == ["a-0", "a-1"]


@scenario({"gangs": {"requeueAfter": "0s"}})
async def test_members_that_succeed_are_not_lost(sim):
    sim.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await sim.settle()
    sim.server.set_phase("a-0", "Succeeded")
    await sim.settle()
    sim.remove("a-0")
    await sim.settle(60)
    assert sim.evicted() == []


@scenario()
async def test_a_requeued_job_survives_and_keeps_its_place(sim):
    JobController(sim.server)
    Kubelet(sim.server, lambda _: None, grace=5)
    job = b.job("a", 3, gpus=8, asks=AFTER_A_MINUTE)
    job["spec"]["backoffLimit"] = 1
    sim.server.create(b.nodes(3, gpus=8), job)
    await sim.settle(10)
    sim.server.create(b.job("later", 3, gpus=8))
    sim.server.remove(kinds.NODE, sim.placed()["a-2"])
    sim.remove("a-2")
    await sim.settle(100)
    assert sim.placed() == {}
    sim.server.create(b.node("spare", gpus=8))
    await sim.settle()
    assert (len(sim.placed("a-")), sim.server.get(kinds.JOB, "default/a").status.failed) == (3, 1)


@scenario()
async def test_a_time_that_is_none_is_named(sim):
    sim.server.create(b.nodes(1), b.gang("a", 2, asks={REQUEUE_AFTER: "soon"}))
    await sim.settle()
    assert f"{REQUEUE_AFTER}: 'soon' is not a duration" in sim.why("a-0")
    with pytest.raises(ValueError, match=r"gangs\.requeueAfter: .* longer than the limit"):
        parse_config({"gangs": {"requeueAfter": "99999d"}}, "config")
