"""Runs the fault simulation over many seeds, and then without each safeguard, to show that it notices."""

import argparse
import gc
import sys
from concurrent.futures import ProcessPoolExecutor

from rich.progress import track

from tests.support.sim.faults import broken_in_floods, broken_promises
from tests.support.sim.safeguards import SAFEGUARDS
from tests.support.sim.teams import broken_quotas


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--stresses", type=int, default=20, help="seeds for each safeguard's stress")
    parser.add_argument("--teams", action="store_true", help="judge limits and reclaim instead")
    parser.add_argument("--floods", action="store_true", help="add floods of like lone preemptors")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    seeds, failures = range(options.first, options.first + options.runs), 0
    judge = broken_quotas if options.teams else broken_in_floods if options.floods else broken_promises
    with ProcessPoolExecutor(options.jobs, initializer=gc.set_threshold, initargs=(100_000,)) as pool:
        outcomes = zip(seeds, pool.map(judge, seeds, chunksize=20), strict=True)
        for seed, broken in track(outcomes, "Simulating", total=len(seeds), disable=not sys.stdout.isatty()):
            if broken:
                failures += 1
                print(f"seed {seed}: {broken[0][:300]}", flush=True)
    print(f"{failures} of {len(seeds)} runs broke a promise")
    seeds = range(options.first, options.first + options.stresses)
    for name, safeguard in SAFEGUARDS.items() if seeds else ():
        broken = [seed for seed in seeds if broken_promises(seed, safeguard.stress)]
        caught = sum(map(safeguard.is_missed, seeds))
        failures += len(broken) + (not caught)
        print(
            f"{name}: missed in {caught} of {len(seeds)} runs; seeds that fail with it: {broken}", flush=True
        )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
