"""Finds and merges kubeconfig files as kubectl does. No error quotes a file, since files hold secrets."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from kuberuntime.errors import KubeconfigError

S = TypeVar("S")


class _Section(msgspec.Struct, frozen=True, rename="kebab"):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class Cluster(_Section, frozen=True):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: tuple[dict[str, Any], ...] = ()


class ExecVariable(_Section, frozen=True):
    name: str
    value: str


class ExecPlugin(_Section, frozen=True, rename="camel"):
    command: str
    api_version: str = "client.authentication.k8s.io/v1"
    args: tuple[str, ...] | None = None
    env: tuple[ExecVariable, ...] | None = None
    install_hint: str = ""
    provide_cluster_info: bool = False


class User(_Section, frozen=True):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    exec: ExecPlugin | None = None
    auth_provider: dict[str, Any] | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}


class _Context(_Section, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(_Section, frozen=True):
    name: str
    cluster: dict[str, Any] | None = None
    user: dict[str, Any] | None = None
    context: dict[str, Any] | None = None


class _File(_Section, frozen=True):
    current_context: str | None = None
    clusters: tuple[_Entry, ...] | None = None
    users: tuple[_Entry, ...] | None = None
    contexts: tuple[_Entry, ...] | None = None


@dataclass(frozen=True)
class Selection:
    """One context, with its file names made absolute."""

    source: str
    context: str
    cluster: Cluster
    user: User
    namespace: str


def find_files(path: str | os.PathLike[str] | None) -> list[Path]:
    """The file given; else those of $KUBECONFIG that exist; else ~/.kube/config if it exists."""
    if path:
        return [Path(path).expanduser()]
    names = os.environ.get("KUBECONFIG") or "~/.kube/config"
    files = [Path(name).expanduser() for name in names.split(os.pathsep) if name]
    return [file for file in files if file.exists()]


def select(paths: list[Path], context: str | None) -> Selection:
    """Where files disagree, the first wins."""
    files = {path: _read(path) for path in paths}
    source = os.pathsep.join(map(str, paths))
    name = context or next((file.current_context for file in files.values() if file.current_context), None)
    if not name:
        raise KubeconfigError(f"kubeconfig {source} has no current-context; choose one with --context")
    chosen = _find(files, "context", name, _Context)
    cluster = _find(files, "cluster", chosen.cluster, Cluster)
    user = _find(files, "user", chosen.user, User) if chosen.user else User()
    return Selection(source, name, cluster, user, chosen.namespace or "default")


def _read(path: Path) -> _File:
    try:
        return msgspec.convert(yaml.safe_load(path.read_bytes()) or {}, _File)
    except OSError as error:
        raise KubeconfigError(f"cannot read kubeconfig {path}: {error.strerror}") from None
    except msgspec.ValidationError as error:
        raise KubeconfigError(f"{path} is not a kubeconfig: {error}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise KubeconfigError(f"kubeconfig {path} is not valid YAML{where}") from None


def _find(files: dict[Path, _File], section: str, name: str, type: type[S]) -> S:
    known = []
    for path, file in files.items():
        for entry in getattr(file, section + "s") or ():
            if entry.name == name:
                try:
                    return msgspec.convert(_anchored(getattr(entry, section) or {}, path), type)
                except msgspec.ValidationError as error:
                    raise KubeconfigError(f"kubeconfig {path}, {section} {name!r}: {error}") from None
            known.append(entry.name)
    source = os.pathsep.join(map(str, files))
    raise KubeconfigError(
        f"kubeconfig {source} has no {section} {name!r} (it has: {', '.join(known) or 'none'})"
    )


def _anchored(fields: dict[str, Any], file: Path) -> dict[str, Any]:
    """File names are relative to the kubeconfig that holds them."""
    folder = file.absolute().parent
    fields = {key: value for key, value in fields.items() if value is not None}
    for key in ("certificate-authority", "client-certificate", "client-key", "tokenFile"):
        if fields.get(key) and isinstance(fields[key], str):
            fields[key] = str(folder / fields[key])
    plugin = fields.get("exec")
    if isinstance(plugin, dict) and isinstance(command := plugin.get("command"), str) and os.sep in command:
        fields["exec"] = plugin | {"command": str(folder / command)}
    return fields
