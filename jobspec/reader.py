"""Reads Flux jobspecs (RFC 14, RFC 25). The schema checks their shape, and this file what it cannot."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

from msgspec import Struct

from jobspec.constraints import And, Constraint, Hostlist, Not, Or, Properties, Ranks
from jobspec.ranges import MAX_HOSTS, check_count, expand_hostlist, parse_count, parse_idset
from jobspec.schemas import Schema, packaged_schema
from jobspec.source import MIB, DocumentError, StrPath, read_bytes, source_name
from jobspec.tree import SLOT, Count, Request

MAX_BYTES = 4 * MIB
MAX_VALUES = 50_000
MAX_REQUESTS = 1024
MAX_DEPTH = 32
_MAX_REMEMBERED_BYTES = 8192
_NEVER_ZERO = ("node", SLOT, "core")  # as in flux-core, any other type may have a count of 0


class JobspecError(DocumentError):
    """A jobspec that cannot be used. The message names the file and the field."""


class Jobspec(Struct, frozen=True):
    """What a job asks of the scheduler. Its tasks and other attributes are checked, then dropped."""

    resources: tuple[Request, ...]
    duration: int = 0
    """Seconds, rounded up; 0 is no limit."""
    constraint: Constraint | None = None
    skips_levels: bool = False
    """A request may lie at any depth beneath its parent, as a pod's cores do. RFC 14 cannot say this."""


def load_jobspec(path: StrPath) -> Jobspec:
    """Read a jobspec in YAML or JSON. "-" is standard input."""
    try:
        data = read_bytes(path, MAX_BYTES)
    except DocumentError as error:
        raise JobspecError(str(error)) from None
    return parse_jobspec(data, source_name(path))


def parse_jobspec(source: str | bytes | dict[str, Any], name: str = "jobspec") -> Jobspec:
    """Read a jobspec from its text or its decoded document. Errors call it `name`."""
    if isinstance(source, str | bytes) and _is_small(source):
        return _parse_remembering(source, name)
    return _parse(source, name)


def _is_small(text: str | bytes) -> bool:
    """Whether what it parses to is surely small too: gzip, aliases and hostlists all expand."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return len(data) <= _MAX_REMEMBERED_BYTES and not any(
        s in data for s in (b"\0", b"\\", b"&", b"hostlist")
    )


def _parse(source: str | bytes | dict[str, Any], name: str) -> Jobspec:
    from jobspec.documents import check_extent, parse_document

    try:
        document = (
            parse_document(source, name, limit=MAX_BYTES) if isinstance(source, str | bytes) else source
        )
        check_extent(document, name, MAX_VALUES)
    except DocumentError as error:
        raise JobspecError(str(error)) from None
    if document is None:
        raise JobspecError(f"{name}: is empty")
    if problem := next(_schema().problems(document), None):
        raise JobspecError(f"{name}: {problem}")
    return _Compiler(name).jobspec(document)


# Clients send the same few jobspecs again and again, and the schema check costs far more than a match.
_parse_remembering = lru_cache(maxsize=256)(_parse)


@cache
def _schema() -> Schema:
    return Schema(packaged_schema("jobspec"))


class _Compiler:
    """Turns a document that passed the schema into a `Jobspec`, counting what is limited per jobspec."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._requests = 0
        self._hosts = 0

    def jobspec(self, document: dict[str, Any]) -> Jobspec:
        system = (document["attributes"] or {}).get("system") or {}
        with self._field("attributes.system.duration"):
            duration = math.ceil(system.get("duration", 0))
        resources = self._resources(document["resources"], "resources", depth=1)
        if not resources:
            raise JobspecError(f"{self._name}: resources: every count is 0")
        if not system.get("constraints"):
            return Jobspec(resources, duration)
        return Jobspec(
            resources, duration, self._constraint(system["constraints"], "attributes.system.constraints")
        )

    def _resources(self, entries: list[dict[str, Any]], at: str, depth: int) -> tuple[Request, ...]:
        self._requests += len(entries)
        with self._field(at):
            if entries and depth > MAX_DEPTH:
                raise ValueError(f"over the nesting limit of {MAX_DEPTH} levels of resources")
            if self._requests > MAX_REQUESTS:
                raise ValueError(f"over the limit of {MAX_REQUESTS:,} resources in a jobspec")
        requests = (self._request(entry, f"{at}[{i}]", depth) for i, entry in enumerate(entries))
        return tuple(request for request in requests if request.count.max != 0)

    def _request(self, entry: dict[str, Any], at: str, depth: int) -> Request:
        with self._field(f"{at}.count"):
            count = _count(entry["count"])
            if count != Count(0, 0) or entry["type"] in _NEVER_ZERO:
                check_count(count)
        children = self._resources(entry.get("with", []), f"{at}.with", depth + 1)
        if entry["type"] == SLOT and not children:
            raise JobspecError(f"{self._name}: {at}.with: every count is 0")
        return Request(
            type=entry["type"],
            count=count,
            children=children,
            exclusive=entry.get("exclusive"),
            label=str(entry["label"]) if "label" in entry else None,
            unit=entry.get("unit"),
        )

    def _constraint(self, entry: dict[str, list[Any]], at: str) -> Constraint:
        operator, values = next(iter(entry.items()), ("and", []))
        at = f"{at}.{operator}"
        if operator in ("and", "or", "not"):
            terms = tuple(self._constraint(term, f"{at}[{i}]") for i, term in enumerate(values))
            return And(terms) if operator == "and" else Or(terms) if operator == "or" else Not(terms)
        with self._field(at):
            return self._test(operator, [str(value) for value in values])

    def _test(self, operator: str, values: list[str]) -> Constraint:
        if operator == "properties":
            return Properties(
                present=tuple(key for key in values if not key.startswith("^")),
                absent=tuple(key[1:] for key in values if key.startswith("^")),
            )
        if operator == "ranks":
            return Ranks.covering(run for idset in values for run in parse_idset(idset))
        names: set[str] = set()
        for hostlist in values:
            hosts = expand_hostlist(hostlist, room=MAX_HOSTS - self._hosts)
            self._hosts += len(hosts)
            names.update(hosts)
        return Hostlist(frozenset(names))

    @contextmanager
    def _field(self, at: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise JobspecError(f"{self._name}: {at}: {error}") from None


def _count(value: float | str | dict[str, Any]) -> Count:
    if isinstance(value, str):
        return parse_count(value)
    if not isinstance(value, dict):
        return Count(int(value), int(value))
    if "max" not in value:
        return Count(int(value["min"]), None)
    return Count(int(value["min"]), int(value["max"]), value["operator"], int(value["operand"]))
