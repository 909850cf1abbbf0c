"""Kueue's admission check and dispatch's offers on the simulated clock, with the test playing Kueue's part."""

import asyncio
import copy

import pytest

from kubeflux.controllers.dispatch import marks
from kubeflux.controllers.dispatch.offers import Offers
from kubeflux.controllers.kueue import ADMISSION_CHECK, WORKLOAD, KueueFit
from kubeflux.lab import builders as b
from kubeflux.sim.clock import now
from kubeflux.workloads.jobset import JOBSET
from kuberuntime import kinds
from kuberuntime.objects.meta import format_time
from sidecar.api.annotations import COULD_PREEMPT, FIT_CHECK, HOLD, MAY_PREEMPT
from tests.support.sim.scenarios import scenario

RACKS = [b.node(f"{rack}0", gpus=8, rack=rack) for rack in "ab"]
ONE_RACK = {b.REQUIRED_TOPOLOGY: b.RACK}


class Kueue:
    """One Workload, and the controllers that answer it. Kueue's objects go straight into the shim's cache."""

    def __init__(self, sim):
        self.sim, self.workload, self.states, self._tasks = sim, None, [], []
        self.copy = self.kind = None

    async def restart(self):
        for task in self._tasks:
            task.cancel()
        self.sim.kill("shim")
        self.sim.start_shim()
        shim, cache = self.sim.shim, self.sim.cache
        for name, controller in {"fit": FIT_CHECK, "fit-too": FIT_CHECK, "other": "other"}.items():
            check = {"metadata": {"name": name}, "spec": {"controllerName": controller}}
            cache.put(check, ADMISSION_CHECK)
        fit = KueueFit(self.sim.config.kueue, self, cache, shim.gangs, shim.holds, shim.session, now)
        controllers = fit.workloads, Offers(self, cache, shim.holds, shim.session).controller
        for each in controllers:
            shim.scheduler.on_session(each.on_session)
        self._tasks = [asyncio.create_task(each.run()) for each in controllers]
        await self._publish()

    async def reserve(self, count=1, *, job=None, checks=("fit",), queued_for=0, pod_set=(), **shape):
        template = (job or b.job("w", **{"gpus": 8, **shape}))["spec"]["template"]
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "w", "uid": "w", "controller": True}
        since = format_time(now() - queued_for)
        entries = [{"name": each, "state": "Pending", "lastTransitionTime": since} for each in checks]
        self.workload = {
            "metadata": {"name": "w", "namespace": "default", "uid": "u", "resourceVersion": "1"}
            | {"ownerReferences": [owner], "creationTimestamp": since},
            "spec": {"podSets": [{"name": "main", "count": count, "template": template, **dict(pod_set)}]},
            "status": {"conditions": [], "admissionChecks": entries},
        }
        self.sim.server.create(job or [])
        await self.restart()
        await self.become("QuotaReserved")

    async def become(self, condition):
        true = {"type": condition, "status": "True", "lastTransitionTime": format_time(now())}
        self.workload["status"]["conditions"].append(true)
        await self._publish()

    async def pass_other_check(self, **fields):
        ready = {"state": "Ready", "lastTransitionTime": format_time(now()), **fields}
        self.workload["status"]["admissionChecks"][-1] |= ready
        await self._publish()

    async def apply(self, kind, body, **_):
        for new in body["status"]["admissionChecks"]:
            entries = self.workload["status"]["admissionChecks"]
            entries[[each["name"] for each in entries].index(new["name"])] = new
        self.states.append(new["state"])
        self.sim.cache.put(copy.deepcopy(self.workload), WORKLOAD)

    async def patch(self, kind, key, change):
        self.states.append(change["metadata"]["annotations"][marks.ANSWER])
        self.annotate(change["metadata"]["annotations"])

    async def offer(self, job, kind=kinds.JOB.raw):
        meta = job["metadata"] | {"uid": "u", "resourceVersion": "1", "creationTimestamp": format_time(now())}
        meta["labels"] = meta.get("labels", {}) | {marks.ORIGIN: "manager"}
        self.kind, self.copy = kind, {"metadata": meta, "spec": job["spec"] | {"suspend": True}}
        await self.restart()

    def annotate(self, notes):
        notes = self.copy["metadata"].get("annotations", {}) | notes
        self.copy["metadata"]["annotations"] = {key: text for key, text in notes.items() if text is not None}
        self.sim.cache.put(copy.deepcopy(self.copy), self.kind)

    async def _publish(self):
        if self.workload:
            self.sim.cache.put(copy.deepcopy(self.workload), WORKLOAD)
        if self.copy:
            self.annotate({})
        await self.sim.settle()

    @property
    def message(self):
        if self.copy:
            return marks.answer_of(self.copy)
        return self.workload["status"]["admissionChecks"][0]["message"]


async def on(sim, *manifests):
    sim.server.create(*manifests)
    return Kueue(sim)


async def free_nodes(sim, count):
    """Where so many whole-node pods of another job get to."""
    sim.server.create(b.pod(f"probe-{index}", gpus=8) for index in range(count))
    await sim.settle()
    nodes = sorted(sim.placed("probe").values())
    sim.remove(*(f"probe-{index}" for index in range(count)))
    await sim.settle()
    return nodes


@scenario()
async def test_the_wait_for_room_runs_from_quota(sim):
    kueue = await on(sim, b.node("n0", gpus=4))
    await kueue.reserve(queued_for=3600)
    await sim.settle(290)
    assert kueue.states == ["Pending"]
    await sim.settle(15)
    assert kueue.states == ["Pending", "Retry"]
    assert kueue.workload["status"]["admissionChecks"][0]["requeueAfterSeconds"] == 1  # quota is kept so long


@scenario()
async def test_a_check_that_may_bring_nodes_is_given_its_time(sim):
    kueue = await on(sim, b.node("n0", gpus=4))
    await kueue.reserve(checks=("fit", "other"))
    await sim.settle(3600)
    await kueue.pass_other_check()
    await sim.settle(290)
    assert "Retry" not in kueue.states
    await sim.settle(15)
    assert kueue.states[-1] == "Retry"


@scenario()
async def test_the_hold_lasts_while_another_check_is_pending_and_then_for_its_whole_time(sim):
    kueue = await on(sim, b.node("n0", gpus=8))
    await kueue.reserve(checks=("fit", "other"))
    sim.server.create(b.pod("thief", gpus=8))
    await sim.settle(3600)
    await kueue.restart()
    await sim.settle(3600)
    await kueue.pass_other_check()
    await kueue.become("Admitted")
    await sim.settle(290)
    assert (kueue.states, sim.placed()) == (["Ready"], {})
    await sim.settle(15)
    assert (kueue.states, sim.placed()) == (["Ready", "Retry"], {"thief": "n0"})


@scenario()
async def test_the_hold_follows_what_another_check_adds(sim):
    kueue = await on(sim, RACKS[0])
    await kueue.reserve(checks=("fit", "other"))
    await kueue.pass_other_check(podSetUpdates=[{"name": "main", "nodeSelector": {b.RACK: "b"}}])
    assert kueue.states == ["Ready", "Pending"]
    sim.server.create(RACKS[1])
    await sim.settle()
    assert (kueue.states[-1], await free_nodes(sim, 2)) == ("Ready", ["a0"])


@scenario()
async def test_a_hold_that_loses_its_node_before_admission_is_not_ready(sim):
    kueue = await on(sim, RACKS)
    await kueue.reserve(2, checks=("fit", "other"))
    sim.server.remove(kinds.NODE, "a0")
    await sim.settle(160)
    assert (kueue.states, await free_nodes(sim, 1)) == (["Ready", "Pending"], ["b0"])


@scenario()
async def test_two_checks_of_ours_get_one_answer(sim):
    kueue = await on(sim, RACKS)
    await kueue.reserve(checks=("fit", "fit-too"))
    assert [each["state"] for each in kueue.workload["status"]["admissionChecks"]] == ["Ready", "Ready"]


@pytest.mark.parametrize("restarts", ["nothing", "shim", "sidecar"])
@pytest.mark.parametrize("ran_for", [0, 3600])
@scenario()
async def test_a_workload_between_pods_is_not_evicted(sim, restarts, ran_for):
    kueue = await on(sim, b.node("n0", gpus=8))
    await kueue.reserve()
    await kueue.become("Admitted")
    sim.server.create(b.pod("w-0", gpus=8, labels={HOLD: "u"}))
    await sim.settle(0.5 + ran_for)
    assert sim.placed() == {"w-0": "n0"}
    sim.remove("w-0")
    sim.server.create(b.pod("next", gpus=8))
    await sim.settle()
    if restarts == "shim":
        await kueue.restart()
    elif restarts == "sidecar":
        sim.kill("sidecar")
        sim.start_sidecar()
    await sim.settle(3600)
    assert (kueue.states, sim.placed()) == (["Ready"], {"next": "n0"})


@scenario()
async def test_a_restart_keeps_the_room_of_an_admitted_workload_for_the_rest_of_its_time(sim):
    kueue = await on(sim, b.node("n0", gpus=8))
    await kueue.reserve()
    await kueue.become("Admitted")
    sim.server.create(b.pod("thief", gpus=8))
    await kueue.restart()
    await sim.settle(280)
    assert sim.placed() == {}
    await sim.settle(30)
    assert (kueue.states, sim.placed()) == (["Ready"], {"thief": "n0"})


def labelled(job, labels):
    return job | {"metadata": job["metadata"] | {"labels": labels}}


def limit_range(namespace="default", **item):
    return b.manifest("v1", "LimitRange", "l", namespace, spec={"limits": [{"type": "Container", **item}]})


def runtime_class(**fields):
    return b.manifest("node.k8s.io/v1", "RuntimeClass", "r", **fields)


APART = {"labelSelector": {"matchLabels": {"job-name": "w"}}, "topologyKey": b.HOST}
GROUPED = {"scheduling.x-k8s.io/pod-group": "g"}
JOBS = {
    "plain": (b.job("w", 2, gpus=8), [], 2),
    "too-big": (b.job("w", 3, gpus=8), [], 0),
    "asks-on-the-job": (b.job("w", 2, gpus=8, asks=ONE_RACK), [], 0),
    "elastic": (labelled(b.job("w", 4, gpus=8), {"fluence.group-size": "2"}), [], 2),
    "elastic-takes-more": (b.job("w", 4, gpus=8, labels={"fluence.group-size": "1"}), [], 2),
    "elastic-too-big": (labelled(b.job("w", 4, gpus=8), {"fluence.group-size": "3"}), [], 0),
    "no-gang": (b.job("w", 4, gpus=8, asks={"kubeflux.io/gang": "false"}), [], 2),
    "group-minimum": (b.job("w", 4, gpus=8, labels=GROUPED), [b.pod_group("g", 2)], 2),
    "group-asks": (b.job("w", 2, gpus=8, labels=GROUPED), [b.pod_group("g", 2, annotations=ONE_RACK)], 0),
    "group-to-come": (b.job("w", 2, gpus=8, labels=GROUPED), [], 2),
    "default-limit": (b.job("w", 3, cpu=None), [limit_range(default={"cpu": "20"})], 0),
    "default-request": (
        b.job("w", 3, cpu=None),
        [limit_range(max={"cpu": 20}, defaultRequest={"cpu": 1})],
        3,
    ),
    "own-request": (b.job("w", 3, cpu=1), [limit_range(default={"cpu": "20"})], 3),
    "other-namespace": (b.job("w", 3, cpu=None), [limit_range("other", default={"cpu": "20"})], 3),
    "overhead": (b.job("w", 3, runtimeClassName="r"), [runtime_class(overhead={"podFixed": {"cpu": 20}})], 0),
    "runtime-nodes": (
        b.job("w", 2, gpus=8, runtimeClassName="r"),
        [runtime_class(scheduling={"nodeSelector": {b.RACK: "a"}})],
        0,
    ),
}


@pytest.mark.parametrize(("job", "beside", "held"), JOBS.values(), ids=JOBS)
@scenario()
async def test_a_workload_is_held_what_its_pods_will_ask_for(sim, job, beside, held):
    kueue = await on(sim, RACKS, beside)
    await kueue.reserve(job["spec"]["parallelism"], job=job)
    assert kueue.states == ["Ready" if held else "Pending"]
    assert (f"held for {held} pods" if held else "room for") in kueue.message


@scenario()
async def test_pods_that_avoid_their_own_job_are_held_apart(sim):
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}}
    kueue = await on(sim, RACKS)
    await kueue.reserve(3, job=b.job("w", 3, affinity=affinity))
    assert kueue.states == ["Pending"]


@scenario()
async def test_each_job_of_a_jobsets_workload_has_its_own_rack(sim):
    kueue = await on(sim, RACKS)
    replicated = {"subGroupIndexLabel": "jobset.sigs.k8s.io/job-index", "subGroupCount": 2}
    await kueue.reserve(4, gpus=4, annotations=ONE_RACK, pod_set={"topologyRequest": replicated})
    assert kueue.message == "room is held for 4 pods"


async def offer(sim, kind, job):
    worker = Kueue(sim)
    await worker.offer(job, kind)
    return worker.states[0]


@pytest.mark.parametrize(("job", "beside", "held"), JOBS.values(), ids=JOBS)
@scenario()
async def test_an_offer_is_held_what_its_pods_will_ask_for(sim, job, beside, held):
    sim.server.create(RACKS, beside)
    assert (marks.HELD if held else "room for") in await offer(sim, kinds.JOB.raw, job)


@pytest.mark.parametrize(("replicas", "pods", "answer"), [(2, 2, marks.HELD), (1, 4, "has room for 2")])
@scenario()
async def test_each_job_of_an_offered_jobset_has_its_own_rack(sim, replicas, pods, answer):
    sim.server.create(RACKS)
    spec = {"replicatedJobs": [{"replicas": replicas, "template": b.job("w", pods, gpus=4, asks=ONE_RACK)}]}
    jobset = {"metadata": {"name": "s", "namespace": "default"}, "spec": spec}
    assert answer in await offer(sim, JOBSET, jobset)


@pytest.mark.parametrize("runs", [False, True])
@scenario()
async def test_a_restart_holds_a_started_jobsets_room_again_only_if_its_pods_have_not_taken_it(sim, runs):
    worker = await on(sim, RACKS)
    spec = {"replicatedJobs": [{"template": b.job("w", 1, gpus=8)}]}
    await worker.offer({"metadata": {"name": "s", "namespace": "default"}, "spec": spec}, JOBSET)
    worker.copy["spec"]["suspend"] = False
    sim.server.create(b.pod("w-0", gpus=8, labels={HOLD: "u"}) if runs else [])
    await sim.settle()
    await worker.restart()
    sim.server.create(b.pod("next0", gpus=8), b.pod("next1", gpus=8))
    await sim.settle()
    assert len(sim.placed("next")) == 1


async def ask_for_two_nodes(sim, asker, **shape):
    """One of them is busy for 200 s more."""
    old = b.pod("old", gpus=8, nodeName="n0", annotations={b.EXPECTED_RUNTIME: "200s"})
    holder = await on(sim, b.nodes(2, gpus=8), old, b.priority_class("high", 9))
    job = b.job("w", 2, gpus=8, **shape)
    await (holder.reserve(2, job=job) if asker == "Workload" else holder.offer(job))
    return holder


@pytest.mark.parametrize("restarts", ["nothing", "shim", "sidecar"])
@pytest.mark.parametrize("asker", ["Workload", "Job"])
@scenario()
async def test_a_hold_that_waits_has_a_reservation_and_an_estimate_and_is_not_starved(sim, asker, restarts):
    holder = await ask_for_two_nodes(sim, asker)
    sim.server.create(b.pod("later", gpus=8), b.pod("brief", gpus=8, annotations={b.EXPECTED_RUNTIME: "1m"}))
    if restarts == "shim":
        await holder.restart()
    elif restarts == "sidecar":
        sim.kill("sidecar")
        sim.start_sidecar()
    await sim.settle(30)
    assert sim.placed() == {"old": "n0", "brief": "n1"}
    first, later = sim.shim.read_model.waiting()
    assert (first.gang, first.pods, first.reserved) == (f"{asker} default/w", 2, True)
    assert f"start at {first.start}, after Pod default/old" in holder.message
    assert holder.message.endswith("room is reserved")
    assert (await sim.shim.read_model.explain("default", "w")).waiting == first
    sim.remove("brief")
    await sim.settle(30)
    sim.remove("old")
    await sim.settle()
    assert ("held" in holder.message, sim.placed()) == (True, {})
    assert [row.gang for row in sim.shim.read_model.waiting()] == [later.gang]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("asker", ["Workload", "Job"])
@scenario()
async def test_a_hold_preempts_and_keeps_the_room(sim, asker, restarts):
    holder = await ask_for_two_nodes(sim, asker, priorityClassName="high")
    if asker == "Job":
        holder.annotate({MAY_PREEMPT: "true"})
    sim.server.create(b.pod("later", gpus=8))
    await sim.settle()
    assert (sim.evicted(), "must end first" in holder.message) == (["old"], True)
    if restarts:
        await holder.restart()
    await sim.settle(12)
    sim.remove("old")
    await sim.settle()
    assert ("held" in holder.message, sim.placed()) == (True, {})


@scenario()
async def test_an_offer_without_leave_only_says_that_it_could_preempt(sim):
    worker = await ask_for_two_nodes(sim, "Job", priorityClassName="high")
    for number in range(3):
        sim.server.create(b.node(f"small{number}", gpus=1))
        await sim.settle(20)
    assert (sim.evicted(), marks.says(worker.copy, COULD_PREEMPT)) == ([], True)
    assert all("room is reserved" in answer for answer in worker.states)
    sim.server.remove(kinds.NODE, "n1")
    await sim.settle(20)
    assert not marks.says(worker.copy, COULD_PREEMPT)


@scenario()
async def test_retry_drops_the_reservation(sim):
    kueue = await ask_for_two_nodes(sim, "Workload")
    sim.server.create(b.pod("later", gpus=8))
    await sim.settle(290)
    assert "later" not in sim.placed()
    await sim.settle(15)
    assert (kueue.states[-1], sim.placed()["later"]) == ("Retry", "n1")


@pytest.mark.parametrize(("asker", "granted"), [("Workload", "Ready"), ("Job", marks.HELD)])
@scenario()
async def test_a_hold_waits_for_its_teams_limit_and_then_counts_against_it(sim, asker, granted):
    ours = {b.TEAM: "z"}
    teams = [b.team("a"), b.team("z", limit={b.GPU: 8})]
    kueue, job = await on(sim, RACKS, teams, b.pod("old", gpus=4, labels=ours)), b.job("w", gpus=8)
    job["metadata"]["labels"], job["spec"]["suspend"] = ours, True
    await sim.settle()
    await (kueue.offer(job) if asker == "Job" else kueue.reserve(job=job))
    assert "Team z uses 4 of its limit of 8" in kueue.message
    sim.remove("old")
    await sim.settle(30)
    sim.server.create(b.pod("next", gpus=4, labels=ours))
    await sim.settle()
    assert kueue.states[-1] == granted
    assert "Team z uses 8 of its limit of 8" in sim.why("next")


@pytest.mark.parametrize("asker", ["Workload", "Job"])
@scenario({"privacy": {"hideOtherNamespaces": True}})
async def test_a_hold_is_not_told_the_names_of_other_namespaces(sim, asker):
    old = b.pod("old", namespace="secret", gpus=8, nodeName="n0", annotations={b.EXPECTED_RUNTIME: "1h"})
    holder = await on(sim, b.node("n0", gpus=8), b.namespace("secret"), old)
    await (holder.reserve() if asker == "Workload" else holder.offer(b.job("w", gpus=8)))
    await sim.settle(30)
    assert "after work in another namespace" in holder.message and "secret" not in holder.message
