"""What the formats share: a row that names its line when it is wrong."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from sidecar.api.annotations import LONGEST

_UNKNOWN = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"}
_NUMBER = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"\+?[1-9]\d{0,2}([.,])\d{3}")
_SHORTEST = 1.0


class LeftOut(StrEnum):
    NEVER_RAN = "never ran"
    UNFINISHED = "had not finished"
    NO_GPU = "asked for no GPU"


def column_key(heading: str) -> str:
    """Headings are compared without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", heading).lower()


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: Mapping[str, str]
    """By the column's name, as its format spells it."""
    grouping: str = ","
    """The marks that may stand between thousands in this file."""

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def knows(self, column: str) -> bool:
        return self.text(column).lower() not in _UNKNOWN

    def first_known(self, *columns: str) -> str | None:
        return next(filter(self.knows, columns), None)

    def number(self, column: str) -> float:
        text = self.text(column)
        if (grouped := _GROUPED.fullmatch(text)) and grouped[1] in self.grouping:
            raise self.wrong(
                column, "a number with no mark between thousands; this one can be read in two ways"
            )
        if not _NUMBER.fullmatch(text) or math.isinf(value := float(text.replace(",", "."))):
            raise self.wrong(column, "a number of 0 or more, with no unit and no mark between thousands")
        return value

    def count(self, column: str, least: int = 0) -> int:
        value = self.number(column)
        if not (value.is_integer() and least <= value < 2**31):
            raise self.wrong(column, f"a whole number from {least} to {2**31 - 1}")
        return int(value)

    def lasting(self, column: str, seconds: float) -> float:
        """A run time. Logs round the shortest down to nothing."""
        if not 0 <= seconds <= LONGEST:
            raise self.wrong(column, f"a run time between 0 and the limit of {LONGEST // 86400}d")
        return max(seconds, _SHORTEST)

    def limit(self, column: str, seconds: float) -> float | None:
        return self.lasting(column, seconds) if seconds else None

    def wrong(self, column: str, expected: str) -> ValueError:
        found = repr(self.text(column)[:40]) if self.text(column) else "empty"
        return ValueError(f"line {self.line}: {column} is {found}; expected {expected}")


def pods_of(processors: int, per_node: int) -> tuple[int, int | None]:
    """The pods, and the GPUs of each, that stand for so many processors."""
    pods = math.ceil(processors / per_node)
    return pods, None if per_node == 1 else math.ceil(processors / pods)
