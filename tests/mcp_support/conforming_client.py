"""Our client as the conformance suite runs one: `python conforming_client.py URL`.

It stands behind a gateway, so that resources, prompts and questions pass through it too."""

import asyncio
import json
import os
import sys

from mcp import Client, types

from toolbound import mcp

SAMPLES = {"number": 2, "integer": 2, "boolean": True, "string": "a", "object": {}, "array": []}


async def accept(_, question):
    fields = question.requested_schema["properties"]
    content = {name: f.get("default", SAMPLES[f["type"]]) for name, f in fields.items()}
    return types.ElicitResult(action="accept", content=content)


def sample_calls(tools):
    for each in tools:
        fields, needed = each.input_schema["properties"], each.input_schema.get("required", ())
        yield each.name, {name: SAMPLES.get(fields[name].get("type"), "a") for name in needed}


async def main(url):
    wanted = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")).get("toolCalls", ())
    upstream = mcp.connect(url)
    async with (
        mcp.Server(upstream, store=":memory:").serve_http() as ours,
        Client(ours, elicitation_callback=accept) as client,
    ):
        tools = (await client.list_tools()).tools[:-1]  # the last is our own reader
        calls = [(each["name"], each["arguments"]) for each in wanted] or sample_calls(tools)
        if echo := next((each for each in tools if each.name.endswith("_echo")), None):
            calls = [(echo.name, {"schema": tools[0].input_schema})]
        for name, arguments in calls:
            print(await client.call_tool(name, arguments))
        for resource in (await client.list_resources()).resources:
            await client.read_resource(resource.uri)
        for prompt in (await client.list_prompts()).prompts:
            await client.get_prompt(prompt.name)
    await upstream.aclose()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[-1]))
