"""The books of NUMA zones, while the exporter lags."""

import pytest

from kubeflux.lab import builders as b
from kubeflux.lab.exporter import fingerprint
from kuberuntime import kinds
from sidecar.facets.numa.facet import Zones
from tests.support.sim.stories import story


def report(free, *pods, **options):
    zones = [{b.GPU: (each, 4), "cpu": (16, 16)} for each in free]
    return b.nrt("n0", zones, fingerprint=fingerprint(("default", name) for name in pods), **options)


def pod(name, gpus, **spec):
    return b.pod(name, gpus=gpus, guaranteed=False, **spec)


@pytest.mark.parametrize(
    ("mode", "placed"), [("predict", ["a", "b"]), ("over-reserve", ["a"]), ("passthrough", ["a", "b", "c"])]
)
def test_each_cache_mode_makes_up_for_a_stale_report_in_its_own_way(mode, placed):
    @story({"sidecar": {"numa": {"cache": mode}}})
    async def run(world):
        world.server.create(b.node("n0", gpus=8), report([4, 4]))
        for name, gpus in [("a", 3), ("b", 3), ("c", 2)]:
            world.server.create(pod(name, gpus))
            await world.settle()
        assert sorted(world.placed()) == placed

    run()


@pytest.mark.parametrize(
    ("policy", "fits"), [("single-numa-node", False), ("restricted", True), ("best-effort", True)]
)
@story()
async def test_a_pod_larger_than_a_zone(world, policy, fits):
    world.server.create(b.node("n0", gpus=8), report([4, 4], policy=policy), pod("a", 6))
    await world.settle()
    assert bool(world.placed()) == fits


@story()
async def test_a_report_of_an_earlier_moment_is_used_with_what_came_since(world):
    world.server.create(b.node("n0", gpus=8), report([4, 4]))
    await world.settle()
    world.server.create(pod("foreign", 3, nodeName="n0", scheduler="other"), pod("a", 2))
    await world.settle()
    world.server.create(report([4, 1], "foreign"), pod("b", 3))
    await world.settle()
    assert "NUMA" in world.why("b")


@story()
async def test_a_report_that_never_resyncs_does_not_block_the_node_for_ever(world):
    world.server.create(b.node("n0", gpus=8), report([1, 1], "x", "y"), pod("a", 4))
    await world.settle()
    world.server.create(report([4, 4], "unknown"))
    await world.settle(60)
    assert world.placed() == {}
    await world.settle(300)
    assert world.placed() == {"a": "n0"}


@story()
async def test_preemption_frees_the_zone_of_a_pod_that_we_did_not_place(world):
    others = [
        pod(name, gpus, nodeName="n0", scheduler="other") for name, gpus in [("x", 3), ("y", 1), ("z", 2)]
    ]
    world.server.create(b.node("n0", gpus=8), others, report([1, 1], "x", "y", "z"))
    await world.settle()
    world.server.create(pod("vip", 4, priority=9))
    await world.settle()
    assert world.evicted() in (["x"], ["y", "z"])


@story()
async def test_a_departure_may_have_come_before_an_admission(world):
    world.server.create(b.node("n0", gpus=8), report([4, 4]), pod("old", 4))
    await world.settle()
    world.server.create(pod("a", 1))
    await world.settle(1)
    world.remove("old")
    world.server.create(pod("b", 4), pod("c", 4))
    await world.settle()
    assert sorted(world.placed()) == ["a", "b"]
    world.server.create(report([3, 0], "a", "b"), pod("d", 3))
    await world.settle()
    assert sorted(world.placed()) == ["a", "b", "d"]


@pytest.mark.parametrize(("comes_back", "placed"), [(True, ["a", "b"]), (False, ["a", "b", "c"])])
@story()
async def test_a_deleted_report_counts_a_little_longer(world, comes_back, placed):
    world.server.create(b.node("n0", gpus=8), report([4, 4]), pod("a", 3), pod("b", 3))
    await world.settle()
    world.server.remove(kinds.NODE_RESOURCE_TOPOLOGY, "n0")
    world.server.create(pod("c", 2))
    await world.settle(10)
    assert "NUMA" in world.why("c")
    if comes_back:
        world.server.create(report([1, 1], "a", "b"))
    await world.settle(10)
    assert sorted(world.placed()) == placed


@story()
async def test_a_nodes_history_is_bounded_while_its_report_stays_the_same(world):
    world.server.create(b.node("n0", gpus=8), report([4, 4]))
    for _ in range(300):
        world.server.create(pod("p", 0, nodeName="n0"))
        await world.settle(1)
        world.remove("p")
        await world.settle(1)
    (zones,) = (each for each in world.books.engine.facets if isinstance(each, Zones))
    assert 256 <= len(zones._accounts["n0"].history) <= 512


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    "stale",
    [b.nrt("n0", [{b.GPU: 4}] * 2), report([4, 4], "ended"), report([3, 4], "ended")],
    ids=["no-fingerprint", "unknown-pod", "unknown-pod-with-a-gpu"],
)
@story()
async def test_zones_are_remembered_while_the_exporter_is_silent(world, stale, restarts):
    world.server.create(b.node("n0", gpus=8), report([4, 4]))
    await world.settle()
    world.server.create(stale)
    await world.settle(10)
    world.server.create(pod("a", 3), pod("b", 3))
    await world.settle(1000)
    if restarts:
        world.kill("sidecar")
        world.start_sidecar()
    world.server.create(pod("c", 2))
    await world.settle(1000)
    assert sorted(world.placed()) == ["a", "b"]


@story()
async def test_a_restart_counts_once_what_a_report_without_a_fingerprint_shows(world):
    world.server.create(b.node("n0", gpus=8), b.nrt("n0", [{b.GPU: 4}] * 2), pod("a", 3))
    await world.settle(10)
    world.server.create(b.nrt("n0", [{b.GPU: (1, 4)}, {b.GPU: 4}]))
    await world.settle(10)
    world.server.create(pod("b", 2))
    await world.settle(1000)
    world.kill("sidecar")
    world.start_sidecar()
    world.server.create(pod("c", 3), pod("d", 2), pod("e", 1))
    await world.settle()
    assert sorted(world.placed()) == ["a", "b", "d", "e"]
