"""What other clients' files say of their servers is honoured or refused, and never ignored."""

import json
import socket
import threading

import pytest
import uvicorn
from mcp.server.mcpserver import MCPServer

from tests.mcp_support.commands import saved
from tests.mcp_support.mock import Mock, definition, entry
from toolbound import ConfigurationError, Toolbox, mcp

pytestmark = pytest.mark.usefixtures("home")

TOOLS = [definition("look", read=True), definition("burn")]
BOTH = ["shed__look", "shed__burn"]


@pytest.fixture(scope="module")
def shed():
    with Mock(TOOLS).over_http() as url:
        yield {"url": url}


def offered(source, **options):
    with mcp.load(source, **options) as client:
        return [each.name for each in client if each.name.startswith("shed")]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"tools": ["look"]}, ["shed__look"]),
        ({"tools": ["*"]}, BOTH),
        ({"tools": []}, []),
        ({"allowedTools": ["look"]}, ["shed__look"]),
        ({"enabled_tools": ["look", "burn"], "includeTools": ["look"]}, ["shed__look"]),
        ({"disabled_tools": ["burn"]}, ["shed__look"]),
        ({"tools": ["*"], "excludeTools": ["b*"]}, ["shed__look"]),
        ({"Disabled": True, "sandboxEnabled": True}, []),
        ({"isActive": False}, []),
        ({"description": "x", "timeout": 60, "alwaysAllow": ["burn"], "_why": 1}, BOTH),
        ({"sandboxEnabled": False, "oauth": False}, BOTH),
    ],
)
def test_an_entrys_lists_and_switches_are_honoured(shed, keys, expected):
    assert offered({"mcpServers": {"shed": shed | keys, "other": shed}}) == expected


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"sandboxEnabled": True}, "sandboxEnabled"),
        ({"sandbox": {"network": {}}}, "'sandbox'"),
        ({"headersHelper": "get-headers"}, "'headersHelper'"),
        ({"readOnly": True}, "'readOnly'"),
        ({"oauth": {"audiences": ["a"]}}, "'oauth.audiences'"),
        ({"tools": {"burn": False}}, "tools"),
        ({"disabled": "yes"}, "disabled"),
        ({"disabledTools": [], "disabled_tools": ["burn"]}, "one key"),
        ({"headers": {"Key": "${input:api-key}"}}, "TOOLBOUND_INPUT_API_KEY"),
        ({"url": "ws://127.0.0.1:1"}, "http://"),
    ],
)
def test_a_server_that_cannot_be_run_as_meant_is_left_out_alone(shed, keys, cause, caplog):
    servers = {"mcpServers": {"shed": shed | keys, "other": shed}}
    rules = {"shed__burn": {"deny": {"path": {"under": "/"}}}}
    with mcp.load(servers, rules=rules, exclude=["shed__look"]) as client:
        assert [each.name for each in client] == ["other__look", "other__burn"]
    assert cause in caplog.text
    with pytest.raises(ConfigurationError, match=cause):
        mcp.load({"mcpServers": {"shed": shed | keys}})


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"mcp": {"allowed": ["other"]}}, []),
        ({"mcp": {"excluded": ["shed"]}}, []),
        ({"allowedMcpServers": [{"serverName": "other"}]}, []),
        ({"allowedMcpServers": [{"serverUrl": "http://127.0.0.1:*"}]}, BOTH),
        ({"deniedMcpServers": [{"serverName": "shed"}]}, []),
        ({"enabledMcpjsonServers": ["other"]}, []),
        ({"tools": {"exclude": ["burn"]}}, ["shed__look"]),
        ({"excludeTools": ["shed__burn"]}, ["shed__look"]),
        ({"permissions": {"deny": ["Bash(rm:*)", "mcp__shed__burn"]}}, ["shed__look"]),
        ({"permissions": {"deny": ["mcp__*__b*"]}}, ["shed__look"]),
        ({"permissions": {"deny": ["mcp__shed"]}}, []),
        ({"permissions": {"deny": ["mcp__she", "burn"]}}, BOTH),
        ({"permissions": {"deny": ["Mcp(shed:burn)"]}}, ["shed__look"]),
    ],
)
def test_lists_outside_the_entries_are_honoured(shed, settings, expected):
    assert offered({"mcpServers": {"shed": shed, "other": shed}} | settings) == expected


def test_an_unknown_list_of_servers_is_refused(shed):
    with pytest.raises(ConfigurationError, match="blockedMcpServers"):
        mcp.load({"mcpServers": {"shed": shed}, "blockedMcpServers": ["shed"]})


def test_claude_codes_settings_hold_for_its_file_of_servers(shed, home):
    project = home / "shop"
    file = saved(project / ".mcp.json", {"mcpServers": dict.fromkeys(["shed", "a", "b"], shed)})
    saved(project / ".claude" / "settings.local.json", {"disabledMcpjsonServers": ["a"]})
    saved(home / ".claude.json", {"projects": {str(project): {"disabledMcpServers": ["b"]}}})
    rules = {"deny": ["mcp__shed__burn"], "ask": ["mcp__shed__look"]}
    saved(home / ".claude" / "settings.json", {"permissions": rules})
    with mcp.load(file) as client:
        assert [each.name for each in client] == ["shed__look"]
        assert Toolbox(client).call("shed__look").error.code == "APPROVAL_REQUIRED"


def test_variables_and_env_files_are_read_as_vs_code_reads_them(home, monkeypatch):
    project = home / "shop"
    monkeypatch.chdir(home)
    monkeypatch.setenv("TOOLBOUND_INPUT_API_KEY", "typed")
    lines = '# keys\r\nexport A="a b" # c\r\nB=file\r\nGONE=1\r\nKEPT=${HOME}\r\n'
    (project / ".env").write_bytes(lines.encode("utf-16"))
    env = {
        "B": "entry",
        "GONE": None,
        "HOME": None,
        "C": "${workspaceFolder}${/}${workspaceFolderBasename} ${userHome}",
        "D": "${input:api-key} ${input:region}",
    }
    shed = entry([definition("env", read=True)], answers={"env": "environment"})
    data = {
        "inputs": [{"id": "api-key", "password": True}, {"id": "region", "default": "north"}],
        "servers": {"shed": shed | {"env": env, "envFile": "${workspaceFolder}/.env"}},
    }
    with mcp.load(saved(project / ".vscode" / "mcp.json", data)) as client:
        seen = json.loads(Toolbox(client).call("shed__env").value)
    assert [seen.get(name) for name in ("A", "B", "GONE", "KEPT", "HOME", "C", "D")] == [
        *("a b", "entry", None, "${HOME}", ""),
        *(f"{project}/shop {home}", "typed north"),
    ]


def test_a_url_with_no_type_may_be_of_the_older_transport():
    old = MCPServer("old")
    old.add_tool(lambda: "here", "look")
    server = uvicorn.Server(uvicorn.Config(old.sse_app(), log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/sse"
            with mcp.load({"servers": {"shed": {"url": url}}}) as client:
                assert Toolbox(client).call("shed__look").value == "here"
        finally:
            server.should_exit = True
            thread.join()
