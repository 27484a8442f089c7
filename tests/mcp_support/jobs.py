"""A stdio server with the tasks that the conformance suite's `tasks-` scenarios look for."""

import asyncio
import time

from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

FORM = {"type": "object", "properties": {"name": {"type": "string"}}}
QUESTION = {"method": "elicitation/create", "params": {"message": "Who?", "requestedSchema": FORM}}
QUESTIONS = {"confirm_delete": ["confirm"], "multi_input": ["name", "confirm"]}
TOOLS = ["greet", "slow_compute", "failing_job", "protocol_error_job", "test_tool_with_task"]

jobs = []


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


def list_tools(_):
    schema = {"type": "object", "additionalProperties": True}
    read = {"description": "A job.", "inputSchema": schema, "annotations": {"readOnlyHint": True}}
    return {"tools": [{"name": name, **read} for name in (*TOOLS, *QUESTIONS)]}


def call_tool(params):
    name, given = params["name"], params.get("arguments") or {}
    if name == "greet":
        return text(f"Hello, {given.get('name')}!")
    if name == "test_tool_with_task" and "inputResponses" not in params:
        return {"resultType": "input_required", "inputRequests": {"user_name": QUESTION}}
    result = text(f"Done: {params.get('inputResponses')}", isError=name == "failing_job")
    ending = {"status": "completed", "result": result}
    if name == "protocol_error_job":
        ending = {"status": "failed", "error": {"code": -32603, "message": "It broke."}}
    asked = dict.fromkeys(QUESTIONS.get(name, ()), QUESTION)
    jobs.append({"due": time.time() + given.get("seconds", 0), "asked": asked, "ending": ending})
    return {"resultType": "task", "taskId": str(len(jobs) - 1), "status": "working"}


def get_task(params):
    job, task = jobs[int(params["taskId"])], {"taskId": params["taskId"], "pollIntervalMs": 50}
    if job["asked"]:
        return task | {"status": "input_required", "inputRequests": job["asked"]}
    return task | (job["ending"] if time.time() > job["due"] else {"status": "working"})


def update_task(params):
    for key in params["inputResponses"]:
        del jobs[int(params["taskId"])]["asked"][key]
    return {}


HANDLERS = {
    "tools/list": list_tools,
    "tools/call": call_tool,
    "tasks/get": get_task,
    "tasks/update": update_task,
    "tasks/cancel": lambda _: {},
}


async def handle(context, _):
    result = HANDLERS[context.method](context.params)
    return {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **result}


async def serve():
    server = Server("jobs")
    for method in HANDLERS:
        server.add_request_handler(method, types.RequestParams, handle)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(serve())
