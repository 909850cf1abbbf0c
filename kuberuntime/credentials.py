"""Turns a kubeconfig context, or a pod's service account, into headers and a TLS context that stay fresh."""

import asyncio
import base64
import ipaddress
import math
import os
import ssl
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import msgspec
import structlog
from yarl import URL

from kuberuntime import kubeconfig
from kuberuntime.errors import KubeconfigError
from kuberuntime.kubeconfig import Cluster, ExecPlugin, Selection, User
from kuberuntime.objects.meta import Model, parse_time

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REREAD_SECONDS = 60.0  # tokens and certificates in files are rotated in place
_PLUGIN_SECONDS = 120.0
_PATIENCE = 1.0  # requests wait this long for a renewal, and then use the old credentials for as long

log = structlog.get_logger()


@dataclass(frozen=True, repr=False, eq=False)
class Auth:
    """What each request carries, until `expires` on the loop's clock."""

    headers: tuple[tuple[str, str], ...]
    tls: ssl.SSLContext
    expires: float


@dataclass(frozen=True)
class _Secret:
    token: str = field(default="", repr=False)
    key_pair: bytes = field(default=b"", repr=False)  # PEM: the certificate, then its key
    lifetime: float = _REREAD_SECONDS


class _ExecStatus(Model, frozen=True):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: str | None = None


class _ExecCredential(Model, frozen=True):
    status: _ExecStatus


class Credentials:
    """Where an API server is, and who we are to it. All but a plugin is checked on construction."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        cluster = selection.cluster
        self.namespace = selection.namespace
        self.server = self._server(cluster.server)
        self.server_name = cluster.tls_server_name or None
        self.proxy = self._proxy(cluster.proxy_url)
        self._tls: tuple[tuple[bytes, bytes], ssl.SSLContext] | None = None
        self._auth: Auth | None = None
        self._renewal: asyncio.Task[Auth] | None = None
        self._old_until = -math.inf
        self._working = False
        self._build(self._stored_secret(), now=0)

    async def auth(self) -> Auth:
        """Raises KubeconfigError only if there are no earlier credentials that the server may still accept.

        Renewal comes before expiry, so a Lease and the watches can ride out a renewal that fails or hangs.
        """
        clock = asyncio.get_running_loop().time
        if self._auth is not None and clock() < max(self._auth.expires, self._old_until):
            return self._auth
        # A slow plugin runs once for all callers, and outlives any one caller's deadline.
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew(), name="renew credentials")
            self._renewal.add_done_callback(self._note_outcome)
        renewal = self._renewal
        if self._auth is not None:
            await asyncio.wait([renewal], timeout=_PATIENCE)
        if self._auth is None:
            return await asyncio.shield(renewal)
        if clock() >= self._auth.expires:
            self._old_until = clock() + _PATIENCE
        return self._auth

    def rejected(self, auth: Auth) -> None:
        """The server answered 401, so the next request asks the file or the plugin again."""
        if self._auth is auth:
            self._auth = None

    async def _renew(self) -> Auth:
        user, secret = self._selection.user, self._stored_secret()
        if user.exec and not (secret.token or secret.key_pair):
            secret = await self._run_plugin(user.exec)
        elif user.auth_provider:
            secret = _Secret(await asyncio.to_thread(self._provider_token), secret.key_pair)
        self._auth = self._build(secret, asyncio.get_running_loop().time())
        return self._auth

    def _note_outcome(self, renewal: asyncio.Task[Auth]) -> None:
        """One line for each run of failures. A failure at the start is the caller's to report."""
        error = None if renewal.cancelled() else renewal.exception()
        if error is not None and self._working:
            log.warning("cannot renew credentials; retrying", error=str(error))
        self._working = error is None

    def _build(self, secret: _Secret, now: float) -> Auth:
        user = self._selection.user
        headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
        headers += [("Impersonate-Group", group) for group in user.as_groups]
        for key, values in user.as_user_extra.items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        if secret.token:
            headers.append(("Authorization", f"Bearer {secret.token}"))
        elif user.username:
            pair = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
            headers.append(("Authorization", f"Basic {pair}"))
        for name, value in headers:
            if not value.isprintable():
                raise self._error(f"the value for the {name} header holds a control character")
        return Auth(
            tuple(each for each in headers if each[1]), self._context(secret.key_pair), now + secret.lifetime
        )

    def _stored_secret(self) -> _Secret:
        user = self._selection.user
        token = (
            self._bytes("tokenFile", user.token_file).decode(errors="replace").strip() or user.token.strip()
        )
        if user.token_file and not token:  # as while it is rewritten; requests would be anonymous
            raise self._error("the file named by tokenFile is empty")
        certificate = self._bytes("client-certificate", user.client_certificate, user.client_certificate_data)
        key = self._bytes("client-key", user.client_key, user.client_key_data)
        if bool(certificate) != bool(key):
            raise self._error("client-certificate and client-key must be given together")
        return _Secret(token, certificate and certificate + b"\n" + key)

    def _context(self, key_pair: bytes) -> ssl.SSLContext:
        """Connections are pooled by context, so it is kept for as long as its inputs stay the same."""
        authority = self._authority()
        if self._tls is not None and self._tls[0] == (authority, key_pair):
            return self._tls[1]
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if self._selection.cluster.insecure_skip_tls_verify:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            elif authority:
                context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
                context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, any listed one is a root
            else:
                context.load_default_certs()
        except (ssl.SSLError, ValueError):
            raise self._error("certificate-authority is not a PEM certificate") from None
        if key_pair:
            try:
                with _private_file(key_pair) as path:
                    context.load_cert_chain(path, password=b"")
            except ssl.SSLError:
                raise self._error(
                    "the client certificate and key are not a matching, unencrypted PEM pair"
                ) from None
        self._tls = ((authority, key_pair), context)
        return context

    def _authority(self) -> bytes:
        cluster = self._selection.cluster
        return self._bytes(
            "certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data
        )

    async def _run_plugin(self, plugin: ExecPlugin) -> _Secret:
        env = os.environ | {each.name: each.value for each in plugin.env or ()}
        env["KUBERNETES_EXEC_INFO"] = self._exec_info(plugin)
        name = f"the exec plugin {plugin.command}"
        try:
            process = await asyncio.create_subprocess_exec(
                plugin.command,
                *plugin.args or (),
                env=env,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
            )
        except OSError as error:
            raise self._error(f"cannot run {name}: {error.strerror}. {plugin.install_hint}".strip()) from None
        try:
            output, _ = await asyncio.wait_for(process.communicate(), _PLUGIN_SECONDS)
        except TimeoutError:
            raise self._error(f"{name} did not finish in {_PLUGIN_SECONDS:g} s") from None
        finally:
            with suppress(ProcessLookupError):
                process.kill()
        if process.returncode:
            raise self._error(f"{name} exited with status {process.returncode}")
        try:
            return _exec_secret(output)
        except ValueError:
            raise self._error(f"{name} printed no ExecCredential with a token or a certificate") from None

    def _exec_info(self, plugin: ExecPlugin) -> str:
        spec: dict[str, object] = {"interactive": False}
        if plugin.provide_cluster_info:
            cluster = self._selection.cluster
            extensions = {each.get("name"): each.get("extension") for each in cluster.extensions}
            described = {
                "server": cluster.server,
                "tls-server-name": cluster.tls_server_name,
                "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
                "certificate-authority-data": self._authority(),
                "proxy-url": cluster.proxy_url,
                "config": extensions.get("client.authentication.k8s.io/exec"),
            }
            spec["cluster"] = {key: value for key, value in described.items() if value}
        return msgspec.json.encode(
            {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
        ).decode()

    def _provider_token(self) -> str:
        """OIDC refresh is left to the official client, which is too large to load for anything else."""
        from kubernetes import client, config

        settings = client.Configuration()
        try:
            config.load_kube_config(self._selection.source, self._selection.context, settings)
            return str(next(iter(settings.api_key.values()))).removeprefix("Bearer ")
        except Exception as error:  # its messages may quote the token
            raise self._error(f"auth-provider gave no token ({type(error).__name__})") from None

    def _server(self, text: str) -> str:
        with suppress(ValueError):
            url = URL(text if "://" in text else f"https://{text}")
            if url.scheme in ("http", "https") and url.host and url.port:
                return str(url.with_user(None).with_query(None).with_fragment(None)).rstrip("/")
        raise self._error("the cluster's server is not an http or https URL")

    def _proxy(self, text: str) -> URL | None:
        if not (text := text or _proxy_from_environment(URL(self.server))):
            return None
        with suppress(ValueError):
            url = URL(text if "://" in text else f"http://{text}")
            if url.scheme in ("http", "https") and url.host:
                return url
        raise self._error("the proxy is not an http or https URL (SOCKS is not supported)")

    def _bytes(self, name: str, path: str, encoded: str = "") -> bytes:
        try:
            if encoded:
                return base64.b64decode("".join(encoded.split()), validate=True)
            return Path(path).read_bytes() if path else b""
        except OSError as error:
            raise self._error(f"cannot read the file named by {name}: {error.strerror}") from None
        except ValueError:
            raise self._error(f"{name}-data is not base64") from None

    def _error(self, problem: str) -> KubeconfigError:
        return KubeconfigError(f"{self._selection.source}, context {self._selection.context!r}: {problem}")


def load_credentials(path: str | os.PathLike[str] | None = None, context: str | None = None) -> Credentials:
    """Follows kubectl's rules, and falls back to the service account of the pod that we run in."""
    if files := kubeconfig.find_files(path):
        return Credentials(kubeconfig.select(files, context))
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if context or not host:
        raise KubeconfigError(
            "no kubeconfig was found: pass --kubeconfig, or set KUBECONFIG to a file that exists"
        )
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Cluster(server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt"))
    user = User(token_file=str(SERVICE_ACCOUNT / "token"))
    namespace = "default"
    with suppress(FileNotFoundError):
        namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
    return Credentials(Selection(str(SERVICE_ACCOUNT), "in-cluster", cluster, user, namespace))


def _exec_secret(output: bytes) -> _Secret:
    status = msgspec.json.decode(output, type=_ExecCredential).status
    key_pair = (
        status.client_certificate_data and f"{status.client_certificate_data}\n{status.client_key_data}"
    )
    if not (status.token or key_pair):
        raise ValueError("empty credential")
    lifetime = (
        parse_time(status.expiration_timestamp) - time.time() if status.expiration_timestamp else math.inf
    )
    # Renew a little early, but never for every request.
    return _Secret(status.token, key_pair.encode(), max(lifetime - 10, lifetime / 2, 1))


def _proxy_from_environment(server: URL) -> str:
    """HTTPS_PROXY and NO_PROXY as Go reads them: loopback is exempt, and exceptions may be networks."""

    def variable(name: str) -> str:
        return os.environ.get(name.upper()) or os.environ.get(name, "")

    host = server.host or ""
    for exception in ("localhost", "127.0.0.0/8", "::1", *variable("no_proxy").replace(" ", "").split(",")):
        domain = exception.removesuffix(f":{server.port}").lstrip("*.")
        if exception == "*" or (domain and f".{host}".endswith(f".{domain}")):
            return ""
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(exception, strict=False):
                return ""
    return variable(f"{server.scheme}_proxy")


@contextmanager
def _private_file(content: bytes) -> Iterator[str]:
    """OpenSSL reads keys only from files. On Linux this one is in memory, so a read-only root will do."""
    if hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("key"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name
