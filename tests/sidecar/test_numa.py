"""The books of NUMA zones, while the exporter lags."""

import pytest

from kubeflux.lab import builders as b
from kubeflux.lab.exporter import fingerprint
from kuberuntime import kinds
from sidecar.facets.numa.facet import NumaFacet
from tests.support.sim.scenarios import scenario


def report(free, *pods, **options):
    zones = [{b.GPU: (each, 4), "cpu": (16, 16)} for each in free]
    return b.nrt("n0", zones, fingerprint=fingerprint(("default", name) for name in pods), **options)


def pod(name, gpus, **spec):
    return b.pod(name, gpus=gpus, guaranteed=False, **spec)


@pytest.mark.parametrize(
    ("mode", "placed"), [("predict", ["a", "b"]), ("over-reserve", ["a"]), ("passthrough", ["a", "b", "c"])]
)
def test_each_cache_mode_makes_up_for_a_stale_report_in_its_own_way(mode, placed):
    @scenario({"sidecar": {"numa": {"cache": mode}}})
    async def run(sim):
        sim.server.create(b.node("n0", gpus=8), report([4, 4]))
        for name, gpus in [("a", 3), ("b", 3), ("c", 2)]:
            sim.server.create(pod(name, gpus))
            await sim.settle()
        assert sorted(sim.placed()) == placed

    run()


@pytest.mark.parametrize(
    ("policy", "fits"), [("single-numa-node", False), ("restricted", True), ("best-effort", True)]
)
@scenario()
async def test_a_pod_larger_than_a_zone(sim, policy, fits):
    sim.server.create(b.node("n0", gpus=8), report([4, 4], policy=policy), pod("a", 6))
    await sim.settle()
    assert bool(sim.placed()) == fits


@scenario()
async def test_a_report_of_an_earlier_moment_is_used_with_what_came_since(sim):
    sim.server.create(b.node("n0", gpus=8), report([4, 4]))
    await sim.settle()
    sim.server.create(pod("foreign", 3, nodeName="n0", scheduler="other"), pod("a", 2))
    await sim.settle()
    sim.server.create(report([4, 1], "foreign"), pod("b", 3))
    await sim.settle()
    assert "NUMA" in sim.why("b")


@scenario()
async def test_a_report_that_never_resyncs_does_not_block_the_node_for_ever(sim):
    sim.server.create(b.node("n0", gpus=8), report([1, 1], "x", "y"), pod("a", 4))
    await sim.settle()
    sim.server.create(report([4, 4], "unknown"))
    await sim.settle(60)
    assert sim.placed() == {}
    await sim.settle(300)
    assert sim.placed() == {"a": "n0"}


@scenario()
async def test_preemption_frees_the_zone_of_a_pod_that_we_did_not_place(sim):
    others = [
        pod(name, gpus, nodeName="n0", scheduler="other") for name, gpus in [("x", 3), ("y", 1), ("z", 2)]
    ]
    sim.server.create(b.node("n0", gpus=8), others, report([1, 1], "x", "y", "z"))
    await sim.settle()
    sim.server.create(pod("vip", 4, priority=9))
    await sim.settle()
    assert sim.evicted() in (["x"], ["y", "z"])


@scenario()
async def test_a_bystander_does_not_wait_its_turn_behind_a_preemptor(sim):
    sim.server.on_delete = lambda _: None
    sim.server.create(b.node("n0", gpus=8), report([4, 4]), pod("x", 4), pod("y", 4))
    await sim.settle()
    sim.server.create(pod("vip", 4, priority=9))
    await sim.settle(1)
    sim.server.create(b.pod("bystander", cpu=1))
    await sim.settle(1)
    assert "bystander" in sim.placed()
    assert "vip" not in sim.placed()


@scenario()
async def test_a_departure_may_have_come_before_an_admission(sim):
    sim.server.create(b.node("n0", gpus=8), report([4, 4]), pod("old", 4))
    await sim.settle()
    sim.server.create(pod("a", 1))
    await sim.settle(1)
    sim.remove("old")
    sim.server.create(pod("b", 4), pod("c", 4))
    await sim.settle()
    assert sorted(sim.placed()) == ["a", "b"]
    sim.server.create(report([3, 0], "a", "b"), pod("d", 3))
    await sim.settle()
    assert sorted(sim.placed()) == ["a", "b", "d"]


@pytest.mark.parametrize(("comes_back", "placed"), [(True, ["a", "b"]), (False, ["a", "b", "c"])])
@scenario()
async def test_a_deleted_report_counts_a_little_longer(sim, comes_back, placed):
    sim.server.create(b.node("n0", gpus=8), report([4, 4]), pod("a", 3), pod("b", 3))
    await sim.settle()
    sim.server.remove(kinds.NODE_RESOURCE_TOPOLOGY, "n0")
    sim.server.create(pod("c", 2))
    await sim.settle(10)
    assert "NUMA" in sim.why("c")
    if comes_back:
        sim.server.create(report([1, 1], "a", "b"))
    await sim.settle(10)
    assert sorted(sim.placed()) == placed


@scenario()
async def test_a_nodes_history_is_bounded_while_its_report_stays_the_same(sim):
    sim.server.create(b.node("n0", gpus=8), report([4, 4]))
    for _ in range(300):
        sim.server.create(pod("p", 0, nodeName="n0"))
        await sim.settle(1)
        sim.remove("p")
        await sim.settle(1)
    (zones,) = (each for each in sim.allocator.engine.facets.all if isinstance(each, NumaFacet))
    assert 256 <= len(zones._accounts["n0"].history) <= 512


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    "stale",
    [b.nrt("n0", [{b.GPU: 4}] * 2), report([4, 4], "ended"), report([3, 4], "ended")],
    ids=["no-fingerprint", "unknown-pod", "unknown-pod-with-a-gpu"],
)
@scenario()
async def test_zones_are_remembered_while_the_exporter_is_silent(sim, stale, restarts):
    sim.server.create(b.node("n0", gpus=8), report([4, 4]))
    await sim.settle()
    sim.server.create(stale)
    await sim.settle(10)
    sim.server.create(pod("a", 3), pod("b", 3))
    await sim.settle(1000)
    if restarts:
        sim.kill("sidecar")
        sim.start_sidecar()
    sim.server.create(pod("c", 2))
    await sim.settle(1000)
    assert sorted(sim.placed()) == ["a", "b"]


@scenario()
async def test_a_restart_counts_once_what_a_report_without_a_fingerprint_shows(sim):
    sim.server.create(b.node("n0", gpus=8), b.nrt("n0", [{b.GPU: 4}] * 2), pod("a", 3))
    await sim.settle(10)
    sim.server.create(b.nrt("n0", [{b.GPU: (1, 4)}, {b.GPU: 4}]))
    await sim.settle(10)
    sim.server.create(pod("b", 2))
    await sim.settle(1000)
    sim.kill("sidecar")
    sim.start_sidecar()
    sim.server.create(pod("c", 3), pod("d", 2), pod("e", 1))
    await sim.settle()
    assert sorted(sim.placed()) == ["a", "b", "d", "e"]
