import csv
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from kubeflux.config import parse_config
from kubeflux.sim import manifests
from kubeflux.sim.jobs import Cluster, Job, Outcome
from kubeflux.sim.replay import replay
from kubeflux.sim.summary import Forecasts, summarise
from tests.support.commands import kubeflux

ROOT = Path(__file__).parents[3]
TWO_NODES = Cluster(2, 8)
# One runs, a large one waits, a long one would delay that, and a short one would not.
JOBS = [Job(0, 1000), Job(10, 100, pods=2), Job(20, 5000), Job(30, 100)]


def starts(outcomes):
    return [None if each.start is None else round(each.start) for each in outcomes]


@pytest.mark.parametrize(
    ("policy", "expected"),
    [("kubeflux", [0, 1000, 1100, 30]), ("fifo", [0, 1000, 1100, 1100]), ("first-fit", [0, 5020, 20, 1000])],
)
def test_each_policy_makes_its_schedule(policy, expected):
    assert starts(replay(JOBS, TWO_NODES, "exact", policy=policy)) == expected


def test_outcomes_keep_the_order_of_an_unsorted_log_and_skip_what_is_too_large():
    jobs = [Job(5, 10, pods=3), *reversed(JOBS), Job(5, 10, gpus_per_pod=9)]
    outcomes = replay(jobs, TWO_NODES, "exact")
    assert starts(outcomes) == [None, 30, 1100, 1000, 0, None]
    assert outcomes[3].estimate == pytest.approx(1000, abs=2)


def test_unstated_run_times_do_not_reach_the_scheduler():
    def told(duration):
        jobs = [Job(0, duration, pods=2, requested=duration), Job(10, 10)]
        return replay(jobs, TWO_NODES, "none")[1].estimate

    assert told(500) == told(9000)


def test_the_clock_still_moves_after_years():
    jobs = [Job(day * 86400, 100, pods=2) for day in (0, 300, 300, 3000)]
    assert [round(each.wait) for each in replay(jobs, TWO_NODES)] == [0, 0, 100, 0]


def test_users_who_differ_get_namespaces_that_differ():
    users = ["a-b", "a_b", "A-b", "é", "ü", "x" * 99, "x" * 100]
    names = set(map(manifests.as_name, users))
    assert len(names) == len(users)
    assert all(name.isascii() and name[0].isalnum() and len(name) <= 63 for name in names)


def test_the_figures():
    outcomes = [
        Outcome(Job(0, 1000, pods=2), 0, 1000),
        Outcome(Job(60, 100, gpus_per_pod=1), 1000, 1100, estimate=1100, latest=2000),
        Outcome(Job(100, 5, gpus_per_pod=1), 1000, 1005),
        Outcome(Job(2000, 10, gpus_per_pod=1), 2000, 2010),
    ]
    summary = summarise("kubeflux", outcomes, TWO_NODES)
    assert (summary.waits.mean_s, summary.waits.worst_s, summary.large_waits.jobs) == (460, 940, 1)
    assert summary.slowdown == pytest.approx((1 + 10.4 + 90.5 + 1) / 4)
    assert summary.utilisation == pytest.approx((1000 + 105 / 16) / 2000)
    assert summary.forecasts == Forecasts(2, 0.5, 100, 1, 1, 2)


async def test_the_command_keeps_users_text_as_text(tmp_path):
    trace, rows, chart = tmp_path / "<b>&.csv", tmp_path / "jobs.csv", tmp_path / "chart.svg"
    trace.write_text("submit_s,duration_s,pods,name\n50,600,2,=1+1\n60,10,9,big\n70,10,1,\x1b[2J\n")
    options = (
        "--nodes",
        2,
        "--runtimes",
        "exact",
        "--compare",
        "--jobs-out",
        rows,
        "--svg",
        chart,
        "-o",
        "json",
    )
    done = await kubeflux("simulate", trace, *options)
    assert "line 3 asks for 9 pods" in done.err
    report = json.loads(done.out)
    assert report["left_out"] == {"too_large": 1}
    assert [each["waits"]["worst_s"] for each in report["policies"]] == [580] * 3
    written = csv.DictReader(rows.read_text().splitlines())
    assert [(row["name"], row["start_s"].partition(".")[0]) for row in written] == [
        ("'=1+1", "0"),
        ("big", ""),
        ("\\x1b[2J", "600"),
    ]
    assert "<b>&.csv: 2 jobs" in "".join(ElementTree.parse(chart).getroot().itertext())


async def test_the_trace_is_not_overwritten(tmp_path):
    (trace := tmp_path / "log.csv").write_text("submit_s,duration_s\n0,1\n")
    done = await kubeflux("simulate", trace, "--nodes", 1, "--jobs-out", trace, status=2)
    assert "it is also the trace" in done.err


def test_the_example_is_what_its_script_makes():
    made = subprocess.run([sys.executable, ROOT / "hack/make_trace.py"], capture_output=True, check=True)
    assert made.stdout == (ROOT / "examples/trace.csv").read_bytes()


def test_a_borrower_that_is_reclaimed_ends_there():
    jobs = [Job(0, 1000, requested=1000), Job(10, 100, pods=2, requested=100), Job(20, 9000, requested=500)]
    config = parse_config({"backfill": {"reclaimAfter": "1m"}}, "config")
    _, large, borrower = replay(jobs, TWO_NODES, config=config)
    assert borrower.reclaimed
    assert 1000 <= borrower.end <= large.start < 1100


def test_gangs_beyond_the_few_searches_on_guesses_are_told_too():
    history = [Job(1000 * number, 600, pods=2) for number in range(12)]
    queue = [Job(20_000 + 100 * number, 600, pods=2) for number in range(14)]
    in_order = parse_config({"backfill": {"deferUpTo": "0s"}}, "config")
    _, *waiting = replay(history + queue, TWO_NODES, "none", in_order)[12:]
    assert [each.estimate - each.job.submit for each in waiting] == pytest.approx(
        [each.wait for each in waiting], rel=0.05
    )
