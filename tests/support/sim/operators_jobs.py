"""A job of each kind, and of each way in which its operator makes members late. All have `SIZE` like members."""

from kubeflux.lab import builders as b
from tests.support.sim.operators_jobset import EXCLUSIVE, JOBSET
from tests.support.sim.operators_others import LWS

SIZE = 4
REST = SIZE - 1


def _replicated(name, pods, template, after=None, status="Ready"):
    job = {"parallelism": pods, "completions": pods, "template": template}
    return {"name": name, "replicas": 1, "template": {"spec": job}} | (
        {"dependsOn": [{"name": after, "status": status}]} if after else {}
    )


def _jobset(*replicated, **spec):
    return JOBSET, "JobSet", {"replicatedJobs": list(replicated), **spec}


def _roles(template, **counts):
    return {role: {"replicas": count, "template": template} for role, count in counts.items()}


def _specs(name, pod):
    mpi = "kubeflow.org/v2beta1", "MPIJob"
    ranks = {"mpiReplicaSpecs": _roles(pod, Launcher=1, Worker=REST)}
    lws = "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"
    group = {"replicas": 1, "leaderWorkerTemplate": {"size": SIZE, "workerTemplate": pod}}
    leader, workers = _replicated("leader", 1, pod), _replicated("workers", REST, pod)
    spark = {"cores": 1, "memory": "512m", "gpu": {"name": b.GPU, "quantity": 8}, "schedulerName": "kubeflux"}

    def ray(count):
        group = {"groupName": "gpu", "replicas": count, "minReplicas": count, "maxReplicas": count}
        return {"headGroupSpec": {"template": pod}, "workerGroupSpecs": [group | {"template": pod}]}

    def volcano(**more):
        tasks = [{"name": "first", "replicas": 1}, {"name": "rest", "replicas": REST, **more}]
        spec = {"schedulerName": "kubeflux", "tasks": [each | {"template": pod} for each in tasks]}
        return "batch.volcano.sh/v1alpha1", "Job", spec

    return {
        "jobset": _jobset(leader, workers),
        "jobset-exclusive": _jobset(_replicated("all", SIZE, pod)),
        "jobset-ready": _jobset(leader, _replicated("workers", REST, pod, "leader")),
        "jobset-in-order": _jobset(leader, workers, startupPolicy={"startupPolicyOrder": "InOrder"}),
        "jobset-complete": _jobset(
            _replicated("prepare", 2, pod), _replicated("all", SIZE, pod, "prepare", "Complete")
        ),
        "trainjob": (
            "trainer.kubeflow.org/v1alpha1",
            "TrainJob",
            {"runtimeRef": {"name": f"for-{name}"}, "trainer": {"numNodes": REST}},
        ),
        "pytorch": (
            "kubeflow.org/v1",
            "PyTorchJob",
            {"pytorchReplicaSpecs": _roles(pod, Master=1, Worker=REST)},
        ),
        "tensorflow": (
            "kubeflow.org/v1",
            "TFJob",
            {"tfReplicaSpecs": _roles(pod, Chief=1, PS=1, Worker=SIZE - 2)},
        ),
        "mpi": (*mpi, ranks),
        "mpi-wait": (*mpi, ranks | {"launcherCreationPolicy": "WaitForWorkersReady"}),
        "lws": (*lws, group),
        "lws-ready": (*lws, group | {"startupPolicy": "LeaderReady"}),
        "lws-exclusive": (*lws, group),
        "raycluster": ("ray.io/v1", "RayCluster", ray(REST)),
        "rayjob": ("ray.io/v1", "RayJob", {"rayClusterSpec": ray(SIZE - 2), "submitterPodTemplate": pod}),
        "spark": (
            "sparkoperator.k8s.io/v1beta2",
            "SparkApplication",
            {"type": "Scala", "mode": "cluster", "driver": spark, "executor": spark | {"instances": REST}},
        ),
        "volcano": volcano(),
        "volcano-depends": volcano(dependsOn={"name": ["first"]}),
    }


WAYS = list(_specs("", {}))
LATE = [
    "jobset-ready",
    "jobset-in-order",
    "trainjob",
    "mpi-wait",
    "lws-ready",
    "rayjob",
    "spark",
    "volcano-depends",
]
"""Those whose last members are made only once the first are ready."""


def job(way, name, asks=None, **shape):
    """Its manifests. `shape` is as for `b.pod`; each member takes a whole node of 8 GPUs unless it says otherwise."""
    pod = {"spec": b.pod(name, **{"gpus": 8} | shape)["spec"]}
    api_version, kind, spec = _specs(name, pod)[way]
    exclusive = {"jobset-exclusive": EXCLUSIVE, "lws-exclusive": f"{LWS}exclusive-topology"}.get(way)
    asks = (asks or {}) | ({exclusive: b.RACK} if exclusive else {})
    made = b.manifest(api_version, kind, name, "default", annotations=asks, spec=spec)
    if way != "trainjob":
        return [made]
    trainer = _replicated("node", 1, pod)
    trainer["template"]["metadata"] = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    jobs = {"replicatedJobs": [trainer, _replicated("launcher", 1, pod, "node")]}
    runtime = {"mlPolicy": {"numNodes": 1}, "template": {"spec": jobs}}
    return [b.manifest(api_version, "ClusterTrainingRuntime", f"for-{name}", spec=runtime), made]


def racks(count, **shape):
    """Each holds one job."""
    return [
        b.node(f"r{rack}n{each}", rack=f"r{rack}", **{"gpus": 8} | shape)
        for rack in range(count)
        for each in range(SIZE)
    ]
