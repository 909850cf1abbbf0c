"""Fluxion's recorded answers, and its sample files."""

import gzip
import json
from functools import cache

import pytest

from kubeflux import Matcher, NoFit, Reservation, load_graph, load_jobspec


@pytest.fixture
def corpus(shared):
    return shared / "fluxion-corpus"


def disagreement(case, corpus, graphs):
    matcher, jobids = Matcher(graphs(corpus / case["graph"]), case["policy"]), {}
    for number, step in enumerate(case["steps"]):
        if step["op"] == "cancel":
            matcher.cancel(jobids.get(step["jobid"], -1))
        elif step["op"].startswith("allocate") and "resources" in step["expect"]:
            job = matcher.match_allocate(load_jobspec(corpus / step["jobspec"]), step["op"] != "allocate")
            if isinstance(job, NoFit):
                return number
            jobids[step["expect"]["jobid"]] = job.jobid
            held = {path: [each.amount, each.exclusive] for path, each in job.resources.items()}
            if (held, job.at, isinstance(job, Reservation)) != (
                step["expect"]["resources"],
                step["expect"]["at"],
                job.at > 0,
            ):
                return number
        elif step["op"] == "set_status":
            matcher.set_status(step["path"], step["status"] == "up")
        elif step["op"] == "set_property":
            matcher.set_property(step["path"], step["key"], step["value"])
    return None


def test_every_recorded_placement_is_ours_too(corpus):
    cases = {
        path.name: json.loads(
            gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        )
        for path in (corpus / "cases").iterdir()
    }
    graphs = cache(load_graph)
    assert len(cases) == 372
    assert {
        name: step for name, case in cases.items() if (step := disagreement(case, corpus, graphs)) is not None
    } == {}


def test_valid_jobspecs_load_and_invalid_ones_are_refused_by_name(corpus):
    assert all(load_jobspec(path).resources for path in (corpus / "jobspecs/valid").glob("*.yaml"))
    for path in (corpus / "jobspecs/invalid").glob("*.yaml"):
        with pytest.raises(ValueError, match=path.name):
            load_jobspec(path)
