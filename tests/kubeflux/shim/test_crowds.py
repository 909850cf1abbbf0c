"""Like lone preemptors choose their victims together, and do no more harm than one by one."""

import asyncio
import random
from collections import Counter

import pytest

from kubeflux.lab import builders as b
from kubeflux.shim import scheduling
from kubeflux.shim.turns import Turns
from kubeflux.sim.clock import now, simulate
from kubeflux.sim.cluster import SimCluster
from kuberuntime import kinds
from kuberuntime.backlog import Backlog
from kuberuntime.errors import ApiError
from sidecar.api.ids import GangId
from sidecar.api.wire import Victim
from sidecar.engine import Engine
from sidecar.policy.crowds import share_out
from tests.support.manifests import running
from tests.support.sim.faults import broken_in_floods
from tests.support.sim.hardware import Claims, uses
from tests.support.sim.scenarios import scenario


def vips(count, gpus=1, **more):
    return [b.pod(f"vip-{i}", gpus=gpus, priority=9, **more) for i in range(count)]


async def fill(sim, nodes, **more):
    sim.server.create([b.node(f"n{i}", gpus=4, rack=f"r{i % 4}") for i in range(nodes)])
    sim.server.create(
        [running(f"low-{i}-{j}", f"n{i}", gpus=1, **more) for i in range(nodes) for j in range(4)]
    )
    await sim.settle()


async def let_victims_end(sim):
    await sim.settle()
    victims = sim.evicted()
    sim.remove(*victims)
    await sim.settle()
    return victims


@pytest.fixture
def choices(monkeypatch):
    """How many preemptors each Preempt served."""
    served, inner = [], Engine.preempt

    def preempt(engine, request):
        answer = inner(engine, request)
        served.append(sum(bool(each.seats) for each in [answer, *answer.peers]))
        return answer

    monkeypatch.setattr(Engine, "preempt", preempt)
    return served


def victim(name, node, job=""):
    return Victim(name, "default", name, node, GangId("Job", "default", job or name), whole=bool(job))


@pytest.mark.parametrize(
    ("victims", "nodes", "shares"),
    [
        pytest.param([("a", "n0"), ("b", "n0")], ["n0", "n0"], ["a", "b"], id="one-each"),
        pytest.param([("a", "n0")], ["n0", "n0"], ["a", "a"], id="a-large-one-serves-two"),
        pytest.param([("a", "n0"), ("b", "n0"), ("c", "n1")], ["n1", "n0"], ["c", "ab"], id="by-node"),
        pytest.param(
            [("a", "n0", "j"), ("b", "n1", "j")], ["n0", "n1"], ["ab", "ab"], id="a-job-stays-whole"
        ),
        pytest.param([("a", "n0"), ("b", "n9")], ["n0", "n1"], ["a", "b"], id="a-far-one-frees-a-limit"),
        pytest.param([("a", "n0"), ("b", "n9")], ["n0"], ["ab"], id="none-is-left-over"),
    ],
)
def test_whose_victims_they_are(victims, nodes, shares):
    found = share_out([victim(*each) for each in victims], nodes)
    assert ["".join(each.uid for each in share) for share in found] == shares


@scenario()
async def test_a_flood_takes_few_calls_and_each_victim_is_told_its_own_preemptor(sim, choices):
    await fill(sim, 30)
    sim.server.create(vips(100))
    await sim.settle()
    blamed = {sim.server.pod(name).status.conditions[-1].message for name in sim.evicted()}
    assert (choices, len(blamed)) == ([64, 36], 100)
    assert (len(await let_victims_end(sim)), len(sim.placed("vip"))) == (100, 100)


@scenario()
async def test_with_victims_for_only_some_the_first_in_the_queue_get_them(sim, choices):
    await fill(sim, 2)
    sim.server.create(vips(40))
    assert len(await let_victims_end(sim)) == 8
    first = sorted(each["metadata"]["name"] for each in vips(40))[:8]
    assert (sorted(sim.placed("vip")), sum(choices)) == (first, 8)
    assert len(choices) < 6
    assert "room for 0 of 1" in sim.why("vip-9")


@scenario()
async def test_a_crowd_keeps_its_spread(sim, choices):
    await fill(sim, 8)
    rule = {"maxSkew": 1, "topologyKey": b.RACK, "whenUnsatisfiable": "DoNotSchedule"}
    spread = [rule | {"labelSelector": {"matchLabels": {"app": "vip"}}}]
    sim.server.create(vips(12, labels={"app": "vip"}, topologySpreadConstraints=spread))
    assert (len(await let_victims_end(sim)), choices) == (12, [12])
    assert [*Counter(int(node[1:]) % 4 for node in sim.placed("vip").values()).values()] == [3] * 4


@scenario()
async def test_a_crowd_reclaims_only_its_teams_quota(sim, choices):
    sim.server.create(b.team("own", quota={b.GPU: 5}), b.team("other", quota={b.GPU: 0}))
    sim.server.create(
        b.nodes(4, gpus=4), [b.pod(f"low-{i}", gpus=1, labels={b.TEAM: "other"}) for i in range(16)]
    )
    await sim.settle()
    sim.server.create([b.pod(f"vip-{i}", gpus=1, labels={b.TEAM: "own"}) for i in range(12)])
    assert (len(await let_victims_end(sim)), len(sim.placed("vip"))) == (5, 5)
    assert max(choices) > 1


@scenario()
async def test_only_the_preemptor_whose_victim_cannot_be_deleted_chooses_again(sim):
    await fill(sim, 2)
    real, guarded = sim.server.delete, []

    def delete(kind, key, **options):
        guarded[:] = guarded or [key]
        if kind is kinds.POD and key in guarded:
            raise ApiError(403, "Forbidden", "a webhook says no")
        return real(kind, key, **options)

    sim.server.delete = delete
    sim.server.create(vips(6))
    victims = await let_victims_end(sim)
    assert (len(victims), len(sim.placed("vip"))) == (6, 6)
    assert guarded[0].removeprefix("default/") not in victims


@scenario()
async def test_preemptors_of_one_numa_node_do_not_wait_for_each_other(sim):
    zone = {"cpu": 16, "memory": "128Gi", b.GPU: 4}
    sim.server.create(b.node("n0", gpus=8), b.nrt("n0", [zone, zone]))
    sim.server.create([b.pod(f"low-{i}", gpus=4) for i in range(2)])
    await sim.settle()
    sim.server.create(vips(2, gpus=4))
    await let_victims_end(sim)
    assert len(sim.placed("vip")) == 2


def outcome(seed):
    async def main():
        chance, sim = random.Random(seed), SimCluster()
        sim.server.create(b.nodes(6, gpus=8))
        sim.start()
        for number in range(14):
            size, gpus = chance.choice([1, 1, 2, 3]), chance.choice([1, 2, 4])
            shape = {"gpus": gpus, "priority": chance.choice([0, 1, 20]), "preemptionPolicy": "Never"}
            sim.server.create(b.gang(f"low{number}", size, minimum=chance.randint(1, size), **shape))
            await sim.settle()
        sim.remove(*(pod.metadata.name for pod in sim.server.pods() if not pod.spec.node_name))
        sim.server.create(vips(chance.randint(4, 14), gpus=chance.choice([1, 2, 4])))
        await let_victims_end(sim)
        await sim.settle(10)  # a job that is losing its extras can be taken whole only afterwards
        await let_victims_end(sim)
        return len(sim.placed("vip"))

    return simulate(main())


@pytest.mark.parametrize("seed", range(12))
def test_a_crowd_places_as_many_as_one_by_one(seed, monkeypatch):
    together = outcome(seed)
    monkeypatch.setattr(scheduling, "LARGEST_CROWD", 1)
    assert together == outcome(seed) > 0


def test_the_promises_hold_for_crowds_under_faults(choices):
    assert [broken for seed in range(7) if (broken := broken_in_floods(seed))] == []
    assert max(choices) > 1


def test_a_deletion_that_never_ends_gives_up_its_turn():
    async def main():
        turns, started = Turns(Backlog()), []

        async def delete():
            async with turns.take():
                started.append(round(now() - began))
                await asyncio.sleep(3600)

        began = now()
        await asyncio.gather(*(delete() for _ in range(17)))
        return started

    assert simulate(main()) == [0] * 16 + [1]


@scenario()
async def test_a_zone_that_comes_free_early_goes_to_one_of_the_preemptors_of_its_node(sim):
    zone = {"cpu": 16, "memory": "128Gi", b.GPU: 3}
    sim.server.create(b.node("n0", gpus=6), b.nrt("n0", [zone, zone]), b.gang("low", 2, gpus=2))
    await sim.settle()
    sim.server.create(vips(2, gpus=2))
    await sim.settle()
    sim.remove("low-1")
    await sim.settle()
    assert list(sim.placed("vip")) == ["vip-0"]
    await let_victims_end(sim)
    assert len(sim.placed("vip")) == 2


@scenario()
async def test_a_member_that_needs_no_victim_starts_at_once(sim, choices):
    sim.server.create(b.node("full", gpus=4, rack="r0"), b.node("free", gpus=4, rack="r1"))
    sim.server.create(running("low", "full", gpus=4), running("first", "free", gpus=0, labels={"app": "vip"}))
    await sim.settle()
    rule = {"maxSkew": 1, "topologyKey": b.RACK, "whenUnsatisfiable": "DoNotSchedule"}
    spread = [rule | {"labelSelector": {"matchLabels": {"app": "vip"}}}]
    sim.server.create(vips(2, gpus=4, labels={"app": "vip"}, topologySpreadConstraints=spread))
    await sim.settle(1)
    assert (choices, sim.evicted(), list(sim.placed("vip").values())) == ([2], ["low"], ["free"])
    assert not [note for _, _, note in sim.server.events if "0 preempted" in note]


@scenario()
async def test_pods_that_share_a_claim_get_none_of_its_gpus_until_the_victim_has_ended(sim):
    Claims(sim).install(["n0"])
    sim.server.create(b.resource_claim(name, b.device_request(count=4)) for name in ("low", "vip"))
    sim.server.create(b.pod("low", **uses("low")))
    await sim.settle()
    sim.server.create(vips(3, gpus=0, **uses("vip")))
    await sim.settle(10)
    sim.server.create(b.pod("vip-late", priority=9, **uses("vip")))
    await sim.settle()
    assert (sim.evicted(), sim.placed("vip")) == (["low"], {})
    await let_victims_end(sim)
    await sim.settle(10)
    assert len(sim.placed("vip")) == 4


def spark(app, role):
    return {"spark-app-selector": app, "spark-role": role}


@pytest.mark.parametrize("guarded", ["driver", "executor"])
@scenario()
async def test_a_driver_and_its_workers_go_together_or_not_at_all(sim, guarded):
    sim.server.create(b.nodes(2, gpus=4), b.node("far", cpu=4))
    sim.server.create(
        running("other", "n0", gpus=4), running("driver", "n1", gpus=4, labels=spark("a", "driver"))
    )
    sim.server.create(running("executor", "far", labels=spark("a", "executor")))
    await sim.settle()
    guard(sim, guarded)
    sim.server.create(vips(2, gpus=4))
    await sim.settle(60)
    assert sim.evicted() == ["other"]


@scenario()
async def test_a_peer_may_take_the_driver_that_the_pod_before_it_must_spare(sim):
    sim.server.create(b.node("n0", gpus=4), running("driver", "n0", gpus=4, labels=spark("a", "driver")))
    await sim.settle()
    sim.server.create(b.pod(app, gpus=4, priority=9, labels=spark(app, "executor")) for app in "ab")
    assert await let_victims_end(sim) == ["driver"]


@scenario()
async def test_all_who_counted_on_a_job_that_cannot_be_deleted_choose_again(sim):
    sim.server.create(b.nodes(2, gpus=4), b.gang("job", 2, gpus=4))
    await sim.settle()
    sim.server.create(
        [b.node(name, gpus=4) for name in "xy"], [running(name, name, gpus=4, priority=1) for name in "xy"]
    )
    await sim.settle()
    guard(sim, "job-1")
    sim.server.create(vips(2, gpus=4))
    await sim.settle(10)
    assert sim.evicted() == ["x", "y"]


def guard(sim, name):
    real = sim.server.delete

    def delete(kind, key, **options):
        if key == f"default/{name}":
            raise ApiError(403, "Forbidden", "a webhook says no")
        return real(kind, key, **options)

    sim.server.delete = delete


@scenario()
async def test_a_pod_does_not_join_the_claim_of_a_gang_that_awaits_its_victims(sim):
    Claims(sim).install(["n0"])
    sim.server.create(b.resource_claim(name, b.device_request(count=4)) for name in ("low", "vip"))
    sim.server.create(b.pod("low", **uses("low")))
    await sim.settle()
    sim.server.create(b.gang("gang", 2, priority=9, **uses("vip")))
    await sim.settle()
    sim.server.create(b.pod("late", **uses("vip")))
    await sim.settle()
    assert (sim.evicted(), sim.placed("late")) == (["low"], {})
    sim.remove("low")
    sim.server.remove(kinds.RESOURCE_CLAIM, "default/low")
    await sim.settle()
    assert sorted(sim.placed()) == ["gang-0", "gang-1", "late"]
