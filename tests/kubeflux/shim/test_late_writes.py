"""Writes to claims and volumes that land late, and watches that show them late."""

from contextlib import contextmanager, suppress
from functools import partial
from unittest.mock import patch

import pytest

from kubeflux.lab import builders as b
from kuberuntime import kinds
from kuberuntime.errors import Conflict
from kuberuntime.keys import SELECTED_NODE
from tests.support.sim.hardware import (
    CLAIM,
    PV,
    PVC,
    devices_of,
    mounts,
    storage_class,
    uses,
    volume,
    volume_claim,
)
from tests.support.sim.scenarios import scenario


def one_node(sim, gpus=1):
    claims = b.resource_claim("a"), b.resource_claim("b")
    sim.server.create(b.node("n0"), b.device_class(), b.resource_slice("n0", gpus), claims)


def allocated(sim):
    return {each.metadata.name: devices for each in sim.server.list(CLAIM) if (devices := devices_of(each))}


def allocate(sim, name, node, device):
    """As if for a pod of long ago."""
    result = {"request": "gpu", "driver": b.DRIVER, "pool": node, "device": device}
    term = {"matchExpressions": [{"key": b.HOST, "operator": "In", "values": [node]}]}
    allocation = {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [term]}}
    sim.server.patch(CLAIM, f"default/{name}", {"status": {"allocation": allocation}})


async def delay_first_write(sim, taking_room, then):
    """The first such write gets no answer, and `then` happens at once. Returns a function that lands the write."""
    held, apply = [], sim.server.patch

    def delaying(kind, key, change, **options):
        if held or not taking_room(kind, change):
            return apply(kind, key, change, **options)
        held.append(partial(apply, kind, key, change, **options))
        sim.remove("a")
        for name in then:
            sim.kill(name)
        raise TimeoutError

    with patch.object(sim.server, "patch", delaying):
        await sim.settle()
    for name in then:
        getattr(sim, f"start_{name}")()
    await sim.settle(10)
    return held[0]


@contextmanager
def unwatched(sim, hidden):
    """The sidecar's watch of one kind stalls. Yields the changes that it has missed, each a function to deliver it."""
    cache, missed = sim.allocator.engine.context.cache, []
    send = cache.send

    def stalling(kind, *change):
        missed.append(partial(send, kind, *change)) if kind is hidden else send(kind, *change)

    with patch.object(cache, "send", stalling):
        yield missed


@pytest.mark.parametrize("dead", [[], ["shim"], ["sidecar", "shim"]], ids=["timeout", "shim", "both"])
@scenario()
async def test_an_allocation_in_doubt_cannot_land_once_its_gpu_is_anothers(sim, dead):
    one_node(sim)
    sim.server.create(b.pod("a", **uses("a")))
    land = await delay_first_write(sim, lambda kind, change: kind is CLAIM and "status" in change, dead)
    sim.server.create(b.pod("b", **uses("b")))
    await sim.settle()
    with suppress(Conflict):
        land()
    assert (allocated(sim), sim.placed()) == ({"b": {"n0/gpu-0"}}, {"b": "n0"})


@pytest.mark.parametrize("dead", [[], ["shim"]], ids=["timeout", "shim"])
@pytest.mark.parametrize("storage", ["local", "made"])
@scenario()
async def test_a_volume_is_not_taken_after_its_room_was_released(sim, storage, dead):
    def taking_room(kind, change):
        return "spec" in change if kind is PV else SELECTED_NODE in change["metadata"].get("annotations", {})

    sim.server.create(b.node("n0"), storage_class("local"), storage_class("made", "disk.example.com"))
    sim.server.create(volume("v", "n0"), volume_claim("a", storage), b.pod("a", **mounts("a")))
    land = await delay_first_write(sim, taking_room, dead)
    with suppress(Conflict):
        land()
    assert sim.server.get(PV, "v").spec.claim_ref is None
    assert SELECTED_NODE not in sim.server.get(PVC, "default/a").metadata.annotations


@scenario()
async def test_an_older_allocation_that_the_watch_shows_late_frees_no_gpu(sim):
    one_node(sim, gpus=2)
    await sim.settle()
    with unwatched(sim, CLAIM) as missed:
        allocate(sim, "a", "n0", "gpu-1")
        sim.server.patch(CLAIM, "default/a", {"status": {"allocation": None}})
        sim.server.create(b.pod("a", **uses("a")))
        await sim.settle()
        missed[0]()
        sim.server.create(b.pod("b", **uses("b")))
        await sim.settle()
    assert (allocated(sim), sim.placed()) == ({"a": {"n0/gpu-0"}}, {"a": "n0"})


@scenario()
async def test_no_pod_joins_a_claim_whose_gpu_went_to_another_before_the_watch_showed_it(sim):
    one_node(sim)
    await sim.settle()
    with unwatched(sim, CLAIM) as missed:
        allocate(sim, "a", "n0", "gpu-0")
        sim.server.create(b.pod("b", **uses("b")))
        await sim.settle()
    for deliver in missed:
        deliver()
    await sim.settle()
    sim.server.create(b.pod("a", **uses("a")))
    await sim.settle()
    assert sim.placed() == {"b": "n0"}
    assert "ResourceClaim default/a names a device that ResourceClaim default/b has" in sim.why("a")


@scenario()
async def test_no_pod_is_bound_by_an_allocation_that_has_moved_to_another_node(sim):
    one_node(sim)
    sim.server.create(b.node("n1"), b.resource_slice("n1", 1))
    allocate(sim, "a", "n0", "gpu-0")
    await sim.settle()
    with unwatched(sim, kinds.RESOURCE_CLAIM) as missed:
        allocate(sim, "a", "n1", "gpu-0")
        sim.server.create(b.pod("a", **uses("a")))
        await sim.settle()
    for deliver in missed:
        deliver()
    await sim.settle(15)
    assert sim.placed() == {"a": "n1"}
