"""Tools, results and questions in the protocol's own shapes."""

import base64
import logging

from mcp.types.methods import validate_server_result

from toolbound.calls.results import duplicate
from toolbound.core.call import CallState
from toolbound.core.errors import Code
from toolbound.core.fact_parts import Outcome
from toolbound.core.messages import JsonObject, Media
from toolbound.core.results import to_json
from toolbound.mcp.remote.results import NO_EFFECT, structured_in
from toolbound.mcp.remote.tool import RemoteTool
from toolbound.toolbox import Result
from toolbound.tools.tool import AnyTool

UNCACHED = {"ttlMs": 0, "cacheScope": "private"}

_DESCRIBING = ("title", "icons", "_meta", "execution", "outputSchema")
_NOT_A_SERVERS_OWN = ("toolbound/", "io.modelcontextprotocol/")

log = logging.getLogger("toolbound.mcp")


def is_passed_on(tool: AnyTool, marks_untrusted: bool) -> bool:
    """Tell whether a client gets a tool's results in the shape that its server gave them."""
    return isinstance(tool, RemoteTool) and not marks_untrusted and "result" not in tool.hooks


def definition(tool: AnyTool, marks_untrusted: bool) -> JsonObject | None:
    """Return how a tool is listed, or None if a client would refuse the whole list for it."""
    schema, is_read = dict(tool.spec.parameters), tool.effect == "read"
    schema["properties"] = {
        name: ({} if part else {"not": {}}) if isinstance(part, bool) else part
        for name, part in schema.get("properties", {}).items()
    }
    hints = {"readOnlyHint": is_read} | (
        {"idempotentHint": True} if tool.options.idempotent else {}
    )
    plain: JsonObject = {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": schema,
        "annotations": hints,
    }
    more: JsonObject = {}
    if isinstance(tool, RemoteTool):
        given = tool.listed
        more = {key: given[key] for key in _DESCRIBING if given.get(key) is not None}
        if isinstance(given.get("annotations"), dict):
            more["annotations"] = given["annotations"] | hints
        if not is_passed_on(tool, marks_untrusted):
            more.pop("outputSchema", None)
    elif tool.is_external or tool.knows_call_id:  # it may be deferred
        more = {"execution": {"taskSupport": "optional"}}
    for found in (plain | more, plain):
        if not (fault := fault_in("tools/list", {"tools": [found]})):
            return found
        left_out = "Not listing" if found is plain else "Listing only the essentials of"
        log.warning("%s %.200r: %s", left_out, tool.name, fault)
    return None


def fault_in(method: str, result: JsonObject) -> ValueError | None:
    """Return why the protocol has no room for a result, if it has none."""
    try:
        validate_server_result(method, "2025-11-25", result)
    except ValueError as error:
        return error
    return None


def without_envelope(result: JsonObject) -> JsonObject:
    """Return a server's result without what was meant for its own client, the gateway."""
    kept = {k: v for k, v in result.items() if k not in ("_meta", "resultType", *UNCACHED)}
    meta = result["_meta"] if isinstance(result.get("_meta"), dict) else {}
    meta = {key: value for key, value in meta.items() if not key.startswith(_NOT_A_SERVERS_OWN)}
    return kept | ({"_meta": meta} if meta else {})


def passed_on(
    result: Result, call: CallState, tool: AnyTool, original: JsonObject | None
) -> JsonObject:
    """Answer as the tool's server did. Only a text that is too long is cut, and notices added."""
    reply, outcome = call_result(result, False), call.outcome
    assert outcome and isinstance(tool, RemoteTool)
    if original is None:  # only the journal has it
        shape = tool.listed.get("outputSchema")
        if isinstance(shape, dict):
            is_wrapped = list(shape.get("properties", ())) == ["result"]
            reply["structuredContent"] = structured_in(result.value, is_wrapped)
        return reply
    given = without_envelope(original)
    if fault_in("tools/call", given):
        structured = given.get("structuredContent")
        return reply | ({"structuredContent": structured} if isinstance(structured, dict) else {})
    blocks = given["content"]
    links = [block for block in blocks if block["type"] == "resource_link"]
    for link in links:
        tool.upstream.note_link(link["uri"])
    if outcome.size:
        return given | {"content": [*reply["content"], *links]}
    if notice := " ".join(filter(None, (outcome.notice, call.notices))):
        return given | {"content": [*blocks, {"type": "text", "text": to_json({"notice": notice})}]}
    return given


def call_result(result: Result, marks_untrusted: bool) -> JsonObject:
    reply: JsonObject = {"isError": not result.ok}
    text, value = result.content, result.value
    if result.error:
        if result.error.code not in (Code.OUTCOME_UNKNOWN, Code.TOOL_FAILED):
            reply["_meta"] = {NO_EFFECT: result.error.code}
    elif result.is_whole and not marks_untrusted:
        text = value if isinstance(value, str) else to_json(value)
        if isinstance(value, dict):
            reply["structuredContent"] = value
        for media in result.media:  # each has a block of its own here
            text = text.replace(f"({media.mime_type} attached)", "", 1).strip("\n")
    blocks = [_block(media, f"{result.id}/{n}") for n, media in enumerate(result.media, 1)]
    reply["content"] = [{"type": "text", "text": text}, *blocks] if text or not blocks else blocks
    return reply


def repeated_result(call_id: str, first: Outcome) -> JsonObject:
    """Answer a request that brings the same yes again, after its write has taken effect."""
    outcome = duplicate(first, call_id)
    return call_result(Result(call_id, None, outcome.error, outcome.content), marks_untrusted=True)


def _block(media: Media, name: str) -> JsonObject:
    family, data = media.mime_type.partition("/")[0], base64.b64encode(media.data).decode()
    if family in ("image", "audio"):
        return {"type": family, "data": data, "mimeType": media.mime_type}
    resource = {"uri": f"toolbound://result/{name}", "mimeType": media.mime_type, "blob": data}
    if family == "text" or media.mime_type == "application/json":
        try:
            resource["text"] = media.data.decode()
            del resource["blob"]
        except UnicodeDecodeError:
            pass
    return {"type": "resource", "resource": resource}


def input_requests(questions: dict[str, JsonObject]) -> JsonObject:
    return {key: {"method": "elicitation/create", "params": q} for key, q in questions.items()}
