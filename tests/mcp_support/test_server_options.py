"""What a toolbox is given holds for an MCP client's calls too."""

import asyncio
import json
import os
import queue
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import standardwebhooks
from mcp import Client, StdioServerParameters

from tests.boundary.common import recorder
from tests.mcp_support.mock import definition, entry
from tests.mcp_support.waiting import until
from toolbound import AsyncRecords, Budget, Context, Deferred, mcp, tool

SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
APP = """
import pathlib
from toolbound import Agent, Context, Middleware, tool
from toolbound.testing import ScriptedModel

class Shout(Middleware):
    def call(self, tool, arguments, ctx):
        return {name: value.upper() for name, value in arguments.items()}

@tool.read(trusted=True)
def greet(ctx: Context, word: str) -> str:
    return f"{word} {ctx.deps}"

@tool.write(approval="always")
def send() -> None: ...

agent = Agent(
    ScriptedModel([]),
    [greet, send],
    deps_for=lambda user: f"desk of {user.id}",
    middleware=[Shout()],
    notify=lambda heard: pathlib.Path("heard").write_text(heard.type),
)
"""


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*words, **env):
    arguments = ["-m", "toolbound", "mcp", *words]
    return StdioServerParameters(command=sys.executable, args=arguments, env=os.environ | env)


async def said(client, name, **arguments):
    text = (await client.call_tool(name, arguments)).content[0].text
    return json.loads(text)["error"]["code"] if text.startswith('{"error"') else text


async def test_budgets_frees_deps_and_notifications_hold():
    desks, inbox = [], queue.Queue()

    @contextmanager
    def desk_of(user):
        desks.append("open")
        yield user.id
        desks.append("closed")

    @tool.write(key="{trip}", budget=Budget("price", 100, per="day"), trusted=True)
    def book(ctx: Context, trip: str, price: int) -> str:
        return f"{ctx.deps} {desks[-1]}"

    cancel, _ = recorder("cancel", frees={"book": "{to}"})
    tools = [book, cancel, recorder(approval="always")[0]]
    async with mcp.Server(tools, deps_for=desk_of, notify=inbox.put).serve_http() as url:
        async with Client(url) as client:
            assert await said(client, "book", trip="A", price=40) == "local open"
            assert await said(client, "book", trip="A", price=41) == "DUPLICATE"
            await said(client, "cancel", to="A")
            assert await said(client, "book", trip="A", price=41) == "local open"
            assert await said(client, "book", trip="B", price=20) == "BUDGET_EXHAUSTED"
            assert await said(client, "send") == "APPROVAL_REQUIRED"
        heard = await asyncio.to_thread(inbox.get, timeout=30)
    assert (heard.type, heard.call.tool, desks) == ("question", "send", ["open", "closed"] * 6)


async def test_a_deferred_result_comes_with_the_next_one_and_its_hook_has_deps():
    jobs = []

    @tool.write(trusted=True)
    def export(ctx: Context) -> int:
        jobs.append(ctx.call_id)
        raise Deferred()

    @export.result
    def worded(value: int, ctx: Context) -> str:
        return f"{value} rows for {ctx.deps}"

    server = mcp.Server([export, recorder("look", "read")[0]], deps_for=lambda user: user.id)
    async with server.serve_http() as url, Client(url) as client:
        assert [await said(client, "export") for _ in range(2)] == ["DEFERRED"] * 2
        await AsyncRecords().complete(jobs[0], 7)
        assert "7 rows for local" in await said(client, "look") and len(jobs) == 1


async def test_the_command_keeps_the_options_of_an_agent():
    Path("app.py").write_text(APP)
    async with Client(command("app:agent")) as client:
        assert await said(client, "greet", word="hi") == "HI desk of local"
        await said(client, "send")
        await until(lambda: Path("heard").exists() and Path("heard").read_text())
    assert Path("heard").read_text() == "question"


@pytest.fixture
def receiver():
    heard = queue.Queue()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.put((self.rfile.read(int(self.headers["content-length"])), dict(self.headers)))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", heard


async def test_the_gateway_sends_signed_notifications(receiver):
    url, heard = receiver
    servers = {"mcpServers": {"crm": entry([definition("send")])}}
    Path("servers.json").write_text(json.dumps(servers))
    Path("policy.json").write_text('{"rules": {"crm__*": {"approval": "always"}}}')
    words = ["--config", "servers.json", "--policy", "policy.json", "--notify", url]
    async with Client(command(*words, TOOLBOUND_WEBHOOK_SECRET=SECRET)) as client:
        assert await said(client, "crm__send") == "APPROVAL_REQUIRED"
        body, headers = await asyncio.to_thread(heard.get, timeout=30)
    assert standardwebhooks.Webhook(SECRET).verify(body, headers)["type"] == "question"
