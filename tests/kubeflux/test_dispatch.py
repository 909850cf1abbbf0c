"""Every operator's kind on its way to a worker: claimed, offered, held, started and mirrored."""

import asyncio
from types import SimpleNamespace

import pytest

from kubeflux.answers.whatif import what_if
from kubeflux.controllers.dispatch import marks
from kubeflux.controllers.dispatch.adapters import all_adapters
from kubeflux.controllers.dispatch.manager import Dispatcher, originals
from kubeflux.controllers.dispatch.offers import Offers
from kubeflux.controllers.dispatch.worker import Worker
from kubeflux.lab import builders as b
from kuberuntime.cache import StaticCache
from sidecar.api.annotations import ANSWER, DISPATCH, STARTS_WITH
from tests.support.sim.operators import Operators
from tests.support.sim.operators_jobs import SIZE, WAYS, job, racks
from tests.support.sim.scenarios import scenario
from tests.support.snapshots import snapshot


def adapter_of(made):
    wanted = made["apiVersion"], made["kind"]
    return next(each for each in all_adapters().values() if (each.kind.api_version, each.kind.kind) == wanted)


def offer(made):
    copy = marks.offer(adapter_of(made), made, marks.State("u"), "hub", "kubeflux")
    return made | copy | {"metadata": copy["metadata"] | {"uid": "c", "resourceVersion": "1"}}


def resumed(copy):
    patch = adapter_of(copy).resumption(copy)
    notes = {key: value for key, value in copy["metadata"]["annotations"].items() if key != STARTS_WITH}
    return copy | {
        "metadata": copy["metadata"] | {"annotations": notes},
        "spec": copy["spec"] | patch["spec"],
    }


async def answered(sim, copy, *references):
    """The worker's answers, a list that grows."""

    async def patch(kind, key, change):
        answers.append(change["metadata"]["annotations"][ANSWER])

    answers = []
    sim.kill("shim")
    sim.start_shim()
    offers = Offers(SimpleNamespace(patch=patch), sim.cache, sim.shim.holds, sim.shim.session).controller
    sim.shim.scheduler.on_session(offers.on_session)
    sim.offers = asyncio.create_task(offers.run())
    sim.server.create(*references)
    sim.cache.put(copy, adapter_of(copy).kind)
    await sim.settle()
    return answers


@pytest.mark.parametrize("way", ["trainjob", "pytorch", "tensorflow", "mpi", "raycluster", "rayjob"])
def test_a_kind_that_accepts_only_multikueue_needs_that_and_our_label(way):
    made = job(way, "a")[-1]
    made["metadata"]["labels"] = {DISPATCH: "true"}
    adapter = adapter_of(made)
    assert not marks.is_ours(adapter, made)
    adapter.suspend(made)
    adapter.controls(made)["managedBy"] = "kueue.x-k8s.io/multikueue"
    assert marks.is_ours(adapter, made)
    assert not marks.is_ours(adapter, offer(made))
    assert not marks.is_ours(adapter, made | {"metadata": {"name": "a"}})


@pytest.mark.parametrize("way", ["lws", "spark", "volcano"])
def test_a_kind_without_managed_by_needs_our_label_and_no_operator_on_the_manager(way):
    (made,) = job(way, "a")
    adapter = adapter_of(made)
    assert not marks.is_ours(adapter, made)
    writes = [{"manager": "kubectl"}, {"manager": "kubeflux", "subresource": "status"}]
    made["metadata"] |= {"labels": {DISPATCH: "true"}, "managedFields": writes}
    assert (marks.is_ours(adapter, made), marks.local_operator(adapter, made)) == (True, None)
    assert not marks.is_ours(adapter, offer(made))
    writes.append({"manager": "its-operator", "subresource": "status"})
    assert marks.local_operator(adapter, made) == "its-operator"


@pytest.mark.parametrize("way", [way for way in WAYS if way != "jobset-complete"])  # stages share one hold
@scenario()
async def test_room_is_held_for_all_its_pods_and_they_use_it(sim, way):
    *first, last = racks(1)
    sim.server.create(first)
    *references, made = job(way, "a")
    answers = await answered(sim, copy := offer(made), *references)
    assert adapter_of(copy).is_suspended(copy)
    assert marks.HELD not in answers
    sim.server.create(last)
    await sim.settle()
    sim.server.create(b.pod("thief", gpus=8))
    await sim.settle()
    assert (answers[-1], sim.placed()) == (marks.HELD, {})
    sim.offers.cancel()
    run = Operators(sim.server).submit([resumed(copy)], SIZE, start_up=1)
    run.references = references
    await sim.settle(20)
    assert (len(run.bound()), sim.placed("thief")) == (SIZE, {})


@scenario()
async def test_every_group_of_a_leader_worker_set_is_held_in_its_own_domain(sim):
    (made,) = job("lws-exclusive", "a")
    made["spec"]["replicas"] = 2
    *nodes, last = racks(2)
    sim.server.create(nodes, b.node("stray", gpus=8, rack="other"))
    answers = await answered(sim, copy := offer(made))
    assert (copy["spec"]["replicas"], resumed(copy)["spec"]["replicas"]) == (0, 2)
    assert marks.HELD not in answers
    sim.server.create(last)
    await sim.settle()
    sim.offers.cancel()
    assert answers[-1] == marks.HELD


@scenario()
async def test_exclusive_groups_are_not_held_in_one_domain_and_their_pods_use_the_hold(sim):
    (made,) = job("lws-exclusive", "a")
    made["spec"]["replicas"] = 2
    sim.server.create([b.node(f"big{each}", gpus=8, rack="big") for each in range(2 * SIZE)])
    answers = await answered(sim, copy := offer(made))
    assert marks.HELD not in answers
    sim.server.create(racks(1))
    await sim.settle()
    sim.offers.cancel()
    assert answers[-1] == marks.HELD
    run = Operators(sim.server).submit([resumed(copy)], 2 * SIZE, start_up=1)
    await sim.settle(20)
    assert len(run.bound()) == 2 * SIZE


def ray_cluster_of_a_started_rayjob():
    """KubeRay gives it the labels and annotations of its RayJob."""
    made = offer(job("raycluster", "a")[0])
    made["spec"]["suspend"] = False
    made["metadata"]["annotations"][ANSWER] = marks.HELD
    owner = {"apiVersion": "ray.io/v1", "kind": "RayJob", "name": "a", "uid": "j", "controller": True}
    made["metadata"]["ownerReferences"] = [owner]
    return made


async def test_what_inherits_the_labels_of_a_copy_is_not_swept(monkeypatch):
    async def delete(kind, key, **options):
        deleted.append(key)

    inherited, stray = ray_cluster_of_a_started_rayjob(), offer(job("raycluster", "stray")[0])
    deleted, adapter = [], adapter_of(stray)
    monkeypatch.setattr(f"{Worker.__module__}.InformerCache", lambda _: StaticCache([inherited, stray]))
    worker = Worker(
        "w", SimpleNamespace(delete=delete), originals(StaticCache(), [adapter]), "hub", "kubeflux"
    )
    worker.silent_since = None
    for key in ("default/a", "default/stray"):
        await worker._reconcile((adapter, key))
    assert deleted == ["default/stray"]


@scenario()
async def test_what_inherits_the_marks_of_a_copy_gets_no_hold_after_a_restart(sim):
    sim.server.create(racks(1))
    await answered(sim, ray_cluster_of_a_started_rayjob())
    sim.offers.cancel()
    assert sim.shim.holds.gangs() == set()


async def test_an_original_that_loses_its_label_loses_our_finalizer():
    async def patch(kind, key, change):
        patches.append(change["metadata"]["finalizers"])

    (made,) = job("lws", "a")
    made["metadata"] |= {"uid": "u", "finalizers": ["another", marks.FINALIZER]}
    patches, adapter = [], adapter_of(made)
    dispatcher = Dispatcher(
        SimpleNamespace(patch=patch), originals(StaticCache([made]), [adapter]), [], None, 0
    )
    await dispatcher._reconcile((adapter, "default/a"))
    assert patches == [["another"]]


@pytest.mark.parametrize(
    ("said", "scheduler"),
    [
        ({}, "kubeflux"),
        ({"batchScheduler": "yunikorn"}, "yunikorn"),
        ({"sparkConf": {"spark.kubernetes.scheduler.name": "packed"}}, "packed"),
    ],
)
def test_spark_is_held_for_the_scheduler_that_its_pods_will_name(said, scheduler):
    copy = offer(job("spark", "a")[0] | {"spec": said})
    assert {each.template.spec.scheduler_name for each in adapter_of(copy).pod_sets(copy)} == {scheduler}
    for role in ("driver", "executor"):
        assert copy["spec"]["sparkConf"][f"spark.kubernetes.{role}.scheduler.name"] == scheduler


@pytest.mark.parametrize("plugin", ["ssh", "mpi"])
def test_a_volcano_job_whose_ssh_config_would_be_empty_is_refused(plugin):
    (made,) = job("volcano", "a")
    made["spec"]["plugins"] = {"svc": [], plugin: []}
    with pytest.raises(ValueError, match=f"spec.plugins.{plugin}: "):
        offer(made)


@scenario()
async def test_a_trainjob_waits_for_its_runtime_to_reach_the_worker(sim):
    sim.server.create(racks(1))
    runtime, made = job("trainjob", "a")
    answers = await answered(sim, offer(made))
    sim.server.create(runtime)
    await sim.settle()
    sim.offers.cancel()
    assert answers == ["spec.runtimeRef: ClusterTrainingRuntime for-a does not exist", marks.HELD]


async def test_a_trainjobs_patches_say_where_its_pods_may_run():
    runtime, made = job("trainjob", "a")
    pod = {"template": {"spec": {"template": {"spec": {"nodeSelector": {b.RACK: "r1"}}}}}}
    jobs = {"replicatedJobs": [pod | {"name": name} for name in ("node", "launcher")]}
    made["spec"]["runtimePatches"] = [{"manager": "me", "trainingRuntimeSpec": {"template": {"spec": jobs}}}]
    (gang,) = (await what_if(snapshot(racks(2)), [("m.yaml", [runtime, made])])).gangs
    assert {node[:2] for node in gang.placement.values()} == {"r1"}


def test_a_volcano_job_starts_with_the_minimums_that_its_webhook_would_have_given():
    (made,) = job("volcano", "a")
    template = made["spec"]["tasks"][0]["template"]
    tasks = [{"replicas": 2, "template": template}, {"replicas": 5, "minAvailable": 3, "template": template}]

    def sizes(spec):
        return spec["minAvailable"], [(task["replicas"], task["minAvailable"]) for task in spec["tasks"]]

    copy = offer(made | {"spec": {"tasks": tasks}})
    assert sizes(copy["spec"]) == (0, [(0, 0), (0, 0)])
    assert sizes(resumed(copy)["spec"]) == (5, [(2, 2), (5, 3)])
    copy["metadata"]["annotations"][STARTS_WITH] = '{"counts": [1]}'
    with pytest.raises(ValueError, match=f"{STARTS_WITH} does not suit its spec"):
        adapter_of(copy).pod_sets(copy)


@pytest.mark.parametrize(
    ("way", "running", "ended"),
    [
        ("spark", {"applicationState": {"state": "FAILING"}}, {"applicationState": {"state": "FAILED"}}),
        ("volcano", {"state": {"phase": "Aborted"}}, {"state": {"phase": "Completed"}}),
        ("trainjob", {"jobsStatus": [{}]}, {"conditions": [{"type": "Complete", "status": "True"}]}),
    ],
)
def test_the_end_of_each_kind_is_mirrored(way, running, ended):
    adapter = adapter_of(job(way, "a")[-1])
    shown = [adapter.workload.mirrored({}, each, 0) for each in (running, ended)]
    assert shown == [running, ended]
    assert [adapter.is_finished({"status": each}) for each in shown] == [False, True]


@scenario()
async def test_a_trainjob_whose_pods_are_bound_is_not_held_again_after_a_restart(sim):
    sim.server.create(racks(2))
    runtime, made = job("trainjob", "a")
    copy = resumed(offer(made))
    copy["metadata"]["annotations"][ANSWER] = marks.HELD
    run = Operators(sim.server).submit([runtime, copy], SIZE, start_up=3600)
    await sim.settle(5)
    await answered(sim, copy)
    sim.server.create(b.gang("next", SIZE, gpus=8))
    await sim.settle(5)
    sim.offers.cancel()
    assert (len(run.bound()), len(sim.placed("next"))) == (SIZE - 1, SIZE)
