#!/usr/bin/env python3
"""Feed damaged jobspecs, YAML, JGF and GraphML to the parsers.

    hack/fuzz_parsers.py [--seed N] [--rounds N] [--only FORMAT]

A parser must load its input or refuse it with a DocumentError, within two seconds of CPU time. A graph that
loads must also survive being written and read again, measured and drawn. A failure prints the options that
repeat it. To run under AddressSanitizer, build with CFLAGS=-fsanitize=address and preload libasan.
"""

import argparse
import copy
import gzip
import json
import random
import signal
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

import yaml

from graphs import GraphError, parse_graph
from graphs.diff import diff
from graphs.draw import draw
from graphs.generate import generate
from graphs.interchange import dump_graphml, parse_graphml
from graphs.reader import find_problems
from graphs.stats import measure
from graphs.writer import dump_graph, to_jgf
from jobspec import DocumentError, parse_jobspec
from jobspec.documents import parse_documents

CPU_SECONDS = 2
ODD_VALUES = [
    *(None, True, 0, 1, -1, 2.0, 0.5, 2**31, 2**63, -(2**63), 10**30, 1e308, float("nan"), float("inf")),
    *("", "0", "3", "-1", "007", "/", "//", "/x", "a/b", "\0", "\ud800", "<&>", "٣", "x" * 2000),
    *("slot", "node", "1-9:2:*", "2+", "1,4,9", "0-999999999999", "n[0-99999999]", "n[", "^"),
    *([], {}, [[]], {"min": 1}, {"containment": "in"}, {"subsystem": "power"}, {"name": {"power": "x"}}),
]
ODD_BYTES = [
    *(bytes([byte]) for byte in b"[]{}\"',:-#?|>\t\r\n\0\xff"),
    *(
        b"&a ",
        b"*a",
        b"<<: ",
        b"\n---\n",
        b"!!int ",
        b"!!set ",
        b"!!binary ",
        b"!!float ",
        b"!!bool ",
        b"? [a]",
    ),
    *(
        b"!!omap ",
        b"!!map ",
        b"!!timestamp ",
        b"\\ud800",
        b"0x",
        b"1:2:3",
        b"9" * 5000,
        b"[" * 5000,
        b"&amp;",
    ),
]
CORE = {"type": "core", "count": {"min": 2, "max": 8, "operator": "*", "operand": 2}, "exclusive": True}
CONSTRAINT = {
    "and": [{"hostlist": ["n[0-3]"]}, {"not": [{"ranks": ["1-2"]}]}, {"or": [{"properties": ["^a"]}]}]
}
JOBSPEC = {
    "version": 1,
    "resources": [
        {"type": "node", "count": "1-4", "with": [{"type": "slot", "count": 1, "label": "a", "with": [CORE]}]}
    ],
    "tasks": [{"command": ["app"], "slot": "a", "count": {"per_slot": 1}}],
    "attributes": {"system": {"duration": 60.5, "constraints": CONSTRAINT}, "user": {"again": CORE}},
}
GRAPH = generate(racks=2, nodes=2, sockets=0, cores=2, gpus=0, memory=1)


def damage_value(rng: random.Random, document: Any) -> Any:
    document = copy.deepcopy(document)
    for _ in range(rng.randint(1, 3)):
        places = list(_places(document))
        container, key = rng.choice(places)
        alike = [other[k] for other, k in places if k == key or isinstance(key, int)]
        match rng.randrange(4):
            case 0 if len(places) > 20:
                del container[key]
            case 1 | 2:
                container[key] = copy.deepcopy(rng.choice(alike))
            case _:
                container[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    return document


def _places(value: Any) -> Any:
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


def damage_bytes(rng: random.Random, data: bytes) -> bytes:
    if rng.random() < 0.1:
        data = rng.choice([gzip.compress(data, mtime=0), data.decode().encode("utf-16")])
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        if rng.random() < 0.5:
            at = data.find(b": ", at) + 2  # where a value starts
        data = data[:at] + rng.choice([b"", rng.choice(ODD_BYTES)]) + data[at + rng.choice([0, 0, 1, 8]) :]
    return data


def some_jobspec(rng: random.Random) -> Any:
    if rng.random() < 0.3:
        return damage_bytes(rng, yaml.safe_dump(JOBSPEC).encode())
    return rng.choice([dict, json.dumps, yaml.safe_dump])(damage_value(rng, JOBSPEC))


def some_jgf(rng: random.Random) -> Any:
    document = to_jgf(GRAPH)
    vertices, edges = document["graph"].values()
    if rng.random() < 0.3:
        edges += [edge | {"source": edge["target"], "target": edge["source"]} for edge in edges]
    for _ in range(rng.choice([0, 0, 1, 4])):
        edges.append({"source": rng.choice(vertices)["id"], "target": rng.choice(vertices)["id"]})
    rng.shuffle(rng.choice([vertices, edges, []]))
    if rng.random() < 0.2:
        return damage_bytes(rng, json.dumps(document).encode())
    return rng.choice([dict, json.dumps])(damage_value(rng, document) if rng.random() < 0.8 else document)


def check_jgf(source: Any) -> None:
    try:
        graph = parse_graph(source)
    except GraphError:
        assert find_problems(source), "validate passes a graph that does not load"
        raise
    try:
        assert all(parent < vertex for vertex, parent in enumerate(graph.parents))
        assert [graph.find(path) for path in graph.paths()] == list(range(len(graph)))
        assert not diff(graph, parse_graph(dump_graph(graph)))
        assert measure(graph).vertices == len(graph)
        ElementTree.fromstring(draw(graph))
    except DocumentError as error:
        raise AssertionError("a graph that loaded was refused later") from error


FORMATS: dict[str, tuple[Callable[[random.Random], Any], Callable[[Any], object]]] = {
    "jobspec": (some_jobspec, parse_jobspec),
    "yaml": (
        lambda rng: damage_bytes(rng, yaml.safe_dump(JOBSPEC).encode()),
        lambda data: parse_documents(data, "yaml"),
    ),
    "jgf": (some_jgf, check_jgf),
    "graphml": (lambda rng: damage_bytes(rng, dump_graphml(GRAPH)), parse_graphml),
}


def play(name: str, seed: int) -> str:
    make, check = FORMATS[name]
    source = make(random.Random(seed))
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        check(source)
    except DocumentError:
        return "refused"
    except Exception:
        print(f"--only {name} --seed {seed} --rounds 1", traceback.format_exc(limit=-2), sep="\n")
        return "FAILED"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return "loaded"


def _too_slow(*_: object) -> None:
    raise TimeoutError(f"took over {CPU_SECONDS} s")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=2000, help="for each format")
    parser.add_argument("--only", choices=FORMATS)
    options = parser.parse_args()
    signal.signal(signal.SIGVTALRM, _too_slow)
    failed = False
    for name in [options.only] if options.only else FORMATS:
        outcomes = Counter(play(name, seed) for seed in range(options.seed, options.seed + options.rounds))
        print(f"{name}:", ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items())))
        failed |= "FAILED" in outcomes
    return failed


if __name__ == "__main__":
    sys.exit(main())
