"""Preemption takes no more than it must, and leaves other schedulers' preemptors their room."""

import json
from contextlib import suppress
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from kubeflux.answers.dry_run import DryRun
from kubeflux.answers.snapshot import load_snapshot
from kubeflux.lab import builders as b
from kubeflux.sim.clock import now
from kuberuntime import kinds
from kuberuntime.objects.meta import format_time
from sidecar.api import wire
from sidecar.engine import Engine
from tests.support.manifests import (
    allocated,
    budget,
    in_volcano,
    lasting,
    owned,
    running,
    using,
    volcano_group,
)
from tests.support.sim.scenarios import scenario
from tests.support.snapshots import NOW, snapshot

LWS, KUBEFLOW, JOBSET = "leaderworkerset.sigs.k8s.io/", "training.kubeflow.org/", "jobset.sigs.k8s.io/"


def vip(gpus=8, **spec):
    return b.pod("vip", gpus=gpus, priority=9, **spec)


def terminate(sim, name, grace):
    pod = sim.server.pod(name)
    meta = replace(pod.metadata, deletion_timestamp=format_time(now() + grace))
    sim.server.put(kinds.POD, replace(pod, metadata=meta))


async def preemptor(*manifests):
    """A function that asks the sidecar for the victims of the one waiting gang, and whether each goes whole."""
    cluster = snapshot(*manifests)
    with (
        patch.object(Engine, "match", autospec=True, side_effect=InterruptedError) as match,
        suppress(ExceptionGroup),
    ):
        await DryRun(cluster.cache(), cluster.config, NOW).waiting()
    engine, request = match.call_args.args
    (attempt,) = request.attempts

    def ask(*undeletable):
        uids = [each.uid for each in engine.context.pods.values() if each.name in undeletable]
        preempted = engine.preempt(wire.Preempt(engine.sessions.current, attempt, undeletable=uids))
        return {victim.name: victim.whole for victim in preempted.victims}

    return ask


# Pods that are going anyway


@pytest.mark.parametrize("priority", [0, 9, 99])
@scenario()
async def test_a_gang_waits_for_a_terminating_pod_and_is_told_when_it_starts(sim, priority):
    sim.server.create(b.nodes(2, gpus=8), running("going", "n0", priority=priority), running("low", "n1"))
    terminate(sim, "going", 100)
    await sim.settle()
    sim.server.create(vip())
    await sim.settle(20)
    assert (sim.evicted(), sim.estimate("vip")) == (["going"], pytest.approx(78, abs=2))
    sim.remove("going")
    await sim.settle()
    assert sim.placed("vip") == {"vip": "n0"}


@scenario()
async def test_room_that_was_won_is_kept_while_a_peer_is_the_last_to_leave(sim):
    sim.server.create(b.nodes(3, gpus=8), running("going", "n0", priority=9), running("low", "n1"))
    sim.server.create(running("spared", "n2", priority=1))
    terminate(sim, "going", 100)
    await sim.settle()
    sim.server.create(b.gang("vip", 2, gpus=8, priority=9))
    await sim.settle()
    assert sim.evicted() == ["going", "low"]
    sim.remove("low")
    sim.server.create(b.pod("thief", gpus=8, annotations=lasting("1s")))
    await sim.settle(30)
    assert sim.placed() == {"going": "n0", "spared": "n2"}


@pytest.mark.parametrize("priority", [0, 9])
@scenario()
async def test_a_pod_that_is_stuck_terminating_is_given_up_on(sim, priority):
    sim.server.create(b.nodes(2, gpus=8), running("stuck", "n0", priority=priority), running("low", "n1"))
    terminate(sim, "stuck", 30)
    await sim.settle()
    sim.server.create(vip())
    await sim.settle(320)
    assert sim.evicted() == ["stuck"]
    await sim.settle(20)
    assert sim.evicted() == ["low", "stuck"]


@scenario()
async def test_our_own_victim_is_given_up_on_when_it_is_stuck(sim):
    sim.server.create(b.nodes(2, gpus=8), running("stuck", "n0"), running("next", "n1", priority=1), vip())
    await sim.settle(290)
    assert sim.evicted() == ["stuck"]
    await sim.settle(20)
    sim.remove(*set(sim.evicted()) - {"stuck"})
    await sim.settle()
    assert sim.placed() == {"stuck": "n0", "vip": "n1"}


@pytest.mark.parametrize(
    ("minimum", "first", "second"),
    [
        pytest.param(2, {"g0": True, "g1": True}, {"dear": True}, id="whole"),
        pytest.param(1, {"g1": False}, {"g0": False}, id="extra"),
    ],
)
async def test_victims_are_named_again_as_they_were_unless_one_cannot_be_deleted(minimum, first, second):
    members = (running(f"g{i}", f"n{i}", group="g") for i in range(2))
    ask = await preemptor(
        b.nodes(3, gpus=8), b.pod_group("g", minimum), members, running("dear", "n2", priority=5), vip()
    )
    assert [ask(), ask(), ask("g1"), ask("g0", "g1", "dear")] == [first, first, second, {}]


# Bystanders


async def test_pods_that_are_not_in_the_way_are_spared_among_hundreds_that_are():
    ask = await preemptor(
        b.nodes(40, gpus=8),
        (running(f"gpu{i}", f"n{i // 8}", gpus=1, priority=1) for i in range(320)),
        (running(f"web{i}", f"n{i // 2}", gpus=0) for i in range(80)),
        b.gang("vip", 40, gpus=8, priority=9),
    )
    assert ask().keys() == {f"gpu{i}" for i in range(320)}


async def test_only_the_holders_of_devices_go_among_hundreds():
    nodes = [f"n{i}" for i in range(150)]
    pods = [b.pod(f"vip-{node}", group="vip", priority=9, **using(f"for-{node}")) for node in nodes]
    claims = (
        owned(b.resource_claim(f"for-{node}"), "v1", "Pod", f"vip-{node}", b.typed(pod).uid)
        for node, pod in zip(nodes, pods, strict=True)
    )
    ask = await preemptor(
        b.nodes(150),
        *([b.resource_slice(node, 1), allocated(node, node)] for node in nodes),
        (running(f"gpu-{node}", node, gpus=0, priority=1, **using(node)) for node in nodes),
        (running(f"web-{node}", node, gpus=0) for node in nodes),
        [b.device_class(), b.pod_group("vip", 150), *pods, *claims],
    )
    assert ask().keys() == {f"gpu-{node}" for node in nodes}


async def test_small_pods_are_spared_when_the_job_that_must_go_frees_enough():
    ask = await preemptor(
        b.nodes(101, gpus=8),
        (running(f"small{i}", f"n{i // 8}", gpus=1) for i in range(400)),
        (running(f"big{i}", f"n{i}", group="big", priority=1) for i in range(50, 101)),
        b.gang("vip", 51, gpus=8, priority=9),
    )
    assert ask().keys() == {f"big{i}" for i in range(50, 101)}


# Drivers

ROLES = {
    "spark": ({"spark-app-selector": "a"}, "spark-role", "driver", "executor"),
    "ray": ({"ray.io/cluster": "a"}, "ray.io/node-type", "head", "worker"),
    "lws": ({f"{LWS}name": "a", f"{LWS}group-index": "0"}, f"{LWS}worker-index", "0", "1"),
    "mpi": ({f"{KUBEFLOW}job-name": "a"}, f"{KUBEFLOW}job-role", "launcher", "worker"),
    "pytorch": ({f"{KUBEFLOW}job-name": "a"}, f"{KUBEFLOW}replica-type", "master", "worker"),
    "jobset": ({f"{JOBSET}jobset-name": "a"}, f"{JOBSET}replicatedjob-name", "launcher", "node"),
    "volcano": ({"volcano.sh/job-name": "a"}, "volcano.sh/task-spec", "master", "worker"),
}


def crew(operator, worker_priority=0, **both):
    job, role, driver, worker = ROLES[operator]
    return [
        running("worker", "n0", labels=job | {role: worker}, priority=worker_priority, **both),
        running("driver", "n1", labels=job | {role: driver}, **both),
    ]


@pytest.mark.parametrize("group", [{}, {"group": "g"}], ids=["lone-pods", "elastic"])
@pytest.mark.parametrize("operator", ROLES)
async def test_a_worker_goes_before_its_driver_and_never_stays_without_it(operator, group):
    cluster = b.nodes(2, gpus=8), b.pod_group("g", 1), crew(operator, **group)
    assert (await preemptor(*cluster, vip()))().keys() == {"worker"}
    assert (await preemptor(*cluster, vip(nodeSelector={b.HOST: "n1"})))() == {"driver": True, "worker": True}


async def test_a_driver_stays_for_a_worker_that_must():
    ask = await preemptor(b.nodes(2, gpus=8), crew("ray", worker_priority=9), vip())
    assert ask() == {}


@pytest.mark.parametrize("operator", ROLES)
async def test_a_worker_never_preempts_its_own_driver(operator):
    job, role, driver, worker = ROLES[operator]
    ask = await preemptor(
        b.nodes(2, gpus=8),
        running("driver", "n0", labels=job | {role: driver}),
        running("dear", "n1", priority=5),
        vip(labels=job | {role: worker}),
    )
    assert ask().keys() == {"dear"}


async def test_a_driver_takes_only_its_own_workers_out_of_an_elastic_gang():
    ask = await preemptor(
        b.nodes(3, gpus=8),
        b.pod_group("g", 1),
        [*crew("lws", group="g"), running("other", "n2", group="g")],
        vip(nodeSelector={b.HOST: "n1"}),
    )
    assert ask() == {"driver": False, "worker": False}


@pytest.mark.parametrize("group", [{}, {"group": "g"}], ids=["lone-pods", "elastic"])
@pytest.mark.parametrize("pinned", [False, True])
@scenario()
async def test_a_pod_of_ours_goes_before_the_pod_that_owns_it(sim, group, pinned):
    sim.server.create(b.nodes(2, gpus=8), b.pod_group("g", 1), b.pod("z", gpus=8, **group))
    await sim.settle()
    sim.server.create(owned(b.pod("a", gpus=8, **group), "v1", "Pod", "z", sim.server.pod("z").uid))
    await sim.settle()
    sim.server.create(vip(nodeSelector={b.HOST: sim.placed()["z"]} if pinned else {}))
    await sim.settle()
    assert sim.evicted() == (["a", "z"] if pinned else ["a"])


# Budgets, and other schedulers' gangs


@pytest.mark.parametrize(
    ("spec", "victim"), [({"selector": {}}, "dear"), ({}, "cheap")], ids=["empty", "null"]
)
async def test_an_empty_selector_guards_its_namespace_and_a_null_one_nothing(spec, victim):
    dear = running("dear", "n1", priority=5)
    dear["metadata"]["namespace"] = "elsewhere"
    ask = await preemptor(
        b.nodes(2, gpus=8), budget("all", 0) | {"spec": spec}, running("cheap", "n0"), dear, vip()
    )
    assert ask().keys() == {victim}


@pytest.mark.parametrize("owner", [None, ("batch/v1", "Job"), ("apps/v1", "StatefulSet")])
async def test_another_kubefluxs_gang_goes_whole(owner):
    placement = {"kubeflux.io/placement": json.dumps({"v": 1, "attempt": "x", "at": NOW, "peers": ["y"]})}
    spec = {"gpus": 8, "scheduler": "kubeflux-b", "annotations": placement} | (
        {} if owner else {"group": "g"}
    )
    pods = [b.pod(f"g{i}", nodeName=f"n{i}", **spec) for i in range(2)]
    pods = [owned(pod, *owner, "g") for pod in pods] if owner else pods
    ask = await preemptor(b.nodes(2, gpus=8), b.pod_group("g", 2), pods, vip())
    assert ask() == {"g0": True, "g1": True}


@scenario()
async def test_our_job_that_is_no_gang_loses_one_pod(sim):
    sim.server.create(b.nodes(2, gpus=8), b.job("j", 2, asks={"kubeflux.io/gang": "false"}, gpus=8))
    uid = sim.server.get(kinds.JOB, "default/j").metadata.uid
    sim.server.create(owned(b.pod(f"j-{i}", gpus=8), "batch/v1", "Job", "j", uid) for i in range(2))
    await sim.settle()
    sim.server.create(vip())
    await sim.settle()
    assert (len(sim.placed("j-")), len(sim.evicted())) == (2, 1)


@pytest.mark.parametrize(
    ("minimum", "tasks", "node", "victims"),
    [
        pytest.param(2, {"ps": 1, "worker": 1}, "n1", {"worker1"}, id="a-task-has-an-extra"),
        pytest.param(2, {"ps": 1, "worker": 1}, "n0", {"ps0", "worker1", "worker2"}, id="a-task-has-none"),
        pytest.param(2, {"ps": 1, "worker": 2}, "n0", {"ps0"}, id="min-member-is-below-the-sum"),
    ],
)
async def test_another_schedulers_volcano_group_has_volcanos_minimum(minimum, tasks, node, victims):
    pods = [
        b.pod(f"{task}{i}", gpus=8, nodeName=f"n{i}", scheduler="volcano", **in_volcano("g"))
        for i, task in enumerate(["ps", "worker", "worker"])
    ]
    for pod in pods:
        pod["metadata"]["annotations"]["volcano.sh/task-spec"] = pod["metadata"]["name"][:-1]
    group = volcano_group("g", minMember=minimum, minTaskMember=tasks)
    ask = await preemptor(b.nodes(3, gpus=8), group, pods, vip(nodeSelector={b.HOST: node}))
    assert ask().keys() == victims


# Other schedulers' nominees


def nominee(gpus=8):
    return b.pod("theirs", gpus=gpus, priority=5, scheduler="other") | {"status": {"nominatedNodeName": "n0"}}


@pytest.mark.parametrize(("priority", "placed"), [(0, 1), (5, 1), (6, 2)])
@scenario()
async def test_a_nominees_room_is_open_only_to_a_higher_priority(sim, priority, placed):
    sim.server.create(nominee(gpus=4))
    await sim.settle()
    sim.server.create(b.node("n0", gpus=8), (b.pod(f"p{i}", gpus=4, priority=priority) for i in range(2)))
    await sim.settle()
    assert len(sim.placed()) == placed


@pytest.mark.parametrize("ending", ["cleared", "moved", "deleted", "bound-elsewhere"])
@scenario()
async def test_a_nominees_room_comes_free_when_the_nomination_ends(sim, ending):
    sim.server.create(b.nodes(2, gpus=8), nominee())
    await sim.settle()
    sim.server.create(b.pod("ours", gpus=8, nodeSelector={b.HOST: "n0"}))
    await sim.settle(30)
    assert sim.placed() == {}
    pod = sim.server.pod("theirs")
    if ending == "deleted":
        sim.remove("theirs")
    elif ending == "bound-elsewhere":
        sim.server.put(kinds.POD, replace(pod, spec=replace(pod.spec, node_name="n1")))
    else:
        status = replace(pod.status, nominated_node_name="n1" if ending == "moved" else "")
        sim.server.put(kinds.POD, replace(pod, status=status))
    await sim.settle()
    assert sim.placed("ours") == {"ours": "n0"}


@scenario()
async def test_a_nominees_victim_is_not_counted_on_and_its_node_may_go(sim):
    sim.server.create(b.nodes(2, gpus=8), running("victim", "n0"), running("low", "n1"), nominee())
    terminate(sim, "victim", 30)
    await sim.settle()
    sim.server.create(b.pod("ours", gpus=8, priority=5))
    await sim.settle()
    assert sim.evicted() == ["low", "victim"]
    sim.server.remove(kinds.NODE, "n0")
    sim.remove("low")
    await sim.settle()
    assert sim.placed("ours") == {"ours": "n1"}


async def test_a_saved_snapshot_shows_whom_a_gang_waits_behind(tmp_path):
    (tmp_path / "now.json").write_bytes(
        snapshot(b.node("n0", gpus=8), nominee(), b.pod("ours", gpus=8)).dump()
    )
    cluster = load_snapshot(tmp_path / "now.json", None)
    (row,) = await DryRun(cluster.cache(), cluster.config, NOW).waiting()
    assert (row.placement, row.behind) == ({}, ["Pod default/theirs"])
