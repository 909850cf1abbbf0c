"""The main job, on a real API server."""

import asyncio
import json
import urllib.request

import aiohttp
import pytest
import yaml

from kubeflux.lab import builders as b
from kubeflux.lab.processes import free_port
from kuberuntime import kinds
from tests.support.examples import example, has


async def test_gangs_wait_whole_say_why_and_wake_when_room_is_freed(cluster):
    await cluster.create(b.nodes(2, gpus=8))
    await cluster.occupy("old", "n0", gpus=1)
    await cluster.gang("a", 2, gpus=8)
    cluster.start_scheduler("--http", status := f"127.0.0.1:{free_port()}")
    (message, _) = (await cluster.waiting("a-", 2, naming=b.GPU)).values()
    assert "room for 1 of 2 pods" in message and "at most 7 free" in message
    page = await asyncio.to_thread(lambda: urllib.request.urlopen(f"http://{status}/metrics").read().decode())
    assert 'scheduler_pending_pods{queue="unschedulable"} 2.0' in page
    assert (await asyncio.to_thread(urllib.request.urlopen, f"http://{status}/readyz")).status == 200
    await cluster.finish("old")
    for name in await cluster.bound("a-", 2):
        await cluster.mark_running(name)
    await cluster.poll(kinds.POD_GROUP, "a", lambda group: group.get("status", {}).get("phase") == "Running")
    await cluster.eventually(lambda: cluster.list(kinds.EVENT, fields="reason=Scheduled"))
    assert cluster.spawned["run"].terminate() == 0
    assert all("event" in json.loads(line) for line in cluster.spawned["run"].output().splitlines())


async def test_the_examples_run_to_completion(cluster):
    await cluster.create(b.nodes(2), example("pi.yaml"), example("podgroup.yaml"))
    cluster.start_kubelet(default_runtime=0.1)
    cluster.start_scheduler()
    await cluster.poll(kinds.JOB, "pi", has("Complete"))
    await cluster.poll(
        kinds.POD_GROUP, "mpi", lambda group: group.get("status", {}).get("phase") == "Finished"
    )


async def test_every_manifest_that_names_fluence_schedules(cluster, shared):
    await cluster.create(b.nodes(8, cpu=64))
    cluster.start_kubelet(default_runtime=3600)
    cluster.start_scheduler("--scheduler-name", "fluence")
    paths = [
        path
        for path in sorted((shared / "samples/fluence").rglob("*.yaml"))
        if "schedulerName: fluence" in path.read_text()
    ]
    expected = 0
    for number, path in enumerate(paths):
        await cluster.create(b.namespace(f"sample{number}"))
        for manifest in yaml.safe_load_all(path.read_text()):
            spec = manifest["spec"]
            expected += (
                0 if manifest["kind"] == "Service" else spec.get("replicas", spec.get("parallelism", 1))
            )
            await cluster.create(
                manifest | {"metadata": manifest["metadata"] | {"namespace": f"sample{number}"}}
            )
    assert len(paths) >= 9
    await cluster.bound("sample", expected)


async def test_volcanos_and_kueues_groups_wait_whole(cluster, shared):
    await cluster.install_crds(shared / "crds/scheduling.volcano.sh_podgroups.yaml")
    kueue = {
        "labels": {"kueue.x-k8s.io/pod-group-name": "k"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"},
    }
    await cluster.create(
        b.node("n0", gpus=8),
        b.manifest("scheduling.volcano.sh/v1beta1", "PodGroup", "v", "default", spec={"minMember": 2}),
        (b.pod(f"v-{i}", gpus=8, annotations={"scheduling.k8s.io/group-name": "v"}) for i in range(2)),
        (b.pod(f"k-{i}", gpus=8, **kueue) for i in range(2)),
    )
    cluster.start_scheduler()
    await cluster.waiting("", 4, naming="room for 1 of 2")
    await cluster.create(b.node(f"n{i}", gpus=8) for i in (1, 2, 3))
    await cluster.bound("", 4)


async def test_grove_keeps_its_conditions_and_gets_a_phase_and_a_score(cluster, shared):
    await cluster.install_crds(shared / "crds/scheduler.grove.io_podgangs.yaml")
    references = [{"namespace": "default", "name": f"w-{i}"} for i in range(2)]
    spec = {
        "podgroups": [{"name": "w", "minReplicas": 2, "podReferences": references}],
        "topologyConstraint": {"packConstraint": {"preferred": b.RACK}},
    }

    async def initialized(status):
        condition = {
            "type": "Initialized",
            "status": status,
            "reason": "R",
            "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }
        await cluster.patch(
            kinds.POD_GANG,
            "g",
            {"status": {"phase": "Pending", "conditions": [condition]}},
            subresource="status",
        )

    await cluster.create(b.node("n0", gpus=8, rack="a"), b.node("n1", gpus=8, rack="b"))
    await cluster.create(b.manifest("scheduler.grove.io/v1alpha1", "PodGang", "g", "default", spec=spec))
    await initialized("False")
    await cluster.create(b.pod(f"w-{i}", gpus=8, labels={"grove.io/podgang": "g"}) for i in range(2))
    cluster.start_scheduler()
    await cluster.waiting("w-", 2, "WaitingForGang", naming="Initialized")
    await initialized("True")
    status = (await cluster.poll(kinds.POD_GANG, "g", lambda gang: gang["status"]["phase"] == "Starting"))[
        "status"
    ]
    assert (status["placementScore"], [each["type"] for each in status["conditions"]]) == (
        0.5,
        ["Initialized"],
    )


async def test_victims_are_marked_and_the_preemptor_is_nominated(cluster):
    await cluster.priority("high", 100)
    await cluster.create(b.node("n0", gpus=8))
    await cluster.occupy("low", "n0", gpus=8)
    await cluster.create(b.pod("vip", gpus=8, priorityClassName="high"))
    cluster.start_scheduler()
    await cluster.poll(kinds.POD, "vip", lambda pod: pod["status"].get("nominatedNodeName") == "n0")
    victim = await cluster.poll(kinds.POD, "low", lambda pod: pod["metadata"].get("deletionTimestamp"))
    assert has("DisruptionTarget")(victim)
    await cluster.remove("low")
    await cluster.bound("vip")


@pytest.mark.parametrize("cache_capable", [True, False])
async def test_the_stock_scheduler_places_gangs_through_the_extender(cluster, cache_capable):
    (extender,) = example("kube-scheduler.yaml")[0]["extenders"]
    address = f"127.0.0.1:{free_port()}"
    await cluster.create(b.nodes(2, gpus=8))
    cluster.start_scheduler("--extender", address)
    await cluster.scheduler_listens()
    cluster.start_kube_scheduler(
        extenders=[extender | {"urlPrefix": f"http://{address}", "nodeCacheCapable": cache_capable}]
    )
    await cluster.create(
        b.gang("a", 3, gpus=8, scheduler="default-scheduler"), b.pod("lone", scheduler="default-scheduler")
    )
    await cluster.bound("lone")
    await cluster.waiting("a-", 3)
    await cluster.create(b.node("n2", gpus=8))
    await cluster.bound("a-", 3)


async def test_the_extender_refuses_too_many_calls_and_too_large_a_one(cluster):
    address, limits = f"127.0.0.1:{free_port()}", {"concurrentCalls": 2, "messageBytes": 4096}
    scheduler = cluster.start_scheduler("--extender", address, config={"sidecar": {"limits": limits}})
    await cluster.logs(scheduler, "/filter", '"scheduling"')
    unseen = {"Pod": b.pod("unseen", scheduler="default-scheduler"), "NodeNames": ["n0"]}
    async with aiohttp.ClientSession() as session:

        async def ask(body):
            async with session.post(f"http://{address}/filter", json=body) as reply:
                return reply.status, (await reply.json())["Error"]

        answers = sorted(await asyncio.gather(*(ask(unseen) for _ in range(3))))
        assert [status for status, _ in answers] == [200, 200, 429] and "concurrentCalls" in answers[2][1]
        status, error = await ask(unseen | {"NodeNames": ["n"] * 4096})
        assert status == 413 and "messageBytes" in error
