"""No wake-up is lost: once all is quiet, a fresh scheduler starts no gang that the old one left waiting."""

import asyncio
import random
from itertools import count

import pytest
from msgspec.structs import replace

from kubeflux.lab import builders as b
from kubeflux.lab.exporter import fingerprint
from kubeflux.shim.holds import Wanted
from kubeflux.workloads.owner_kind import PodSet
from kuberuntime import kinds
from kuberuntime.objects.core import PodTemplate
from sidecar.api.ids import GangId
from tests.support.sim import hardware
from tests.support.sim.scenarios import scenario

# The first gangs in line are tried at every sweep, which would hide a lost wake-up.
NO_PLANS = {"backfill": {"enabled": False}}
ONE_PLAN = {"backfill": {"estimates": 1}}
FEW_SHAPES = NO_PLANS | {"sidecar": {"limits": {"shapes": 2}}}
APPS, RACKS, NODES = "xyz", "ab", [f"n{i}" for i in range(4)]


def affinity(kind, app, key=b.HOST, **scope):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **scope}
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


class Cluster:
    """Four nodes, on which anything may happen."""

    def __init__(self, sim, seed):
        self.sim, self.server, self.random = sim, sim.server, random.Random(seed)
        self.pick, self._names = self.random.choice, (f"o{i}" for i in count())
        self._unmade, self._zones = [], []
        self.server.controllers.append(self._on_change)
        self.server.create(b.namespace("default"), b.device_class(), hardware.storage_class("local"))
        self.server.create(b.node(name, gpus=4, rack=RACKS[i % 2]) for i, name in enumerate(NODES))
        self.server.create(b.resource_slice("n0", 2))

    def gang_comes(self):
        name, size = next(self._names), self.pick([1, 1, 2, 3])
        shape = {"gpus": self.pick([0, 1, 2, 4]), "priority": self.pick([0, 0, 5])}
        shape |= {"labels": {"app": self.pick(APPS)}, **self._constraint(name)}
        asks = self.pick([{}, {b.EXPECTED_RUNTIME: "10h"}, {b.REQUIRED_TOPOLOGY: b.RACK}])
        group, *pods = b.gang(name, size, minimum=self.pick([size, size, 1]), asks=asks, **shape)
        if self.random.random() < 0.1:
            group["spec"]["minResources"] = {b.GPU: "10"}
        self.server.create(group, pods)

    def _constraint(self, name):
        app, key = self.pick(APPS), self.pick([b.HOST, b.RACK])
        scope = self.pick([{}, {"namespaceSelector": {"matchLabels": {"team": "a"}}}])
        match self.random.randrange(9):
            case 0 | 1:
                return affinity(self.pick(["podAffinity", "podAntiAffinity"]), app, key, **scope)
            case 2:
                rule = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule"}
                return {
                    "topologySpreadConstraints": [rule | {"labelSelector": {"matchLabels": {"app": app}}}]
                }
            case 3:
                return {"containers": [b.container(gpus=1, ports=[{"containerPort": 80, "hostPort": 80}])]}
            case 4:
                return {"nodeSelector": self.pick([{b.HOST: self.pick(NODES)}, {b.RACK: self.pick(RACKS)}])}
            case 5:
                self._unmade.append(b.resource_claim(name))
                return hardware.uses(name)
            case 6:
                claim = hardware.volume_claim(name)
                claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
                claim["spec"] |= {"volumeName": name, "accessModes": ["ReadWriteOncePod"]}
                reference = {"namespace": "default", "name": name}
                self._unmade += claim, hardware.volume(name, self.pick(NODES), claimRef=reference)
                return hardware.mounts(name)
        return {}

    def awaited_object_comes(self):
        if self._unmade:
            self.server.create(self._unmade.pop(self.random.randrange(len(self._unmade))))

    def stranger_comes(self):
        spec = {"nodeName": self.pick(NODES), "scheduler": "other", "priority": self.pick([0, 9])}
        self.server.create(b.pod(next(self._names), cpu=None, labels={"app": self.pick(APPS)}, **spec))

    def job_ends(self):
        if names := sorted(self.sim.placed()):
            self._remove_job(self.pick(names))

    def job_is_withdrawn(self):
        if names := [pod.metadata.name for pod in self.server.pods() if not pod.spec.node_name]:
            self._remove_job(self.pick(names))

    def _remove_job(self, member):
        names = [pod.metadata.name for pod in self.server.pods()]
        self.sim.remove(*(name for name in names if name.partition("-")[0] == member.partition("-")[0]))

    def pod_is_relabelled(self):
        if names := sorted(self.sim.placed()):
            self._label(kinds.POD, f"default/{self.pick(names)}", {"app": self.pick(APPS)})

    def namespace_is_relabelled(self):
        self._label(kinds.NAMESPACE, "default", {"team": self.pick("ab")})

    def node_is_relabelled(self):
        self._label(kinds.NODE, self.pick(NODES), {b.RACK: self.pick(RACKS)})

    def _label(self, kind, key, labels):
        self.server.patch(kind, key, {"metadata": {"labels": labels}})

    def node_is_cordoned_or_freed(self):
        node = self.server.get(kinds.NODE, self.pick(NODES))
        spec = replace(node.spec, unschedulable=not node.spec.unschedulable)
        self.server.put(kinds.NODE, replace(node, spec=spec))

    def devices_come(self):
        self.server.create(b.resource_slice(self.pick(NODES), 2))

    def zones_are_reported(self):
        self._zones = [{b.GPU: (self.pick([0, 2]), 2)} for _ in range(2)]
        self._report()

    def _on_change(self, kind, old, new):
        """The report keeps up with the pods, since a fresh scheduler cannot know which of them it lacks."""
        if self._zones and kind is kinds.POD and (new or old).spec.node_name == "n3":
            asyncio.get_running_loop().call_soon(self._report)

    def _report(self):
        pods = [("default", name) for name, node in self.sim.placed().items() if node == "n3"]
        report = b.nrt("n3", self._zones, fingerprint=fingerprint(pods))
        self.server.put(kinds.NODE_RESOURCE_TOPOLOGY, b.typed(report))

    async def live(self, steps):
        changes = [self.gang_comes] * 7 + [self.job_ends, self.awaited_object_comes] * 2
        changes += [self.stranger_comes, self.job_is_withdrawn, self.devices_come, self.zones_are_reported]
        changes += [self.pod_is_relabelled, self.namespace_is_relabelled, self.node_is_relabelled]
        changes += [self.node_is_cordoned_or_freed]
        for _ in range(steps):
            self.pick(changes)()
            if self.random.random() < 0.05:
                await self._ask_for_a_hold()
            await self.sim.settle(self.pick([0, 0.002, 1, 1, 70]))

    async def _ask_for_a_hold(self):
        """Nobody renews it, so it lapses."""
        name, template = next(self._names), PodTemplate(spec=b.typed(b.pod("held", gpus=4)).spec)
        gang, pods = GangId("Job", "default", name), [PodSet(template, self.pick([1, 2]))]
        await self.sim.shim.holds.take(Wanted(gang, name, pods, 60, None, lambda: None))

    async def come_to_rest(self):
        for gang in list(self.sim.shim.gangs.holds):  # a fresh scheduler would not know of those that wait
            self.sim.shim.holds.release(gang)
        await self.sim.settle(200)
        while victims := self.sim.evicted():
            self.sim.remove(*victims)
            await self.sim.settle(200)


async def nobody_is_left_waiting(sim, seed):
    cluster = Cluster(sim, seed)
    await sim.settle()
    await cluster.live(30)
    await cluster.come_to_rest()
    placed = sim.placed()
    sim.kill("shim")
    sim.kill("sidecar")
    sim.start()
    await sim.settle(20)
    assert (sim.placed(), sim.evicted()) == (placed, [])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "config", [NO_PLANS, ONE_PLAN, FEW_SHAPES], ids=["no plans", "one plan", "few shapes"]
)
def test_a_fresh_scheduler_starts_nothing_more(config, seed):
    scenario(config)(nobody_is_left_waiting)(seed=seed)


@pytest.mark.parametrize("change", ["comes", "is relabelled", "joins the team"])
@scenario(FEW_SHAPES)
async def test_affinity_wakes_a_pod_whose_recipe_was_dropped(sim, change):
    def friend(app):
        return b.pod("friend", nodeName="n0", scheduler="other", labels={"app": app})

    team = {"team": "b" if change == "joins the team" else "a"}
    sim.server.create(b.nodes(1), b.namespace("default", team))
    sim.server.create([] if change == "comes" else friend("y" if change == "is relabelled" else "x"))
    scope = {"namespaceSelector": {"matchLabels": {"team": "a"}}}
    sim.server.create(b.pod("clingy", **affinity("podAffinity", "x", **scope)))
    for cpu in range(100, 105):
        await sim.settle()
        sim.server.create(b.pod(f"vast{cpu}", cpu=cpu))
    await sim.settle()
    assert not sim.placed("clingy")
    if change == "comes":
        sim.server.create(friend("x"))
    elif change == "is relabelled":
        sim.server.patch(kinds.POD, "default/friend", {"metadata": {"labels": {"app": "x"}}})
    else:
        sim.server.patch(kinds.NAMESPACE, "default", {"metadata": {"labels": {"team": "a"}}})
    await sim.settle()
    assert sim.placed("clingy")


@pytest.mark.parametrize("gpus", [4, 8])
@scenario(NO_PLANS)
async def test_a_gang_preempts_a_pod_that_was_still_being_bound_at_its_try(sim, gpus):
    sim.server.create(b.node("n0", gpus=8))
    await sim.settle()
    call = sim.call_server

    async def slowly(*arguments):
        await asyncio.sleep(0.5)
        return await call(*arguments)

    sim.call_server = slowly
    sim.server.create(b.pod("low", gpus=gpus))
    await sim.settle(0.1)
    sim.server.create(b.pod("high", gpus=8, priority=5))
    await sim.settle(10)
    assert sim.evicted() == ["low"]


@pytest.mark.parametrize("gap", [0, 0.002, 0.004])
@scenario(NO_PLANS)
async def test_lone_pods_that_share_an_unallocated_claim_start_at_once(sim, gap):
    hardware.Claims(sim).install(["n0", "n1"])
    sim.server.create(b.resource_claim("shared"))
    await sim.settle()
    for name in "abc":
        sim.server.create(b.pod(name, **hardware.uses("shared")))
        await sim.settle(gap)
    await sim.settle(0.5)
    assert len(sim.placed()) == 3
    assert len(set(sim.placed().values())) == 1


@pytest.mark.parametrize("storage", ["local", "made"])
@scenario(NO_PLANS)
async def test_lone_pods_that_share_an_unbound_claim_get_one_volume(sim, storage):
    hardware.Volumes(sim).install(["n0", "n1"])
    sim.server.create(hardware.volume_claim("shared", storage))
    await sim.settle()
    sim.server.create(
        b.pod(name, gpus=gpus, **hardware.mounts("shared"))
        for name, gpus in zip("abc", (3, 3, 1), strict=True)
    )
    await sim.settle(0.5)
    assert sum(bool(each.spec.claim_ref) for each in sim.server.list(hardware.PV)) == 1
    assert sim.placed().keys() == {"a", "c"}
