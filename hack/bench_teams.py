"""The scheduler's CPU time for each pod of a backlog, with and without Teams, on the simulator."""

import argparse
import gc
import time

from kubeflux.lab import builders as b
from kubeflux.sim.clock import simulate
from kubeflux.sim.cluster import DirectCluster

GANG = 8


async def measure(teams: int, nodes: int, pods: int) -> float:
    sim = DirectCluster()
    sim.server.audits = False
    sim.server.create(b.node(f"n{i}", gpus=8) for i in range(nodes))
    sim.server.create(b.team(f"t{i}", weight=1 + i % 4, quota={b.GPU: GANG}) for i in range(teams))
    sim.start()
    await sim.settle()
    for i in range(pods // GANG):
        labels = {b.TEAM: f"t{i % teams}"} if teams else {}
        sim.server.create(b.gang(f"g{i}", GANG, cpu=4, gpus=1, labels=labels))
    gc.collect()
    began = time.process_time()
    await sim.settle(30)
    took = time.process_time() - began
    assert len(sim.placed()) == pods // GANG * GANG
    return took / pods * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--teams", type=int, default=500)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--pods", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    gc.set_threshold(200_000, 20, 100)
    for teams in (0, options.teams) * options.runs:
        cost = simulate(measure(teams, options.nodes, options.pods))
        print(f"{teams:>5} Teams: {cost:.0f} µs of CPU a pod", flush=True)


if __name__ == "__main__":
    main()
