"""The image and the chart, on a cluster whose pods really run. `make test-kind` runs this."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from kubeflux.lab.binaries import ensure

ROOT = Path(__file__).parents[2]
HAS_DOCKER = (
    shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0
)
pytestmark = [pytest.mark.kind, pytest.mark.skipif(not HAS_DOCKER, reason="needs a Docker engine")]


def test_a_job_and_a_gang_run_on_kind(kind_cluster, monkeypatch):
    subprocess.run(["make", "image", "IMAGE=kubeflux:kind"], cwd=ROOT, check=True)
    kind_cluster.load_docker_image("kubeflux:kind")
    helm = [
        ensure("helm")["helm"],
        "--kubeconfig",
        kind_cluster.kubeconfig_path,
        "install",
        "kubeflux",
        "--wait",
    ]
    subprocess.run([*helm, ROOT / "charts/kubeflux", "--set=image.tag=kind,crds.podGroup=true"], check=True)
    for name in ("pi.yaml", "podgroup.yaml"):
        kind_cluster.kubectl("apply", "-f", str(ROOT / "examples" / name))
    kind_cluster.kubectl("wait", "--timeout=10m", "--for=condition=Complete", "job/pi")
    kind_cluster.kubectl("wait", "--timeout=5m", "--for=jsonpath={.status.phase}=Finished", "podgroup/mpi")
    assert kind_cluster.kubectl("logs", "job/pi").startswith("3.14159")
    # The plugin runs `kubectl port-forward`, and pytest-kind's copy has another name.
    monkeypatch.setenv("PATH", str(ensure("kubectl")["kubectl"].parent), prepend=os.pathsep)
    assert "Nothing is held" in kind_cluster.kubectl("kubeflux", "jobs")
