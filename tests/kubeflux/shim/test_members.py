"""Who counts towards a gang's minimum: members that have succeeded, and members that cannot be made yet."""

import asyncio

import pytest

from kubeflux.controllers.gang_status import GangStatus, pod_group_status
from kubeflux.lab import builders as b
from kubeflux.sim.clock import now
from kubeflux.workloads.late import PATIENCE
from kubeflux.workloads.podgroup import on_nodes
from kuberuntime import kinds
from tests.support.sim.scenarios import scenario

KUEUE, LWS = "kueue.x-k8s.io/", "leaderworkerset.sigs.k8s.io/"
JOBSET = "jobset.sigs.k8s.io/"
INDEX = "batch.kubernetes.io/job-completion-index"
IN_VOLCANO = {"scheduling.k8s.io/group-name": "a"}


def volcano(**spec):
    return b.manifest("scheduling.volcano.sh/v1beta1", "PodGroup", "a", "default", spec=spec)


def native(**spec):
    return b.manifest("scheduling.k8s.io/v1alpha2", "PodGroup", "a", "default", spec=spec)


def stateful_set(name, **spec):
    return b.manifest("apps/v1", "StatefulSet", name, "default", spec=spec)


WAYS = {
    "PodGroup": ([b.pod_group("a", 3)], {b.GROUP_LABEL: "a"}, {}),
    "Fluence": ([], {b.GROUP_LABEL: "a", "fluence.group-size": "3"}, {}),
    "Volcano": ([volcano(minMember=3, minTaskMember={"w": 3})], {"volcano.sh/task-spec": "w"}, IN_VOLCANO),
    "Kueue": ([], {KUEUE + "pod-group-name": "a"}, {KUEUE + "pod-group-total-count": "3"}),
}
every_way = pytest.mark.parametrize("way", WAYS)


class Gang:
    """A gang of three, declared in one of the ways, with room for all."""

    def __init__(self, sim, way):
        objects, self._labels, self._notes = WAYS[way]
        self._server = sim.server
        sim.server.create(b.nodes(3, gpus=8), objects)

    def owner(self, manifest):
        self._server.create(manifest)
        kind, name = kinds.lookup(manifest["apiVersion"], manifest["kind"]), manifest["metadata"]["name"]
        uid = self._server.get(kind, f"default/{name}").uid
        return {
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "name": name,
            "uid": uid,
            "controller": True,
        }

    def job(self, name, size, labels=None, **status):
        made = b.job(name, size, labels=self._labels | (labels or {}), annotations=self._notes)
        return self.owner(made | {"status": status})

    def add(self, *names, owner=None, labels=None, notes=None):
        for name in names:
            pod = b.pod(
                name, gpus=8, labels=self._labels | (labels or {}), annotations=self._notes | (notes or {})
            )
            pod["metadata"]["ownerReferences"] = [owner] if owner else []
            self._server.create(pod)


async def running(sim, way):
    gang = Gang(sim, way)
    gang.add("a-0", "a-1", "a-2")
    await sim.settle()
    return gang


@every_way
@scenario()
async def test_a_clean_exit_on_deletion_is_not_success(sim, way):
    gang = await running(sim, way)
    for name in ("a-0", "a-1"):
        sim.server.delete(kinds.POD, f"default/{name}")
        sim.server.set_phase(name, "Succeeded")
    gang.add("again")
    await sim.settle()
    assert "needs 3 pods, and has 2 ready" in sim.why("again")


@every_way
@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("finalizer", [False, True])
@scenario()
async def test_a_member_that_succeeded_counts_after_it_is_collected(sim, way, restart, finalizer):
    status = asyncio.create_task(GangStatus(sim.api, sim.cache, sim.shim.backlog, sim.shim.gangs, now).run())
    gang = await running(sim, way)
    sim.server.set_phase("a-0", "Succeeded")
    await sim.settle()
    sim.server.delete(kinds.POD, "default/a-0") if finalizer else sim.remove("a-0")
    await sim.settle()
    status.cancel()
    if restart:
        sim.kill("shim")
        sim.start_shim()
    sim.remove("a-1")
    gang.add("retry")
    await sim.settle()
    assert sim.placed("retry")


@every_way
@scenario()
async def test_a_new_run_owes_nothing_to_the_last_ones_collected_members(sim, way):
    gang = await running(sim, way)
    sim.server.set_phase("a-0", "Succeeded")
    await sim.settle()
    sim.remove("a-0")
    for name in ("a-1", "a-2"):
        sim.server.delete(kinds.POD, f"default/{name}")
    gang.add("again-0", "again-1")
    await sim.settle()
    assert "needs 3 pods, and has 2 ready" in sim.why("again-0")


@every_way
@pytest.mark.parametrize("finalizer", [False, True])
@scenario()
async def test_the_last_runs_members_do_not_count_when_they_are_collected_late(sim, way, finalizer):
    gang = Gang(sim, way)
    gang.add("a-0", "a-1", "a-2", owner=gang.owner(b.manifest("v1", "Pod", "first", "default")))
    await sim.settle()
    for name in sim.placed():
        sim.server.set_phase(name, "Succeeded")
    await sim.settle()
    gang.add("again", owner=gang.owner(b.manifest("v1", "Pod", "second", "default")))
    await sim.settle()
    for name in sim.placed("a-"):
        sim.server.delete(kinds.POD, f"default/{name}") if finalizer else sim.remove(name)
    await sim.settle()
    assert not sim.placed("again")
    assert "needs 3 pods, and has 1 ready" in sim.why("again")


@every_way
@scenario()
async def test_a_job_counts_its_collected_members_in_any_group(sim, way):
    gang = Gang(sim, way)
    gang.add("a-1", "a-2", owner=gang.job("a", 3, succeeded=1))
    await sim.settle()
    assert len(sim.placed()) == 2


def test_a_groups_status_counts_the_same_successes():
    def ended(name, **meta):
        pod = b.pod(name) | {"status": {"phase": "Succeeded"}}
        return b.typed(pod | {"metadata": pod["metadata"] | meta})

    group = b.typed(b.pod_group("a", 2))
    pods = [ended("done"), ended("stopped", deletionTimestamp="2026-01-01T00:00:00Z")]
    assert pod_group_status(group, pods, 0) == {"phase": "Pending", "succeeded": 1}
    assert pod_group_status(group, pods, 0, collected=1)["phase"] == "Finished"


def ordered_set(gang):
    gang.add("a-0", owner=gang.owner(stateful_set("a", replicas=3)))


def exclusive_job(gang, **more):
    notes = {"alpha.jobset.sigs.k8s.io/exclusive-topology": b.RACK, INDEX: "0", **more}
    gang.add("a-0", owner=gang.job("a", 3), notes=notes)


def rollout(gang):
    new = b.manifest("apps/v1", "ReplicaSet", "new", "default", spec={"replicas": 1})
    parent = gang.owner(b.manifest("apps/v1", "Deployment", "a", "default", spec={"replicas": 3}))
    new["metadata"]["ownerReferences"] = [parent]
    gang.add("a-0", owner=gang.owner(new))


def leader(gang, **notes):
    gang.add("a-0", labels={LWS + "worker-index": "0"}, notes={LWS + "size": "3", **notes})


def mpi_workers(gang, *names):
    gang.add(*names, labels={"training.kubeflow.org/job-role": "worker"})


def job_of_a_set(gang, jobs):
    labels = {JOBSET + "jobset-name": "set", JOBSET + "global-replicas": str(jobs)}
    gang.add("a-0", owner=gang.job("a", 1, labels), labels=labels)
    return labels


AT_ONCE = {
    "an ordered StatefulSet": ordered_set,
    "an exclusive Job": exclusive_job,
    "a rollout": rollout,
    "a Spark driver": lambda gang: gang.add("a-0", labels={"spark-role": "driver"}),
    "an exclusive leader": lambda gang: leader(gang, **{LWS + "exclusive-topology": b.RACK}),
}
AFTER_A_WHILE = {
    "LeaderReady": leader,
    "a late launcher": lambda gang: mpi_workers(gang, "a-0", "a-1"),
    "dependsOn": lambda gang: job_of_a_set(gang, 2),
    "fast admission": lambda gang: gang.add("a-0", notes={KUEUE + "pod-group-fast-admission": "true"}),
}
NEVER = {
    "a Job by node selector": lambda gang: exclusive_job(
        gang, **{"alpha.jobset.sigs.k8s.io/node-selector": ""}
    ),
    "a leader whose workers are coming": lambda gang: (leader(gang), gang.owner(stateful_set("a-0"))),
    "a missing worker": lambda gang: mpi_workers(gang, "a-0"),
    "a JobSet with all its Jobs": lambda gang: gang.job("b", 2, job_of_a_set(gang, 2)),
}


@every_way
@pytest.mark.parametrize("case", [*AT_ONCE, *AFTER_A_WHILE, *NEVER])
@scenario()
async def test_a_gang_waits_only_for_members_that_can_be_made(sim, way, case):
    (AT_ONCE | AFTER_A_WHILE | NEVER)[case](Gang(sim, way))
    await sim.settle(PATIENCE - 1)
    assert bool(sim.placed()) == (case in AT_ONCE)
    await sim.settle(2)
    assert bool(sim.placed()) == (case not in NEVER)


@scenario()
async def test_a_leaders_followers_start_together(sim):
    gang = Gang(sim, "PodGroup")
    exclusive_job(gang)
    await sim.settle()
    gang.add("a-1")
    await sim.settle(60)
    assert list(sim.placed()) == ["a-0"]
    gang.add("a-2")
    await sim.settle()
    assert len(sim.placed()) == 3


@every_way
@scenario()
async def test_a_job_that_depends_on_a_completed_one_starts(sim, way):
    gang, labels = Gang(sim, way), {JOBSET + "jobset-name": "set", JOBSET + "global-replicas": "2"}
    gang.job("first", 1, labels, succeeded=1)
    gang.add("a-0", "a-1", owner=gang.job("second", 2, labels), labels=labels)
    await sim.settle()
    assert len(sim.placed()) == 2


@scenario()
async def test_a_volcano_job_does_not_wait_for_a_dependent_task(sim):
    gang = Gang(sim, "Volcano")
    sim.server.create(volcano(minMember=3, minTaskMember={"w": 2, "after": 1}))
    gang.add("a-0", "a-1", labels={"volcano.sh/job-name": "a"})
    await sim.settle(PATIENCE + 1)
    assert len(sim.placed()) == 2


@scenario()
async def test_a_min_member_below_the_tasks_sum_wins(sim):
    gang = Gang(sim, "Volcano")
    sim.server.create(volcano(minMember=2, minTaskMember={"w": 4}))
    gang.add("a-0", "a-1", "a-2", "a-3")
    await sim.settle()
    assert len(sim.placed()) == 3


def test_only_what_nodes_offer_is_read_from_min_resources():
    others = (
        "pods",
        "count/pods",
        "limits.cpu",
        f"limits.{b.GPU}",
        "requests.storage",
        "persistentvolumeclaims",
    )
    totals = dict.fromkeys((*others, "fast.storageclass.storage.k8s.io/requests.storage"), "9")
    totals |= {"cpu": "2", "requests.cpu": "2", f"requests.{b.GPU}": "8", "hugepages-2Mi": "4"}
    assert on_nodes(totals) == {"cpu": 2000, b.GPU: 8, "hugepages-2Mi": 4}


@pytest.mark.parametrize(("policy", "evicted"), [("Never", []), ("PreemptLowerPriority", ["old"])])
@pytest.mark.parametrize("kind", ["Volcano", "Grove", "native", "native, by its own field"])
@scenario()
async def test_a_groups_class_says_whether_it_preempts(sim, kind, policy, evicted):
    groups = [{"name": "w", "minReplicas": 1, "podReferences": [{"name": "p"}]}]
    grove = {"podgroups": groups, "priorityClassName": "c"}
    in_native = {"schedulingGroup": {"podGroupName": "a"}}
    group, joins = {
        "Volcano": (volcano(minMember=1, priorityClassName="c"), {"annotations": IN_VOLCANO}),
        "Grove": (b.manifest("scheduler.grove.io/v1alpha1", "PodGang", "a", "default", spec=grove), {}),
        "native": (native(priority=100, priorityClassName="c"), in_native),
        "native, by its own field": (native(priority=100, preemptionPolicy=policy), in_native),
    }[kind]
    sim.server.create(b.node("n0", gpus=8), b.pod("old", gpus=8, nodeName="n0"), group)
    sim.server.create(b.priority_class("c", 100, preemptionPolicy=policy))
    await sim.settle()
    sim.server.create(b.pod("p", gpus=8, **joins))
    await sim.settle()
    assert sim.evicted() == evicted


SLICES = {KUEUE + "podset-slice-required-topology": b.RACK, KUEUE + "podset-slice-size": "2"}


def two_racks(sim):
    sim.server.create(b.node(f"{rack}{i}", gpus=8, rack=rack) for rack in "xy" for i in range(2))


@pytest.mark.parametrize("told_by", ["an offset", "ordinals", "a leader"])
@scenario()
async def test_slices_count_from_the_first_index(sim, told_by):
    gang = Gang(sim, "PodGroup")
    two_racks(sim)
    sim.server.create(b.pod_group("a", 4))
    spec = {"replicas": 4, "podManagementPolicy": "Parallel", "ordinals": {"start": 1}}
    owner = gang.owner(stateful_set("a", **spec)) if told_by == "ordinals" else None
    notes = SLICES | ({KUEUE + "pod-index-offset": "1"} if told_by == "an offset" else {})
    if told_by == "a leader":
        sim.server.create(b.pod("leader", group="a", labels={LWS + "worker-index": "0"}))
    for index in range(1, 5):
        gang.add(f"a-{index}", owner=owner, labels={LWS + "worker-index": str(index)}, notes=notes)
    await sim.settle()
    assert "".join(node[0] for _, node in sorted(sim.placed("a-").items())) in ("xxyy", "yyxx")


@scenario()
async def test_slices_that_kueue_has_assigned_are_not_cut_again(sim):
    two_racks(sim)
    hosts = {"a-0": "x0", "a-1": "y0", "a-2": "x1", "a-3": "y1"}
    marks = {"group": "a", "labels": {KUEUE + "podset": "main"}, "annotations": SLICES}
    sim.server.create(b.pod_group("a", 4))
    sim.server.create(b.pod(name, nodeSelector={b.HOST: host}, **marks) for name, host in hosts.items())
    await sim.settle()
    assert sim.placed() == hosts


@scenario()
async def test_a_late_task_excuses_no_member_of_another_task(sim):
    sim.server.create(b.nodes(4, gpus=8), volcano(minMember=5, minTaskMember={"ps": 2, "w": 2, "late": 1}))
    for name in ("ps-0", "ps-1", "ps-2", "w-0"):
        labels = {"volcano.sh/job-name": "a", "volcano.sh/task-spec": name.partition("-")[0]}
        sim.server.create(b.pod(name, gpus=8, labels=labels, annotations=IN_VOLCANO))
    await sim.settle(PATIENCE + 2)
    assert not sim.placed()
    assert "w of VolcanoPodGroup default/a needs 2 pods, and has 1 ready" in sim.why("w-0")
