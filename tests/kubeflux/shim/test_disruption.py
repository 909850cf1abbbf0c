"""Jobs survive our deletions, and our own death in the middle of them."""

import json

import pytest

from kubeflux.lab import builders as b
from kubeflux.sim.controllers import TRACKING, JobController
from kuberuntime import kinds
from kuberuntime.errors import ApiError
from sidecar.api.annotations import DISRUPTED_BY
from tests.support.manifests import owned
from tests.support.sim.scenarios import scenario


def failures(sim, job="a"):
    return sim.server.get(kinds.JOB, f"default/{job}").status.failed


def intercept(sim, verb, act):
    """`act` is called, with the pod's name, before each real write of this kind to a pod."""
    real = getattr(sim.server, verb)

    def call(kind, key, *arguments, **options):
        if kind is kinds.POD and not options.get("dry_run"):
            act(key.removeprefix("default/"))
        return real(kind, key, *arguments, **options)

    setattr(sim.server, verb, call)


def kill_at(sim, verb, count):
    """The shim dies as it sends so many such writes to the Job's pods, and the rest never arrive."""
    sent = []

    def act(name):
        if name.startswith("a-") and not sim.is_running("shim"):
            raise TimeoutError
        sent.extend([name] * name.startswith("a-"))
        if len(sent) == count and name.startswith("a-"):
            sim.kill("shim")

    intercept(sim, verb, act)


async def run_job(sim, size, **options):
    JobController(sim.server)
    sim.server.create(b.nodes(size, gpus=8), b.job("a", size, gpus=8, **options))
    await sim.settle()


@scenario()
async def test_a_preempted_job_runs_again(sim):
    await run_job(sim, 8)
    sim.server.create(b.pod("vip", gpus=1, priority=10))
    await sim.settle()
    assert len(sim.evicted()) == 8
    sim.remove(*sim.evicted())
    await sim.settle()
    assert list(sim.placed()) == ["vip"]
    sim.remove("vip")
    await sim.settle()
    assert (len(sim.placed("a-")), failures(sim)) == (8, 0)


@scenario({"gangs": {"timeout": "10s"}})
async def test_a_release_is_a_disruption_and_no_failure(sim):
    sim.server.refuses.add("a-1")
    await run_job(sim, 2)
    await sim.settle(12)
    (condition,) = (
        each for each in sim.server.pod("a-0").status.conditions if each.type == "DisruptionTarget"
    )
    assert (sim.evicted(), condition.reason, failures(sim)) == (["a-0"], "GangReleased", 0)


@pytest.mark.parametrize("verb", ["patch", "delete"])
@pytest.mark.parametrize("scheduler", ["kubeflux", "other"])
@scenario()
async def test_a_kill_in_the_middle_leaves_no_victim_gang_short(sim, verb, scheduler):
    await run_job(sim, 4, scheduler=scheduler)
    for index in range(4) if scheduler == "other" else ():
        sim.server.post(
            kinds.POD,
            f"default/a-{index}",
            {"metadata": {"annotations": {}}, "target": {"name": f"n{index}"}},
        )
    kill_at(sim, verb, 1)
    sim.server.create(b.pod("vip", gpus=8, priority=10))
    await sim.settle()
    assert len(sim.evicted()) == (verb == "delete")
    sim.remove("vip", *sim.evicted())
    sim.start_shim()
    await sim.settle(10)
    assert set(sim.placed()) == set(sim.evicted()) != set()
    assert failures(sim) == 0


@scenario()
async def test_a_successor_gives_a_marked_extra_back_to_its_job(sim):
    await run_job(sim, 2, labels={"fluence.group-size": "1"})
    kill_at(sim, "patch", 1)
    sim.server.create(b.pod("vip", gpus=8, priority=10))
    await sim.settle()
    assert sim.server.pod("a-1").metadata.finalizers == ()
    sim.remove("vip")
    sim.start_shim()
    await sim.settle(10)
    meta = sim.server.pod("a-1").metadata
    assert (sim.evicted(), meta.finalizers, DISRUPTED_BY in meta.labels) == ([], (TRACKING,), False)


@pytest.mark.parametrize(("minimum", "gone"), [(3, ["a-0", "a-1", "a-2"]), (2, ["a-2"])])
@scenario()
async def test_a_victim_with_only_the_condition_takes_its_gang_along_if_it_must(sim, minimum, gone):
    sim.server.create(b.nodes(3, gpus=8), b.gang("a", 3, minimum=minimum, gpus=8))
    await sim.settle()
    sim.kill("shim")
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    sim.server.patch(kinds.POD, "default/a-2", {"status": {"conditions": [condition]}})
    sim.start_shim()
    await sim.settle(10)
    assert sim.evicted() == gone


@scenario()
async def test_a_pod_whose_delete_is_refused_after_its_mark_is_tracked_again(sim):
    def refuse(_):
        raise ApiError(403)

    await run_job(sim, 1)
    intercept(sim, "delete", refuse)
    sim.server.create(b.pod("vip", gpus=8, priority=10))
    await sim.settle(3)
    pod = sim.server.pod("a-0")
    assert (pod.metadata.finalizers, pod.status.conditions[-1].status) == ((TRACKING,), "False")


@pytest.mark.parametrize(("peers", "gone"), [(["x"], 3), ([], 1)], ids=["gang", "lone-pods"])
@scenario()
async def test_a_successor_finishes_another_kubefluxs_stateful_set_only_if_it_is_a_gang(sim, peers, gone):
    notes = {"kubeflux.io/placement": json.dumps({"v": 1, "attempt": "x", "at": 0, "peers": peers})}
    pods = (b.pod(f"a-{i}", gpus=8, nodeName=f"n{i}", scheduler="other", annotations=notes) for i in range(3))
    sim.server.create(b.nodes(3, gpus=8), (owned(pod, "apps/v1", "StatefulSet", "a") for pod in pods))
    await sim.settle()
    patch = sim.server.patch
    kill_at(sim, "patch", 1)
    sim.server.create(b.pod("vip", gpus=8, priority=10))
    await sim.settle(10)
    sim.server.patch = patch
    sim.remove("vip")
    sim.start_shim()
    await sim.settle()
    assert len(sim.evicted()) == gone
