from unittest.mock import patch

import pytest

from kubeflux.config import parse_config
from kubeflux.lab import builders as b
from kubeflux.shim.roster import Roster
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from kuberuntime.errors import ApiError, Conflict
from sidecar.engine import Engine
from tests.support.sim.ordeal import broken_promises, first_catch
from tests.support.sim.safeguards import SAFEGUARDS
from tests.support.sim.stories import story

SHORT_DEADLINE = {"gangs": {"timeout": "30s"}}


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_the_promises_hold_under_faults(first):
    assert {seed: broken for seed in range(first, first + 100) if (broken := broken_promises(seed))} == {}


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_the_simulation_notices_a_missing_safeguard(safeguard):
    caught = first_catch(safeguard, patience=1000)
    assert caught is not None
    assert not broken_promises(caught, without=safeguard)[0].startswith("crashed")
    assert broken_promises(caught) == []


@story(SHORT_DEADLINE)
async def test_a_half_bound_gang_keeps_its_room_and_is_released_at_its_deadline(world):
    world.server.refuses.add("a-1")
    world.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await world.settle()
    world.server.create(b.pod("other", gpus=8))
    await world.settle(25)
    assert (list(world.placed()), world.evicted()) == (["a-0"], [])
    assert "not today" in world.why("a-1")
    await world.settle(5)
    assert (world.evicted(), list(world.placed("other"))) == (["a-0"], ["other"])
    (note,) = [
        note for name, reason, note in world.server.events if (name, reason) == ("a-0", "GangReleased")
    ]
    assert "not today" in note


@story(SHORT_DEADLINE)
async def test_a_half_bound_gang_is_completed_elsewhere_when_its_node_goes(world):
    world.server.refuses.add("a-1")
    world.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await world.settle()
    world.server.remove(kinds.NODE, ({"n0", "n1"} - set(world.placed().values())).pop())
    world.server.create(b.node("spare", gpus=8))
    world.server.refuses.clear()
    await world.settle(5)
    assert world.placed("a-1") == {"a-1": "spare"}


@story(SHORT_DEADLINE)
async def test_a_restart_finds_a_half_bound_gang_whose_member_was_replaced(world):
    world.server.refuses.add("a-1")
    world.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await world.settle()
    world.remove("a-1")
    world.server.create(b.pod("a-1", group="a", gpus=8))
    await world.settle(5)
    world.kill("shim")
    world.start_shim()
    await world.settle(30)
    assert world.evicted() == ["a-0"]


@story(SHORT_DEADLINE)
async def test_a_gang_that_once_ran_is_never_released(world):
    world.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await world.settle()
    world.remove("a-1")
    world.server.refuses.add("a-1")
    world.server.create(b.pod("a-1", group="a", gpus=8))
    await world.settle()
    world.kill("shim")
    world.start_shim()
    await world.settle(300)
    assert (list(world.placed()), world.evicted()) == (["a-0"], [])


@story(SHORT_DEADLINE)
async def test_a_restart_finds_a_half_bound_gang_that_lost_both_neighbours_of_its_unbound_member(world):
    world.server.refuses.add("a-0")
    world.server.create(b.nodes(4, gpus=8), b.gang("a", 4, gpus=8))
    await world.settle()
    world.kill("shim")
    world.remove("a-1", "a-3")
    world.start_shim()
    await world.settle(60)
    assert world.evicted() == ["a-2"]


@story(SHORT_DEADLINE)
async def test_no_slot_is_left_by_a_member_that_no_watch_ever_shows_bound(world):
    world.server.refuses.add("a-1")
    world.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await world.settle(0.01)
    watches, world.server.watches = world.server.watches, _Unheard(world.server.watches)
    world.server.on_delete = lambda pod: [each.remove(kinds.POD, pod.metadata.key) for each in watches]
    await world.settle(60)
    assert world.evicted() == ["a-0"]
    assert world.books.engine.context.tenants == {}


class _Unheard(list):
    """Their processes live, but they are sent nothing."""

    def __iter__(self):
        return iter(())


def live(world):
    pods = (pod for pod in world.server.pods() if not (pod.finished or pod.metadata.deletion_timestamp))
    return sorted(pod.metadata.name for pod in pods if pod.spec.node_name)


def restart_shim(world):
    world.kill("shim")
    world.start_shim()


def deny(world, name, code, *verbs):
    """Returns a function that ends it."""

    def denying(act):
        def call(kind, key, *arguments, **options):
            if key == f"default/{name}":
                raise ApiError(code, message="a webhook says no")
            return act(kind, key, *arguments, **options)

        return call

    for verb in verbs:
        setattr(world.server, verb, denying(getattr(world.server, verb)))
    return lambda: [delattr(world.server, verb) for verb in verbs]


@story(SHORT_DEADLINE)
async def test_members_that_are_terminating_do_not_complete_the_next_attempt(world):
    world.server.refuses.add("a-1")
    world.server.create(b.nodes(4, gpus=8), b.gang("a", 2, gpus=8))
    await world.settle(32)
    world.server.create(b.pod("a-new", group="a", gpus=8))
    await world.settle(40)
    assert live(world) == ["a-new"]
    await world.settle(30)
    assert world.evicted() == ["a-0", "a-new"]


@pytest.mark.parametrize("restarts", [False, True])
@story(SHORT_DEADLINE)
async def test_a_failed_member_and_its_replacement_count_once(world, restarts):
    world.server.refuses.add("a-2")
    world.server.create(b.nodes(4, gpus=8), b.gang("a", 3, gpus=8))
    await world.settle()
    world.server.set_phase("a-1", "Failed")
    world.server.create(b.pod("a-new", group="a", gpus=8))
    await world.settle(5)
    assert live(world) == ["a-0", "a-new"]
    if restarts:
        restart_shim(world)
    await world.settle(30)
    assert live(world) == []


@pytest.mark.parametrize("phase", ["Failed", "Succeeded"])
@story(SHORT_DEADLINE)
async def test_pods_of_an_earlier_group_of_the_same_name_do_not_count(world, phase):
    world.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await world.settle()
    for name in world.placed():
        world.server.set_phase(name, phase)
    world.server.create(b.pod_group("a", 2), b.pod("again-0", group="a", gpus=8))
    await world.settle()
    assert world.why("again-0") == "WaitingForGang: PodGroup default/a needs 2 pods, and has 1 ready"
    world.server.refuses.add("again-1")
    world.server.create(b.pod("again-1", group="a", gpus=8))
    await world.settle(35)
    assert world.evicted() == ["again-0"]


@pytest.mark.parametrize(("job", "placed"), [("y", ["next"]), ("tomorrow", [])])
@story()
async def test_succeeded_pods_count_for_the_jobs_of_their_run_and_not_for_the_next(world, job, placed):
    def pod(name, job):
        owner = {"kind": "MPIJob", "name": job, "uid": job, "controller": True}
        made = b.pod(name, group="a")
        return made | {"metadata": made["metadata"] | {"ownerReferences": [owner]}}

    world.server.create(b.nodes(1), b.pod_group("a", 2), pod("x", "x"), pod("y", "y"))
    await world.settle()
    world.server.set_phase("x", "Succeeded")
    world.server.set_phase("y", "Failed")
    world.server.create(pod("next", job))
    await world.settle()
    assert live(world) == placed


@story(SHORT_DEADLINE)
async def test_a_gang_that_a_late_member_completed_is_never_released(world):
    world.server.refuses.add("a-3")
    world.server.create(b.nodes(3, gpus=8), b.pod_group("a", 3))
    world.server.create(b.pod(f"a-{i}", group="a", gpus=8) for i in (0, 1, 3))
    await world.settle(5)
    world.server.create(b.pod("a-2", group="a", gpus=8))
    await world.settle(600)
    world.remove("a-1")
    restart_shim(world)
    await world.settle(60)
    assert live(world) == ["a-0", "a-2"]


@story(SHORT_DEADLINE)
async def test_a_gang_whose_last_bind_only_the_watch_showed_is_never_released(world):
    def replace_it_before_the_reply(pod):
        if pod.metadata.name == "a-1":
            world.remove("a-1")
            world.server.refuses.add("a-1")
            world.server.create(b.pod("a-1", group="a", gpus=8))
            raise TimeoutError

    world.server.on_bind = replace_it_before_the_reply
    world.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await world.settle(300)
    assert (live(world), world.evicted()) == (["a-0"], [])


@story(SHORT_DEADLINE)
async def test_a_release_that_the_server_refuses_is_tried_again(world):
    world.server.refuses.add("a-9")
    allow = deny(world, "a-4", 403, "delete")
    world.server.create(b.nodes(10, gpus=8), b.gang("a", 10, gpus=8))
    await world.settle(60)
    restart_shim(world)
    await world.settle(60)
    assert "a-4" in live(world)
    assert (
        sorted(name for name, reason, _ in world.server.events if reason == "GangReleased") == world.evicted()
    )
    allow()
    await world.settle(20)
    assert live(world) == []


@pytest.mark.parametrize("then", ["restart", "restart with more time", "refusal"])
@story(SHORT_DEADLINE)
async def test_a_release_in_doubt_cannot_land_on_a_gang_that_was_completed_since(world, then):
    world.server.refuses.add("a-1")
    world.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))

    def time_out(*_, dry_run=False, **__):
        if not dry_run:
            raise TimeoutError

    with patch.object(world.server, "delete", side_effect=time_out) as in_flight:
        await world.settle(31)
    world.server.refuses.clear()
    allow = deny(world, "a-0", 403, "delete")
    if then == "restart with more time":
        world.config = parse_config({"gangs": {"timeout": "1h"}}, "config")
    if then != "refusal":
        restart_shim(world)
    await world.settle(5)
    allow()
    with pytest.raises(Conflict):
        world.server.delete(*in_flight.call_args.args, **in_flight.call_args.kwargs)
    assert live(world) == ["a-0", "a-1"]


@story(SHORT_DEADLINE)
async def test_waiting_out_a_refused_fence_does_not_use_up_a_gangs_last_chance(world):
    world.server.refuses.add("a-1")
    world.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await world.settle(25)
    deny(world, "a-0", 403, "patch")
    restart_shim(world)
    world.server.refuses.clear()
    await world.settle(40)
    assert live(world) == ["a-0", "a-1"]


@pytest.mark.parametrize(("code", "restarts"), [(500, False), (422, True)])
@story(SHORT_DEADLINE)
async def test_a_pod_that_cannot_be_fenced_holds_nobody_up_for_long(world, code, restarts):
    deny(world, "a-1", code, "post", "patch")
    world.server.create(b.nodes(3, gpus=8), b.gang("a", 2, gpus=8))
    await world.settle(5)
    if restarts:
        restart_shim(world)
    world.server.create(b.pod("other", gpus=1))
    await world.settle(90)
    assert live(world) == ["other"]


@story(SHORT_DEADLINE)
async def test_a_released_gang_backs_off_though_its_owner_replaces_every_pod(world):
    world.server.refuses.add("a-1")
    world.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=8))
    await world.settle(31)
    world.remove("a-0", "a-1")
    await world.settle()
    world.server.refuses.clear()
    world.server.create(b.pod(f"a-{i}", group="a", gpus=8) for i in range(2))
    await world.settle(20)
    assert live(world) == []
    await world.settle(10)
    assert live(world) == ["a-0", "a-1"]


@pytest.mark.parametrize(
    ("reason", "restarts", "avoids"),
    [
        ("TopologyAffinityError", False, True),
        ("OutOfcpu", True, True),
        ("Evicted", False, True),
        ("DeadlineExceeded", False, False),
    ],
)
@story()
async def test_a_replacement_avoids_the_node_that_refused_its_predecessor(world, reason, restarts, avoids):
    world.server.create(b.nodes(2, gpus=8), b.gang("a", 2, gpus=1))
    await world.settle()
    refusing = world.placed()["a-1"]
    world.server.set_phase("a-1", "Failed", reason)
    if restarts:
        restart_shim(world)
    world.server.create(b.pod("a-new", group="a", gpus=1))
    await world.settle()
    assert (world.placed()["a-new"] != refusing) == avoids


@story()
async def test_a_leader_without_a_sidecar_keeps_nothing_of_pods_that_have_gone(world):
    await world.settle()
    world.kill("sidecar")
    world.server.create(b.pod("p"))
    await world.settle()
    world.remove("p")
    await world.settle()
    assert (world.parts.roster.gangs, world.parts.roster.dirty) == ({}, {})


@story()
async def test_nothing_is_written_while_nothing_changes(world):
    world.server.create(
        b.node("n0", gpus=8), b.gang("a", 1, gpus=8), b.gang("b", 2, gpus=4), b.pod("c", group="none")
    )
    await world.settle(3600)
    writes = world.server.writes
    await world.settle(86400)
    assert world.server.writes == writes


@story()
async def test_heartbeats_and_status_updates_cause_no_matching(world):
    world.server.create(b.node("n0", gpus=8), b.gang("a", 1, gpus=8), b.gang("b", 2, gpus=4))
    await world.settle(3600)
    with patch.object(Engine, "attempt", autospec=True, side_effect=Engine.attempt) as attempt:
        world.server.put(kinds.NODE, world.server.get(kinds.NODE, "n0"))  # conditions are never decoded
        world.server.set_phase("a-0", "Running")
        world.server.put(kinds.POD, world.server.pod("b-0"))
        await world.settle(60)
        assert attempt.call_count == 0
        world.server.set_phase("a-0", "Succeeded")
        await world.settle()
        assert attempt.call_count == 1


@story()
async def test_absurd_numbers_stop_nobody(world):
    forged = {
        "kubeflux.io/placement": '{"v":1,"attempt":"x","at":1e299,"runtime":1}',
        b.EXPECTED_RUNTIME: "999999999d",
    }
    world.server.create(b.node("n0", gpus=8), b.pod("old", gpus=8, nodeName="n0", annotations=forged))
    huge = [b.container(name, cpu="9E", memory="9E") for name in "abc"]
    world.server.create(
        b.pod("huge", containers=huge), b.pod("wrong", cpu="many"), b.pod("next", gpus=1), b.pod("fine")
    )
    await world.settle()
    assert sorted(world.placed()) == ["fine", "old"]
    assert (
        "too little" in world.why("huge") and "many" in world.why("wrong") and "unknown" in world.why("next")
    )


def test_a_standby_keeps_nothing_of_pods_that_have_gone():
    cache = StaticCache()
    roster = Roster(cache, ["kubeflux"])
    cache.put(b.typed(b.pod("p")))
    cache.remove(kinds.POD, "default/p")
    assert (roster.gangs, roster.dirty) == ({}, {})
