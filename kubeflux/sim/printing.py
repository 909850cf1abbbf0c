"""A replay's results, as text and as CSV."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence

from kubeflux.answers.printing import span
from kubeflux.sim.jobs import Outcome
from kubeflux.sim.summary import Forecasts, Summary, TeamSummary
from kubeflux.text import inert, printable
from sidecar.api.phrases import counted

_FIGURES: dict[str, Callable[[Summary], str | None]] = {
    "Mean wait": lambda run: span(run.waits.mean_s) if run.waits else None,
    "Median wait": lambda run: span(run.waits.median_s) if run.waits else None,
    "95th percentile": lambda run: span(run.waits.p95_s) if run.waits else None,
    "Worst wait": lambda run: span(run.waits.worst_s) if run.waits else None,
    "Large jobs' mean wait": lambda run: span(run.large_waits.mean_s) if run.large_waits else None,
    "Large jobs' worst wait": lambda run: span(run.large_waits.worst_s) if run.large_waits else None,
    "Mean slowdown": lambda run: f"{run.slowdown:,.1f}" if run.slowdown else None,
    "Utilisation": lambda run: f"{run.utilisation:.1%}",
    "Never started": lambda run: str(run.never_started) if run.never_started else None,
    "Reclaimed": lambda run: str(run.reclaimed) if run.reclaimed else None,
}
_COLUMNS = (
    *("id", "name", "user", "team", "pods", "gpus_per_pod", "submit_s", "duration_s", "requested_s"),
    *("start_s", "end_s", "estimate_s", "latest_s"),
)


def summary_lines(runs: Sequence[Summary]) -> Iterator[str]:
    """The first of `runs` is ours."""
    rows = {"": [run.policy for run in runs]} | {name: list(map(of, runs)) for name, of in _FIGURES.items()}
    for name, cells in rows.items():
        if any(cells):
            yield f"{name:<24}" + "".join(f"{cell or '-':>12}" for cell in cells)
    yield ""
    yield from _forecast_lines(runs[0].forecasts)
    if runs[0].teams:
        yield ""
        yield from _team_lines(runs[0].teams)


def _team_lines(teams: Sequence[TeamSummary]) -> Iterator[str]:
    rows = [("Team", "Jobs", "GPU-hours", "Share", "Mean wait", "Worst wait")]
    for each in teams:
        waits = (span(each.waits.mean_s), span(each.waits.worst_s)) if each.waits else ("-", "-")
        name = printable(each.team) or "(none)"
        rows.append((name, f"{each.jobs:,}", f"{each.gpu_hours:,.0f}", f"{each.share:.1%}", *waits))
    for name, *cells in rows:
        yield f"{name:<24}" + "".join(f"{cell:>12}" for cell in cells)


def _forecast_lines(forecasts: Forecasts | None) -> Iterator[str]:
    if forecasts is None:
        yield "No job waited for over a minute."
        return
    waited = counted(forecasts.waited, "job")
    yield f"{waited} waited for over a minute, and {forecasts.told:.0%} were told a start on submission."
    if forecasts.median_error_s is not None:
        error = span(forecasts.median_error_s)
        yield f"{forecasts.within_factor_2:.0%} of those were within a factor of 2; the median error was {error}."
    if forecasts.by_latest is not None:
        times = f"{forecasts.latest_over_wait:.1f} times the wait"
        yield f"{forecasts.by_latest:.0%} started by their latest start, whose median was {times}."


def jobs_csv(outcomes: Sequence[Outcome]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(_COLUMNS)
    for each in outcomes:
        job = each.job
        times = (job.submit, job.duration, job.requested, each.start, each.end, each.estimate, each.latest)
        words = map(inert, (job.id, job.name, job.user, job.team))
        writer.writerow((*words, job.pods, job.gpus_per_pod, *map(_seconds, times)))
    return text.getvalue()


def _seconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.3f}".rstrip("0").rstrip(".")
