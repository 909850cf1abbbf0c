"""A real etcd and API server on loopback, with the controllers and the stock scheduler on request.

Everything here blocks and belongs to no event loop, so one control plane can serve many loops in turn.
"""

import base64
import http.client
import json
import secrets
import ssl
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import yaml

from kubeflux import crds
from kubeflux.lab import binaries
from kubeflux.lab.certificates import Authority
from kubeflux.lab.processes import LOOPBACK, Process, Scratch, free_port

START_TIMEOUT = 240.0
CRDS_PATH = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
WORKLOAD_CONTROLLERS = (
    "job",
    "garbagecollector",
    "resourceclaim-controller",
    "replicaset",
    "deployment",
    "statefulset",
    "persistentvolume-binder",
    "ephemeral-volume",
)
DRA_GATES = (
    "--feature-gates=DRAPartitionableDevices=true,DRAConsumableCapacity=true,"
    "DRADeviceTaints=true,DRAExtendedResource=true"
)
"""Alpha in the lab's release, and on by default in later ones. Every component of the lab needs the same."""


class ControlPlane:
    """Use as a context manager. `processes` holds "etcd", "apiserver" and whatever else was spawned."""

    def __init__(
        self,
        name: str = "lab",
        *,
        controllers: Sequence[str] = (),
        install_crds: bool = True,
        apiserver_flags: Sequence[str] = (),
        directory: Path | None = None,
    ) -> None:
        """Without a `directory`, the files go in a temporary one that is removed at the end."""
        self.name = name
        self.processes: dict[str, Process] = {}
        self.token = secrets.token_hex(16)
        self._controllers = controllers
        self._install_crds = install_crds
        self._apiserver_flags = apiserver_flags
        self._kept_directory = directory
        self._scratch: Scratch | None = None

    def __enter__(self) -> Self:
        try:
            self._start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        while self.processes:
            self.processes.popitem()[1].kill()
        if self._scratch:
            self._scratch.remove()

    def spawn(self, name: str, *argv: object, env: Mapping[str, str] | None = None) -> Process:
        """Run a program until the control plane stops, in place of any earlier one of this name."""
        if name in self.processes:
            self.processes.pop(name).kill()
        self.processes[name] = Process(argv, self.directory / f"{name}.log", env)
        return self.processes[name]

    def restart(self, name: str = "apiserver") -> None:
        """Start a process again, killing it first if need be, and wait until the API answers."""
        self.processes[name].restart()
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        for path in ("/readyz", "/api/v1/namespaces/default"):
            self._wait_for(path)

    def install(self, definitions: Iterable[Mapping[str, Any]]) -> None:
        """Create or update CustomResourceDefinitions, and wait until their objects are served."""
        served = []
        for definition in definitions:
            name, spec = definition["metadata"]["name"], definition["spec"]
            status, answer = self._request(
                "PATCH", f"{CRDS_PATH}/{name}?fieldManager=lab&force=true", definition
            )
            if status >= 300:
                raise ValueError(f"CustomResourceDefinition {name} was refused: {answer}")
            version = next(version["name"] for version in spec["versions"] if version["storage"])
            served.append((f"/apis/{spec['group']}/{version}", spec["names"]["plural"]))
        for group, plural in served:
            self._wait_for(group, containing=f'"{plural}"')
            self._wait_for(f"{group}/{plural}")

    def start_kube_scheduler(
        self, scheduler_name: str = "default-scheduler", extenders: Sequence[Mapping[str, Any]] = ()
    ) -> Process:
        """The stock scheduler, with its client's rate limit lifted so that comparisons are fair."""
        config = self.directory / "kube-scheduler.yaml"
        settings = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 10_000, "burst": 10_000},
            "leaderElection": {"leaderElect": False},
            "profiles": [{"schedulerName": scheduler_name}],
            "extenders": list(extenders),
        }
        config.write_text(json.dumps(settings))
        return self._run(
            "kube-scheduler", "kube-scheduler", f"--config={config}", "--secure-port=0", DRA_GATES
        )

    def write_kubeconfig(self, path: Path, user: Mapping[str, Any]) -> Path:
        """A kubeconfig for this cluster with other credentials, such as `{"token": ...}`."""
        authority = base64.b64encode(self.authority.certificate.read_bytes()).decode()
        cluster = {"server": self.url, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": self.name,
            "clusters": [{"name": self.name, "cluster": cluster}],
            "users": [{"name": self.name, "user": dict(user)}],
            "contexts": [{"name": self.name, "context": {"cluster": self.name, "user": self.name}}],
        }
        path.touch(mode=0o600)
        path.write_text(yaml.safe_dump(config))
        return path

    def _start(self) -> None:
        binaries.ensure("etcd", "kube-apiserver")
        if self._kept_directory:
            self.directory = self._kept_directory
        else:
            self._scratch = Scratch()
            self.directory = self._scratch.path
        self.authority = Authority(self.directory)
        self.port = free_port()
        self.url = f"https://{LOOPBACK}:{self.port}"
        self.tls = ssl.create_default_context(cafile=self.authority.certificate)
        self.kubeconfig = self.write_kubeconfig(self.directory / "kubeconfig", {"token": self.token})
        self._start_apiserver(self._start_etcd())
        self.wait_until_ready()
        if self._install_crds:  # before the garbage collector, which is slow to notice new kinds
            self.install(crds.load())
        if self._controllers:
            self._start_controllers()

    def _start_etcd(self) -> str:
        clients, peers = (f"http://{LOOPBACK}:{free_port()}" for _ in range(2))
        self._run(
            "etcd",
            "etcd",
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",  # a lab need not survive a power cut
        )
        return clients

    def _start_apiserver(self, etcd: str) -> None:
        serving, signing = self.authority.issue("apiserver"), self.authority.issue("service-accounts")
        tokens = self.directory / "tokens.csv"
        tokens.touch(mode=0o600)
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        self._run(
            "apiserver",
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={serving.certificate}",
            f"--tls-private-key-file={serving.key}",
            f"--client-ca-file={self.authority.certificate}",
            f"--kubelet-client-certificate={serving.certificate}",
            f"--kubelet-client-key={serving.key}",
            "--kubelet-preferred-address-types=InternalIP",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={signing.key}",
            f"--service-account-signing-key-file={signing.key}",
            "--service-account-issuer=https://lab.invalid",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--endpoint-reconciler-type=none",  # it refuses a loopback address
            # No controller makes default service accounts here, or lifts a new node's not-ready taint.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            DRA_GATES,
            "--runtime-config=resource.k8s.io/v1alpha3=true",  # DeviceTaintRules
            *self._apiserver_flags,
        )

    def _start_controllers(self) -> None:
        self._run(
            "controller-manager",
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(self._controllers)}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
            DRA_GATES,
            f"--flex-volume-plugin-dir={self.directory / 'volume-plugins'}",
        )

    def _run(self, name: str, program: str, *flags: str) -> Process:
        return self.spawn(name, binaries.ensure(program)[program], *flags)

    def _wait_for(self, path: str, containing: str = "") -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while time.monotonic() < deadline:
            for name in ("etcd", "apiserver"):
                if (process := self.processes[name]).returncode is not None:
                    raise ChildProcessError(
                        f"{name} stopped with status {process.returncode}:\n{process.output(5)}"
                    )
            try:
                status, answer = self._request("GET", path)
                if status == 200 and containing in answer:
                    return
            except (OSError, http.client.HTTPException):
                pass
            time.sleep(0.1)
        log = self.processes["apiserver"].output(5)
        raise TimeoutError(f"the API server did not serve {path} within {START_TIMEOUT:.0f} s:\n{log}")

    def _request(self, method: str, path: str, applied: Mapping[str, Any] | None = None) -> tuple[int, str]:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/apply-patch+yaml"}
        connection = http.client.HTTPSConnection(LOOPBACK, self.port, timeout=60, context=self.tls)
        try:
            connection.request(method, path, json.dumps(applied) if applied else None, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()
