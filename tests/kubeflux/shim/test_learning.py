"""Run times that are learned: what counts as a run, and what a guess may and may not do."""

import pytest

from kubeflux.lab import builders as b
from kubeflux.sim.controllers import JobController, Kubelet
from kuberuntime import kinds
from tests.support.manifests import lasting, running
from tests.support.sim.scenarios import scenario

RECLAIMING = {"backfill": {"reclaimAfter": "5m"}}


def learned(sim, key="everyone"):
    return sim.allocator.engine.history.stored(0).runs.get(key, [])


async def teach(sim, name, seconds, runs=2, stated=None):
    """Another scheduler's pods run and succeed."""
    names = [f"{name}-{number}" for number in range(runs)]
    sim.server.create(running(each, "n0", stated, gpus=0) for each in names)
    await sim.settle(seconds)
    for each in names:
        sim.server.set_phase(each, "Succeeded")
    await sim.settle()


@scenario()
async def test_a_gang_counts_once_and_only_if_it_succeeds(sim):
    sim.server.create(b.nodes(2), *(b.gang(name, 3) for name in ("whole", "cut", "failed", "stopped")))
    await sim.settle(100)
    sim.server.set_phase("cut-0", "Succeeded")
    await sim.settle(500)
    for rank in range(3):
        sim.server.set_phase(f"whole-{rank}", "Succeeded")
        sim.server.set_phase(f"failed-{rank}", "Failed")
        sim.server.delete(kinds.POD, f"default/stopped-{rank}")
        sim.server.set_phase(f"stopped-{rank}", "Succeeded")
    sim.remove("cut-1", "cut-2")
    await sim.settle()
    assert learned(sim) == [600]
    sim.kill("sidecar")
    sim.start_sidecar()
    await sim.settle(10)
    assert learned(sim) == []


@scenario()
async def test_the_waves_of_one_job_count_once_for_others(sim):
    JobController(sim.server)
    Kubelet(sim.server, lambda _: 60)
    sim.server.create(b.node("n0"), b.job("sweep", 1, 5))
    await sim.settle(400)
    assert learned(sim) == [60]


@pytest.mark.parametrize(("learns", "policy"), [(True, "Never"), (True, "Always"), (False, "Never")])
def test_a_start_is_told_from_history_unless_that_is_off_or_a_service_is_in_the_way(learns, policy):
    @scenario({"sidecar": {"learnRuntimes": learns}})
    async def run(sim):
        sim.server.create(b.node("n0", gpus=8))
        await teach(sim, "train", 3600)
        sim.server.create(running("train-x7k2p", "n0", restartPolicy=policy), b.pod("next", gpus=8))
        await sim.settle()
        assert sim.estimate("next") == (pytest.approx(3600, abs=6) if learns and policy == "Never" else None)

    run()


@scenario(RECLAIMING)
async def test_room_is_lent_on_a_careful_guess_and_nobody_is_deleted_for_outliving_one(sim):
    sim.server.create(b.nodes(2, gpus=8))
    await teach(sim, "quick", 600)
    await teach(sim, "uneven", 600, runs=3)
    await teach(sim, "uneven-9", 7200, runs=1)
    sim.server.create(running("old", "n0", "1h"), b.gang("big", 2, gpus=8))
    await sim.settle()
    sim.server.create(b.pod("uneven-20", gpus=4), b.pod("quick-20", gpus=4))
    await sim.settle()
    assert sim.placed("quick-20") and not sim.placed("uneven-20")
    assert "might not end by then, going by 4 earlier runs" in sim.why("uneven-20")
    await sim.settle(3600)
    sim.remove("old")
    engine, replans = sim.allocator.engine, []
    clear = engine.backfill.clear
    engine.backfill.clear = lambda: (replans.append(None), clear())
    await sim.settle(86400)
    assert sim.evicted() == [] and sim.estimate("big-0") > 0
    assert len(replans) < 40


@scenario()
async def test_history_tightens_a_forecast_but_not_what_is_lent(sim):
    sim.server.create(b.nodes(2, gpus=8))
    await teach(sim, "train", 600, stated="2h")
    sim.server.create(running("train-5", "n0", "2h"), b.gang("big", 2, gpus=8, asks=lasting("1h")))
    await sim.settle()
    sim.server.create(b.pod("train-6", gpus=8, annotations=lasting("2h")))
    await sim.settle()
    assert sim.estimate("big-0") == pytest.approx(600, abs=6)
    assert sim.estimate("train-6") == pytest.approx(4200, abs=6)
    assert not sim.placed("train-6")


@scenario()
async def test_a_reservation_leaves_idle_nodes_to_others_if_enough_come_free_at_once(sim):
    sim.server.create(b.nodes(4, gpus=8), [running(f"old-{n}", f"n{n}", "1h") for n in (1, 2, 3)])
    sim.server.create(b.gang("big", 3, gpus=8))
    await sim.settle()
    sim.server.create(b.pod("open", gpus=8))
    await sim.settle()
    assert sim.placed("open") == {"open": "n0"}


@pytest.mark.parametrize(("most", "second"), [("12h", "quick-20"), ("0s", "slow-21")])
def test_a_gang_that_is_guessed_to_be_long_lets_a_short_one_by_until_it_has_a_reservation(most, second):
    @scenario({"backfill": {"deferUpTo": most}})
    async def run(sim):
        sim.server.create(b.node("n0", gpus=8), running("old", "n0", "1d"))
        await teach(sim, "quick", 60)
        await teach(sim, "slow", 3600)
        for name, gpus in ("slow-20", 8), ("slow-21", 8), ("quick-20", 7):
            sim.server.create(b.pod(name, gpus=gpus))
            await sim.settle()
        for ended, follower in ("old", "slow-20"), ("slow-20", second):
            sim.remove(ended)
            await sim.settle()
            assert follower in sim.placed()

    run()


@pytest.mark.parametrize(
    ("name", "gpus", "stated", "passes"),
    [("quick-20", 8, None, False), ("other", 7, "5h", False), ("other", 7, "5m", True)],
)
def test_a_deferred_gang_is_passed_only_by_a_shorter_one_of_another_size(name, gpus, stated, passes):
    @scenario()
    async def run(sim):
        sim.server.create(b.node("n0", gpus=8), running("old", "n0", "1d"))
        await teach(sim, "quick", 60)
        await teach(sim, "slow", 3600)
        last = b.pod(name, gpus=gpus, annotations=lasting(stated) if stated else {})
        for pod in b.pod("slow-20", gpus=8), b.pod("slow-21", gpus=8), last:
            sim.server.create(pod)
            await sim.settle()
        for ended in "old", "slow-20":
            sim.remove(ended)
            await sim.settle()
        assert (name in sim.placed(), "slow-21" in sim.placed()) == (passes, not passes)

    run()


@pytest.mark.parametrize(("learns", "policy"), [(True, "Never"), (True, "Always"), (False, "Never")])
def test_before_any_job_has_finished_the_ages_of_running_jobs_give_a_guess(learns, policy):
    @scenario({"sidecar": {"learnRuntimes": learns}})
    async def run(sim):
        sim.server.create(b.node("n0", gpus=8), running("old", "n0", restartPolicy=policy))
        sim.server.create(b.pod("first", gpus=8))
        await sim.settle()
        assert sim.estimate("first") is None
        await sim.settle(7200)
        sim.server.create(b.pod("second", gpus=8))
        await sim.settle(5)
        if learns and policy == "Never":
            assert sim.estimate("first") == pytest.approx(7200, abs=60)
            assert sim.estimate("second") == pytest.approx(3 * 7200, abs=120)
            assert "a guess, since run times are unknown" in sim.why("second")
        else:
            assert sim.estimate("first") is sim.estimate("second") is None

    run()


async def lend(sim):
    """`big` is reserved in an hour. Its borrower states ten minutes, and never ends."""
    JobController(sim.server)
    sim.server.create(b.nodes(2, gpus=8), running("old", "n0", "1h"), b.gang("big", 2, gpus=8))
    await sim.settle()
    sim.server.create(b.job("borrower", 2, asks=lasting("10m"), gpus=4, spec={"backoffLimit": 0}))
    await sim.settle()
    assert len(sim.placed("borrower")) == 2


@scenario(RECLAIMING)
async def test_an_overdue_borrower_gives_way_only_once_it_blocks(sim):
    await lend(sim)
    await sim.settle(4000)
    sim.kill("sidecar")
    sim.start_sidecar()
    await sim.settle(30)
    assert sim.evicted() == []  # `old` is overdue too, but has borrowed nothing
    sim.remove("old")
    await sim.settle()
    assert sim.evicted() == sorted(sim.placed("borrower")) != []
    assert any("borrowed beyond a stated run time" in note for _, _, note in sim.server.events)
    sim.remove(*sim.evicted())
    await sim.settle()
    assert len(sim.placed("big")) == 2
    assert sum(pod.metadata.name.startswith("borrower") for pod in sim.server.pods()) == 2


@pytest.mark.parametrize(("config", "victims"), [(RECLAIMING, 2), (None, 0)])
def test_a_borrower_has_its_stated_time_and_the_grace_that_is_set(config, victims):
    @scenario(config)
    async def run(sim):
        await lend(sim)
        sim.remove("old")
        await sim.settle(895)
        assert sim.evicted() == []
        await sim.settle(6)
        assert len(sim.evicted()) == victims

    run()
