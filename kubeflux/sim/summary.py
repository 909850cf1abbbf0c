"""What a replay came to. docs/simulate.md defines each figure."""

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
    )


def _waits(started: Sequence[Outcome]) -> Waits | None:
    if not (waits := sorted(each.wait for each in started)):
        return None
    figures = mean(waits), median(waits), waits[int(0.95 * len(waits))], waits[-1]
    return Waits(len(waits), *(round(each, 1) for each in figures))


def _utilisation(started: Sequence[Outcome], cluster: Cluster) -> float:
    """While jobs arrive, or the last long job would decide it. If all came at once, until the last ends."""
    runs = [(each.job, each.start, each.end) for each in started if each.start is not None and each.end]
    if not runs:
        return 0.0
    until = max(job.submit for job, _, _ in runs) or max(end for _, _, end in runs)
    return sum(cluster.share(job) * max(min(end, until) - start, 0) for job, start, end in runs) / until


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
