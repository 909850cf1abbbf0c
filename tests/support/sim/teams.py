"""One seeded run of teams with steady demand, under crashes, judged by what quotas promise."""

import asyncio

from kubeflux.lab import builders as b
from kubeflux.sim.clock import simulate
from tests.support.sim.faults import NODES, StormRun, gang_of
from tests.support.sim.hardware import Counted
from tests.support.sim.network import REQUEST_DEADLINE
from tests.support.sim.stress import Workload

_STORM, _SETTLING, _QUIET, _ROUND = 30, 90, 60, 15
_PARENTS = {"a": "lab", "b": "lab", "c": "", "late": ""}
_OWED = 2  # GPUs of the team that comes late


def broken_quotas(seed):
    async def main():
        return await _TeamRun(seed).run()

    return simulate(main())


class _TeamRun(StormRun):
    """No gang ever ends, and what is deleted comes straight back."""

    def __init__(self, seed):
        super().__init__(seed, Workload(run_times=(1e6,)))
        self.teams, self.deleted, self.broken = {}, [], []
        self.reclaimed = []
        """The victims of the claimant that comes late."""
        self.quotas, self.limits = {"late": _OWED}, {"lab": self.random.randint(7, 12)}
        for team, most in ("a", 4), ("b", 3), ("c", 3):
            self.quotas[team] = self.random.randint(0, most)
            self.limits[team] = self.random.randint(most, 12)
        self.quotas["lab"] = self.quotas["a"] + self.quotas["b"]

    async def run(self):
        sim, rng = self.sim, self.random
        self.hardware.install(NODES)
        self.server.create(map(self._team, self.quotas))
        self._begin_faults()
        sim.start()
        for number in range(9):
            gang = (
                f"g{number}",
                rng.choice("abc"),
                rng.randint(1, 3),
                rng.randint(1, 2),
                rng.choice((0, 0, 5)),
            )
            self._later(rng.uniform(0, _STORM - 5), self._add, *gang)
        await asyncio.sleep(_STORM)
        self.storm, sim.trouble = False, 0
        await asyncio.sleep(REQUEST_DEADLINE * 2)
        self.server.refuses.clear()
        await asyncio.sleep(_SETTLING)
        await self._stays_quiet()
        await self._claim()
        await asyncio.sleep(_SETTLING)
        await self._stays_quiet()
        overbooked = [f"overbooked: {each}" for each in self.server.overbooked]
        return self.broken + overbooked + [f"crashed: {error!r}" for error in sim.crashes]

    def _team(self, name):
        limit = {b.GPU: self.limits[name]} if name in self.limits else {}
        return b.team(name, parent=_PARENTS.get(name, ""), quota={b.GPU: self.quotas[name]}, limit=limit)

    def _add(self, name, team, size, gpus, priority):
        self.teams[name], self.sizes[name], self.gpus[name] = team, size, gpus
        names = [f"{name}-{rank}" for rank in range(size)]
        for each in names:
            self.manifests[each] = b.pod(
                each, group=name, gpus=gpus, priority=priority, labels={b.TEAM: team}
            )
        self.server.create(b.pod_group(name, size), map(self.manifests.get, names))

    def _used(self, team):
        gangs = (gang_of(pod) for pod in self.server.pods() if pod.spec.node_name)
        return sum(
            self.gpus[name] for name in gangs if team in (self.teams[name], _PARENTS[self.teams[name]])
        )

    def _started(self, pod):
        super()._started(pod)
        self.broken += [
            f"{team} passed its limit" for team, most in self.limits.items() if self._used(team) > most
        ]

    def _stopping(self, pod):
        super()._stopping(pod)
        self.deleted.append(pod.metadata.name)
        if any("claimant" in each.message for each in pod.status.conditions):
            self.reclaimed.append(pod.metadata.name)

    async def _stays_quiet(self):
        self.deleted.clear()
        await asyncio.sleep(_QUIET)
        if self.deleted:
            self.broken.append(f"reclaim goes on: {self.deleted}")

    async def _claim(self):
        """Its pods have one GPU each, and the quotas fit the cluster, so it is sure to find borrowers enough."""
        assert sum(self.quotas[each] for each in ("lab", "c", "late")) <= len(NODES) * Counted.gpus
        over = {team for team in "abc" if self._used(team) > self.quotas[team]}
        self._add("claimant", "late", _OWED, 1, -1)
        await asyncio.sleep(0.5)
        named = list(self.reclaimed)
        self._kill_now(self.random.choice([(), ("shim",), ("sidecar",), ("shim", "sidecar")]))
        for _ in range(_ROUND * 2):
            if len(self.sim.placed("claimant-")) == _OWED:
                break
            await asyncio.sleep(0.5)
        else:
            self.broken.append(f"the claimant still waits after the deletion of {self.deleted}")
        if self.reclaimed != named:
            self.broken.append(f"it took a second round: {named}, and then {self.reclaimed}")
        robbed = {self.teams[name.partition("-")[0]] for name in named} - over
        self.broken += [f"{team} was within its quota, and lost pods" for team in robbed]

    def _kill_now(self, names):
        self.storm = True
        self._kill(*names)
        self.storm = False
