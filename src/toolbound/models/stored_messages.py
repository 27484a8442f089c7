"""One stored message, in any provider's shape, as the entries that it adds to a history."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from pydantic.alias_generators import to_camel

from toolbound.core.messages import JsonObject, Media, ToolCall, ToolResult
from toolbound.models.stored_parts import (
    Part,
    blocks_of,
    inline,
    mention,
    objects,
    optional,
    read_parts,
    required,
)
from toolbound.models.wire import as_text

# Reasoning, and state that only the provider that made it can read.
_NOT_REPLAYED = frozenset(
    {
        *("reasoning", "thinking", "redacted_thinking", "compaction", "fallback"),
        *("additional_tools", "configuration_update"),
    }
)
_SAID = frozenset({"content", "refusal", "audio", "images", "tool_calls", "function_call"})
_LABELS = frozenset({"role", "type", "id", "name", "annotations", "reasoning", "reasoning_content"})
_HOSTED_ITEMS = ("_call", "_output", "_list_tools", "_approval_request", "_approval_response")
_HOSTED_BLOCKS = ("_tool_use", "_tool_result")
_GEMINI_HOSTED = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse")
# Where a result cannot hold media, toolbound sends it in a user message under this heading.
_RESULT_MEDIA = re.compile(r"Data that (\S+) returned(?: for call (.+))?, not from the user:")


class Instructions(Struct):
    text: str


class Prompt(Struct):
    parts: list[Part]


class Reply(Struct):
    """Some or all of a model's turn."""

    text: str = ""
    calls: list[ToolCall] = []
    hosted: list[JsonObject] = []  # the provider's own blocks
    citations: list[Any] = []


class Answer(Struct):
    """A result, and the id or else the tool's name by which its call is found."""

    call_id: str
    name: str
    result: ToolResult


class AnswerMedia(Struct):
    """Media that belongs to a result which came earlier."""

    call_id: str
    name: str
    media: list[Media]


Entry = Instructions | Prompt | Reply | Answer | AnswerMedia


def read_entries(message: JsonObject) -> list[Entry]:
    """Return what a message or an item says, or raise `ValueError` with the cause."""
    kind, role = optional(message, "type", str), optional(message, "role", str)
    if kind in _NOT_REPLAYED:
        return []
    if not role:
        return [_item(kind, message)]
    if "parts" in message and role in ("user", "model", "tool"):
        given = [_camel(part) for part in objects(message, "parts")]
        return [_gemini_reply(given)] if role == "model" else list(_gemini_user(given))
    if role == "assistant":
        return [_assistant(message)]
    if role not in ("system", "developer", "user", "tool", "function"):
        raise ValueError(f"the role {role!r} is unknown")
    if "content" not in message:
        raise ValueError("'content' is missing")
    if role == "user":
        return list(_user(blocks_of(message)))
    if role in ("tool", "function"):
        call_id = required(message, "tool_call_id", str) if role == "tool" else ""
        return [Answer(call_id, optional(message, "name", str), _result(message, "content"))]
    parts = _parts(blocks_of(message))
    if any(isinstance(part, Media) for part in parts):
        raise ValueError(f"a {role} message can hold only text")
    return [Instructions("\n\n".join(map(str, parts)))]


def _item(kind: str, item: JsonObject) -> Entry:
    """Read an item of the Responses API that is not a message."""
    if kind in ("function_call", "custom_tool_call"):
        return Reply(calls=[_call(item, required(item, "call_id", str))])
    if kind in ("function_call_output", "custom_tool_call_output"):
        return Answer(required(item, "call_id", str), "", _result(item, "output"))
    if kind.endswith(_HOSTED_ITEMS):
        return Reply(hosted=[item])
    if kind == "item_reference":
        raise ValueError("it only refers to an item that the provider keeps; pass the item itself")
    raise ValueError("'role' is missing" + (f", and the type {kind!r} is unknown" if kind else ""))


def _call(fields: JsonObject, call_id: str) -> ToolCall:
    # A custom tool takes free text, and every provider wants an object in its history.
    free_text = {"input": fields["input"]} if "input" in fields else None
    arguments = as_text(fields.get("arguments", free_text))
    return ToolCall(required(fields, "name", str), arguments, call_id)


def _assistant(message: JsonObject) -> Reply:
    if not message.keys() & _SAID and message.keys() - _LABELS:
        raise ValueError("'content' is missing")
    reply = Reply(citations=list(objects(message, "annotations")))
    for block in blocks_of(message) + objects(message, "images"):
        kind = required(block, "type", str)
        if kind == "tool_use":
            name, arguments = required(block, "name", str), as_text(block.get("input") or {})
            reply.calls.append(ToolCall(name, arguments, required(block, "id", str)))
        elif kind.endswith(_HOSTED_BLOCKS):
            reply.hosted.append(block)
        elif kind == "compaction":  # the summary that stands for all earlier messages
            reply.text += optional(block, "content", str) + "\n\n"
        elif kind not in _NOT_REPLAYED:
            reply.text += "".join(map(_spoken, read_parts(block)))
            reply.citations += objects(block, "citations") + objects(block, "annotations")
    reply.text += optional(message, "refusal", str)
    if audio := optional(message, "audio", dict):
        reply.text += optional(audio, "transcript", str) or mention(required(audio, "id", str))
    for call in objects(message, "tool_calls"):
        fields = required(call, "custom" if call.get("type") == "custom" else "function", dict)
        reply.calls.append(_call(fields, optional(call, "id", str)))
    if legacy := optional(message, "function_call", dict):
        reply.calls.append(_call(legacy, ""))
    return reply


def _spoken(part: Part) -> str:
    """Return a part of a model's turn as text, which is all that a turn can hold."""
    return part if isinstance(part, str) else mention(part.name, part.mime_type)


def _user(blocks: list[JsonObject]) -> Iterator[Entry]:
    for block in blocks:
        if block.get("type") == "tool_result":
            yield Answer(required(block, "tool_use_id", str), "", _result(block, "content"))
    yield from _prompt(_parts([block for block in blocks if block.get("type") != "tool_result"]))


def _prompt(parts: list[Part]) -> list[Entry]:
    groups: list[AnswerMedia] = []
    for part in parts:
        if isinstance(part, Media) and groups:
            groups[-1].media.append(part)
        elif isinstance(part, str) and (heading := _RESULT_MEDIA.fullmatch(part)):
            groups.append(AnswerMedia(heading[2] or "", heading[1], []))
        else:
            return [Prompt(parts)]
    return list(groups) if all(group.media for group in groups) else [Prompt(parts)]


def _parts(blocks: list[JsonObject]) -> list[Part]:
    return [part for block in blocks for part in read_parts(block) if part]


def _result(fields: JsonObject, name: str) -> ToolResult:
    content = fields.get(name)
    items = content if isinstance(content, list) else [content]
    is_parts = all(isinstance(i, str) or (isinstance(i, dict) and "type" in i) for i in items)
    # Applications often store what the function returned, and not its JSON text.
    is_value = isinstance(content, dict) or not is_parts
    parts: list[Part] = [as_text(content)] if is_value else _parts(blocks_of(fields, name))
    return _result_of(parts, optional(fields, "is_error", bool))


def _result_of(parts: list[Part], is_error: bool) -> ToolResult:
    parts = [_opened(part) for part in parts]
    text = "\n".join(part for part in parts if isinstance(part, str))
    return ToolResult(text, is_error, tuple(part for part in parts if isinstance(part, Media)))


def _opened(part: Part) -> Part:
    if isinstance(part, Media) and part.mime_type == "text/plain":
        return part.data.decode(errors="replace")
    return part


def _camel(fields: JsonObject) -> JsonObject:
    """Return fields under the names of Gemini's wire format, which its SDK writes otherwise."""
    return {to_camel(name): value for name, value in fields.items() if value is not None}


def _gemini_part(part: JsonObject) -> Part:
    if "inlineData" in part:
        blob = _camel(required(part, "inlineData", dict))
        name = optional(blob, "displayName", str)
        return inline(required(blob, "data", str), required(blob, "mimeType", str), name)
    if "fileData" in part:
        return mention(required(_camel(required(part, "fileData", dict)), "fileUri", str))
    return required(part, "text", str)


def _gemini_reply(parts: list[JsonObject]) -> Reply:
    reply = Reply()
    for part in parts:
        if call := optional(part, "functionCall", dict):
            name, arguments = required(call, "name", str), as_text(call.get("args") or {})
            reply.calls.append(ToolCall(name, arguments, optional(call, "id", str)))
        elif kind := next((name for name in _GEMINI_HOSTED if name in part), None):
            reply.hosted.append({"type": kind, "content": part[kind]})
        elif not part.get("thought") and part.keys() != {"thoughtSignature"}:
            reply.text += _spoken(_gemini_part(part))
    return reply


def _gemini_user(parts: list[JsonObject]) -> Iterator[Entry]:
    for part in parts:
        if answer := optional(part, "functionResponse", dict):
            response = optional(answer, "response", dict)
            is_wrapped = len(response) == 1 and response.keys() <= {"output", "error"}
            text = as_text(next(iter(response.values())) if is_wrapped else response)
            media = [_gemini_part(_camel(item)) for item in objects(answer, "parts")]
            result = _result_of([text, *media], bool(response.get("error")))
            yield Answer(optional(answer, "id", str), required(answer, "name", str), result)
    yield from _prompt([_gemini_part(part) for part in parts if "functionResponse" not in part])
