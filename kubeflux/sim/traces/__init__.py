"""Reads job logs. Their content tells the formats apart, so a file may have any name, or come from a pipe."""

import io
from collections import Counter
from dataclasses import dataclass, replace

from jobspec.source import MIB, StrPath, read_bytes, source_name, to_utf8
from kubeflux.sim.jobs import Job
from kubeflux.sim.traces import own, sacct, swf
from kubeflux.sim.traces.rows import LeftOut
from kubeflux.sim.traces.table import Table
from sidecar.api.annotations import LONGEST

MAX_BYTES = 256 * MIB
MAX_JOBS = 1_000_000


@dataclass(frozen=True, slots=True)
class Trace:
    name: str
    jobs: list[Job]
    """In the log's order. The first was submitted at 0."""
    left_out: Counter[LeftOut]
    unknown_columns: list[str]


def read_trace(path: StrPath, processors_per_node: int = 1) -> Trace:
    """`processors_per_node` is for logs that count neither nodes nor GPUs. A ValueError names the line."""
    name = source_name(path)
    data = to_utf8(read_bytes(path, MAX_BYTES), name, MAX_BYTES)
    try:
        # Logs are often older than UTF-8. Escapes keep such names apart, which is all that a replay needs.
        lines = io.StringIO(data.decode(errors="backslashreplace"), newline=None).readlines()
        return _parse(name, lines, processors_per_node)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _parse(name: str, lines: list[str], processors_per_node: int) -> Trace:
    unknown: list[str] = []
    if table := Table.find(lines, own.MARKS):
        entries, unknown = own.read(table), table.other_than(own.COLUMNS)
    elif table := Table.find(lines, sacct.MARKS):
        entries = sacct.read(table, processors_per_node)
    elif swf.is_one(lines):
        entries = swf.read(lines, processors_per_node)
    else:
        raise ValueError(
            "not a job log: expected a CSV with the columns submit_s and duration_s, "
            f"the Standard Workload Format, or the output of `{sacct.COMMAND}`"
        )
    jobs, left_out = list[Job](), Counter[LeftOut]()
    for entry in entries:
        if isinstance(entry, LeftOut):
            left_out[entry] += 1
        elif len(jobs) == MAX_JOBS:
            raise ValueError(f"line {entry.line}: more than the limit of {MAX_JOBS:,} jobs")
        else:
            jobs.append(entry)
    if any(job.gpus_per_pod for job in jobs):
        left_out += Counter(LeftOut.NO_GPU for job in jobs if job.gpus_per_pod == 0)
        jobs = [job for job in jobs if job.gpus_per_pod != 0]
    if not jobs:
        raise ValueError("no job to replay" + "".join(f"; {count} {why}" for why, count in left_out.items()))
    return Trace(name, _from_zero(jobs), left_out, unknown)


def _from_zero(jobs: list[Job]) -> list[Job]:
    first, last = min(jobs, key=lambda job: job.submit), max(jobs, key=lambda job: job.submit)
    if last.submit - first.submit > LONGEST:
        raise ValueError(
            f"line {first.line} and line {last.line}: submitted further apart than the limit of {LONGEST // 86400}d"
        )
    return [replace(job, submit=job.submit - first.submit) for job in jobs]
