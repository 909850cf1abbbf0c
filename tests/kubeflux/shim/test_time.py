"""Backfill and start estimates."""

import pytest

from kubeflux.lab import builders as b
from kubeflux.sim.controllers import JobController
from kuberuntime import kinds
from tests.support.manifests import allocated, lasting, running, using
from tests.support.sim.scenarios import scenario


@scenario()
async def test_only_work_that_ends_in_time_borrows_reserved_room(sim):
    sim.server.create(
        b.nodes(2, gpus=8), running("old", "n0", "1h"), b.gang("big", 2, gpus=8, asks=lasting("1h"))
    )
    await sim.settle()
    sim.server.create(b.gang("long", 1, gpus=4, asks=lasting("2h")), b.gang("open", 1, gpus=4))
    sim.server.create(b.gang("short", 1, gpus=4, asks=lasting("10m")))
    await sim.settle()
    assert sim.placed() == {"old": "n0", "short-0": "n1"}
    assert sim.estimate("big-0") == pytest.approx(3600, abs=6)
    assert sim.estimate("long-0") == pytest.approx(7200, abs=6)
    assert "for PodGroup default/big" in sim.why("long-0")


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
@scenario()
async def test_a_reservation_keeps_all_that_its_gang_needs_and_no_more(sim, old, big, rival):
    sim.server.create(b.node("n0", gpus=8), b.device_class(), b.resource_slice("n0", 2))
    sim.server.create(allocated("one", "n0"), b.resource_claim("both", b.device_request(count=2)))
    sim.server.create(b.resource_claim("any"), running("old", "n0", "1h", **{"gpus": 0, **old}))
    await sim.settle()
    sim.server.create(b.pod("big", **big))
    await sim.settle()
    sim.server.create(b.pod("rival", **rival), b.pod("harmless"))
    await sim.settle()
    assert sorted(sim.placed()) == ["harmless", "old"]
    assert "for Pod default/big" in sim.why("rival")


@scenario()
async def test_a_reservation_is_in_the_rack_that_comes_free_first(sim):
    racks = (b.node(f"{rack}{i}", gpus=8, rack=rack) for rack in "ab" for i in range(2))
    sim.server.create(racks, running("x", "a0", "3h"), running("y", "b0", "1h"))
    await sim.settle()
    sim.server.create(b.gang("big", 2, gpus=8, asks={b.REQUIRED_TOPOLOGY: b.RACK}))
    await sim.settle()
    sim.server.create(b.pod(f"long{i}", gpus=8, annotations=lasting("5h")) for i in range(2))
    await sim.settle()
    assert sim.placed("long") == {"long0": "a1"}


@scenario()
async def test_higher_priority_is_not_held_up_by_a_reservation(sim):
    sim.server.create(b.nodes(2, gpus=8), running("old", "n0", "1h"), b.gang("big", 2, gpus=8))
    await sim.settle()
    sim.server.create(b.gang("vip", 1, gpus=8, priority=10, asks=lasting("3h")))
    await sim.settle(20)
    assert sim.placed("vip") == {"vip-0": "n1"}
    assert sim.estimate("big-0") == pytest.approx(3 * 3600, abs=30)


@scenario()
async def test_gangs_that_can_never_fit_hide_nobody(sim):
    sim.server.create(b.nodes(2, gpus=8), running("old", "n0", "1h"))
    sim.server.create(*(b.gang(f"a-huge{i}", 1, gpus=9 + i) for i in range(40)), b.gang("big", 2, gpus=8))
    await sim.settle()
    sim.server.create(b.gang("long", 1, gpus=8))
    await sim.settle()
    assert sim.estimate("big-0") == pytest.approx(3600, abs=6)
    assert (sim.estimate("a-huge0-0"), sim.placed("long")) == (None, {})


@scenario()
async def test_an_estimate_moves_on_while_a_pod_is_overdue(sim):
    sim.server.create(b.node("n0", gpus=8), running("old", "n0", "1m"), b.gang("a", 1, gpus=8))
    await sim.settle(600)
    assert (sim.placed("a"), sim.evicted()) == ({}, [])
    assert -20 < sim.estimate("a-0") < 120
    writes = sim.server.writes
    await sim.settle(3600)
    assert -20 < sim.estimate("a-0") < 840
    assert sim.server.writes - writes < 15


@pytest.mark.parametrize(("restart_policy", "drains"), [("Never", True), ("Always", False)])
@scenario({"backfill": {"drainAfter": "10m"}})
async def test_a_long_wait_drains_nodes_but_not_behind_services(sim, restart_policy, drains):
    sim.server.create(
        b.nodes(2, gpus=8), running("old", "n0", restartPolicy=restart_policy), b.gang("big", 2, gpus=8)
    )
    await sim.settle()
    assert "Pod default/old" in sim.why("big-0")
    sim.server.create(b.pod("early", gpus=1))
    await sim.settle(620)
    sim.server.create(b.pod("late", gpus=1))
    await sim.settle()
    assert ("early" in sim.placed(), "late" in sim.placed()) == (True, not drains)


@scenario()
async def test_a_line_of_equal_gangs_starts_in_order_as_room_comes(sim):
    sim.server.create(b.nodes(3, gpus=8), *(running(f"old{i}", f"n{i}") for i in range(3)))
    for number in range(30):
        sim.server.create(b.pod(f"p{29 - number:02}", gpus=2))
        await sim.settle(1)
    sim.remove("old0", "old1")
    await sim.settle()
    assert sorted(sim.placed("p")) == [f"p{number}" for number in range(22, 30)]


@scenario()
async def test_a_terminating_pod_is_expected_to_end_with_its_grace_period(sim):
    sim.server.create(b.nodes(2, gpus=8), running("old", "n0", "10h"), b.gang("big", 2, gpus=8))
    await sim.settle()
    sim.server.delete(kinds.POD, "default/old")
    await sim.settle()
    sim.server.create(b.gang("long", 1, gpus=8, asks=lasting("9h")))
    await sim.settle(20)
    sim.remove("old")
    await sim.settle()
    assert sorted(sim.placed()) == ["big-0", "big-1"]


@scenario()
async def test_no_room_is_kept_for_ever_behind_a_service_that_is_stuck_terminating(sim):
    sim.server.create(b.nodes(2, gpus=8), running("old", "n0", restartPolicy="Always"))
    sim.server.delete(kinds.POD, "default/old")
    sim.server.create(b.gang("big", 2, gpus=8))
    await sim.settle()
    sim.server.create(b.pod("small", gpus=1))
    await sim.settle(290)
    assert sim.placed("small") == {}
    await sim.settle(20)
    assert sim.placed("small") == {"small": "n1"}


@scenario()
async def test_a_gang_ahead_that_states_no_run_time_is_named(sim):
    sim.server.create(b.node("n0", gpus=8), running("old", "n0", "1h"), b.pod("first", gpus=8))
    await sim.settle()
    sim.server.create(b.pod("second", gpus=8))
    await sim.settle()
    assert sim.why("second").endswith("no run time is stated for Pod default/first")


async def queue_pods_that_daemons_keep_out(sim):
    daemons = (running(f"daemon{i}", f"n{i}", gpus=0, restartPolicy="Always") for i in range(2))
    sim.server.create(b.nodes(2, gpus=8), daemons, (b.pod(f"a{i:02}", cpu=32) for i in range(40)))
    await sim.settle()


@scenario()
async def test_gangs_behind_services_take_nobodys_estimate(sim):
    await queue_pods_that_daemons_keep_out(sim)
    sim.server.create(running("old", "n0", "1h"))
    await sim.settle()
    sim.server.create(*(b.gang(name, 2, gpus=8, asks=lasting("1h")) for name in ("big", "next")))
    await sim.settle(30)
    assert [sim.estimate("big-0"), sim.estimate("next-0")] == pytest.approx([3600, 7200], abs=40)


@scenario({"backfill": {"drainAfter": "10m"}})
async def test_gangs_behind_services_hold_up_no_drain(sim):
    await queue_pods_that_daemons_keep_out(sim)
    sim.server.create(running("old", "n0"))
    await sim.settle()
    sim.server.create(b.gang("big", 2, gpus=8))
    await sim.settle(700)
    sim.server.create(b.pod("late", gpus=1))
    await sim.settle()
    assert "reserved for PodGroup default/big" in sim.why("late")


@scenario()
async def test_a_later_wave_does_not_take_reserved_room_by_its_jobs_age(sim):
    JobController(sim.server)
    sim.server.create(b.nodes(2, gpus=8), b.job("sweep", 2, 40, gpus=8, asks=lasting("10m")))
    await sim.settle(5)
    sim.server.create(b.gang("big", 2, gpus=8))
    for name in sim.placed():
        await sim.settle(5)
        sim.server.set_phase(name, "Succeeded")
    await sim.settle(5)
    assert sorted(sim.placed()) == ["big-0", "big-1", "sweep-0", "sweep-1"]


@scenario()
async def test_a_gang_borrows_for_the_longest_time_that_one_of_its_pods_states(sim):
    sim.server.create(b.nodes(2, gpus=8), running("old", "n0", "1h"), b.gang("big", 2, gpus=8))
    await sim.settle()
    members = (
        b.pod(f"a-{i}", group="a", gpus=1, annotations=lasting(text)) for i, text in enumerate(["10h", "10m"])
    )
    sim.server.create(b.pod_group("a", 2), members)
    await sim.settle()
    assert list(sim.placed()) == ["old"]


@scenario()
async def test_gangs_with_one_host_port_are_not_told_the_same_node_at_once(sim):
    sim.server.create(b.nodes(2, gpus=8), [running(f"old-{n}", f"n{n}", "1h") for n in range(2)])
    port = [b.container(gpus=1, ports=[{"containerPort": 80, "hostPort": 80}])]
    sim.server.create(b.pod(f"web-{n}", annotations=lasting("1h"), containers=port) for n in range(3))
    await sim.settle()
    assert [sim.estimate(f"web-{n}") for n in range(3)] == pytest.approx([3600, 3600, 7200], abs=6)
