"""The results that a pydantic-ai run is given from outside, as in `DeferredToolResults.calls`."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pydantic_ai import BinaryContent, RunContext
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolReturnPart

from toolbound.adapters.history import Call, as_text
from toolbound.adapters.pydantic_ai.items import last_reply
from toolbound.adapters.results import Completion, complete, stop_waiting
from toolbound.calls.session import RunSession
from toolbound.core.call import CallState
from toolbound.core.errors import Code, ToolError
from toolbound.core.messages import Media
from toolbound.toolbox import Result


def untaken_results(
    ctx: RunContext[Any], taken: set[tuple[datetime | None, str]]
) -> Iterator[tuple[Call, ToolReturnPart, ModelMessage]]:
    """Yield the last reply's results that are new to this run, and add them to `taken`."""
    at = last_reply(ctx.messages)
    if at < 0 or not isinstance(reply := ctx.messages[at], ModelResponse):
        return
    calls = {part.tool_call_id: part for part in reply.tool_calls}
    for message in ctx.messages[at + 1 :]:
        for part in message.parts:
            call = calls.get(part.tool_call_id) if isinstance(part, ToolReturnPart) else None
            if call and (key := (reply.timestamp, call.tool_call_id)) not in taken:
                assert isinstance(part, ToolReturnPart)
                taken.add(key)
                is_new = message.run_id in (None, ctx.run_id)  # not left by the run that paused
                if is_new and part.outcome not in ("interrupted", "skipped"):
                    yield Call(call.tool_call_id, call.tool_name, call.args), part, message


async def end_wait(part: ToolReturnPart, call: CallState, session: RunSession) -> None:
    """Do to a deferred call what the framework's result for it says."""
    if part.outcome == "success":
        await complete(Completion(_with_media(part.content)), call, session)
    elif part.outcome in ("failed", "retried"):
        error = ToolError(Code.TOOL_FAILED, as_text(part.content), part.outcome == "retried")
        await complete(Completion(error=error), call, session)
    else:
        await stop_waiting(call.top, "a person rejected it", session)


def show(result: Result, part: ToolReturnPart) -> None:
    """Put the toolbox's own result in place of the one that was given."""
    media = media_of(result)
    part.content = [result.content, *media] if media else result.content
    # The toolbox's errors are results too. But "it still waits" must not be taken for one later.
    part.outcome, part.retry = "interrupted" if result.deferred else "success", None


def media_of(result: Result) -> list[BinaryContent]:
    return [BinaryContent(item.data, media_type=item.mime_type) for item in result.media]


def _with_media(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_media(item) for item in value]
    return Media(value.data, value.media_type) if isinstance(value, BinaryContent) else value
