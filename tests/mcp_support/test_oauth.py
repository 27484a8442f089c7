"""Signing in to a server, and our own server behind an issuer, each against the other."""

import shlex
import socket
import stat
import sys
import time

import httpx2
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.mcp_support.authority import Authority
from tests.mcp_support.commands import saved, toolbound
from toolbound import ConfigurationError, Context, Principal, Toolbox, mcp, tool

# Python's webbrowser runs this in place of a browser. It follows the redirects, as one would.
# It never reports a failure, after which a real one would be tried.
VISIT = """import os, sys, urllib.request
try:
    urllib.request.urlopen(sys.argv[1]).read()
finally:
    os._exit(0)
"""


@tool.read(scopes=["orders"])
def whoami(ctx: Context) -> str:
    return f"{ctx.user.id} {ctx.user.tenant} {sorted(ctx.user.scopes)}"


@tool.write
def pay() -> bool:
    return True


@pytest.fixture
def authority(home, monkeypatch):
    monkeypatch.setenv(
        "BROWSER", f"{shlex.join([sys.executable, saved(home / 'b.py', VISIT).as_posix()])} %s"
    )
    with Authority().serving() as running:
        yield running


def protected(authority, **settings):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    oauth = {"issuer": authority.url, "resource": f"http://127.0.0.1:{port}/mcp"}
    policy = {"oauth": oauth | {"scopes": ["orders"]} | settings}
    return mcp.Server([whoami, pay], policy=policy, store=":memory:").http(port)


def test_a_sign_in_is_saved_renewed_and_ended(authority, home):
    with protected(authority) as url:
        servers = saved(home / "servers.json", {"mcpServers": {"crm": {"url": url}}})
        with pytest.raises(mcp.ServerUnavailable, match="toolbound mcp login crm"):
            list(mcp.load(servers))
        assert not (home / ".toolbound").exists()

        authority.lifetime = -60
        done = toolbound("mcp", "login", "crm", "--config", servers)
        assert done.stdout == "Signed in to crm.\n", done.stderr
        (file,) = (home / ".toolbound" / "oauth").iterdir()
        assert stat.S_IMODE(file.stat().st_mode) == 0o600

        authority.lifetime = 3600
        with mcp.load(servers) as client:
            box = Toolbox(client)
            assert box.call("crm__whoami").value == "ana None ['orders']"
            assert [kind for kind, _ in authority.grants] == ["authorization_code", "refresh_token"]

            assert "Signed out" in toolbound("mcp", "logout", url).stdout
            assert not authority.refresh_tokens
            refused = Toolbox(client, store=":memory:").call("crm__pay").error
            assert refused.code == "FORBIDDEN" and "toolbound mcp login crm" in refused.message


def test_each_user_acts_with_their_own_tokens_and_a_registered_client(authority, home):
    with protected(authority) as url:
        oauth = {"clientId": "ours", "clientSecret": "its-secret", "scopes": "orders more"}
        servers = saved(home / "servers.json", {"servers": {"crm": {"url": url, "oauth": oauth}}})
        toolbound("mcp", "login", "crm", "--config", servers)
        authority.user, authority.lifetime = "bo", -60
        toolbound("mcp", "login", "crm", "--config", servers, "--user", "bo")
        authority.lifetime = 3600
        with mcp.load(servers) as client:
            box = Toolbox(client)
            assert box.call("crm__whoami").value == "ana None ['more', 'orders']"
            assert box.call("crm__whoami", user=Principal("bo")).value.startswith("bo ")
            assert box.call("crm__whoami", user=Principal("cy")).error.code == "FORBIDDEN"
    assert {client for _, client in authority.grants} == {"ours"}


def status_of(url, token):
    about = {"protocolVersion": "2025-11-25", "capabilities": {}}
    params = about | {"clientInfo": {"name": "test", "version": "1"}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    headers = {"authorization": f"Bearer {token}", "accept": "application/json, text/event-stream"}
    return httpx2.post(url, json=body, headers=headers).status_code


def test_only_the_issuers_current_tokens_for_this_server_are_accepted(authority):
    with protected(authority, required_scopes="orders", tenant_claim="org") as url:
        good = {"aud": url, "scope": "orders", "org": "north"}
        faults = [
            {"key": ec.generate_private_key(ec.SECP256R1())},
            {"algorithm": "none"},
            {"algorithm": "HS256", "key": "k" * 32},
            {"iss": authority.url + "/other"},
            {"aud": url + "/other"},
            {"exp": time.time() - 60},
            {"nbf": time.time() + 60},
            {"sub": "local"},
            *({name: None} for name in ("iss", "aud", "exp", "sub", "org")),
        ]
        assert [f for f in faults if status_of(url, authority.token(**good | f)) != 401] == []
        assert status_of(url, "not.a.token") == 401
        assert status_of(url, authority.token(**good | {"scope": "other"})) == 403

        token = authority.token(**good | {"scope": None, "scp": ["orders", "more"]})
        with mcp.connect(url, headers={"Authorization": f"Bearer {token}"}) as client:
            assert Toolbox(client).call("whoami").value == "ana north ['more', 'orders']"

        challenge = httpx2.post(url).headers["www-authenticate"]
        published = httpx2.get(challenge.split('resource_metadata="')[1].split('"')[0]).json()
        assert (published["resource"], published["authorization_servers"]) == (url, [authority.url])


def test_an_issuer_without_its_keys_lets_nobody_in(authority, caplog):
    with protected(authority, jwks_url=f"{authority.url}/nowhere") as url:
        assert status_of(url, authority.token(aud=url)) == 401
    assert "Cannot get the keys" in caplog.text


@pytest.mark.parametrize(
    ("oauth", "cause"),
    [
        (None, "oauth has no value"),
        ({"issuer": "https://id.example"}, "resource"),
        ({"issuer": "http://id.example", "resource": "https://mcp.example"}, "https://"),
    ],
)
def test_faulty_settings_of_an_issuer_are_refused(oauth, cause):
    with pytest.raises(ConfigurationError, match=cause):
        mcp.Policy({"oauth": oauth})
