from unittest.mock import patch

import pytest

from kubeflux.config import parse_config
from kubeflux.lab import builders as b
from kubeflux.shim.cache import GangCache
from kubeflux.sim.controllers import JobController
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from kuberuntime.errors import ApiError, Conflict
from sidecar.allocator import Allocator
from tests.support.sim.faults import broken_promises
from tests.support.sim.safeguards import SAFEGUARDS, SEEDS
from tests.support.sim.scenarios import scenario

SHORT_DEADLINE = {"gangs": {"timeout": "30s"}}


def test_the_promises_hold_under_faults():
    assert {seed: broken for seed in range(60) if (broken := broken_promises(seed))} == {}


@pytest.mark.parametrize("safeguard", SAFEGUARDS.values(), ids=SAFEGUARDS)
def test_the_simulation_notices_a_missing_safeguard(safeguard):
    assert [broken for seed in SEEDS if (broken := broken_promises(seed, safeguard.stress))] == []
    assert any(safeguard.is_missed(seed) for seed in SEEDS)


@scenario(SHORT_DEADLINE)
async def test_a_half_bound_gang_keeps_its_room_and_is_released_at_its_deadline(sim):
    sim.server.refuses.add("a-1")
    sim.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await sim.settle()
    sim.server.create(b.pod("other", gpus=8))
    await sim.settle(25)
    assert (list(sim.placed()), sim.evicted()) == (["a-0"], [])
    assert "not today" in sim.why("a-1")
    await sim.settle(5)
    assert (sim.evicted(), list(sim.placed("other"))) == (["a-0"], ["other"])
    (note,) = [note for name, reason, note in sim.server.events if (name, reason) == ("a-0", "GangReleased")]
    assert "not today" in note


@scenario(SHORT_DEADLINE)
async def test_a_half_bound_gang_is_completed_elsewhere_when_its_node_goes(sim):
    sim.server.refuses.add("a-1")
    sim.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await sim.settle()
    sim.server.remove(kinds.NODE, ({"n0", "n1"} - set(sim.placed().values())).pop())
    sim.server.create(b.node("spare", gpus=8))
    sim.server.refuses.clear()
    await sim.settle(5)
    assert sim.placed("a-1") == {"a-1": "spare"}


@scenario(SHORT_DEADLINE)
async def test_a_restart_finds_a_half_bound_gang_whose_member_was_replaced(sim):
    sim.server.refuses.add("a-1")
    sim.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await sim.settle()
    sim.remove("a-1")
    sim.server.create(b.pod("a-1", group="a", gpus=8))
    await sim.settle(5)
    sim.kill("shim")
    sim.start_shim()
    await sim.settle(30)
    assert sim.evicted() == ["a-0"]


@scenario(SHORT_DEADLINE)
async def test_a_gang_that_once_ran_is_never_released(sim):
    sim.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await sim.settle()
    sim.remove("a-1")
    sim.server.refuses.add("a-1")
    sim.server.create(b.pod("a-1", group="a", gpus=8))
    await sim.settle()
    sim.kill("shim")
    sim.start_shim()
    await sim.settle(300)
    assert (list(sim.placed()), sim.evicted()) == (["a-0"], [])


@scenario(SHORT_DEADLINE)
async def test_a_restart_finds_a_half_bound_gang_that_lost_both_neighbours_of_its_unbound_member(sim):
    sim.server.refuses.add("a-0")
    sim.server.create(b.nodes(4, gpus=8), b.gang("a", 4, gpus=8))
    await sim.settle()
    sim.kill("shim")
    sim.remove("a-1", "a-3")
    sim.start_shim()
    await sim.settle(60)
    assert sim.evicted() == ["a-2"]


@scenario(SHORT_DEADLINE)
async def test_no_slot_is_left_by_a_member_that_no_watch_ever_shows_bound(sim):
    sim.server.refuses.add("a-1")
    sim.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await sim.settle(0.01)
    watches, sim.server.watches = sim.server.watches, _Unheard(sim.server.watches)
    sim.server.on_delete = lambda pod: [each.remove(kinds.POD, pod.metadata.key) for each in watches]
    await sim.settle(60)
    assert sim.evicted() == ["a-0"]
    assert sim.allocator.engine.context.pods == {}


class _Unheard(list):
    """Their processes live, but they are sent nothing."""

    def __iter__(self):
        return iter(())


def live(sim):
    pods = (pod for pod in sim.server.pods() if not (pod.finished or pod.metadata.deletion_timestamp))
    return sorted(pod.metadata.name for pod in pods if pod.spec.node_name)


def restart_shim(sim):
    sim.kill("shim")
    sim.start_shim()


def deny(sim, name, code, *verbs):
    """Returns a function that ends it."""

    def denying(act):
        def call(kind, key, *arguments, **options):
            if key == f"default/{name}":
                raise ApiError(code, message="a webhook says no")
            return act(kind, key, *arguments, **options)

        return call

    for verb in verbs:
        setattr(sim.server, verb, denying(getattr(sim.server, verb)))
    return lambda: [delattr(sim.server, verb) for verb in verbs]


@scenario(SHORT_DEADLINE)
async def test_members_that_are_terminating_do_not_complete_the_next_attempt(sim):
    sim.server.refuses.add("a-1")
    sim.server.create(b.nodes(4, gpus=8), b.gang("a", 2, gpus=8))
    await sim.settle(32)
    sim.server.create(b.pod("a-new", group="a", gpus=8))
    await sim.settle(40)
    assert live(sim) == ["a-new"]
    await sim.settle(30)
    assert sim.evicted() == ["a-0", "a-new"]


@pytest.mark.parametrize("restarts", [False, True])
@scenario(SHORT_DEADLINE)
async def test_a_failed_member_and_its_replacement_count_once(sim, restarts):
    sim.server.refuses.add("a-2")
    sim.server.create(b.nodes(4, gpus=8), b.gang("a", 3, gpus=8))
    await sim.settle()
    sim.server.set_phase("a-1", "Failed")
    sim.server.create(b.pod("a-new", group="a", gpus=8))
    await sim.settle(5)
    assert live(sim) == ["a-0", "a-new"]
    if restarts:
        restart_shim(sim)
    await sim.settle(30)
    assert live(sim) == []


@pytest.mark.parametrize("phase", ["Failed", "Succeeded"])
@scenario(SHORT_DEADLINE)
async def test_pods_of_an_earlier_group_of_the_same_name_do_not_count(sim, phase):
    sim.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await sim.settle()
    for name in sim.placed():
        sim.server.set_phase(name, phase)
    sim.server.create(b.pod_group("a", 2), b.pod("again-0", group="a", gpus=8))
    await sim.settle()
    assert sim.why("again-0") == "WaitingForGang: PodGroup default/a needs 2 pods, and has 1 ready"
    sim.server.refuses.add("again-1")
    sim.server.create(b.pod("again-1", group="a", gpus=8))
    await sim.settle(35)
    assert sim.evicted() == ["again-0"]


@pytest.mark.parametrize(("job", "placed"), [("y", ["next"]), ("tomorrow", [])])
@scenario()
async def test_succeeded_pods_count_for_the_jobs_of_their_run_and_not_for_the_next(sim, job, placed):
    def pod(name, job):
        owner = {"kind": "MPIJob", "name": job, "uid": job, "controller": True}
        made = b.pod(name, group="a")
        return made | {"metadata": made["metadata"] | {"ownerReferences": [owner]}}

    sim.server.create(b.nodes(1), b.pod_group("a", 2), pod("x", "x"), pod("y", "y"))
    await sim.settle()
    sim.server.set_phase("x", "Succeeded")
    sim.server.set_phase("y", "Failed")
    sim.server.create(pod("next", job))
    await sim.settle()
    assert live(sim) == placed


@scenario(SHORT_DEADLINE)
async def test_a_gang_that_a_late_member_completed_is_never_released(sim):
    sim.server.refuses.add("a-3")
    sim.server.create(b.nodes(3, gpus=8), b.pod_group("a", 3))
    sim.server.create(b.pod(f"a-{i}", group="a", gpus=8) for i in (0, 1, 3))
    await sim.settle(5)
    sim.server.create(b.pod("a-2", group="a", gpus=8))
    await sim.settle(600)
    sim.remove("a-1")
    restart_shim(sim)
    await sim.settle(60)
    assert live(sim) == ["a-0", "a-2"]


@scenario(SHORT_DEADLINE)
async def test_a_gang_whose_last_bind_only_the_watch_showed_is_never_released(sim):
    def replace_it_before_the_reply(pod):
        if pod.metadata.name == "a-1":
            sim.remove("a-1")
            sim.server.refuses.add("a-1")
            sim.server.create(b.pod("a-1", group="a", gpus=8))
            raise TimeoutError

    sim.server.on_bind = replace_it_before_the_reply
    sim.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await sim.settle(300)
    assert (live(sim), sim.evicted()) == (["a-0"], [])


@scenario(SHORT_DEADLINE)
async def test_a_release_that_the_server_refuses_is_tried_again(sim):
    sim.server.refuses.add("a-9")
    allow = deny(sim, "a-4", 403, "delete")
    sim.server.create(b.nodes(10, gpus=8), b.gang("a", 10, gpus=8))
    await sim.settle(60)
    restart_shim(sim)
    await sim.settle(60)
    assert "a-4" in live(sim)
    assert sorted(name for name, reason, _ in sim.server.events if reason == "GangReleased") == sim.evicted()
    allow()
    await sim.settle(20)
    assert live(sim) == []


@pytest.mark.parametrize("then", ["restart", "restart with more time", "refusal"])
@scenario(SHORT_DEADLINE)
async def test_a_release_in_doubt_cannot_land_on_a_gang_that_was_completed_since(sim, then):
    sim.server.refuses.add("a-1")
    sim.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))

    def time_out(*_, dry_run=False, **__):
        if not dry_run:
            raise TimeoutError

    with patch.object(sim.server, "delete", side_effect=time_out) as in_flight:
        await sim.settle(31)
    sim.server.refuses.clear()
    allow = deny(sim, "a-0", 403, "delete")
    if then == "restart with more time":
        sim.config = parse_config({"gangs": {"timeout": "1h"}}, "config")
    if then != "refusal":
        restart_shim(sim)
    await sim.settle(5)
    allow()
    with pytest.raises(Conflict):
        sim.server.delete(*in_flight.call_args.args, **in_flight.call_args.kwargs)
    assert live(sim) == ["a-0", "a-1"]


@scenario(SHORT_DEADLINE)
async def test_waiting_out_a_refused_fence_does_not_use_up_a_gangs_last_chance(sim):
    sim.server.refuses.add("a-1")
    sim.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await sim.settle(25)
    deny(sim, "a-0", 403, "patch")
    restart_shim(sim)
    sim.server.refuses.clear()
    await sim.settle(40)
    assert live(sim) == ["a-0", "a-1"]


@pytest.mark.parametrize(("code", "restarts"), [(500, False), (422, True)])
@scenario(SHORT_DEADLINE)
async def test_a_pod_that_cannot_be_fenced_holds_nobody_up_for_long(sim, code, restarts):
    deny(sim, "a-1", code, "post", "patch")
    sim.server.create(b.nodes(3, gpus=8), b.gang("a", 2, gpus=8))
    await sim.settle(5)
    if restarts:
        restart_shim(sim)
    sim.server.create(b.pod("other", gpus=1))
    await sim.settle(90)
    assert live(sim) == ["other"]


@scenario(SHORT_DEADLINE)
async def test_a_released_gang_backs_off_though_its_owner_replaces_every_pod(sim):
    sim.server.refuses.add("a-1")
    sim.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await sim.settle(31)
    sim.remove("a-0", "a-1")
    await sim.settle()
    sim.server.refuses.clear()
    sim.server.create(b.pod(f"a-{i}", group="a", gpus=8) for i in range(2))
    await sim.settle(20)
    assert live(sim) == []
    await sim.settle(10)
    assert live(sim) == ["a-0", "a-1"]


@pytest.mark.parametrize(
    ("reason", "restarts", "avoids"),
    [
        ("TopologyAffinityError", False, True),
        ("OutOfcpu", True, True),
        ("Evicted", False, True),
        ("DeadlineExceeded", False, False),
    ],
)
@scenario()
async def test_a_replacement_avoids_the_node_that_refused_its_predecessor(sim, reason, restarts, avoids):
    sim.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=1))
    await sim.settle()
    refusing = sim.placed()["a-1"]
    sim.server.set_phase("a-1", "Failed", reason)
    if restarts:
        restart_shim(sim)
    sim.server.create(b.pod("a-new", group="a", gpus=1))
    await sim.settle()
    assert (sim.placed()["a-new"] != refusing) == avoids


@scenario()
async def test_a_leader_without_a_sidecar_keeps_nothing_of_pods_that_have_gone(sim):
    await sim.settle()
    sim.kill("sidecar")
    sim.server.create(b.pod("p"))
    await sim.settle()
    sim.remove("p")
    await sim.settle()
    assert (sim.shim.gangs.by_id, sim.shim.gangs.dirty) == ({}, {})


@scenario()
async def test_nothing_is_written_while_nothing_changes(sim):
    sim.server.create(
        b.node("n0", gpus=8), b.gang("a", 1, gpus=8), b.gang("b", 2, gpus=4), b.pod("c", group="none")
    )
    await sim.settle(3600)
    writes = sim.server.writes
    await sim.settle(86400)
    assert sim.server.writes == writes


@scenario()
async def test_heartbeats_and_status_updates_cause_no_matching(sim):
    sim.server.create(b.node("n0", gpus=8), b.gang("a", 1, gpus=8), b.gang("b", 2, gpus=4))
    await sim.settle(3600)
    with patch.object(Allocator, "allocate", autospec=True, side_effect=Allocator.allocate) as attempt:
        sim.server.put(kinds.NODE, sim.server.get(kinds.NODE, "n0"))  # conditions are never decoded
        sim.server.set_phase("a-0", "Running")
        sim.server.put(kinds.POD, sim.server.pod("b-0"))
        await sim.settle(60)
        assert attempt.call_count == 0
        sim.server.set_phase("a-0", "Succeeded")
        await sim.settle()
        assert attempt.call_count == 1


@scenario()
async def test_absurd_numbers_stop_nobody(sim):
    forged = {
        "kubeflux.io/placement": '{"v":1,"attempt":"x","at":1e299,"runtime":1}',
        b.EXPECTED_RUNTIME: "999999999d",
    }
    sim.server.create(b.node("n0", gpus=8), b.pod("old", gpus=8, nodeName="n0", annotations=forged))
    huge = [b.container(name, cpu="9E", memory="9E") for name in "abc"]
    sim.server.create(
        b.pod("huge", containers=huge), b.pod("wrong", cpu="many"), b.pod("next", gpus=1), b.pod("fine")
    )
    await sim.settle()
    assert sorted(sim.placed()) == ["fine", "old"]
    assert "too little" in sim.why("huge") and "many" in sim.why("wrong") and "unknown" in sim.why("next")


def test_a_standby_keeps_nothing_of_pods_that_have_gone():
    cache = StaticCache()
    gang_cache = GangCache(cache, ["kubeflux"])
    cache.put(b.typed(b.pod("p")))
    cache.remove(kinds.POD, "default/p")
    assert (gang_cache.by_id, gang_cache.dirty) == ({}, {})


@scenario()
async def test_a_slow_watch_of_jobs_does_not_split_a_job(sim):
    sim.server.create(b.nodes(1, gpus=8))
    await sim.settle()
    JobController(sim.server)
    sim.cache._lag = iter([20, *[0.001] * 1000]).__next__
    sim.server.create(b.job("j", 2, gpus=8))
    await sim.settle(60)
    assert (len(sim.server.pods()), sim.placed()) == (2, {})
