"""The operators of Kubeflow's jobs, LeaderWorkerSet, Ray, Spark and Volcano."""

from kubeflux.lab import builders as b
from tests.support.sim.operators_jobset import domain_of, exclusive_affinity

LWS = "leaderworkerset.sigs.k8s.io/"
VOLCANO_GROUP = ("scheduling.volcano.sh/v1beta1", "PodGroup")


def _under(prefix, **facts):
    return {prefix + key.replace("_", "-"): str(value) for key, value in facts.items()}


def _replicas(run, owner, role, spec, **more):
    for index in range(spec["replicas"]):
        facts = {"job_name": owner["name"], "replica_type": role, "replica_index": index} | more
        run.pod(
            f"{owner['name']}-{role}-{index}",
            spec["template"],
            owner,
            _under("training.kubeflow.org/", **facts),
        )


def training_job(run, manifest, owner):
    spec = manifest["spec"]
    for role, each in (spec.get("pytorchReplicaSpecs") or spec["tfReplicaSpecs"]).items():
        _replicas(
            run, owner, role.lower(), each, **({"job_role": "master"} if role in ("Master", "Chief") else {})
        )


def mpi_job(run, manifest, owner):
    spec, name = manifest["spec"], owner["name"]
    launcher, worker = (spec["mpiReplicaSpecs"][role] for role in ("Launcher", "Worker"))
    _replicas(run, owner, "worker", worker, job_role="worker")
    waits = spec.get("launcherCreationPolicy") == "WaitForWorkersReady"
    if not waits or run.ready(f"{name}-worker") == worker["replicas"]:
        labels = _under("training.kubeflow.org/", job_name=name, job_role="launcher")
        run.job(f"{name}-launcher", launcher["template"], owner, labels)


def _stateful_set(run, name, template, owner, replicas, start):
    spec = {"replicas": replicas, "podManagementPolicy": "Parallel", "ordinals": {"start": start}}
    labels = template["metadata"]["labels"]
    return run.ensure(
        b.manifest("apps/v1", "StatefulSet", name, labels=labels, spec=spec | {"template": template}), owner
    )


def leader_worker_set(run, manifest, owner):
    spec, name = manifest["spec"], owner["name"]
    group = spec["leaderWorkerTemplate"]
    topology = manifest["metadata"].get("annotations", {}).get(f"{LWS}exclusive-topology")
    notes = _under(LWS, size=group["size"], **({"exclusive_topology": topology} if topology else {}))
    shared = _under(LWS, name=name, template_revision_hash="1")
    first = group.get("leaderTemplate", group["workerTemplate"])
    first = run.marked(first, shared | _under(LWS, worker_index=0), notes)
    leaders = _stateful_set(run, name, first, owner, spec["replicas"], 0)
    for index in range(spec["replicas"]):
        key = f"{name}-{index}"
        labels = shared | _under(LWS, group_index=index, group_key=key)
        apart = {"affinity": exclusive_affinity(f"{LWS}group-key", key, topology)} if topology else {}
        leader = run.pod(key, first, leaders, labels | {"apps.kubernetes.io/pod-index": str(index)}, **apart)
        pod, template = run.find("v1", "Pod", key), group["workerTemplate"]
        domain = topology and domain_of(run.server, pod, topology)
        unready = spec.get("startupPolicy") == "LeaderReady" and pod.status.phase != "Running"
        if pod.metadata.deletion_timestamp or unready or (topology and not domain):
            continue
        template = run.marked(template, labels, notes | _under(LWS, leader_name=key))
        template["spec"] = template["spec"] | ({"nodeSelector": domain} if domain else {})
        workers = _stateful_set(run, key, template, leader, group["size"] - 1, 1)
        for rank in range(1, group["size"]):
            ranks = {f"{LWS}worker-index": str(rank), "apps.kubernetes.io/pod-index": str(rank)}
            run.pod(f"{key}-{rank}", template, workers, ranks)


def ray_cluster(run, manifest, owner):
    """Returns how many pods it has."""
    spec, name = manifest["spec"], owner["name"]
    members = [("head", "head", "headgroup", spec["headGroupSpec"])]
    for each in spec["workerGroupSpecs"]:
        group = each["groupName"]
        members += [(f"{group}-worker-{index}", "worker", group, each) for index in range(each["replicas"])]
    for suffix, role, group, each in members:
        labels = _under("ray.io/", cluster=name, node_type=role, group=group, is_ray_node="yes")
        run.pod(f"{name}-{suffix}", each["template"], owner, labels)
    return len(members)


def ray_job(run, manifest, owner):
    spec, name = manifest["spec"], owner["name"]
    labels = _under("ray.io/", originated_from_cr_name=name, originated_from_crd="RayJob")
    cluster = b.manifest(
        "ray.io/v1", "RayCluster", f"{name}-x7k2p", labels=labels, spec=spec["rayClusterSpec"]
    )
    made = run.ensure(cluster, owner)
    if ray_cluster(run, cluster, made) == run.ready(made["name"]):
        run.job(name, spec["submitterPodTemplate"], owner, labels)
    state = "Running" if run.find("batch/v1", "Job", name) else "Initializing"
    run.set_status(owner, {"rayClusterName": made["name"], "jobDeploymentStatus": state})


def spark_application(run, manifest, owner):
    spec, name = manifest["spec"], owner["name"]

    def pod(suffix, role, parent, **labels):
        asked = spec[role]
        heap = int(asked["memory"].removesuffix("m"))
        memory = f"{heap + max(heap // 10, 384)}Mi"
        shape = b.pod(
            name,
            cpu=asked["cores"],
            memory=memory,
            gpus=asked["gpu"]["quantity"],
            scheduler=asked["schedulerName"],
        )
        labels = _under("spark-", role=role, app_selector=f"spark-{name}", **labels)
        return run.pod(
            f"{name}-{suffix}",
            {"spec": shape["spec"]},
            parent,
            labels | asked.get("labels", {}) | {"sparkoperator.k8s.io/app-name": name},
        )

    driver = pod("driver", "driver", owner)
    for number in range(1, spec["executor"]["instances"] + 1) if run.ready(driver["name"]) else ():
        pod(f"exec-{number}", "executor", driver, exec_id=number)


def volcano_job(run, manifest, owner):
    name, tasks = owner["name"], manifest["spec"]["tasks"]
    sizes = {task["name"]: task["replicas"] for task in tasks}
    group, spec = f"{name}-{owner['uid']}", {"minMember": sum(sizes.values()), "minTaskMember": sizes}
    notes = manifest["metadata"].get("annotations")
    admitted = {"phase": "Inqueue"}  # by Volcano's scheduler, or by the profile that stands in for it
    run.ensure(b.manifest(*VOLCANO_GROUP, group, annotations=notes, spec=spec, status=admitted), owner)
    for task in tasks:
        if all(
            run.ready(f"{name}-{other}-") >= sizes[other]
            for other in task.get("dependsOn", {}).get("name", ())
        ):
            for index in range(task["replicas"]):
                labels = _under("volcano.sh/", job_name=name, task_spec=task["name"], task_index=index)
                notes = labels | {"scheduling.k8s.io/group-name": group}
                scheduler = manifest["spec"]["schedulerName"]
                run.pod(
                    f"{name}-{task['name']}-{index}",
                    task["template"],
                    owner,
                    labels,
                    notes,
                    schedulerName=scheduler,
                )
