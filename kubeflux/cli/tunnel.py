"""The way to a sidecar in a cluster, which listens only on its pod's loopback."""

import asyncio
import re
import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kubeflux.cli.common import DEFAULT_ADDRESS
from kubeflux.installation import leading_pod
from kuberuntime.client import Client
from kuberuntime.credentials import Credentials, load_credentials

_PORT = DEFAULT_ADDRESS.rpartition(":")[2]  # the chart keeps the default
_PATIENCE = 15.0


@contextmanager
def sidecar_address(kubeconfig: Path | None, context: str | None) -> Iterator[str]:
    """Of the leader's sidecar, while this lasts. Where the chart is not installed, it is the default."""
    if (leader := asyncio.run(find_leader(load_credentials(kubeconfig, context)))) is None:
        yield DEFAULT_ADDRESS
        return
    with forwarded(leader, kubeconfig, context) as address:
        yield address


async def find_leader(credentials: Credentials) -> tuple[str, str] | None:
    async with Client(credentials) as client:
        await client.check()
        return await leading_pod(client)


@contextmanager
def forwarded(leader: tuple[str, str], kubeconfig: Path | None, context: str | None) -> Iterator[str]:
    if shutil.which("kubectl") is None:
        raise ValueError("reaching the sidecar in a cluster takes kubectl, which is not on PATH")
    namespace, pod = leader
    flags = {"kubeconfig": kubeconfig, "context": context, "namespace": namespace, "address": "127.0.0.1"}
    argv = [
        "kubectl",
        "port-forward",
        *(f"--{k}={v}" for k, v in flags.items() if v),
        f"pod/{pod}",
        f":{_PORT}",
    ]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as kubectl:
        give_up = threading.Timer(_PATIENCE, kubectl.terminate)
        give_up.start()
        try:
            address = _announced(kubectl, f"{namespace}/{pod}")
            give_up.cancel()
            yield address
        finally:
            give_up.cancel()
            kubectl.terminate()


def _announced(kubectl: "subprocess.Popen[str]", pod: str) -> str:
    line = ""
    for line in kubectl.stdout or ():
        if found := re.match(r"Forwarding from (127\.0\.0\.1:\d+)", line):
            return found[1]
    raise ConnectionError(f"cannot reach the sidecar in pod {pod}: {line.strip() or 'no answer'}")
