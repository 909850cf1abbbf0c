"""One real node, from its files to a Ready Node object.

The node's root is a user that owns nothing on the host, so the kernel refuses its writes there. Its process 1
reads a pipe from this process, so the node ends however its owner does. `boot.sh` is the other half.
"""

import asyncio
import os
import shutil
import socket
import subprocess
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from importlib import resources
from pathlib import Path
from typing import Any, NoReturn, Self

from kubeflux.lab import builders
from kubeflux.lab.builders import GPU, Strings
from kubeflux.lab.cluster import Cluster
from kubeflux.lab.control_plane import START_TIMEOUT
from kubeflux.lab.exporter import DEFAULT_PERIOD
from kubeflux.lab.processes import LOOPBACK, Scratch, free_port
from kubeflux.lab.real import host, image, plugins, settings
from kubeflux.lab.real.hardware import Hardware
from kubeflux.lab.real.relay import network_of, relay
from kuberuntime import kinds


class RealNode:
    """Use with `async with`. `kubelet` adds to the KubeletConfiguration.

    `folder` holds the node's /var/lib/kubelet as `kubelet`, and its /run/cdi as `cdi`.
    """

    def __init__(
        self,
        cluster: Cluster,
        name: str,
        hardware: Hardware,
        labels: Strings = None,
        kubelet: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self.hardware = name, hardware
        self._cluster, self._labels = cluster, labels or {}
        self._settings = {"port": free_port(), **(kubelet or {})}
        self._log = cluster.plane.directory / f"{name}.log"

    async def __aenter__(self) -> Self:
        programs = host.programs()
        async with AsyncExitStack() as stack:
            scratch = Scratch()  # not in the lab's folder, where a socket's path could be too long
            stack.callback(scratch.remove)
            self.folder = scratch.path
            self._write(programs)
            await self._register()
            await self._boot(programs, stack)
            sockets = self.folder / "kubelet/device-plugins"
            await self._until((sockets / "kubelet.sock").exists, "listens for device plugins")
            await stack.enter_async_context(plugins.device_plugin(sockets, self.hardware))
            await self._until(self._is_ready, "is ready")
            self._exit = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit.aclose()

    async def export(self) -> None:
        """Bring the node's NodeResourceTopology up to date."""
        api = self.folder / "kubelet/pod-resources/kubelet.sock"
        report = await plugins.topology(self.name, api, self.hardware, self._settings)
        await self._cluster.client.apply(kinds.NODE_RESOURCE_TOPOLOGY.raw, report, manager="lab", force=True)

    async def keep_exporting(self) -> NoReturn:
        while True:
            await asyncio.sleep(DEFAULT_PERIOD)
            await self.export()

    async def watch_over(self) -> NoReturn:
        """Fail as soon as the node does."""
        while True:
            self.check()
            await asyncio.sleep(1)

    def check(self) -> None:
        """Raise if kubelet or containerd has stopped."""
        if self._process.poll() is not None:
            last_words = "\n".join(self._log.read_text(errors="replace").splitlines()[-8:])
            raise ChildProcessError(f"the node {self.name} has stopped:\n{last_words}")

    def _write(self, programs: Mapping[str, Path]) -> None:
        folder, plane = self.folder, self._cluster.plane
        for name in ("bin", "cdi", "kubelet", "networks"):
            (folder / name).mkdir()
        for name, source in programs.items():  # boot.sh mounts the programs on these
            (Path.mkdir if source.is_dir() else Path.touch)(folder / name)
        for name, text in settings.files(self._settings).items():
            (folder / name).write_text(text)
        (folder / "bin/runtime").chmod(0o700)
        (folder / "boot.sh").write_text(resources.files(__package__).joinpath("boot.sh").read_text())
        (folder / "image.tar").write_bytes(image.pack(programs["bin/busybox"]))
        self.hardware.write(folder / "hardware")
        serving = plane.authority.issue(f"kubelet-{self.name}")
        shutil.move(serving.certificate, folder / "kubelet.crt")
        shutil.move(serving.key, folder / "kubelet.key")
        shutil.copy(plane.authority.certificate, folder / "ca.crt")
        shutil.copy(plane.kubeconfig, folder / "kubeconfig")
        for path in (*folder.rglob("*"), folder):
            os.chown(path, host.FIRST_ID, host.FIRST_ID)

    async def _register(self) -> None:
        """The API server reaches kubelet, for logs and exec, at the address that the Node has first."""
        labels = {"kubernetes.io/hostname": self.name, **self._labels}
        status = {"addresses": [{"type": "InternalIP", "address": LOOPBACK}]}
        await self._cluster.create(builders.manifest("v1", "Node", self.name, labels=labels, status=status))

    async def _boot(self, programs: Mapping[str, Path], stack: AsyncExitStack) -> None:
        mounts = [str(word) for target, source in programs.items() for word in (source, target)]
        gather = ["unshare", "--mount", "bash", f"{self.folder}/boot.sh", "gather", str(self.folder), *mounts]
        pause = [
            *host.BECOME_NOBODY,
            "unshare",
            "--user",
            "--net",
            "bash",
            "/mnt/boot.sh",
            "pause",
            self.name,
        ]
        with self._log.open("ab") as log:
            self._process = process = subprocess.Popen(
                [*gather, "--", *pause],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                cwd="/",
                env={"PATH": host.SYSTEM_PATH},
                umask=0o022,
                start_new_session=True,
            )
        stack.enter_context(process)  # leaving closes the pipe, and waits for the node's end
        assert process.stdin and process.stdout
        if not await asyncio.to_thread(process.stdout.readline):
            process.wait()
            self.check()
        for ids in ("uid_map", "gid_map"):
            Path(f"/proc/{process.pid}/{ids}").write_text(f"0 {host.FIRST_ID} {host.ID_COUNT}")
        inside = network_of(process.pid)
        await stack.enter_async_context(relay(self._cluster.plane.port, inside, socket.socket))
        await stack.enter_async_context(relay(self._settings["port"], socket.socket, inside))
        process.stdin.write(b"go\n")

    def _is_ready(self) -> bool:
        """A pod that is bound before the node has said what it holds is refused."""
        status = (self._cluster.nodes.get(self.name) or {}).get("status", {})
        conditions = {each["type"]: each["status"] for each in status.get("conditions", ())}
        gpus = int(status.get("allocatable", {}).get(GPU, 0))
        return conditions.get("Ready") == "True" and gpus == self.hardware.zones * self.hardware.gpus

    async def _until(self, condition: Callable[[], bool], what: str) -> None:
        def holds() -> bool:
            self.check()
            return condition()

        await self._cluster.eventually(holds, f"the node {self.name} {what}", START_TIMEOUT)
