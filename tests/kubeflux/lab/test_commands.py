import io
import json
import os
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlparse

import pytest
import yaml
from rich.console import Console

from kubeflux.cli import lab as command
from kubeflux.lab import binaries
from kubeflux.lab.demo import Story, Surprise
from kubeflux.lab.processes import KUBEFLUX
from kubeflux.lab.real import host


@pytest.fixture
def kubeflux(tmp_path):
    """Runs the command with its labs kept apart from the user's, and with the programs already found."""
    programs = binaries.ensure("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")
    path = os.pathsep.join([*(str(program.parent) for program in programs.values()), os.environ["PATH"]])
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "PATH": path}

    def run(*arguments):
        return subprocess.run([*KUBEFLUX, *arguments], env=env, capture_output=True, text=True, timeout=600)

    yield run
    for lock in tmp_path.glob("kubeflux/labs/*.pid"):
        run("lab", "down", "--name", lock.stem)


def test_a_lab_stays_up_until_it_is_taken_down(kubeflux, tmp_path):
    up = kubeflux("lab", "up", "--name", "east", "--nodes", "5", "--no-scheduler", "-o", "json")
    assert up.returncode == 0, up.stderr
    lab = json.loads(up.stdout)
    kubeconfig = Path(lab["kubeconfig"])
    server = urlparse(yaml.safe_load(kubeconfig.read_text())["clusters"][0]["cluster"]["server"])
    kubectl = [lab["kubectl"], f"--kubeconfig={kubeconfig}", f"--cache-dir={tmp_path}"]
    nodes = subprocess.check_output([*kubectl, "get", "nodes", "-o", "name"], text=True)
    assert nodes.split() == [f"node/gpu-{index}" for index in range(5)]

    again = kubeflux("lab", "up", "--name", "east")
    assert (again.returncode, "already up" in again.stderr, kubeconfig.exists()) == (2, True, True)

    assert kubeflux("lab", "down", "--name", "east").stdout == "Stopped and removed east.\n"
    assert not kubeconfig.parent.exists()
    with socket.socket() as probe:
        assert probe.connect_ex((server.hostname, server.port)) != 0
    assert kubeflux("lab", "down", "--name", "east").stdout == "No lab named east is running.\n"


def test_a_name_cannot_be_a_path(kubeflux):
    refused = kubeflux("lab", "down", "--name", "../tools")
    assert (refused.returncode, refused.stderr.startswith("kubeflux: --name")) == (2, True)


@pytest.mark.parametrize(
    ("platform", "user", "nodes", "why"),
    [
        ("darwin", 0, 1, "this is darwin"),
        ("linux", 1000, 1, "they need root"),
        ("linux", 0, 1, "they need the system's bash"),
        ("linux", 0, 11, "--nodes 11: a lab has at most 10"),
    ],
)
def test_real_kubelets_are_refused_before_any_download(monkeypatch, tmp_path, platform, user, nodes, why):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(host, "SYSTEM_PATH", str(tmp_path))
    monkeypatch.setattr(host, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(os, "geteuid", lambda: user)
    with pytest.raises((OSError, ValueError), match=why):
        command.up(nodes, kubelet=command.Kubelet.REAL)
    assert list(tmp_path.iterdir()) == []


async def test_the_demo_does_not_tell_what_did_not_happen(cluster):
    async def spread_pods():
        await cluster.eventually(lambda: len(cluster.named("pi-")) == 4)
        for index, name in enumerate(cluster.named("pi-")):
            await cluster.bind(name, f"gpu-{index}")

    cluster.background(spread_pods())
    with pytest.raises(Surprise, match="pi is packed on two nodes"):
        await Story(cluster, Console(file=io.StringIO()), pace=2).tell()


def test_the_demo_plays_to_its_end(kubeflux):
    demo = kubeflux("demo")
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "large was told" in demo.stdout
    assert "to reclaim" in demo.stdout
    assert "\x1b" not in demo.stdout
