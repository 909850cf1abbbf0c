"""A jobspec means the same on a live cluster as on its export."""

import json
import random

import pytest

from fluxion.matcher import Matcher
from fluxion.results import NoFit
from jobspec import Jobspec
from jobspec.constraints import And, Hostlist, Not, Or, Properties, Ranks
from jobspec.tree import Count, Request
from kubeflux.lab import builders as b
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from sidecar.api.ids import GangId, HoldKey
from sidecar.api.settings import Settings
from sidecar.api.wire import MAX_IMAGINED, Attempt, Member, Part, Placed, Shape
from sidecar.engine import Engine
from sidecar.public.cluster_backend import ClusterBackend
from sidecar.public.export import graph_of
from sidecar.public.hierarchy import hierarchy
from sidecar.public.requests import only_amounts
from sidecar.public.selection import Selection
from tests.support.topologies import topology

NVIDIA, AMD = "nvidia.com/gpu", "amd.com/gpu"


def node(name, gpu=NVIDIA, gpus=8, zones=0, taint="", labels=()):
    has = {"cpu": 8, "memory": "64Gi", "pods": 110} | ({gpu: gpus} if gpu != "dra" else {})
    meta = {"name": name, "uid": name, "labels": dict.fromkeys(labels, "yes")}
    spec = {"taints": [{"key": taint, "effect": "NoSchedule"}] if taint else []}
    yield {"apiVersion": "v1", "kind": "Node", "metadata": meta, "spec": spec, "status": {"allocatable": has}}
    if gpu == "dra":
        devices = [{"name": f"gpu-{number}"} for number in range(gpus)]
        spec = {"driver": "gpu.example.com", "nodeName": name, "pool": {"name": name}, "devices": devices}
        yield {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": meta, "spec": spec}
    if zones:
        each = {"cpu": 8 // zones, "memory": f"{64 // zones}Gi"} | (
            {gpu: gpus // zones} if gpu in has else {}
        )
        resources = [{"name": k, "capacity": n, "allocatable": n, "available": n} for k, n in each.items()]
        yield {
            "apiVersion": "topology.node.k8s.io/v1alpha2",
            "kind": "NodeResourceTopology",
            "metadata": meta,
            "attributes": [{"name": "topologyManagerPolicy", "value": "single-numa-node"}],
            "zones": [{"name": f"node-{n}", "type": "Node", "resources": resources} for n in range(zones)],
        }


class Live:
    def __init__(self, *nodes, tree=None):
        self.now, self.cache = 1000.0, StaticCache(each for objects in nodes for each in objects)
        self.engine = Engine(self.cache, Settings(), lambda: self.now, tree and topology(tree))
        self.backend = ClusterBackend(self.engine)

    def allocate(self, *resources, constraint=None, or_reserve=False):
        return self.backend.allocate(Jobspec(resources, 100, constraint), or_reserve, "", "me")

    def admits_a_pod(self, runtime, **requests):
        tree, gang = Part(1, 0, [Member("p", "p")]), GangId("Pod", "default", "p")
        attempt = Attempt(HoldKey.parse("p"), gang, [Shape("default", requests)], tree, 1000, runtime)
        if placed := isinstance(self.engine.allocator.allocate(attempt, "shim"), Placed):
            self.engine.allocations.cancel(self.engine.ledger.find(attempt.key))
        return placed


def ask(kind, count=1, *children, exclusive=None):
    return Request(kind, Count(count, count), children, exclusive)


def verdict(outcome):
    return "fits" if not isinstance(outcome, NoFit) else "not now" if outcome.satisfiable else "never"


GPU = ask("node", 1, ask("slot", 1, ask("gpu")))
WHOLE = ask("slot", 1, ask("node"))


@pytest.mark.parametrize(
    ("kind", "request_", "constraint", "expected"),
    [
        ({}, ask("rack", 2, GPU), None, "fits"),
        ({}, ask("rack", 1, ask("slot", 2, ask("node"))), None, "never"),
        ({}, WHOLE, None, "fits"),
        ({}, GPU, Hostlist(frozenset({"n1"})), "fits"),
        ({}, GPU, Properties(("fast",)), "never"),
        ({"gpu": AMD}, GPU, None, "fits"),
        ({"taint": NVIDIA}, GPU, None, "fits"),
        ({"taint": "dedicated"}, GPU, None, "not now"),
        ({"gpu": "dra"}, GPU, None, "fits"),
        ({"zones": 2}, ask("node", 1, ask("slot", 1, ask("socket", 1, ask("gpu", 8)))), None, "never"),
        ({"zones": 2}, ask("node", 1, ask("slot", 1, ask("socket", 2, ask("gpu", 4)))), None, "fits"),
    ],
)
def test_known_cases_agree(kind, request_, constraint, expected):
    live = Live(node("n0", **kind), node("n1", **kind), tree={"rack0": ["n0"], "rack1": ["n1"]})
    exported = Matcher(live.backend.graph()).match_allocate(Jobspec((request_,), 100, constraint))
    assert verdict(live.allocate(request_, constraint=constraint)) == verdict(exported) == expected


def random_cluster(rng):
    names, tree = [f"n{number}" for number in range(rng.randint(2, 7))], {}
    for name in names[: len(names) - rng.randint(0, 1)]:
        row = rng.randrange(2)
        tree.setdefault(f"row{row}", {}).setdefault(f"rack{2 * row + rng.randrange(2)}", []).append(name)
    sorts = ([NVIDIA, AMD, "dra"], [2, 4], [0, 0, 2], ["", "", "", NVIDIA, "dedicated"], [(), ("fast",)])
    return Live(*(node(name, *map(rng.choice, sorts)) for name in names), tree=tree)


def random_jobspec(rng):
    leaves = [ask("core", rng.randint(1, 5)), ask("gpu", rng.randint(1, 3)), ask("memory", 16)]
    inside = rng.sample(leaves, rng.randint(1, 2))
    levels = [
        kind for kind in ("row", "rack", "node", "socket") if rng.random() < (0.9 if kind == "node" else 0.3)
    ]
    levels.insert(rng.randint(0, len(levels)), "slot")
    if levels[-1] != "slot" and rng.random() < 0.4:
        inside = []
    for kind in reversed(levels):
        inside = [ask(kind, rng.choice([1, 1, 2]), *inside)]
    terms = (Properties(("fast",)), Hostlist(frozenset({"n0", "n2", "n3"})), Ranks(((1, 4),)))
    constraint = rng.choice([And, Or, Not])(tuple(rng.sample(terms, 2))) if rng.random() < 0.3 else None
    return Jobspec(tuple(inside), 100, constraint)


def without_sockets(live):
    root = hierarchy(live.engine)
    for each in root.nodes():
        each.children = [leaf for leaf in each.beneath() if leaf.is_leaf]
    return graph_of(root)


@pytest.mark.parametrize("zones", [0, 2])
@pytest.mark.parametrize(
    "request_",
    [
        ask("node", 1, ask("core", 8)),
        ask("slot", 1, ask("core", 8), ask("memory", 40)),
        ask("node", 1, ask("slot", 1, ask("gpu", 8))),
        ask("node", 1, ask("slot", 2, ask("core", 4)), ask("memory", 8)),
        ask("slot", 1, ask("slot", 2, ask("core", 4)), ask("memory", 8)),
        ask("slot", 1, ask(NVIDIA, 8)),
    ],
)
def test_a_jobspec_of_amounts_alone_is_granted_as_in_the_first_release(request_, zones):
    live = Live(node("n0", zones=zones))
    assert live.backend.unsatisfiable(Jobspec((request_,))) is None
    job = live.allocate(request_)
    assert set(live.backend.resources(job.jobid)) <= set(live.backend.graph().paths())
    assert verdict(live.allocate(request_)) == "not now"


def test_each_slot_goes_on_where_the_last_left_off(monkeypatch):
    live, looks, admits = Live(*(node(f"n{number}") for number in range(100))), [], Selection._admits
    monkeypatch.setattr(Selection, "_admits", lambda *args: looks.append(1) or admits(*args))
    assert len(live.allocate(ask("slot", 100, ask("node"))).nodes) == 100
    assert len(looks) < 300


def test_a_reservation_names_its_nodes_and_gives_up_the_rest_when_one_is_gone():
    live, both = Live(node("n0"), node("n1")), ask("slot", 2, ask("node"))
    live.allocate(both)
    job = live.allocate(both, or_reserve=True)
    assert (job.reserved, job.nodes) == (True, ["n0", "n1"])
    live.cache.remove(kinds.NODE, "n1")
    live.now = job.start
    live.engine.tick()
    assert (live.backend.jobs(), live.admits_a_pod(50, cpu=1000)) == ([], True)


def test_more_nodes_than_there_are_is_refused_by_counting():
    refused = Live(node("n0"), node("n1")).allocate(ask("rack", 2, ask("node", 2)))
    assert refused.reason == "it can never fit: the cluster has 2 node in all, of 4 wanted"


def test_slots_share_a_pool_to_its_end():
    live = Live(node("n0"))
    assert live.allocate(ask("node", 1, ask("slot", 21, ask("memory", 3))))
    assert verdict(live.allocate(ask("slot", 2, ask("memory")))) == "not now"


def test_the_slots_of_one_node_are_one_pod_against_the_limit():
    many = ask("node", MAX_IMAGINED // 2, ask("slot", 8, ask("core")))
    assert verdict(Live(node("n0")).allocate(many)) == "never"


def test_random_jobspecs_get_the_exports_verdict_and_its_paths():
    seen, differing = [], []
    for seed in range(100):
        live = random_cluster(rng := random.Random(seed))
        graph = live.backend.graph()
        for spec in (random_jobspec(rng) for _ in range(8)):
            job = live.backend.allocate(spec, False, "", "me")
            seen.append(verdict(job))
            exported = verdict(Matcher(graph).match_allocate(spec))
            if seen[-1] != exported and only_amounts(spec):  # it may span sockets
                exported = verdict(Matcher(without_sockets(live)).match_allocate(spec))
            if seen[-1] != exported:
                differing.append((seed, getattr(job, "reason", "fits")))
            assert (live.backend.unsatisfiable(spec) is not None) == (seen[-1] == "never")
            if seen[-1] == "fits":
                vertices = json.loads(live.backend.jgf(job.jobid))["graph"]["nodes"]
                paths = {each["metadata"]["paths"]["containment"] for each in vertices}
                assert paths == set(live.backend.resources(job.jobid)) <= set(graph.paths())
                live.backend.cancel(job.jobid)
    assert [each for each in differing if "has no usable node to hold" not in each[1]] == []
    assert len(differing) < len(seen) / 100
    assert min(map(seen.count, ("fits", "not now", "never"))) > 20


def test_no_two_jobs_have_one_exclusive_vertex_at_one_time():
    for seed in range(30):
        live, earlier = random_cluster(rng := random.Random(seed)), []
        for _ in range(12):
            if job := live.backend.allocate(random_jobspec(rng), True, "", "me"):
                mine = live.backend.resources(job.jobid)
                for other, theirs in earlier:
                    if other.start < job.end and job.start < other.end:
                        both = mine.keys() & theirs.keys()
                        assert not any(mine[path].exclusive or theirs[path].exclusive for path in both), seed
                earlier.append((job, mine))
        for live.now in sorted({job.start for job, _ in earlier}):
            live.engine.tick()
            assert all(job.reserved == (job.start > live.now) for job in live.backend.jobs()), seed


@pytest.mark.parametrize("gpu", [NVIDIA, "dra"])
def test_a_reservation_is_respected_and_becomes_the_hold(gpu):
    live = Live(node("n0", gpu))
    live.allocate(GPU)
    job = live.allocate(WHOLE, or_reserve=True)
    assert (job.reserved, job.start, job.end) == (True, 1100, 1200)
    live.engine.backfill.clear()
    assert live.admits_a_pod(50, cpu=1000)
    assert not live.admits_a_pod(150, cpu=1000)
    live.now = live.engine.tick()
    live.engine.tick()
    assert [(each.jobid, each.reserved, each.nodes) for each in live.backend.jobs()] == [
        (job.jobid, False, ["n0"])
    ]
    assert not live.admits_a_pod(1)
    live.backend.cancel(job.jobid)
    assert live.admits_a_pod(500, cpu=8000)


@pytest.mark.parametrize(("owner", "expected"), [("DaemonSet", "fits"), ("ReplicaSet", "not now")])
def test_an_exclusive_node_keeps_only_its_daemons(owner, expected):
    owners = [{"apiVersion": "apps/v1", "kind": owner, "name": "o", "uid": "o", "controller": True}]
    meta = {"name": "p", "namespace": "default", "uid": "p", "ownerReferences": owners}
    spec = {"nodeName": "n0", "containers": [{"name": "c", "resources": {"requests": {"cpu": "100m"}}}]}
    live = Live(node("n0"), [{"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}])
    assert verdict(live.allocate(WHOLE, or_reserve=True)) == expected


def test_a_large_nodes_memory_can_be_taken_in_small_units():
    live = Live(node("n0"))
    small = Request("memory", Count(1001, 1001), unit="KB")
    assert live.allocate(ask("slot", 1, small))
    assert verdict(live.allocate(ask("slot", 1, ask("memory", 64)))) == "not now"
    assert live.allocate(ask("slot", 1, Request("memory", Count(2**25 + 1, 2**25 + 1), unit="KB")))


def test_a_jobspec_keeps_off_a_window_or_is_reserved_for_its_end():
    live = Live(node("n0", labels=["old"]), node("n1"))
    live.cache.put(b.node_reservation("repairs", 1050, 1080, {"old": "yes"}))
    assert live.allocate(WHOLE).nodes == ["n1"]
    job = live.allocate(WHOLE, or_reserve=True)
    assert (job.reserved, job.start, job.nodes) == (True, 1080, ["n0"])
