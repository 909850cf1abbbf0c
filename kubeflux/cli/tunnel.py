"""The way to a sidecar in a cluster, which listens only on its pod's loopback."""

import asyncio
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kubeflux.cli.common import DEFAULT_ADDRESS
from kubeflux.installation import leading_pod
from kuberuntime.client import Client
from kuberuntime.credentials import load_credentials

_PORT = DEFAULT_ADDRESS.rpartition(":")[2]  # the chart keeps the default


@contextmanager
def sidecar_address(kubeconfig: Path | None, context: str | None) -> Iterator[str]:
    """Of the leader's sidecar, while this lasts. Where the chart is not installed, it is the default."""

    async def find() -> tuple[str, str] | None:
        async with Client(load_credentials(kubeconfig, context)) as client:
            await client.check()
            return await leading_pod(client)

    if (leader := asyncio.run(find())) is None:
        yield DEFAULT_ADDRESS
        return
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
        try:
            yield _forwarded(kubectl, f"{namespace}/{pod}")
        finally:
            kubectl.terminate()


def _forwarded(kubectl: "subprocess.Popen[str]", pod: str) -> str:
    line = ""
    for line in kubectl.stdout or ():
        if found := re.match(r"Forwarding from (127\.0\.0\.1:\d+)", line):
            return found[1]
    raise ConnectionError(f"cannot reach the sidecar in pod {pod}: {line.strip()}")
