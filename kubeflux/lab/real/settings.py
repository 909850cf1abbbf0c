"""How kubelet and containerd are set up to run where they may change no cgroup and no sysctl."""

import json
from collections.abc import Mapping
from typing import Any

from kubeflux.lab.control_plane import DRA_GATES
from kubeflux.lab.processes import LOOPBACK
from kubeflux.lab.real.image import IMAGE

_CONTAINERD = f"""\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
enable_cdi = true
cdi_spec_dirs = ["/run/cdi"]
disable_apparmor = true
disable_cgroup = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{ bin_dir = "/mnt/cni", conf_dir = "/mnt/networks" }}

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = "/mnt/bin/runtime" }}
"""

_RUNTIME = """\
#!/bin/sh
# The CPU manager updates containers with sets of made-up CPUs, which no kernel could apply.
for word; do [ "$word" = update ] && exit; done
LD_LIBRARY_PATH=/mnt/lib exec /mnt/bin/crun --cgroup-manager=disabled "$@"
"""

_NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {"type": "bridge", "isGateway": True, "ipam": {"type": "host-local", "subnet": "10.88.0.0/16"}}
    ],
}

_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {
        **{gate.partition("=")[0]: True for gate in DRA_GATES.partition("=")[2].split(",")},
        "KubeletInUserNamespace": True,
        "InPlacePodVerticalScaling": False,  # without cgroups for pods, it can make kubelet panic
    },
    "address": LOOPBACK,
    "readOnlyPort": 0,
    "healthzPort": 0,
    "tlsCertFile": "/mnt/kubelet.crt",
    "tlsPrivateKeyFile": "/mnt/kubelet.key",
    "authentication": {
        "x509": {"clientCAFile": "/mnt/ca.crt"},
        "anonymous": {"enabled": False},
        "webhook": {"enabled": False},
    },
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "oomScoreAdj": 0,
    "makeIPTablesUtilChains": False,
    "hairpinMode": "none",
    "resolvConf": "",
    # The host's swap, disk and memory are not the node's to act on.
    "failSwapOn": False,
    "localStorageCapacityIsolation": False,
    "evictionHard": {"memory.available": "0%"},
    "imageGCHighThresholdPercent": 100,
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    "nodeStatusUpdateFrequency": "1s",  # so that its GPUs show soon
}


def aligning(policy: str) -> dict[str, Any]:
    """kubelet's settings for aligning whole CPUs and GPUs under a topology manager policy."""
    return {"topologyManagerPolicy": policy, "cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}


def files(kubelet: Mapping[str, Any]) -> dict[str, str]:
    """The node's configuration by path, with these settings added to kubelet's."""
    return {
        "kubelet.json": json.dumps({**_KUBELET, **kubelet}),
        "containerd.toml": _CONTAINERD,
        "networks/pods.conflist": json.dumps(_NETWORK),
        "bin/runtime": _RUNTIME,
    }
