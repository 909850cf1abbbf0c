"""Runs random jobs of every operator's kind on the simulator: `python -m hack.random_operators [JOBS [SEED]]`.

Fails if a job does not finish, or holds part of its room for longer than room is kept.
"""

import sys

from kubeflux.sim.clock import simulate
from tests.support.sim.network import UnreliableCluster
from tests.support.sim.operators import run_random_jobs

KEEP_ROOM_FOR = 60


async def main(count: int = 200, seed: int = 17) -> bool:
    sim = UnreliableCluster({"gangs": {"keepRoomFor": f"{KEEP_ROOM_FOR}s"}})
    sim.start()
    runs = await run_random_jobs(sim, count, seed)
    finished, longest = sum(run.finished for run in runs), max(run.longest_partial for run in runs)
    print(f"{finished} of {count} jobs finished; the longest that one was partly bound is {longest:.0f} s")
    return finished == count and longest <= KEEP_ROOM_FOR and not sim.server.overbooked


if __name__ == "__main__":
    sys.exit(not simulate(main(*map(int, sys.argv[1:]))))
