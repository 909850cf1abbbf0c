"""Whose turn it is, between teams."""

from collections import Counter

import pytest

from kubeflux.answers.dry_run import DryRun
from kubeflux.config import Config
from kubeflux.lab import builders as b
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from tests.support.manifests import lasting, running
from tests.support.sim.scenarios import scenario

NO_PREEMPTION = {"preemption": {"enabled": False}}


def pods(team, count, gpus=1, first=0, **fields):
    numbers = range(first, first + count)
    return [b.pod(f"{team}-{each:02}", gpus=gpus, labels={b.TEAM: team}, **fields) for each in numbers]


def by_team(sim):
    return Counter(name.partition("-")[0] for name in sim.placed())


def queue(sim):
    return [row.gang.rpartition("/")[2] for row in sim.shim.read_model.waiting()]


async def in_turn(sim, *steps):
    for manifests in steps:
        sim.server.create(manifests)
        await sim.settle()


@pytest.mark.parametrize("blocked_first", [False, True])
@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        pytest.param({"a": {}, "b": {"weight": 3}}, {"a": 24, "b": 72}, id="by-weight"),
        pytest.param({"a": {"quota": {b.GPU: 32}}, "b": {}}, {"a": 64, "b": 32}, id="of-what-quotas-leave"),
        pytest.param({"a": {"weight": 0}, "b": {}}, {"a": 16, "b": 80}, id="weightless-last"),
        pytest.param(
            {"p": {}, "a": {"parent": "p"}, "b": {"parent": "p"}, "c": {}},
            {"p": 16, "a": 16, "b": 16, "c": 48},
            id="down-the-tree",
        ),
    ],
)
@scenario(NO_PREEMPTION)
async def test_floods_divide_the_cluster(sim, specs, expected, blocked_first):
    teams = [b.team(name, **spec) for name, spec in specs.items()]
    floods = [pod for name in specs for pod in pods(name, 40, gpus=2, priority=9 * (name == "a"))]
    await in_turn(sim, [*teams, b.node("n0", gpus=96, cpu=1000, memory="4Ti")])
    await in_turn(sim, [running("full", "n0", "1h", gpus=96, namespace="other")] * blocked_first, floods)
    if blocked_first:
        sim.server.remove(kinds.POD, "other/full")
        await sim.settle(10)
    assert {team: 2 * count for team, count in by_team(sim).items()} == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(("half_life", "first"), [("7d", "b-00"), ("0s", "a-01")])
def test_past_use_counts_unless_it_is_forgiven(half_life, first):
    @scenario({"sidecar": {"usageHalfLife": half_life}})
    async def run(sim):
        await in_turn(sim, [b.team("a"), b.team("b"), b.node("n0", gpus=8)], pods("a", 1, gpus=8))
        await sim.settle(3600)
        sim.remove("a-00")
        await sim.settle()
        sim.kill("shim")
        await in_turn(sim, pods("a", 1, gpus=8, first=1), pods("b", 1, gpus=8))
        sim.start_shim()
        await sim.settle()
        assert list(sim.placed()) == [first]

    run()


@scenario(NO_PREEMPTION)
async def test_positions_and_estimates_follow_the_turns(sim):
    hour = {"gpus": 8, "annotations": lasting("1h")}
    await in_turn(
        sim, [b.team("a"), b.team("b"), b.node("n0", gpus=8), running("full", "n0", "1h", namespace="x")]
    )
    await in_turn(
        sim, b.pod("none", namespace="x", priority=9, **hour), pods("a", 30, **hour), pods("b", 12, **hour)
    )
    await sim.settle(30)
    order = queue(sim)
    assert Counter(name[0] for name in order[:24]) == {"a": 12, "b": 12} and order[-1] == "none"
    hours = [round(sim.estimate(name) / 3600) for name in order[:-1]]
    assert hours == pytest.approx(list(range(1, 43)), abs=1)


@scenario(NO_PREEMPTION)
async def test_a_head_that_cannot_start_hides_nobody(sim):
    await in_turn(sim, [b.team("a"), b.team("b"), b.node("n0", gpus=8), running("full", "n0", namespace="x")])
    await in_turn(sim, pods("a", 1, gpus=800, first=99, priority=9), pods("b", 8), pods("a", 8))
    sim.server.remove(kinds.POD, "x/full")
    await sim.settle(10)
    assert by_team(sim) == {"a": 4, "b": 4}


@scenario(NO_PREEMPTION)
async def test_a_light_teams_large_gang_outlasts_a_stream_of_high_priorities(sim):
    stream = pods("a", 24, priority=9, annotations=lasting("1h"))
    await in_turn(sim, [b.team("a"), b.team("b"), b.node("n0", gpus=8)], stream, pods("b", 1, gpus=8))
    for name in sim.placed():
        await sim.settle(300)
        sim.remove(name)
    await sim.settle(10)
    assert list(sim.placed()) == ["b-00"]


async def test_a_dry_run_takes_the_same_turns():
    objects = [b.team("a"), b.team("b"), b.node("n0", gpus=4), *pods("a", 4), *pods("b", 4)]
    rows = await DryRun(StaticCache(map(b.typed, objects)), Config(), 100).waiting()
    assert sorted(name for row in rows for name in row.placement) == ["a-00", "a-01", "b-00", "b-01"]


@pytest.mark.parametrize(("quota", "first"), [({"cpu": 100}, "b-00"), ({"pods": 5, b.GPU: 8}, "a-00")])
def test_the_order_judges_a_quota_as_reclaim_does(quota, first):
    @scenario(NO_PREEMPTION)
    async def run(sim):
        teams = [b.team("a", quota=quota, weight=0), b.team("b"), b.team("c", quota={b.GPU: 1})]
        await in_turn(sim, [*teams, b.node("n0", gpus=8)], pods("a", 1, gpus=8, cpu=1) + pods("b", 1, gpus=8))
        assert list(sim.placed()) == [first]

    run()


@scenario({"sidecar": {"usageHalfLife": "14h"}})
async def test_a_long_past_costs_a_team_no_more_than_a_fourteenth_of_a_half_life(sim):
    await in_turn(sim, [b.team("a"), b.team("b"), b.node("n0", gpus=8)], pods("a", 1, gpus=8))
    await sim.settle(5 * 3600)
    await in_turn(sim, pods("a", 1, gpus=8, first=1), pods("b", 4, gpus=8))
    turns = []
    for _ in range(3):
        sim.remove(*sim.placed())
        await sim.settle(2400)
        turns += sim.placed()
    assert turns == ["b-00", "b-01", "a-01"]


@scenario(NO_PREEMPTION)
async def test_a_team_that_has_had_nothing_goes_first_however_light_it_is_and_large_its_gang(sim):
    await in_turn(sim, [b.team("a", weight=100), b.team("b"), b.node("n0", gpus=8)], pods("a", 9))
    await in_turn(sim, pods("b", 1, gpus=8))
    assert queue(sim) == ["b-00", "a-08"]
