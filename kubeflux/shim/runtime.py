"""Loads a profile's plugins, and calls them so that none can stop the scheduler or leak room."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import structlog

from kubeflux.config import PluginConfig, ProfileConfig, nearest
from kubeflux.framework import Code, Gang, Node, Pod, Status
from kubeflux.shim.cycle import CycleState, Rejected
from sidecar.api.annotations import parse_duration
from sidecar.api.wire import Opinion

ENTRY_POINTS = "kubeflux.plugins"
_POINTS = (
    *("pre_enqueue", "sort_key", "pre_filter", "filter", "score", "post_filter"),
    *("reserve", "unreserve", "permit", "pre_bind", "bind", "post_bind"),
)
_SYNCHRONOUS = ("pre_enqueue", "sort_key", "filter", "score")

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Hook:
    plugin: str
    call: Callable[..., Any]
    config: PluginConfig | None
    """None for a built-in plugin, which words its own failures and keeps its own deadlines."""
    per_shape: bool

    def now(self, *arguments: object) -> Any:
        try:
            return self.call(*arguments)
        except Exception as error:
            if self.config is None and not isinstance(error, ValueError):  # that one is the pod's fault
                raise
            raise self._failed(f"{type(error).__name__}: {error}") from error

    async def finish(self, result: Any) -> Any:
        """Wait for what an async method returned."""
        if self.config is None:
            return await result
        deadline = asyncio.timeout(parse_duration(self.config.timeout))
        try:
            async with deadline:
                return await result
        except Exception as error:
            late = f"no answer within {self.config.timeout}"
            raise self._failed(late if deadline.expired() else f"{type(error).__name__}: {error}") from error

    async def status(self, *arguments: object) -> Status | None:
        result = self.now(*arguments)
        return self.checked(await self.finish(result) if inspect.isawaitable(result) else result)

    def checked(self, result: object) -> Status | None:
        if result is not None and not isinstance(result, Status):
            raise self._failed(f"it returned {type(result).__name__}, not a Status or None")
        if result is not None and result.code is Code.ERROR:
            raise self._failed(result.message)
        return result

    def insist(self, status: Status | None) -> None:
        if status is not None and status.code is Code.UNSCHEDULABLE:
            raise Rejected(f"plugin {self.plugin}: {status.message}", "Unschedulable")

    def _failed(self, why: str) -> Rejected:
        return Rejected(f"plugin {self.plugin} failed in {self.call.__name__}: {why}")


class Profile:
    """Built-in plugins come `first` or `last`, and the user's between them, in the config's order."""

    def __init__(self, config: ProfileConfig, first: Sequence[object], last: Sequence[object]) -> None:
        self.name, self.spreading = config.scheduler_name, config.strategy == "spread"
        plugins: list[tuple[object, PluginConfig | None]] = [(each, None) for each in first]
        plugins += [(_load(each, self.name), each) for each in config.plugins]
        plugins += [(each, None) for each in last]
        self.hooks = {
            point: [
                Hook(
                    config.name if config else type(plugin).__name__,
                    getattr(plugin, point),
                    config,
                    config is None and getattr(plugin, "per_shape", False),
                )
                for plugin, config in plugins
                if hasattr(plugin, point)
            ]
            for point in _POINTS
        }
        self._per_member = [hook for hook in self.hooks["pre_filter"] if not hook.per_shape]
        self.judges_nodes = bool(self.hooks["filter"] or self.hooks["score"])
        self.has_own_filters = self.judges_nodes or any(hook.config for hook in self.hooks["pre_filter"])
        """They may answer differently each time, so a gang is compiled afresh for every attempt."""
        self.has_own_post_filter = any(hook.config for hook in self.hooks["post_filter"])
        self.polls = any(hook.config for hook in self.hooks["pre_enqueue"])

    def held_back(self, pod: Pod) -> str | None:
        for hook in self.hooks["pre_enqueue"]:
            status = hook.checked(hook.now(pod))
            if status is not None and status.code is Code.UNSCHEDULABLE:
                return f"plugin {hook.plugin}: {status.message}" if hook.config else status.message
        return None

    def sort_key(self, gang: Gang) -> Any:
        return self.hooks["sort_key"][0].now(gang)

    async def pre_filter(self, cycle: CycleState, pod: Pod, new_shape: bool) -> list[str]:
        """The plugins that want their Filter and Score skipped."""
        skipped = []
        for hook in self.hooks["pre_filter"] if new_shape else self._per_member:
            result = hook.now(cycle, pod)
            if result is not None:
                status = hook.checked(await hook.finish(result) if inspect.isawaitable(result) else result)
                hook.insist(status)
                skipped += [hook.plugin] if status and status.code is Code.SKIP else []
        return skipped

    def opinions(
        self, cycle: CycleState, pod: Pod, nodes: Iterable[Node], skipped: Sequence[str]
    ) -> list[Opinion]:
        opinions = []
        for hook in (each for each in self.hooks["filter"] if each.plugin not in skipped):
            opinions.append(opinion := Opinion(hook.plugin, {}, {}))
            for node in nodes:
                status = hook.checked(hook.now(cycle, pod, node))
                if status is not None and status.code is Code.UNSCHEDULABLE:
                    opinion.refused[node.metadata.name] = status.message[:200]
                else:
                    opinion.scores[node.metadata.name] = 0
            nodes = [node for node in nodes if node.metadata.name in opinion.scores]
        for hook in (each for each in self.hooks["score"] if each.plugin not in skipped):
            scores = {node.metadata.name: hook.now(cycle, pod, node) for node in nodes}
            if wrong := [
                score for score in scores.values() if not (isinstance(score, int) and 0 <= score <= 100)
            ]:
                raise Rejected(
                    f"plugin {hook.plugin} failed in score: {wrong[0]!r} is not an integer from 0 to 100"
                )
            weight = hook.config.weight if hook.config else 1
            opinions.append(Opinion(hook.plugin, {name: score * weight for name, score in scores.items()}))
        return opinions

    async def post_filter(self, cycle: CycleState, why: Status) -> None:
        for hook in self.hooks["post_filter"]:
            status = await hook.status(cycle, why)
            if status is not None and status.code is Code.SUCCESS:
                return

    async def prepare(self, cycle: CycleState) -> None:
        """Reserve, Permit and PreBind."""
        for point in ("reserve", "permit", "pre_bind"):
            for hook in self.hooks[point]:
                hook.insist(await hook.status(cycle))

    async def bind(self, cycle: CycleState, pod: Pod, node: str, annotations: Mapping[str, str]) -> None:
        *others, default = self.hooks["bind"]
        for hook in others:
            status = await hook.status(cycle, pod, node, annotations)
            hook.insist(status)
            if status is None or status.code is Code.SUCCESS:
                return
        await default.call(cycle, pod, node, annotations)

    async def notify(self, point: str, cycle: CycleState, *arguments: object) -> None:
        """Unreserve, in reverse, or PostBind. Neither can fail the gang."""
        for hook in self.hooks[point][:: -1 if point == "unreserve" else 1]:
            try:
                await hook.status(cycle, *arguments)
            except Rejected as error:
                log.warning("a plugin failed", gang=str(cycle.gang), error=str(error))


def _load(config: PluginConfig, profile: str) -> object:
    from importlib.metadata import entry_points

    where, installed = f"profile {profile}: plugin {config.name}", entry_points(group=ENTRY_POINTS)
    if config.name not in installed.names:
        raise ValueError(f"{where} is not installed; {nearest(config.name, sorted(installed.names))}")
    accepted: list[str] = []
    try:
        factory = installed[config.name].load()
        accepted = list(inspect.signature(factory).parameters)
        plugin: object = factory(**config.args)
    except Exception as error:
        unknown = [key for key in config.args if key not in accepted and repr(key) in str(error)]
        if unknown and isinstance(error, TypeError):
            raise ValueError(
                f"{where} has no argument {unknown[0]!r}; {nearest(unknown[0], accepted)}"
            ) from None
        raise ValueError(f"{where} cannot be loaded: {type(error).__name__}: {error}") from None
    if not any(hasattr(plugin, point) for point in _POINTS):
        raise ValueError(f"{where} has none of the methods {', '.join(_POINTS)}")
    for point in _SYNCHRONOUS:
        if inspect.iscoroutinefunction(getattr(plugin, point, None)):
            raise ValueError(f"{where}: {point} cannot be async")
    return plugin
