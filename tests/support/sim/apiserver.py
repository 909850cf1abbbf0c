"""As much of an API server as the scheduler can tell: versions, preconditions, Bindings, and watches that lag."""

import asyncio
from collections import Counter, deque

import msgspec
from msgspec.structs import replace

from kubeflux.lab import builders
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from kuberuntime.errors import ApiError, Conflict, NotFound
from kuberuntime.objects.meta import format_time
from kuberuntime.pod_resources import pod_requests
from kuberuntime.quantity import amount
from tests.support.sim.clock import now


class Server:
    def __init__(self):
        self.objects = {}
        self.watches = []
        self.controllers = []
        """Each is called with a kind, and its object before and after a change."""
        self.version = 0
        self.used = {}
        self.overbooked = []
        self.refuses = set()
        """The names of pods whose binds an admission policy denies."""
        self.events = []
        self.writes = 0
        self.on_bind = self.on_delete = lambda pod: None

    def pod(self, name):
        return self.objects.get(kinds.POD, {}).get(f"default/{name}")

    def pods(self):
        return list(self.objects.get(kinds.POD, {}).values())

    def create(self, *manifests):
        for manifest in (one for each in manifests for one in ([each] if isinstance(each, dict) else each)):
            self.add(kinds.lookup(manifest["apiVersion"], manifest["kind"]), builders.typed(manifest))

    def add(self, kind, obj):
        meta = replace(
            obj.metadata, uid=f"{obj.metadata.name}@{self.version}", creation_timestamp=format_time(now())
        )
        self.put(kind, replace(obj, metadata=meta))

    def put(self, kind, obj):
        self.version += 1
        obj = replace(obj, metadata=replace(obj.metadata, resource_version=str(self.version)))
        self._change(kind, obj.metadata.key, obj)
        return obj

    def remove(self, kind, key):
        self.version += 1
        self._change(kind, key, None)

    def set_phase(self, name, phase, reason=""):
        pod = self.pod(name)
        self.put(kinds.POD, replace(pod, status=replace(pod.status, phase=phase, reason=reason)))

    def _change(self, kind, key, new):
        stored = self.objects.setdefault(kind, {})
        old = stored.pop(key, None)
        if new is not None:
            stored[key] = new
        for pod, sign in ((old, -1), (new, 1)) if kind is kinds.POD else ():
            if pod and pod.spec.node_name and not pod.finished:
                used = self.used.setdefault(pod.spec.node_name, Counter())
                used.update({name: sign * each for name, each in pod_requests(pod).items()})
        for watch in self.watches:
            watch.send(kind, key, new)
        for controller in self.controllers:
            controller(kind, old, new)

    # What a client may ask

    def get(self, kind, key, **_):
        if key not in self.objects.get(kind, {}):
            raise NotFound
        return self.objects[kind][key]

    def list(self, kind, namespace="", **_):
        return [
            each for each in self.objects.get(kind, {}).values() if namespace in ("", each.metadata.namespace)
        ]

    def post(self, kind, key, body, **_):
        self.writes += 1
        if kind is kinds.EVENT:
            self.events.append((body["regarding"]["name"], body["reason"], body["note"]))
            return
        pod, node = self._checked(kind, key, body["metadata"]), body["target"]["name"]
        if pod.spec.node_name or pod.metadata.deletion_timestamp:
            raise Conflict
        if pod.metadata.name in self.refuses:
            raise ApiError(422, "Invalid", "not today")
        meta = replace(pod.metadata, annotations=pod.metadata.annotations | body["metadata"]["annotations"])
        pod = self.put(kind, replace(pod, metadata=meta, spec=replace(pod.spec, node_name=node)))
        if found := self.objects[kinds.NODE].get(node):
            offered = found.status.allocatable
            if any(used > amount(name, offered.get(name, 0)) for name, used in self.used[node].items()):
                self.overbooked.append(f"{node}, by {pod.metadata.name}")
        self.on_bind(pod)

    def patch(self, kind, key, patch, strategy="merge", **_):
        self.writes += 1
        stored = kinds.lookup(kind.api_version, kind.kind)
        obj = self._checked(stored, key, patch.get("metadata", {}))
        merged = _merged(msgspec.to_builtins(obj), msgspec.to_builtins(patch), strategy == "strategic")
        return self.put(stored, stored.from_dict(merged))

    def delete(self, kind, key, uid=None, resource_version=None, dry_run=False, **_):
        """The pod stays, terminating, until whoever plays kubelet removes it."""
        self.writes += not dry_run
        pod = self._checked(kind, key, {"uid": uid, "resourceVersion": resource_version})
        if not (dry_run or pod.metadata.deletion_timestamp):
            self.on_delete(
                self.put(
                    kind, replace(pod, metadata=replace(pod.metadata, deletion_timestamp=format_time(now())))
                )
            )

    def _checked(self, kind, key, conditions):
        obj = self.get(kind, key)
        meta = obj.metadata
        if conditions.get("uid") not in (None, meta.uid):
            raise Conflict
        if conditions.get("resourceVersion") not in (None, meta.resource_version):
            raise Conflict
        return obj


def _merged(old, patch, strategic):
    """A merge patch. A strategic one also merges conditions by their type, and adds finalizers."""
    new = dict(old)
    for name, value in patch.items():
        if value is None:
            new.pop(name, None)
        elif isinstance(value, dict):
            new[name] = _merged(old.get(name) or {}, value, strategic)
        elif strategic and name == "conditions":
            by_type = {each["type"]: each for each in old.get(name, ())}
            by_type |= {each["type"]: by_type.get(each["type"], {}) | each for each in value}
            new[name] = list(by_type.values())
        elif strategic and name == "finalizers":
            new[name] = list(dict.fromkeys((*old.get(name, ()), *value)))
        elif name == "$deleteFromPrimitiveList/finalizers":
            new["finalizers"] = [each for each in old.get("finalizers", ()) if each not in value]
        else:
            new[name] = value
    return new


class Watches(StaticCache):
    """Each kind lags by itself. After a long lag a kind is listed again, which skips what came and went."""

    def __init__(self, server, lag):
        super().__init__()
        self._server, self._lag, self._queues = server, lag, {}
        for kind, objects in server.objects.items():
            for obj in objects.values():
                self.put(obj, kind)
        server.watches.append(self)

    def close(self):
        self._server.watches.remove(self)
        for queue in self._queues.values():
            queue.clear()

    def send(self, kind, key, obj):
        queue = self._queues.setdefault(kind, deque())
        if not queue:
            lag = self._lag()
            asyncio.get_running_loop().call_later(lag, self._deliver, kind, lag > 1)
        queue.append((key, obj))

    async def catch_up(self):
        while any(self._queues.values()):
            await asyncio.sleep(0.01)

    def _deliver(self, kind, relist):
        changes = list(self._queues[kind])
        self._queues[kind].clear()
        for key, obj in dict(changes).items() if relist else changes:
            self.remove(kind, key) if obj is None else self.put(obj, kind)
