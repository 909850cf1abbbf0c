"""YAML or JSON documents as plain values, within limits. For jobspecs, configuration and manifests."""

import re
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import msgspec
import yaml

from jobspec.source import MIB, DocumentError, StrPath, read_bytes, source_name, to_utf8

MAX_BYTES = 16 * MIB
MAX_NESTING = 100
MAX_VALUES = 1_000_000
MAX_ALIASED = 100_000

Warn = Callable[[str], object]

if TYPE_CHECKING or not yaml.__with_libyaml__:
    from yaml import SafeLoader as _SafeLoader
else:
    from yaml import CSafeLoader as _SafeLoader


def load_document(path: StrPath, *, limit: int = MAX_BYTES) -> Any:
    """The one document in a file ("-" is standard input), or None if it has none."""
    return parse_document(read_bytes(path, limit), source_name(path), limit=limit)


def load_documents(path: StrPath, *, limit: int = MAX_BYTES, warn: Warn | None = None) -> list[Any]:
    """Every document in a file, leaving out empty ones.

    A key that YAML repeats is refused. With `warn`, it is reported there, and the last wins, as in kubectl.
    """
    return parse_documents(read_bytes(path, limit), source_name(path), limit=limit, warn=warn)


def parse_document(data: str | bytes, name: str, *, limit: int = MAX_BYTES) -> Any:
    documents = parse_documents(data, name, limit=limit)
    if len(documents) > 1:
        raise DocumentError(f"{name}: holds {len(documents)} documents, but must hold one")
    return documents[0] if documents else None


def parse_documents(
    data: str | bytes, name: str, *, limit: int = MAX_BYTES, warn: Warn | None = None
) -> list[Any]:
    text = to_utf8(data, name, limit)
    try:
        documents = [msgspec.json.decode(text)]  # YAML 1.1 is not quite a superset: tabs, surrogate pairs
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        documents = _parse_yaml(text, name, warn)
    else:
        check_extent(documents[0], name)
    return [document for document in documents if document is not None]


def check_extent(document: object, name: str, max_values: int = MAX_VALUES) -> None:
    """Refuse a value that is too deep (or circular) or too large to walk recursively."""
    level, total = [document], 0
    for _ in range(MAX_NESTING + 1):
        containers = [v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)]
        if not containers:
            return
        total += sum(map(len, containers))
        if total > max_values:
            raise DocumentError(f"{name}: over the limit of {max_values:,} values")
        level = [value for container in containers for value in container]
    raise DocumentError(f"{name}: over the nesting limit of {MAX_NESTING} levels")


class _Loader(_SafeLoader):
    """Keeps to JSON's data model: keys are unique strings, dates are text, and 1e3 is a number."""

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self.repeated: list[yaml.ScalarNode] = []

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        mapping = super().construct_mapping(node, deep)
        return {str(key): value for key, value in mapping.items()}

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError):  # PyYAML lets these out for the likes of `!!int x`
            raise _refusal(f"not a valid {node.tag.rpartition(':')[2]}", node) from None

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        if not hasattr(node, "checked"):  # once merged, a mapping rightly repeats the keys that it overrides
            node.checked = True  # type: ignore[attr-defined]
            seen = set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                if key.value in seen and key.value != "<<":
                    self.repeated.append(key)
                seen.add(key.value)
        super().flatten_mapping(node)


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_yaml_str)  # type: ignore[type-var]
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+$"), "-+0123456789"
)


def _parse_yaml(text: bytes, name: str, warn: Warn | None) -> list[Any]:
    try:
        _check_events(text)
        loader, documents = _Loader(text), []
        while loader.check_data():  # type: ignore[no-untyped-call]
            documents.append(loader.get_data())
        for key in sorted(loader.repeated, key=lambda key: key.start_mark.index):
            problem = f"the key {key.value!r} appears twice"
            if warn is None:
                raise _refusal(problem, key)
            warn(f"{name}: line {key.start_mark.line + 1}: {problem}; the last one counts")
        return documents
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        context = f" ({error.context})" if error.context else ""
        raise DocumentError(f"{name}: {place}{error.problem}{context}{_invisible(text, mark)}") from None
    except yaml.reader.ReaderError as error:
        line = text.count(b"\n", 0, error.position) + 1
        raise DocumentError(f"{name}: line {line}: not UTF-8 text: {error.reason}") from None


def _invisible(text: bytes, mark: yaml.Mark | None) -> str:
    """A likely cause that an editor does not show."""
    near = text.splitlines()[max(mark.line - 1, 0) : mark.line + 1] if mark else []
    if any(re.match(rb" *\t", line) for line in near):
        return "; YAML is indented with spaces, not tabs"
    return "; there is a no-break space nearby" if any("\xa0".encode() in line for line in near) else ""


def _check_events(text: bytes) -> None:
    """Measure the documents as they would be with aliases expanded, before anything recurses into them."""
    anchors: dict[str | None, tuple[int, int]] = {}  # the values in each, and its height
    opened: list[tuple[str | None, int]] = []  # the anchor of each open collection, and `total` before it
    deepest = [0]  # the depth reached within each open collection
    total = aliased = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            anchors.pop(event.anchor, None)
            opened.append((event.anchor, total))
            deepest.append(len(opened))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), depth = opened.pop(), deepest.pop()
            anchors[anchor] = total - before, depth - len(opened)
            deepest[-1] = max(deepest[-1], depth)
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = 1 + len(event.value) // 100, 0  # long text weighs as several values
            total += 1
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _refusal(f"the alias *{event.anchor} is undefined or contains itself", event)
            values, height = anchors[event.anchor]
            total, aliased = total + values, aliased + values
            deepest[-1] = max(deepest[-1], len(opened) + height)
        if deepest[-1] > MAX_NESTING:
            raise _refusal(f"over the nesting limit of {MAX_NESTING} levels", event)
        if aliased > MAX_ALIASED:
            raise _refusal(f"over the alias expansion limit of {MAX_ALIASED:,} values", event)
        if total > MAX_VALUES:
            raise _refusal(f"over the limit of {MAX_VALUES:,} values", event)


def _refusal(problem: str, at: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=at.start_mark)
