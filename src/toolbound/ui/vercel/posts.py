"""Reading what the Vercel AI SDK's `useChat` posts."""

from typing import Annotated, Any

import msgspec
from msgspec import Struct

from toolbound.core.messages import JsonObject
from toolbound.ui.posts import (
    BrowserResult,
    Post,
    Prompt,
    ShownCall,
    UserMessage,
    Verdict,
    checked_id,
    data_url_media,
)
from toolbound.ui.vercel import VercelEncoder


class _Approval(Struct):
    id: str
    approved: bool | None = None
    reason: str | None = None


class _Part(Struct, rename="camel"):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str = ""
    state: str = ""
    input: Any = None
    output: Any = None
    error_text: str | None = None
    provider_executed: bool | None = None
    approval: _Approval | None = None


class _Message(Struct):
    id: str
    role: str
    parts: list[_Part]
    metadata: Any = None


class _Body(Struct, rename="camel"):
    id: str
    messages: list[_Message] = []
    message: _Message | None = None  # from a page that posts only its last
    trigger: str = ""
    message_id: str | None = None


class _Seen(Struct, rename="camel"):
    run_id: str | None = None
    position: Annotated[int, msgspec.Meta(ge=0, lt=2**62)] | None = None


def read_post(given: JsonObject, version: int) -> tuple[Post, VercelEncoder]:
    body = msgspec.convert(given, _Body)
    messages = [body.message] if body.message else body.messages
    post = Post(checked_id("A chat's id", body.id))
    for message in messages:
        if message.role == "assistant":
            _read_answers(message, post)
    named = next((each for each in messages if each.id == body.message_id), None)
    last = named or (messages[-1] if messages else None)
    if last is None:
        return post, VercelEncoder(version)
    if last.role == "user":
        post.message, post.ends_with_message = _user_message(last), True
    if last.role != "assistant" or body.trigger == "regenerate-message":
        return post, VercelEncoder(version)
    # The client adds this response to that message.
    ours = last.metadata.get("toolbound") if isinstance(last.metadata, dict) else None
    seen = msgspec.convert(ours or {}, _Seen)
    post.calls, post.run_id, post.position = _calls(last), seen.run_id, seen.position
    return post, VercelEncoder(version, last.id)


def _user_message(message: _Message) -> UserMessage:
    parts = [part for part in message.parts if part.type in ("text", "file")]

    def prompt() -> Prompt:
        return [
            part.text
            if part.type == "text"
            else data_url_media(part.url, part.media_type, part.filename or "")
            for part in parts
        ]

    text, has_upload = "".join(p.text for p in parts), any(p.url[:5] == "data:" for p in parts)
    return UserMessage(checked_id("A message's id", message.id), text, has_upload, prompt)


def _read_answers(message: _Message, post: Post) -> None:
    for part in message.parts:
        approval = part.approval
        if part.state == "approval-responded" and approval and approval.approved is not None:
            post.verdicts[approval.id] = Verdict(approval.approved, approval.reason or "")
        elif part.state == "output-available" and not part.provider_executed:
            post.results[part.tool_call_id] = BrowserResult(part.output)
        elif part.state == "output-error" and not part.provider_executed:
            post.results[part.tool_call_id] = BrowserResult(error=part.error_text or "")


def _calls(message: _Message) -> list[ShownCall]:
    step = max((n for n, part in enumerate(message.parts) if part.type == "step-start"), default=0)
    return [
        ShownCall(
            part.tool_call_id,
            part.type.removeprefix("tool-"),
            part.input or {},
            # An error may only stand for "not yet", so it is always sent again.
            is_finished=part.state == "output-denied"
            or (part.state == "output-available" and bool(part.provider_executed)),
            is_in_step=index >= step,
            is_asked=part.approval is not None,
            is_stale=part.state in ("approval-responded", "output-error"),
        )
        for index, part in enumerate(message.parts)
        if part.tool_call_id
    ]
