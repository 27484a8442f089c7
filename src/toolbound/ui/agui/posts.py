"""Reading what an AG-UI client posts."""

from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec import Struct
from starlette.exceptions import HTTPException

from toolbound.core.messages import JsonObject, Media
from toolbound.ui.agui import ANSWER, RESULT, WAITING, AgUiEncoder, Client
from toolbound.ui.posts import (
    BrowserResult,
    Post,
    Prompt,
    ShownCall,
    UserMessage,
    Verdict,
    checked_id,
    data_url_media,
    inline_media,
)


class _Source(Struct, rename="camel"):
    type: str
    value: str
    mime_type: str | None = None


class _Part(Struct):
    type: str
    text: str = ""
    source: _Source | None = None
    metadata: Any = None


class _Function(Struct):
    name: str
    arguments: str = ""


class _Call(Struct):
    id: str
    function: _Function


class _Message(Struct, rename="camel"):
    id: str
    role: str
    content: str | list[_Part] | JsonObject | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    error: str | None = None
    subagent_run_id: str | None = None


class _Resume(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class _Verdict(Struct, rename="camel"):
    approved: bool
    reason: str | None = None
    edited_args: JsonObject | None = None


class _Tool(Struct):
    name: str


class _Body(Struct, rename="camel"):
    thread_id: str
    run_id: str
    messages: list[_Message]
    resume: list[_Resume] | None = None
    tools: list[_Tool] | None = None


def read_post(given: JsonObject, external: frozenset[str]) -> tuple[Post, AgUiEncoder]:
    """Read a POST. The model gets nothing of its `tools`, `context` and `state`."""
    body = msgspec.convert(given, _Body)
    post = Post(checked_id("A thread's id", body.thread_id))
    if last := next((each for each in reversed(body.messages) if each.role == "user"), None):
        post.message, post.ends_with_message = _user_message(last), last is body.messages[-1]
    result_ids: dict[str, str] = {}
    finished: set[str] = set()
    for message in body.messages:
        if message.role == "tool" and (call_id := message.tool_call_id):
            result_ids[call_id] = message.id
            if not message.id.endswith((RESULT, WAITING)):
                text = _text(message)
                post.results[call_id] = BrowserResult(text, message.error, may_be_json=True)
            if not message.id.endswith(WAITING):
                finished.add(call_id)
    post.calls = [
        _shown(call, message, call.id in finished)
        for message in body.messages
        for call in message.tool_calls or ()
    ]
    for entry in body.resume or ():
        _read_resume(entry, post)
    browser_tools = external | {tool.name for tool in body.tools or ()}
    client = Client(
        body.thread_id, body.run_id, given["messages"], post.calls, result_ids, browser_tools
    )
    return post, AgUiEncoder(client)


def _shown(call: _Call, message: _Message, is_finished: bool) -> ShownCall:
    shown = ShownCall(call.id, call.function.name, {}, message.subagent_run_id, is_finished)
    with suppress(ValueError, RecursionError):
        shown.arguments = msgspec.json.decode(call.function.arguments)
    return shown


def _read_resume(entry: _Resume, post: Post) -> None:
    is_cancelled = entry.status == "cancelled"
    if entry.interrupt_id.endswith(ANSWER):
        error = "The user did not answer." if is_cancelled else None
        post.results[entry.interrupt_id.removesuffix(ANSWER)] = BrowserResult(entry.payload, error)
    elif is_cancelled:
        post.verdicts[entry.interrupt_id] = Verdict(False, is_dismissed=True)
    else:
        try:
            given = msgspec.convert(entry.payload, _Verdict)
        except msgspec.ValidationError as fault:
            raise HTTPException(422, f"The payload of an approval is invalid: {fault}") from None
        verdict = Verdict(given.approved, given.reason or "", given.edited_args)
        post.verdicts[entry.interrupt_id] = verdict


def _parts(message: _Message) -> list[_Part]:
    if isinstance(message.content, str):
        return [_Part("text", message.content)]
    return message.content if isinstance(message.content, list) else []


def _text(message: _Message) -> str:
    return "".join(part.text for part in _parts(message))


def _user_message(message: _Message) -> UserMessage:
    parts = _parts(message)

    def prompt() -> Prompt:
        return [part.text if part.type == "text" else _media(part) for part in parts]

    has_upload = any(part.source and part.source.type == "data" for part in parts)
    return UserMessage(checked_id("A message's id", message.id), _text(message), has_upload, prompt)


def _media(part: _Part) -> Media:
    source = part.source or _Source("url", "")
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else ""
    read = inline_media if source.type == "data" else data_url_media
    return read(source.value, source.mime_type or "", name if isinstance(name, str) else "")
