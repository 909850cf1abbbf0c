import base64
import json
import os
import socket
import sys
import traceback

import pytest

from kuberuntime.client import Client
from kuberuntime.credentials import load_credentials
from kuberuntime.errors import ApiError, KubeconfigError, Unreachable
from kuberuntime.kinds import NODE


@pytest.fixture
def write(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith("KUBE") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))

    def kubeconfig(user=None, file="config", context="c", **cluster):
        document = {
            "current-context": context,
            "contexts": [{"name": context, "context": {"cluster": "k", "user": "u", "namespace": context}}],
            "clusters": [{"name": "k", "cluster": {"server": "https://api.invalid"} | cluster}],
            "users": [{"name": "u", "user": user}],
        }
        (tmp_path / file).write_text(json.dumps(document))
        return tmp_path / file

    return kubeconfig


def plugin(code):
    return {
        "exec": {
            "command": sys.executable,
            "args": ["-S", "-c", code],
            "env": [{"name": "WHO", "value": "me"}],
        }
    }


async def headers(credentials):
    return dict((await credentials.auth()).headers)


async def test_files_are_merged_and_the_first_wins(write, monkeypatch, tmp_path):
    files = [
        tmp_path / "missing",
        write({"token": "first", "as": "bob"}, "a"),
        write({"token": "second"}, "b", "d"),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    assert load_credentials().namespace == "c"
    chosen = load_credentials(context="d")
    assert (chosen.namespace, await headers(chosen)) == (
        "d",
        {"Authorization": "Bearer first", "Impersonate-User": "bob"},
    )


async def test_a_rotated_token_is_read_after_a_401(write, tmp_path, server):
    (tmp_path / "token").write_text("old\n")
    async with Client(load_credentials(write({"tokenFile": "token"}, server=server.url))) as client:
        await client.credentials.auth()
        (tmp_path / "token").write_text("new\n")
        server.reply(status=401)
        server.reply()
        await client.get_json("/api")
    assert [each.headers["Authorization"] for each in server.requests] == ["Bearer old", "Bearer new"]


async def test_a_plugin_runs_once_until_its_token_expires(write, monkeypatch):
    code = """import json, os
assert json.loads(os.environ["KUBERNETES_EXEC_INFO"])["kind"] == "ExecCredential"
status = {"token": os.environ["WHO"] + str(os.getpid()), "expirationTimestamp": "2999-01-01T00:00:00Z"}
print(json.dumps({"status": status}))"""
    credentials = load_credentials(write(plugin(code)))
    first = await credentials.auth()
    assert await credentials.auth() is first
    assert first.expires < float("inf")
    object.__setattr__(first, "expires", 0)
    renewed = (await headers(credentials))["Authorization"]
    assert renewed.startswith("Bearer me") and renewed != dict(first.headers)["Authorization"]


async def test_an_oidc_token_is_used(write):
    claims = base64.urlsafe_b64encode(b'{"exp": 32000000000}').decode().rstrip("=")
    token = f"e30.{claims}.c2ln"
    credentials = load_credentials(write({"auth-provider": {"name": "oidc", "config": {"id-token": token}}}))
    assert await headers(credentials) == {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize(
    ("user", "cluster", "words"),
    [
        ({"token": ["hunter2"]}, {}, r"user 'u'.*token"),
        ({"token": "hunter2\nx"}, {}, "control character"),
        ({"tokenFile": "hunter2"}, {}, "cannot read the file named by tokenFile"),
        ({"client-key-data": "hunter2!"}, {}, "client-key-data is not base64"),
        ({"client-key-data": "hunter22"}, {}, "given together"),
        ({"client-key-data": "hunter22", "client-certificate-data": "hunter22"}, {}, "not a matching"),
        ({}, {"certificate-authority-data": "hunter22"}, "not a PEM certificate"),
        ({}, {"server": "ftp://hunter2"}, "server is not"),
        ({}, {"server": ""}, "server is not"),
        ({}, {"proxy-url": "socks5://me:hunter2@proxy.invalid"}, "SOCKS"),
        ({"exec": {"command": "./absent", "installHint": "Install it."}}, {}, "cannot run.*Install it"),
        (plugin("print('hunter2')"), {}, "printed no ExecCredential"),
        (plugin("raise SystemExit(4)"), {}, "status 4"),
    ],
)
async def test_bad_credentials_are_named_but_never_quoted(write, user, cluster, words):
    with pytest.raises(KubeconfigError, match=words) as raised:
        await load_credentials(write(user, **cluster)).auth()
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"users: [\ntoken: hunter2: x", "not valid YAML at line 2"),
        (b"\xff\x00hunter2", "not valid YAML"),
        (b"hunter2", "not a kubeconfig"),
        (b"", "no current-context"),
        (b"current-context: x", "no context 'x'"),
    ],
)
def test_malformed_files(tmp_path, content, words):
    (tmp_path / "config").write_bytes(content)
    with pytest.raises(KubeconfigError, match=words) as raised:
        load_credentials(tmp_path / "config")
    before, path, after = str(raised.value).partition(str(tmp_path))
    assert path and "hunter2" not in before + after


@pytest.mark.parametrize(
    ("url", "exceptions", "proxied"),
    [
        ("https://api.invalid", "", True),
        ("https://api.invalid", "x, .invalid", False),
        ("https://192.0.2.1", "192.0.2.0/24", False),
        ("https://127.0.0.1", "", False),
    ],
)
def test_proxy_variables(write, monkeypatch, url, exceptions, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", exceptions)
    assert (load_credentials(write(server=url)).proxy is not None) is proxied


async def test_requests_go_through_proxy_url(write, server):
    server.reply()
    async with Client(
        load_credentials(write(server="http://api.invalid", **{"proxy-url": server.url}))
    ) as client:
        await client.get_json("/api")
    assert server.requests[0].host == "api.invalid"


async def test_a_closed_port_is_unreachable(write):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        async with Client(load_credentials(write(server=f"127.0.0.1:{unheard.getsockname()[1]}"))) as client:
            with pytest.raises(Unreachable, match="Connection refused"):
                await client.check()


async def test_client_certificates_from_files_and_from_a_plugin(cluster, tmp_path):
    pair = cluster.plane.authority.issue("someone")
    status = {"clientCertificateData": pair.certificate.read_text(), "clientKeyData": pair.key.read_text()}
    from_files = {"client-certificate": str(pair.certificate), "client-key": str(pair.key)}
    for user in (from_files, plugin(f"print({json.dumps({'status': status})!r})")):
        async with Client(
            load_credentials(cluster.plane.write_kubeconfig(tmp_path / "config", user))
        ) as client:
            with pytest.raises(ApiError, match='User "someone" cannot list'):
                await client.list(NODE)


async def test_an_unknown_authority_is_not_trusted(cluster, write):
    async with Client(load_credentials(write(server=cluster.plane.url))) as client:
        with pytest.raises(Unreachable, match="certificate is not trusted"):
            await client.check()


async def test_a_pod_uses_its_service_account(cluster, write, tmp_path, monkeypatch):
    with pytest.raises(KubeconfigError, match="no kubeconfig was found"):
        load_credentials()
    (tmp_path / "token").write_text(cluster.plane.token)
    (tmp_path / "ca.crt").write_bytes(cluster.plane.authority.certificate.read_bytes())
    (tmp_path / "namespace").write_text("ours")
    monkeypatch.setattr("kuberuntime.credentials.SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster.plane.url.rpartition(":")[2])
    async with Client(load_credentials()) as client:
        assert client.credentials.namespace == "ours"
        assert await client.list(NODE) == []
