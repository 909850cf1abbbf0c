"""Gangs of a few shapes within three pods of what a fragmented cluster holds, and an integer program to judge them.

`python -m tests.support.near_limit [GANGS]` counts how often the search gives up.
"""

import random
import sys
import time
from collections import Counter
from dataclasses import dataclass
from itertools import product

from highspy import Highs, HighsModelStatus

from fluxion.pack import Plan
from fluxion.pack.model import Terms, Verdict
from fluxion.pack.request import Group, Slot
from tests.support.packing import cluster

JUDGED = 10  # one cluster in so many


@dataclass
class Fragmented:
    free: list
    """Each node's GPUs and CPUs."""
    shapes: list
    counts: list
    """Of all shapes but the last."""

    def __post_init__(self):
        self.book = cluster(*({"gpu": gpus, "cpu": cpus} for gpus, cpus in self.free))
        self.ids = [self.book.add_shape({"gpu": gpus, "cpu": cpus}) for gpus, cpus in self.shapes]

    def fits(self, last):
        """With so many pods of the last shape. None if the search gave up."""
        counts = [*self.counts, last]
        plan = self.book.plan(
            Group(tuple(Slot(*each) for each in zip(self.ids, counts, counts, strict=True))), Terms()
        )
        if not isinstance(plan, Plan):
            return None if plan.verdict is Verdict.GAVE_UP else False
        left = [list(each) for each in self.free]
        for (gpus, cpus), nodes in zip(self.shapes, plan.nodes, strict=True):
            for node in nodes:
                left[node - 1][0] -= gpus
                left[node - 1][1] -= cpus
        assert list(map(len, plan.nodes)) == counts and min(map(min, left)) >= 0
        return True

    def limit(self):
        """The most pods of the last shape that the matcher finds room for, by bisection."""
        low, high = 0, sum(gpus for gpus, _ in self.free) + 1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.fits(middle) else (low, middle)
        return low

    def true_limit(self):
        """By HiGHS: how many nodes of each kind take each filling. -1 if the other shapes do not fit."""
        model = Highs()
        model.silent()
        model.setOptionValue("mip_rel_gap", 0)
        pods = [[] for _ in self.shapes]
        for (gpus, cpus), nodes in Counter(self.free).items():
            takers = []
            for counts in product(*(range(gpus // each + 1) for each, _ in self.shapes[:-1])):
                used = [
                    sum(n * shape[k] for n, shape in zip(counts, self.shapes, strict=False)) for k in (0, 1)
                ]
                last = min((gpus - used[0]) // self.shapes[-1][0], (cpus - used[1]) // self.shapes[-1][1])
                if last >= 0:
                    takers.append(model.addIntegral(0, nodes))
                    for shape, count in enumerate((*counts, last)):
                        pods[shape].append(count * takers[-1])
            model.addConstr(model.qsum(takers) == nodes)
        for terms, count in zip(pods, self.counts, strict=False):
            model.addConstr(model.qsum(terms) >= count)
        model.maximize(model.qsum(pods[-1]))
        return round(model.getObjectiveValue()) if model.getModelStatus() == HighsModelStatus.kOptimal else -1


def fragmented(seed, most_nodes=1000):
    rng = random.Random(seed)
    nodes = round(64 * (most_nodes / 64) ** rng.random())
    used = [rng.choice([8, 8, 8, 7, 6, 5, 4, 3, 2, 1, 0]) for _ in range(nodes)]
    free = [(8 - gpus, 64 - sum(rng.choice([1, 2, 4, 8]) for _ in range(gpus))) for gpus in used]
    shapes = [
        (gpus, rng.choice([1, 4, 6, 8, 12]) * gpus) for gpus in rng.sample(range(1, 7), rng.randint(2, 4))
    ]
    alone = [sum(min(gpus // each[0], cpus // each[1]) for gpus, cpus in free) for each in shapes]
    return Fragmented(
        free, shapes, [max(int(room * rng.uniform(0.3, 1) / len(shapes)), 1) for room in alone[:-1]]
    )


def main(gangs):
    tally, slowest = Counter(), 0.0
    for seed in range(gangs):
        case, judged = fragmented(seed), seed % JUDGED == 0
        limit = case.true_limit() if judged else case.limit()
        for last in range(max(limit - 3, 1), limit + 4):
            began = time.process_time()
            fits = case.fits(last)
            slowest = max(slowest, time.process_time() - began)
            tally["gangs"] += 1
            tally[{True: "fit", False: "do not fit", None: "gave up"}[fits]] += 1
            if judged and fits is not None:
                tally["judged right" if fits == (last <= limit) else "judged wrong"] += 1
        if tally["gangs"] >= gangs:
            break
    print(", ".join(f"{number:,} {what}" for what, number in tally.items()))
    print(
        f"{tally['gave up'] / tally['gangs']:.2%} gave up; the slowest verdict took {slowest * 1000:.0f} ms"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
