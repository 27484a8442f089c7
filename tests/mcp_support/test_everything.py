"""The reference server that has every feature, seen directly and through the gateway."""

import asyncio
import json
import os
import re
import sys
from contextlib import AsyncExitStack

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client, types
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from tests.mcp_support.reference import needs_reference, on_node
from tests.mcp_support.waiting import until

pytestmark = needs_reference

EVERYTHING = on_node("everything", "stdio")
GATEWAY = f"""
from toolbound import mcp
behind = mcp.load({{"mcpServers": {{"everything": {EVERYTHING!r}}}}}, namespaces=False)
rules = {{"*": {{"approval": "never"}}}}
mcp.Server(behind, policy={{"rules": rules}}, store=":memory:").run_stdio()
"""
DOCUMENT = "demo://resource/static/document/architecture.md"
TEMPLATE = {"type": "ref/resource", "uri": "demo://resource/dynamic/text/{resourceId}"}
PROMPT = {"type": "ref/prompt", "name": "completable-prompt"}
CALLS = {
    "echo": {"message": "hi"},
    "get-tiny-image": {},
    "get-structured-content": {"location": "Chicago"},
    "get-annotated-message": {"messageType": "error", "includeImage": True},
    "get-resource-links": {"count": 2},
    "get-resource-reference": {},
    "trigger-elicitation-request": {},
}
REQUESTS = [
    ("resources/list", {}),
    ("resources/templates/list", {}),
    ("prompts/list", {}),
    ("resources/read", {"uri": DOCUMENT}),
    ("resources/read", {"uri": "demo://resource/dynamic/text/1"}),
    ("prompts/get", {"name": "args-prompt", "arguments": {"city": "Oslo"}}),
    ("completion/complete", {"ref": PROMPT, "argument": {"name": "department", "value": "E"}}),
    ("completion/complete", {"ref": TEMPLATE, "argument": {"name": "resourceId", "value": "1"}}),
    *(("tools/call", {"name": name, "arguments": given}) for name, given in CALLS.items()),
]


async def research(send):
    given = {"topic": "python", "ambiguous": True}
    params = {"name": "simulate-research-query", "arguments": given, "task": {}}
    named = {"taskId": (await send("tools/call", params))["task"]["taskId"]}

    async def asks():
        return (await send("tasks/get", named))["status"] == "input_required"

    await until(asks)
    report = (await send("tasks/result", named))["content"]
    return report, (await send("tasks/get", named))["status"]


async def look_at(program, can_answer):
    seen, updated = {"questions": []}, asyncio.Event()

    async def answer(_, question):
        seen["questions"].append((question.message, question.requested_schema))
        return types.ElicitResult(action="accept", content={"name": "A", "interpretation": "snake"})

    async def hear(message):
        if isinstance(message, types.ResourceUpdatedNotification):
            seen["updated"] = message.params.uri
            updated.set()

    options = {"message_handler": hear, "elicitation_callback": answer if can_answer else None}
    async with AsyncExitStack() as stack:
        dispatcher = JSONRPCDispatcher(*await stack.enter_async_context(stdio_client(program)))
        client = await stack.enter_async_context(ClientSession(dispatcher=dispatcher, **options))
        send = dispatcher.send_raw_request  # the SDK's models would drop fields, and refuse a task
        seen["instructions"] = (await client.initialize()).instructions
        tools = (await send("tools/list", {}))["tools"]
        seen |= {tool["name"]: tool for tool in tools}
        if can_answer:
            for number, request in enumerate(REQUESTS):
                text = json.dumps(await send(*request))
                seen[number] = json.loads(re.sub(r'created at [^"]+', "", text))
            await send("resources/subscribe", {"uri": DOCUMENT})
            await client.call_tool("toggle-subscriber-updates")
            await updated.wait()
            seen["research"] = await research(send)
    return seen


@pytest.mark.parametrize("can_answer", [True, False])
async def test_it_looks_the_same_through_the_gateway(can_answer):
    gateway = StdioServerParameters(
        command=sys.executable, args=["-c", GATEWAY], env=dict(os.environ)
    )
    direct, through = await asyncio.gather(
        look_at(StdioServerParameters(**EVERYTHING), can_answer), look_at(gateway, can_answer)
    )
    assert through.pop("read_result") and len(direct["questions"]) == 2 * can_answer
    assert through == direct
