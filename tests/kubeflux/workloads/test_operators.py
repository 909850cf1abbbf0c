"""Each kind under its simulated operator, and late members crossed with everything else."""

from itertools import cycle

import pytest

from kubeflux.lab import builders as b
from kuberuntime import kinds
from sidecar.api.annotations import KEEP_ROOM_FOR, REQUEUE_AFTER
from tests.support.sim.hardware import Claims, uses
from tests.support.sim.operators import Operators, run_random_jobs
from tests.support.sim.operators_jobs import LATE, SIZE, WAYS, job, racks
from tests.support.sim.scenarios import scenario

each_way = pytest.mark.parametrize("way", WAYS)
each_late_way = pytest.mark.parametrize("way", LATE)


async def begin(sim, way="jobset-ready", asks=None, start_up=60, nodes=None, **shape):
    """Unless it starts up at once, its first members are bound, and the rest are a minute away."""
    sim.server.create(racks(1) if nodes is None else nodes)
    run = Operators(sim.server).submit(job(way, "a", asks, **shape), SIZE, start_up=start_up)
    await sim.settle(10)
    return run


@scenario({"gangs": {"keepRoomFor": "1m"}})
async def test_random_jobs_finish_and_none_holds_part_of_its_room_for_long(sim):
    runs = await run_random_jobs(sim, 40, seed=17)
    assert [run.name for run in runs if not run.finished or run.longest_partial > 60] == []


@each_way
@scenario()
async def test_nothing_is_bound_until_the_whole_fits(sim, way):
    *few, last = racks(1)
    run = await begin(sim, way, start_up=1, nodes=few)
    await sim.settle(60)
    assert run.bound() == []
    sim.server.create(last)
    await sim.settle(30)
    assert run.ready() == SIZE


@pytest.mark.parametrize(("way", "restarts"), list(zip(LATE, cycle([None, "shim", "sidecar"]))))
@scenario()
async def test_a_rival_cannot_take_kept_room(sim, way, restarts):
    run = await begin(sim, way)
    assert 0 < len(run.bound()) < SIZE
    if restarts:
        sim.kill(restarts)
    sim.server.create(b.pod("rival", gpus=8))
    if restarts:
        getattr(sim, f"start_{restarts}")()
    await sim.settle(70)
    assert (len(run.bound()), sim.placed("rival")) == (SIZE, {})


@each_late_way
@scenario()
async def test_room_is_kept_for_the_stated_time_which_a_restart_does_not_lengthen(sim, way):
    await begin(sim, way, {KEEP_ROOM_FOR: "2m"}, start_up=3600)
    sim.server.create(b.pod("rival", gpus=8))
    await sim.settle(50)
    sim.kill("shim")
    sim.start_shim()
    await sim.settle(50)
    assert sim.placed("rival") == {}
    await sim.settle(20)
    assert sim.placed("rival")


@scenario()
async def test_the_room_of_a_job_that_is_deleted_is_free_at_once(sim):
    sim.server.create(racks(1))
    operators = Operators(sim.server)
    run = operators.submit(job("spark", "a"), SIZE, start_up=60)
    await sim.settle(10)
    sim.server.create(b.gang("rival", SIZE, gpus=8))
    operators.finish(run)
    await sim.settle()
    assert len(sim.placed("rival")) == SIZE


@scenario()
async def test_when_a_kept_node_goes_the_next_free_one_is_kept(sim):
    run = await begin(sim)
    sim.server.create(b.pod("rival", gpus=8))
    kept = {each["metadata"]["name"] for each in racks(1)} - set(sim.placed().values())
    sim.server.remove(kinds.NODE, min(kept))
    await sim.settle()
    sim.server.create(b.node("spare", gpus=8))
    await sim.settle(70)
    assert (len(run.bound()), sim.placed("rival")) == (SIZE, {})


@scenario()
async def test_it_preempts_for_its_late_members_too(sim):
    sim.server.create(racks(1), (b.pod(f"low{each}", gpus=8) for each in range(SIZE)))
    await sim.settle()
    run = await begin(sim, nodes=[], priority=10)
    assert (sim.placed("low"), len(run.bound())) == ({}, 1)
    sim.server.create(b.pod("rival", gpus=8))
    await sim.settle(70)
    assert len(run.bound()) == SIZE


@scenario()
async def test_kept_room_does_not_stop_a_higher_priority(sim):
    run = await begin(sim, start_up=3600)
    sim.server.create(b.gang("urgent", 2, gpus=8, priority=10))
    await sim.settle(30)
    assert (len(sim.placed("urgent")), run.bound()) == (2, [])


@scenario()
async def test_a_rival_is_promised_the_end_of_the_whole_job(sim):
    await begin(sim, asks={b.EXPECTED_RUNTIME: "1h"})
    sim.server.create(b.pod("rival", gpus=8))
    await sim.settle()
    assert sim.estimate("rival") == pytest.approx(3600, abs=120)


@scenario()
async def test_a_waiting_job_is_promised_the_time_when_the_whole_fits(sim):
    sim.server.create(racks(1), b.pod("old", gpus=8, annotations={b.EXPECTED_RUNTIME: "1h"}))
    await sim.settle()
    run = await begin(sim, nodes=[])
    assert sim.estimate(run.pods()[0].metadata.name) == pytest.approx(3600, abs=30)


@scenario()
async def test_devices_are_kept_for_claims_that_are_yet_to_be_made(sim):
    Claims(sim).install([f"n{each}" for each in range(SIZE)])
    sim.server.create(b.resource_claim_template("node", b.device_request(count=Claims.gpus)))
    shape = {"gpus": 0} | uses("node", "resourceClaimTemplateName")
    run = await begin(sim, nodes=[], **shape)
    sim.server.create(b.pod("rival", **shape))
    await sim.settle(70)
    assert (len(run.bound()), sim.placed("rival")) == (SIZE, {})


@scenario()
async def test_a_late_pod_is_placed_as_it_is_and_not_as_its_template_was(sim):
    run = await begin(sim, "lws-ready")
    run.mutate = lambda pod: pod["spec"].update(nodeSelector={b.RACK: "other"})
    sim.server.create(b.nodes(SIZE - 1, gpus=8, rack="other"), b.gang("rival", SIZE, gpus=8))
    await sim.settle(70)
    assert sorted(sim.placed("a-0-").values()) == ["n0", "n1", "n2"]
    sim.server.create(b.node("spare", gpus=8))
    await sim.settle()
    assert len(sim.placed("rival")) == SIZE


@each_way
@scenario()
async def test_explain_finds_it_by_its_kind_and_name(sim, way):
    run = await begin(sim, way, nodes=racks(1)[:1])
    said = await sim.shim.read_model.explain("default", f"{run.manifest['kind'].lower()}/a")
    assert "default/a" in said.gang


@each_way
@scenario()
async def test_a_job_that_loses_a_node_is_requeued_and_runs_again(sim, way):
    run = await begin(sim, way, {REQUEUE_AFTER: "1m"}, start_up=1)
    await sim.settle(20)
    lost = max(run.bound(), key=lambda pod: int(pod.uid.rpartition("@")[2]))
    node = sim.server.get(kinds.NODE, lost.spec.node_name)
    sim.server.remove(kinds.NODE, node.metadata.name)
    sim.remove(lost.metadata.name)
    await sim.settle(50)
    assert len(run.bound()) == SIZE - 1
    await sim.settle(30)
    assert run.bound() == []
    sim.server.add(kinds.NODE, node)
    await sim.settle(30)
    assert run.ready() == SIZE


@scenario()
async def test_a_job_whose_late_members_find_their_room_taken_is_requeued(sim):
    run = await begin(sim, asks={KEEP_ROOM_FOR: "30s", REQUEUE_AFTER: "1m"})
    sim.server.create(b.pod("rival", gpus=8))
    await sim.settle(100)
    assert len(run.bound()) == 1
    await sim.settle(30)
    assert run.bound() == []


def join_group(value):
    """Labels every pod, or pod template, in a manifest."""
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        join_group(each)
    if isinstance(value, dict) and "containers" in value.get("spec", ()):
        value.setdefault("metadata", {}).setdefault("labels", {})[b.GROUP_LABEL] = "g"


@pytest.mark.parametrize(
    ("way", "min_member", "counted"),
    [
        ("spark", 1, SIZE),
        ("lws-ready", 1, SIZE),
        ("mpi-wait", SIZE, SIZE),
        ("trainjob", SIZE, SIZE),
        ("rayjob", SIZE - 1, SIZE),
        ("jobset-complete", SIZE + 2, SIZE + 2),
    ],
)
@scenario()
async def test_a_group_as_its_operator_emits_it_starts_when_the_whole_fits(sim, way, min_member, counted):
    """`counted` pods are summed in its minResources, whenever they run."""
    *few, last = racks(1)
    group, manifests = b.pod_group("g", min_member), job(way, "a")
    group["spec"]["minResources"] = {b.GPU: 8 * counted}
    join_group(manifests)
    sim.server.create(few, group)
    run = Operators(sim.server).submit(manifests, SIZE, start_up=60)
    run.mutate = join_group
    await sim.settle(30)
    assert run.bound() == []
    sim.server.create(last)
    await sim.settle(20)
    sim.server.create(b.pod("rival", gpus=8))
    await sim.settle(70)
    assert (len(run.bound()), sim.placed("rival")) == (SIZE, {})


@pytest.mark.parametrize("grouped", [False, True])
@scenario()
async def test_a_chain_of_late_roles_goes_on_after_its_first_has_completed(sim, grouped):
    (made,) = job("jobset-in-order", "a")
    leader, workers = made["spec"]["replicatedJobs"]
    made["spec"]["replicatedJobs"] = [leader | {"name": "prepare"}, leader, workers]
    if grouped:
        join_group(made)
        sim.server.create(b.pod_group("g", SIZE + 1))
    sim.server.create(racks(2))
    run = Operators(sim.server).submit([made], SIZE, start_up=20)
    await sim.settle(90)
    assert run.ready() == SIZE
