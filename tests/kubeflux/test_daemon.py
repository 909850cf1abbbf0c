"""How the long-running commands start and end."""

import json
import subprocess
import sys

import pytest

from tests.support.commands import kubeflux

FAULTY_DAEMON = """
import sys
from kubeflux.config import Config
from kubeflux.daemon.process import Options, run_daemon
from kuberuntime.kinds import NAMESPACE
from sidecar.rpc.access import Access

async def assemble(daemon):
    _, cache = await daemon.connect()
    cache.store(NAMESPACE).subscribe(lambda old, new: int("many"))

run_daemon(Options(Config(), Access(), kubeconfig=sys.argv[1]), assemble)
"""


def test_a_handler_that_raises_ends_the_process(control_plane):
    argv = [sys.executable, "-c", FAULTY_DAEMON, control_plane.kubeconfig]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120)
    last = json.loads(done.stderr.splitlines()[-1])
    assert (done.returncode, last["level"]) == (1, "error")
    assert last["error"].startswith("a handler of namespaces/v1 failed on default: ValueError(")
    assert "in <lambda>" in last["exception"]


@pytest.mark.parametrize(
    ("arguments", "warned"), [("run --policy lonode", True), ("sidecar --policy high", True), ("run", False)]
)
async def test_a_policy_is_said_to_have_no_effect_on_a_cluster(tmp_path, arguments, warned):
    (tmp_path / "config").touch()
    done = await kubeflux(*arguments.split(), "--kubeconfig", tmp_path / "config", status=2)
    assert "no current-context" in done.err
    assert ("--policy has no effect on a cluster" in done.err) is warned
