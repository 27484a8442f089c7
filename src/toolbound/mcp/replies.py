"""Tools, results and questions in the protocol's own shapes."""

import base64
import logging

from toolbound.calls.results import duplicate
from toolbound.core.errors import Code
from toolbound.core.fact_parts import Outcome
from toolbound.core.messages import JsonObject, Media
from toolbound.core.results import to_json
from toolbound.core.views import Pending
from toolbound.core.visible import visible
from toolbound.mcp.answers import NO_EFFECT
from toolbound.toolbox import Result
from toolbound.tools.tool import AnyTool

SHOWN_CHARACTERS = 4_000  # of each argument in a question

log = logging.getLogger("toolbound.mcp")


def definition(tool: AnyTool) -> JsonObject | None:
    """None if the protocol has no room for it, since a client would refuse the whole list."""
    from mcp.types.methods import validate_server_result

    schema, is_read = dict(tool.spec.parameters), tool.effect == "read"
    schema["properties"] = {
        name: ({} if part else {"not": {}}) if isinstance(part, bool) else part
        for name, part in schema.get("properties", {}).items()
    }
    hints = {"readOnlyHint": is_read} | (
        {"idempotentHint": True} if tool.options.idempotent else {}
    )
    found = {
        "name": tool.name,
        "description": tool.description,
        "inputSchema": schema,
        "annotations": hints,
    }
    try:
        validate_server_result("tools/list", "2025-11-25", {"tools": [found]})
    except ValueError as error:
        log.warning("Not listing %.200r: %s", tool.name, error)
        return None
    return found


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


def question(pending: Pending) -> tuple[str, JsonObject]:
    """What the user is shown, and the form. Accepting it approves the call."""
    lines = [f"Allow {pending.tool}?", ""]
    for name, value in pending.arguments.items():
        text = to_json(value)
        if len(text) > SHOWN_CHARACTERS:
            rest = f"{len(text) - SHOWN_CHARACTERS:,} more characters"
            text = f"{text[:SHOWN_CHARACTERS]} [and {rest}: toolbound show {pending.run_id}]"
        lines.append(f"{name if name.isidentifier() else to_json(name)}: {text}")
    lines += ["", f"You are asked because {pending.reason}."]
    lines += [f"Preview: {pending.preview}"] if pending.preview else []
    remember = {"type": "boolean", "title": "Do not ask again for this tool", "default": False}
    fields = {"remember": remember} if {"untrusted", "repeat"} >= set(pending.questions) else {}
    return visible("\n".join(lines)), {"type": "object", "properties": fields}
