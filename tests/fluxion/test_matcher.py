"""The jobspec matcher, against a plain count of what is free."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fluxion.policy import POLICIES
from graphs import parse_graph
from graphs.generate import generate
from graphs.writer import to_jgf
from jobspec import parse_jobspec
from kubeflux import Allocation, Matcher, NoFit, Reservation

NODES, CORES = 4, 4
GRAPH = generate(racks=2, nodes=NODES // 2, sockets=0, cores=CORES, gpus=0, memory=0)


def of(kind, count, *inside):
    label = {"label": "task"} if kind == "slot" else {}
    return {"type": kind, "count": count, **label, **({"with": list(inside)} if inside else {})}


def asking(request, duration=100, **system):
    return parse_jobspec(
        {
            "version": 1,
            "resources": [request],
            "tasks": [{"command": ["true"], "slot": "task", "count": {"per_slot": 1}}],
            "attributes": {"system": {"duration": duration, **system}},
        }
    )


def jobspec(nodes=1, cores=1, **options):
    return asking(of("node", nodes, of("slot", 1, of("core", cores))), **options)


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


def with_a_twin(graph):
    """A vertex with two parents turns off every short cut, so the walk visits the whole tree."""
    document = to_jgf(graph)
    vertices, edges = document["graph"].values()
    racks = [each["id"] for each in vertices if each["metadata"]["type"] == "rack"]
    metadata = {"type": "fan", "name": "fan", "paths": {"containment": "/cluster0/rack0/fan"}}
    vertices.append({"id": "9999", "metadata": metadata})
    edges += [{"source": rack, "target": "9999"} for rack in racks]
    return parse_graph(document)


POOLED = generate(racks=2, nodes=3, sockets=2, cores=6, gpus=2, memory=100, memory_pool=20)
TWINNED = with_a_twin(POOLED)
COUNTS = st.sampled_from([1, 1, 2, 3, 7, "1-3", "2+"])
MEMBERS = st.one_of(
    st.tuples(COUNTS.map(lambda count: of("core", count))),
    st.tuples(st.just(of("core", 1)), st.sampled_from([5, 21, "10-45"]).map(lambda gb: of("memory", gb))),
    st.tuples(st.just(of("node", 1, of("socket", 1, of("gpu", 1))))),
    st.tuples(st.just(of("socket", "1-2", of("core", 2)))),
)
SLOTS_FIRST = st.builds(
    lambda count, members, duration: asking(of("slot", count, *members), duration),
    *(COUNTS, MEMBERS, st.sampled_from([10, 100])),
)


@pytest.mark.parametrize("policy", [name for name, each in POLICIES.items() if not each.stops_early])
@given(st.lists(SLOTS_FIRST, min_size=1, max_size=3), st.lists(st.integers(-4, 5), min_size=10, max_size=40))
def test_the_scan_for_top_level_slots_chooses_as_the_whole_walk_does(policy, specs, steps):
    def play(graph):
        matcher, answers = Matcher(graph, policy), []
        for now, step in enumerate(steps):
            if step < 0:
                matcher.cancel(len(answers) + step + 1)
            else:
                job = matcher.match_allocate(specs[step % len(specs)], or_reserve=step > 2, now=now)
                answers.append(job.satisfiable if isinstance(job, NoFit) else (job.at, job.resources))
        return answers

    assert play(POOLED) == play(TWINNED)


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
    assert "no vertex of the type 'Core'" in matcher.match_allocate(asking(of("Core", 1))).reason


def test_constraints_choose_nodes():
    matcher = Matcher(GRAPH)
    matcher.set_property("/cluster0/rack1/node3", "fast", "")
    for constraints, node in [({"properties": ["fast"]}, "node3"), ({"hostlist": ["node[2,9]"]}, "node2")]:
        assert f"/cluster0/rack1/{node}" in matcher.match_allocate(jobspec(constraints=constraints)).resources
