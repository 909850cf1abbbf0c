"""Plays the operators of other projects, with the owners, labels and timing that their sources give to pods.

Each is a function that makes whatever its job lacks, and is called again after every change to that job's objects.
Those are known by name: a job's has no hyphen, and all that it makes begin with it.
"""

import asyncio
import random
from copy import deepcopy

from msgspec.structs import replace

from kubeflux.lab import builders as b
from kubeflux.sim.clock import now
from kubeflux.sim.controllers import Kubelet
from kuberuntime import kinds
from kuberuntime.objects.meta import Condition
from tests.support.sim.operators_jobs import SIZE, WAYS, job, racks
from tests.support.sim.operators_jobset import GuardedJobController, jobset, train_job
from tests.support.sim.operators_others import (
    leader_worker_set,
    mpi_job,
    ray_cluster,
    ray_job,
    spark_application,
    training_job,
    volcano_job,
)

OPERATORS = {
    "JobSet": jobset,
    "TrainJob": train_job,
    "PyTorchJob": training_job,
    "TFJob": training_job,
    "MPIJob": mpi_job,
    "LeaderWorkerSet": leader_worker_set,
    "RayCluster": ray_cluster,
    "RayJob": ray_job,
    "SparkApplication": spark_application,
    "Job": volcano_job,
}
_REACTION = 0.2
_PREPARATION = 5.0


def prepares(pod):
    """It belongs to a stage that ends by itself, before the gang proper begins."""
    return "-prepare-" in pod.metadata.name


class Run:
    """One job. As in a real one, no work is done until all `size` members are ready together."""

    def __init__(self, server, manifests, size, run_time, start_up):
        self.server, self.size, self.run_time, self.start_up = server, size, run_time, start_up
        *self.references, self.manifest = manifests
        self.name = self.manifest["metadata"]["name"]
        self.objects = {}
        self.due = self.finished = False
        self.working = self.partial_since = None
        self.longest_partial = 0.0
        """The longest that it has had some of its members bound, but not all."""
        self.mutate = lambda pod: None
        """A mutating webhook."""

    def find(self, api_version, kind, name):
        return self.objects.get((kinds.lookup(api_version, kind), name))

    def ensure(self, manifest, owner=None):
        """Makes it unless it exists. Returns a reference to it, as a controller."""
        identity = {key: manifest[key] for key in ("apiVersion", "kind")}
        name = manifest["metadata"]["name"]
        if not self.find(*identity.values(), name):
            manifest = deepcopy(manifest)
            manifest["metadata"] |= {"namespace": "default", "ownerReferences": [owner] if owner else []}
            if manifest["kind"] == "Pod":
                self.mutate(manifest)
            self.server.create(manifest)
        return identity | {"name": name, "uid": self.find(*identity.values(), name).uid, "controller": True}

    def pod(self, name, template, owner, labels, annotations=None, **spec):
        marked = self.marked(template, labels, annotations)
        meta = marked["metadata"] | {"name": name}
        return self.ensure(b.manifest("v1", "Pod", name, metadata=meta, spec=marked["spec"] | spec), owner)

    def job(self, name, template, owner, labels):
        spec = {"completions": 1, "template": self.marked(template, labels)}
        self.ensure(b.manifest("batch/v1", "Job", name, labels=labels, spec=spec), owner)

    @staticmethod
    def marked(template, labels, annotations=None):
        meta = template.get("metadata", {})
        marks = {"labels": labels, "annotations": annotations or {}}
        return template | {"metadata": {key: meta.get(key, {}) | more for key, more in marks.items()}}

    def set_status(self, owner, status):
        kind = kinds.lookup(owner["apiVersion"], owner["kind"])
        before = self.objects[kind, owner["name"]]
        if (after := kind.from_dict(kind.to_dict(before) | {"status": status})) != before:
            self.server.put(kind, after)

    def pods(self, prefix=""):
        found = (each for (kind, name), each in self.objects.items() if kind is kinds.POD)
        return [
            pod
            for pod in found
            if pod.metadata.name.startswith(prefix) and not (pod.finished or pod.metadata.deletion_timestamp)
        ]

    def ready(self, prefix=""):
        return sum(pod.status.phase == "Running" for pod in self.pods(prefix))

    def bound(self):
        return [pod for pod in self.pods() if pod.spec.node_name and not prepares(pod)]


class Operators:
    def __init__(self, server):
        self._server, self.runs = server, {}
        self._later = asyncio.get_running_loop().call_later
        GuardedJobController(server)
        Kubelet(server, lambda pod: _PREPARATION if prepares(pod) else None, grace=1)
        server.controllers.append(self._on_change)

    def submit(self, manifests, size, run_time=None, start_up=10.0):
        """The last manifest is the job's. Each pod is ready `start_up` seconds after its bind."""
        run = Run(self._server, manifests, size, run_time, start_up)
        self.runs[run.name] = run
        for manifest in manifests:
            run.ensure(manifest) if manifest is run.manifest else self._server.create(manifest)
        return run

    def _on_change(self, kind, old, new):
        name = (new or old).metadata.name
        if (run := self.runs.get(name.partition("-")[0])) is None or run.finished:
            return
        if new is None:
            run.objects.pop((kind, name), None)
        else:
            run.objects[kind, name] = new
        if kind is kinds.POD and new and new.spec.node_name and not (old and old.spec.node_name):
            self._later(run.start_up, self._start, run, name, new.uid)
        if not run.due:
            run.due = True
            self._later(_REACTION, self._reconcile, run)

    def _start(self, run, name, uid):
        for pod in (pod for pod in run.pods(name) if pod.uid == uid):
            conditions = (*pod.status.conditions, Condition("Ready", "True"))
            status = replace(pod.status, phase="Running", conditions=conditions)
            self._server.put(kinds.POD, replace(pod, status=status))

    def _reconcile(self, run):
        run.due = False
        if run.finished:
            return
        self._collect(run)
        OPERATORS[run.manifest["kind"]](run, run.manifest, run.ensure(run.manifest))
        if run.partial_since is not None:
            run.longest_partial = max(run.longest_partial, now() - run.partial_since)
        partial = 0 < len(run.bound()) < run.size
        run.partial_since = (run.partial_since or now()) if partial else None
        if run.ready() < run.size and run.working:
            run.working.cancel()
            run.working = None
        elif run.ready() >= run.size and not run.working and run.run_time is not None:
            run.working = self._later(run.run_time, self.finish, run)

    def _collect(self, run):
        """The garbage collector's part."""
        uids = {each.uid for each in run.objects.values()}
        for (kind, _), each in list(run.objects.items()):
            if (owner := each.metadata.controller) and owner.uid not in uids:
                (self._server.delete if kind is kinds.POD else self._server.remove)(kind, each.metadata.key)

    def finish(self, run):
        run.finished = True
        for pod in run.bound():
            self._server.set_phase(pod.metadata.name, "Succeeded")
        for kind, name in sorted(run.objects, key=lambda each: each[0] is not kinds.POD):
            self._server.remove(kind, run.objects[kind, name].metadata.key)


async def run_random_jobs(sim, count, seed):
    """On a cluster that holds three at a time. They come about as fast as it can run them."""
    chance, operators = random.Random(seed), Operators(sim.server)
    sim.server.create(racks(3))
    for number in range(count):
        manifests = job(chance.choice(WAYS), f"j{number}")
        operators.submit(manifests, SIZE, chance.uniform(10, 60), start_up=chance.uniform(1, 30))
        await sim.settle(chance.expovariate(1 / 17))
    await sim.settle(3600)
    return list(operators.runs.values())
