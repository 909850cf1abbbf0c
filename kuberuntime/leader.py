"""Leader election on a Lease, compatible with client-go's.

No clock is compared with another. The leader trusts itself for `renew_deadline` from the moment it *sent*
its last good renewal. A standby waits the longer `lease_duration` from the moment it *saw* the record
change. The gap between the two is the time that a deposed leader's last writes have to land.
"""

import asyncio
import math
import socket
import time
import uuid
from contextlib import suppress

import structlog

from kuberuntime.api import Api
from kuberuntime.cache import Feed
from kuberuntime.client import Client, Query
from kuberuntime.errors import ApiError, Conflict, NotFound, NotLeader
from kuberuntime.informer import Informer
from kuberuntime.kinds import LEASE, Json
from kuberuntime.objects.core import Lease, LeaseSpec
from kuberuntime.objects.meta import format_time
from kuberuntime.store import Store

log = structlog.get_logger()
_RELEASE_SECONDS = 2.0


class LeaderElector:
    """Serves one term: `run` raises NotLeader when the Lease is lost, and releases it when cancelled."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        identity: str | None = None,
        *,
        lease_duration: int = 15,
        renew_deadline: float = 10,
        retry_period: float = 2,
    ) -> None:
        if not 0 < retry_period < renew_deadline < lease_duration:
            raise ValueError("leader election needs 0 < retry period < renew deadline < lease duration")
        self.identity = identity or f"{socket.gethostname()}_{uuid.uuid4()}"
        self.problem: str | None = None
        """Why the last attempt on the Lease failed, unless another holds it."""
        self._client = client
        self._namespace, self._name = namespace, name
        self._key = f"{namespace}/{name}"
        self._lease_duration = lease_duration
        self._renew_deadline = renew_deadline
        self._retry_period = retry_period
        self._deadline = -math.inf
        self._elected = asyncio.Event()
        self._seen = LeaseSpec()
        self._seen_expires = -math.inf

    @property
    def leading(self) -> bool:
        return self._elected.is_set() and _now() < self._deadline

    def check(self) -> None:
        """The guard for a client's writes."""
        if not self.leading:
            raise NotLeader(f"this process does not hold the Lease {self._key}")

    async def elected(self) -> None:
        await self._elected.wait()

    async def run(self) -> None:
        async with self._client.unguarded() as client:
            try:
                await self._stand_by(client)
                log.info("leading", lease=self._key, identity=self.identity)
                self._elected.set()
                await self._lead(client)
            except asyncio.CancelledError:
                self._deadline = -math.inf
                await self._release(client)
                raise
            finally:
                self._deadline = -math.inf
        raise NotLeader(f"lost the Lease {self._key}")

    async def _stand_by(self, client: Client) -> None:
        """The watch only says when to look; without it, we look every retry period."""
        changed = asyncio.Event()
        leases = Store[Lease]()
        leases.subscribe(lambda *_: changed.set())
        informer = Informer(client, Query(LEASE, self._namespace, f"metadata.name={self._name}"))
        informer.attach(Feed(leases))
        async with asyncio.TaskGroup() as tasks:
            watch = tasks.create_task(informer.run(), name="watch the lease")
            while not await self._attempt(client, self._renew_deadline):
                remaining = self._seen_expires - _now()
                with suppress(TimeoutError):
                    async with asyncio.timeout(
                        remaining if 0 < remaining < self._retry_period else self._retry_period
                    ):
                        await changed.wait()
                changed.clear()
            watch.cancel()

    async def _lead(self, api: Api) -> None:
        while self._seen.holder_identity in (self.identity, ""):
            await asyncio.sleep(min(self._retry_period, self._deadline - _now()))
            if not self.leading:
                return
            # Short enough that one hung request leaves time for another.
            await self._attempt(api, min(self._deadline - _now(), self._renew_deadline / 2))

    async def _attempt(self, api: Api, seconds: float) -> bool:
        """Takes or renews the Lease if we may."""
        began = _now()
        try:
            async with asyncio.timeout(seconds):
                lease = await self._read(api)
                if self._seen.holder_identity not in (self.identity, "") and _now() < self._seen_expires:
                    self.problem = None
                    return False
                await self._write(api, lease)
        except Conflict:
            return False
        except (ApiError, OSError, ValueError) as error:
            why = str(error) or "timed out"
            log.warning("cannot take or renew the lease", lease=self._key, error=why)
            self.problem = f"cannot take the Lease {self._key}: {why}"
            return False
        self._deadline, self.problem = began + self._renew_deadline, None
        return True

    async def _read(self, api: Api) -> Json | None:
        try:
            lease = await api.get(LEASE.raw, self._key)
        except NotFound:
            # Its holder does not know yet, and may have renewed unseen: the deletion starts a last term.
            if self._seen.renew_time is not None:
                self._observe(LeaseSpec(self._seen.holder_identity, self._seen.lease_duration_seconds))
            return None
        self._observe(LEASE.from_dict(lease).spec)
        return lease

    def _observe(self, spec: LeaseSpec) -> None:
        if spec != self._seen:
            if spec.holder_identity not in (self._seen.holder_identity, self.identity, ""):
                log.info("standing by", lease=self._key, leader=spec.holder_identity)
            self._seen = spec
            self._seen_expires = _now() + (spec.lease_duration_seconds or self._lease_duration)

    async def _write(self, api: Api, lease: Json | None) -> None:
        stamp = format_time(time.time(), micro=True)
        spec = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self._lease_duration,
            "renewTime": stamp,
        }
        if lease is None:
            metadata = {"namespace": self._namespace, "name": self._name}
            written = await api.create(LEASE, {"metadata": metadata, "spec": spec | {"acquireTime": stamp}})
        else:
            if self._seen.holder_identity != self.identity:
                spec |= {"acquireTime": stamp, "leaseTransitions": self._seen.lease_transitions + 1}
            written = await api.update(LEASE, lease | {"spec": lease.get("spec", {}) | spec})
        self._observe(written.spec)

    async def _release(self, api: Api) -> None:
        """Reads first, since a write that was cut short may have made us the holder."""
        try:
            async with asyncio.timeout(_RELEASE_SECONDS):
                while (lease := await self._read(api)) and self._seen.holder_identity == self.identity:
                    with suppress(Conflict):
                        await api.update(LEASE, lease | {"spec": lease["spec"] | {"holderIdentity": ""}})
                        return
        except (ApiError, OSError, ValueError) as error:
            log.warning("cannot release the lease", lease=self._key, error=str(error) or "timed out")


def _now() -> float:
    return asyncio.get_running_loop().time()
