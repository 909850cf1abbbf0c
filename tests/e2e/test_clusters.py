"""Dispatch between real control planes, and the admission check, with the test playing Kueue's part."""

import asyncio

import pytest

from kubeflux.controllers.dispatch import marks
from kubeflux.controllers.dispatch.adapters import adapters_for
from kubeflux.controllers.kueue import ADMISSION_CHECK, WORKLOAD
from kubeflux.lab import builders as b
from kubeflux.workloads.jobset import JOBSET
from kuberuntime import kinds
from tests.support.chart import DISPATCH
from tests.support.examples import example, has

MANAGED = {"managedBy": "kubeflux.io/dispatch"}


async def dispatching(manager, *flags, **workers):
    """A function that starts the dispatcher afresh, with only the rights that the chart and the manual give it."""
    await manager.allow(DISPATCH)
    for name, worker in workers.items():
        await worker.create(example("two-clusters/worker-access.yaml"))
        flags += (f"--worker={name}={await worker.kubeconfig_of('kube-system', 'kubeflux-manager')}",)
    return lambda: manager.spawn("dispatch", "--kubeconfig", manager.confined, *flags)


async def test_a_job_follows_room_and_outlasts_its_worker(cluster, control_plane_factory):
    east, west = [await control_plane_factory(controllers=["job", "garbagecollector"]) for _ in range(2)]
    await east.create(b.nodes(2, gpus=8), b.job("theirs", spec={"suspend": True}))
    await west.create(b.nodes(1, gpus=8))
    for worker in (east, west):
        worker.start_scheduler()
    dispatch = await dispatching(cluster, "--worker-lost-timeout=3s", east=east, west=west)

    async def told(reason):
        return [each["note"] for each in await cluster.list(kinds.EVENT) if each["reason"] == reason]

    async def jobs(worker):
        return [each["metadata"]["name"] for each in await worker.list(kinds.JOB)]

    dispatch()
    await cluster.create(b.job("a", 2, gpus=8, spec=MANAGED), b.job("theirs", 2, gpus=8, spec=MANAGED))
    await east.bound("a-", 2)
    await cluster.poll(kinds.JOB, "a", lambda job: job["status"].get("active") == 2)

    async def both_refusals():
        return any("from elsewhere" in note and "room for 1 of 2" in note for note in await told("NoRoom"))

    await cluster.eventually(both_refusals)
    await cluster.delete(kinds.JOB, "theirs", propagation="Background")
    dispatch()
    east.plane.processes["apiserver"].freeze()
    await west.create(b.node("n1", gpus=8))
    await west.finish(*await west.bound("a-", 2))
    assert (await cluster.poll(kinds.JOB, "a", has("Complete")))["status"]["succeeded"] == 2
    east.plane.processes["apiserver"].thaw()

    async def swept():
        return (await jobs(east), await jobs(west)) == (["theirs"], [])

    await cluster.eventually(swept)
    assert await told("WorkerLost") == ["The cluster east is unreachable"]


async def test_only_one_worker_preempts_for_a_job(cluster, control_plane_factory):
    workers = {name: await control_plane_factory() for name in ("east", "west")}
    for worker in workers.values():
        await worker.priority("high", 9)
        await worker.create(b.node("n0", gpus=8))
        await worker.occupy("low", "n0", gpus=8)
        worker.start_scheduler()
    (await dispatching(cluster, **workers))()
    await cluster.create(b.job("a", gpus=8, priorityClassName="high", spec=MANAGED))
    await cluster.eventually(lambda: any(each.evicted() for each in workers.values()))
    chosen = marks.state_of(await cluster.get(kinds.JOB, "a")).preemptor
    await workers[chosen].remove("low")
    await workers.pop(chosen).poll(kinds.JOB, "a", lambda copy: not copy["spec"]["suspend"])
    assert [each.evicted() for each in workers.values()] == [[]]


async def test_a_copy_is_replaced_when_its_original_changes_and_removed_when_it_is_suspended(
    cluster, control_plane_factory
):
    worker = await control_plane_factory(controllers=["job", "garbagecollector"])
    await worker.create(b.nodes(4, gpus=8))
    worker.start_scheduler()
    worker.start_kubelet(default_runtime=3600)
    (await dispatching(cluster, "--leader-elect", w=worker))()
    await cluster.create(b.job("a", 1, 4, gpus=8, spec=MANAGED))
    await cluster.poll(kinds.JOB, "a", lambda job: job["status"].get("active") == 1)
    await cluster.patch(kinds.JOB, "a", {"spec": {"parallelism": 2}})
    await cluster.poll(kinds.JOB, "a", lambda job: job["status"].get("active") == 2)
    await cluster.patch(kinds.JOB, "a", {"spec": {"suspend": True}})
    await cluster.poll(kinds.JOB, "a", lambda job: has("Suspended")(job) and not job["status"].get("active"))
    assert await worker.list(kinds.JOB) == []
    await cluster.patch(kinds.JOB, "a", {"spec": {"suspend": False}})
    await cluster.poll(
        kinds.JOB, "a", lambda job: job["status"].get("active") == 2 and not has("Suspended")(job)
    )


async def install(kind, *clusters, spec=None):
    """A CRD for the kind, with a schema only for the given spec."""
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = (
        anything | {"properties": {"spec": {"type": "object", "properties": dict.fromkeys(spec, anything)}}}
        if spec
        else anything
    )
    version = {"name": kind.version, "served": True, "storage": True, "subresources": {"status": {}}}
    definition = {
        "group": kind.group,
        "scope": "Namespaced",
        "names": {"plural": kind.plural, "kind": kind.kind},
        "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
    }
    approval = {"api-approved.kubernetes.io": "unapproved, for a test"}  # a group under k8s.io needs it
    for each in clusters:
        crd = b.manifest(
            kinds.CRD.api_version, kinds.CRD.kind, str(kind), annotations=approval, spec=definition
        )
        await asyncio.to_thread(each.plane.install, [crd])


async def test_a_jobset_gets_room_for_all_its_jobs_and_its_end_is_mirrored(cluster, control_plane_factory):
    """The test plays JobSet's controller, on a CRD without a schema."""
    worker, kind = await control_plane_factory(), JOBSET
    await install(kind, cluster, worker)
    await worker.create(b.nodes(3, gpus=8))
    worker.start_scheduler()
    (await dispatching(cluster, w=worker))()
    jobs = [{"name": "w", "replicas": 2, "template": {"spec": b.job("a", 2, gpus=8)["spec"]}}]
    await cluster.create(
        b.manifest(kind.api_version, kind.kind, "a", "default", spec=MANAGED | {"replicatedJobs": jobs})
    )
    await worker.poll(kind, "a", lambda copy: "room for 3 of 4" in marks.answer_of(copy))
    await worker.create(b.node("n3", gpus=8))
    await worker.poll(kind, "a", lambda copy: not copy["spec"]["suspend"])
    await worker.patch(kind, "a", {"status": {"conditions": [condition("Completed")]}}, subresource="status")
    await cluster.poll(kind, "a", lambda job: "finalizers" not in job["metadata"] and has("Completed")(job))
    assert await worker.list(kind) == []


async def test_kinds_without_managed_by_go_only_where_they_can_wait_and_never_run_in_two_places(
    cluster, control_plane_factory
):
    worker = await control_plane_factory()
    lws, spark = (adapter.kind for adapter in adapters_for(["LeaderWorkerSet", "SparkApplication"]))
    await asyncio.gather(
        install(lws, cluster, worker),
        install(spark, cluster),
        install(spark, worker, spec=("driver", "executor")),
    )
    await worker.create(b.nodes(3, gpus=8))
    worker.start_scheduler()
    (await dispatching(cluster, w=worker))()

    async def told(reason, words):
        return any(
            each["reason"] == reason and words in each["note"] for each in await cluster.list(kinds.EVENT)
        )

    for made in (example(f"operators/{name}.yaml")[0] for name in ("leaderworkerset", "sparkapplication")):
        made["metadata"] |= {"namespace": "default", "labels": {marks.DISPATCH: "true"}}
        await cluster.create(made)
    await worker.poll(lws, "leaderworkerset", lambda copy: copy["spec"]["replicas"] == 2)
    await worker.patch(lws, "leaderworkerset", {"status": {"readyReplicas": 2}}, subresource="status")
    await cluster.poll(lws, "leaderworkerset", lambda job: job.get("status") == {"readyReplicas": 2})
    await cluster.eventually(lambda: told("NoRoom", "its SparkApplication cannot be suspended"))
    assert await worker.list(spark) == []
    meta = {"name": "leaderworkerset", "namespace": "default"}
    written = {"apiVersion": lws.api_version, "kind": lws.kind, "metadata": meta, "status": {"replicas": 2}}
    await cluster.client.apply(lws, written, manager="lws", force=True, subresource="status")
    await cluster.eventually(lambda: told("NotDispatched", "lws runs it in this cluster"))
    assert await worker.list(lws) == []


@pytest.fixture
async def kueue(cluster, shared):
    await cluster.allow("kueue.enabled=true")
    await cluster.install_crds(*shared.glob("crds/kueue.*.yaml"))
    await cluster.create(b.nodes(2, gpus=8), example("admission-check.yaml"))
    return cluster


def condition(kind):
    return {
        "type": kind,
        "status": "True",
        "reason": "Test",
        "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }


async def reserve_quota(cluster, name, assignment=None, **shape):
    template = {"spec": b.pod("p", gpus=8, **shape)["spec"]}
    spec = {"podSets": [{"name": "main", "count": 2, "template": template}]}
    (workload,) = await cluster.create(
        b.manifest(WORKLOAD.api_version, "Workload", name, "default", spec=spec)
    )
    check = {
        "name": "kubeflux-fit",
        "state": "Pending",
        "message": "",
        "lastTransitionTime": workload["metadata"]["creationTimestamp"],
    }
    admission = {
        "clusterQueue": "q",
        "podSetAssignments": [{"name": "main", "count": 2, **(assignment or {})}],
    }
    status = {"conditions": [condition("QuotaReserved")], "admission": admission, "admissionChecks": [check]}
    await cluster.patch(WORKLOAD, name, {"status": status}, subresource="status")


async def answer(cluster, name, state=None):
    def entry(workload):
        return workload["status"]["admissionChecks"][0]

    return entry(
        await cluster.poll(
            WORKLOAD, name, lambda w: entry(w)["message"] and state in (None, entry(w)["state"])
        )
    )


async def test_of_two_workloads_that_want_the_last_room_one_is_ready(kueue):
    await asyncio.gather(reserve_quota(kueue, "a"), reserve_quota(kueue, "b"))
    kueue.start_scheduler(config={"kueue": {}})
    await kueue.poll(ADMISSION_CHECK, "kubeflux-fit", lambda check: "status" in check)
    answers = {name: await answer(kueue, name) for name in "ab"}
    loser, winner = sorted(answers, key=lambda name: answers[name]["state"])
    assert (answers[loser]["state"], answers[winner]["state"]) == ("Pending", "Ready")
    await kueue.create(b.pod("thief", gpus=8))
    kueue.start_scheduler(config={"kueue": {}})  # a restart: the hold is rebuilt before anything is placed
    await kueue.waiting("thief")
    await kueue.remove("thief")
    await kueue.gang("w", 2, gpus=8, labels=answers[winner]["podSetUpdates"][0]["labels"])
    await kueue.finish(*await kueue.bound("w-", 2))
    await answer(kueue, loser, "Ready")
    await kueue.create(b.pod("next", gpus=8))
    await kueue.waiting("next")
    evicted = [condition("QuotaReserved"), condition("Evicted")]
    await kueue.patch(WORKLOAD, loser, {"status": {"conditions": evicted}}, subresource="status")
    await kueue.bound("next")


async def test_a_workload_is_rejected_retried_or_told_that_its_hold_lapsed(kueue):
    one_node = {
        "domainCount": 1,
        "valuesPerLevel": [{"individual": {"prefix": "n", "roots": ["0"]}}],
        "podCounts": {"universal": 2},
    }
    await reserve_quota(kueue, "foreign", scheduler="default-scheduler")
    await reserve_quota(kueue, "crowded", {"topologyAssignment": {"levels": [b.HOST], "slices": [one_node]}})
    await reserve_quota(kueue, "idle")
    kueue.start_scheduler(config={"kueue": {"hold": "3s"}})
    assert "default-scheduler" in (await answer(kueue, "foreign", "Rejected"))["message"]
    assert "room for" in (await answer(kueue, "crowded", "Retry"))["message"]
    assert "no pod was bound in time" in (await answer(kueue, "idle", "Retry"))["message"]
