"""The calls that the rest of the program makes on an API server.

A key is "namespace/name", or the name alone for a kind without namespaces. `timeout` is in seconds and
covers queueing and retries; None means the client's default. Calls raise `ApiError`, `Unreachable` or
`TimeoutError`. After either of the last two, a write may still have taken effect.
"""

from __future__ import annotations

import builtins
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from kuberuntime.kinds import Json, Kind

T = TypeVar("T")
PatchStrategy: TypeAlias = Literal["merge", "strategic", "json"]
Propagation: TypeAlias = Literal["Background", "Foreground", "Orphan"]


class Api(Protocol):
    async def get(self, kind: Kind[T], key: str, *, subresource: str = "", timeout: float | None = None) -> T:
        """A consistent read."""

    async def list(
        self,
        kind: Kind[T],
        namespace: str = "",
        *,
        fields: str | None = None,
        labels: str | None = None,
        timeout: float | None = None,
    ) -> builtins.list[T]:
        """A consistent read of one namespace or all. Unreadable objects are logged and left out."""

    async def create(self, kind: Kind[T], obj: T | Json, *, timeout: float | None = None) -> T: ...

    async def update(
        self, kind: Kind[T], obj: T | Json, *, subresource: str = "", timeout: float | None = None
    ) -> T:
        """Replaces the whole object, so fields that a typed object lacks are erased: read it raw first."""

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
        """A `metadata.resourceVersion` in the patch makes it conditional."""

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
        """Server-side apply."""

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
        """Raises `Conflict` if the object has another uid or version than the one given."""

    async def post(
        self, kind: Kind[Any], key: str, body: Any, *, subresource: str = "", timeout: float | None = None
    ) -> None:
        """The cheapest write: the body may be encoded already, and the reply is not decoded.

        The key "namespace/" posts to that namespace's collection.
        """
