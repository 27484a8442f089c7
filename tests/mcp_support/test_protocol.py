"""The server at the level of single messages, with no SDK in between."""

import asyncio
import json
import subprocess
import sys
from decimal import Decimal

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.mcp_support.test_files import json_values
from tests.mcp_support.waiting import until
from toolbound import AsyncRecords, Context, mcp, tool

CURRENT = "2026-07-28"
META = {
    "io.modelcontextprotocol/protocolVersion": CURRENT,
    "io.modelcontextprotocol/clientCapabilities": {},
}
ABOUT = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "t", "version": "1"},
}


@tool.read
def exact(amount: Decimal) -> str:
    return str(amount)


def headers_for(method, name=""):
    return {
        "mcp-protocol-version": CURRENT,
        "mcp-method": method,
        "mcp-name": name,
        "content-type": "application/json",
    }


def calling(name, arguments="{}", **meta):
    params = f'{{"name":"{name}","arguments":{arguments},"_meta":{json.dumps(META | meta)}}}'
    body = f'{{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{params}}}'
    return {"content": body, "headers": headers_for("tools/call", name)}


@pytest.fixture(scope="module")
def http():
    with mcp.Server([exact], store=":memory:").http() as url, httpx2.Client(base_url=url) as http:
        yield http


def test_numbers_reach_the_tool_with_every_digit(http):
    reply = http.post("", **calling("exact", '{"amount": 12345678901234567.89}')).json()
    assert reply["result"]["content"][0]["text"] == "12345678901234567.89"


@pytest.mark.parametrize(
    "arguments", ["[]", '"x"', '{"amount": "\\ud800"}', '{"amount":' + "[" * 500 + "]" * 500 + "}"]
)
def test_odd_arguments_are_refused_for_the_model_to_read(http, arguments):
    reply = http.post("", **calling("exact", arguments)).json()
    assert "error" in reply or "INVALID_ARGUMENTS" in reply["result"]["content"][0]["text"]


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        ("{", 400, -32700),
        (b"\xff", 400, -32700),
        ("[]", 400, -32600),
        ('{"jsonrpc":"2.0","id":1,"method":"tools/list"}', 400, -32602),
    ],
)
def test_a_malformed_message_gets_the_error_that_names_it(http, body, status, code):
    reply = http.post("", content=body, headers=headers_for("tools/list"))
    assert (reply.status_code, reply.json()["error"]["code"]) == (status, code)


async def test_mounted_it_limits_bodies_and_without_tokens_serves_this_machine_only():
    app = Starlette(routes=[Mount("/tools", mcp.Server([exact]).app())])

    async def post(peer, **request):
        async with httpx2.AsyncClient(
            transport=httpx2.ASGITransport(app, client=(peer, 1))
        ) as http:
            return (await http.post("http://localhost/tools/", **request)).status_code

    assert await post("127.0.0.1", **calling("exact")) == 200
    assert await post("elsewhere", **calling("exact")) == 401
    assert await post("127.0.0.1", **calling("exact", " " * 20_000_000)) == 413


KEYS = [
    "name",
    "arguments",
    "cursor",
    "_meta",
    "inputResponses",
    "notifications",
    "level",
    "protocolVersion",
    "requestId",
]
METHODS = [
    "tools/call",
    "tools/list",
    "initialize",
    "logging/setLevel",
    "server/discover",
    "notifications/cancelled",
]


@settings(max_examples=150)
@given(
    st.sampled_from(METHODS),
    st.dictionaries(st.sampled_from(KEYS), json_values | st.just("exact")),
    st.booleans(),
)
def test_no_params_make_the_server_fail(http, method, params, is_current):
    if is_current:
        params, headers = {"_meta": META} | params, headers_for(method, "exact")
    else:
        opened = http.post(
            "", json={"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": ABOUT}
        )
        headers = {"mcp-session-id": opened.headers["mcp-session-id"]}
    numbered = {} if method.startswith("notifications") else {"id": 1}
    reply = http.post(
        "", json={"jsonrpc": "2.0", "method": method, "params": params, **numbered}, headers=headers
    )
    assert reply.status_code < 500 and "-32603" not in reply.text


async def test_a_read_is_cancelled_when_its_client_leaves():
    @tool.read
    async def forever(ctx: Context) -> None:
        ctx.progress("started")
        await asyncio.Event().wait()

    records = AsyncRecords()
    async with mcp.Server([forever]).serve_http() as url, httpx2.AsyncClient() as http:
        async with http.stream("POST", url, **calling("forever", progressToken=1)) as reply:
            assert "started" in await anext(reply.aiter_text())

        async def has_failed():
            return (await records.get((await records.runs())[0].id)).calls[0].error

        assert await until(has_failed)


SLOW = """
import decimal, os, time, toolbound

@toolbound.tool.write
def pay(ctx: toolbound.Context, amount: decimal.Decimal, number: int) -> str:
    ctx.progress("started")
    while not os.path.exists("go"):
        time.sleep(0.01)
    return f"{amount} {number}"
"""


async def test_on_stdio_a_write_keeps_its_digits_and_ends_although_its_client_has_gone(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW)
    amount, number = "12345678901234567.89", "1234567890" * 3
    line = calling("pay", f'{{"amount":{amount},"number":{number}}}', progressToken=1)["content"]
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}
    command = [sys.executable, "-m", "toolbound", "mcp", "slow:pay"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = await asyncio.create_subprocess_exec(*command, cwd=tmp_path, **pipes)
    server.stdin.write(f"{line}\n".encode())
    assert b"started" in await server.stdout.readline()
    ping = {"jsonrpc": "2.0", "id": 8, "method": "tools/list", "params": {"_meta": META}}
    server.stdin.write(f"{json.dumps(cancel)}\n{json.dumps(ping)}\n".encode())
    server.stdin.close()
    assert json.loads(await server.stdout.readline())["id"] == 8  # so it has read the cancellation
    (tmp_path / "go").touch()
    await server.wait()
    records = AsyncRecords()
    (call,) = (await records.get((await records.runs())[0].id)).calls
    assert (server.returncode, call.applied, call.result) == (0, "yes", f"{amount} {number}")
