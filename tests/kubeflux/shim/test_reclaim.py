"""Idle quota is lent, and its owner takes it back."""

import pytest

from kubeflux.lab import builders as b
from kuberuntime import kinds
from sidecar.api.teams import DEVICES
from sidecar.policy.candidates import Candidates
from tests.support.manifests import budget
from tests.support.sim.hardware import Claims
from tests.support.sim.scenarios import scenario
from tests.support.sim.teams import broken_quotas


def team(name, gpus=None, **spec):
    return b.team(name, **({} if gpus is None else {"quota": {b.GPU: gpus}}), **spec)


def pod(name, gpus, **fields):
    """Of the team that its name begins with."""
    return b.pod(name, gpus=gpus, labels={b.TEAM: name.partition("-")[0]}, **fields)


def pods(prefix, count, gpus=1, **fields):
    return [pod(f"{prefix}-{number}", gpus, **fields) for number in range(count)]


def gang(name, size, gpus, minimum=None, **fields):
    return [b.pod_group(name, minimum or size), *pods(name, size, gpus, group=name, **fields)]


async def in_turn(sim, *steps):
    for manifests in steps:
        sim.server.create(manifests)
        await sim.settle()


def teams_of(names):
    return sorted(name.partition("-")[0] for name in names)


@scenario()
async def test_a_loan_is_taken_back_once_whatever_the_priorities(sim):
    cluster = [b.node("n0", gpus=8), team("a", 3), team("b", 5)]
    await in_turn(sim, cluster, [*pods("a", 4, priority=9), pod("b-small", 1)], pod("b-large", 4))
    (victim,) = sim.evicted()
    said = " ".join(each.message for each in sim.server.pod(victim).status.conditions)
    assert "b-large" in said
    assert f"to reclaim {b.GPU} that team b had lent" in said
    await in_turn(sim, pod("a-again", 1, priority=9))
    sim.remove(victim)
    await sim.settle(20)
    assert "b-large" in sim.placed() and "a-again" not in sim.placed() and not sim.evicted()


@pytest.mark.parametrize("restarted", [(), ("shim",), ("sidecar",), ("shim", "sidecar")])
@scenario()
async def test_victims_that_end_apart_do_not_retake_the_room(sim, restarted):
    cluster = [b.node("n0", gpus=8), team("a", 4), team("b", 4)]
    await in_turn(sim, cluster, pods("a", 8, priority=9), pod("b-0", 4))
    victims = sim.evicted()
    assert len(victims) == 4
    for name in restarted:
        sim.kill(name)
        getattr(sim, f"start_{name}")()
    for victim in victims:
        sim.remove(victim)
        await in_turn(sim, pod(victim, 1, priority=9))
    await sim.settle(10)
    assert "b-0" in sim.placed() and not sim.evicted() and sim.placed().keys().isdisjoint(victims)


@scenario()
async def test_claimants_at_once_do_not_overdraw_a_team(sim):
    cluster = [b.node("n0", gpus=8), team("a", 2), team("b", 2), team("c", 2), team("d", 2)]
    await in_turn(sim, cluster, pods("a", 4, priority=5), pods("b", 4), [pod("c-0", 2), pod("d-0", 2)])
    assert teams_of(sim.evicted()) == ["a", "a", "b", "b"]


@scenario()
async def test_one_claimant_takes_from_each_team_what_it_owes(sim):
    cluster = [*b.nodes(6, gpus=8), team("a", 16), team("b", 16), team("c", 16)]
    await in_turn(sim, cluster, pods("a", 24), pods("b", 24), gang("c-g", 2, 8))
    assert teams_of(sim.evicted()) == ["a"] * 8 + ["b"] * 8


@scenario()
async def test_a_team_goes_below_its_quota_only_if_nothing_else_will_do(sim):
    cluster = [b.node("n0", gpus=8), team("a", 3), team("b", 2), team("c", 3)]
    await in_turn(sim, cluster, pods("b", 2, 2, priority=5), pod("a-big", 4), pod("c-0", 2))
    assert teams_of(sim.evicted()) == ["b"]
    await in_turn(sim, pod("c-1", 1))
    assert teams_of(sim.evicted()) == ["a", "b"]


@scenario()
async def test_extras_go_first_and_a_budget_is_avoided(sim):
    cluster = [b.node("n0", gpus=8), team("a"), team("b", 8), budget("a", 0)]
    kept = b.pod("a-kept", gpus=2, labels={b.TEAM: "a", "app": "a"})
    await in_turn(sim, cluster, gang("a-g", 3, 2, minimum=2), kept, pod("b-0", 2))
    assert sim.evicted() == ["a-g-2"]
    await in_turn(sim, pod("b-1", 2))
    assert sim.evicted() == ["a-g-0", "a-g-1", "a-g-2"]


@pytest.mark.parametrize(
    "claimant",
    [
        pytest.param(pod("b-0", 5), id="it-is-beyond-its-quota"),
        pytest.param(pod("b-0", 5, priority=9), id="its-priority-would-break-a-quota"),
        pytest.param(pod("b-0", 4, preemptionPolicy="Never"), id="it-may-not"),
        pytest.param(pod("b-0", 4, cpu=10_000), id="it-would-not-fit-anyway"),
        pytest.param(pod("c-0", 1), id="a-fair-share-is-no-quota"),
    ],
)
@scenario()
async def test_nothing_is_deleted(sim, claimant):
    cluster = [b.node("n0", gpus=8), team("a", 4), team("b", 4), team("c")]
    await in_turn(sim, cluster, pods("a", 8), claimant)
    assert not sim.evicted() and len(sim.placed()) == 8


@scenario({"preemption": {"enabled": False}})
async def test_nothing_is_reclaimed_with_preemption_off(sim):
    await in_turn(sim, [b.node("n0", gpus=8), team("a"), team("b", 8)], pod("a-0", 8), pod("b-0", 8))
    assert not sim.evicted()


@scenario()
async def test_priority_takes_from_its_own_team_and_then_borrowed_room(sim):
    cluster = [b.node("n0", gpus=8), team("a", 4), team("b")]
    await in_turn(sim, cluster, pod("b-low", 2, priority=1), pods("a", 3, 2), pod("b-0", 2, priority=9))
    assert sim.evicted() == ["b-low"]
    await in_turn(sim, pods("b-more", 2, 2, priority=9))
    assert teams_of(sim.evicted()) == ["a", "b"]


@scenario()
async def test_a_siblings_loan_does_not_cost_a_team_its_guarantee(sim):
    tree = [team("lab", 8), team("a", 4, parent="lab"), team("b", 4, parent="lab"), team("x", 0)]
    await in_turn(sim, [b.node("n0", gpus=8), *tree], pods("a", 6), pods("x", 2), pod("b-0", 4))
    assert teams_of(sim.evicted()) == ["a", "a", "x", "x"]


@scenario()
async def test_a_parents_quota_holds_against_outsiders_only(sim):
    tree = [team("lab", 6), team("a", 1, parent="lab"), team("b", 1, parent="lab"), team("x", 2)]
    await in_turn(sim, [b.node("n0", gpus=8), *tree], pods("a", 4), pods("x", 4), pod("b-0", 2))
    assert teams_of(sim.evicted()) == ["x", "x"]


@scenario()
async def test_work_with_no_team_gives_way_but_only_with_what_a_quota_names(sim):
    theirs = [b.pod("gpus", gpus=8, priority=9), b.pod("cpus", cpu=4)]
    cluster = [b.node("n0", gpus=8, cpu=8), team("a", 8, namespaces=["ml"])]
    await in_turn(sim, cluster, theirs, pod("a-wide", 1, cpu=6, namespace="ml"))
    assert not sim.evicted()
    await in_turn(sim, pod("a-0", 1, namespace="ml"))
    assert sim.evicted() == ["gpus"]


@scenario()
async def test_a_quota_of_cpus_shields_no_gpus(sim):
    cluster = [b.node("n0", gpus=8, cpu=8), team("a", 8), b.team("b", quota={"cpu": 8})]
    await in_turn(sim, cluster, pod("b-0", 8, cpu=8), pod("a-0", 8, cpu=8))
    sim.remove(*sim.evicted())
    await in_turn(sim, pod("b-1", 8, cpu=8), pod("b-2", 0, cpu=8))
    assert list(sim.placed()) == ["a-0"] and not sim.evicted()


@scenario()
async def test_a_young_borrower_is_spared_and_the_claimant_is_told_until_when(sim):
    cluster = [b.node("n0", gpus=8), team("a", minRuntime="10m"), team("b", 8)]
    await in_turn(sim, cluster, pod("a-0", 8), pod("b-0", 8))
    assert 590 < sim.estimate("b-0") < 640
    await sim.settle(590)
    assert not sim.evicted()
    await sim.settle(10)
    assert sim.evicted() == ["a-0"]


@scenario()
async def test_a_borrowers_reservation_holds_up_no_gang_within_its_quota(sim):
    cluster = [b.node("n0", gpus=8), team("a", 4), team("b", 4)]
    running = pod("a-0", 4, priority=9, annotations={b.EXPECTED_RUNTIME: "1h"})
    await in_turn(sim, cluster, running, pod("a-all", 8, priority=9))
    assert "reserved" in sim.why("a-all")
    await in_turn(sim, pod("b-0", 4, preemptionPolicy="Never"))
    assert "b-0" in sim.placed()


@scenario()
async def test_a_gang_reclaims_once_its_own_team_has_made_room_in_the_quota(sim):
    cluster = [b.node("n0", gpus=4), b.node("n1", gpus=1), team("a"), team("b", 4)]
    await in_turn(sim, cluster, pod("a-0", 4), pod("b-0", 1), pod("b-1", 4))
    assert not sim.evicted()
    sim.server.remove(kinds.POD, "default/b-0")
    await sim.settle()
    assert sim.evicted() == ["a-0"]


@scenario()
async def test_devices_of_a_class_are_reclaimed(sim):
    hardware = Claims(sim)
    hardware.install(["n0"])

    def claiming(name, devices):
        (shape,) = hardware.shapes([name], devices)
        return b.pod(name, labels={b.TEAM: name[0]}, **shape)

    await in_turn(sim, [b.team(name, quota={f"gpu{DEVICES}": 2}) for name in "ab"])
    await in_turn(sim, [claiming(f"a-{number}", 1) for number in range(4)])
    await in_turn(sim, claiming("b-large", 3))
    assert not sim.evicted()
    await in_turn(sim, claiming("b-0", 2))
    victims = sim.evicted()
    assert teams_of(victims) == ["a", "a"]
    sim.remove(*victims)
    await sim.settle(20)
    assert "b-0" in sim.placed() and not sim.evicted()


@scenario()
async def test_the_victims_are_in_the_one_rack_that_can_be_cleared(sim):
    nodes = [b.node(f"n{each}", gpus=8, labels={b.RACK: f"r{each // 2}"}) for each in range(4)]
    tenants = zip(("a-0", "a-1", "a-2", "b-0"), ("n0", "n1", "n2", "n3"), strict=True)
    running = [pod(name, 8, nodeSelector={b.HOST: node}) for name, node in tenants]
    claimant = b.gang("c", 2, gpus=8, labels={b.TEAM: "c"}, asks={b.REQUIRED_TOPOLOGY: b.RACK})
    await in_turn(
        sim, [*nodes, team("a", 8), team("b", 8), team("c", 16)], running[:2], running[2:], claimant
    )
    assert sim.evicted() == ["a-0", "a-1"]


@scenario()
async def test_a_pod_counts_for_its_team_while_its_node_is_missing(sim):
    await in_turn(sim, [*b.nodes(2, gpus=8), team("a", limit={b.GPU: 8})], pod("a-0", 8), pod("a-1", 8))
    sim.server.remove(kinds.NODE, sim.placed()["a-0"])
    await sim.settle()
    assert "a-1" not in sim.placed()
    sim.remove("a-0")
    await sim.settle()
    assert "a-1" in sim.placed()


@scenario()
async def test_reclaim_reads_few_of_the_jobs_that_run(sim, monkeypatch):
    def tenants(name, nodes):
        return [pod(f"{name}-{node}-{each}", 1, nodeName=f"n{node}") for node in nodes for each in range(8)]

    cluster = [*b.nodes(100, gpus=8), team("a", 400), team("b", 200), team("c", 200)]
    await in_turn(sim, [*cluster, *tenants("a", range(50)), *tenants("b", range(50, 100))])
    read, real = [], Candidates._read
    monkeypatch.setattr(Candidates, "_read", lambda *asked: read.append(asked) or real(*asked))
    await in_turn(sim, pod("c-0", 8))
    assert teams_of(sim.evicted()) == ["b"] * 8
    assert len(read) < 64


@pytest.mark.parametrize("seed", range(6))
def test_quotas_hold_under_crashes(seed):
    assert broken_quotas(seed) == []
