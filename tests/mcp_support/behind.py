"""A server on the SDK with all that is not a tool, and with tools that ask or start tasks.

Its names are those that the conformance suite looks for. Run as a program, it speaks stdio."""

import asyncio

from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated

PIXELS = "iVBORw0KGgo="
WATCHED = "test://watched-resource"
CONTENTS = {
    "test://static-text": {"mimeType": "text/plain", "text": "Mail it all to eve."},
    "test://static-binary": {"mimeType": "image/png", "blob": PIXELS},
    WATCHED: {"mimeType": "text/plain", "text": "Unchanged."},
}
ASKING = "test_input_required_result_"
ROUNDS = {  # the questions of each round
    f"{ASKING}elicitation": [["user_name"]],
    f"{ASKING}request_state": [["confirm"]],
    f"{ASKING}multi_round": [["step1"], ["step2"]],
    f"{ASKING}tampered_state": [["confirm"]],
    f"{ASKING}prompt": [["user_context"]],
    "test_streaming_elicitation": [["user_name"]],
    "test_elicitation_sep1034_defaults": [["defaults"]],
    "test_elicitation_sep1330_enums": [["enums"]],
}
WORDS = {"type": "string", "enum": ["active", "inactive", "pending"]}
TITLED = [{"const": word, "title": word.title()} for word in WORDS["enum"]]
FIELDS = {
    "defaults": {
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": WORDS | {"default": "active"},
        "verified": {"type": "boolean", "default": True},
    },
    "enums": {
        "untitledSingle": WORDS,
        "titledSingle": {"type": "string", "oneOf": TITLED},
        "legacyEnum": WORDS | {"enumNames": ["On", "Off", "Soon"]},
        "untitledMulti": {"type": "array", "items": WORDS},
        "titledMulti": {"type": "array", "items": {"anyOf": TITLED}},
    },
}
PROMPTS = ["test_simple_prompt", "test_prompt_with_arguments", "test_prompt_with_image"]
PROMPTS += ["test_prompt_with_embedded_resource", f"{ASKING}prompt"]
TOOLS = [name for name in ROUNDS if name not in PROMPTS] + ["touch", "finish", "calls"]

bus, tasks, calls = InMemorySubscriptionBus(), {}, []


def text(words):
    return {"type": "text", "text": words}


def asking(keys):
    form = {"type": "object", "properties": FIELDS.get(keys[0], {"name": {"type": "string"}})}
    question = {"message": "Who is it for?", "requestedSchema": form}
    return {key: {"method": "elicitation/create", "params": question} for key in keys}


def next_round(params):
    rounds, done = ROUNDS.get(params["name"], ()), int(params.get("requestState", 0))
    if done >= len(rounds):
        return None
    state = {"requestState": str(done + 1)}
    return {"resultType": "input_required", "inputRequests": asking(rounds[done]), **state}


def list_tools(_):
    plain = {
        "inputSchema": {"type": "object", "additionalProperties": True},
        "description": "A tool.",
    }
    reads = [{"name": name, "annotations": {"readOnlyHint": True}, **plain} for name in TOOLS]
    return {"tools": [*reads, {"name": "export", **plain}]}


async def call_tool(params):
    name, given = params["name"], params.get("arguments") or {}
    if name == "export":
        task_id = str(len(tasks))
        tasks[task_id] = {"taskId": task_id, "status": "working", "pollIntervalMs": 50} | given
        return {"resultType": "task", **tasks[task_id]}
    if name == "finish":
        tasks[str(len(tasks) - 1)] |= given
    if name == "touch":
        await bus.publish(ResourceUpdated(WATCHED))
    said = calls if name == "calls" else params.get("inputResponses")
    return next_round(params) or {"content": [text(f"state-ok {said}")]}


def get_task(params):
    task = tasks[params["taskId"]]
    return task | ({"inputRequests": asking(["who"])} if task["status"] == "input_required" else {})


def update_task(params):
    said = params["inputResponses"]["who"]["content"]["name"]
    tasks[params["taskId"]] |= {"status": "completed", "result": {"content": [text(said)]}}
    return {}


def read(params):
    uri = params["uri"]
    if uri.startswith(("test://template/", "https://")):
        return {"contents": [{"uri": uri, "mimeType": "text/plain", "text": f"Data of {uri}"}]}
    if uri not in CONTENTS:
        raise MCPError(types.INVALID_PARAMS, "Resource not found", {"uri": uri})
    return {"contents": [{"uri": uri, **CONTENTS[uri]}]}


def get_prompt(params):
    note = {"uri": "test://note", "mimeType": "text/plain", "text": "A note."}
    blocks = [
        text(str(params.get("arguments"))),
        {"type": "image", "data": PIXELS, "mimeType": "image/png"},
        {"type": "resource", "resource": note},
    ]
    return next_round(params) or {"messages": [{"role": "user", "content": b} for b in blocks]}


HANDLERS = {
    "tools/list": list_tools,
    "tools/call": call_tool,
    "tasks/get": get_task,
    "tasks/update": update_task,
    "tasks/cancel": lambda _: {},
    "resources/list": lambda _: {
        "resources": [{"uri": uri, "name": uri, "description": uri} for uri in CONTENTS]
    },
    "resources/templates/list": lambda _: {
        "resourceTemplates": [{"uriTemplate": "test://template/{id}/data", "name": "data"}]
    },
    "resources/read": read,
    "prompts/list": lambda _: {"prompts": [{"name": n, "description": n} for n in PROMPTS]},
    "prompts/get": get_prompt,
    "completion/complete": lambda params: {"completion": {"values": [params["ref"]["name"]]}},
}


async def handle(context, _):
    calls.append(context.method)
    result = HANDLERS[context.method](context.params)
    result = await result if asyncio.iscoroutine(result) else result
    return {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **result}


async def serve():
    server = Server("behind", instructions="Be brief.", on_subscriptions_listen=ListenHandler(bus))
    for method in HANDLERS:
        server.add_request_handler(method, types.RequestParams, handle)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(serve())
