"""What waiting gangs and finished pods cost, counted in work."""

import asyncio

import pytest

from kubeflux.lab import builders as b
from kuberuntime import kinds
from sidecar.facets import inter_pod
from tests.support.manifests import owned, running, using
from tests.support.sim.scenarios import scenario

NO_PLANS = {"backfill": {"enabled": False}}


def tries(sim, seconds_each=0.0):
    """The name of each gang that the sidecar tries from now on."""
    allocator, names = sim.allocator.engine.allocator, []
    allocate = allocator.allocate

    def counted(attempt, *more):
        names.append(attempt.gang.name)
        asyncio.get_running_loop()._jumping.now += seconds_each
        return allocate(attempt, *more)

    allocator.allocate = counted
    return names


def apart_from(selector, key=b.HOST):
    term = {"topologyKey": key, "labelSelector": selector}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def job_in(*names):
    return {"matchExpressions": [{"key": "job", "operator": "In", "values": list(names)}]}


@pytest.mark.parametrize("rules", [{}, {"affinity": apart_from(job_in("other"))}], ids=["plain", "rules"])
@scenario()
async def test_an_end_wakes_only_the_gangs_that_its_node_could_hold(sim, rules):
    sim.server.create(b.node("n0", gpus=8), [running(f"r{i}", "n0", "1h", gpus=1) for i in range(8)])
    await sim.settle()
    for i in range(40):
        sim.server.create(b.pod(f"w{i:02}", gpus=4, cpu=f"{i + 1}m", **rules))
    await sim.settle()
    sim.server.create(b.pod("small", gpus=2))
    await sim.settle()
    tried = tries(sim)
    sim.remove("r0")
    await sim.settle()
    sim.server.create(b.node("tiny", gpus=1))
    await sim.settle()
    assert set(tried) == {f"w{i:02}" for i in range(sim.config.backfill.estimates)}
    sim.remove("r1", "r2", "r3", "r4", "r5")
    await sim.settle()
    assert "w39" in tried
    assert sim.placed("w") == {"w00": "n0"}
    sim.server.create(b.node("vast", gpus=200))
    await sim.settle()
    assert len(sim.placed("w")) == 40


@scenario(NO_PLANS)
async def test_an_end_on_a_full_node_wakes_a_gang_that_it_repelled_from_the_rack(sim):
    sim.server.create(b.node("n0", gpus=0, rack="r"), b.node("n1", gpus=8, rack="r"))
    sim.server.create(running("noisy", "n0", "1h", gpus=0, labels={"job": "b"}))
    await sim.settle()
    sim.server.create(b.pod("shy", gpus=8, affinity=apart_from(job_in("a", "b"), b.RACK)))
    await sim.settle()
    assert not sim.placed("shy")
    sim.remove("noisy")
    await sim.settle()
    assert sim.placed("shy") == {"shy": "n1"}


@scenario(NO_PLANS)
async def test_an_end_wakes_a_gang_that_can_preempt_the_rest_of_the_node(sim):
    sim.server.create(b.node("n0", gpus=8), running("low", "n0", "1h", gpus=7))
    sim.server.create(running("peer", "n0", "1h", gpus=1, priority=10))
    await sim.settle()
    sim.server.create(b.pod("high", gpus=8, priority=10))
    await sim.settle()
    assert not sim.evicted()
    sim.remove("peer")
    await sim.settle()
    assert sim.evicted() == ["low"]


@scenario()
async def test_a_new_gang_goes_between_slow_retries_and_keeps_off_reserved_room(sim):
    sim.server.create(b.nodes(2, gpus=8), running("a", "n0", "1h"), running("b", "n1", "1h"))
    await sim.settle()
    sim.server.create(*[b.gang(f"g{i:02}", 2, gpus=8, cpu=f"{i + 1}m") for i in range(60)])
    await sim.settle()
    tried = tries(sim, seconds_each=0.03)
    sim.remove("a")
    await asyncio.sleep(0.1)
    sim.server.create(b.pod("fits"), b.pod("rival", gpus=8))
    await sim.settle(4)
    assert tried.index("fits") < tried.index("g20")
    assert set(sim.placed()) == {"b", "fits"}


@scenario()
async def test_jobs_with_anti_affinity_cost_other_pods_nothing_and_leave_no_counter(sim, monkeypatch):
    sim.server.create(b.nodes(2))
    for name in "abc":
        sim.server.create(b.gang(name, 2, labels={"job": name}, affinity=apart_from(job_in(name))))
    await sim.settle()
    assert len(set(sim.placed().items())) == 6
    assert sim.placed()["a-0"] != sim.placed()["a-1"]
    tested = []
    monkeypatch.setattr(inter_pod, "matches_labels", lambda *asked: tested.append(asked))
    sim.server.create(b.pod("plain", labels={"job": "d"}))
    await sim.settle()
    assert not tested
    sim.remove(*sim.placed())
    await sim.settle(90)
    sim.server.create(b.pod("later"))
    await sim.settle()
    (rules,) = (each for each in sim.allocator.engine.facets.all if isinstance(each, inter_pod.InterPodRules))
    assert not (rules._counters or rules._selectors or rules._selectors._pods)


@scenario()
async def test_a_long_job_is_read_without_most_of_its_finished_pods(sim):
    sim.server.create(b.nodes(1), b.job("sweep", 3, 1000))
    uid = sim.server.get(kinds.JOB, "default/sweep").uid

    def member(name):
        pod, owner = b.pod(name), {"apiVersion": "batch/v1", "kind": "Job", "name": "sweep", "uid": uid}
        pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        return pod

    sim.server.create([member(f"done{i}") for i in range(20)])
    await sim.settle()
    for i in range(20):
        sim.server.set_phase(f"done{i}", "Succeeded")
    await sim.settle()
    assert [len(info.pods) for info in sim.shim.gangs] == [3]
    sim.kill("shim")
    sim.start_shim()
    await sim.settle()
    (info,) = sim.shim.gangs
    assert len(info.pods) == 3
    sim.remove(*[pod.metadata.name for pod in info.pods.values()])
    sim.server.create(member("next"))
    await sim.settle()
    assert sim.placed("next") == {"next": "n0"}
    assert len(info.pods) == 4
    sim.remove(*sim.placed())
    await sim.settle(120)
    assert not list(sim.shim.gangs)


@scenario(NO_PLANS)
async def test_a_claim_wakes_only_the_gang_that_awaits_it(sim):
    sim.server.create(b.nodes(1), b.device_class(), b.resource_slice("n0"))
    sim.server.create(b.pod(f"p{i}", **using(f"c{i}")) for i in range(5))
    sim.server.create(b.pod("vast", cpu=999))
    await sim.settle()
    tried = tries(sim)
    sim.server.create(b.resource_claim("c3"))
    await sim.settle()
    assert (tried, sim.placed()) == (["p3"], {"p3": "n0"})


@scenario(NO_PLANS)
async def test_a_new_gang_leaves_freed_gpus_to_a_higher_priority_whose_retry_is_due(sim):
    sim.server.create(b.nodes(2, gpus=8), running("a", "n0", priority=9), running("b", "n1", priority=9))
    await sim.settle()
    polite = {"gpus": 8, "priority": 5, "preemptionPolicy": "Never"}
    sim.server.create(*[b.gang(f"g{i:02}", 2, cpu=f"{i + 1}m", **polite) for i in range(60)])
    await sim.settle()
    sim.server.create(b.pod("due", **polite))
    await sim.settle()
    tried = tries(sim, seconds_each=0.03)
    sim.remove("a")
    await asyncio.sleep(0.1)
    sim.server.create(b.pod("fits"), b.pod("rival", gpus=8))
    await sim.settle(4)
    assert tried.index("fits") < tried.index("g20")
    assert set(sim.placed()) == {"b", "fits", "due"}


@scenario()
async def test_a_job_with_anti_affinity_that_had_to_wait_leaves_no_counter(sim):
    sim.server.create(b.gang("a", 2, labels={"job": "a"}, affinity=apart_from(job_in("a"))), b.nodes(1))
    await sim.settle(90)
    sim.server.create(b.pod("meanwhile"))
    await sim.settle()
    sim.server.create(b.node("second"))
    await sim.settle()
    sim.remove("a-0", "a-1")
    await sim.settle(90)
    sim.server.create(b.pod("later"))
    await sim.settle()
    (rules,) = (each for each in sim.allocator.engine.facets.all if isinstance(each, inter_pod.InterPodRules))
    assert not rules._counters


@scenario()
async def test_shelved_pods_count_towards_a_minimum_that_was_raised(sim):
    sim.server.create(b.nodes(1), b.job("sweep", 2, 1000))
    uid = sim.server.get(kinds.JOB, "default/sweep").uid
    sim.server.create(owned(b.pod(f"done{i}"), "batch/v1", "Job", "sweep", uid) for i in range(10))
    await sim.settle()
    for i in range(10):
        sim.server.set_phase(f"done{i}", "Succeeded")
    await sim.settle()
    sim.server.patch(kinds.JOB, "default/sweep", {"spec": {"parallelism": 8}})
    sim.server.create(owned(b.pod("next"), "batch/v1", "Job", "sweep", uid))
    await sim.settle()
    assert sim.placed("next")


@scenario()
async def test_a_flood_of_new_gangs_that_want_devices_holds_up_no_other_work(sim):
    sim.server.create(b.node("n0", gpus=8), running("old", "n0", "1h"))
    await sim.settle()
    tried = tries(sim, seconds_each=0.03)
    sim.server.create([b.pod(f"g{i:02}", gpus=8) for i in range(60)], b.pod("small"))
    await sim.settle(6)
    assert tried.index("small") < tried.index("g20")
    assert sim.placed("small") and not sim.placed("g")
