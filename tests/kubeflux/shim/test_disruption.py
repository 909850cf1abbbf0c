"""Jobs survive our deletions, and our own death in the middle of them."""

import json

import pytest

from kubeflux.lab import builders as b
from kubeflux.shim.marks import DISRUPTED_BY
from kuberuntime import kinds
from kuberuntime.errors import ApiError
from tests.kubeflux.shim.test_sparing import owned
from tests.support.sim.jobs import TRACKING, JobController
from tests.support.sim.stories import story


def failures(world, job="a"):
    return world.server.get(kinds.JOB, f"default/{job}").status.failed


def intercept(world, verb, act):
    """`act` is called, with the pod's name, before each real write of this kind to a pod."""
    real = getattr(world.server, verb)

    def call(kind, key, *arguments, **options):
        if kind is kinds.POD and not options.get("dry_run"):
            act(key.removeprefix("default/"))
        return real(kind, key, *arguments, **options)

    setattr(world.server, verb, call)


def kill_at(world, verb, count):
    """The shim dies as it sends so many such writes to the Job's pods, and the rest never arrive."""
    sent = []

    def act(name):
        if name.startswith("a-") and not world.is_running("shim"):
            raise TimeoutError
        sent.extend([name] * name.startswith("a-"))
        if len(sent) == count and name.startswith("a-"):
            world.kill("shim")

    intercept(world, verb, act)


async def run_job(world, size, **options):
    JobController(world.server)
    world.server.create(b.nodes(size, gpus=8), b.job("a", size, gpus=8, **options))
    await world.settle()


@story()
async def test_a_preempted_job_runs_again(world):
    await run_job(world, 8)
    world.server.create(b.pod("vip", gpus=1, priority=10))
    await world.settle()
    assert len(world.evicted()) == 8
    world.remove(*world.evicted())
    await world.settle()
    assert list(world.placed()) == ["vip"]
    world.remove("vip")
    await world.settle()
    assert (len(world.placed("a-")), failures(world)) == (8, 0)


@story({"gangs": {"timeout": "10s"}})
async def test_a_release_is_a_disruption_and_no_failure(world):
    world.server.refuses.add("a-1")
    await run_job(world, 2)
    await world.settle(12)
    (condition,) = (
        each for each in world.server.pod("a-0").status.conditions if each.type == "DisruptionTarget"
    )
    assert (world.evicted(), condition.reason, failures(world)) == (["a-0"], "GangReleased", 0)


@pytest.mark.parametrize("verb", ["patch", "delete"])
@pytest.mark.parametrize("scheduler", ["kubeflux", "other"])
@story()
async def test_a_kill_in_the_middle_leaves_no_victim_gang_short(world, verb, scheduler):
    await run_job(world, 4, scheduler=scheduler)
    for index in range(4) if scheduler == "other" else ():
        world.server.post(
            kinds.POD,
            f"default/a-{index}",
            {"metadata": {"annotations": {}}, "target": {"name": f"n{index}"}},
        )
    kill_at(world, verb, 1)
    world.server.create(b.pod("vip", gpus=8, priority=10))
    await world.settle()
    assert len(world.evicted()) == (verb == "delete")
    world.remove("vip", *world.evicted())
    world.start_shim()
    await world.settle(10)
    assert set(world.placed()) == set(world.evicted()) != set()
    assert failures(world) == 0


@story()
async def test_a_successor_gives_a_marked_extra_back_to_its_job(world):
    await run_job(world, 2, labels={"fluence.group-size": "1"})
    kill_at(world, "patch", 1)
    world.server.create(b.pod("vip", gpus=8, priority=10))
    await world.settle()
    assert world.server.pod("a-1").metadata.finalizers == ()
    world.remove("vip")
    world.start_shim()
    await world.settle(10)
    meta = world.server.pod("a-1").metadata
    assert (world.evicted(), meta.finalizers, DISRUPTED_BY in meta.labels) == ([], (TRACKING,), False)


@pytest.mark.parametrize(("minimum", "gone"), [(3, ["a-0", "a-1", "a-2"]), (2, ["a-2"])])
@story()
async def test_a_victim_with_only_the_condition_takes_its_gang_along_if_it_must(world, minimum, gone):
    world.server.create(b.nodes(3, gpus=8), b.gang("a", 3, minimum=minimum, gpus=8))
    await world.settle()
    world.kill("shim")
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    world.server.patch(kinds.POD, "default/a-2", {"status": {"conditions": [condition]}})
    world.start_shim()
    await world.settle(10)
    assert world.evicted() == gone


@story()
async def test_a_pod_whose_delete_is_refused_after_its_mark_is_tracked_again(world):
    def refuse(_):
        raise ApiError(403)

    await run_job(world, 1)
    intercept(world, "delete", refuse)
    world.server.create(b.pod("vip", gpus=8, priority=10))
    await world.settle(3)
    pod = world.server.pod("a-0")
    assert (pod.metadata.finalizers, pod.status.conditions[-1].status) == ((TRACKING,), "False")


@pytest.mark.parametrize(("peers", "gone"), [(["x"], 3), ([], 1)], ids=["gang", "lone-pods"])
@story()
async def test_a_successor_finishes_another_kubefluxs_stateful_set_only_if_it_is_a_gang(world, peers, gone):
    notes = {"kubeflux.io/placement": json.dumps({"v": 1, "attempt": "x", "at": 0, "peers": peers})}
    pods = (b.pod(f"a-{i}", gpus=8, nodeName=f"n{i}", scheduler="other", annotations=notes) for i in range(3))
    world.server.create(b.nodes(3, gpus=8), (owned(pod, "apps/v1", "StatefulSet", "a") for pod in pods))
    await world.settle()
    patch = world.server.patch
    kill_at(world, "patch", 1)
    world.server.create(b.pod("vip", gpus=8, priority=10))
    await world.settle(10)
    world.server.patch = patch
    world.remove("vip")
    world.start_shim()
    await world.settle()
    assert len(world.evicted()) == gone
