"""One lab with one real kubelet serves all these tests, as a user would drive it. The last test kills it."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from kubeflux.lab import binaries
from kubeflux.lab import builders as b
from kubeflux.lab.processes import KUBEFLUX, Process
from kubeflux.lab.real import host
from kubeflux.lab.real.image import IMAGE
from tests.support.examples import EXAMPLES, example

OBSTACLE = host.obstacle()
pytestmark = pytest.mark.skipif(bool(OBSTACLE), reason=f"real kubelets cannot run here: {OBSTACLE}")

# What kubelet would change if it could.
SYSCTLS = ("vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops")


def host_state():
    cgroups = Path("/sys/fs/cgroup")
    return {
        "sysctls": [Path("/proc/sys", name).read_text() for name in SYSCTLS],
        "cgroups": [
            path for name in ("kubepods*", "k8s.io", "*/kubepods*", "*/k8s.io") for path in cgroups.glob(name)
        ],
        "mounts": Path("/proc/self/mounts").read_text(),
    }


def until(condition, what):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, f"it is still not so that {what}"
        time.sleep(0.05)
    return value


class Lab:
    def __init__(self, started):
        self.home, self._kubectl = Path(started["logs"]), started["kubectl"]
        self.node = (self.home / "gpu-0").resolve()
        self.env = {"KUBECONFIG": started["kubeconfig"]}

    def kubectl(self, *arguments, stdin=None):
        argv = [self._kubectl, f"--cache-dir={self.home / 'kubectl'}", *map(str, arguments)]
        done = subprocess.run(argv, env=self.env, input=stdin, capture_output=True, text=True, timeout=150)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def create(self, *manifests):
        self.kubectl("create", "--validate=false", "-f-", stdin="".join(map(json.dumps, manifests)))

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "-ojson"))

    def wait(self, condition, *what):
        self.kubectl("wait", f"--for={condition}", "--timeout=60s", *what)

    def start_driver(self):
        folders = ("--kubelet-dir", self.node / "kubelet", "--cdi-dir", self.node / "cdi")
        argv = [sys.executable, EXAMPLES / "dra/driver.py", "gpu-0", *folders]
        return Process(argv, self.home / "driver.log", self.env)

    def processes(self):
        """The name and the host's user of each one in the node's user namespace. Other labs may be running."""
        found, ours = {}, None
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
                namespace = (process / "ns/user").readlink()
                found[process] = (namespace, status["Name"].strip(), int(status["Uid"].split()[0]))
                if status["Name"].strip() == "kubelet" and (process / "root/mnt").samefile(self.node):
                    ours = namespace
        return {
            process: (name, uid) for process, (namespace, name, uid) in found.items() if namespace == ours
        }


@pytest.fixture(scope="module")
def before():
    return host_state()


@pytest.fixture(scope="module")
def lab(before, tmp_path_factory):
    host.programs()
    binaries.ensure("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")
    cache = tmp_path_factory.mktemp("cache")
    (cache / "kubeflux").mkdir()
    (cache / "kubeflux/tools").symlink_to(binaries.cache_directory() / "tools")
    env = os.environ | {"XDG_CACHE_HOME": str(cache)}
    options = ("--kubelet=real", "--nodes=1", "--numa-policy=single-numa-node", "-ojson")
    try:
        yield Lab(
            json.loads(subprocess.check_output([*KUBEFLUX, "lab", "up", "--name=real", *options], env=env))
        )
    finally:
        subprocess.run([*KUBEFLUX, "lab", "down", "--name=real"], env=env, check=True, capture_output=True)


def sleeper(name, claim=None, **amounts):
    script = "trap exit TERM; sleep inf & wait"
    pod = b.pod(name, containers=[b.container(image=IMAGE, command=["sh", "-c", script], **amounts)])
    if claim:
        pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": claim}]
        pod["spec"]["containers"][0]["resources"]["claims"] = [{"name": "gpu"}]
    return pod


def test_pi_is_computed(lab):
    lab.kubectl("apply", "-f", EXAMPLES / "pi.yaml")
    lab.wait("jsonpath={.status.succeeded}=4", "job/pi")
    digits = lab.kubectl("logs", "job/pi").strip()
    assert (digits[:22], digits[492:500]) == ("3.14159265358979323846", "83011949")


def test_kubelet_takes_the_zones_that_we_chose_and_refuses_the_pod_that_we_hold_back(lab):
    lab.create(sleeper("first", cpu=20, gpus=3), sleeper("second", cpu=20, gpus=3))
    lab.wait("condition=Ready", "pod/first", "pod/second")
    for pod in lab.get("pod/first", "pod/second")["items"]:
        gpus = lab.kubectl("exec", pod["metadata"]["name"], "--", "sh", "-c", "echo $NVIDIA_VISIBLE_DEVICES")
        chosen = json.loads(pod["metadata"]["annotations"]["kubeflux.io/placement"])["zones"]
        assert {f"node-{int(gpu) // 4}" for gpu in gpus.split(",")} == set(chosen)

    forced = sleeper("forced", gpus=2)  # two GPUs are free, but in different zones
    forced["spec"]["nodeName"] = "gpu-0"
    lab.create(sleeper("held", gpus=2))
    lab.wait("condition=PodScheduled=False", "pod/held")
    lab.create(forced)
    lab.wait("jsonpath={.status.reason}=TopologyAffinityError", "pod/forced")


def test_containers_see_the_devices_that_we_allocated_across_a_restart_of_the_driver(lab):
    device_class, template, job = example("dra/job.yaml")
    whole = b.device_request(
        device_class="gpu.example.com", selectors=["device.attributes['gpu.example.com'].card == 0"]
    )
    driver = lab.start_driver()
    try:
        until(lambda: "registered" in driver.output() or driver.returncode, "the driver is registered")
        assert driver.returncode is None, driver.output()
        lab.create(device_class, template, b.resource_claim("whole", whole), sleeper("keeps", claim="whole"))
        lab.wait("condition=Ready", "pod/keeps")
        driver.restart()
        until(lambda: driver.output().count("registered") == 2, "the driver is registered again")
        (result,) = lab.get("resourceclaim/whole")["status"]["allocation"]["devices"]["results"]
        seen = lab.kubectl("exec", "keeps", "--", "sh", "-c", "env | grep ^GPU_")
        assert (result["device"], seen) == ("gpu-0", "GPU_0=exclusive\n")

        lab.create(job)
        lab.kubectl("delete", "pod/keeps", "--wait=false")
        lab.wait("jsonpath={.status.succeeded}=2", "job/devices")
        seen = sorted(lab.kubectl("logs", "--selector=job-name=devices").split())
        assert seen[:2] == ["GPU_1_HALF_0=exclusive", "GPU_1_HALF_1=exclusive"]
        assert [(line[:6], line[-5:]) for line in set(seen[2:])] == [("GPU_2_", "=20Gi")] * 2
        until(lambda: not any((lab.node / "cdi").iterdir()), "every claim is unprepared")
    finally:
        driver.kill()


def test_the_node_is_nobody_on_the_host_and_nothing_is_left_after_a_kill(lab, before):
    lab.create(sleeper("last"))
    lab.wait("condition=Ready", "pod/last")
    processes = lab.processes()
    names, users = map(set, zip(*processes.values(), strict=True))
    assert names >= {"kubelet", "containerd", "sleep"}
    assert users == {host.FIRST_ID}
    assert host_state() == before

    os.kill(int(lab.home.with_suffix(".pid").read_text()), signal.SIGKILL)
    until(lambda: not lab.node.exists(), "the node's files are gone")
    until(lambda: not any((each / "root").exists() for each in processes), "the node's processes are gone")
