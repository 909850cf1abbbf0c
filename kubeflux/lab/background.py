"""Starts and stops labs that stay up after the command has returned.

A lab is one detached process, `kubeflux.lab.keeper`, that owns all the others. It holds a lock on a file
with its process id for as long as it lives, so an id left by a crash or a reboot is never signalled.
"""

import contextlib
import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import TextIO

import msgspec

from kubeflux.lab import binaries

_STOP_PATIENCE = 30.0


class Plan(msgspec.Struct, frozen=True):
    name: str
    nodes: int
    scheduler: bool = True
    listen: str | None = None
    numa_policy: str | None = None
    real_kubelets: bool = False
    busy: bool = False


class Lab(msgspec.Struct, frozen=True):
    name: str
    nodes: int
    kubeconfig: str
    kubectl: str
    scheduler: str | None
    logs: str


def directory(name: str) -> Path:
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,39}", name):
        raise ValueError(f"--name {name!r}: use up to 40 lower-case letters, digits and dashes")
    return binaries.cache_directory() / "labs" / name


def up(plan: Plan) -> Lab:
    home = directory(plan.name)
    home.parent.mkdir(parents=True, exist_ok=True)
    with home.with_suffix(".pid").open("a") as lock:
        if not _try_lock(lock):
            raise ValueError(
                f"the lab {plan.name} is already up, with the kubeconfig {home / 'kubeconfig'}; "
                f"stop it with `kubeflux lab down --name {plan.name}`, or choose another --name"
            )
        lock.truncate(0)
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(mode=0o700)
        with (home / "lab.log").open("w") as log:
            keeper = subprocess.Popen(
                [sys.executable, "-P", "-m", "kubeflux.lab.keeper", msgspec.json.encode(plan)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        print(keeper.pid, file=lock)
    return _await_report(keeper, home)


def _await_report(keeper: subprocess.Popen[bytes], home: Path) -> Lab:
    assert keeper.stdout
    try:
        with keeper.stdout:
            if report := keeper.stdout.readline():
                return msgspec.json.decode(report, type=Lab)
        last_words = "\n".join((home / "lab.log").read_text(errors="replace").splitlines()[-20:])
        raise ChildProcessError(f"the lab did not start (its logs are in {home}): {last_words}")
    except BaseException:
        keeper.terminate()
        keeper.wait()
        raise


def down(name: str) -> bool:
    """Stop a lab and remove its files. False if it was not running."""
    home = directory(name)
    if not home.with_suffix(".pid").exists():
        return False
    with home.with_suffix(".pid").open() as lock:
        was_running = False
        deadline = time.monotonic() + _STOP_PATIENCE
        while not _try_lock(lock):
            lock.seek(0)
            overdue = time.monotonic() > deadline
            if (pid := lock.read().strip()) and (overdue or not was_running):
                was_running = True
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL if overdue else signal.SIGTERM)
            time.sleep(0.05)
        shutil.rmtree(home, ignore_errors=True)
    return was_running


def _try_lock(file: TextIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
