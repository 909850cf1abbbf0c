"""Backfill and start estimates."""

import pytest

from kubeflux.lab import builders as b
from kuberuntime import kinds
from tests.support.sim.jobs import JobController
from tests.support.sim.stories import story


def lasting(runtime):
    return {b.EXPECTED_RUNTIME: runtime}


def running(name, node, runtime=None, gpus=8, **spec):
    return b.pod(
        name, gpus=gpus, nodeName=node, scheduler="other", annotations=runtime and lasting(runtime), **spec
    )


@story()
async def test_only_work_that_ends_in_time_borrows_reserved_room(world):
    world.server.create(
        b.nodes(2, gpus=8), running("old", "n0", "1h"), b.gang("big", 2, gpus=8, asks=lasting("1h"))
    )
    await world.settle()
    world.server.create(b.gang("long", 1, gpus=4, asks=lasting("2h")), b.gang("open", 1, gpus=4))
    world.server.create(b.gang("short", 1, gpus=4, asks=lasting("10m")))
    await world.settle()
    assert world.placed() == {"old": "n0", "short-0": "n1"}
    assert world.estimate("big-0") == pytest.approx(3600, abs=6)
    assert world.estimate("long-0") == pytest.approx(7200, abs=6)
    assert "for PodGroup default/big" in world.why("long-0")


def using(claim):
    return {"resourceClaims": [{"name": "gpu", "resourceClaimName": claim}]}


def allocated(name, node):
    result = {"request": "gpu", "driver": b.DRIVER, "pool": node, "device": "gpu-0"}
    return b.resource_claim(name) | {"status": {"allocation": {"devices": {"results": [result]}}}}


def on_port_80(**resources):
    return {"containers": [b.container(ports=[{"containerPort": 80, "hostPort": 80}], **resources)]}


APART = {"topologyKey": b.HOST, "labelSelector": {"matchLabels": {"app": "noisy"}}}
SHY = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}}


@pytest.mark.parametrize(
    ("old", "big", "rival"),
    [
        pytest.param(using("one"), using("both"), using("any"), id="devices"),
        pytest.param({"gpus": 8}, on_port_80(gpus=8), on_port_80(), id="ports"),
        pytest.param(
            {"gpus": 8}, {"gpus": 8, "affinity": SHY}, {"labels": {"app": "noisy"}}, id="anti-affinity"
        ),
    ],
)
@story()
async def test_a_reservation_keeps_all_that_its_gang_needs_and_no_more(world, old, big, rival):
    world.server.create(b.node("n0", gpus=8), b.device_class(), b.resource_slice("n0", 2))
    world.server.create(allocated("one", "n0"), b.resource_claim("both", b.device_request(count=2)))
    world.server.create(b.resource_claim("any"), running("old", "n0", "1h", **{"gpus": 0, **old}))
    await world.settle()
    world.server.create(b.pod("big", **big))
    await world.settle()
    world.server.create(b.pod("rival", **rival), b.pod("harmless"))
    await world.settle()
    assert sorted(world.placed()) == ["harmless", "old"]
    assert "for Pod default/big" in world.why("rival")


@story()
async def test_a_reservation_is_in_the_rack_that_comes_free_first(world):
    racks = (b.node(f"{rack}{i}", gpus=8, rack=rack) for rack in "ab" for i in range(2))
    world.server.create(racks, running("x", "a0", "3h"), running("y", "b0", "1h"))
    await world.settle()
    world.server.create(b.gang("big", 2, gpus=8, asks={b.REQUIRED_TOPOLOGY: b.RACK}))
    await world.settle()
    world.server.create(b.pod(f"long{i}", gpus=8, annotations=lasting("5h")) for i in range(2))
    await world.settle()
    assert world.placed("long") == {"long0": "a1"}


@story()
async def test_higher_priority_is_not_held_up_by_a_reservation(world):
    world.server.create(b.nodes(2, gpus=8), running("old", "n0", "1h"), b.gang("big", 2, gpus=8))
    await world.settle()
    world.server.create(b.gang("vip", 1, gpus=8, priority=10, asks=lasting("3h")))
    await world.settle(20)
    assert world.placed("vip") == {"vip-0": "n1"}
    assert world.estimate("big-0") == pytest.approx(3 * 3600, abs=30)


@story()
async def test_gangs_that_can_never_fit_hide_nobody(world):
    world.server.create(b.nodes(2, gpus=8), running("old", "n0", "1h"))
    world.server.create(*(b.gang(f"a-huge{i}", 1, gpus=9 + i) for i in range(40)), b.gang("big", 2, gpus=8))
    await world.settle()
    world.server.create(b.gang("long", 1, gpus=8))
    await world.settle()
    assert world.estimate("big-0") == pytest.approx(3600, abs=6)
    assert (world.estimate("a-huge0-0"), world.placed("long")) == (None, {})


@story()
async def test_an_estimate_moves_on_while_a_pod_is_overdue(world):
    world.server.create(b.node("n0", gpus=8), running("old", "n0", "1m"), b.gang("a", 1, gpus=8))
    await world.settle(600)
    assert (world.placed("a"), world.evicted()) == ({}, [])
    assert -20 < world.estimate("a-0") < 120
    writes = world.server.writes
    await world.settle(3600)
    assert -20 < world.estimate("a-0") < 840
    assert world.server.writes - writes < 15


@pytest.mark.parametrize(("restart_policy", "drains"), [("Never", True), ("Always", False)])
@story({"backfill": {"drainAfter": "10m"}})
async def test_a_long_wait_drains_nodes_but_not_behind_services(world, restart_policy, drains):
    world.server.create(
        b.nodes(2, gpus=8), running("old", "n0", restartPolicy=restart_policy), b.gang("big", 2, gpus=8)
    )
    await world.settle()
    assert "Pod default/old" in world.why("big-0")
    world.server.create(b.pod("early", gpus=1))
    await world.settle(620)
    world.server.create(b.pod("late", gpus=1))
    await world.settle()
    assert ("early" in world.placed(), "late" in world.placed()) == (True, not drains)


@story()
async def test_a_line_of_equal_gangs_starts_in_order_as_room_comes(world):
    world.server.create(b.nodes(3, gpus=8), *(running(f"old{i}", f"n{i}") for i in range(3)))
    for number in range(30):
        world.server.create(b.pod(f"p{29 - number:02}", gpus=2))
        await world.settle(1)
    world.remove("old0", "old1")
    await world.settle()
    assert sorted(world.placed("p")) == [f"p{number}" for number in range(22, 30)]


@story()
async def test_a_terminating_pod_is_expected_to_end_with_its_grace_period(world):
    world.server.create(b.nodes(2, gpus=8), running("old", "n0", "10h"), b.gang("big", 2, gpus=8))
    await world.settle()
    world.server.delete(kinds.POD, "default/old")
    await world.settle()
    world.server.create(b.gang("long", 1, gpus=8, asks=lasting("9h")))
    await world.settle(20)
    world.remove("old")
    await world.settle()
    assert sorted(world.placed()) == ["big-0", "big-1"]


@story()
async def test_no_room_is_kept_for_ever_behind_a_service_that_is_stuck_terminating(world):
    world.server.create(b.nodes(2, gpus=8), running("old", "n0", restartPolicy="Always"))
    world.server.delete(kinds.POD, "default/old")
    world.server.create(b.gang("big", 2, gpus=8))
    await world.settle()
    world.server.create(b.pod("small", gpus=1))
    await world.settle(290)
    assert world.placed("small") == {}
    await world.settle(20)
    assert world.placed("small") == {"small": "n1"}


@story()
async def test_a_gang_ahead_that_states_no_run_time_is_named(world):
    world.server.create(b.node("n0", gpus=8), running("old", "n0", "1h"), b.pod("first", gpus=8))
    await world.settle()
    world.server.create(b.pod("second", gpus=8))
    await world.settle()
    assert world.why("second").endswith("no run time is stated for Pod default/first")


async def queue_pods_that_daemons_keep_out(world):
    daemons = (running(f"daemon{i}", f"n{i}", gpus=0, restartPolicy="Always") for i in range(2))
    world.server.create(b.nodes(2, gpus=8), daemons, (b.pod(f"a{i:02}", cpu=32) for i in range(40)))
    await world.settle()


@story()
async def test_gangs_behind_services_take_nobodys_estimate(world):
    await queue_pods_that_daemons_keep_out(world)
    world.server.create(running("old", "n0", "1h"))
    await world.settle()
    world.server.create(*(b.gang(name, 2, gpus=8, asks=lasting("1h")) for name in ("big", "next")))
    await world.settle(30)
    assert [world.estimate("big-0"), world.estimate("next-0")] == pytest.approx([3600, 7200], abs=40)


@story({"backfill": {"drainAfter": "10m"}})
async def test_gangs_behind_services_hold_up_no_drain(world):
    await queue_pods_that_daemons_keep_out(world)
    world.server.create(running("old", "n0"))
    await world.settle()
    world.server.create(b.gang("big", 2, gpus=8))
    await world.settle(700)
    world.server.create(b.pod("late", gpus=1))
    await world.settle()
    assert "reserved for PodGroup default/big" in world.why("late")


@story()
async def test_a_later_wave_does_not_take_reserved_room_by_its_jobs_age(world):
    JobController(world.server)
    world.server.create(b.nodes(2, gpus=8), b.job("sweep", 2, 40, gpus=8, asks=lasting("10m")))
    await world.settle(5)
    world.server.create(b.gang("big", 2, gpus=8))
    for name in world.placed():
        await world.settle(5)
        world.server.set_phase(name, "Succeeded")
    await world.settle(5)
    assert sorted(world.placed()) == ["big-0", "big-1", "sweep-0", "sweep-1"]


@story()
async def test_a_gang_borrows_for_the_longest_time_that_one_of_its_pods_states(world):
    world.server.create(b.nodes(2, gpus=8), running("old", "n0", "1h"), b.gang("big", 2, gpus=8))
    await world.settle()
    members = (
        b.pod(f"a-{i}", group="a", gpus=1, annotations=lasting(text)) for i, text in enumerate(["10h", "10m"])
    )
    world.server.create(b.pod_group("a", 2), members)
    await world.settle()
    assert list(world.placed()) == ["old"]
