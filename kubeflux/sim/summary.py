"""What a replay came to. docs/simulate.md defines each figure."""

import math
from collections.abc import Sequence
from statistics import mean, median

from msgspec import Struct

from kubeflux.sim.jobs import Cluster, Outcome

SLACK = 60.0
"""A shorter wait is none, and a forecast that is off by less is right."""
_LARGE = 0.25  # of the cluster
_BRIEF = 10.0  # a shorter run counts as this long in a slowdown


class Waits(Struct):
    jobs: int
    mean_s: float
    median_s: float
    p95_s: float
    worst_s: float


class Forecasts(Struct):
    """Of the jobs that waited. Shares are from 0 to 1; None where no job was told."""

    waited: int
    told: float
    median_error_s: float | None
    within_factor_2: float | None
    by_latest: float | None
    latest_over_wait: float | None


class TeamSummary(Struct):
    team: str
    """Empty for work with no team."""
    jobs: int
    gpu_hours: float
    share: float
    """Of all that was used while jobs arrived."""
    waits: Waits | None


class Summary(Struct):
    policy: str
    waits: Waits | None
    large_waits: Waits | None
    slowdown: float | None
    utilisation: float
    never_started: int
    """Jobs that fit the cluster, yet were not started."""
    reclaimed: int
    forecasts: Forecasts | None
    teams: list[TeamSummary] = []


def summarise(policy: str, outcomes: Sequence[Outcome], cluster: Cluster) -> Summary:
    started = [each for each in outcomes if each.start is not None]
    slowdowns = [max((each.wait + each.job.duration) / max(each.job.duration, _BRIEF), 1) for each in started]
    return Summary(
        policy,
        _waits(started),
        _waits([each for each in started if cluster.share(each.job) >= _LARGE]),
        mean(slowdowns) if started else None,
        _utilisation(started, cluster),
        sum(cluster.fits(each.job) for each in outcomes) - len(started),
        sum(each.reclaimed for each in started),
        _forecasts([each for each in started if each.wait > SLACK]) if policy == "kubeflux" else None,
        _teams(outcomes, cluster) if any(each.team for each in outcomes) else [],
    )


def _waits(started: Sequence[Outcome]) -> Waits | None:
    if not (waits := sorted(each.wait for each in started)):
        return None
    figures = mean(waits), median(waits), waits[int(0.95 * len(waits))], waits[-1]
    return Waits(len(waits), *(round(each, 1) for each in figures))


def _utilisation(started: Sequence[Outcome], cluster: Cluster) -> float:
    return _busy(started, cluster, until) / until if (until := _arrivals_end(started)) else 0.0


def _arrivals_end(outcomes: Sequence[Outcome]) -> float:
    """Measuring stops there, or the last long job would decide. If all came at once, when the last ends."""
    runs = [(each.job.submit, each.end) for each in outcomes if each.end]
    return (max(submit for submit, _ in runs) or max(end for _, end in runs)) if runs else 0.0


def _busy(outcomes: Sequence[Outcome], cluster: Cluster, until: float) -> float:
    """In seconds of the whole cluster."""
    runs = ((each.job, each.start, each.end) for each in outcomes if each.start is not None and each.end)
    return sum(cluster.share(job) * max(min(end, until) - start, 0) for job, start, end in runs)


def _teams(outcomes: Sequence[Outcome], cluster: Cluster) -> list[TeamSummary]:
    by_team: dict[str, list[Outcome]] = {}
    for each in outcomes:
        if cluster.fits(each.job):
            by_team.setdefault(each.team, []).append(each)
    until = _arrivals_end(outcomes)
    total = _busy(outcomes, cluster, until) or 1
    return [
        TeamSummary(
            team,
            len(its),
            round(_busy(its, cluster, math.inf) * cluster.nodes * cluster.gpus / 3600, 2),
            _busy(its, cluster, until) / total,
            _waits([each for each in its if each.start is not None]),
        )
        for team, its in sorted(by_team.items())
    ]


def _forecasts(waited: Sequence[Outcome]) -> Forecasts | None:
    if not waited:
        return None
    told = [(each.wait, each.estimate - each.job.submit) for each in waited if each.estimate is not None]
    bounded = [(each.wait, each.latest - each.job.submit) for each in waited if each.latest is not None]
    return Forecasts(
        len(waited),
        len(told) / len(waited),
        round(median(abs(said - wait) for wait, said in told), 1) if told else None,
        mean(0.5 <= _ratio(said, wait) <= 2 for wait, said in told) if told else None,
        mean(wait <= said + SLACK for wait, said in bounded) if bounded else None,
        median(_ratio(said, wait) for wait, said in bounded) if bounded else None,
    )


def _ratio(said: float, wait: float) -> float:
    return (max(said, 0) + SLACK) / (wait + SLACK)
