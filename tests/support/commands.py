"""Runs the `kubeflux` command as a user would."""

import asyncio
import subprocess
from typing import NamedTuple

from kubeflux.lab.processes import KUBEFLUX


class Done(NamedTuple):
    status: int
    out: str
    err: str


async def kubeflux(*arguments, status=0, stdin=None):
    """Whatever it is given, it must end with this status and no traceback."""
    argv = [*KUBEFLUX, *map(str, arguments)]
    done = await asyncio.to_thread(
        subprocess.run, argv, input=stdin, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stdout + done.stderr
    return Done(done.returncode, done.stdout, done.stderr)
