"""What the scheduler writes for those who may read one namespace, and what they make of it."""

import msgspec
import pytest
from msgspec.structs import replace

from kubeflux.answers.one_namespace import OneNamespace
from kubeflux.answers.printing import explanation_lines, queue_lines
from kubeflux.lab import builders as b
from kubeflux.shim.finding import NoSuchGang
from kubeflux.shim.notices import read_notice
from kubeflux.shim.privacy import without_strangers
from kubeflux.shim.views import Status
from kuberuntime import kinds
from kuberuntime.errors import ApiError
from sidecar.api.annotations import ESTIMATED_START, WAITING
from tests.support.manifests import lasting, owned, running
from tests.support.sim.operators import Operators
from tests.support.sim.operators_jobs import SIZE, job, racks
from tests.support.sim.scenarios import scenario

KINDS = ["jobset", "trainjob", "pytorch", "mpi", "lws", "rayjob", "spark", "volcano"]


class Viewer:
    """Has the built-in `view` role, which knows no operator's kind."""

    def __init__(self, sim):
        self._server = sim.server

    async def list(self, kind, namespace):
        if kind.optional:
            raise ApiError(403, "Forbidden")
        return self._server.list(kind, namespace)


async def seen(sim, namespace="default"):
    return await OneNamespace.read(Viewer(sim), namespace)


def events(sim, name):
    return [(reason, note) for about, reason, note in sim.server.events if about == name and "Gang" in reason]


def positions(sim):
    notices = {pod.metadata.name: read_notice(pod.metadata.annotations) for pod in sim.server.pods()}
    return {name: notice.turn.position for name, notice in notices.items() if notice and notice.why}


@pytest.mark.parametrize("way", KINDS)
@scenario()
async def test_a_viewer_sees_what_the_scheduler_does_and_the_top_owner_is_told(sim, way):
    nodes = racks(1)
    sim.server.create(
        nodes, [running(f"old{i}", each["metadata"]["name"], "1h") for i, each in enumerate(nodes)]
    )
    run = Operators(sim.server).submit(job(way, "a", lasting("2h")), SIZE, start_up=1)
    await sim.settle(20)
    (true,), name = sim.shim.read_model.waiting(), f"{run.manifest['kind']}/a"
    (row,) = (await (await seen(sim)).status()).waiting
    assert replace(row, pods=true.pods) == true
    assert row.position == 1 and row.start and row.latest_start and b.GPU in row.message
    assert (await (await seen(sim)).explain("default", name)).waiting == row
    assert "Expected to start at" in events(sim, "a")[-1][1]

    sim.remove(*(f"old{i}" for i in range(len(nodes))))
    await sim.settle(30)
    status = await (await seen(sim)).status()
    (busy,) = status.running
    assert (status.waiting, busy.gang, bool(busy.end)) == ([], true.gang, True)
    assert (await (await seen(sim)).explain("default", name)).running == sim.placed("a")
    reasons = [reason for reason, _ in events(sim, "a")]
    assert reasons[-1] == "GangStarted" and len(reasons) <= 4


@scenario()
async def test_a_start_rewrites_few_positions_and_each_stays_within_a_tenth(sim):
    sim.server.create(b.node("n0", gpus=8), running("old", "n0"))
    sim.server.create([each for i in range(60) for each in b.gang(f"g{i:02}", 2, gpus=4)])
    await sim.settle(5)
    before = positions(sim)
    assert before == {f"g{i:02}-0": i + 1 for i in range(60)}
    sim.remove("g00-0", "g00-1")
    await sim.settle(5)
    assert (
        sorted(name for name, told in positions(sim).items() if told != before[name]) == sorted(before)[1:11]
    )
    sim.remove(*(f"g{i:02}-{rank}" for i in range(1, 20) for rank in (0, 1)))
    await sim.settle(10)
    assert all(
        abs(told - true) < true / 10 for true, (_, told) in enumerate(sorted(positions(sim).items()), 1)
    )


@scenario()
async def test_pods_with_no_notice_or_a_damaged_one_are_listed_all_the_same(sim):
    sim.kill("shim")
    damaged = {WAITING: '{"v":1,"gang":7}', ESTIMATED_START: "soon"}
    sim.server.create(b.pod("a", annotations=damaged), b.pod("theirs", scheduler="other"))
    view = await seen(sim)
    assert [(row.gang, row.start) for row in (await view.status()).waiting] == [("Pod default/a", None)]
    with pytest.raises(NoSuchGang):
        await view.explain("default", "theirs")


@scenario()
async def test_a_long_wait_outlives_the_events_that_the_server_forgets(sim):
    sim.server.create(b.node("n0", gpus=1))
    Operators(sim.server).submit(job("pytorch", "a"), SIZE)
    await sim.settle(60)
    told = len(events(sim, "a"))
    await sim.settle(3500)
    assert len(events(sim, "a")) == told + 1


@pytest.mark.parametrize("hide", [False, True])
def test_a_site_can_keep_other_namespaces_out_of_what_is_written(hide):
    @scenario({"privacy": {"hideOtherNamespaces": hide}})
    async def run(sim):
        nodes = racks(1)
        sim.server.create(nodes, b.namespace("secret"))
        Operators(sim.server).submit(job("pytorch", "a", lasting("1h")), SIZE, start_up=1)
        await sim.settle(10)
        urgent = {"namespace": "secret", "gpus": 8, "priority": 9, "asks": lasting("1h")}
        sim.server.create(b.gang("plan", len(nodes), **urgent))
        await sim.settle(2)
        written = msgspec.json.encode(sim.server.list(kinds.POD, "secret")).decode()
        assert ("default/" in written) is not hide
        await sim.settle(90)
        sim.server.create(b.pod("next", gpus=8))
        await sim.settle(10)
        (note,) = [note for reason, note in events(sim, "a") if reason == "GangPreempted"]
        assert ("work in another namespace" if hide else "PodGroup secret/plan") in note
        ours = [each for each in sim.server.events if not each[0].startswith("plan")]
        written = msgspec.json.encode([ours, sim.server.list(kinds.POD, "default")]).decode()
        assert ("secret" in written) is not hide
        assert "PodGroup secret/plan" in sim.shim.read_model.waiting()[-1].behind

    run()


def test_only_strangers_are_hidden():
    text = "needs 1 rdma/hca; for Job a/x, JobSet.jobset.x-k8s.io b/y.z, Pod c/w and 2 more, that team b had lent"
    hidden = "needs 1 rdma/hca; for Job a/x, work in another namespace and 2 more, that a team had lent"
    assert without_strangers(text, "a") == hidden


@scenario()
async def test_the_whole_queue_can_be_cut_to_one_namespace(sim):
    sim.server.create(b.pod("a", namespace="lab"), b.pod("b", namespace="lab-2"))
    await sim.settle()
    whole = Status(sim.shim.read_model.waiting(), [])
    assert [(row.gang, row.position) for row in whole.within("lab").waiting] == [("Pod lab/a", 1)]


@pytest.mark.parametrize(
    "forged",
    [
        {"why": {"cause": "\x1b[2J", "message": "\x9b2J", "behind": ["\x07"]}, "turn": {"team": "\x1b"}},
        {"why": {"cause": "x" * 10_000, "message": ""}},
        {"why": {"cause": "x", "message": ""}, "turn": {"position": 10**400, "priority": 10**400}},
    ],
)
@scenario()
async def test_a_forged_notice_is_printed_as_short_plain_text(sim, forged):
    sim.kill("shim")
    notice = msgspec.json.encode({"v": 1, "gang": ["Pod", "a"], **forged}).decode()
    sim.server.create(b.pod("a", annotations={WAITING: notice, ESTIMATED_START: "0001-01-01T00:00:00+14:00"}))
    view = await seen(sim)
    lines = [
        *queue_lines((await view.status()).waiting, [], 0),
        *explanation_lines(await view.explain("default", "a"), 0),
    ]
    assert "default/a" in lines[1] and all(line.isprintable() and len(line) <= 100 for line in lines)


@scenario()
async def test_a_pod_group_is_told_for_pods_that_have_no_owner_if_it_has_waited(sim):
    sim.server.create(b.node("n0", gpus=8), b.gang("first", 2, gpus=4))
    await sim.settle(5)
    sim.server.create(b.gang("next", 2, gpus=4))
    await sim.settle(5)
    sim.remove("first-0", "first-1")
    await sim.settle(5)
    assert events(sim, "first") == []
    assert [reason for reason, _ in events(sim, "next")] == ["GangWaiting", "GangStarted"]


@scenario()
async def test_another_schedulers_job_is_told_once_of_a_burst_of_preemptions(sim):
    theirs = b.job("theirs", 3, scheduler="other")
    sim.server.create([b.node(f"n{i}", gpus=8) for i in range(3)], theirs)
    uid = sim.server.list(kinds.JOB, "default")[0].metadata.uid
    sim.server.create(owned(running(f"v{i}", f"n{i}"), "batch/v1", "Job", "theirs", uid) for i in range(3))
    for i in range(3):
        sim.server.create(b.pod(f"urgent{i}", gpus=8, priority=9))
        await sim.settle(2)
    assert sum(reason == "Preempted" for _, reason, _ in sim.server.events) == 3
    assert [reason for reason, _ in events(sim, "theirs")] == ["GangPreempted"]
