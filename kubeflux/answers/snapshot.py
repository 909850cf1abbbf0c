"""A cluster's objects, cut down to the fields that scheduling reads."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace

from graphs.model import MAX_DEPTH
from jobspec.source import MIB, StrPath, read_bytes, source_name, to_utf8
from kubeflux.config import Config, parse_config
from kubeflux.installation import installed_config, installed_history, installed_topology
from kubeflux.workloads.registry import KINDS
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from kuberuntime.client import Client
from kuberuntime.errors import ApiError, NotFound
from kuberuntime.kinds import Kind
from kuberuntime.objects.meta import format_time, parse_time
from kuberuntime.objects.storage import DEFAULT_CLASS_KEYS
from sidecar.api.annotations import PLACEMENT, WAITING
from sidecar.api.history import StoredHistory
from sidecar.api.topology import Topology

log = structlog.get_logger()

VERSION = 1
_MAX_BYTES = 4096 * MIB
_CONNECTIONS = 3  # a TLS handshake costs more than most kinds' lists
_READ_ANNOTATIONS = (
    *("kubeflux.io/", "pv.kubernetes.io/", "volume.kubernetes.io/", "topology.node.k8s.io/"),
    *DEFAULT_CLASS_KEYS,
)
_FREE_TEXT = ("message", "opaque")
_USERS_KEYS = ("labels", "matchLabels", "nodeSelector", "attributes", "capacity")


class NoRights(ValueError):
    def __init__(self, refusal: str) -> None:
        super().__init__(
            f"{refusal}\nThis takes the rights to read the whole cluster. "
            "With those of one namespace, `kubeflux queue -n NAMESPACE` and `kubeflux explain` work."
        )


class _File(msgspec.Struct, rename="camel"):
    kind: str
    version: int
    taken_at: str = ""
    config: dict[str, Any] = {}
    items: list[msgspec.Raw] = []
    topology: Topology | msgspec.UnsetType = msgspec.UNSET
    history: StoredHistory | msgspec.UnsetType = msgspec.UNSET


class _Header(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str


@dataclass(slots=True)
class Snapshot:
    taken: float
    config: Config
    objects: list[tuple[Kind[Any], Any]]
    namespace: str = "default"
    """That of the kubeconfig's context. A file does not keep it."""
    topology: Topology | None = None
    forbidden: dict[Kind[Any], str] = field(default_factory=dict)
    """The refusal for each optional kind that could not be read. A file does not keep it."""
    history: StoredHistory | None = None

    def cache(self) -> StaticCache:
        cache = StaticCache()
        for kind, obj in self.objects:
            cache.put(obj, kind)
        for kind, refusal in self.forbidden.items():
            cache.forbid(kind, refusal)
        return cache

    def dump(self) -> bytes:
        read = (
            *_READ_ANNOTATIONS,
            *(key for each in KINDS for key in (each.rank_key, *each.annotations) if key),
        )
        items = [
            msgspec.Raw(msgspec.json.encode(_scrubbed(kind.to_dict(obj), read))) for kind, obj in self.objects
        ]
        plain = tuple(
            replace(profile, plugins=()) for profile in self.config.profiles
        )  # arguments may be secret
        config = msgspec.to_builtins(replace(self.config, profiles=plain))
        topology, history = self.topology or msgspec.UNSET, self.history or msgspec.UNSET
        file = _File("KubefluxSnapshot", VERSION, format_time(self.taken), config, items, topology, history)
        return msgspec.json.encode(file) + b"\n"


async def take_snapshot(client: Client, config: Config | None, topology: Topology | None = None) -> Snapshot:
    """Without a config or a topology, it is the one that the chart has installed, else the default."""

    async def listed(kind: Kind[Any]) -> list[tuple[Kind[Any], Any]]:
        try:
            async with connections:
                return [(kind, each) for each in await client.list(kind)]
        except NotFound:
            return []
        except ApiError as error:
            if error.code == 403 and kind.optional:
                if await client.serves(kind):  # permissions are checked first, even for an absent kind
                    forbidden[kind] = str(error)
                return []
            failure = NoRights if error.code == 403 else ConnectionError if error.transient else ValueError
            raise failure(f"cannot list {kind.plural}: {error}") from None

    forbidden: dict[Kind[Any], str] = {}
    connections = asyncio.Semaphore(_CONNECTIONS)
    try:
        async with asyncio.TaskGroup() as group:
            lists = [group.create_task(listed(kind), name=f"list {kind}") for kind in kinds_to_read()]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    if forbidden:  # as an error, since commands show nothing less
        log.error("forbidden; carrying on without them", kinds=", ".join(sorted({*map(str, forbidden)})))
    snapshot = await snapshot_of(
        client, [each for found in lists for each in found.result()], config, topology
    )
    snapshot.forbidden = forbidden
    return snapshot


def kinds_to_read() -> list[Kind[Any]]:
    return [
        kind for kind in kinds.registered() if kind.type is not dict and kind not in (kinds.LEASE, kinds.CRD)
    ]


async def snapshot_of(
    client: Client, objects: list[tuple[Kind[Any], Any]], config: Config | None, topology: Topology | None
) -> Snapshot:
    """Objects that have just been read, with the installed scheduler's settings and learned run times."""
    taken = time.time()
    config = config or await _installed_config(client, objects)
    with suppress(ApiError):  # not everyone may read ConfigMaps
        topology = topology or await installed_topology(client)
    history = await _learned(client, config)
    return Snapshot(taken, config, objects, client.credentials.namespace, topology, history=history)


async def _learned(client: Client, config: Config) -> StoredHistory | None:
    try:
        return await installed_history(client, config)
    except ValueError as error:
        log.error("the learned run times are damaged; carrying on without them", error=str(error))
    except ApiError:
        pass  # not everyone may read ConfigMaps
    return None


async def _installed_config(client: Client, objects: list[tuple[Kind[Any], Any]]) -> Config:
    try:
        if config := await installed_config(client):
            # A user's plugins are seldom installed where the question is asked.
            return replace(config, profiles=tuple(replace(each, plugins=()) for each in config.profiles))
    except ApiError:
        pass  # not everyone may read ConfigMaps
    placed = (pod for kind, pod in objects if kind is kinds.POD and PLACEMENT in pod.metadata.annotations)
    return Config().named(["kubeflux", *sorted({pod.spec.scheduler_name for pod in placed})])


def load_snapshot(path: StrPath, config: Config | None) -> Snapshot:
    name = source_name(path)
    try:
        file = msgspec.json.decode(to_utf8(read_bytes(path, _MAX_BYTES), name, _MAX_BYTES), type=_File)
        taken = parse_time(file.taken_at) if file.kind == "KubefluxSnapshot" else None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"{name} is not a snapshot: {error}") from None
    except ValueError as error:
        raise ValueError(str(error) if name in str(error) else f"{name}: takenAt: {error}") from None
    if taken is None or file.version != VERSION:
        raise ValueError(
            f"{name} is a {file.kind} of version {file.version}; this release reads KubefluxSnapshot 1"
        )
    objects = []
    for number, item in enumerate(file.items):
        try:
            header = msgspec.json.decode(item, type=_Header)
            if (kind := kinds.lookup(header.api_version, header.kind)) is None:
                raise ValueError(f"{header.kind} in {header.api_version} is not a known kind")
            objects.append((kind, kind.decode(item)))
        except ValueError as error:
            raise ValueError(f"{name}: items[{number}]: {error}") from None
    topology = None if file.topology is msgspec.UNSET else _checked(file.topology, name)
    config = config or parse_config(file.config, f"{name}: config")
    return Snapshot(taken, config, objects, topology=topology, history=file.history or None)


def _checked(topology: Topology, name: str) -> Topology:
    depths: dict[int | None, int] = {None: -1}
    for number, container in enumerate(topology.containers):
        if depths.get(container.parent, MAX_DEPTH) >= MAX_DEPTH:
            raise ValueError(
                f"{name}: topology.containers[{number}]: its parent must come before it, within {MAX_DEPTH} levels"
            )
        depths[number] = depths[container.parent] + 1
    if lost := [node for node, home in topology.homes.items() if home not in depths]:
        raise ValueError(f"{name}: topology.homes: {lost[0]} is in no container of the file")
    return topology


def _scrubbed(value: Any, read: tuple[str, ...]) -> Any:
    """The typed objects have no env, command or image to begin with. This removes the rest of the free text."""
    if isinstance(value, list | tuple):
        return [_scrubbed(each, read) for each in value]
    if not isinstance(value, dict):
        return value
    kept = {
        key: each if key in _USERS_KEYS else _scrubbed(each, read)
        for key, each in value.items()
        if key not in _FREE_TEXT
    }
    if "annotations" in kept:
        kept["annotations"] = {
            key: text for key, text in kept["annotations"].items() if key.startswith(read) and key != WAITING
        }
    return kept
