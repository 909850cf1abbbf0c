"""The output of Slurm's sacct: --parsable2, --parsable, or its columns of fixed width."""

import math
import re
from collections.abc import Iterator

from kubeflux.sim.jobs import Job
from kubeflux.sim.traces.rows import LeftOut, Row, pods_of
from kubeflux.sim.traces.table import Table
from kuberuntime.objects.meta import parse_time

COMMAND = (
    "sacct -aXP -S START -o JobID,JobName,User,Account,Submit,Eligible,Start,End,Elapsed,Timelimit,AllocTRES"
)
_IDS = ("JobID", "JobIDRaw")
_TRES = ("AllocTRES", "ReqTRES")
_NODES = ("NNodes", "AllocNodes", "ReqNodes")
_CPUS = ("AllocCPUS", "NCPUS", "ReqCPUS")
MARKS = (*_IDS, *_TRES, "Submit")
_COLUMNS = (
    *(*MARKS, *_NODES, *_CPUS, "JobName", "User", "Account", "State"),
    *("Eligible", "Start", "End", "Elapsed", "ElapsedRaw", "Timelimit", "TimelimitRaw"),
)
_SPAN = re.compile(r"(?:(\d{1,9})-)?(?:(\d{1,9}):)?(\d{1,9}):([0-5]\d)(?:\.\d+)?")
_NO_LIMIT = ("unlimited", "partition_limit", "partition+", "invalid")
_UNFINISHED = ("RUNNING", "SUSPENDED")


def read(table: Table, processors_per_node: int) -> Iterator[Job | LeftOut]:
    needed = {
        "Submit": table.has("Submit"),
        "Elapsed (or Start and End)": table.has("Elapsed", "ElapsedRaw")
        or (table.has("Start") and table.has("End")),
        "AllocTRES (or NNodes)": table.has(*_TRES, *_NODES, *_CPUS),
    }
    if missing := [column for column, present in needed.items() if not present]:
        raise ValueError(f"line {table.header}: there is no column {' or '.join(missing)}; run `{COMMAND}`")
    for row in table.rows(_COLUMNS, free_text="JobName", whole=True):
        if not _is_step(row):
            yield _why_left_out(row) or _job(row, processors_per_node)


def _is_step(row: Row) -> bool:
    """A step's id is JOB.STEP. Where that does not show, a step is known by its name, or by having no user."""
    job_id = row.text(row.first_known(*_IDS) or "")
    if "." in job_id or (job_id and not job_id.endswith("+")):
        return "." in job_id
    return row.cells.get("User") == "" or row.text("JobName") in ("batch", "extern")


def _why_left_out(row: Row) -> LeftOut | None:
    state = row.text("State")
    if state.startswith("PENDING") or ("Start" in row.cells and not row.knows("Start")):
        return LeftOut.NEVER_RAN
    if state.startswith(_UNFINISHED) or ("End" in row.cells and not row.knows("End")):
        return LeftOut.UNFINISHED
    # In older releases, a job that was cancelled while it waited starts and ends at that moment.
    got_nothing = state.startswith("CANCELLED") or row.cells.get("AllocTRES") == ""
    return LeftOut.NEVER_RAN if got_nothing and not _elapsed(row)[1] else None


def _job(row: Row, processors_per_node: int) -> Job:
    return Job(
        # A job that waits for another, or for its turn in an array, is not yet the scheduler's to start.
        max(_moment(row, "Submit"), _moment(row, "Eligible") if row.knows("Eligible") else 0),
        row.lasting(*_elapsed(row)),
        *_size(row, processors_per_node),
        row.text("User"),
        row.text("Account"),
        row.text("JobName"),
        _time_limit(row),
        row.text(row.first_known(*_IDS) or ""),
        row.line,
    )


def _elapsed(row: Row) -> tuple[str, float]:
    """The column, and seconds. Start and End come last: they are local times, and include suspensions."""
    if row.knows("ElapsedRaw"):
        return "ElapsedRaw", row.number("ElapsedRaw")
    if row.knows("Elapsed") or "End" not in row.cells:
        return "Elapsed", _span(row, "Elapsed")
    return "End", _moment(row, "End") - _moment(row, "Start")


def _time_limit(row: Row) -> float | None:
    column = row.first_known("Timelimit", "TimelimitRaw")
    if column is None or row.text(column).lower() in _NO_LIMIT:
        return None
    return row.limit(column, _span(row, column) if column == "Timelimit" else 60 * row.number(column))


def _size(row: Row, processors_per_node: int) -> tuple[int, int | None]:
    column = row.first_known(*_TRES)
    tres = _tres(row, column) if column else {}
    counted = row.first_known(*_NODES)
    nodes = tres.get("node") or (counted and row.count(counted, least=1))
    by_type = sum(count for name, count in tres.items() if name.startswith("gres/gpu:"))
    gpus = tres.get("gres/gpu", by_type)
    if nodes:
        return nodes, math.ceil(gpus / nodes) if tres else None
    if tres:
        return 1, gpus
    if cpus := row.first_known(*_CPUS):
        return pods_of(row.count(cpus, least=1), processors_per_node)
    raise row.wrong(next(each for each in (*_TRES, *_NODES, *_CPUS) if each in row.cells), "the job's size")


def _tres(row: Row, column: str) -> dict[str, int]:
    """The counts of nodes and GPUs, and a zero for each other resource."""
    if row.text(column).endswith("+"):
        raise row.wrong(column, "all of it, but sacct cut it short; run it with --parsable2")
    counts = {}
    for item in row.text(column).split(","):
        name, equals, count = item.strip().partition("=")
        matters = name in ("node", "gres/gpu") or name.startswith("gres/gpu:")
        if not equals or (matters and not re.fullmatch("[0-9]{1,9}", count)):
            raise row.wrong(column, "counts such as cpu=8,gres/gpu=4,node=1")
        counts[name] = int(count) if matters else 0
    return counts


def _moment(row: Row, column: str) -> float:
    text = row.text(column)
    if re.fullmatch("[0-9]{9,10}", text):  # SLURM_TIME_FORMAT=%s
        return float(text)
    try:
        return parse_time(text)
    except ValueError:
        raise row.wrong(
            column, "a time such as 2027-01-05T08:00:00; set SLURM_TIME_FORMAT=standard"
        ) from None


def _span(row: Row, column: str) -> float:
    if not (found := _SPAN.fullmatch(row.text(column))):
        raise row.wrong(column, "a duration such as 1-02:30:00, 02:30:00 or 30:00")
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
