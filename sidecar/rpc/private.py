"""Both ends of the shim's gRPC service. Its messages are `sidecar.api.wire`'s, in MessagePack."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

import grpc
import msgspec

from sidecar.api import wire

if TYPE_CHECKING:
    from sidecar.rpc.local import LocalAllocator

T = TypeVar("T")
SERVICE = "kubeflux.internal.Books"
_DEADLINE = 60.0

_encode = msgspec.msgpack.Encoder().encode


def allocator_handler(allocator: "LocalAllocator") -> grpc.GenericRpcHandler:
    def unary(call: Callable[[T], Awaitable[object]], request: type[T]) -> Any:
        async def handle(data: bytes, context: grpc.aio.ServicerContext[bytes, bytes]) -> bytes:
            try:
                return _encode(await call(msgspec.msgpack.decode(data, type=request)))
            except msgspec.DecodeError as error:
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"shim and sidecar differ: {error}")
            except (ConnectionError, TimeoutError) as error:
                await context.abort(grpc.StatusCode.ABORTED, str(error))

        return grpc.unary_unary_rpc_method_handler(handle)

    async def changes(
        session: bytes, context: grpc.aio.ServicerContext[bytes, bytes]
    ) -> AsyncIterator[bytes]:
        try:
            async for each in allocator.changes(session.decode(errors="replace")):
                yield _encode(each)
        except wire.SessionLost as error:
            await context.abort(grpc.StatusCode.ABORTED, str(error))

    methods = {
        "Open": unary(allocator.open, wire.Open),
        "Match": unary(allocator.match, wire.Match),
        "Preempt": unary(allocator.preempt, wire.Preempt),
        "Release": unary(allocator.release, wire.Release),
        "Explain": unary(allocator.explain, wire.Explain),
        "Forecast": unary(allocator.forecast, wire.Forecast),
        "Census": unary(allocator.census, wire.Census),
        "Ask": unary(allocator.ask, wire.Question),
        "Answer": unary(allocator.answer, wire.Answer),
        "Changes": grpc.unary_stream_rpc_method_handler(changes),
    }
    return grpc.method_handlers_generic_handler(SERVICE, methods)


class RemoteAllocator:
    """`wire.Allocator` in another process."""

    def __init__(self, channel: grpc.aio.Channel, address: str) -> None:
        self._channel, self._address = channel, address

    async def open(self, request: wire.Open) -> wire.Opened:
        return await self._call("Open", request, wire.Opened)

    async def match(self, request: wire.Match) -> wire.Matched:
        return await self._call("Match", request, wire.Matched)

    async def preempt(self, request: wire.Preempt) -> wire.Preempted:
        return await self._call("Preempt", request, wire.Preempted)

    async def release(self, request: wire.Release) -> None:
        await self._call("Release", request, type(None))

    async def explain(self, request: wire.Explain) -> wire.Explained:
        return await self._call("Explain", request, wire.Explained)

    async def forecast(self, request: wire.Forecast) -> wire.Forecasted:
        return await self._call("Forecast", request, wire.Forecasted)

    async def census(self, request: wire.Census) -> wire.Counted:
        return await self._call("Census", request, wire.Counted)

    async def ask(self, question: wire.Question) -> wire.Answer:
        return await self._call("Ask", question, wire.Answer)

    async def answer(self, request: wire.Answer) -> None:
        await self._call("Answer", request, type(None))

    async def changes(self, session: str) -> AsyncIterator[wire.Changes]:
        method: Any = self._channel.unary_stream(f"/{SERVICE}/Changes")
        call = method(session.encode())
        try:
            async for data in call:
                yield msgspec.msgpack.decode(data, type=wire.Changes)
        except grpc.aio.AioRpcError as error:
            raise self._lost(error) from None
        finally:
            call.cancel()
        raise wire.SessionLost(f"the sidecar at {self._address} ended its stream")

    async def _call(self, name: str, request: object, reply: type[T]) -> T:
        method: Any = self._channel.unary_unary(f"/{SERVICE}/{name}")
        try:
            return msgspec.msgpack.decode(await method(_encode(request), timeout=_DEADLINE), type=reply)
        except grpc.aio.AioRpcError as error:
            raise self._lost(error) from None

    def _lost(self, error: grpc.aio.AioRpcError) -> wire.SessionLost:
        if error.code() is grpc.StatusCode.UNIMPLEMENTED:
            return wire.SessionLost(
                f"the sidecar at {self._address} serves a graph file, not a cluster, or is of an older release"
            )
        return wire.SessionLost(f"the sidecar at {self._address}: {error.details()}")
