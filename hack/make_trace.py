"""Prints a made-up job log for 16 nodes of 8 GPUs. With no arguments, it is examples/trace.csv."""

import argparse
import csv
import math
import random
import sys

GPUS, LOAD = 16 * 8, 0.85
# A name, how often it comes, its pods, the GPUs of each, and its usual minutes.
WORKLOADS = [
    ("smoke-test", 25, 1, 1, 5),
    ("evaluate", 25, 1, 2, 30),
    ("notebook", 12, 1, 1, 180),
    ("sweep", 15, 1, 8, 60),
    ("finetune", 14, 2, 8, 120),
    ("distil", 6, 4, 8, 180),
    ("pretrain", 3, 12, 8, 300),
]
TEAMS = {"vision": 3, "speech": 2, "language": 3}


def rows(count: int, rng: random.Random) -> list[tuple[object, ...]]:
    """Each user's runs of a workload last about alike, and ask for two to four times as long."""
    users = [
        (f"{team}-{number}", team, rng.uniform(0.5, 1.5))
        for team, size in TEAMS.items()
        for number in range(size)
    ]
    jobs, work = [], 0
    for name, _, pods, gpus, minutes in rng.choices(WORKLOADS, [each[1] for each in WORKLOADS], k=count):
        user, team, pace = rng.choice(users)
        usual = 60 * minutes * pace
        requested = 900 * math.ceil(usual * rng.uniform(2, 4) / 900)
        crashes = rng.random() < 0.1
        duration = min(
            round(rng.uniform(20, 300) if crashes else usual * rng.lognormvariate(0, 0.3)), requested
        )
        jobs.append((duration, pods, gpus, user, team, name, requested))
        work += duration * pods * gpus
    submits = sorted(round(rng.uniform(0, work / GPUS / LOAD)) for _ in jobs)
    return [(submit - submits[0], *job) for submit, job in zip(submits, jobs, strict=True)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    arguments, writer = parser.parse_args(), csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(("submit_s", "duration_s", "pods", "gpus_per_pod", "user", "team", "name", "requested_s"))
    writer.writerows(rows(arguments.jobs, random.Random(arguments.seed)))
