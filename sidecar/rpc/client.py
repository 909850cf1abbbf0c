"""Calls `kubeflux.v1.Matcher`, over gRPC or straight on a graph file."""

from collections.abc import Callable
from typing import Any, TypeAlias

from sidecar.proto import matcher_pb2 as pb
from sidecar.rpc.access import Access

Call: TypeAlias = Callable[[str, Any], Any]
"""From a method's name and its request to the reply."""

_DEADLINE = 120.0


def over_grpc(address: str, access: Access) -> Call:
    """Its calls raise ValueError for a request that is refused, and ConnectionError for a sidecar that is away."""
    import grpc

    from sidecar.rpc.channels import connect

    def call(method: str, request: Any) -> Any:
        with connect(address, access) as channel:
            reply = getattr(pb, f"{method}Response").FromString
            try:
                stub: Any = channel.unary_unary(
                    f"/kubeflux.v1.Matcher/{method}", type(request).SerializeToString, reply
                )
                return stub(request, timeout=_DEADLINE)
            except grpc.RpcError as error:
                if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                    why = (error.details() or "").rpartition(": ")[2]
                    raise ConnectionError(f"cannot reach the sidecar at {address}: {why}") from None
                raise ValueError(error.details()) from None

    return call


def on_file(path: str, policy: str) -> Call:
    from graphs import load_graph
    from sidecar.api.settings import Limits
    from sidecar.public.graph_backend import GraphBackend
    from sidecar.public.services import MatcherService

    service = MatcherService(GraphBackend(load_graph(path), policy, lambda: 0.0), Limits())
    return lambda method, request: getattr(service, method)(request, "local")
