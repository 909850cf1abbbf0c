"""Who is preempted, and what becomes of the room."""

import asyncio

import pytest

from kubeflux.lab import builders as b
from kubeflux.lab.exporter import fingerprint
from tests.support.manifests import allocated, budget, in_volcano, running, using, volcano_group
from tests.support.sim.scenarios import scenario

WEB, DB = {"app": "web"}, {"app": "db"}


@scenario()
async def test_extras_go_first_and_then_a_whole_gang(sim):
    sim.server.create(b.nodes(2, gpus=8), b.gang("low", 4, minimum=3, gpus=4))
    await sim.settle()
    sim.server.create(b.pod("one", gpus=4, priority=9))
    await sim.settle()
    assert sim.evicted() == ["low-3"]
    assert sim.server.pod("one").status.nominated_node_name == sim.placed()["low-3"]
    sim.remove("low-3")
    sim.server.create(b.pod("two", gpus=4, priority=9))
    await sim.settle()
    assert sim.evicted() == ["low-0", "low-1", "low-2"]


@scenario()
async def test_any_member_can_be_the_extra(sim):
    sim.server.create(b.nodes(3, gpus=8), b.gang("low", 3, minimum=2, gpus=8))
    await sim.settle()
    sim.server.create(b.pod("vip", gpus=8, priority=9, nodeSelector={b.HOST: sim.placed()["low-0"]}))
    await sim.settle()
    assert sim.evicted() == ["low-0"]


@scenario()
async def test_the_victim_has_the_lowest_priority_and_no_disruption_budget(sim):
    sim.server.create(b.nodes(3, gpus=8), budget("db", 0), running("kept", "n0", labels=DB))
    sim.server.create(
        running("dear", "n1", priority=5),
        running("cheap", "n2", priority=1),
        b.pod("vip", gpus=8, priority=9),
    )
    await sim.settle()
    assert sim.evicted() == ["cheap"]


@pytest.mark.parametrize(
    "preemptor",
    [
        pytest.param(b.gang("vip", 3, gpus=8, priority=9), id="it-would-not-fit-anyway"),
        pytest.param(b.gang("vip", 1, gpus=8, priority=9, preemptionPolicy="Never"), id="it-may-not"),
        pytest.param(b.gang("vip", 1, gpus=8), id="its-priority-is-no-higher"),
    ],
)
@scenario()
async def test_nobody_is_preempted(sim, preemptor):
    sim.server.create(b.nodes(2, gpus=8), running("x", "n0"), running("y", "n1"), preemptor)
    await sim.settle(30)
    assert sim.evicted() == []


@scenario({"preemption": {"enabled": False}})
async def test_preemption_can_be_switched_off(sim):
    sim.server.create(b.node("n0", gpus=8), running("x", "n0"), b.pod("vip", gpus=8, priority=9))
    await sim.settle(30)
    assert sim.evicted() == []


@scenario()
async def test_freed_room_is_held_for_the_preemptor_across_a_restart(sim):
    sim.server.create(
        b.nodes(2, gpus=8), running("x", "n0"), running("y", "n1"), b.gang("vip", 2, gpus=8, priority=9)
    )
    await sim.settle()
    sim.kill("shim")
    sim.kill("sidecar")
    sim.remove("x")
    sim.server.create(b.pod("thief", gpus=8, priority=9, preemptionPolicy="Never"))
    sim.start()
    await sim.settle(30)
    assert sim.placed() == {"y": "n1"}
    sim.remove("y")
    await sim.settle()
    assert sorted(sim.placed()) == ["vip-0", "vip-1"]


@scenario()
async def test_one_extra_of_low_rank_is_enough(sim):
    sim.server.create(b.nodes(2, gpus=8), b.gang("low", 16, minimum=12, gpus=1))
    await sim.settle()
    sim.server.create(b.pod("vip", gpus=1, priority=9, nodeSelector={b.HOST: sim.placed()["low-0"]}))
    await sim.settle()
    assert sim.evicted() == ["low-7"]


@scenario()
async def test_a_budget_is_not_spent_on_a_pod_that_is_in_nobodys_way(sim):
    sim.server.create(b.node("cpu"), b.nodes(2, gpus=8), budget("web", 1), budget("db", 0))
    sim.server.create(running("front", "cpu", gpus=0, labels=WEB), running("db", "n1", labels=DB))
    sim.server.create(running("model", "n0", labels=WEB, priority=2), b.pod("vip", gpus=8, priority=9))
    await sim.settle()
    assert sim.evicted() == ["model"]


@scenario()
async def test_a_budget_on_one_member_protects_its_gang(sim):
    sim.server.create(b.nodes(2, gpus=8), budget("db", 0), running("free", "n1", priority=5))
    await sim.settle()
    sim.server.create(b.pod_group("g", 1), b.pod("g-0", group="g", gpus=1))
    sim.server.create(b.pod("g-1", group="g", gpus=7, labels=DB))
    await sim.settle()
    sim.server.create(b.pod("vip", gpus=8, priority=9))
    await sim.settle()
    assert sim.evicted() == ["free"]


@scenario()
async def test_one_job_goes_before_eight_that_are_a_little_younger(sim):
    sim.server.create(b.nodes(2, gpus=8), running("one", "n1"))
    await sim.settle(100)
    sim.server.create(running(f"small{i}", "n0", gpus=1) for i in range(8))
    await sim.settle(3600)
    sim.server.create(b.pod("vip", gpus=8, priority=9))
    await sim.settle()
    assert sim.evicted() == ["one"]


@scenario()
async def test_preemptors_share_a_victim_whose_deletion_does_not_show_yet(sim):
    async def slowly(*arguments, delete=sim.server.delete, **options):
        await asyncio.sleep(0.5)
        delete(*arguments, **options)

    sim.server.delete = slowly
    sim.server.create(b.nodes(8, gpus=8), (running(f"x{i}", f"n{i}") for i in range(8)))
    sim.server.create(b.pod(f"vip{i}", gpus=1, priority=9) for i in range(8))
    await sim.settle(3)
    (victim,) = sim.evicted()
    sim.remove(victim)
    await sim.settle()
    assert (len(sim.placed("vip")), sim.evicted()) == (8, [])


@pytest.mark.parametrize(
    ("group", "membership", "victims"),
    [
        pytest.param(volcano_group("g", minMember=2), in_volcano("g"), 2, id="volcano"),
        pytest.param(volcano_group("g", minMember=1), in_volcano("g"), 1, id="elastic-volcano"),
        pytest.param(b.pod_group("g", 2), {"group": "g"}, 2, id="podgroup"),
        pytest.param(b.pod_group("g", 1), {"group": "g"}, 1, id="elastic-podgroup"),
        pytest.param([], {"labels": {"kueue.x-k8s.io/pod-group-name": "g"}}, 2, id="kueue"),
    ],
)
@scenario()
async def test_another_schedulers_group_keeps_its_minimum_across_jobs(sim, group, membership, victims):
    pods = [b.pod(f"p{i}", gpus=8, nodeName=f"n{i}", scheduler="other", **membership) for i in range(2)]
    for job, pod in zip("ab", pods, strict=True):
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job, "controller": True}
        pod["metadata"]["ownerReferences"] = [owner]
    sim.server.create(b.nodes(2, gpus=8), group, pods)
    await sim.settle()
    sim.server.create(b.pod("vip", gpus=8, priority=9))
    await sim.settle()
    assert len(sim.evicted()) == victims


@pytest.mark.parametrize("size", [1, 2])
@scenario()
async def test_a_groups_own_priority_outlasts_a_restart(sim, size):
    sim.server.create(b.nodes(size, gpus=8), b.priority_class("high", 1000))
    await sim.settle()
    sim.server.create(volcano_group("g", minMember=size, priorityClassName="high"))
    sim.server.create(b.pod(f"g-{i}", gpus=8, **in_volcano("g")) for i in range(size))
    await sim.settle()
    sim.kill("sidecar")
    sim.start_sidecar()
    sim.server.create(b.pod("middling", gpus=8, priority=10))
    await sim.settle(30)
    assert (len(sim.placed("g-")), sim.evicted()) == (size, [])


@scenario()
async def test_nobody_else_dies_while_a_victims_claim_is_still_allocated(sim):
    sim.server.create(b.nodes(2), b.device_class(), b.resource_claim("wanted"))
    for node in ("n0", "n1"):
        user = running(node, node, gpus=0, **using(node))
        sim.server.create(b.resource_slice(node, 1), allocated(node, node), user)
    await sim.settle()
    sim.server.create(b.pod("vip", priority=9, **using("wanted")))
    await sim.settle()
    (victim,) = sim.evicted()
    sim.remove(victim)
    await sim.settle(290)
    assert (sim.evicted(), sim.server.pod("vip").status.nominated_node_name) == ([], victim)
    await sim.settle(30)
    assert len(sim.evicted()) == 1


@scenario()
async def test_nobody_else_dies_while_a_victims_zone_is_not_reported_free(sim):
    def report(node):
        pods = [name for name, where in sim.placed().items() if where == node]
        zones = [{b.GPU: (0, 4)}, {b.GPU: (8 - 4 * len(pods), 4)}]
        return b.nrt(node, zones, fingerprint=fingerprint(("default", name) for name in pods))

    sim.server.create(b.nodes(2, gpus=8), (running(f"x{i}", f"n{i // 2}", gpus=4) for i in range(4)))
    sim.server.create(report("n0"), report("n1"))
    await sim.settle(600)
    sim.server.create(b.pod("vip", gpus=4, priority=9))
    await sim.settle()
    (victim,) = sim.evicted()
    node = sim.placed()[victim]
    sim.remove(victim)
    await sim.settle(60)
    assert (sim.evicted(), sim.placed("vip")) == ([], {})
    sim.server.create(report(node))
    await sim.settle()
    assert (sim.evicted(), sim.placed("vip")) == ([], {"vip": node})
