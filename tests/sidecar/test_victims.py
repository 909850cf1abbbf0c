"""The choice of victims on seeded clusters, against trying every set of pods."""

import random
from collections import Counter
from itertools import combinations
from typing import NamedTuple

from kubeflux.answers.dry_run import DryRun
from kubeflux.lab import builders as b
from tests.support.manifests import budget
from tests.support.snapshots import NOW, snapshot

NODES, GPUS = 3, 4


class Pod(NamedTuple):
    name: str
    gang: str
    node: int
    gpus: int
    app: str


class Case:
    def __init__(self, seed):
        rng = random.Random(seed)
        self.pods = []
        for node in range(NODES):
            for gpus in rng.choice([[4], [2, 2], [2, 1, 1], [3, 1], [2, 1]]):
                self.pods.append(
                    Pod(f"p-{len(self.pods)}", rng.choice("abcd"), node, gpus, rng.choice("xyzz"))
                )
        self.sizes = Counter(pod.gang for pod in self.pods)
        self.minimums = {gang: rng.randint(1, size) for gang, size in self.sizes.items()}
        self.priorities = {gang: rng.randint(1, 3) for gang in self.sizes}
        self.allowed = {app: rng.randint(0, 2) for app in "xy" if rng.random() < 0.6}
        self.count, self.gpus = rng.randint(1, 2), rng.randint(1, 4)

    async def victims(self):
        cluster = snapshot(
            b.nodes(NODES, gpus=GPUS),
            (b.pod_group(gang, minimum) for gang, minimum in self.minimums.items()),
            (budget(app, allowed) for app, allowed in self.allowed.items()),
            (
                b.pod(
                    pod.name,
                    group=pod.gang,
                    gpus=pod.gpus,
                    nodeName=f"n{pod.node}",
                    labels={"app": pod.app},
                    priority=self.priorities[pod.gang],
                )
                for pod in self.pods
            ),
            b.gang("vip", self.count, gpus=self.gpus, priority=9),
        )
        (row,) = await DryRun(cluster.cache(), cluster.config, NOW).waiting()
        return [pod for pod in self.pods if f"default/{pod.name}" in row.victims]

    def will_do(self, gone):
        left = [pod for pod in self.pods if pod not in gone]
        free = (GPUS - sum(pod.gpus for pod in left if pod.node == node) for node in range(NODES))
        return sum(each // self.gpus for each in free) >= self.count and all(
            size >= self.minimums[gang] for gang, size in Counter(pod.gang for pod in left).items()
        )

    def harm(self, gone):
        """Whether a budget is broken, and the highest priority among the gangs that go whole."""
        apps, gangs = Counter(pod.app for pod in gone), Counter(pod.gang for pod in gone)
        whole = [self.priorities[gang] for gang, size in gangs.items() if size == self.sizes[gang]]
        return any(apps[app] > allowed for app, allowed in self.allowed.items()), max(whole, default=0)

    def choices(self, among):
        sets = (gone for size in range(len(among) + 1) for gone in combinations(among, size))
        return [gone for gone in sets if self.will_do(gone)]


async def test_victims_are_enough_and_unless_a_budget_must_break_they_do_least_harm():
    kept_budgets = 0
    for seed in range(400):
        case = Case(seed)
        gone, least = await case.victims(), min(map(case.harm, case.choices(case.pods)))
        assert case.will_do(gone), seed
        if not least[0]:
            kept_budgets += 1
            assert (case.harm(gone), case.choices(gone)) == (least, [tuple(gone)]), seed
    assert kept_budgets > 300
