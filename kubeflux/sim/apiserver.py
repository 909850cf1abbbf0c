"""As much of an API server as the scheduler can tell: versions, preconditions, Bindings, and watches that lag."""

import asyncio
import builtins
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from kubeflux.sim.clock import now
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from kuberuntime.errors import ApiError, Conflict, NotFound
from kuberuntime.kinds import Json, Kind
from kuberuntime.objects.core import Pod
from kuberuntime.objects.meta import format_time
from kuberuntime.pod_resources import pod_requests
from kuberuntime.quantity import amount

T = TypeVar("T")

_EVENTS_KEPT = 10_000


class Server:
    def __init__(self) -> None:
        self.objects: defaultdict[Kind[Any], dict[str, Any]] = defaultdict(dict)
        self.watches: list[Watches] = []
        self.controllers: list[Callable[[Kind[Any], Any, Any], object]] = []
        """Each is called with a kind, and its object before and after a change."""
        self.version = 0
        self.used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """What the live pods of each node request."""
        self.overbooked: list[str] = []
        self.audits = True
        """Whether `used` and `overbooked` are kept."""
        self.refuses: set[str] = set()
        """The names of pods whose binds an admission policy denies."""
        self.events: deque[tuple[str, str, str]] = deque(maxlen=_EVENTS_KEPT)
        """Each Event's object, reason and note."""
        self.writes = 0
        self.on_bind: Callable[[Pod], object] = lambda pod: None
        self.on_delete: Callable[[Pod], object] = lambda pod: None

    def pod(self, name: str, namespace: str = "default") -> Pod | None:
        return self.objects[kinds.POD].get(f"{namespace}/{name}")

    def pods(self) -> list[Pod]:
        return list(self.objects[kinds.POD].values())

    def create(self, *manifests: Json | Iterable[Json]) -> None:
        for manifest in (one for each in manifests for one in ([each] if isinstance(each, dict) else each)):
            kind = _stored_as(manifest["apiVersion"], manifest["kind"])
            self.add(kind, kind.from_dict(manifest))

    def add(self, kind: Kind[Any], obj: Any) -> None:
        meta = replace(
            obj.metadata, uid=f"{obj.metadata.name}@{self.version}", creation_timestamp=format_time(now())
        )
        self.put(kind, replace(obj, metadata=meta))

    def put(self, kind: Kind[Any], obj: Any) -> Any:
        self.version += 1
        obj = replace(obj, metadata=replace(obj.metadata, resource_version=str(self.version)))
        self._change(kind, obj.metadata.key, obj)
        return obj

    def remove(self, kind: Kind[Any], key: str) -> None:
        self.version += 1
        self._change(kind, key, None)

    def set_phase(self, name: str, phase: str, reason: str = "", namespace: str = "default") -> None:
        pod = self.get(kinds.POD, f"{namespace}/{name}")
        self.put(kinds.POD, replace(pod, status=replace(pod.status, phase=phase, reason=reason)))

    def _change(self, kind: Kind[Any], key: str, new: Any) -> None:
        stored = self.objects[kind]
        old = stored.pop(key, None)
        if new is not None:
            stored[key] = new
        for pod, sign in ((old, -1), (new, 1)) if self.audits and kind is kinds.POD else ():
            if pod and pod.spec.node_name and not pod.finished:
                used = self.used[pod.spec.node_name]
                status = pod.status.extended_resource_claim_status
                by_dra = {each.resource_name for each in status.request_mappings} if status else ()
                used.update(
                    {name: sign * each for name, each in pod_requests(pod).items() if name not in by_dra}
                )
        for watch in self.watches:
            watch.send(kind, key, new)
        for controller in self.controllers:
            controller(kind, old, new)

    # What a client may ask

    def get(self, kind: Kind[T], key: str, **_: object) -> T:
        found: T | None = self.objects[kind].get(key)
        if found is None:
            raise NotFound
        return found

    def list(self, kind: Kind[T], namespace: str = "", **_: object) -> builtins.list[T]:
        return [each for each in self.objects[kind].values() if namespace in ("", each.metadata.namespace)]

    def create_one(self, kind: Kind[T], manifest: Json, **_: object) -> T:
        """`Api.create`."""
        self.writes += 1
        obj = kind.from_dict(manifest)
        if (key := kinds.metadata_of(obj).key) in self.objects[kind]:
            raise Conflict(reason="AlreadyExists")
        self.add(kind, obj)
        return self.get(kind, key)

    def post(self, kind: Kind[Any], key: str, body: Json, **_: object) -> None:
        """An Event, or a pod's Binding."""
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
        if self.audits and (found := self.objects[kinds.NODE].get(node)):
            offered = found.status.allocatable
            if any(used > amount(name, offered.get(name, 0)) for name, used in self.used[node].items()):
                self.overbooked.append(f"{node}, by {pod.metadata.name}")
        self.on_bind(pod)

    def patch(self, kind: Kind[Any], key: str, patch: Json, strategy: str = "merge", **_: object) -> Any:
        self.writes += 1
        stored = _stored_as(kind.api_version, kind.kind)
        obj = self._checked(stored, key, patch.get("metadata", {}))
        merged = _merged(msgspec.to_builtins(obj), msgspec.to_builtins(patch), strategy == "strategic")
        return self.put(stored, stored.from_dict(merged))

    def delete(
        self,
        kind: Kind[Any],
        key: str,
        uid: str | None = None,
        resource_version: str | None = None,
        dry_run: bool = False,
        **_: object,
    ) -> None:
        """A pod stays, terminating, until whoever plays kubelet removes it."""
        self.writes += not dry_run
        pod = self._checked(kind, key, {"uid": uid, "resourceVersion": resource_version})
        if kind is not kinds.POD and not dry_run:
            self.remove(kind, key)
        elif not (dry_run or pod.metadata.deletion_timestamp):
            self.on_delete(
                self.put(
                    kind, replace(pod, metadata=replace(pod.metadata, deletion_timestamp=format_time(now())))
                )
            )

    def _checked(self, kind: Kind[Any], key: str, conditions: Json) -> Any:
        obj = self.get(kind, key)
        meta = obj.metadata
        if conditions.get("uid") not in (None, meta.uid):
            raise Conflict
        if conditions.get("resourceVersion") not in (None, meta.resource_version):
            raise Conflict
        return obj


def _stored_as(api_version: str, name: str) -> Kind[Any]:
    if (kind := kinds.lookup(api_version, name)) is None:
        raise ValueError(f"{name} in {api_version} is not a known kind")
    return kind


def _merged(old: Json, patch: Json, strategic: bool) -> Json:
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

    def __init__(self, server: Server, lag: Callable[[], float]) -> None:
        super().__init__()
        self._server, self._lag = server, lag
        self._queues: defaultdict[Kind[Any], list[tuple[str, Any]]] = defaultdict(list)
        for kind, objects in server.objects.items():
            for obj in objects.values():
                self.put(obj, kind)
        server.watches.append(self)

    def close(self) -> None:
        self._server.watches.remove(self)
        for queue in self._queues.values():
            queue.clear()

    def send(self, kind: Kind[Any], key: str, obj: Any) -> None:
        queue = self._queues[kind]
        if not queue:
            lag = self._lag()
            asyncio.get_running_loop().call_later(lag, self._deliver, kind, lag > 1)
        queue.append((key, obj))

    async def catch_up(self, kind: Kind[Any] | None = None) -> None:
        while any(queue for each, queue in self._queues.items() if kind in (None, each)):
            await asyncio.sleep(0.01)

    def _deliver(self, kind: Kind[Any], relist: bool) -> None:
        changes = self._queues.pop(kind)
        for key, obj in dict(changes).items() if relist else changes:
            if obj is None:
                self.remove(kind, key)
            else:
                self.put(obj, kind)
