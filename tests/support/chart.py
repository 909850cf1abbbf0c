"""Renders the Helm chart."""

import subprocess
from pathlib import Path

import yaml

from kubeflux.lab.binaries import ensure

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/kubeflux"
DISPATCH = "dispatch.enabled=true,dispatch.workers={east},dispatch.kubeconfigSecret=workers"


def tool(name, *arguments):
    return subprocess.run(
        [ensure(name)[name], *map(str, arguments)], capture_output=True, text=True, cwd=ROOT
    )


def render(*flags):
    done = tool(
        "helm", "template", "kubeflux", CHART, "--namespace=kube-system", "--kube-version=1.34.0", *flags
    )
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.safe_load_all(done.stdout) if each]
