"""Our CSV."""

from collections.abc import Iterator

from kubeflux.sim.jobs import Job
from kubeflux.sim.traces.rows import LeftOut
from kubeflux.sim.traces.table import Table

MARKS = ("submit_s", "duration_s")
COLUMNS = (*MARKS, "pods", "gpus_per_pod", "user", "team", "name", "requested_s", "id")


def read(table: Table) -> Iterator[Job | LeftOut]:
    for column in MARKS:
        if not table.has(column):
            raise ValueError(f"line {table.header}: there is no column {column}")
    for row in table.rows(COLUMNS):
        yield Job(
            row.number("submit_s"),
            row.lasting("duration_s", row.number("duration_s")),
            row.count("pods", least=1) if row.knows("pods") else 1,
            row.count("gpus_per_pod") if row.knows("gpus_per_pod") else None,
            row.text("user"),
            row.text("team"),
            row.text("name"),
            row.limit("requested_s", row.number("requested_s")) if row.knows("requested_s") else None,
            row.text("id"),
            row.line,
        )
