"""The `Api` of a real API server."""

from __future__ import annotations

import asyncio
import builtins
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar
from urllib.parse import urlencode

import msgspec
import structlog

from kuberuntime.api import PatchStrategy, Propagation
from kuberuntime.credentials import Credentials
from kuberuntime.decoding import Change, Decoder, Page, Unreadable
from kuberuntime.errors import ApiError, KubeconfigError, NotFound, Unreachable
from kuberuntime.kinds import Json, Kind, metadata_of
from kuberuntime.objects.meta import Object, split_key
from kuberuntime.throttle import Throttle
from kuberuntime.transport import JSON, Transport

T = TypeVar("T")
log = structlog.get_logger()

_PAGE_SIZE = 1000
_LONGEST_EVENT = 64 * 2**20
USER_AGENT = "kubeflux"  # and so the field manager of our writes
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}


@dataclass(frozen=True)
class Query:
    """Which objects to list or watch. A kind decoded as a bare `Object` is fetched as metadata alone."""

    kind: Kind[Any]
    namespace: str = ""
    fields: str = ""
    labels: str = ""

    def __str__(self) -> str:
        narrowed = ",".join(filter(None, (self.namespace, self.fields, self.labels)))
        return f"{self.kind}/{self.kind.version}" + (f"[{narrowed}]" if narrowed else "")

    def target(self, parameters: dict[str, object]) -> str:
        parameters = {"fieldSelector": self.fields, "labelSelector": self.labels, **parameters}
        query = urlencode({name: value for name, value in parameters.items() if value})
        return f"{self.kind.path(namespace=self.namespace)}?{query}"

    def accept(self, partial_kind: str) -> str:
        return f"{JSON};as={partial_kind};g=meta.k8s.io;v=v1,{JSON}" if self.kind.type is Object else JSON


class Client:
    """Use it as an async context manager.

    `qps` (0 for no limit), `burst` and `concurrency` bound all calls but watches. `guard` is called just
    before each write is sent, and stops it by raising.
    """

    def __init__(
        self,
        credentials: Credentials,
        *,
        qps: float = 0,
        burst: int = 100,
        concurrency: int = 64,
        timeout: float = 30,
        user_agent: str = USER_AGENT,
        guard: Callable[[], object] | None = None,
    ) -> None:
        self.credentials = credentials
        self.guard = guard
        self._timeout = timeout
        self._user_agent = user_agent
        self._throttle = Throttle(qps, burst, concurrency)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._transport.close()

    def unguarded(self) -> Client:
        """A new client for the same server, which neither our guard nor our queue can hold up."""
        return Client(self.credentials, timeout=self._timeout, user_agent=self._user_agent)

    async def check(self, timeout: float = 10) -> str:
        """The server's version, or one clear error: KubeconfigError, Unreachable or TimeoutError."""
        server = self.credentials.server
        await self.credentials.auth()  # a plugin's time is not the server's
        try:
            version = await self._version_once_started(timeout)
            await self.get_json("/api", timeout=timeout)  # unlike /version, this needs credentials
            return version
        except ApiError as error:
            if error.code in (401, 403):
                raise KubeconfigError(
                    f"the API server at {server} refused our credentials: {error}"
                ) from None
            raise Unreachable(f"the API server at {server} is not serving: {error}") from None
        except (msgspec.DecodeError, KeyError):
            raise Unreachable(f"{server} does not answer like a Kubernetes API server") from None

    async def _version_once_started(self, timeout: float) -> str:
        """Until a starting server has loaded its roles, it forbids even what is open to all."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        while True:
            try:
                return str((await self.get_json("/version", timeout=timeout))["gitVersion"])
            except ApiError as error:
                if error.code != 403 or loop.time() >= deadline:
                    raise
            await asyncio.sleep(0.2)

    async def get_json(self, path: str, *, timeout: float | None = None) -> Json:
        return msgspec.json.decode(await self._call("GET", path, timeout), type=dict)

    async def serves(self, kind: Kind[Any]) -> bool:
        """Asks discovery, which needs no permission on the kind itself, once the server has started."""
        try:
            found = await self.get_json(kind.path().removesuffix(f"/{kind.plural}"))
        except NotFound:
            return False
        except ApiError as error:
            if error.code != 403:
                raise
            raise Unreachable(f"the API server at {self.credentials.server} forbids discovery") from error
        return any(resource["name"] == kind.plural for resource in found.get("resources") or ())

    async def get(self, kind: Kind[T], key: str, *, subresource: str = "", timeout: float | None = None) -> T:
        return kind.decode(await self._call("GET", _path(kind, key, subresource), timeout))

    async def list(
        self,
        kind: Kind[T],
        namespace: str = "",
        *,
        fields: str | None = None,
        labels: str | None = None,
        timeout: float | None = None,
    ) -> builtins.list[T]:
        query = Query(kind, namespace, fields or "", labels or "")
        objects = []
        async with asyncio.timeout(timeout), aclosing(self.pages(query)) as pages:
            async for page in pages:
                for _, key, _, obj in page.changes:
                    if isinstance(obj, Unreadable):
                        log.warning("unreadable object", kind=str(kind), key=key, problem=obj.problem)
                    else:
                        objects.append(obj)
        return objects

    async def create(
        self, kind: Kind[T], obj: T | Json, *, dry_run: bool = False, timeout: float | None = None
    ) -> T:
        path = kind.path(namespace=metadata_of(obj).namespace or self.credentials.namespace)
        path += "?dryRun=All" if dry_run else ""
        return kind.decode(await self._call("POST", path, timeout, kind.to_dict(obj)))

    async def update(
        self, kind: Kind[T], obj: T | Json, *, subresource: str = "", timeout: float | None = None
    ) -> T:
        path = _path(kind, metadata_of(obj).key, subresource)
        return kind.decode(await self._call("PUT", path, timeout, kind.to_dict(obj)))

    async def patch(
        self,
        kind: Kind[T],
        key: str,
        patch: Any,
        *,
        strategy: PatchStrategy = "merge",
        subresource: str = "",
        timeout: float | None = None,
    ) -> T:
        path = _path(kind, key, subresource)
        return kind.decode(await self._call("PATCH", path, timeout, patch, _PATCH_TYPES[strategy]))

    async def apply(
        self,
        kind: Kind[T],
        obj: T | Json,
        *,
        manager: str,
        force: bool = False,
        subresource: str = "",
        timeout: float | None = None,
    ) -> T:
        options = urlencode({"fieldManager": manager, "force": str(force).lower()})
        target = f"{_path(kind, metadata_of(obj).key, subresource)}?{options}"
        return kind.decode(
            await self._call("PATCH", target, timeout, kind.to_dict(obj), "application/apply-patch+yaml")
        )

    async def delete(
        self,
        kind: Kind[Any],
        key: str,
        *,
        uid: str | None = None,
        resource_version: str | None = None,
        grace: int | None = None,
        propagation: Propagation | None = None,
        dry_run: bool = False,
        timeout: float | None = None,
    ) -> None:
        options = {
            "preconditions": {"uid": uid, "resourceVersion": resource_version},
            "gracePeriodSeconds": grace,
            "propagationPolicy": propagation,
            "dryRun": ["All"] if dry_run else None,
        }
        await self._call("DELETE", _path(kind, key), timeout, options)

    async def post(
        self, kind: Kind[Any], key: str, body: Any, *, subresource: str = "", timeout: float | None = None
    ) -> None:
        await self._call("POST", kind.path(key, subresource), timeout, body)

    async def version_of(self, query: Query) -> str:
        """The collection's present resourceVersion, by a consistent read."""
        return str((await self.get_json(query.target({"limit": 1})))["metadata"]["resourceVersion"])

    async def pages(self, query: Query, size: int = _PAGE_SIZE) -> AsyncGenerator[Page, None]:
        """A consistent list. The server prepares each page while the caller works on the one before."""
        decoder = Decoder(query.kind)

        async def fetch(token: str) -> Page:
            target = query.target({"limit": size, "continue": token})
            accept = query.accept("PartialObjectMetadataList")
            return decoder.page(
                await self._transport.request("GET", target, 2 * self._timeout, accept=accept)
            )

        page = await fetch("")
        while page.next:
            ahead = asyncio.create_task(fetch(page.next), name=f"list {query}")
            try:
                yield page
                page = await ahead
            finally:
                ahead.cancel()
                await asyncio.gather(ahead, return_exceptions=True)
        yield page

    async def watch(
        self, query: Query, version: str, seconds: int
    ) -> AsyncGenerator[builtins.list[Change], None]:
        """Batches of changes after `version` until the server ends the watch; an empty one says it began."""
        decoder = Decoder(query.kind)
        target = query.target(
            {"watch": 1, "allowWatchBookmarks": "true", "resourceVersion": version, "timeoutSeconds": seconds}
        )
        async with self._transport.stream(target, query.accept("PartialObjectMetadata")) as stream:
            yield []
            partial = b""
            while chunk := await stream.readany():
                lines, _, partial = (partial + chunk).rpartition(b"\n")
                if len(partial) > _LONGEST_EVENT:
                    raise ValueError("a watch event has no end")
                if lines:
                    yield decoder.events(lines)

    @cached_property
    def _transport(self) -> Transport:
        return Transport(
            self.credentials, self._throttle, self._user_agent, lambda: self.guard and self.guard()
        )

    async def _call(
        self, method: str, target: str, timeout: float | None, body: Any = None, content_type: str = JSON
    ) -> bytes:
        if body is not None and not isinstance(body, bytes):
            body = msgspec.json.encode(body)
        timeout = self._timeout if timeout is None else timeout
        return await self._transport.request(method, target, timeout, body, content_type=content_type)


def _path(kind: Kind[Any], key: str, subresource: str = "") -> str:
    """Of exactly one object: with no name, a delete would take the whole collection."""
    namespace, name = split_key(key)
    if not name or (kind.namespaced and not namespace):
        raise ValueError(f"{key!r} does not name one {kind.kind}")
    return kind.path(key, subresource)
