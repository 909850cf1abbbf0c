"""What real nodes need of this machine: the right to make namespaces, and some programs."""

import fcntl
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from kubeflux.lab import binaries

# A node's root is this user of the host: above the ranges that useradd and systemd hand out, so it owns nothing.
FIRST_ID, ID_COUNT = 1_900_000_000, 65_536
BECOME_NOBODY = ("setpriv", f"--reuid={FIRST_ID}", f"--regid={FIRST_ID}", "--clear-groups")
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

_CONTAINERD = ("containerd", "containerd-shim-runc-v2", "ctr")
_DEBIAN_13 = "trixie"  # Debian 12's containerd has no CDI, and conda-forge has no containerd


def obstacle() -> str | None:
    """Why this machine cannot run real nodes, if it cannot. Downloads nothing."""
    if sys.platform != "linux":
        return f"they need Linux's namespaces, and this is {sys.platform}"
    if os.geteuid() != 0:
        return "they need root, to give each node a range of user ids that own nothing"
    for program in ("bash", "mount", "setpriv", "unshare"):
        if not shutil.which(program, path=SYSTEM_PATH):
            return f"they need the system's {program}, which is not in {SYSTEM_PATH}"
    trial = ("unshare", "--user", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "true")
    done = _attempt("unshare", "--mount", *BECOME_NOBODY, *trial)
    if done.returncode:
        return f"they need user namespaces, which this machine refuses ({done.stderr.strip()})"
    if not (_runtime_on_path() or _unpacked().exists() or _debian_mirror()):
        return "they need containerd 1.7 and a static busybox on PATH; the lab can fetch those only on Debian"
    return None


def programs() -> dict[str, Path]:
    """Everything that a node runs, by its path in the node's folder. Installs what is missing."""
    if why := obstacle():
        raise OSError(f"real kubelets cannot run here: {why}")
    found = binaries.ensure("kubelet", "crun", "host-local")
    runtime = _runtime_on_path() or _runtime_from_debian()
    return {
        **{f"bin/{name}": path for name, path in runtime.items()},
        "bin/kubelet": found["kubelet"],
        "bin/crun": found["crun"],
        "lib": found["crun"].resolve().parents[1] / "lib",
        "cni": found["host-local"].resolve().parent,  # the `bridge` on PATH is iproute2's
    }


def _runtime_on_path() -> dict[str, Path] | None:
    found = {name: path for name in (*_CONTAINERD, "busybox") if (path := binaries.find(name))}
    if len(found) <= len(_CONTAINERD):
        return None
    version = _attempt(found["containerd"], "--version").stdout.replace(" v", " ")
    is_static = _attempt("ldd", found["busybox"]).returncode != 0
    return found if " 1.7." in version and is_static else None


def _unpacked() -> Path:
    return binaries.cache_directory() / "tools" / f"containerd-{_DEBIAN_13}"


def _debian_mirror() -> str | None:
    """Where this machine's apt gets Debian from."""
    if not shutil.which("apt-get", path=SYSTEM_PATH):
        return None
    system = platform.freedesktop_os_release()
    if system["ID"] != "debian":
        return None
    only = (f"Release: {system.get('VERSION_CODENAME')}", "Component: main")
    listed = _attempt("apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)", *only)
    return min(listed.stdout.split(), key=lambda uri: not uri.endswith("/debian/"), default=None)


def _runtime_from_debian() -> dict[str, Path]:
    """The packages are unpacked, not installed, so no service starts and the system's apt state is untouched."""
    folder, names = _unpacked(), (*_CONTAINERD, "busybox")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (binaries.cache_directory() / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            print(f"Unpacking Debian 13's containerd and busybox into {folder}", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                _download(Path(scratch), "containerd", "busybox-static")
                Path(scratch, "root/usr/bin").rename(folder)
    return {name: folder / name for name in names}


def _download(scratch: Path, *packages: str) -> None:
    for folder in ("lists/partial", "cache", "parts"):
        (scratch / folder).mkdir(parents=True)
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (scratch / "sources.list").write_text(f"deb [signed-by={keyring}] {_debian_mirror()} {_DEBIAN_13} main\n")
    apt = (
        "apt-get",
        f"-oDir::Etc::SourceList={scratch}/sources.list",
        f"-oDir::Etc::SourceParts={scratch}/parts",
        f"-oDir::State::Lists={scratch}/lists",
        f"-oDir::Cache={scratch}/cache",
        "-oAcquire::Languages=none",
    )
    try:
        for command in (("update", "--error-on=any"), ("download", *packages)):
            subprocess.run([*apt, *command], cwd=scratch, check=True, capture_output=True, text=True)
    except subprocess.CalledProcessError as error:
        raise ConnectionError(
            f"apt cannot fetch {' and '.join(packages)}: {error.stderr.strip()}\n"
            "To work offline, put containerd 1.7 and a static busybox on PATH."
        ) from None
    for package in scratch.glob("*.deb"):
        subprocess.run(["dpkg", "--extract", package, scratch / "root"], check=True)


def _attempt(*argv: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(argv, env={"PATH": SYSTEM_PATH}, cwd="/", capture_output=True, text=True)
