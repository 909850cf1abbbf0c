"""The public gRPC services, as plain methods from request to reply."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import ServiceDescriptor

from fluxion.results import NoFit
from graphs.writer import dump_graph
from jobspec import parse_jobspec
from sidecar.api.ids import HoldKey, HoldKind
from sidecar.api.settings import Limits
from sidecar.api.wire import MAX_IMAGINED
from sidecar.proto import fluxcli_pb2 as fluxcli
from sidecar.proto import matcher_pb2 as pb
from sidecar.proto import service_pb2 as plugin
from sidecar.public.backend import Backend, Job, Pods

_MAX_KEY = 512


class Refusal(Exception):
    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class MatcherService:
    descriptor = pb.DESCRIPTOR.services_by_name["Matcher"]

    def __init__(self, backend: Backend, limits: Limits) -> None:
        self._backend, self._limits = backend, limits
        self._cancelled: dict[str, None] = {}  # keys, so that a late MatchAllocate takes nothing

    def MatchAllocate(self, request: pb.MatchAllocateRequest, client: str) -> pb.MatchAllocateResponse:
        key = _checked(request.key)
        if key in self._cancelled:
            raise Refusal(grpc.StatusCode.FAILED_PRECONDITION, f"the key {key!r} was cancelled")
        outcome: Job | NoFit | None = self._backend.find(key) if key else None
        if outcome is None:
            spec = parse_jobspec(request.jobspec)
            _admit(self._backend, client, self._limits)
            outcome = self._backend.allocate(spec, request.or_reserve, key, client)
        if isinstance(outcome, NoFit):
            return pb.MatchAllocateResponse(
                no_fit=pb.NoFit(reason=outcome.reason, satisfiable=outcome.satisfiable)
            )
        job = _message(outcome)
        for path, each in self._backend.resources(outcome.jobid).items():
            job.resources.add(path=path, amount=each.amount, exclusive=each.exclusive)
        job.jgf = self._backend.jgf(outcome.jobid).decode() if request.want_jgf else ""
        return pb.MatchAllocateResponse(job=job)

    def Cancel(self, request: pb.CancelRequest, client: str) -> pb.CancelResponse:
        if bool(request.jobid) == bool(_checked(request.key)):
            raise ValueError("give either jobid or key")
        found = self._backend.find(request.key) if request.key else None
        job = self._backend.cancel(found.jobid if found else request.jobid)
        if key := request.key or (job and job.key):
            self._cancelled[key] = None
            if len(self._cancelled) > self._limits.tombstones:
                del self._cancelled[next(iter(self._cancelled))]
        return pb.CancelResponse(cancelled=job is not None)

    def Satisfy(self, request: pb.SatisfyRequest, client: str) -> pb.SatisfyResponse:
        reason = self._backend.unsatisfiable(parse_jobspec(request.jobspec))
        return pb.SatisfyResponse(satisfiable=reason is None, reason=reason)

    def ListJobs(self, request: pb.ListJobsRequest, client: str) -> pb.ListJobsResponse:
        return pb.ListJobsResponse(jobs=map(_message, self._backend.jobs()))

    async def GetGraph(self, request: pb.GetGraphRequest, client: str) -> pb.GetGraphResponse:
        usage = self._backend.usage() if request.want_usage else {}
        nodes = {
            node: pb.NodeUse(fraction=use.fraction, jobs=map(str, use.jobs)) for node, use in usage.items()
        }
        return pb.GetGraphResponse(jgf=await _dump(self._backend), usage=nodes)


class FluxcliService:
    descriptor = fluxcli.DESCRIPTOR.services_by_name["FluxcliService"]

    def __init__(self, backend: Backend, limits: Limits) -> None:
        self._backend, self._limits = backend, limits

    def Match(self, request: fluxcli.MatchRequest, client: str) -> fluxcli.MatchResponse:
        spec = request.ps
        if not 0 < request.count <= MAX_IMAGINED:
            raise ValueError(f"count must be from 1 to {MAX_IMAGINED}, not {request.count}")
        if spec.cpu < 1 or min(spec.memory, spec.gpu, spec.storage) < 0:
            raise ValueError("ps.cpu must be at least 1, and ps.memory, ps.gpu and ps.storage not negative")
        key = str(HoldKey.of_group(_checked(spec.id))) if spec.id else ""
        if earlier := self._backend.find(key) if key else None:  # its reply may have been lost
            self._backend.cancel(earlier.jobid)
        _admit(self._backend, client, self._limits)
        pods = Pods(request.count, spec.cpu, spec.memory, spec.gpu, spec.storage, "zone" in spec.labels)
        job = self._backend.allocate_pods(pods, key, client)
        if isinstance(job, NoFit):
            raise Refusal(grpc.StatusCode.UNKNOWN, f"Allocation was not possible: {job.reason}")
        nodes = [fluxcli.NodeAlloc(nodeID=node, tasks=1) for node in job.nodes]
        return fluxcli.MatchResponse(podID=spec.id, nodelist=nodes, jobID=job.jobid)

    def Cancel(self, request: fluxcli.CancelRequest, client: str) -> fluxcli.CancelResponse:
        self._backend.cancel(request.jobID)
        return fluxcli.CancelResponse(jobID=request.jobID)


class ExternalPluginService:
    descriptor = plugin.DESCRIPTOR.services_by_name["ExternalPluginService"]

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def GetResources(self, request: plugin.ResourceRequest, client: str) -> plugin.ResourceResponse:
        return plugin.ResourceResponse(graph=await _dump(self._backend))

    def ListGroups(self, request: plugin.GroupRequest, client: str) -> plugin.GroupResponse:
        keys = (HoldKey.parse(job.key) for job in self._backend.jobs())
        names = [key.name for key in keys if key.kind is HoldKind.GROUP]
        return plugin.GroupResponse(name=",".join(names), size=len(names))

    def GetGroup(self, request: plugin.GroupRequest, client: str) -> plugin.GroupResponse:
        job = self._backend.find(str(HoldKey.of_group(request.group)))
        return (
            plugin.GroupResponse(name=request.group, size=len(job.nodes)) if job else plugin.GroupResponse()
        )


class Gate:
    """Holds calls until `ready` has returned, and limits how many each client has at once."""

    def __init__(self, ready: Callable[[], Awaitable[object]], limits: Limits) -> None:
        self._ready, self._most = ready, limits.concurrent_calls
        self._calls: Counter[str] = Counter()

    @asynccontextmanager
    async def entered_by(self, client: str) -> AsyncIterator[None]:
        if self._calls[client] >= self._most:
            message = f"{client} has as many calls as limits.concurrentCalls allows, {self._most}"
            raise Refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, message)
        self._calls[client] += 1
        try:
            await self._ready()
            yield
        finally:
            self._calls -= Counter([client])


def handler_for(service: Any, gate: Gate) -> grpc.GenericRpcHandler:
    """Serves each method of the service's descriptor."""
    descriptor: ServiceDescriptor = service.descriptor

    def serve(method: Callable[[Any, str], Any]) -> Any:
        async def handle(request: Any, context: grpc.aio.ServicerContext[Any, Any]) -> Any:
            try:
                async with gate.entered_by(client := _client(context)):
                    reply = method(request, client)
                    return await reply if asyncio.iscoroutine(reply) else reply
            except Refusal as refusal:
                await context.abort(refusal.code, str(refusal)[:2000])
            except ValueError as error:
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:2000])
            except ConnectionError as error:
                await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))

        return handle

    handlers: dict[str, Any] = {
        method.name: grpc.unary_unary_rpc_method_handler(
            serve(getattr(service, method.name)),
            message_factory.GetMessageClass(method.input_type).FromString,
            lambda reply: reply.SerializeToString(),
        )
        for method in descriptor.methods
    }
    return grpc.method_handlers_generic_handler(descriptor.full_name, handlers)


def _client(context: grpc.aio.ServicerContext[Any, Any]) -> str:
    """The name in its certificate, else its host."""
    for name in context.auth_context().get("x509_common_name", ()):
        return name.decode(errors="replace")
    scheme, _, address = context.peer().partition(":")
    return address.rpartition(":")[0] if scheme.startswith("ipv") else scheme


def _admit(backend: Backend, client: str, limits: Limits) -> None:
    if backend.held_by(client) >= limits.holds_per_client:
        message = f"{client} has {limits.holds_per_client} holds, which is the limit (limits.holdsPerClient)"
        raise Refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, message)


def _checked(key: str) -> str:
    if len(key) > _MAX_KEY:
        raise ValueError(f"a key has at most {_MAX_KEY} characters")
    return key


def _message(job: Job) -> pb.Job:
    return pb.Job(
        jobid=job.jobid, key=job.key, owner=job.owner, reserved=job.reserved, start=job.start, end=job.end
    )


async def _dump(backend: Backend) -> str:
    return (await asyncio.to_thread(dump_graph, backend.graph())).decode()
