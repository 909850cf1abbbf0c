"""Finds the programs that the lab runs, and installs conda-forge's builds of those that are missing."""

import asyncio
import fcntl
import os
import shutil
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CHANNEL = "conda-forge"
_SERVER = "kubernetes-server 1.34.*"
PACKAGES = {
    "etcd": "etcd",
    "kube-apiserver": _SERVER,
    "kube-controller-manager": _SERVER,
    "kube-scheduler": _SERVER,
    "kubectl": "kubernetes-client 1.34.*",
    "kubelet": "kubernetes-node 1.34.*",
    "crun": "crun",
    "host-local": "cni-plugins",
    "helm": "kubernetes-helm",
    "actionlint": "actionlint",
    "grpcurl": "grpcurl",
}


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "kubeflux"


def find(program: str) -> Path | None:
    """Look in $KUBEBUILDER_ASSETS, then on PATH, then among what was installed earlier."""
    places = [os.environ.get("KUBEBUILDER_ASSETS"), os.environ.get("PATH")]
    if program in PACKAGES and _finished(PACKAGES[program]).exists():
        places += [str(_prefix(PACKAGES[program]) / folder) for folder in ("bin", "lib/cni")]
    found = shutil.which(program, path=os.pathsep.join(filter(None, places)))
    return Path(found).absolute() if found else None


def ensure(*programs: str) -> dict[str, Path]:
    """Return the path of each program, after installing those that are nowhere to be found."""
    missing = [program for program in programs if not find(program)]
    if unknown := [program for program in missing if program not in PACKAGES]:
        raise FileNotFoundError(f"{unknown[0]} is not on PATH, and is not a program that the lab installs")
    if missing:
        _install(sorted({PACKAGES[program] for program in missing}))
    paths = {}
    for program in programs:
        if not (path := find(program)):
            raise FileNotFoundError(
                f"{program} is missing from {_prefix(PACKAGES[program])}; remove that folder"
            )
        paths[program] = path
    return paths


def _prefix(spec: str) -> Path:
    """Each package has its own prefix, so adding a tool never replaces a program that is running."""
    return cache_directory() / "tools" / spec.removesuffix(".*").replace(" ", "-")


def _finished(spec: str) -> Path:
    return _prefix(spec) / ".installed"


def _install(specs: Iterable[str]) -> None:
    cache_directory().mkdir(parents=True, exist_ok=True)
    # A thread of its own, because the caller may be inside an event loop.
    with (cache_directory() / "install.lock").open("w") as lock, ThreadPoolExecutor(1) as thread:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for spec in specs:
            if _finished(spec).exists():
                continue
            print(f"Installing {spec} from {CHANNEL} into {_prefix(spec)}", file=sys.stderr)
            try:
                thread.submit(asyncio.run, _download(spec)).result()
            except Exception as error:  # rattler's exceptions share no narrower base
                raise ConnectionError(
                    f"cannot install {spec} from {CHANNEL}: {error}\n"
                    "To work offline, put the programs on PATH or in $KUBEBUILDER_ASSETS."
                ) from error
            _finished(spec).touch()


async def _download(spec: str) -> None:
    import rattler

    cache, on_terminal = cache_directory(), sys.stderr.isatty()
    gateway = rattler.Gateway(cache_dir=cache / "repodata", show_progress=on_terminal)
    records = await rattler.solve(
        [CHANNEL], [spec], gateway, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, _prefix(spec), cache_dir=cache / "packages", show_progress=on_terminal)
