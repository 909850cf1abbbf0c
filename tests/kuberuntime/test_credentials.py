import asyncio
import base64
import json
import os
import socket
import sys
import traceback
from unittest.mock import patch

import pytest

from kuberuntime.client import Client, Query
from kuberuntime.credentials import load_credentials
from kuberuntime.errors import ApiError, KubeconfigError, NoCredentials, Unreachable
from kuberuntime.informers import InformerCache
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


@pytest.fixture(params=["plugin fails", "file is away", "file is empty"])
async def flaky(request, write, tmp_path, server):
    """A client whose token "old" is due for renewal, which fails until `flaky.mend()` supplies "new"."""
    token = tmp_path / "token"
    token.write_text("old")
    script = f"""t=$(cat {token}) && echo '{{"status": {{"token": "'$t'"}}}}'"""
    by_plugin = {"exec": {"command": "sh", "args": ["-c", script]}}
    user = by_plugin if request.param == "plugin fails" else {"tokenFile": "token"}
    async with Client(load_credentials(write(user, server=server.url))) as client:
        object.__setattr__(await client.credentials.auth(), "expires", 0)
        token.write_text("") if request.param == "file is empty" else token.unlink()
        client.mend = lambda: token.write_text("new")
        yield client


def tokens(server):
    return [each.headers["Authorization"].removeprefix("Bearer ") for each in server.requests]


async def test_the_old_token_serves_while_renewal_fails(flaky, server):
    server.reply()
    await flaky.get_json("/api")
    assert tokens(server) == ["old"]


async def test_the_old_token_serves_while_a_plugin_hangs(write, tmp_path, monkeypatch):
    monkeypatch.setattr("kuberuntime.credentials._PATIENCE", 0.01)
    os.mkfifo(pipe := tmp_path / "pipe")
    credentials = load_credentials(write({"exec": {"command": "cat", "args": [str(pipe)]}}))

    async def answer(token):
        await asyncio.to_thread(pipe.write_text, json.dumps({"status": {"token": token}}))

    old, _ = await asyncio.gather(credentials.auth(), answer("old"))
    object.__setattr__(old, "expires", 0)
    assert await credentials.auth() is old
    credentials.rejected(old)
    assert (await asyncio.gather(headers(credentials), answer("new")))[0] == {"Authorization": "Bearer new"}


@pytest.mark.parametrize("verb", ["post", "patch"])
async def test_a_write_waits_for_credentials_to_come_back(flaky, server, background, until, verb):
    server.reply(status=401)
    server.reply()
    write = background(getattr(flaky, verb)(NODE, "n0", {}))
    await until(lambda: server.requests)
    flaky.mend()
    await write
    assert tokens(server) == ["old", "new"]


async def test_a_watch_outlasts_a_lack_of_credentials(flaky, server, background, until):
    server.reply({"metadata": {"resourceVersion": "7"}, "items": []})
    server.reply(status=401)
    cache = InformerCache(flaky)
    cache.store(NODE)
    with patch("kuberuntime.informer.log") as log:
        background(cache.run())
        await until(lambda: "cannot watch; retrying" in str(log.mock_calls))
    flaky.mend()
    await until(lambda: len(server.requests) == 3)
    assert (tokens(server)[2], server.requests[2].query["resourceVersion"]) == ("new", "7")


async def test_a_lasting_lack_of_credentials_is_an_outage_with_its_cause(flaky):
    flaky.credentials.rejected(await flaky.credentials.auth())
    with pytest.raises(NoCredentials, match=r"exited with status 1|tokenFile") as raised:
        await anext(flaky.watch(Query(NODE), "7", 60))
    assert isinstance(raised.value, ConnectionError)


async def test_a_plugin_that_fails_at_the_start_is_bad_input(write, server):
    async with Client(load_credentials(write(plugin("raise SystemExit(4)"), server=server.url))) as client:
        with pytest.raises(KubeconfigError, match="exited with status 4"):
            await client.check()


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
