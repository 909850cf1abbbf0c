"""Every waiting gang is told a start, and a latest start."""

import math
import random
from unittest.mock import patch

import pytest

from kubeflux import metrics
from kubeflux.lab import builders as b
from kubeflux.shim.calibration import Calibration, Kind
from kubeflux.shim.estimate import Estimate
from kubeflux.sim.clock import now
from sidecar.api.annotations import ESTIMATED_START, LATEST_START
from sidecar.api.wire import Grounds, Start
from sidecar.forecast.profile import Profile
from tests.support.manifests import lasting, running
from tests.support.sim.scenarios import scenario

HOUR = 3600
FEW_SEARCHES = {"backfill": {"estimates": 3}}


def hourly(prefix, count, **shape):
    return [b.pod(f"{prefix}{i:02}", annotations=lasting("1h"), **shape) for i in range(count)]


def hours(sim, prefix, count):
    return [round(sim.estimate(f"{prefix}{i:02}") / HOUR, 1) for i in range(count)]


@pytest.mark.parametrize(("gpus", "at_once"), [(8, 1), (5, 1), (3, 2)])
@scenario(FEW_SEARCHES)
async def test_the_whole_queue_is_told_as_the_scheduler_shows_it(sim, gpus, at_once):
    sim.server.create(b.node("n0", gpus=8), running("old", "n0", "1h"), hourly("p", 20, gpus=gpus))
    await sim.settle()
    assert hours(sim, "p", 20) == [1 + i // at_once for i in range(20)]
    first, *_, last = sim.shim.read_model.waiting()
    told = sim.server.pod("p19").metadata.annotations
    assert (last.start, last.latest_start) == (told[ESTIMATED_START], told[LATEST_START])
    assert last.start < last.latest_start
    assert first.start == first.latest_start
    assert (last.basis, last.approximate, first.approximate) == ("stated", True, False)
    assert "going by stated run times" in sim.why("p19")


@scenario(FEW_SEARCHES)
async def test_a_gang_waits_only_behind_those_that_want_its_nodes(sim):
    sim.server.create(b.node("n0", gpus=8, rack="a"), b.node("n1", gpus=8, rack="b"), b.node("n2", cpu=500))
    sim.server.create(running("x", "n0", "1h"), running("y", "n1", "1h"))
    sim.server.create(
        running("z", "n2", "2h", gpus=0, cpu=500), hourly("a", 12, gpus=8, nodeSelector={b.RACK: "a"})
    )
    await sim.settle()
    sim.server.create(hourly("b", 2, gpus=8, nodeSelector={b.RACK: "b"}), hourly("c", 2, cpu=400))
    await sim.settle()
    sim.server.create(hourly("d", 1, gpus=8))
    await sim.settle()
    assert (hours(sim, "b", 2), hours(sim, "c", 2), hours(sim, "d", 1)) == ([1, 2], [2, 3], [3])


@scenario(FEW_SEARCHES)
async def test_far_starts_follow_priorities_and_departures(sim):
    sim.server.create(b.node("n0", gpus=8), running("old", "n0", "1h", priority=9))
    sim.server.create(hourly("a", 4, gpus=8, priority=5), hourly("c", 1, gpus=8))
    await sim.settle()
    sim.server.create(hourly("b", 3, gpus=8, priority=1))
    await sim.settle(5)
    assert (hours(sim, "b", 3), hours(sim, "c", 1)) == ([5, 6, 7], [8])
    sim.remove("b00", "b01", "b02")
    await sim.settle(5)
    assert hours(sim, "c", 1) == [5]


@scenario(FEW_SEARCHES)
async def test_gangs_that_need_more_than_amounts_go_on_as_their_searches_began(sim):
    sim.server.create([b.node(f"n{i}", gpus=8, rack=f"r{i // 3}") for i in range(6)])
    asks = lasting("1h") | {b.REQUIRED_TOPOLOGY: b.RACK}
    sim.server.create([each for i in range(10) for each in b.gang(f"g{i}", 2, gpus=8, asks=asks)])
    await sim.settle()
    assert [round(sim.estimate(f"g{i}-0") / HOUR) for i in range(2, 10)] == [1, 1, 2, 2, 3, 3, 4, 4]


@pytest.mark.parametrize(
    ("namespaces", "expected"), [([], [5, 6, 7, 8, 9, 10]), (["default"], [4, 4, 5, 5, 6, 6])]
)
@scenario(FEW_SEARCHES)
async def test_a_new_window_puts_off_the_far_gangs_that_it_is_closed_to(sim, namespaces, expected):
    sim.server.create(b.node("n0", gpus=8, rack="a"), b.node("n1", gpus=8, rack="b"), hourly("p", 14, gpus=8))
    await sim.settle()
    period = now() + 3.01 * HOUR, now() + 30 * HOUR
    sim.server.create(b.node_reservation("repairs", *period, {b.RACK: "a"}, namespaces=namespaces))
    await sim.settle(5)
    assert [round(sim.estimate(f"p{i:02}") / HOUR) for i in range(8, 14)] == expected


@scenario(FEW_SEARCHES)
async def test_far_starts_are_rewritten_within_a_budget_and_all_in_the_end(sim):
    sim.server.create(b.node("n0", gpus=8), running("old", "n0", "100h"), hourly("p", 12, gpus=8))
    await sim.settle()
    with patch.multiple("kubeflux.shim.reports", _REWRITES=1, _SAVED_UP=4):
        sim.remove("old")
        await sim.settle(10)
        assert [sim.estimate(f"p{i:02}") < 50 * HOUR for i in range(4, 12)] == [True] * 5 + [False] * 3
        await sim.settle(90)
    assert [round(sim.estimate(f"p{i:02}") / HOUR) for i in range(4, 12)] == [*range(4, 12)]


def test_a_profile_gives_the_first_gap_that_is_wide_and_long_enough():
    chance, profile, free = random.Random(0), Profile(0, {0: 2, 5: 6}), [2] * 5 + [8] * 995
    for _ in range(100):
        amount, length = chance.randint(1, 8), chance.randint(1, 9)
        start = next(at for at in range(990) if min(free[at : at + length]) >= amount)
        assert profile.earliest(amount, length, 0) == start
        profile.take(amount, start, start + length)
        free[start : start + length] = [each - amount for each in free[start : start + length]]
    assert profile.earliest(9, 1, 0) == math.inf


def test_nine_in_ten_start_by_their_latest_start_however_biased_the_guesses():
    chance, calibration, kept = random.Random(0), Calibration(), []
    for at in range(0, 600 * 10**6, 10**6):
        start, latest = calibration.times(at + HOUR, Kind(True, False), at)
        actual = at + 3 * HOUR * chance.lognormvariate(0, 1)
        calibration.promise(at + HOUR, Kind(True, False), at).end(actual, started=True)
        kept.append(actual <= latest)
    assert 0.89 < sum(kept[100:]) / 500 < 0.95
    assert start - at == pytest.approx(3 * HOUR, rel=0.25)


def test_gangs_that_still_wait_count_as_misses_and_leave_a_stated_estimate_alone():
    calibration, at = Calibration(), 10 * HOUR
    assert calibration.times(HOUR, Kind(False, True), 0) == (HOUR, HOUR)
    for _ in range(10):
        calibration.promise(HOUR, Kind(False, True), 0)
    assert calibration.times(at + HOUR, Kind(False, True), at) == pytest.approx((at + HOUR, 2 * at))


def test_a_far_start_is_retold_only_when_it_has_moved_much_and_the_first_is_what_is_scored():
    counters = metrics.FORECASTS, metrics.FORECASTS_KEPT, metrics.FORECASTS_CLOSE
    before = [each.labels("learned")._value.get() for each in counters]
    estimate, told = Estimate(Calibration()), []
    for start in 10, 11, 30:
        estimate.revise(Start(start * HOUR, Grounds("learned", 5)), False, True, 0)
        told.append(round(estimate.start / HOUR))
    estimate.end(30 * HOUR, started=True)
    assert told == [10, 10, 30]
    assert [each.labels("learned")._value.get() for each in counters] == [
        before[0] + 1,
        before[1] + 1,
        before[2],
    ]
