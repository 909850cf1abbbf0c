"""The config file of the long-running commands. docs/config.md is the reference."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from jobspec.documents import load_document
from sidecar.api.annotations import parse_duration
from sidecar.api.settings import Duration, Positive, Section, Settings

NotNegative = Annotated[int, Meta(ge=0)]
_NAME = r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?"
Name = Annotated[str, Meta(pattern=f"^{_NAME}$")]


class PluginConfig(Section, frozen=True):
    name: str
    args: dict[str, Any] = {}
    weight: Annotated[int, Meta(gt=0, le=1000)] = 1
    timeout: Duration = "30s"


class ProfileConfig(Section, frozen=True):
    scheduler_name: Name = "kubeflux"
    strategy: Literal["pack", "spread"] = "pack"
    plugins: tuple[PluginConfig, ...] = ()


class Backfill(Section, frozen=True):
    enabled: bool = True
    depth: Positive = 1
    estimates: NotNegative = 16
    drain_after: Duration = "15m"
    defer_up_to: Duration = "12h"
    reclaim_after: Duration | None = None


class Preemption(Section, frozen=True):
    enabled: bool = True


class Gangs(Section, frozen=True):
    timeout: Duration = "2m"
    avoid_refusing_node: Duration = "5m"
    keep_room_for: Duration = "10m"
    requeue_after: Duration | None = None


class ClientConfig(Section, frozen=True):
    qps: Annotated[float, Meta(ge=0)] = 0
    burst: Positive = 100
    concurrency: Positive = 64
    bind_timeout: Duration = "5s"


class LeaderElection(Section, frozen=True):
    namespace: Name = "kube-system"
    name: Annotated[str, Meta(pattern=f"^({_NAME})?$")] = ""
    """Else the first profile's scheduler name."""


class Extender(Section, frozen=True):
    scheduler_names: tuple[str, ...] = ("default-scheduler",)
    gather_timeout: Duration = "20s"


class Kueue(Section, frozen=True):
    enabled: bool = True
    hold: Duration = "5m"


class Privacy(Section, frozen=True):
    hide_other_namespaces: bool = False


class Config(Section, frozen=True):
    version: Literal[1] = 1
    profiles: Annotated[tuple[ProfileConfig, ...], Meta(min_length=1)] = (ProfileConfig(),)
    backfill: Backfill = Backfill()
    preemption: Preemption = Preemption()
    gangs: Gangs = Gangs()
    client: ClientConfig = ClientConfig()
    leader_election: LeaderElection = LeaderElection()
    extender: Extender = Extender()
    kueue: Kueue = Kueue()
    sidecar: Settings = Settings()
    privacy: Privacy = Privacy()

    @property
    def lease(self) -> str:
        return self.leader_election.name or self.profiles[0].scheduler_name

    @property
    def history(self) -> str:
        """The key of the ConfigMap with the learned run times."""
        return f"{self.leader_election.namespace}/{self.lease}-history"

    def named(self, names: list[str] | None) -> "Config":
        """With a profile for each of these names, and no other. A new name gets the first profile's settings."""
        if not names:
            return self
        known = {profile.scheduler_name: msgspec.to_builtins(profile) for profile in self.profiles}
        first = msgspec.to_builtins(self.profiles[0])
        profiles = [known.get(name, first | {"schedulerName": name}) for name in dict.fromkeys(names)]
        return parse_config(msgspec.to_builtins(self) | {"profiles": profiles}, "--scheduler-name")


def load_config(path: Path | None) -> Config:
    return parse_config(load_document(path), str(path)) if path else Config()


def parse_config(document: object, name: str) -> Config:
    try:
        config = msgspec.convert({} if document is None else document, Config)
    except msgspec.ValidationError as error:
        raise ValueError(f"{name}: {_explain(str(error))}") from None
    names = [profile.scheduler_name for profile in config.profiles]
    if twice := [each for each in names if names.count(each) > 1]:
        raise ValueError(f"{name}: profiles: two have the schedulerName {twice[0]}")
    for path, text in _durations(config, ""):
        try:
            if parse_duration(text) == 0 and path.lower().endswith("timeout"):
                raise ValueError("expected more than zero; there is no setting for no limit")
        except ValueError as error:
            raise ValueError(f"{name}: {path.lstrip('.')}: {error}") from None
    return config


def _durations(value: object, path: str) -> Iterator[tuple[str, str]]:
    """Their pattern does not bound them, and some are first read long after the start."""
    if isinstance(value, tuple):
        for index, each in enumerate(value):
            yield from _durations(each, f"{path}[{index}]")
    elif isinstance(value, Section):
        for field in msgspec.structs.fields(value):
            inner, at = getattr(value, field.name), f"{path}.{field.encode_name}"
            yield from (
                [(at, inner)]
                if inner and field.type in (Duration, Duration | None)
                else _durations(inner, at)
            )


def nearest(word: str, known: list[str]) -> str:
    """The end of a message about an unknown name."""
    close = get_close_matches(word, known, 1, 0.5)
    return f"did you mean {close[0]}?" if close else f"the choices are {', '.join(known) or 'none'}"


def _explain(problem: str) -> str:
    message, _, path = problem.partition(" - at `$")
    path = path.rstrip("`").lstrip(".")
    if unknown := re.match(r"Object contains unknown field `(.*)`", message, re.DOTALL):
        keys = [field.encode_name for field in _type_at(path).fields]
        message = f"there is no key {unknown[1]!r}; {nearest(unknown[1], keys)}"
    elif wrong := re.match(r"Invalid enum value '?(.*?)'?$", message, re.DOTALL):
        message = f"{wrong[1]!r} is not allowed; the choices are {', '.join(map(str, _type_at(path).values))}"
    elif "[smhd]" in message:
        message = "expected a duration such as 90s, 45m, 2h30m or 1d"
    elif "[a-z0-9]" in message:
        message = "expected a name of lower-case letters, digits, hyphens and dots"
    return f"{path}: {message}" if path else message


def _type_at(path: str) -> Any:
    found: Any = msgspec.inspect.type_info(Config)
    for step in re.findall(r"[A-Za-z]+", path):
        found = next(field.type for field in found.fields if field.encode_name == step)
        found = getattr(found, "item_type", found)
    return found
