"""Child processes and scratch folders that cannot outlive their owner.

Clean-up code does not run in a process that is killed. So each child shares a process group with a guard: a
shell that waits on a pipe from the owner. The kernel closes the pipe however the owner ends, and the guard
then kills the group, grandchildren included. A group of its own also keeps Ctrl-C from the child, which
lets the owner stop things in order.
"""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

KUBEFLUX = (sys.executable, "-P", "-m", "kubeflux")
LOOPBACK = "127.0.0.1"


def is_free(port: int) -> bool:
    with socket.socket() as probe, contextlib.suppress(OSError):
        probe.bind((LOOPBACK, port))
        return True
    return False


def free_port() -> int:
    """A port below the ephemeral range, where no outgoing connection takes it while its server restarts."""
    for port in random.SystemRandom().sample(range(15000, 32000), 100):
        if is_free(port):
            return port
    raise OSError(f"no free port on {LOOPBACK}")


def _guard(when_orphaned: str, *arguments: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", f"trap '' HUP INT TERM; read -r _; {when_orphaned}", "kubeflux-guard", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )


def _dismiss(guard: subprocess.Popen[bytes]) -> None:
    """Kill the guard's whole group. Its id cannot have been reused, as the guard is reaped only here."""
    if guard.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(guard.pid, signal.SIGKILL)
        guard.communicate()


class Scratch:
    """A private temporary folder."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="kubeflux-lab-"))
        self._guard = _guard('sleep 1; rm -rf -- "$1"', str(self.path))  # its writers die first

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        _dismiss(self._guard)


class Process:
    """A running program whose output is appended to a log."""

    def __init__(self, argv: Sequence[object], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.argv = [str(word) for word in argv]
        self.log = log
        self._env = {**os.environ, **(env or {})}
        self._start()

    def _start(self) -> None:
        self._guard = _guard("kill -s KILL 0")
        try:
            with self.log.open("ab") as log:
                self._child = subprocess.Popen(
                    self.argv,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=self._env,
                    process_group=self._guard.pid,
                )
        except BaseException:
            _dismiss(self._guard)
            raise

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def returncode(self) -> int | None:
        """None while it runs."""
        return self._child.poll()

    def output(self, last_lines: int = 0) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-last_lines:])

    def kill(self) -> None:
        _dismiss(self._guard)
        self._child.wait()

    def terminate(self, patience: float = 30) -> int:
        """Ask it to stop, kill it if it does not, and return its exit status."""
        self._child.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(patience)
        self.kill()
        return self._child.returncode

    def freeze(self) -> None:
        """Stop it with its sockets open, as a hung or cut-off peer would appear."""
        os.killpg(self._guard.pid, signal.SIGSTOP)
        self._guard.send_signal(signal.SIGCONT)

    def thaw(self) -> None:
        os.killpg(self._guard.pid, signal.SIGCONT)

    def restart(self) -> None:
        self.kill()
        self._start()
