"""Times the two searches: gangs on a fragmented cluster, and jobspecs on a graph beside Fluxion."""

import argparse
import json
import random
import re
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from measuring import median_seconds, medians, memory_mib, print_table
from msgspec.structs import replace

from graphs import GraphBuilder
from kubeflux import Matcher, NoFit, load_graph, load_jobspec
from kubeflux.lab import builders as b
from kubeflux.lab.processes import KUBEFLUX
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from kuberuntime.objects.core import PodSpec
from sidecar.api import wire
from sidecar.api.annotations import GRAPH_KEY
from sidecar.api.ids import GangId, HoldKey
from sidecar.api.settings import Settings
from sidecar.api.topology import Topology, topology_of
from sidecar.decision import Ask
from sidecar.engine import Engine

BLOCK = "example.com/block"


def racks(nodes: int) -> Topology:
    builder = GraphBuilder()
    root = builder.add(None, "cluster")
    for i in range(nodes):
        if i % 512 == 0:
            block = builder.add(root, "block", i // 512, name=f"b{i // 512}")
        if i % 32 == 0:
            rack = builder.add(block, "rack", i // 32, name=f"r{i // 32}")
        builder.add(rack, "node", i, name=f"n{i}")
    return topology_of(builder.build(), "racks.json")


def cluster(
    nodes: int, full: float, numa: bool = False, devices: bool = False, graph: bool = False
) -> Engine:
    """Pods of 1 to 4 GPUs land on random nodes until that share of the GPUs is taken."""
    cache, rng = StaticCache(), random.Random(0)
    engine = Engine(cache, Settings(), topology=racks(nodes) if graph else None)
    free = dict.fromkeys(range(nodes), 8)
    pods = {gpus: b.typed(b.pod("p", cpu=4 * gpus, gpus=gpus, guaranteed=False)) for gpus in (1, 2, 3, 4)}
    cache.put(b.typed(b.device_class()))
    for i in range(nodes):
        labels = {} if graph else {b.RACK: f"r{i // 32}", BLOCK: f"b{i // 512}"}
        cache.put(b.typed(b.node(f"n{i}", cpu=64, gpus=8, labels=labels)))
        if devices:
            cache.put(b.typed(b.resource_slice(f"n{i}")))
    taken = 0
    while taken < full * nodes * 8:
        node, gpus = rng.randrange(nodes), rng.randint(1, 4)
        if free[node] >= gpus:
            free[node] -= gpus
            pod, name = pods[gpus], f"old{(taken := taken + gpus)}"
            meta = replace(pod.metadata, name=name, uid=name)
            cache.put(replace(pod, metadata=meta, spec=replace(pod.spec, node_name=f"n{node}")), kinds.POD)
    for i in range(nodes if numa else 0):
        cache.put(b.typed(b.nrt(f"n{i}", [{b.GPU: (max(free[i] - 4, 0), 4)}, {b.GPU: (min(free[i], 4), 4)}])))
    cache.put(b.typed(b.resource_claim_template("eight", b.device_request(count=8))))
    return engine


def attempt_of(tree: wire.Part, gpus: int = 1) -> wire.Attempt:
    spec: PodSpec = b.typed(b.pod("p", gpus=gpus, guaranteed=False)).spec
    shape = wire.Shape("default", {"cpu": 4000, "memory": 2**30, b.GPU: gpus}, containers=spec)
    return wire.Attempt(HoldKey.parse("key"), GangId("Job", "default", "a"), [shape], tree)


def place(engine: Engine, attempt: wire.Attempt) -> None:
    placed = engine.allocator.allocate(attempt, "benchmark")
    assert isinstance(placed, wire.Placed), placed
    engine.allocations.cancel(engine.ledger.get(placed.jobid))


def timed(name: str, engine: Engine, tree: wire.Part, gpus: int = 1) -> dict[str, object]:
    """The search is followed by a commit and a cancel, so that it never meets the books as it left them."""
    attempt, book = attempt_of(tree, gpus), engine.context.book
    with engine.decider.decide(attempt, Ask.WHETHER) as decision:
        request, terms, searches = decision.search.compiled.request, decision.search.terms, []

    for _ in range(31):
        place(engine, attempt)
        began = time.perf_counter()
        book.plan(request, terms)
        searches.append(time.perf_counter() - began)
    whole = median_seconds(lambda: place(engine, attempt), 11)
    return {
        "gang": name,
        "search, µs": median(searches) * 1e6,
        "with compiling, holding and cancelling, µs": whole * 1e6,
    }


def pods(count: int, stem: str = "p", templates: tuple[str, ...] = (), **within: str) -> wire.Part:
    members = [wire.Member(f"{stem}{i}", f"{stem}{i}", claim_templates=list(templates)) for i in range(count)]
    return wire.Part(count, 0, members, **within)


def gangs() -> None:
    engine = cluster(5000, 0.8)
    rows = [
        timed("1 pod; 5,000 nodes, 80 % full", engine, pods(1)),
        timed("1,000 pods; the same", engine, pods(1000)),
    ]
    slices = [pods(16, f"s{i}-", required=b.RACK) for i in range(64)]
    groups = [wire.Part(256, parts=slices[i : i + 16], required=BLOCK) for i in range(0, 64, 16)]
    nested = wire.Part(1024, parts=groups, preferred=BLOCK)
    rows.append(
        timed("1,024 pods, nested three deep, with NUMA; the same", cluster(5000, 0.8, numa=True), nested)
    )
    rows.append(
        timed(
            "512 pods of 8 DRA GPUs; 1,000 nodes",
            cluster(1000, 0, devices=True),
            pods(512, templates=("eight",)),
            0,
        )
    )
    print_table(rows)


def topology() -> None:
    """In CPU time, with compiling, holding and cancelling. The two take turns, so that a slow spell hits both."""

    def sliced(rack: str, block: str) -> wire.Part:
        return wire.Part(256, parts=[pods(16, f"s{i}-", required=rack) for i in range(16)], required=block)

    trees = {
        "16 pods in one rack": lambda rack, block: pods(16, required=rack),
        "256 pods in one block, in slices of a rack": sliced,
        "1,000 pods that prefer a block": lambda rack, block: pods(1000, preferred=block),
    }
    ways = [
        (cluster(5000, 0.8), (b.RACK, BLOCK)),
        (cluster(5000, 0.8, graph=True), (f"{GRAPH_KEY}rack", f"{GRAPH_KEY}block")),
    ]
    rows = []
    for name, tree in trees.items():
        turns = [(engine, attempt_of(tree(*keys)), []) for engine, keys in ways]
        for engine, attempt, spans in turns * 101:
            began = time.process_time()
            place(engine, attempt)
            spans.append(time.process_time() - began)
        labels, graph = (median(spans) * 1e6 for _, _, spans in turns)
        rows.append({"gang": name, "labels, µs": labels, "graph file, µs": graph, "ratio": graph / labels})
    print_table(rows)


def write_jobspec(path: Path, resources: dict) -> Path:
    tasks = [{"command": ["app"], "slot": "task", "count": {"per_slot": 1}}]
    path.write_text(
        json.dumps(
            {
                "version": 1,
                "resources": [resources],
                "tasks": tasks,
                "attributes": {"system": {"duration": 3600}},
            }
        )
    )
    return path


def of(kind: str, count: int, *inside: dict) -> dict:
    return {
        "type": kind,
        "count": count,
        **({"with": inside} if inside else {}),
        **({"label": "task"} if kind == "slot" else {}),
    }


SOCKETS = of("socket", 2, of("core", 16), of("gpu", 4))
JOBS = {  # and how many nodes each takes
    "small": (of("node", 1, of("socket", 1, of("slot", 1, of("core", 4), of("gpu", 1)))), 1 / 8),
    "gang": (of("node", 16, of("slot", 1, SOCKETS)), 16),
    "rack": (of("rack", 1, of("node", 8, of("slot", 1, SOCKETS))), 8),
    "gang, slot first": (of("slot", 16, of("node", 1, SOCKETS)), 16),
    "cores, slot first": (of("slot", 8, of("core", 1)), 1 / 4),
}


def fluxion_us(binary: str, graph: Path, policy: str, jobspec: Path, count: int = 20) -> float:
    """Of its first matches, on the empty graph, with parsing."""
    commands = f"match allocate {jobspec}\n" * count + "quit\n"
    argv = [binary, "-L", graph, "-f", "jgf", "-P", policy, "-p", "cluster:gpu,rack:gpu,node:gpu", "-e"]
    output = subprocess.run(argv, input=commands, capture_output=True, text=True, check=True).stdout
    if output.count("RESOURCES=ALLOCATED") != count:
        raise SystemExit(f"Fluxion did not allocate {jobspec.name}:\n{output[-500:]}")
    return median(map(float, re.findall(r"ELAPSE=([0-9.e-]+)", output))) * 1e6


def jobspecs(nodes: int, binary: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.json")
        subprocess.run(
            [*KUBEFLUX, "graph", "generate", f"--racks={nodes // 32}", "--nodes=32", path], check=True
        )
        began = time.perf_counter()
        Matcher(graph := load_graph(path))
        seconds = time.perf_counter() - began
        print(f"{nodes} nodes, {len(graph)} vertices: loaded in {seconds:.2f} s, {memory_mib():.0f} MiB\n")
        rows = []
        for policy in ("lonode", "first"):
            for name, (resources, share) in JOBS.items():
                file = write_jobspec(Path(folder, "jobspec.json"), resources)
                spec, count = load_jobspec(file), int(0.8 * nodes / share)
                runs = [fill(Matcher(graph, policy), spec, count) for _ in range(3)]
                rows.append({"policy": policy, "job": name} | medians(runs))
                if binary:
                    rows[-1]["Fluxion's match, µs"] = fluxion_us(binary, path, policy, file)
        print_table(rows)


def fill(matcher: Matcher, spec: object, count: int) -> dict[str, float]:
    began = time.perf_counter()
    for _ in range(count):
        assert matcher.match_allocate(spec).resources
    figures = {"match, µs": (time.perf_counter() - began) / count * 1e6}
    while not isinstance(matcher.match_allocate(spec), NoFit):
        pass
    figures["failing, µs"] = median_seconds(lambda: matcher.match_allocate(spec)) * 1e6
    for _ in range(200):
        matcher.match_allocate(spec, or_reserve=True)
    return figures | {
        "reserve behind 200, µs": median_seconds(lambda: matcher.match_allocate(spec, or_reserve=True)) * 1e6
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("search", choices=["gangs", "topology", "jobspecs"])
    parser.add_argument("--nodes", type=int, default=4096, help="for jobspecs")
    parser.add_argument("--resource-query", metavar="PATH", help="Fluxion's tool, to time beside us")
    options = parser.parse_args()
    if options.search == "jobspecs":
        jobspecs(options.nodes, options.resource_query)
    else:
        gangs() if options.search == "gangs" else topology()
