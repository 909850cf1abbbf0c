import math

from kubeflux.lab import builders as b
from kubeflux.lab.exporter import fingerprint
from kuberuntime import kinds


def phase(name):
    return lambda pod: pod["status"]["phase"] == name


async def test_pods_run_are_refused_and_end(cluster):
    kubelet = cluster.start_kubelet(default_runtime=0)
    await cluster.create(b.node("n0", cpu=4), b.pod("service", cpu=3, nodeName="n0", restartPolicy="Always"))
    await cluster.poll(kinds.POD, "service", phase("Running"))
    await cluster.create(
        b.pod("large", cpu=2, nodeName="n0"),
        b.pod("good", cpu="1m", nodeName="n0"),
        b.pod("bad", cpu="1m", nodeName="n0", annotations={b.EXIT_CODE: "3"}),
    )
    assert (await cluster.poll(kinds.POD, "large", phase("Failed")))["status"]["reason"] == "OutOfcpu"
    await cluster.poll(kinds.POD, "good", phase("Succeeded"))
    await cluster.poll(kinds.POD, "bad", phase("Failed"))
    assert cluster.named()["service"]["status"]["phase"] == "Running"

    await cluster.delete(kinds.POD, "service")
    await cluster.eventually(lambda: "service" not in cluster.named())
    await cluster.create(b.pod("whole", cpu=4, nodeName="n0"))
    await cluster.poll(kinds.POD, "whole", phase("Succeeded"))
    assert kubelet.refused == {"OutOfcpu": 1}


async def test_a_job_runs_for_the_time_that_it_expects(cluster):
    cluster.start_kubelet(default_runtime=math.inf)
    await cluster.create(b.node("n0"), b.job("pi", 2, 4, nodeName="n0", asks={b.EXPECTED_RUNTIME: "0s"}))
    await cluster.poll(kinds.JOB, "pi", lambda job: job["status"].get("succeeded") == 4)


async def test_a_pod_waits_until_its_claim_is_reserved(cluster):
    kubelet = cluster.start_kubelet(default_runtime=math.inf)
    claims = [{"name": "gpu", "resourceClaimName": "c"}]
    *_, pod = await cluster.create(
        b.node("n0"), b.resource_claim("c"), b.pod("p", nodeName="n0", resourceClaims=claims)
    )
    await cluster.eventually(lambda: kubelet.refused == {"FailedPrepareDynamicResources": 1})
    assert (await cluster.get(kinds.POD, "p"))["status"]["phase"] == "Pending"
    status = {
        "allocation": {
            "devices": {"results": [{"request": "gpu", "driver": b.DRIVER, "pool": "n0", "device": "d"}]}
        },
        "reservedFor": [{"resource": "pods", "name": "p", "uid": pod["metadata"]["uid"]}],
    }
    await cluster.patch(kinds.RESOURCE_CLAIM, "c", {"status": status}, subresource="status")
    await cluster.poll(kinds.POD, "p", phase("Running"))


async def test_the_exporter_lags_until_it_looks_again(cluster):
    async def published():
        topology = await cluster.poll(kinds.NODE_RESOURCE_TOPOLOGY, "n0", bool)
        free = [
            each["available"]
            for zone in topology["zones"]
            for each in zone["resources"]
            if each["name"] == b.GPU
        ]
        return free, {each["name"]: each["value"] for each in topology["attributes"]}[
            "nodeTopologyPodsFingerprint"
        ]

    exporter = cluster.start_exporter(cluster.start_kubelet(default_runtime=math.inf), period=3600)
    await cluster.create(b.numa_node("n0"))
    assert await published() == (["4", "4"], fingerprint([]))
    await cluster.create(b.pod("p", gpus=3, nodeName="n0"))
    await cluster.poll(kinds.POD, "p", phase("Running"))
    assert await published() == (["4", "4"], fingerprint([]))
    await exporter.export("n0")
    assert await published() == (["1", "4"], fingerprint([("default", "p")]))


async def test_the_exporter_catches_up_by_itself_and_follows_the_node(cluster):
    cluster.start_exporter(cluster.start_kubelet(default_runtime=math.inf), period=0.1)
    await cluster.create(b.numa_node("n0"))
    await cluster.poll(kinds.NODE_RESOURCE_TOPOLOGY, "n0", bool)
    await cluster.create(b.pod("p", nodeName="n0"))
    await cluster.poll(
        kinds.NODE_RESOURCE_TOPOLOGY, "n0", lambda found: fingerprint([("default", "p")]) in str(found)
    )
    await cluster.delete(kinds.NODE, "n0")

    async def gone():
        return not await cluster.list(kinds.NODE_RESOURCE_TOPOLOGY)

    await cluster.eventually(gone)


async def test_pods_keep_their_zones_when_their_node_is_recreated(cluster):
    kubelet = cluster.start_kubelet(default_runtime=math.inf)
    await cluster.create(b.numa_node("n0"))
    for name in "ab":
        await cluster.create(b.pod(name, gpus=3, nodeName="n0"))
        await cluster.poll(kinds.POD, name, phase("Running"))
    await cluster.remove("a")
    await cluster.delete(kinds.NODE, "n0")
    await cluster.eventually(lambda: not kubelet.machines)
    await cluster.create(b.numa_node("n0"))
    cluster.start_exporter(kubelet, period=0.1)
    alone = fingerprint([("default", "b")])
    topology = await cluster.poll(kinds.NODE_RESOURCE_TOPOLOGY, "n0", lambda found: alone in str(found))
    gpus = (each for zone in topology["zones"] for each in zone["resources"] if each["name"] == b.GPU)
    assert [each["available"] for each in gpus] == ["4", "1"]
