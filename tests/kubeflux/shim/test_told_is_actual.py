"""With exact run times, a gang that has room reserved starts when it was told."""

import asyncio
import random

import pytest
from msgspec.structs import replace

from kubeflux.lab import builders as b
from kubeflux.sim.clock import now, simulate
from kubeflux.sim.cluster import SimCluster
from kubeflux.sim.controllers import JobController
from kuberuntime import kinds
from kuberuntime.objects.meta import OwnerReference
from sidecar.api.annotations import read_placement

NODES, GPUS, GANGS = 3, 8, 10
SLACK = 10.0  # an estimate is in whole seconds, and a Job makes its next pod a second late


class Plain:
    def __init__(self, server, rng):
        self.server, self.rng = server, rng
        server.create(b.nodes(NODES, gpus=GPUS))

    def submit(self, name, size, gpus, asks):
        self.server.create(b.gang(name, size, gpus=gpus, asks=asks))

    def end(self, pod):
        self.server.set_phase(pod.metadata.name, "Succeeded")


class MinResources(Plain):
    def submit(self, name, size, gpus, asks):
        group, *pods = b.gang(name, size, gpus=gpus, asks=asks)
        group["spec"]["minResources"] = {
            b.GPU: min(size * gpus + self.rng.choice([0, 0, 3, 8]), NODES * GPUS)
        }
        self.server.create(group, pods)


class Limited(Plain):
    """The team's limit is what is scarce. No room is reserved under it, so the first in line is judged."""

    def __init__(self, server, rng):
        self.server = server
        server.create(b.nodes(4 * NODES, gpus=GPUS), b.team("a", limit={b.GPU: NODES * GPUS}))


class Numa(Plain):
    def __init__(self, server, rng):
        super().__init__(server, rng)
        server.create(b.nrt(f"n{i}", [{b.GPU: GPUS // 2}] * 2, policy="best-effort") for i in range(NODES))


class Dra(Plain):
    def __init__(self, server, rng, nodes=NODES):
        self.server = server
        server.create(
            b.nodes(nodes), b.device_class(), [b.resource_slice(f"n{i}", GPUS) for i in range(nodes)]
        )

    def submit(self, name, size, gpus, asks, roles=1):
        self.server.create(b.pod_group(name, size, annotations=asks))
        for rank in range(size):
            member = f"{name}-{rank}"
            self.server.create(
                b.pod(
                    member,
                    group=name,
                    cpu=1 + rank % roles,
                    resourceClaims=[{"name": "g", "resourceClaimName": member}],
                )
            )
            claim = b.typed(b.resource_claim(member, b.device_request(count=gpus)))
            owner = OwnerReference("v1", "Pod", member, self.server.pod(member).uid, True)
            meta = replace(claim.metadata, owner_references=(owner,))
            self.server.add(kinds.RESOURCE_CLAIM, replace(claim, metadata=meta))

    def end(self, pod):
        super().end(pod)
        self.server.remove(kinds.RESOURCE_CLAIM, pod.metadata.key)


class Volumes(Plain):
    """Attachments are what is scarce."""

    def __init__(self, server, rng):
        self.server = server
        server.create(b.nodes(NODES))
        for node in (f"n{i}" for i in range(NODES)):
            driver = {"name": "disk", "nodeID": node, "allocatable": {"count": GPUS}}
            server.create(b.manifest("storage.k8s.io/v1", "CSINode", node, spec={"drivers": [driver]}))

    def submit(self, name, size, gpus, asks):
        self.server.create(b.pod_group(name, size, annotations=asks))
        for member in (f"{name}-{rank}" for rank in range(size)):
            disks = [f"{member}-{number}" for number in range(gpus)]
            self.server.create([each for disk in disks for each in bound_disk(disk)])
            mounts = [{"name": disk, "persistentVolumeClaim": {"claimName": disk}} for disk in disks]
            self.server.create(b.pod(member, group=name, volumes=mounts))


def bound_disk(name):
    spec = {
        "csi": {"driver": "disk", "volumeHandle": name},
        "claimRef": {"namespace": "default", "name": name},
    }
    done = {"pv.kubernetes.io/bind-completed": "yes"}
    yield b.manifest("v1", "PersistentVolume", name, spec=spec, status={"phase": "Bound"})
    yield b.manifest("v1", "PersistentVolumeClaim", name, "default", None, done, spec={"volumeName": name})


class Waves(Plain):
    def __init__(self, server, rng):
        super().__init__(server, rng)
        JobController(server)

    def submit(self, name, size, gpus, asks):
        self.server.create(b.job(name, size, size * self.rng.choice([1, 1, 4]), gpus=gpus, asks=asks))


async def waits(workload, seed):
    """For each gang that had room reserved: how long it was first told to wait, and how long it did."""
    sim, rng, loop = SimCluster(), random.Random(seed), asyncio.get_running_loop()
    cluster, told, started = workload(sim.server, rng), {}, {}

    def is_promised(gang, why):
        first_in_line = all(f"g{number}" in started for number in range(int(gang[1:])))
        return why.endswith("room is reserved") or (
            first_in_line and "of its limit" in why and "Expected" in why
        )

    def on_change(kind, old, new):
        if kind is not kinds.POD or not (old and new):
            return
        name = new.metadata.name
        gang = name.partition("-")[0]
        if new.spec.node_name and not old.spec.node_name:
            started.setdefault(gang, now())
            loop.call_later(read_placement(new.metadata.annotations).runtime, cluster.end, new)
        elif gang not in started and is_promised(gang, sim.why(name) or ""):
            told.setdefault(gang, (now(), sim.estimate(name)))

    sim.server.controllers.append(on_change)
    sim.start()
    for number in range(GANGS):
        await sim.settle(rng.uniform(2, 400))
        asks = {b.EXPECTED_RUNTIME: f"{rng.randrange(100, 2000)}s"}
        cluster.submit(f"g{number}", rng.randint(1, NODES), rng.choice([1, 2, 4, 8]), asks)
    await sim.settle(GANGS * 8000)
    assert len(started) == GANGS
    return {gang: (round(wait), round(started[gang] - when)) for gang, (when, wait) in told.items()}


@pytest.mark.parametrize("workload", [Plain, Limited, MinResources, Numa, Dra, Volumes, Waves])
def test_a_reserved_gang_starts_when_it_was_told(workload):
    """A start that is shown is not rewritten for a move of under 5 %."""
    found = [(seed, *each) for seed in range(12) for each in simulate(waits(workload, seed)).values()]
    assert len(found) > 20
    assert [
        (seed, told, waited) for seed, told, waited in found if abs(waited - told) > SLACK + told / 20
    ] == []


@pytest.mark.parametrize("workload", [Plain, Numa, Dra, Volumes])
def test_small_pods_share_a_nodes_future_and_borrow_only_what_is_not_reserved(workload):
    async def run():
        sim = SimCluster()
        cluster, hour = workload(sim.server, random.Random(0)), {b.EXPECTED_RUNTIME: "1h"}
        sim.start()
        cluster.submit("old", NODES, 6, hour)
        await sim.settle()
        cluster.submit("big", NODES, 7, hour)
        await sim.settle()
        for number in range(NODES + 1):
            cluster.submit(f"long{number}", 1, 1, {b.EXPECTED_RUNTIME: "9h"})
        await sim.settle()
        assert len(set(sim.placed("long").values())) == len(sim.placed("long")) == NODES
        for number in range(12):
            cluster.submit(f"small{number}", 1, 1, {b.EXPECTED_RUNTIME: "5h"})
        await sim.settle()
        assert [round(sim.estimate(f"small{number}-0") / 3600) for number in range(12)] == [2] * 12

    simulate(run())


def test_a_gang_of_two_roles_with_devices_is_told_its_start_when_one_node_short():
    async def run():
        sim, nodes = SimCluster(), 16
        cluster = Dra(sim.server, None, nodes)
        sim.start()
        cluster.submit("old", 1, GPUS, {b.EXPECTED_RUNTIME: "1h"})
        await sim.settle()
        cluster.submit("g", 2 * nodes, GPUS // 2, {b.EXPECTED_RUNTIME: "1h"}, roles=2)
        await sim.settle()
        assert "gave up" not in sim.why("g-0")
        assert sim.estimate("g-0") == pytest.approx(3600, abs=SLACK)

    simulate(run())
