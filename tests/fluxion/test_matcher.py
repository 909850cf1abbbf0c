"""The jobspec matcher, against a plain count of what is free."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fluxion.policy import POLICIES
from graphs.generate import generate
from jobspec import parse_jobspec
from kubeflux import Allocation, Matcher, NoFit, Reservation

NODES, CORES = 4, 4
GRAPH = generate(racks=2, nodes=NODES // 2, sockets=0, cores=CORES, gpus=0, memory=0)


def jobspec(nodes=1, cores=1, duration=100, **system):
    slot = {"type": "slot", "count": 1, "label": "task", "with": [{"type": "core", "count": cores}]}
    return parse_jobspec(
        {
            "version": 1,
            "resources": [{"type": "node", "count": nodes, "with": [slot]}],
            "tasks": [{"command": ["true"], "slot": "task", "count": {"per_slot": 1}}],
            "attributes": {"system": {"duration": duration, **system}},
        }
    )


def cores_of(job):
    return {path for path, each in job.resources.items() if each.exclusive and "/core" in path}


@pytest.mark.parametrize("policy", [name for name, each in POLICIES.items() if not each.whole_nodes])
@given(st.lists(st.tuples(st.integers(1, NODES), st.integers(1, CORES)) | st.integers(0, 9), max_size=25))
def test_it_fits_exactly_when_a_count_says_so_and_cancel_restores_the_books(policy, steps):
    matcher, jobs = Matcher(GRAPH, policy), []
    for step in steps:
        if isinstance(step, int):
            assert not jobs or matcher.cancel(jobs.pop(step % len(jobs)).jobid)
            continue
        taken = {core for job in jobs for core in cores_of(job)}
        used = [sum(f"/node{node}/" in core for core in taken) for node in range(NODES)]
        job = matcher.match_allocate(jobspec(*step))
        assert isinstance(job, Allocation) == (sum(CORES - each >= step[1] for each in used) >= step[0])
        if isinstance(job, Allocation):
            assert len(cores_of(job) - taken) == step[0] * step[1]
            jobs.append(job)
    for job in jobs:
        matcher.cancel(job.jobid)
    assert len(cores_of(matcher.match_allocate(jobspec(NODES, CORES)))) == NODES * CORES


def test_a_reservation_starts_when_room_comes_and_a_short_job_gets_in_before_it():
    matcher = Matcher(GRAPH)
    matcher.match_allocate(jobspec(3, CORES, duration=100))
    large = matcher.match_allocate(jobspec(NODES, CORES), or_reserve=True)
    assert (type(large), large.at) == (Reservation, 100)
    assert isinstance(matcher.match_allocate(jobspec(duration=101)), NoFit)
    assert isinstance(matcher.match_allocate(jobspec(duration=100)), Allocation)


def test_a_down_vertex_is_never_handed_out_and_a_refusal_says_what_ran_out():
    matcher = Matcher(GRAPH)
    matcher.set_status("/cluster0/rack0/node0/core0", up=False)
    refusal = matcher.match_allocate(jobspec(NODES, CORES))
    assert refusal.satisfiable and "/cluster0/rack0/node0 has 3 core" in refusal.reason
    assert not matcher.match_allocate(jobspec(1, CORES + 1)).satisfiable


def test_constraints_choose_nodes():
    matcher = Matcher(GRAPH)
    matcher.set_property("/cluster0/rack1/node3", "fast", "")
    for constraints, node in [({"properties": ["fast"]}, "node3"), ({"hostlist": ["node[2,9]"]}, "node2")]:
        assert f"/cluster0/rack1/{node}" in matcher.match_allocate(jobspec(constraints=constraints)).resources
