"""Usage, as a table and as CSV."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from kubeflux.text import inert, printable
from sidecar.api.usage import Used

_HEAD = ("TEAM", "NAMESPACE", "GPU-HOURS", "CPU-HOURS")


def usage_lines(rows: Sequence[Used]) -> Iterator[str]:
    """A team with several namespaces has a line for their sum."""
    cells = [_HEAD]
    for team, found in groupby(rows, attrgetter("team")):
        its = list(found)
        cells += [_cells(team or "(none)", row.namespace, [row]) for row in its]
        if len(its) > 1:
            cells.append(_cells(team or "(none)", "(all)", its))
    cells.append(_cells("(all)", "(all)", rows))
    a, b, c, d = (max(map(len, column)) for column in zip(*cells, strict=True))
    for team, namespace, gpus, cpus in cells:
        yield f"{team:<{a}}  {namespace:<{b}}  {gpus:>{c}}  {cpus:>{d}}"


def usage_csv(rows: Sequence[Used]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(Used.__struct_fields__)
    for row in rows:
        hours = (row.gpu_hours, row.cpu_hours, row.memory_gib_hours)
        writer.writerow((inert(row.team), inert(row.namespace), *(f"{each:.4f}" for each in hours)))
    return text.getvalue()


def _cells(team: str, namespace: str, rows: Sequence[Used]) -> tuple[str, str, str, str]:
    gpus, cpus = sum(row.gpu_hours for row in rows), sum(row.cpu_hours for row in rows)
    return printable(team), printable(namespace), f"{gpus:,.2f}", f"{cpus:,.2f}"
