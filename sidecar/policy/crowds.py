"""Lone preemptors that chose their victims as one gang: which victims are whose."""

import math
from collections.abc import Hashable, Iterable, Sequence

from sidecar.api.wire import Victim


def share_out(
    victims: Sequence[Victim], nodes: Sequence[str], ties: Iterable[tuple[str, str]] = ()
) -> list[list[Victim]]:
    """For the preemptor on each of the `nodes`. Every victim is somebody's, and pods that go together stay together.

    Those on other nodes, which free a team's limit or lift a rule, are for the preemptors that have none.
    """
    preemptors: dict[str, list[int]] = {}
    for place, node in enumerate(nodes):
        preemptors.setdefault(node, []).append(place)
    on_node: dict[str, list[list[Victim]]] = {}
    elsewhere = []
    for job in _jobs(victims, ties):
        if not (planned := preemptors.keys() & {victim.node for victim in job}):
            elsewhere.append(job)
        for node in planned:
            on_node.setdefault(node, []).append(job)
    shares: list[list[Victim]] = [[] for _ in nodes]
    for node, here in on_node.items():
        _deal(here, [shares[place] for place in preemptors[node]])
    _deal(elsewhere, [share for share in shares if not share] or shares[:1])
    return shares


def _jobs(victims: Sequence[Victim], ties: Iterable[tuple[str, str]]) -> list[list[Victim]]:
    """What is deleted all or not at all: a gang that goes whole, and a driver with the pods that it is tied to."""
    jobs: dict[Hashable, list[Victim]] = {}
    job_of = {}
    for victim in victims:
        job_of[victim.uid] = jobs.setdefault(victim.gang if victim.whole else victim.uid, [])
        job_of[victim.uid].append(victim)
    for driver, worker in ties:
        if (joined := job_of[driver]) is not (led := job_of.get(worker, joined)):
            job_of |= {each.uid: joined for each in led}
            joined += led
            led.clear()
    return [job for job in jobs.values() if job]


def _deal(jobs: Sequence[list[Victim]], shares: Sequence[list[Victim]]) -> None:
    """Evenly. A job that makes room for several preemptors is in the share of each."""
    for place, share in enumerate(shares):
        first, last = place * len(jobs) // len(shares), math.ceil((place + 1) * len(jobs) / len(shares))
        share.extend(victim for job in jobs[first:last] for victim in job)
