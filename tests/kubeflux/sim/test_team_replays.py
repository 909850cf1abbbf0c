"""Replays with Teams. In the long one, three teams each want more than they can get for a week."""

import asyncio
import random
from contextlib import suppress

import pytest

from kubeflux.config import parse_config
from kubeflux.lab import builders as b
from kubeflux.shim.forecaster import Forecaster
from kubeflux.sim.clock import EPOCH, now, simulate
from kubeflux.sim.jobs import Cluster, Job, Outcome
from kubeflux.sim.replay import _ORIGIN, _Replay, replay
from kubeflux.sim.summary import summarise
from kubeflux.sim.teams import doubts, load_teams
from sidecar.api.usage import used_between

WEEK, CLUSTER, WEIGHTS = 7 * 86400, Cluster(8, 8), {"a": 1, "b": 2, "c": 4}
SIZES, STATED = [(1, 4), (1, 8), (1, 8), (2, 8)], 12 * 3600


def saturating(seed):
    chance = random.Random(seed)
    for team, weight in WEIGHTS.items():
        for _ in range(20 + 25 * weight):
            seconds = STATED * chance.uniform(0.6, 1)
            yield Job(0, seconds, *chance.choice(SIZES), team=team, requested=STATED)


def week_of(jobs, with_teams):
    """Each team's GPU-hours as the jobs had them, and as the ledger has them."""
    outcomes = [Outcome(job, team=job.team * with_teams) for job in jobs]
    teams = [b.typed(b.team(name, weight=weight)) for name, weight in WEIGHTS.items() if with_teams]

    async def main():
        config = parse_config({"backfill": {"estimates": 0}}, "config")
        played = _Replay(CLUSTER, "requested", config, lambda: None, teams)
        with suppress(TimeoutError):
            await asyncio.wait_for(played.play(outcomes, in_turn=False), _ORIGIN + WEEK - now())
        ledger = played._sim.allocator.engine.meter.ledger
        ledger.advance(now())
        return {row.team: row.gpu_hours for row in used_between(ledger.stored(), EPOCH, now())}

    metered, hours = simulate(main()), dict.fromkeys(WEIGHTS, 0.0)
    for each in outcomes:
        if each.start is not None:
            hours[each.job.team] += (
                each.job.pods * each.job.gpus_per_pod * (min(each.end, WEEK) - each.start) / 3600
            )
    return hours, metered


def test_teams_get_their_weights_shares_at_little_cost_and_usage_agrees(monkeypatch):
    monkeypatch.setattr(Forecaster, "hear", lambda *_: False)  # far estimates decide nothing, and take long
    jobs = list(saturating(6))
    random.Random(6).shuffle(jobs)
    (hours, metered), (alone, unmetered) = week_of(jobs, True), week_of(jobs, False)
    total = sum(hours.values())
    assert hours == pytest.approx({team: total * weight / 7 for team, weight in WEIGHTS.items()}, rel=0.05)
    assert sum(alone.values()) - total < 0.03 * 64 * 168
    assert metered == pytest.approx(hours, rel=0.01)
    assert not unmetered


def teams_file(tmp_path, text):
    (path := tmp_path / "teams.yaml").write_text(text)
    return str(path)


def test_the_team_column_chooses_and_the_report_is_by_team(tmp_path):
    text = "kind: Team\nmetadata: {name: deep-vision}\nspec: {namespaces: [x], limit: {nvidia.com/gpu: 8}}"
    teams, cluster = load_teams(teams_file(tmp_path, text)), Cluster(3, 8)
    jobs = [Job(0, 3600, user="ann", team=team) for team in ("Deep_Vision", "Deep_Vision", "other")]
    outcomes = replay(jobs, cluster, teams=teams)
    assert [round(each.start / 3600) for each in outcomes] == [0, 1, 0]
    summary = summarise("kubeflux", outcomes, cluster)
    assert [(each.team, each.gpu_hours) for each in summary.teams] == [("", 8), ("deep-vision", 16)]
    assert "there is no Team for other" in next(doubts(teams, jobs))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "it has no Team"),
        ("just words", "is not a manifest"),
        ("kind: Team", "metadata.name"),
        ("kind: Team\nmetadata: {name: a}\nspec: {wieght: 2}", "did you mean weight"),
        ("kind: Team\nmetadata: {name: a}\nspec: {weight: much}", "weight"),
        ("kind: Team\nmetadata: {name: a}\n---\nkind: Team\nmetadata: {name: a}", "already a Team a"),
    ],
)
def test_a_bad_file_of_teams_is_named(tmp_path, text, said):
    with pytest.raises(ValueError, match=f"teams.yaml.*{said}"):
        load_teams(teams_file(tmp_path, text))
