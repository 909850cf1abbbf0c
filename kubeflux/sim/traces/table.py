"""Rows under a line of headings: delimited, or in columns of fixed width above a rule of dashes."""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from kubeflux.sim.traces.rows import Row, column_key
from sidecar.api.phrases import counted

_DELIMITERS = ",;\t|"
_PREAMBLE = 50  # lines that may come before the headings
_LONGEST_HEADER = 10_000
_RULE = re.compile(r" *-+( +-+)+\s*")


@dataclass(frozen=True, slots=True)
class Table:
    lines: list[str]
    header: int
    """The number of the line of headings."""
    headings: list[str]
    delimiter: str = ""
    spans: tuple[tuple[int, int], ...] = ()
    """Of columns of fixed width."""

    @classmethod
    def find(cls, lines: list[str], marks: Collection[str]) -> "Table | None":
        """The table that has one of `marks` among its headings."""
        keys = set(map(column_key, marks))
        for number, line in enumerate(lines[:_PREAMBLE], 1):
            if len(line) > _LONGEST_HEADER or line.startswith(("# ", "; ")):
                continue
            tables = [
                cls(lines, number, next(csv.reader([line], delimiter=mark)), mark) for mark in _DELIMITERS
            ]
            if number < len(lines) and _RULE.fullmatch(rule := lines[number]):
                spans = tuple(each.span() for each in re.finditer("-+", rule))
                tables.append(cls(lines, number, [line[start:end] for start, end in spans], spans=spans))
            for table in tables:
                if len(table.headings) > 1 and not keys.isdisjoint(map(column_key, table.headings)):
                    return table
        return None

    def has(self, *columns: str) -> bool:
        """Any of them."""
        return not set(map(column_key, columns)).isdisjoint(map(column_key, self.headings))

    def other_than(self, columns: Collection[str]) -> list[str]:
        known = {"", *map(column_key, columns)}
        return [each.strip() for each in self.headings if column_key(each) not in known]

    def rows(self, columns: Collection[str], free_text: str = "", whole: bool = False) -> Iterator[Row]:
        """A cell of `free_text` may hold a bare `|`. With `whole`, a row may not omit its last, empty cells."""
        keys, places = list(map(column_key, self.headings)), dict[str, int]()
        for column in filter(self.has, columns):
            if keys.count(column_key(column)) > 1:
                raise ValueError(f"line {self.header}: two columns are named {column}")
            places[column] = keys.index(column_key(column))
        width, grouping = len(keys), ".," if self.delimiter == ";" else ","
        for line, cells in self._split():
            filled = sum(bool(cell.strip()) for cell in cells)
            if not filled or cells == self.headings or (cells[0].startswith("#") and len(cells) != width):
                continue
            if len(cells) > width and self.delimiter == "|" and free_text in places:
                name = slice(places[free_text], places[free_text] + len(cells) - width + 1)
                cells[name] = ["|".join(cells[name])]
            if any(map(str.strip, cells[width:])) or (whole and len(cells) <= max(places.values())):
                raise ValueError(
                    f"line {line}: {counted(len(cells), 'cell')}, but line {self.header} has {width} headings"
                )
            yield Row(
                line, {name: cells[at].strip() for name, at in places.items() if at < len(cells)}, grouping
            )

    def _split(self) -> Iterator[tuple[int, list[str]]]:
        rest = islice(self.lines, self.header, None)
        if self.spans:
            for number, line in enumerate(rest, self.header + 1):
                if _RULE.fullmatch(line):
                    continue
                if any(line[end : end + 1].strip() for _, end in self.spans):
                    raise ValueError(
                        f"line {number}: its cells are not under the headings of line {self.header}"
                    )
                yield number, [line[start:end] for start, end in self.spans]
            return
        reader = csv.reader(
            rest,
            delimiter=self.delimiter,
            skipinitialspace=True,
            strict=True,
            # sacct quotes nothing, so a quotation mark in its output is part of a name.
            quoting=csv.QUOTE_NONE
            if self.delimiter == "|" and '"' not in self.lines[self.header - 1]
            else csv.QUOTE_MINIMAL,
        )
        number = self.header + 1
        try:
            for cells in reader:
                yield number, cells
                number = self.header + reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"line {number}: {error}; is a quotation mark out of place?") from None
