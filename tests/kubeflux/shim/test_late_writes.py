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
from tests.support.sim.stories import story


def one_node(world, gpus=1):
    claims = b.resource_claim("a"), b.resource_claim("b")
    world.server.create(b.node("n0"), b.device_class(), b.resource_slice("n0", gpus), claims)


def allocated(world):
    return {each.metadata.name: devices for each in world.server.list(CLAIM) if (devices := devices_of(each))}


def allocate(world, name, node, device):
    """As if for a pod of long ago."""
    result = {"request": "gpu", "driver": b.DRIVER, "pool": node, "device": device}
    term = {"matchExpressions": [{"key": b.HOST, "operator": "In", "values": [node]}]}
    allocation = {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [term]}}
    world.server.patch(CLAIM, f"default/{name}", {"status": {"allocation": allocation}})


async def delay_first_write(world, taking_room, then):
    """The first such write gets no answer, and `then` happens at once. Returns a function that lands the write."""
    held, apply = [], world.server.patch

    def delaying(kind, key, change, **options):
        if held or not taking_room(kind, change):
            return apply(kind, key, change, **options)
        held.append(partial(apply, kind, key, change, **options))
        world.remove("a")
        for name in then:
            world.kill(name)
        raise TimeoutError

    with patch.object(world.server, "patch", delaying):
        await world.settle()
    for name in then:
        getattr(world, f"start_{name}")()
    await world.settle(10)
    return held[0]


@contextmanager
def unwatched(world, hidden):
    """The sidecar's watch of one kind stalls. Yields the changes that it has missed, each a function to deliver it."""
    cache, missed = world.books.engine.context.cache, []
    send = cache.send

    def stalling(kind, *change):
        missed.append(partial(send, kind, *change)) if kind is hidden else send(kind, *change)

    with patch.object(cache, "send", stalling):
        yield missed


@pytest.mark.parametrize("dead", [[], ["shim"], ["sidecar", "shim"]], ids=["timeout", "shim", "both"])
@story()
async def test_an_allocation_in_doubt_cannot_land_once_its_gpu_is_anothers(world, dead):
    one_node(world)
    world.server.create(b.pod("a", **uses("a")))
    land = await delay_first_write(world, lambda kind, change: kind is CLAIM and "status" in change, dead)
    world.server.create(b.pod("b", **uses("b")))
    await world.settle()
    with suppress(Conflict):
        land()
    assert (allocated(world), world.placed()) == ({"b": {"n0/gpu-0"}}, {"b": "n0"})


@pytest.mark.parametrize("dead", [[], ["shim"]], ids=["timeout", "shim"])
@pytest.mark.parametrize("storage", ["local", "made"])
@story()
async def test_a_volume_is_not_taken_after_its_room_was_released(world, storage, dead):
    def taking_room(kind, change):
        return "spec" in change if kind is PV else SELECTED_NODE in change["metadata"].get("annotations", {})

    world.server.create(b.node("n0"), storage_class("local"), storage_class("made", "disk.example.com"))
    world.server.create(volume("v", "n0"), volume_claim("a", storage), b.pod("a", **mounts("a")))
    land = await delay_first_write(world, taking_room, dead)
    with suppress(Conflict):
        land()
    assert world.server.get(PV, "v").spec.claim_ref is None
    assert SELECTED_NODE not in world.server.get(PVC, "default/a").metadata.annotations


@story()
async def test_an_older_allocation_that_the_watch_shows_late_frees_no_gpu(world):
    one_node(world, gpus=2)
    await world.settle()
    with unwatched(world, CLAIM) as missed:
        allocate(world, "a", "n0", "gpu-1")
        world.server.patch(CLAIM, "default/a", {"status": {"allocation": None}})
        world.server.create(b.pod("a", **uses("a")))
        await world.settle()
        missed[0]()
        world.server.create(b.pod("b", **uses("b")))
        await world.settle()
    assert (allocated(world), world.placed()) == ({"a": {"n0/gpu-0"}}, {"a": "n0"})


@story()
async def test_no_pod_joins_a_claim_whose_gpu_went_to_another_before_the_watch_showed_it(world):
    one_node(world)
    await world.settle()
    with unwatched(world, CLAIM) as missed:
        allocate(world, "a", "n0", "gpu-0")
        world.server.create(b.pod("b", **uses("b")))
        await world.settle()
    for deliver in missed:
        deliver()
    await world.settle()
    world.server.create(b.pod("a", **uses("a")))
    await world.settle()
    assert world.placed() == {"b": "n0"}
    assert "ResourceClaim default/a names a device that default/b has" in world.why("a")


@story()
async def test_no_pod_is_bound_by_an_allocation_that_has_moved_to_another_node(world):
    one_node(world)
    world.server.create(b.node("n1"), b.resource_slice("n1", 1))
    allocate(world, "a", "n0", "gpu-0")
    await world.settle()
    with unwatched(world, kinds.RESOURCE_CLAIM) as missed:
        allocate(world, "a", "n1", "gpu-0")
        world.server.create(b.pod("a", **uses("a")))
        await world.settle()
    for deliver in missed:
        deliver()
    await world.settle(15)
    assert world.placed() == {"a": "n1"}
