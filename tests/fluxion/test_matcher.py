"""The jobspec matcher, against a plain count of what is free."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fluxion.policy import POLICIES
from graphs import GraphBuilder, parse_graph
from graphs.generate import generate
from graphs.writer import to_jgf
from jobspec import parse_jobspec
from kubeflux import Allocation, Matcher, NoFit, Reservation

NODES, CORES = 4, 4
GRAPH = generate(racks=2, nodes=NODES // 2, sockets=0, cores=CORES, gpus=0, memory=0)


def of(kind, count, *inside, **fields):
    label = {"label": "task"} if kind == "slot" else {}
    return {"type": kind, "count": count, **label, **fields, **({"with": list(inside)} if inside else {})}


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


def nodes_of(job):
    return sorted(name for path in job.resources if (name := path.rpartition("/")[2]).startswith("node"))


@pytest.mark.parametrize(
    ("constraints", "expected"),
    [
        ({"properties": ["^fast"]}, [0, 1, 2]),
        ({"ranks": ["0,2-3"]}, [0, 2, 3]),
        ({"or": [{"ranks": ["0"]}, {"properties": ["fast"]}]}, [0, 3]),
        ({"and": [{"ranks": ["1-3"]}, {"hostlist": ["node[0-2]"]}]}, [1, 2]),
        ({"not": [{"ranks": ["1-3"]}, {"hostlist": ["node[0-2]"]}]}, [0, 3]),
        ({"and": []}, [0, 1, 2, 3]),
    ],
)
def test_constraints_combine(constraints, expected):
    matcher = Matcher(GRAPH)
    matcher.set_property("/cluster0/rack1/node3", "fast", "")
    job = matcher.match_allocate(jobspec("1+", constraints=constraints))
    assert nodes_of(job) == [f"node{number}" for number in expected]


@pytest.mark.parametrize(
    ("policy", "node", "cores"),
    [
        ("first", 3, [3]),
        ("firstnodex", 3, [0, 1, 2, 3]),
        ("low", 0, [0]),
        ("high", 3, [3]),
        ("lonodex", 0, [0, 1, 2, 3]),
        ("hinodex", 3, [0, 1, 2, 3]),
        ("variation", 2, [0]),
        ("policy=high node_centric=true node_exclusive=true", 3, [0, 1, 2, 3]),
    ],
)
def test_a_policy_chooses(policy, node, cores):
    matcher, path = Matcher(GRAPH, policy), f"/cluster0/rack{node // 2}/node{node}"
    matcher.set_property("/cluster0/rack1/node2", "perf_class", "1")
    assert cores_of(matcher.match_allocate(jobspec())) == {f"{path}/core{core}" for core in cores}


@pytest.mark.parametrize(
    ("count", "got"), [("2+", 16), ("1-15:2:*", 8), ("3-99:2:^", 9), ("2-99:5", 12), ("1,6,17", 6)]
)
def test_a_range_takes_the_most_that_fits(count, got):
    assert len(cores_of(Matcher(GRAPH).match_allocate(asking(of("core", count, exclusive=True))))) == got


def test_a_whole_rack_leaves_out_what_is_down_or_breaks_the_constraint():
    matcher = Matcher(GRAPH)
    matcher.set_status("/cluster0/rack0/node1/core0", up=False)
    job = matcher.match_allocate(asking(of("rack", 1, exclusive=True), constraints={"hostlist": ["node1"]}))
    assert cores_of(job) == {f"/cluster0/rack0/node1/core{core}" for core in (1, 2, 3)}


def test_a_down_vertex_is_not_handed_out_through_its_second_parent():
    matcher = Matcher(TWINNED, "high")
    matcher.set_status("/cluster0/rack0/fan", up=False)
    assert (
        "/cluster0/rack0/fan" not in matcher.match_allocate(asking(of("rack", 1, exclusive=True))).resources
    )


def test_a_vertex_with_two_parents_counts_once_in_every_search():
    matcher, fans = Matcher(TWINNED), asking(of("fan", "1+", exclusive=True))
    assert not matcher.satisfiable(asking(of("fan", 2, exclusive=True)))
    assert list(matcher.match_allocate(fans).resources) == [
        "/cluster0",
        "/cluster0/rack0",
        "/cluster0/rack0/fan",
    ]
    assert matcher.match_allocate(fans, or_reserve=True).at == 100


def test_huge_ids_keep_their_order():
    builder, ids = GraphBuilder(), [5, 10**15, 2 * 10**15, 2**62]
    root = builder.add(None, "cluster")
    for number in ids:
        builder.add(builder.add(root, "node", number), "core")
    matcher, spec = Matcher(builder.build()), asking(of("slot", 1, of("core", 1)))
    assert [nodes_of(matcher.match_allocate(spec)) for _ in ids] == [[f"node{number}"] for number in ids]


SLOT = of("slot", 1, of("core", 1))


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (asking(of("node", 7, SLOT)), "/cluster0 has 6 node in all that would do, of 7 wanted"),
        (asking(of("node", 1, of("slot", 1, of("fpga", 1)))), "the graph has no vertex of the type 'fpga'"),
        (asking(of("socket", 1, SLOT, of("gpu", 1))), "a slot cannot have another request beside it"),
        (asking(of("slot", 1, SLOT)), "a slot cannot lie directly in a slot"),
        (asking(of("slot", 1, of("core", 1), of("core", 2))), "'core' is asked for twice in one list"),
        (asking(of("slot", 1, of("node", 1, of("core", 1)))), "core lies directly under socket, not node"),
        (asking(of("slot", 1, of("node", 1, exclusive=False))), "'node' says `exclusive: false`"),
        (jobspec(2, constraints={"ranks": ["0"]}), "of 2 wanted; the constraints rule out 5 nodes"),
        (asking(of("node", 1)), "would hold nothing"),
    ],
)
def test_what_can_never_fit_is_told_why(spec, reason):
    matcher = Matcher(POOLED)
    assert matcher.match_allocate(spec, or_reserve=True) == NoFit(matcher.why_unsatisfiable(spec), False)
    assert reason in matcher.why_unsatisfiable(spec)


@pytest.mark.parametrize(
    ("call", "error", "naming"),
    [
        (lambda matcher: Matcher("cluster.json"), TypeError, "load_graph"),
        (lambda matcher: Matcher(GRAPH, None), TypeError, "policy"),
        (lambda matcher: Matcher(GRAPH, "lownode"), ValueError, "Did you mean lonode"),
        (lambda matcher: matcher.match_allocate("job.yaml"), TypeError, "load_jobspec"),
        (lambda matcher: matcher.match_allocate(jobspec(), now=-1), ValueError, "now"),
        (lambda matcher: matcher.cancel(matcher.match_allocate(jobspec())), TypeError, "Allocation"),
        (lambda matcher: matcher.set_status("/cluster0", "down"), TypeError, "True or False"),
        (lambda matcher: matcher.set_status(None, True), TypeError, "path"),
        (lambda matcher: matcher.set_status("/cluster0/rack9", True), ValueError, "rack9"),
        (lambda matcher: matcher.set_property("/cluster0", 3, "x"), TypeError, "key"),
    ],
)
def test_a_bad_argument_is_named(call, error, naming):
    with pytest.raises(error, match=naming):
        call(Matcher(GRAPH))
