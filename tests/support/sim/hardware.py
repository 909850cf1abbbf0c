"""What a simulated cluster hands out, with the controllers that go with it, and what it means to overbook it."""

import asyncio
import itertools

from msgspec.structs import replace

from kubeflux.lab import builders as b
from kubeflux.lab.exporter import fingerprint
from kuberuntime import kinds
from kuberuntime.extended_resources import extended_claim_of
from kuberuntime.keys import SELECTED_NODE
from kuberuntime.objects.dra import ResourceClaimStatus
from kuberuntime.pod_resources import claim_names, volume_claim_names
from sidecar.api.annotations import read_placement
from tests.support import cards

CLAIM, PVC, PV = kinds.RESOURCE_CLAIM, kinds.PERSISTENT_VOLUME_CLAIM, kinds.PERSISTENT_VOLUME


def uses(claim, source="resourceClaimName"):
    return {"resourceClaims": [{"name": "gpu", source: claim}]}


def mounts(claim):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}


def storage_class(name, provisioner="kubernetes.io/no-provisioner"):
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    return b.manifest("storage.k8s.io/v1", "StorageClass", name, **fields)


def volume(name, node, storage="local", **spec):
    term = {"matchExpressions": [{"key": b.HOST, "operator": "In", "values": [node]}]}
    spec |= {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": storage,
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    return b.manifest("v1", "PersistentVolume", name, spec=spec, status={"phase": "Available"})


def volume_claim(name, storage="local"):
    size = {"requests": {"storage": "1Gi"}}
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": storage, "resources": size}
    return b.manifest("v1", "PersistentVolumeClaim", name, "default", spec=spec)


def devices_of(claim):
    allocation = claim.status.allocation
    return {f"{each.pool}/{each.device}" for each in allocation.devices.results} if allocation else set()


def is_live(pod):
    return bool(pod and pod.spec.node_name and not pod.finished)


class Counted:
    """GPUs as a plain amount. The server itself notices when a node is overbooked."""

    gpus = 4

    def __init__(self, sim):
        self.sim, self.server, self.random = sim, sim.server, sim.random
        self.server.controllers.append(self.on_change)

    def install(self, names):
        self.server.create(map(self.node, names))

    def node(self, name):
        return b.node(name, gpus=self.gpus)

    def shapes(self, names, gpus):
        """The keywords of `b.pod` for each of a gang's pods. A Job has one name, for its template."""
        return [{"gpus": gpus} for _ in names]

    def on_change(self, kind, old, new):
        pass

    def has_room(self, pods, gpus):
        """Whether these pods surely fit."""
        return sum(free // gpus for free in self._spare()) >= len(pods)

    def _spare(self):
        nodes = self.server.objects[kinds.NODE]
        return [self.gpus - self.server.used.get(name, {}).get(b.GPU, 0) for name in nodes]

    def leaks(self):
        return []

    def _soon(self, act, *arguments):
        """As a controller would, which may be slow while there is trouble."""
        asyncio.get_running_loop().call_later(self.sim.delay(), act, *arguments)

    def _all(self, kind):
        return self.server.list(kind)

    def _find(self, kind, name):
        return self.server.objects.get(kind, {}).get(f"default/{name}")


class Claims(Counted):
    """GPUs by ResourceClaim: made from a template, named by one pod and its replacements, or shared by a gang."""

    def install(self, names):
        self.server.create(map(self.node, names), b.device_class())
        self.server.create(b.resource_slice(name, self.gpus) for name in names)

    def node(self, name):
        return b.node(name)

    def shapes(self, names, gpus):
        way, request = self.random.choice(["template", "named", "shared"]), self._request(gpus)
        if way == "template":
            self.server.create(b.resource_claim_template(names[0], request))
            return [uses(names[0], "resourceClaimTemplateName") for _ in names]
        claims = names if way == "named" else [names[0] for _ in names]
        self.server.create(b.resource_claim(name, request) for name in dict.fromkeys(claims))
        return [uses(name) for name in claims]

    def _request(self, gpus):
        return b.device_request(count=gpus)

    def on_change(self, kind, old, new):
        if kind is kinds.POD and old is None and None in claim_names(new):
            self._soon(self._generate, new)
        elif kind is kinds.POD and is_live(new) and not is_live(old):
            self._prepare(new)
        elif kind is kinds.POD and (new is None or new.finished):
            self._soon(self._collect)
        elif kind is CLAIM and new and new.status.reserved_for:
            self._check(new)
            self._soon(self._collect)

    def has_room(self, pods, gpus):
        tied = any(devices_of(self._find(CLAIM, name)) for pod in pods for name in claim_names(pod))
        return not tied and super().has_room(pods, gpus)

    def _spare(self):
        used = [name.partition("/")[0] for claim in self._all(CLAIM) for name in devices_of(claim)]
        return [self.gpus - used.count(name) for name in self.server.objects[kinds.NODE]]

    def leaks(self):
        idle = (each for each in self._all(CLAIM) if not any(map(is_live, self._consumers(each))))
        return [f"{claim.metadata.name} is allocated for nobody" for claim in idle if devices_of(claim)]

    def _consumers(self, claim):
        pods = ((self.server.pod(each.name), each.uid) for each in claim.status.reserved_for)
        return [pod for pod, uid in pods if pod and pod.uid == uid and not pod.finished]

    def _check(self, claim):
        for other in self._all(CLAIM) if self._consumers(claim) else ():
            if other is not claim and devices_of(other) & devices_of(claim) and self._consumers(other):
                self.server.overbooked.append(f"a GPU of {other.metadata.name}, by {claim.metadata.name}")

    def _claim_of(self, pod):
        (name,) = claim_names(pod)
        return name

    def _prepare(self, pod):
        claim = self._find(CLAIM, self._claim_of(pod))
        nodes = {each.partition("/")[0] for each in devices_of(claim)} if claim else None
        if nodes != {pod.spec.node_name} or pod not in self._consumers(claim):
            self.server.overbooked.append(f"{pod.spec.node_name}, where {pod.metadata.name} has no GPU")

    def _generate(self, pod):
        if not (current := self.server.pod(pod.metadata.name)) or current.uid != pod.uid:
            return
        name = pod.uid.replace("@", "-")
        template = self._find(
            kinds.RESOURCE_CLAIM_TEMPLATE, pod.spec.resource_claims[0].resource_claim_template_name
        )
        claim = b.resource_claim(name)
        owner = {"kind": "Pod", "name": pod.metadata.name, "uid": pod.uid, "controller": True}
        claim["metadata"]["ownerReferences"] = [owner]
        self.server.add(CLAIM, replace(b.typed(claim), spec=template.spec.spec))
        made = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": name}]}
        self.server.patch(kinds.POD, pod.metadata.key, {"status": made})

    def _collect(self):
        """The controller frees a claim only as it removes the last reservation, and only one with the finalizer."""
        for claim in self._all(CLAIM):
            uids = {pod.uid for pod in self._consumers(claim)}
            kept = tuple(each for each in claim.status.reserved_for if each.uid in uids)
            if kept == claim.status.reserved_for:
                continue
            if kept or not claim.metadata.finalizers:
                self.server.put(CLAIM, replace(claim, status=replace(claim.status, reserved_for=kept)))
            elif claim.metadata.controller:
                self.server.remove(CLAIM, claim.metadata.key)
            else:
                meta = replace(claim.metadata, finalizers=())
                self.server.put(CLAIM, replace(claim, metadata=meta, status=ResourceClaimStatus()))


class Cards(Claims):
    """Each node has a GPU that can be shared and one that can be partitioned. A pod asks for so many quarters."""

    def install(self, names):
        self.server.create(map(self.node, names), b.device_class())
        for name in names:
            self.server.create(cards.pool(name, shareable=1, partitioned=1, apart=self.random.random() < 0.5))

    def _request(self, gpus):
        if gpus < 3 and self.random.random() < 0.5:
            return cards.partition(gpus)
        return cards.share(20 * gpus)

    def has_room(self, pods, gpus):
        return False  # where a pod fits depends on more than its size

    def _check(self, claim):
        held = [each for each in self._all(CLAIM) if self._consumers(each)]
        self.server.overbooked += cards.overfilled(self._all(kinds.RESOURCE_SLICE), held)


class Extended(Claims):
    """GPUs as a plain amount: by a device plugin on the first node, and by a DRA driver on the others."""

    def install(self, names):
        self._plugin = names[0]
        self.server.create(map(self.node, names), b.device_class(extended_resource=b.GPU))
        self.server.create(b.resource_slice(name, self.gpus) for name in names)

    def node(self, name):
        return b.node(name, gpus=self.gpus * (name == self._plugin))

    shapes = Counted.shapes

    def _spare(self):
        by_plugin = self.server.used[self._plugin][b.GPU]
        nodes = self.server.objects[kinds.NODE]
        return [
            free - by_plugin * (name == self._plugin)
            for name, free in zip(nodes, super()._spare(), strict=True)
        ]

    def _claim_of(self, pod):
        return extended_claim_of(pod)

    def _prepare(self, pod):
        if pod.spec.node_name != self._plugin:
            super()._prepare(pod)
        elif extended_claim_of(pod):
            self.server.overbooked.append(f"{pod.metadata.name} waits for a claim, on a node with the plugin")


class Numa(Counted):
    """Two NUMA zones on each node, and exporters that lag, or that stopped before the first pod came.

    A refusal counts only on a node where kubelet has so far chosen each zone as the pod's placement predicted.
    """

    gpus = 6
    share_stopped = 0.5

    def install(self, names):
        super().install(names)
        self._held, self._mispredicted = {name: {} for name in names}, set()
        self._stopped = self.random.random() < self.share_stopped
        for name in names:
            self._export(name, ghost=self._stopped and self.random.random() < 0.7)

    def shapes(self, names, gpus):
        return [{"gpus": gpus, "guaranteed": False} for _ in names]

    def on_change(self, kind, old, new):
        if kind is not kinds.POD or is_live(old) == is_live(new):
            return
        node = (new or old).spec.node_name
        self._admit(new, node) if is_live(new) else self._held[node].pop(old.metadata.name)
        if not self._stopped:
            self._soon(self._export, node)

    def _spare(self):
        nodes = self.server.objects[kinds.NODE].keys() - self._mispredicted
        return [] if self._stopped else [free for name in nodes for free in self._free(name)]

    def _free(self, node):
        held = self._held[node].values()
        return [self.gpus // 2 - sum(gpus for at, gpus in held if at == zone) for zone in range(2)]

    def _admit(self, pod, node):
        gpus = int(pod.spec.containers[0].resources.requests[b.GPU])
        zone = next((zone for zone, free in enumerate(self._free(node)) if free >= gpus), None)
        if zone is None and node not in self._mispredicted:
            self.server.overbooked.append(f"the zones of {node}, by {pod.metadata.name}")
        if list(read_placement(pod.metadata.annotations).zones) != [f"node-{zone}"]:
            self._mispredicted.add(node)
        self._held[node][pod.metadata.name] = zone, gpus

    def _export(self, node, ghost=False):
        names = [*self._held[node], *["ghost"] * ghost]
        zones = [{b.GPU: (free, self.gpus // 2)} for free in self._free(node)]
        report = b.nrt(node, zones, fingerprint=fingerprint(("default", name) for name in names))
        self.server.put(kinds.NODE_RESOURCE_TOPOLOGY, b.typed(report))


class StaleNuma(Numa):
    share_stopped = 1


class Volumes(Counted):
    """Each pod has a volume, found or made. No write may take one for a pod whose room was released."""

    def install(self, names):
        super().install(names)
        self.server.create(storage_class("local"), storage_class("made", "disk.example.com"))
        self.server.create(volume(f"{name}.{n}", name) for name, n in itertools.product(names, range(4)))

    def shapes(self, names, gpus):
        storage = self.random.choice(["local", "made"])
        self.server.create(volume_claim(name, storage) for name in names)
        return [{"gpus": gpus, **mounts(name)} for name in names]

    def on_change(self, kind, old, new):
        if kind is PV and old and new.spec.claim_ref and not old.spec.claim_ref:
            self._taken(new.spec.claim_ref.name, new.metadata.name.partition(".")[0])
            self._soon(self._bind, new.spec.claim_ref.name, new.metadata.name)
        elif kind is PVC and old and (node := _selected(new)) != _selected(old):
            self._taken(new.metadata.name, node)
            self._soon(self._provision, new.metadata.name, node)
        elif kind is kinds.POD and is_live(new) and not is_live(old):
            (name,) = volume_claim_names(new)
            if self._find(PVC, name).spec.volume_name.partition(".")[0] != new.spec.node_name:
                self.server.overbooked.append(f"{new.spec.node_name}, where {name} has no volume")

    def has_room(self, pods, gpus):
        return False  # a pod whose volume is bound has only one node

    def _taken(self, claim, node):
        allocator = self.sim.allocator
        if allocator and allocator.opened.is_set():
            host = allocator.engine.context.nodes.get(node)
            slots = [each.member for each in host.pods.values() if each.member] if host else []
            if not any(claim in each.volumes for each in slots):
                self.server.overbooked.append(f"a volume of {node}, by {claim}, which has no room there")

    def _provision(self, claim, node):
        self.server.create(volume(f"{node}.{claim}", node, "made", claimRef=self._reference(claim)))
        self._bind(claim, f"{node}.{claim}")

    def _reference(self, claim):
        return {"namespace": "default", "name": claim, "uid": self._find(PVC, claim).uid}

    def _bind(self, claim, name):
        if not self._find(PVC, claim).spec.volume_name:
            done = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
            self.server.patch(PVC, f"default/{claim}", {"metadata": done, "spec": {"volumeName": name}})


def _selected(claim):
    return claim.metadata.annotations.get(SELECTED_NODE)
