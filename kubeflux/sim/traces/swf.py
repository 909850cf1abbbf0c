"""The Standard Workload Format: 18 numbers a job, -1 where one is unknown, and comments after a semicolon."""

import re
from collections.abc import Iterator

from kubeflux.sim.jobs import Job
from kubeflux.sim.traces.rows import LeftOut, Row, pods_of

_FIELDS = (
    *(
        "job number",
        "submit time",
        "wait time",
        "run time",
        "allocated processors",
        "CPU time",
        "used memory",
    ),
    *("requested processors", "requested time", "requested memory", "status", "user", "group", "executable"),
    *("queue", "partition", "preceding job", "think time"),
)
_UNKNOWN = re.compile(r"-1(\.0*)?")
_PARTS = (
    "2",
    "3",
    "4",
)  # statuses of the parts of a job that was checkpointed; it also has a line for the whole
_CANCELLED = "5"


def is_one(lines: list[str]) -> bool:
    _, fields = next(_records(lines), (0, []))
    return len(fields) > 2 and fields[0].isdigit()


def read(lines: list[str], processors_per_node: int) -> Iterator[Job | LeftOut]:
    for line, fields in _records(lines):
        if len(fields) != len(_FIELDS):
            raise ValueError(
                f"line {line}: {len(fields)} fields; the Standard Workload Format has {len(_FIELDS)}"
            )
        row = Row(line, dict(zip(_FIELDS, fields, strict=True)))
        if row.text("status") not in _PARTS:
            yield _job(row, processors_per_node)


def _records(lines: list[str]) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(lines, 1):
        if fields := line.partition(";")[0].split():
            yield number, fields


def _job(row: Row, processors_per_node: int) -> Job | LeftOut:
    def text(field: str) -> str:
        return "" if _UNKNOWN.fullmatch(row.text(field)) else row.text(field)

    counts = (row.count(field) for field in ("allocated processors", "requested processors") if text(field))
    processors = next(filter(None, counts), 0)
    if not (processors and text("run time")) or (text("status") == _CANCELLED and not row.number("run time")):
        return LeftOut.NEVER_RAN
    return Job(
        row.number("submit time"),
        row.lasting("run time", row.number("run time")),
        *pods_of(processors, processors_per_node),
        text("user"),
        text("group"),
        text("executable") and f"program{text('executable')}",
        row.limit("requested time", row.number("requested time")) if text("requested time") else None,
        text("job number"),
        row.line,
    )
