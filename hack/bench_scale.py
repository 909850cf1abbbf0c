"""Feeds the sidecar generated objects, past what one API server holds: ten pods for each node."""

import argparse
import gc

import msgspec
from measuring import median_seconds, memory_mib, print_table

from kubeflux.lab import builders as b
from kuberuntime import kinds
from kuberuntime.cache import StaticCache
from sidecar.api import wire
from sidecar.api.ids import GangId, HoldKey
from sidecar.api.settings import Settings
from sidecar.engine import Engine


class Stream(StaticCache):
    """Like a watch, it decodes each object from JSON and keeps none."""

    def send(self, kind: kinds.Kind, template: bytes, **values: int) -> None:
        for name, value in values.items():
            template = template.replace(name.encode(), b"%d" % value)
        obj = kind.decode(template)
        self.put(obj, kind)
        del self._objects[kind.raw][obj.metadata.key]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[10_000, 100_000])
    gc.disable()
    stream, rows = Stream(), []
    engine = Engine(stream, Settings())
    node = msgspec.json.encode(b.node("nNODE", cpu=64, gpus=16, rack="rRACK"))
    pod = b.pod("training-job-POD", gpus=1, group="gGROUP", nodeName="nNODE")
    pod["metadata"] |= {"uid": "0c1d7a52-9e3b-4f6a-8d21-POD", "creationTimestamp": "2026-01-01T00:00:00Z"}
    encoded = msgspec.json.encode(pod)

    def match(size: int, required: str | None) -> None:
        tree = wire.Part(size, 0, [wire.Member(str(i), str(i)) for i in range(size)], required=required)
        placed = engine.allocator.allocate(
            wire.Attempt(
                HoldKey.parse("key"), GangId("Job", "default", "a"), [wire.Shape("default", {b.GPU: 4})], tree
            ),
            "benchmark",
        )
        engine.allocations.cancel(engine.ledger.get(placed.jobid))

    for nodes in sorted(parser.parse_args().nodes):
        for i in range(len(engine.context.nodes), nodes):
            stream.send(kinds.NODE, node, NODE=i, RACK=i // 32)
            for number in range(10 * i, 10 * i + 10):
                stream.send(kinds.POD, encoded, NODE=i, POD=number, GROUP=number // 8)
        row = {"nodes": nodes, "pods": len(engine.context.pods)}
        for name, gang in {
            "1 pod": (1, None),
            "64 pods": (64, None),
            "16 pods in a rack": (16, b.RACK),
        }.items():
            row[f"{name}, µs"] = median_seconds(lambda gang=gang: match(*gang), 101) * 1e6
        rows.append(row | {"peak MiB": memory_mib()})
    print_table(rows)


if __name__ == "__main__":
    main()
