"""One seeded run under faults, judged by the promises."""

import asyncio

from kubeflux.lab import builders as b
from kubeflux.shim.marks import is_preempted
from kubeflux.sim.clock import simulate
from kubeflux.sim.controllers import TRACKING, JobController
from kuberuntime import kinds
from tests.support.sim.network import REQUEST_DEADLINE, Fate, UnreliableCluster
from tests.support.sim.stress import FLOODED, STORMS, marking, reporting, taking_room

_STORM, _CALM = 40, 90
_MOMENT, _BETWEEN_STRIKES = 0.01, 12
_CONFIG = {"gangs": {"timeout": "20s"}, "sidecar": {"numa": {"staleAfter": "12s"}}}
NODES = ("n0", "n1", "n2")


def broken_promises(seed, stress=None):
    async def main():
        run = _StressRun(seed, stress) if stress else StormRun(seed, STORMS[seed % len(STORMS)])
        return await run.run()

    return simulate(main())


def broken_in_floods(seed):
    async def main():
        return await _FloodRun(seed, FLOODED[seed % len(FLOODED)]).run()

    return simulate(main())


class _Run:
    def __init__(self, seed, workload):
        self.sim = sim = UnreliableCluster(_CONFIG, seed)
        self.server, self.random = sim.server, sim.random
        self.workload, self.hardware = workload, workload.hardware(sim)
        JobController(self.server)
        self.gpus, self.jobs = {}, set()
        self.manifests, self.sizes, self.reached = {}, {}, set()
        self.storm, self.shim_deaths, self.replaced = True, [-1e9], []
        self.lost_while_bound, self.whole_in_turn = {}, set()
        self.ran_with = {}
        """For each pod that ran in a whole gang, the uids of that gang."""
        self.released_though_whole, self.counted_as_failed, self.preempted = [], [], set()
        self.server.on_bind, self.server.on_delete = self._started, self._stopping

    async def run(self):
        sim, rng = self.sim, self.random
        self.hardware.install(NODES)
        self._begin_faults()
        sim.start()
        for number in range(self.workload.gangs):
            self._later(rng.uniform(0, _STORM - 10), self._submit, f"g{number}")
        await asyncio.sleep(_STORM)
        self.storm, sim.trouble, sim.lagging = False, 0, None
        await asyncio.sleep(REQUEST_DEADLINE * 2)
        # A gang that can never be completed binds, is released and tries again, so look for one that stays half bound.
        stranded, maimed = self._half_bound(), self._half_preempted()
        for _ in range(_CALM // 5):
            await asyncio.sleep(5 if stranded or maimed else 0)
            stranded &= self._half_bound()
            maimed &= self._half_preempted()
        self.server.refuses.clear()
        await asyncio.sleep(_CALM)
        broken = [f"overbooked: {each}" for each in self.server.overbooked] + [
            f"stranded: {each}" for each in stranded
        ]
        broken += [f"released after it ran: {uid}" for uid in self.released_though_whole]
        broken += [f"half preempted: {uid}" for uid in maimed]
        broken += [f"its Job counts our deletion as a failure: {uid}" for uid in self.counted_as_failed]
        return broken + self._leaks() + [f"crashed: {error!r}" for error in sim.crashes]

    def _later(self, delay, act, *arguments):
        asyncio.get_running_loop().call_later(delay, act, *arguments)

    # The workload, with an owner that replaces what is deleted, and a kubelet

    def _submit(self, name):
        rng = self.random
        self.sizes[name] = size = rng.choice(self.workload.sizes)
        self.gpus[name], priority = rng.choice(self.workload.gpus), rng.choice(self.workload.priorities)
        if self.workload.newest_first:
            priority = len(self.sizes)
        if size > 1 and rng.random() < self.workload.share_refused:
            self.server.refuses.add(f"{name}-0")
        if rng.random() < self.workload.share_of_jobs:
            self.jobs.add(name)
            (shape,) = self.hardware.shapes([name], self.gpus[name])
            self.server.create(b.job(name, size, priority=priority, **shape))
        else:
            names = [f"{name}-{rank}" for rank in range(size)]
            for each, shape in zip(names, self.hardware.shapes(names, self.gpus[name]), strict=True):
                self.manifests[each] = b.pod(each, group=name, priority=priority, **shape)
            self.server.create(b.pod_group(name, size), map(self.manifests.get, names))

    def _submit_rival(self, name):
        (shape,) = self.hardware.shapes([name], 3)
        self.server.create(b.pod(name, priority=5, preemptionPolicy="Never", **shape))

    def _members(self, name):
        """A Job replaces a pod, under a new name, as soon as that is terminating."""
        pods = (pod for pod in self.server.pods() if gang_of(pod) == name)
        return [pod for pod in pods if not (name in self.jobs and pod.metadata.deletion_timestamp)]

    def _started(self, pod):
        name = gang_of(pod)
        if name in self.sizes and self._bound_or_just_lost(name) >= self.sizes[name]:
            self.whole_in_turn.add(name)
        if name not in self.sizes:
            self._later(10, self._if_still, pod, lambda pod: self.server.remove(kinds.POD, pod.metadata.key))
        elif sum(bool(each.spec.node_name) for each in self._members(name)) == self.sizes[name]:
            self.reached.add(name)
            if not any(each.finished or each.metadata.deletion_timestamp for each in self._members(name)):
                uids = {each.uid for each in self._members(name)}
                self.ran_with |= dict.fromkeys(uids, uids)
            runtime = self.random.choice(self.workload.run_times)
            for each in self._members(name):
                self._later(
                    runtime,
                    self._if_still,
                    each,
                    lambda pod: self.server.set_phase(pod.metadata.name, "Succeeded"),
                )

    def _bound_or_just_lost(self, name):
        lately = asyncio.get_running_loop().time() - 2 * REQUEST_DEADLINE
        lost = {each for each, when in self.lost_while_bound.items() if when > lately}
        bound = {pod.metadata.name for pod in self._members(name) if pod.spec.node_name}
        return len(bound | {each for each in lost if each.startswith(f"{name}-")})

    def _stopping(self, pod):
        if TRACKING in pod.metadata.finalizers:
            self.counted_as_failed.append(pod.uid)
        if is_preempted(pod):
            self.preempted.add(pod.uid)
        if pod.uid in self.ran_with and not is_preempted(pod) and not self._lost_one_unseen(pod):
            self.released_though_whole.append(pod.uid)
        self._later(self.random.uniform(0, 2), self._if_still, pod, self._replace)

    def _if_still(self, pod, act):
        if (current := self.server.pod(pod.metadata.name)) and current.uid == pod.uid:
            act(current)

    def _replace(self, pod):
        if not pod.spec.node_name:
            self.replaced.append((asyncio.get_running_loop().time(), gang_of(pod)))
        self.server.remove(kinds.POD, pod.metadata.key)
        self.server.create(self.manifests.get(pod.metadata.name, []))

    # Faults

    def _begin_faults(self):
        raise NotImplementedError

    def _kill(self, *names):
        for name in filter(self.sim.is_running, names if self.storm else ()):
            if name == "shim":
                self.shim_deaths.append(asyncio.get_running_loop().time())
            self.sim.kill(name)
            self._later(self.random.uniform(0.1, 2), self._restart, name)

    def _restart(self, name):
        """When neither process remembers a dead shim's binds, it is the Lease that outlasts them."""
        wait = self.shim_deaths[-1] + REQUEST_DEADLINE - asyncio.get_running_loop().time()
        if (name == "sidecar" and wait > 0) or (
            name == "shim" and wait > 0 and not (self.sim.allocator and self.sim.allocator.opened.is_set())
        ):
            self._later(wait + 0.01, self._restart, name)
        else:
            getattr(self.sim, f"start_{name}")()

    def _lose(self, pod, for_long):
        """`for_long`, its replacement cannot be bound, so that its gang looks half bound."""
        if pod.spec.node_name:
            self.lost_while_bound[pod.metadata.name] = asyncio.get_running_loop().time()
        if for_long and pod.uid in self.ran_with:
            self.server.refuses.add(pod.metadata.name)
        self._replace(pod)

    def _replace_node(self, name, away):
        if name in self.server.objects[kinds.NODE]:
            self.server.remove(kinds.NODE, name)
            self._later(away, self.server.create, self.hardware.node(name))

    # The promises

    def _half_bound(self):
        """But for the limits that docs/failures.md gives, where a member goes at an unlucky moment."""
        excused = self.whole_in_turn | {
            name
            for when, name in self.replaced
            if any(abs(when - death) < _STORM / 2 for death in self.shim_deaths)
        }
        pods = (pod for name in self.sizes.keys() - self.reached - excused for pod in self._members(name))
        return {pod.uid for pod in pods if pod.spec.node_name and not pod.metadata.deletion_timestamp}

    def _half_preempted(self):
        """Pods that still run, though they were marked, or lost a peer to preemption and have not been whole since."""
        pods = (pod for pod in self.server.pods() if not (pod.finished or pod.metadata.deletion_timestamp))
        return {
            pod.uid for pod in pods if is_preempted(pod) or self.ran_with.get(pod.uid, set()) & self.preempted
        }

    def _lost_one_unseen(self, pod):
        """Another of those limits: a member was bound and deleted, and a relist skipped all of that."""
        return self.ran_with[pod.uid] - self.sim.shown_bound - {each.uid for each in self.server.pods()}

    def _leaks(self):
        engine = self.sim.allocator.engine
        booked = {uid: tenant.node.name for uid, tenant in engine.context.pods.items()}
        live = {
            pod.uid: pod.spec.node_name
            for pod in self.server.pods()
            if pod.spec.node_name and not pod.finished
        }
        leaks = [] if booked == live else [f"leaked: the ledger has {booked}, and the cluster {live}"]
        leaks += [f"leaked: {each}" for each in self.hardware.leaks()]
        for name in () if engine.backfill.plans else self.sizes:
            waiting = [pod for pod in self._members(name) if not pod.spec.node_name]
            if waiting and self.hardware.has_room(waiting, self.gpus[name]):
                leaks.append(f"leaked: {name} waits, and there is room")
        return leaks


class StormRun(_Run):
    def _begin_faults(self):
        sim, rng = self.sim, self.random
        sim.trouble = rng.choice([0.02, 0.1, 0.3])
        sim.on_step = lambda: self.storm and rng.random() < 0.01 and self._later(0, self._crash)
        sim.on_send = self._strike_at_a_delicate_write
        for _ in range(3):
            self._later(
                rng.uniform(0, _STORM), rng.choice([self._crash, self._lose_a_pod, self._replace_a_node])
            )

    def _submit(self, name):
        super()._submit(name)
        rng = self.random
        if rng.random() < 0.15:  # trouble just as it is being bound, and a rival for its room
            self._later(rng.uniform(0.005, 0.025), rng.choice([self._crash, self._replace_a_node]))
            self._later(0.05, self._submit_rival, f"rival{name}")

    def _strike_at_a_delicate_write(self, *request):
        """Chance alone seldom kills a shim while it takes a device or a volume, or marks a victim."""
        if self.storm and (taking_room(*request) or marking(*request)) and self.random.random() < 0.08:
            self._later(self.random.uniform(0, 0.005), self._crash)

    def _crash(self):
        self._kill(*self.random.choice([["shim"], ["sidecar"], ["shim", "sidecar"]]))

    def _lose_a_pod(self):
        if pods := self.server.pods():
            self._lose(self.random.choice(pods), for_long=self.random.random() < 0.5)

    def _replace_a_node(self):
        self._replace_node(self.random.choice(NODES), self.random.uniform(0, 3))


class _FloodRun(StormRun):
    """Like lone preemptors come in floods, and so choose their victims as crowds. Each runs only briefly."""

    def _begin_faults(self):
        super()._begin_faults()
        for number in range(2):
            self._later(self.random.uniform(10, _STORM - 5), self._flood, f"flood{number}")

    def _flood(self, name):
        rng = self.random
        names, priority = [f"{name}-{rank}" for rank in range(rng.randint(3, 8))], rng.choice((3, 9, 9))
        shapes = self.hardware.shapes(names, rng.choice((1, 1, 2)))
        self.server.create(
            b.pod(each, priority=priority, **shape) for each, shape in zip(names, shapes, strict=True)
        )

    def _leaks(self):
        pods = (pod for pod in self.server.pods() if gang_of(pod).startswith("flood"))
        waiting = [pod for pod in pods if pod.spec.priority == 9 and not pod.spec.node_name]
        return super()._leaks() + [f"{pod.metadata.name} outranks all, and waits" for pod in waiting]


class _StressRun(_Run):
    def __init__(self, seed, stress):
        super().__init__(seed, stress.workload)
        self.stress, self.struck = stress, -_BETWEEN_STRIKES

    def _begin_faults(self):
        self.sim.on_send, self.sim.lagging = self._strike, self.stress.lagging

    def _strike(self, *request):
        stress, time = self.stress, asyncio.get_running_loop().time()
        if self.storm and stress.fate and reporting(*request):
            return Fate.LOST  # a report changes its pod, which would void a late bind as a fence does
        if not (self.storm and stress.moment(*request)):
            return None
        if time > self.struck + _BETWEEN_STRIKES:
            self.struck = time
            for fault in stress.faults:
                self._later(stress.after, getattr(self, fault), *request)
        return stress.fate if time < self.struck + _MOMENT else None

    def kill_shim(self, *_):
        self._kill("shim")

    def kill_sidecar(self, *_):
        self._kill("sidecar")

    def send_rivals(self, *_):
        for node in NODES:
            self._submit_rival(f"rival{self.struck:.0f}{node}")

    def replace_its_node(self, verb, kind, key, binding):
        self._replace_node(binding["target"]["name"], 0.1)

    def lose_its_pod(self, verb, kind, key, binding):
        if pod := self.server.objects[kinds.POD].get(key):
            self._lose(pod, for_long=True)

    def withdraw_waiting_gangs(self, *_):
        for members in map(self._members, self.sizes):
            if not any(pod.spec.node_name for pod in members):
                self.sim.remove(*(pod.metadata.name for pod in members))


def gang_of(pod):
    return pod.metadata.name.partition("-")[0]
