"""Returns a shared control plane to the state in which it started, much faster than a new one starts."""

import asyncio
import contextlib

from kubeflux import crds
from kubeflux.lab.cluster import for_each
from kuberuntime import kinds
from kuberuntime.errors import Conflict, NotFound
from kuberuntime.kinds import Kind, metadata_of

_OWN_PROCESSES = ("etcd", "apiserver", "controller-manager")
# What the API server keeps for itself, or serves twice.
_NOT_OURS = {
    "apiservices.apiregistration.k8s.io",
    "events.events.k8s.io",
    "flowschemas.flowcontrol.apiserver.k8s.io",
    "prioritylevelconfigurations.flowcontrol.apiserver.k8s.io",
    "ipaddresses.networking.k8s.io",
    "servicecidrs.networking.k8s.io",
    "endpoints",
}
_NOT_BUILT_IN = "!kubernetes.io/bootstrapping,!apiserver.kubernetes.io/identity,provider!=kubernetes"
_PERMANENT = {
    *(("namespaces", name) for name in ("default", "kube-system", "kube-public", "kube-node-lease")),
    ("priorityclasses", "system-cluster-critical"),
    ("priorityclasses", "system-node-critical"),
    ("configmaps", "kube-system/extension-apiserver-authentication"),
    ("configmaps", "kube-system/kube-apiserver-legacy-service-account-token-tracking"),
}
# Controllers that have not yet heard of a deletion may make more of these.
_OFFSPRING = [
    kinds.REPLICA_SET.raw,
    kinds.POD.raw,
    kinds.RESOURCE_CLAIM.raw,
    kinds.PERSISTENT_VOLUME_CLAIM.raw,
]


class Janitor:
    def __init__(self, plane):
        self.plane = plane
        self._definitions = {each["metadata"]["name"]: each for each in crds.load()}
        self._built_in = []

    def restore_processes(self):
        """Leave only the control plane's own, running. A log left behind would go on in the next test."""
        for name in self.plane.processes.keys() - _OWN_PROCESSES:
            guest = self.plane.processes.pop(name)
            guest.kill()
            guest.log.unlink()
        for name in _OWN_PROCESSES:
            process = self.plane.processes[name]
            if process.returncode is None:
                process.thaw()
            else:
                process.restart()
        self.plane.wait_until_ready()

    async def wipe(self, cluster):
        client = cluster.client
        definitions = await client.list(kinds.CRD.raw)
        custom = [_kind(definition) for definition in definitions]
        self._built_in = self._built_in or await _discover(cluster, {kind.group for kind in custom})
        suspects = [*custom, *self._built_in]
        async with asyncio.timeout(120):
            while found := await self._leftovers(client, suspects):
                # A pod's finalizer cannot be removed once its namespace has gone.
                contents = [pair for pair in found if pair[0].plural != "namespaces"]
                await for_each(contents or found, lambda pair: _destroy(client, *pair))
                suspects = {*_OFFSPRING, *(kind for kind, _ in found)}
        if self._definitions.keys() - {
            each["metadata"]["name"] for each in definitions if self._is_intact(each)
        }:
            await asyncio.to_thread(self.plane.install, self._definitions.values())

    def _is_intact(self, definition):
        metadata = definition["metadata"]
        ours = self._definitions.get(metadata["name"])
        if "deletionTimestamp" in metadata:
            return False
        return ours is not None and definition["spec"]["versions"] == ours["spec"]["versions"]

    async def _leftovers(self, client, suspects):
        found = []

        async def search(kind):
            with contextlib.suppress(NotFound):
                for item in await client.list(kind, labels=_NOT_BUILT_IN):
                    kept = self._is_intact(item) if kind == kinds.CRD.raw else False
                    if not kept and (kind.plural, metadata_of(item).key) not in _PERMANENT:
                        found.append((kind, item))

        await for_each(suspects, search, width=4)
        return sorted(found, key=lambda pair: pair[0] in _OFFSPRING)


def _kind(definition):
    spec, names = definition["spec"], definition["spec"]["names"]
    version = next(each["name"] for each in spec["versions"] if each["storage"])
    return Kind(spec["group"], version, names["plural"], names["kind"], spec["scope"] == "Namespaced", dict)


async def _discover(cluster, custom_groups):
    groups = (await cluster.client.get_json("/apis"))["groups"]
    versions = [
        each["preferredVersion"]["groupVersion"] for each in groups if each["name"] not in custom_groups
    ]
    served = [kind for version in ["v1", *versions] for kind in await cluster.discover(version, "delete")]
    served.append(kinds.DEVICE_TAINT_RULES[-1].raw)  # its group's preferred version lacks it
    return [kind for kind in served if str(kind) not in _NOT_OURS]


async def _destroy(client, kind, item):
    key, metadata = metadata_of(item).key, item["metadata"]
    with contextlib.suppress(NotFound, Conflict):
        if metadata.get("finalizers") and kind != kinds.CRD.raw:
            await client.patch(kind, key, {"metadata": {"finalizers": None}})
        await client.delete(kind, key, grace=0, propagation="Background")
        if kind.plural == "namespaces":  # no namespace controller runs
            emptied = await client.get(kind, key) | {"spec": {"finalizers": []}}
            await client.update(kind, emptied, subresource="finalize")
