"""What an operator's object says about its gang: annotations, minimums, and where it is to run."""

import pytest
from msgspec.structs import replace

from kubeflux.answers.dry_run import DryRun
from kubeflux.answers.snapshot import Snapshot, load_snapshot
from kubeflux.answers.whatif import what_if
from kubeflux.config import Config
from kubeflux.lab import builders as b
from kubeflux.sim.clock import now
from kubeflux.workloads.operator_kind import OperatorKind
from kubeflux.workloads.registry import owner_kind, owner_kinds
from kuberuntime import kinds
from kuberuntime.objects.meta import Object, ObjectMeta, OwnerReference
from sidecar.api.annotations import OPT_OUT
from sidecar.policy.timings import OPERATORS
from tests.support.sim.operators import Operators
from tests.support.sim.operators_jobs import SIZE, job, racks
from tests.support.sim.scenarios import scenario
from tests.support.snapshots import snapshot

KINDS = [
    "jobset",
    "trainjob",
    "pytorch",
    "tensorflow",
    "mpi",
    "lws",
    "raycluster",
    "rayjob",
    "spark",
    "volcano",
]
HALF_RACKS = [b.node(f"{rack}{index}", gpus=8, rack=rack) for index in range(2) for rack in "ab"]


def test_the_sidecar_follows_the_run_time_of_every_operators_kind():
    registered = {each.api.raw for each in owner_kinds() if isinstance(each, OperatorKind)}
    assert {each.raw for each in OPERATORS} == registered


@pytest.mark.parametrize("way", ["trainjob", "pytorch", "mpi", "lws", "raycluster", "spark"])
@scenario()
async def test_an_edit_of_the_run_time_moves_a_rivals_estimate(sim, way):
    sim.server.create(racks(1))
    run = Operators(sim.server).submit(job(way, "a", {b.EXPECTED_RUNTIME: "1h"}), SIZE, start_up=1)
    await sim.settle(10)
    sim.server.create(b.pod("rival", gpus=8))
    kind = kinds.lookup(run.manifest["apiVersion"], run.manifest["kind"])
    top = sim.server.get(kind, "default/a")
    sim.server.put(kind, replace(top, metadata=replace(top.metadata, annotations={b.EXPECTED_RUNTIME: "2h"})))
    await sim.settle(10)
    assert sim.estimate("rival") == pytest.approx(7200, abs=60)
    (rival,) = sim.shim.read_model.waiting()
    assert [each.removesuffix("-0") for each in rival.behind] == [f"{kind.kind} default/a"]


@pytest.mark.parametrize("way", KINDS)
@pytest.mark.parametrize("key", [b.REQUIRED_TOPOLOGY, "kueue.x-k8s.io/podset-required-topology"])
async def test_a_topology_on_the_top_owner_is_about_the_whole_gang(way, key):
    (gang,) = (await what_if(snapshot(HALF_RACKS), [("m.yaml", job(way, "a", {key: b.RACK}))])).gangs
    assert (gang.pods, gang.cause) == (SIZE, "topology")


@scenario()
async def test_a_topology_on_a_jobsets_job_is_about_each_of_those_jobs(sim):
    (jobset,) = job("jobset", "a")
    pair = jobset["spec"]["replicatedJobs"][1] | {"replicas": 2}
    pair["template"]["spec"] |= {"parallelism": 2, "completions": 2}
    pair["template"]["spec"]["template"]["metadata"] = {"annotations": {b.REQUIRED_TOPOLOGY: b.RACK}}
    jobset["spec"]["replicatedJobs"] = [pair]
    sim.server.create(HALF_RACKS)
    Operators(sim.server).submit([jobset], SIZE)
    await sim.settle(10)
    used = [[node[0] for node in sim.placed(f"a-workers-{each}").values()] for each in range(2)]
    assert sorted(used) == [["a", "a"], ["b", "b"]]


@pytest.mark.parametrize(("minimum", "starts"), [(1, True), (2, True), (3, False)])
async def test_a_volcano_jobs_minimum_may_leave_out_late_tasks(minimum, starts):
    (made,) = job("volcano-depends", "a")
    made["spec"]["minAvailable"] = minimum
    (gang,) = (await what_if(snapshot(b.nodes(2, gpus=8)), [("m.yaml", [made])])).gangs
    assert bool(gang.placement) == starts


async def test_whatif_skips_a_kind_without_pods_with_a_note():
    queue = b.manifest("scheduling.volcano.sh/v1beta1", "Queue", "q", spec={"weight": 1})
    found = await what_if(snapshot(racks(1)), [("m.yaml", [queue, *job("volcano", "a")])])
    assert [len(gang.placement) for gang in found.gangs] == [SIZE]
    assert found.notes[0].startswith("Queue q was skipped")


@pytest.mark.parametrize("way", ["trainjob", "mpi-wait", "lws-ready", "rayjob", "spark", "volcano-depends"])
@scenario()
async def test_a_snapshot_file_knows_the_late_members(sim, way, tmp_path):
    sim.server.create(racks(1)[1:])
    run = Operators(sim.server).submit(job(way, "a"), SIZE)
    await sim.settle(10)
    objects = [(kind, each) for kind, store in sim.server.objects.items() for each in store.values()]
    (path := tmp_path / "s.json").write_bytes(Snapshot(now(), Config(), objects).dump())
    found = load_snapshot(path, None)
    dry_run = DryRun(found.cache(), found.config, found.taken)
    said = await dry_run.explain("default", f"{run.manifest['kind']}/a")
    assert (said.waiting.cause, said.waiting.placement) == ("resources", {})


@scenario()
async def test_an_unknown_owner_is_passed_over(sim):
    (made,) = job("pytorch", "a")
    run = Operators(sim.server).submit([made], SIZE)
    kind = kinds.lookup(made["apiVersion"], made["kind"])
    top, workflow = (
        sim.server.get(kind, "default/a"),
        OwnerReference("argoproj.io/v1alpha1", "Workflow", "w", "w", True),
    )
    sim.server.put(kind, replace(top, metadata=replace(top.metadata, owner_references=(workflow,))))
    run.objects[None, "w"] = Object(ObjectMeta("w", uid="w"))  # or it would be collected as an orphan
    sim.server.create(racks(1)[1:])
    await sim.settle(10)
    assert (len(run.pods()), run.bound()) == (SIZE, [])
    sim.server.create(racks(1)[0])
    await sim.settle(10)
    assert len(run.bound()) == SIZE


@pytest.mark.parametrize("way", ["jobset", "pytorch", "lws", "spark"])
@scenario()
async def test_a_kind_that_we_may_not_read_is_said_on_the_pod(sim, way):
    run = Operators(sim.server).submit(job(way, "a"), SIZE)
    await sim.settle(10)
    kind = kinds.lookup(run.manifest["apiVersion"], run.manifest["kind"])
    sim.cache.forbid(kind, "403 Forbidden")
    await sim.settle(30)
    said = sim.why(run.pods()[0].metadata.name)
    assert f"may not read {kind.kind} default/a" in said
    assert f"resources: [{kind.plural}]" in said


@scenario()
async def test_a_jobsets_job_may_opt_out(sim):
    sim.server.create(racks(1)[:2])
    Operators(sim.server).submit(job("jobset", "a"), SIZE)
    await sim.settle(10)
    assert sim.placed() == {}
    for made in list(sim.server.objects[kinds.JOB].values()):
        meta = replace(made.metadata, annotations={OPT_OUT: "false"})
        sim.server.put(kinds.JOB, replace(made, metadata=meta))
    await sim.settle(10)
    assert len(sim.placed()) == 2


def spark(conf=None, **processes):
    spec = {"type": "Scala", "sparkConf": conf or {}, **processes}
    return b.manifest("sparkoperator.k8s.io/v1beta2", "SparkApplication", "a", spec=spec)


@pytest.mark.parametrize(
    ("conf", "executor", "count", "optional"),
    [
        ({"executor.instances": "5"}, {}, 5, 0),
        ({"executor.instances": "5"}, {"instances": 2}, 2, 0),
        (
            {"dynamicAllocation.enabled": "true", "dynamicAllocation.minExecutors": "2"},
            {"instances": 5},
            5,
            3,
        ),
    ],
)
def test_spark_conf_says_what_the_fields_leave_unsaid(conf, executor, count, optional):
    conf = conf | {"executor.cores": "3", "executor.memory": "10g", "hadoop.fs.s3a.secret.key": "hidden"}
    made = spark({f"spark.{key}": value for key, value in conf.items()}, executor=executor)
    api = kinds.lookup(made["apiVersion"], made["kind"])
    read = api.to_dict(api.from_dict(made))
    _, executors = owner_kind(api).pod_sets(api.from_dict(read))
    assert (executors.count, executors.optional) == (count, optional)
    assert executors.template.spec.containers[0].resources.requests == {"cpu": 3, "memory": "11264Mi"}
    assert "hidden" not in str(read)


@pytest.mark.parametrize(
    ("made", "said"),
    [
        (spark(driver={"cores": -1}), "spec.driver.cores: -1 is negative"),
        (spark(driver={"coreRequest": "lots"}), "the driver's pod.*requests.cpu"),
        (
            b.manifest("ray.io/v1", "RayCluster", "a", spec={"workerGroupSpecs": [{"maxReplicas": -1}]}),
            "maxReplicas: -1 is negative",
        ),
    ],
)
async def test_whatif_names_a_size_that_makes_no_sense(made, said):
    with pytest.raises(ValueError, match=f"m.yaml: .*{said}"):
        await what_if(snapshot(racks(1)), [("m.yaml", [made])])


def owned(manifest, api_version, kind, name, uid):
    owner = {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": True}
    return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": [owner]}}


@scenario()
async def test_executors_do_not_wait_for_a_driver_that_has_no_owner(sim):
    def pod(name, role):
        return b.pod(name, gpus=8, labels={"sparkoperator.k8s.io/app-name": "a", "spark-role": role})

    sim.server.create(racks(1), job("spark", "a"), pod("driver", "driver"))
    await sim.settle()
    driver = sim.server.get(kinds.POD, "default/driver")
    sim.server.create(
        owned(pod(f"exec-{each}", "executor"), "v1", "Pod", "driver", driver.uid) for each in range(SIZE - 1)
    )
    await sim.settle(10)
    assert len(sim.placed()) == SIZE


@scenario()
async def test_the_job_that_cleans_up_after_a_ray_cluster_does_not_wait_for_the_cluster(sim):
    Operators(sim.server)
    sim.server.create(racks(1), job("raycluster", "a"))
    cluster = sim.server.get(kinds.lookup("ray.io/v1", "RayCluster"), "default/a")
    cleanup = b.job("cleanup", 1, labels={"ray.io/node-type": "redis-cleanup", "ray.io/cluster": "a"})
    sim.server.create(owned(cleanup, "ray.io/v1", "RayCluster", "a", cluster.uid))
    await sim.settle(10)
    assert len(sim.placed("cleanup")) == 1
