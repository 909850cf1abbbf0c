"""Places gangs whole for a stock kube-scheduler, which calls /filter, /prioritize and /bind.

The shim matches the gang as it would one of its own, and then waits, as a Permit plugin, for kube-scheduler's
consent: /filter passes only each member's planned node, and no member is bound until /bind has been called
for all of them. A pod that is in no gang passes through.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from kubeflux.framework import Pod, Status
from kubeflux.shim.cache import GangCache
from kubeflux.shim.cycle import CycleState
from kubeflux.shim.plugins.refusals import KubeletRefusals
from kubeflux.shim.profiles import Profiles
from kubeflux.shim.reports import Reports
from kubeflux.shim.writes import persist
from kuberuntime import kinds
from kuberuntime.api import Api
from kuberuntime.errors import ApiError, NotLeader
from kuberuntime.objects.meta import Object
from sidecar.api.annotations import PLANNED, parse_duration
from sidecar.api.settings import Limits

T = TypeVar("T")
_WATCH_LAG = 2.0
_AVOID = 30.0


class _NodeList(msgspec.Struct):
    items: list[dict[str, Any]] | None = None


class _FilterArgs(msgspec.Struct, rename="pascal"):
    pod: Pod
    node_names: list[str] | None = None
    nodes: _NodeList | None = None

    def names(self) -> list[str]:
        listed = (self.nodes and self.nodes.items) or ()
        return self.node_names or [msgspec.convert(node, Object).metadata.name for node in listed]


class _BindArgs(msgspec.Struct, rename="pascal"):
    pod_name: str
    pod_namespace: str
    node: str
    pod_uid: str = msgspec.field(name="PodUID")


@dataclass(slots=True)
class _Gathering:
    cycle: CycleState
    verdict: asyncio.Future[str]
    """Empty once every member has arrived; else why the plan is dropped."""
    arrived: dict[str, asyncio.Future[str]] = field(default_factory=dict)
    """What each waiting /bind is to answer."""


class Consent:
    """The plugin."""

    def __init__(self, api: Api, patience: str) -> None:
        self._api, self._patience = api, patience
        self.gatherings: dict[str, _Gathering] = {}
        """By pod uid."""

    async def permit(self, cycle: CycleState) -> Status | None:
        gathering = _Gathering(cycle, asyncio.get_running_loop().create_future())
        self.gatherings |= dict.fromkeys(cycle.seats, gathering)
        patience = self._patience
        try:
            async with asyncio.timeout(parse_duration(patience)):
                await asyncio.gather(
                    *(self._nudge(pod, f"{cycle.attempt.key.name} {node}") for pod, node in cycle.placement)
                )
                why = await gathering.verdict
        except TimeoutError:
            why = f"kube-scheduler brought {len(gathering.arrived)} of {len(cycle.seats)} pods to bind in {patience}"
        return Status.unschedulable(why) if why else None

    def post_bind(self, cycle: CycleState, pod: Pod, node: str) -> None:
        self._answer(pod.metadata.uid, "")

    def unreserve(self, cycle: CycleState) -> None:
        for pod, _ in cycle.placement:
            self._answer(pod.metadata.uid, f"the plan for {cycle.gang} was dropped")

    async def _nudge(self, pod: Pod, plan: str) -> None:
        """kube-scheduler looks at a pod again when its annotations change."""
        patch, api = {"metadata": {"annotations": {PLANNED: plan}}}, self._api
        await persist(
            "wake a pod", lambda: api.patch(kinds.POD, pod.metadata.key, patch, subresource="status"), False
        )

    def _answer(self, uid: str, error: str) -> None:
        gathering = self.gatherings.pop(uid, None)
        if gathering and (answer := gathering.arrived.get(uid)) and not answer.done():
            answer.set_result(error)


class Extender:
    """The server."""

    def __init__(
        self,
        consent: Consent,
        api: Api,
        gangs: GangCache,
        profiles: Profiles,
        reports: Reports,
        refusals: KubeletRefusals,
        limits: Limits,
    ) -> None:
        self._gatherings, self._api, self._gangs, self._profiles = consent.gatherings, api, gangs, profiles
        self._reports, self._refusals, self._limits = reports, refusals, limits
        self._calls = 0  # being worked on; a /bind that waits for its gang is not, and a pod has only one

    def application(self) -> web.Application:
        app = web.Application(client_max_size=self._limits.message_bytes, middlewares=[self._limit])
        app.router.add_post("/filter", _handler(self._filter, _FilterArgs))
        app.router.add_post("/prioritize", _handler(self._prioritize, _FilterArgs))
        app.router.add_post("/bind", _handler(self._bind, _BindArgs))
        return app

    @web.middleware
    async def _limit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        most = self._limits.concurrent_calls
        if self._calls >= most:
            return _refusal(429, f"there are {most} calls already, which is sidecar.limits.concurrentCalls")
        self._calls += 1
        try:
            return await handler(request)
        except web.HTTPRequestEntityTooLarge:
            size = request.client_max_size
            return _refusal(413, f"the request is over {size} bytes, which is sidecar.limits.messageBytes")
        finally:
            self._calls -= 1

    async def _filter(self, args: _FilterArgs) -> dict[str, Any]:
        names, uid = args.names(), args.pod.metadata.uid
        if problem := await self._catch_up(args.pod):
            return {"Error": problem}
        info = self._gangs.info_of(uid)
        if info is None or self._profiles.passes_through(info):
            planned = {each.cycle.seats[member].node for member, each in self._gatherings.items()}
            passed, why = {name for name in names if name not in planned}, "a gang is being bound here"
        elif (gathering := self._gatherings.get(uid)) is None:
            report = self._reports.to_write(info)
            passed, why = set(), report.text if report else f"{info.id} has not been matched yet"
        else:
            node = gathering.cycle.seats[uid].node
            passed, why = {node}.intersection(names), f"{info.id} is planned elsewhere"
            if not passed and not gathering.verdict.done():
                self._refusals.avoid(info.id, node, _AVOID)
                gathering.verdict.set_result(
                    f"kube-scheduler does not allow pod {args.pod.metadata.name} on {node}"
                )
        # Unresolvable, or kube-scheduler would preempt for a gang that cannot start.
        reply: dict[str, Any] = {
            "FailedAndUnresolvableNodes": {name: why for name in names if name not in passed}
        }
        if args.nodes is None:
            return reply | {"NodeNames": [name for name in names if name in passed]}
        items = [node for name, node in zip(names, args.nodes.items or (), strict=False) if name in passed]
        return reply | {"Nodes": {"items": items}}

    async def _prioritize(self, args: _FilterArgs) -> list[dict[str, Any]]:
        gathering = self._gatherings.get(args.pod.metadata.uid)
        planned = gathering.cycle.seats[args.pod.metadata.uid].node if gathering else None
        return [{"Host": name, "Score": 10 * (name == planned)} for name in args.names()]

    async def _bind(self, args: _BindArgs) -> dict[str, str]:
        info, gathering = self._gangs.info_of(args.pod_uid), self._gatherings.get(args.pod_uid)
        if info is None or self._profiles.passes_through(info):
            return {"Error": await self._bind_alone(args)}
        if gathering is None or gathering.cycle.seats[args.pod_uid].node != args.node:
            return {"Error": f"{info.id} has no plan that puts this pod on {args.node}"}
        if (earlier := gathering.arrived.get(args.pod_uid)) and not earlier.done():
            earlier.set_result("a later call binds this pod")
        answer = gathering.arrived[args.pod_uid] = asyncio.get_running_loop().create_future()
        if len(gathering.arrived) == len(gathering.cycle.seats) and not gathering.verdict.done():
            gathering.verdict.set_result("")
        self._calls -= 1
        try:
            return {"Error": await answer}
        finally:
            self._calls += 1
            if gathering.arrived.get(args.pod_uid) is answer:
                del gathering.arrived[args.pod_uid]

    async def _bind_alone(self, args: _BindArgs) -> str:
        binding = {"metadata": {"name": args.pod_name, "uid": args.pod_uid}, "target": {"name": args.node}}
        try:
            await self._api.post(
                kinds.POD, f"{args.pod_namespace}/{args.pod_name}", binding, subresource="binding"
            )
        except (ApiError, OSError, NotLeader) as error:
            return str(error) or "the API server did not answer in time"
        return ""

    async def _catch_up(self, pod: Pod) -> str | None:
        """kube-scheduler's watch may be ahead of ours."""
        if pod.spec.scheduler_name not in self._profiles.all:
            return f"the scheduler name {pod.spec.scheduler_name} is not among kubeflux's extender.schedulerNames"
        for _ in range(int(_WATCH_LAG / 0.02)):
            if self._gangs.pod(pod.metadata.uid) is not None:
                return None
            await asyncio.sleep(0.02)
        return f"kubeflux has not seen pod {pod.metadata.key} yet"


def _refusal(status: int, why: str) -> web.Response:
    return web.json_response({"Error": why}, status=status)


def _handler(answer: Callable[[T], Awaitable[object]], args: type[T]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        try:
            reply = await answer(msgspec.json.decode(await request.read(), type=args))
        except msgspec.MsgspecError as error:
            return _refusal(400, f"cannot read the request: {error}")
        return web.Response(body=msgspec.json.encode(reply), content_type="application/json")

    return handle
