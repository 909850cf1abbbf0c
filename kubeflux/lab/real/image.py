"""The one image of a real node, which can reach no registry: busybox, packed here."""

import hashlib
import io
import json
import platform
import subprocess
import tarfile
from collections.abc import Iterable, Mapping
from pathlib import Path

IMAGE = "busybox:stable"  # a public image has this name too, so that one manifest serves any cluster
_GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def pack(busybox: Path) -> bytes:
    """An archive for `ctr images import`. Its default command sleeps, so it is also the pods' sandbox."""
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    layer = _tar({"bin/busybox": busybox.read_bytes()}, (f"bin/{applet}" for applet in applets))
    config = {
        "os": "linux",
        "architecture": _GO_ARCHITECTURES.get(platform.machine(), platform.machine()),
        "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "inf"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    index = [{"RepoTags": [IMAGE], "Config": "config", "Layers": ["layer"]}]
    return _tar(
        {"manifest.json": json.dumps(index).encode(), "config": json.dumps(config).encode(), "layer": layer}
    )


def _tar(files: Mapping[str, bytes], links_to_busybox: Iterable[str] = ()) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in (*files, *(link for link in links_to_busybox if link not in files)):
            member = tarfile.TarInfo(name)
            member.mode, member.size = 0o755, len(files.get(name, b""))
            if name not in files:
                member.type, member.linkname = tarfile.SYMTYPE, "/bin/busybox"
            archive.addfile(member, io.BytesIO(files.get(name, b"")))
    return packed.getvalue()
