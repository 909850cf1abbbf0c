"""One gRPC port for every service of the sidecar."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

import grpc
import structlog
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from sidecar.api.settings import Limits
from sidecar.public.backend import Backend
from sidecar.public.services import ExternalPluginService, FluxcliService, Gate, MatcherService, handler_for
from sidecar.rpc.access import Access, split_address
from sidecar.rpc.local import LocalAllocator
from sidecar.rpc.private import allocator_handler

_BUSY_CLIENTS = 16  # so that one client at its limit leaves room for the shim

log = structlog.get_logger()


class Server:
    """It takes its port when it is made, and answers once `ready` has returned."""

    def __init__(
        self,
        address: str,
        access: Access,
        limits: Limits,
        backend: Backend,
        ready: Callable[[], Awaitable[object]],
        allocator: LocalAllocator | None = None,
    ) -> None:
        self._address, self._ready = address, ready
        services = (
            MatcherService(backend, limits),
            FluxcliService(backend, limits),
            ExternalPluginService(backend),
        )
        gate = Gate(ready, limits)
        handlers = [handler_for(service, gate) for service in services]
        handlers += [allocator_handler(allocator)] if allocator else []
        options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", limits.message_bytes)]
        self._server = grpc.aio.server(None, handlers, None, options, _BUSY_CLIENTS * limits.concurrent_calls)
        self._names = [service.descriptor.full_name for service in services]
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection(
            [*self._names, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server
        )
        self._bind(access)

    async def run(self) -> None:
        await self._say(health_pb2.HealthCheckResponse.NOT_SERVING)
        await self._server.start()
        try:
            log.info("listening", address=self._address)
            await self._ready()
            await self._say(health_pb2.HealthCheckResponse.SERVING)
            await asyncio.Future()
        finally:
            await self._server.stop(0.2)

    async def _say(self, status: int) -> None:
        for name in ("", *self._names):
            await self._health.set(name, status)

    def _bind(self, access: Access) -> None:
        tls = access.uses_tls(self._address)
        _check_free(self._address)
        try:
            if tls:
                cert, key, ca = access.pems()
                credentials = grpc.ssl_server_credentials([(key, cert)], ca, require_client_auth=True)
                self._server.add_secure_port(self._address, credentials)
            else:
                self._server.add_insecure_port(self._address)
        except RuntimeError:
            raise ValueError(f"cannot listen on {self._address}") from None


def _check_free(address: str) -> None:
    """gRPC would not say why it cannot bind, and would take a Unix socket away from a live server."""
    if address.startswith("unix:"):
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(address.removeprefix("unix:").removeprefix("//")) == 0:
                raise ValueError(f"cannot listen on {address}: it is already in use")
        return
    host, port = split_address(address)
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise ValueError(
            f"cannot listen on {address}: {(error.strerror or str(error)).partition(' (')[0]}"
        ) from None
