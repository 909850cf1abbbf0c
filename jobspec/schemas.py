"""Checks a value against a JSON Schema, and words each problem as "field.path: what is wrong"."""

import difflib
import json
import reprlib
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jsonschema import ValidationError

_KINDS = {
    "object": "a mapping",
    "array": "a list",
    "string": "a string",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "null": "null",
}
_DEMANDS = {
    "minimum": "must be at least {rule:,}, not {value}",
    "maximum": "{value} is over the limit of {rule:,}",
    "maxLength": "over the limit of {rule:,} characters",
    "maxItems": "over the limit of {rule:,} entries",
    "minItems": "must not be empty",
    "minLength": "must not be empty",
}
_brief = reprlib.Repr()
_brief.maxlevel, _brief.maxstring = 1, 80


class Schema:
    """A JSON Schema (2020-12). A subschema's `title` says what its `pattern` or key count stands for."""

    def __init__(self, schema: dict[str, Any]) -> None:
        from jsonschema import Draft202012Validator

        self._validator = Draft202012Validator(schema)

    def problems(self, value: Any, at: Iterable[str | int] = ()) -> Iterator[str]:
        """Every problem in `value`, which lies at the path `at` in its document."""
        said = set()
        for error in self._validator.iter_errors(value):
            for keys, complaint in _explain(error):
                problem = f"{field_path([*at, *error.absolute_path, *keys])}: {complaint}"
                if problem not in said:
                    said.add(problem)
                    yield problem


def packaged_schema(package: str) -> Any:
    return json.loads(files(package).joinpath("schema.json").read_bytes())


def field_path(keys: Iterable[str | int]) -> str:
    path = "".join(f"[{key}]" if isinstance(key, int) else f".{str(key)[:80]}" for key in keys)
    return path.removeprefix(".") or "top level"


def brief(value: object) -> str:
    """A value, short enough for a message."""
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, int) and value.bit_length() > 128:
        return "a huge number"
    return _brief.repr(value)


def _explain(error: "ValidationError") -> list[tuple[list[str], str]]:
    """Each complaint, with the key below the error's place that it is about."""
    rule: Any = error.validator_value
    value: Any = error.instance
    schema: Any = error.schema
    match error.validator:
        case "required":
            return [([key], "is missing") for key in rule if key not in value]
        case "dependentRequired":
            needed = {key: given for given in rule if given in value for key in rule[given]}
            return [([key], f"is missing, and {needed[key]} needs it") for key in needed if key not in value]
        case "additionalProperties":
            known = list(schema.get("properties", ()))
            return [([key], _unknown(str(key), known)) for key in value if key not in known]
        case "type":
            kinds = [_KINDS[kind] for kind in ([rule] if isinstance(rule, str) else rule)]
            return [([], f"must be {' or '.join(kinds)}, not {brief(value)}")]
        case "enum":
            return [([], f"must be one of {', '.join(map(brief, rule))}, not {brief(value)}")]
        case "pattern" | "minProperties" | "maxProperties" if "title" in schema:
            return [([], f"must be {schema['title']}, not {brief(value)}")]
        case str(keyword) if keyword in _DEMANDS:
            return [([], _DEMANDS[keyword].format(rule=rule, value=brief(value)))]
    return [([], error.message[:200])]


def _unknown(key: str, known: list[str]) -> str:
    if close := difflib.get_close_matches(key[:80], known, n=1):
        return f"unknown field; did you mean {close[0]}?"
    return f"unknown field; the known ones are {', '.join(known)}"
