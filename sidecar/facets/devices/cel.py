"""Device selectors. Quantities and versions travel through CEL as tagged, canonical bytes, so that == is right."""

import re
from collections.abc import Callable, Hashable, Mapping
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from kuberuntime.objects.dra import Device, DeviceAttribute
from kuberuntime.quantity import exact

_SEMVER = re.compile(
    r"(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?", re.ASCII
)
_STRING = re.compile(r"""["']([^"']*)["']""")
_PLAIN_READ = re.compile(
    r"""device\.(?:(?:driver|allowMultipleAllocations)\b|(?:attributes|capacity)\[["'][^"']*["']\]\.\??(\w+)\b(?!\s*\())"""
)
_LITERAL_OR_LOOKUP = re.compile(
    r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|\bdevice\s*\.\s*(attributes|capacity)(?=\s*\[)"""
)
_ALIAS_LOOKUP = re.compile(r"""(?<![.\w])(?!in\b)\w+\[["']([^"']*)["']\]""")
_KEPT_VERDICTS = 65536


class SelectorError(ValueError):
    pass


class Selector:
    """In Kubernetes an absent domain is empty when it is looked up, yet is not `in` the map, nor counted.

    The library's maps have no default, so lookups go to a copy that is padded with each string of the expression.
    """

    def __init__(self, expression: str) -> None:
        self._expression, self._strings = expression, set(_STRING.findall(expression))
        self._looked_up_by_alias = set(_ALIAS_LOOKUP.findall(expression))
        padded = _LITERAL_OR_LOOKUP.sub(lambda found: found[1] or f"device.padded_{found[2]}", expression)
        try:
            self._program = _environment().compile(padded)
        except Exception as error:  # the library raises nothing more specific
            raise SelectorError(
                f"cannot compile the CEL selector {expression[:120]!r}: {_first_line(error)}"
            ) from None
        reads = _PLAIN_READ.findall(expression)
        self._names = set(reads) if len(reads) == len(re.findall(r"\bdevice\b", expression)) else None
        self._verdicts: dict[Hashable, bool | str] = {}

    def __call__(self, driver: str, device: Device) -> bool:
        """Devices that differ only in what the expression does not read, such as a UUID, share one evaluation."""
        fields = (*device.attributes.items(), *device.capacity.items())
        names = self._names
        read = (each for each in fields if names is None or each[0].rpartition("/")[2] in names)
        key = (driver, device.allow_multiple_allocations, *read)
        if (verdict := self._verdicts.get(key)) is None:
            if len(self._verdicts) >= _KEPT_VERDICTS:
                self._verdicts.clear()
            verdict = self._verdicts[key] = self._evaluate(driver, device)
        if isinstance(verdict, str):
            raise SelectorError(
                f"the CEL selector {self._expression[:120]!r} failed on device {device.name}: {verdict}"
            )
        return verdict

    def _evaluate(self, driver: str, device: Device) -> bool | str:
        try:
            attributes = {name: _value(each) for name, each in device.attributes.items()}
            capacity = {name: _quantity(each.value) for name, each in device.capacity.items()}
            maps = self._maps("attributes", driver, attributes) | self._maps("capacity", driver, capacity)
            plain = {"driver": driver, "allowMultipleAllocations": device.allow_multiple_allocations}
            result = self._program.eval(data={"device": {**plain, **maps}})
        except (ValueError, RuntimeError) as error:
            return _first_line(error)
        if result.type().name() == "ERROR":
            return _first_line(result.value())
        value = result.value()
        return value if isinstance(value, bool) else f"its result is {result.type().name()}, not BOOL"

    def _maps(self, field: str, driver: str, values: Mapping[str, object]) -> dict[str, object]:
        domains: dict[str, dict[str, object]] = {domain: {} for domain in self._looked_up_by_alias}
        for qualified, value in values.items():
            domain, _, name = qualified.rpartition("/")
            domains.setdefault(domain or driver, {})[name] = value
        return {field: domains, f"padded_{field}": {each: {} for each in (driver, *self._strings)} | domains}


@lru_cache(maxsize=512)
def selector(expression: str) -> Selector:
    return Selector(expression)


def _first_line(error: object) -> str:
    return re.sub(r"^(?:[A-Z_]+: )+", "", str(error).partition("\n")[0])[:200]


def _value(attribute: DeviceAttribute) -> object:
    if attribute.version_value is not None:
        return _semver(attribute.version_value)
    return next(
        (v for v in (attribute.int_value, attribute.bool_value, attribute.string_value) if v is not None),
        None,
    )


def _quantity(text: str | int | float) -> bytes:
    return _tagged(exact(text))


def _tagged(number: Fraction) -> bytes:
    return f"q{number}".encode()


def _number(value: bytes | int) -> Fraction:
    if isinstance(value, int):
        return Fraction(value)
    if value[:1] != b"q":
        raise ValueError("a quantity was expected")
    return Fraction(value[1:].decode())


def _semver(text: str, normalize: bool = False) -> bytes:
    if normalize and (loose := re.fullmatch(r"v?(\d+)(?:\.(\d+))?(?:\.(\d+))?([-+].*)?", text, re.ASCII)):
        text = ".".join(str(int(part or 0)) for part in loose.groups()[:3]) + (loose[4] or "")
    if not _SEMVER.fullmatch(text):
        raise ValueError(f"{text!r} is not a semantic version")
    return b"v" + text.partition("+")[0].encode()


def _precedence(value: bytes) -> tuple[Any, ...]:
    found = _SEMVER.fullmatch(value[1:].decode()) if value[:1] == b"v" else None
    if found is None:
        raise ValueError("a version was expected")
    parts = [(0, int(part), "") if part.isdigit() else (1, 0, part) for part in (found[4] or "").split(".")]
    return int(found[1]), int(found[2]), int(found[3]), found[4] is None, parts


def _compare(left: bytes, right: bytes) -> int:
    order: Callable[[bytes], Any] = _number if left[:1] == b"q" else _precedence
    return int(order(left) > order(right)) - int(order(left) < order(right))


def _integer(value: bytes) -> int:
    number = _number(value)
    if number.denominator != 1 or abs(number) >= 2**63:
        raise ValueError("the quantity is not an integer")
    return int(number)


def _succeeds(function: Callable[..., object]) -> Callable[..., bool]:
    def check(*arguments: Any) -> bool:
        try:
            function(*arguments)
        except ValueError:
            return False
        return True

    return check


@cache
def _environment() -> Any:
    """Loaded on first use: the library is 60 MB of native code."""
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    tag, text, flag, whole = cel.Type.BYTES, cel.Type.STRING, cel.Type.BOOL, cel.Type.INT
    functions: list[tuple[str, list[Any], Any, Callable[..., object]]] = [
        ("quantity", [text], tag, _quantity),
        ("isQuantity", [text], flag, _succeeds(_quantity)),
        ("sign", [tag], whole, lambda value: _compare(value, b"q0")),
        *(("semver", given, tag, _semver) for given in ([text], [text, flag])),
        *(("isSemver", given, flag, _succeeds(_semver)) for given in ([text], [text, flag])),
        (".compareTo", [tag, tag], whole, _compare),
        (".isGreaterThan", [tag, tag], flag, lambda left, right: _compare(left, right) > 0),
        (".isLessThan", [tag, tag], flag, lambda left, right: _compare(left, right) < 0),
        *(
            (".add", [tag, other], tag, lambda a, b: _tagged(_number(a) + _number(b)))
            for other in (tag, whole)
        ),
        *(
            (".sub", [tag, other], tag, lambda a, b: _tagged(_number(a) - _number(b)))
            for other in (tag, whole)
        ),
        (".isInteger", [tag], flag, _succeeds(_integer)),
        (".asInteger", [tag], whole, _integer),
        (".asApproximateFloat", [tag], cel.Type.DOUBLE, lambda value: float(_number(value))),
        (".major", [tag], whole, lambda value: _precedence(value)[0]),
        (".minor", [tag], whole, lambda value: _precedence(value)[1]),
        (".patch", [tag], whole, lambda value: _precedence(value)[2]),
    ]
    overloads: dict[str, list[Any]] = {}
    for number, (name, parameters, result, function) in enumerate(functions):
        overload = cel.Overload(
            f"kubeflux_{number}", result, parameters, is_member=name[0] == ".", impl=function
        )
        overloads.setdefault(name.lstrip("."), []).append(overload)
    ours = cel.CelExtension("kubernetes", [cel.FunctionDecl(name, each) for name, each in overloads.items()])
    return cel.NewEnv(
        variables={"device": cel.Type.Map(text, cel.Type.DYN)},
        extensions=[ext_bindings.ExtBindings(), ext_strings.ExtStrings(), ext_optional.ExtOptional(), ours],
    )
