"""JobSet's controller and its webhook on pods, and Kubeflow Trainer, which makes JobSets."""

from copy import deepcopy

import msgspec
from msgspec.structs import replace

from kubeflux.lab import builders as b
from kubeflux.sim.controllers import JobController
from kuberuntime import kinds

JOBSET = "jobset.x-k8s.io/v1alpha2"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_JOB_KEY = "jobset.sigs.k8s.io/job-key"


def exclusive_affinity(label, value, topology):
    """With the pods that share this label's value, and away from those that have another."""

    def term(*expressions):
        selector = {"matchExpressions": [{"key": label} | each for each in expressions]}
        terms = [{"labelSelector": selector, "topologyKey": topology}]
        return {"requiredDuringSchedulingIgnoredDuringExecution": terms}

    return {
        "podAffinity": term({"operator": "In", "values": [value]}),
        "podAntiAffinity": term({"operator": "Exists"}, {"operator": "NotIn", "values": [value]}),
    }


def domain_of(server, pod, topology):
    """The node selector of a leader's followers. None until it is bound."""
    node = pod and server.objects[kinds.NODE].get(pod.spec.node_name)
    return node and {topology: node.metadata.labels[topology]}


class GuardedJobController(JobController):
    """Under exclusive topology, a Job's other pods are refused until its first is bound, and tried again."""

    def _make_pod(self, job, progress, index):
        template = job.spec.template
        if topology := template.metadata.annotations.get(EXCLUSIVE):
            pods = self._server.objects[kinds.POD]
            leader = next((pods[key] for key, each in progress.active.items() if each == 0), None)
            if index == 0:
                added = {
                    "affinity": exclusive_affinity(_JOB_KEY, template.metadata.labels[_JOB_KEY], topology)
                }
            elif domain := domain_of(self._server, leader, topology):
                added = {"nodeSelector": domain}
            else:
                self._sync_after(4.0, job.metadata.key)
                return
            spec = kinds.POD.from_dict({"spec": msgspec.to_builtins(template.spec) | added}).spec
            job = replace(job, spec=replace(job.spec, template=replace(template, spec=spec)))
        super()._make_pod(job, progress, index)


def jobset(run, manifest, owner):
    spec, name = manifest["spec"], owner["name"]
    replicated = spec["replicatedJobs"]
    statuses = {each["name"]: _status(run, name, each) for each in replicated}
    run.set_status(owner, {"replicatedJobsStatus": list(statuses.values())})
    replicas = {each["name"]: each.get("replicas", 1) for each in replicated}

    def reached(other, status):
        return (
            statuses[other]["succeeded"] + statuses[other]["ready"] * (status == "Ready") >= replicas[other]
        )

    in_order = spec.get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder"
    exclusive = {
        key: value for key, value in manifest["metadata"].get("annotations", {}).items() if key == EXCLUSIVE
    }
    for position, each in enumerate(replicated):
        earlier = [other["name"] for other in replicated[:position]]
        awaited = [(other["name"], other["status"]) for other in each.get("dependsOn", ())]
        if not all(reached(*one) for one in awaited + [(other, "Ready") for other in earlier] * in_order):
            continue
        for index in range(replicas[each["name"]]):
            job_name = f"{name}-{each['name']}-{index}"
            facts = {
                "jobset-name": name,
                "jobset-uid": owner["uid"],
                "replicatedjob-name": each["name"],
                "replicatedjob-replicas": replicas[each["name"]],
                "global-replicas": sum(replicas.values()),
                "job-index": index,
                "job-global-index": index + sum(map(replicas.get, earlier)),
                "job-key": job_name,
                "restart-attempt": 0,
            }
            labels = {f"jobset.sigs.k8s.io/{key}": str(value) for key, value in facts.items()}
            job = {"completionMode": "Indexed"} | each["template"]["spec"]
            job["template"] = run.marked(job["template"], labels, labels | exclusive)
            run.ensure(
                b.manifest("batch/v1", "Job", job_name, None, labels, labels | exclusive, spec=job), owner
            )


def _status(run, name, replicated):
    names = [f"{name}-{replicated['name']}-{index}" for index in range(replicated.get("replicas", 1))]
    jobs = [job for each in names if (job := run.find("batch/v1", "Job", each))]
    return {
        "name": replicated["name"],
        "ready": sum(run.ready(f"{job.metadata.name}-") >= job.spec.parallelism for job in jobs),
        "succeeded": sum(job.status.completion_time is not None for job in jobs),
    }


def train_job(run, manifest, owner):
    (runtime,) = run.references
    spec = deepcopy(runtime["spec"]["template"]["spec"])
    trainer = next(each for each in spec["replicatedJobs"] if each["name"] == "node")
    count = manifest["spec"]["trainer"]["numNodes"]
    trainer["template"]["spec"] |= {"parallelism": count, "completions": count}
    made = b.manifest(JOBSET, "JobSet", owner["name"], spec=spec)
    jobset(run, made, run.ensure(made, owner))
