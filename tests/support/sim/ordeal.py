"""One seeded run under faults, judged by the three promises; and each safeguard, with a way to take it out."""

import asyncio
from contextlib import nullcontext
from typing import NamedTuple
from unittest.mock import patch

from kubeflux.lab import builders as b
from kubeflux.shim.assessment import live_pods
from kubeflux.shim.marks import is_preempted
from kubeflux.shim.writes import persist
from kuberuntime import kinds
from sidecar.annotations import read_placement
from tests.support.sim.clock import simulate
from tests.support.sim.world import REQUEST_DEADLINE, World

_STORM, _CALM = 40, 90
_CONFIG = {"gangs": {"timeout": "20s"}}


async def _nothing(*_):
    return True


async def _read_only(api, key, uid, version=None, bound=False):
    """A fence that looks at the pod and does not change it."""
    return await persist("read", lambda: api.get(kinds.POD, key))


def _any_live_member(roster, record):
    """Witnesses that do not ask whether the gang once had its minimum."""
    pods = live_pods(roster, record.pods.values())
    return {pod.uid: placement for pod in pods if (placement := read_placement(pod.metadata.annotations))}


class Safeguard(NamedTuple):
    target: str
    stand_in: object
    seed: int
    """Tried first, to save time. It drifts with the shim's timing; hack/simulate.py prints a fresh one."""


SAFEGUARDS = {
    "a new session restates the binds in doubt": Safeguard(
        "kubeflux.shim.link.Link._restated", lambda _: [], 19
    ),
    "a bind in doubt is fenced before its room is released": Safeguard(
        "kubeflux.shim.flight.fence", _read_only, 84
    ),
    "a dead shim's binds are fenced": Safeguard("kubeflux.shim.recovery.fence", _read_only, 39),
    "calls of an old session are refused": Safeguard("sidecar.engine.Engine.check", lambda *_: None, 6),
    "a consistent read comes first": Safeguard("tests.support.sim.server.Watches.catch_up", _nothing, 126),
    "a slot outlives its node": Safeguard("sidecar.tenancy.Tenancy.may_be_bound", lambda *_: False, 156),
    "a half-bound gang is found after a restart": Safeguard(
        "kubeflux.shim.forming.recover", lambda *_: None, 1
    ),
    "a half-bound gang is released at its deadline": Safeguard("kubeflux.shim.forming.disband", _nothing, 1),
    "a gang that ran is told from a half-bound one": Safeguard(
        "kubeflux.shim.forming._witnesses", _any_live_member, 274
    ),
    "the slot of a pod that has gone is released": Safeguard(
        "kubeflux.shim.scheduler.Scheduler._on_pod", lambda *_: None, 27
    ),
}


def broken_promises(seed, without=None):
    with patch(*SAFEGUARDS[without][:2]) if without else nullcontext():
        return simulate(_run(seed))


async def _run(seed):
    return await _Ordeal(seed).run()


class _Ordeal:
    def __init__(self, seed):
        self.world = world = World(_CONFIG, seed)
        self.server, self.random = world.server, world.random
        self.manifests, self.sizes, self.reached = {}, {}, set()
        self.storm, self.shim_deaths, self.replaced = True, [-1e9], []
        self.lost_while_bound, self.whole_in_turn = {}, set()
        self.ran_with = {}
        """For each pod that ran in a whole gang, the uids of that gang."""
        self.released_though_whole = []
        self.server.on_bind, self.server.on_delete = self._started, self._stopping
        world.on_step = lambda: self.storm and self.random.random() < 0.01 and self._later(0, self._crash)

    async def run(self):
        world, rng = self.world, self.random
        self.server.create(b.nodes(3, gpus=4))
        world.trouble = rng.choice([0.02, 0.1, 0.3])
        world.start()
        for number in range(7):
            self._later(rng.uniform(0, _STORM - 10), self._submit, f"g{number}")
        for _ in range(3):
            self._later(
                rng.uniform(0, _STORM), rng.choice([self._crash, self._lose_a_pod, self._replace_a_node])
            )
        await asyncio.sleep(_STORM)
        self.storm, world.trouble = False, 0
        await asyncio.sleep(REQUEST_DEADLINE * 2)
        # A gang that can never be completed binds, is released and tries again, so look for one that stays half bound.
        stranded = self._half_bound()
        for _ in range(_CALM // 5):
            await asyncio.sleep(5 if stranded else 0)
            stranded &= self._half_bound()
        self.server.refuses.clear()
        await asyncio.sleep(_CALM)
        broken = [f"overbooked: {each}" for each in self.server.overbooked] + [
            f"stranded: {each}" for each in stranded
        ]
        broken += [f"released after it ran: {uid}" for uid in self.released_though_whole]
        return broken + self._leaks() + [f"crashed: {error!r}" for error in world.crashes]

    def _later(self, delay, act, *arguments):
        asyncio.get_running_loop().call_later(delay, act, *arguments)

    # The workload, with an owner that replaces what is deleted, and a kubelet

    def _submit(self, name):
        rng = self.random
        self.sizes[name] = size = rng.randint(1, 4)
        group, *pods = b.gang(name, size, gpus=rng.choice([1, 2, 2, 3]), priority=rng.choice([0, 0, 0, 5]))
        self.manifests |= {pod["metadata"]["name"]: pod for pod in pods}
        if size > 1 and rng.random() < 0.2:
            self.server.refuses.add(f"{name}-0")
        self.server.create(group, pods)
        if rng.random() < 0.15:  # trouble just as it is being bound, and a rival for its room
            self._later(rng.uniform(0.005, 0.025), rng.choice([self._crash, self._replace_a_node]))
            self._later(
                0.05, self.server.create, b.pod(f"rival{name}", gpus=3, priority=5, preemptionPolicy="Never")
            )

    def _members(self, name):
        return [pod for index in range(self.sizes[name]) if (pod := self.server.pod(f"{name}-{index}"))]

    def _started(self, pod):
        name = pod.metadata.name.partition("-")[0]
        if name in self.sizes and all(map(self._is_or_was_just_bound, self._members(name))):
            self.whole_in_turn.add(name)
        if name not in self.sizes:
            self._later(10, self._if_still, pod, lambda pod: self.server.remove(kinds.POD, pod.metadata.key))
        elif sum(bool(each.spec.node_name) for each in self._members(name)) == self.sizes[name]:
            self.reached.add(name)
            if not any(each.finished or each.metadata.deletion_timestamp for each in self._members(name)):
                uids = {each.uid for each in self._members(name)}
                self.ran_with |= dict.fromkeys(uids, uids)
            runtime = self.random.choice([0.05, 3, 10, 1000])
            for each in self._members(name):
                self._later(
                    runtime,
                    self._if_still,
                    each,
                    lambda pod: self.server.set_phase(pod.metadata.name, "Succeeded"),
                )

    def _is_or_was_just_bound(self, pod):
        since = asyncio.get_running_loop().time() - self.lost_while_bound.get(pod.metadata.name, -1e9)
        return pod.spec.node_name or since < 2 * REQUEST_DEADLINE

    def _stopping(self, pod):
        if pod.uid in self.ran_with and not is_preempted(pod) and not self._lost_one_unseen(pod):
            self.released_though_whole.append(pod.uid)
        self._later(self.random.uniform(0, 2), self._if_still, pod, self._replace)

    def _if_still(self, pod, act):
        if (current := self.server.pod(pod.metadata.name)) and current.uid == pod.uid:
            act(current)

    def _replace(self, pod):
        if not pod.spec.node_name:
            self.replaced.append((asyncio.get_running_loop().time(), pod.metadata.name.partition("-")[0]))
        self.server.remove(kinds.POD, pod.metadata.key)
        self.server.create(self.manifests.get(pod.metadata.name, []))

    # Faults

    def _crash(self):
        victims = [
            name
            for name in self.random.choice([["shim"], ["sidecar"], ["shim", "sidecar"]])
            if self.world.is_running(name)
        ]
        for name in victims if self.storm else ():
            if name == "shim":
                self.shim_deaths.append(asyncio.get_running_loop().time())
            self.world.kill(name)
            self._later(self.random.uniform(0.1, 2), self._restart, name)

    def _restart(self, name):
        """When neither process remembers a dead shim's binds, it is the Lease that outlasts them."""
        wait = self.shim_deaths[-1] + REQUEST_DEADLINE - asyncio.get_running_loop().time()
        if (name == "sidecar" and wait > 0) or (
            name == "shim" and wait > 0 and not (self.world.books and self.world.books.opened.is_set())
        ):
            self._later(wait + 0.01, self._restart, name)
        else:
            getattr(self.world, f"start_{name}")()

    def _lose_a_pod(self):
        if pods := self.server.pods():
            pod = self.random.choice(pods)
            if pod.spec.node_name:
                self.lost_while_bound[pod.metadata.name] = asyncio.get_running_loop().time()
            if (
                pod.uid in self.ran_with and self.random.random() < 0.5
            ):  # so that it looks half bound for long
                self.server.refuses.add(pod.metadata.name)
            self._replace(pod)

    def _replace_a_node(self):
        name = f"n{self.random.randrange(3)}"
        if name in self.server.objects[kinds.NODE]:
            self.server.remove(kinds.NODE, name)
            self._later(self.random.uniform(0, 3), self.server.create, b.node(name, gpus=4))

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

    def _lost_one_unseen(self, pod):
        """Another of those limits: a member was bound and deleted, and a relist skipped all of that."""
        return self.ran_with[pod.uid] - self.world.shown_bound - {each.uid for each in self.server.pods()}

    def _leaks(self):
        engine = self.world.books.engine
        booked = {uid: tenant.host.name for uid, tenant in engine.context.tenants.items()}
        live = {
            pod.uid: pod.spec.node_name
            for pod in self.server.pods()
            if pod.spec.node_name and not pod.finished
        }
        leaks = [] if booked == live else [f"leaked: the ledger has {booked}, and the cluster {live}"]
        free = [4 - self.server.used.get(name, {}).get(b.GPU, 0) for name in self.server.objects[kinds.NODE]]
        for name in () if engine.planner.plans else self.sizes:
            waiting = [pod for pod in self._members(name) if not pod.spec.node_name]
            gpus = int(waiting[0].spec.containers[0].resources.requests[b.GPU]) if waiting else 0
            if waiting and sum(each // gpus for each in free) >= len(waiting):
                leaks.append(f"leaked: {name} waits, and there is room")
        return leaks
