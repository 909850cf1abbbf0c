"""Runs what the manual shows. `bash` blocks need Docker or a cluster of the reader's own, and are left out."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
import yaml
from typer.main import get_command

from kubeflux.cli.app import app
from kubeflux.config import Config, parse_config
from kubeflux.lab.binaries import ensure

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.name)
def test_the_commands_work(page, tmp_path):
    tools = ensure("etcd", "kube-apiserver", "kube-controller-manager", "kubectl").values()
    path = os.pathsep.join(
        [str(Path(sys.executable).parent), *(str(each.parent) for each in tools), os.defpath]
    )
    env = {"HOME": str(tmp_path), "PATH": path}
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    with (tmp_path / "log").open("w") as log:
        script = ["bash", "-ex", "-c", "".join(blocks(page, "sh"))]
        shell = subprocess.Popen(
            script, cwd=tmp_path, env=env, stdout=log, stderr=log, start_new_session=True
        )
    try:
        assert shell.wait(300) == 0, (tmp_path / "log").read_text()
        for code in blocks(page, "python"):
            subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        for lab in tmp_path.glob(".cache/kubeflux/labs/*/"):
            subprocess.run(["kubeflux", "lab", "down", "--name", lab.name], env=env, capture_output=True)


def test_the_config_reference_shows_every_key_with_its_default():
    shown = yaml.safe_load(blocks(ROOT / "docs/config.md", "yaml")[0])
    assert parse_config(shown, "config.md") == Config()
    assert shown == msgspec.json.decode(msgspec.json.encode(Config()))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_every_command_has_an_example():
    def leaves(command):
        children = getattr(command, "commands", {}).values()
        return [leaf for child in children for leaf in leaves(child)] or [command]

    assert [
        each.name for each in leaves(get_command(app)) if "Example" not in f"{each.help} {each.epilog}"
    ] == []
