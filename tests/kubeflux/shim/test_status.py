"""The read model of a scheduler that runs."""

import pytest

from kubeflux.lab import builders as b
from kubeflux.shim.finding import NoSuchGang
from sidecar.queries import remedies
from tests.support.sim.scenarios import scenario

HOUR = {b.EXPECTED_RUNTIME: "1h"}


async def crowd(sim):
    sim.server.create(b.nodes(2, gpus=8), b.pod("old", gpus=8, nodeName="n0", annotations=HOUR))
    sim.server.create(b.gang("big", 2, gpus=8, asks=HOUR), b.pod_group("few", 2), b.pod("one", group="few"))
    await sim.settle()
    sim.server.create(b.pod("later", gpus=8))
    await sim.settle()
    return sim.shim.read_model


@scenario()
async def test_the_queue_comes_in_order_and_then_the_gangs_outside_it(sim):
    model = await crowd(sim)
    assert [(row.gang, row.position, row.reserved) for row in model.waiting()] == [
        ("PodGroup default/big", 1, True),
        ("Pod default/later", 2, False),
        ("PodGroup default/few", None, False),
    ]
    assert [(each.gang, each.nodes) for each in await model.running()] == [("Pod default/old", 1)]
    assert +model.pending_pods() == {"unschedulable": 3, "gated": 1}


@scenario()
async def test_a_gang_is_found_by_its_name_its_kind_or_a_pod(sim):
    model = await crowd(sim)
    for name in ("big", "podgroups/big", "big-1", "pod/big-0"):
        assert (await model.explain("default", name)).gang == "PodGroup default/big"
    assert (await model.explain("default", "old")).running == {"old": "n0"}
    for namespace, name in ("other", "big"), ("default", "job/big"):
        with pytest.raises(NoSuchGang):
            await model.explain(namespace, name)


@scenario()
async def test_asking_leaves_the_reservation_as_it_was(sim):
    model = await crowd(sim)
    for name in ("big", "later"):
        await model.explain("default", name)
    sim.server.create(b.pod("thief", gpus=4))
    await sim.settle()
    assert sim.placed() == {"old": "n0"}


def books(engine):
    context = engine.context
    return (
        {name: context.book.used(node.vertex) for name, node in context.nodes.items()},
        {uid: (pod.seat, pod.node.name, pod.end) for uid, pod in context.pods.items()},
        [context.book.total_free(name) for name in ("cpu", "pods", "nvidia.com/gpu")],
        {gang: (plan.reservation, plan.start, plan.aside) for gang, plan in engine.backfill.plans.items()},
        len(engine.ledger),
        engine.events.revision,
    )


@pytest.mark.parametrize("name", ["big", "later"])
@scenario()
async def test_explaining_changes_neither_the_books_nor_the_plans_and_wakes_nobody(sim, name, monkeypatch):
    model, engine = await crowd(sim), sim.allocator.engine
    monkeypatch.setattr(remedies, "StaticCache", ())  # as for a live cache, which takes no supposed nodes
    before = books(engine), model.waiting()
    found = await model.explain("default", name)
    assert any("more node" in remedy for remedy in found.remedies)
    await sim.settle()
    assert (books(engine), model.waiting()) == before
