"""The official conformance suite and reference servers, which .ci/mcp-tools installs."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.mcp_support.reference import HOME, NODE, PROGRAMS, needs_reference, on_node, on_python
from tests.mcp_support.test_gateway import BEHIND
from toolbound import Context, Media, Tool, Toolbox, ToolError, mcp, tool

SERVERS = {"mcpServers": {"everything": on_node("everything", "stdio"), "time": on_python("time")}}
ZONES = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}

HERE = Path(__file__).parent
# The suite's servers listen on all interfaces, so they get a network of their own.
ALONE = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

pytestmark = needs_reference

IMAGE = Media(b"\x89PNG\r\n\x1a\n", "image/png")
NOTE = Media(b"An embedded note.", "text/plain")
ADDRESS = {
    "$anchor": "addressDef",
    "type": "object",
    "properties": {"street": {"type": "string"}, "city": {"type": "string"}},
}
SCHEMA_2020 = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": ADDRESS},
    "properties": {
        "name": {"type": "string"},
        "address": {"$ref": "#/$defs/address"},
        "contactMethod": {"type": "string", "enum": ["phone", "email"]},
        "phone": {"type": "string"},
        "email": {"type": "string"},
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
MIRRORED = {
    "type": "object",
    "properties": {"region": {"type": "string", "x-mcp-header": "Region"}},
}


def fixed_tools():
    """What the suite expects a server to offer."""

    def fail():
        raise ToolError("BROKEN", "This tool always fails.")

    def work(ctx: Context):
        for done in (0, 50, 100):
            ctx.progress("working", done, 100)
        return "Done."

    def confirmed(message: str):
        return message

    functions = {
        "test_simple_text": lambda: "This is a simple text response for testing.",
        "test_image_content": lambda: IMAGE,
        "test_audio_content": lambda: Media(b"RIFF", "audio/wav"),
        "test_embedded_resource": lambda: NOTE,
        "test_multiple_content_types": lambda: ["Several kinds:", IMAGE, NOTE],
        "test_error_handling": fail,
        "test_tool_with_progress": work,
        "test_tool_with_logging": work,
        "test_logging_tool": work,
    }
    schemas = {"json_schema_2020_12_tool": SCHEMA_2020, "test_custom_headers": MIRRORED}
    return [
        *(tool.read(f, name=name, description=name) for name, f in functions.items()),
        *(
            Tool.from_schema({"name": n, "description": n, "inputSchema": s}, dict, "read")
            for n, s in schemas.items()
        ),
        tool.write(
            confirmed, name="test_elicitation", description="Asks first.", approval="always"
        ),
    ]


# How many checks fail, all for want of a tool that calls the client's model or lists its roots.
EXCEPTIONS = {
    "2025-11-25": {"tools-call-sampling": 1},
    "2026-07-28": {
        "server-stateless": 2,
        "input-required-result-basic-sampling": 1,
        "input-required-result-basic-list-roots": 1,
        "input-required-result-multiple-input-requests": 1,
        "input-required-result-capability-check": 1,
    },
}


@pytest.mark.parametrize("revision", EXCEPTIONS)
def test_the_server_conforms(revision, tmp_path):
    # All scenarios share one conversation, and one gives a prompt an address.
    policy = {"rules": {"b__prompts/get": {"approval": "never"}}}
    with (
        mcp.load({"mcpServers": {"b": BEHIND}}, namespaces=False) as behind,
        mcp.Server([fixed_tools(), behind], policy=policy).http() as url,
    ):
        options = ["--url", url, "--suite", "all", "--spec-version", revision]
        command = [NODE, PROGRAMS / "conformance", "server", *options]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    failures = failures_in(done.stdout)
    failed = {name: count for name, count in failures.items() if count}
    assert len(failures) > 30 and failed == EXCEPTIONS[revision], done.stdout


def failures_in(summary):
    found = re.findall(r"(\S+): \d+ passed, (\d+) failed", summary)
    return {name: int(count) for name, count in found if name != "Total"}


# Left out: tasks-status-notifications, which checks nothing, and tasks-required-task-error, since
# the gateway follows a task itself for a client that takes none.
TASK_SCENARIOS = ["lifecycle", "capability-negotiation", "wire-fields", "request-state-removal"]
TASK_SCENARIOS += ["mrtr-input", "mrtr-composition", "request-headers", "dispatch-and-envelope"]


@pytest.fixture(scope="module")
def gateway_to_jobs():
    with (
        mcp.connect([sys.executable, HERE / "jobs.py"]) as jobs,
        mcp.Server(jobs, store=":memory:").http() as url,
    ):
        yield url


@pytest.mark.parametrize("scenario", TASK_SCENARIOS)
def test_the_gateways_tasks_conform(gateway_to_jobs, scenario, tmp_path):
    options = ["--url", gateway_to_jobs, "--scenario", f"tasks-{scenario}"]
    assert_passes([NODE, PROGRAMS / "conformance", "server", *options], tmp_path)


def assert_passes(command, folder):
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    told = done.stdout + done.stderr
    assert done.returncode == 0 and re.search(r"Passed: ([1-9]\d*)/\1, 0 failed", told), told


OF_BOTH = ["tools_call", "json-schema-2020-12-preservation"]
CLIENT_SCENARIOS = {
    "2025-11-25": [*OF_BOTH, "initialize", "sse-retry", "elicitation-sep1034-client-defaults"],
    "2026-07-28": [
        *OF_BOTH,
        "request-metadata",
        "sep-2322-client-request-state",
        "http-standard-headers",
        "http-custom-headers",
        "http-invalid-tool-headers",
        "json-schema-ref-no-deref",
    ],
}


@pytest.mark.parametrize(
    ("revision", "scenario"), [(r, s) for r, names in CLIENT_SCENARIOS.items() for s in names]
)
def test_the_client_conforms(revision, scenario, tmp_path):
    client = shlex.join([sys.executable, str(HERE / "conforming_client.py")])
    options = ["--command", client, "--scenario", scenario, "--spec-version", revision]
    assert_passes([*ALONE, NODE, PROGRAMS / "conformance", "client", *options], tmp_path)


# Extensions for which toolbound has no sign-in of its own.
OTHER_GRANTS = ["client-credentials-jwt", "enterprise-managed-authorization", "wif-jwt-bearer"]
OTHER_GRANTS += ["dpop", "dpop-nonce"]


def test_signing_in_conforms(tmp_path):
    suite = [NODE, PROGRAMS / "conformance", "client", "--suite", "all", "--timeout", "120000"]
    command = [*ALONE, sys.executable, HERE / "signing_in_client.py", *suite]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    failures = {n: count for n, count in failures_in(done.stdout).items() if n.startswith("auth/")}
    failed = {name.removeprefix("auth/") for name, count in failures.items() if count}
    assert len(failures) > 30 and failed == set(OTHER_GRANTS), done.stdout


def test_the_reference_servers_work_through_the_client(monkeypatch):
    monkeypatch.setenv("PLANTED_BY_THIS_TEST", "ours")
    with mcp.load(SERVERS) as client:
        box, heard = Toolbox(client, model_in_loop=False), []
        assert "5" in box.call("everything__get-sum", {"a": 2, "b": 3}).value
        assert box.call("everything__get-tiny-image").media[0].data.startswith(b"\x89PNG")
        assert (
            "temperature"
            in box.call("everything__get-structured-content", {"location": "Chicago"}).value
        )
        box.call(
            "everything__trigger-long-running-operation",
            {"duration": 0.3, "steps": 3},
            on_event=heard.append,
        )
        assert [event.done for event in heard if hasattr(event, "done")][:2] == [1, 2]
        inherited = json.loads(box.call("everything__get-env").value).keys()
        assert "PATH" in inherited and "PLANTED_BY_THIS_TEST" not in inherited
        assert "21:00" in str(box.call("time__convert_time", ZONES).value)
        assert (
            box.call("time__get_current_time", {"timezone": "Nowhere"}).error.code == "TOOL_FAILED"
        )


async def test_the_reference_servers_work_through_the_gateway(tmp_path, own_store):
    (tmp_path / "servers.json").write_text(json.dumps(SERVERS))
    arguments = ["-m", "toolbound", "mcp", "--config", "servers.json", "--store", str(own_store)]
    async with Client(
        StdioServerParameters(command=sys.executable, args=arguments, cwd=tmp_path)
    ) as client:
        assert len((await client.list_tools()).tools) == 13 + 2 + 1
        assert (await client.call_tool("everything__echo", {"message": "hi"})).content[
            0
        ].text == "Echo: hi"
        assert "image" in [
            b.type for b in (await client.call_tool("everything__get-tiny-image")).content
        ]
        assert "21:00" in (await client.call_tool("time__convert_time", ZONES)).content[0].text
        held = await client.call_tool("everything__toggle-simulated-logging")
        assert "APPROVAL_REQUIRED" in held.content[0].text


TYPESCRIPT_CLIENT = """
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport(JSON.parse(process.argv[1])));
const { tools } = await client.listTools();
console.log((await client.callTool({ name: tools[0].name, arguments: {} })).content[0].text);
await client.close();
"""


def test_the_official_typescript_client_works_over_stdio(tmp_path):
    """Node hands a child sockets, not pipes, and most hosts are written on it."""
    (tmp_path / "own.py").write_text(
        "import toolbound\ntools = toolbound.tool.read(lambda: 'hi', name='hi')"
    )
    program = {
        "command": sys.executable,
        "args": ["-m", "toolbound", "mcp", "own"],
        "cwd": str(tmp_path),
    }
    command = [NODE, "--input-type=module", "-e", TYPESCRIPT_CLIENT, json.dumps(program)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=HOME)
    assert (done.stdout, done.stderr) == ("hi\n", "")
