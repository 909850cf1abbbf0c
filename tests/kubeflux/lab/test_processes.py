import select
import subprocess
import sys
import time
from pathlib import Path

import pytest

from kubeflux.lab import binaries
from kubeflux.lab.processes import Process

OWNER = """
import sys, time
from kubeflux.lab.processes import Process, Scratch
scratch = Scratch()
child = Process(["sh", "-c", 'exec 3>"$0"; sleep 600 & echo >&3; wait', sys.argv[1]], scratch.path / "log")
print(scratch.path, flush=True)
if input() == "freeze":
    child.freeze()
print(flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize("last_act", ["nothing", "freeze"])
def test_nothing_outlives_a_killed_owner(tmp_path, last_act):
    fifo = tmp_path / "held-open-by-child-and-grandchild"
    subprocess.run(["mkfifo", fifo], check=True)
    argv = [sys.executable, "-c", OWNER, fifo]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:
        scratch = Path(owner.stdout.readline().strip())
        with fifo.open("rb", buffering=0) as held:
            held.read(1)
            print(last_act, file=owner.stdin, flush=True)
            owner.stdout.readline()
            owner.kill()
            assert select.select([held], [], [], 60)[0]
            assert held.read(1) == b""
    deadline = time.monotonic() + 60
    while scratch.exists():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_a_process_can_be_killed_and_started_again(tmp_path):
    process = Process(["sleep", "600"], tmp_path / "log")
    process.kill()
    assert process.returncode == -9
    process.restart()
    assert process.returncode is None
    assert process.terminate() == -15


def test_programs_are_looked_for_in_order(tmp_path, monkeypatch):
    for folder in ("assets", "path"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "etcd").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path / "assets"))
    assert binaries.ensure("etcd") == {"etcd": tmp_path / "assets/etcd"}
    (tmp_path / "assets/etcd").unlink()
    assert binaries.ensure("etcd") == {"etcd": tmp_path / "path/etcd"}


def test_a_failed_download_says_how_to_work_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.setattr(binaries, "CHANNEL", (tmp_path / "empty-channel").as_uri())
    with pytest.raises(ConnectionError, match=r"(?s)cannot install etcd.*KUBEBUILDER_ASSETS"):
        binaries.ensure("etcd")
    assert binaries.find("etcd") is None
