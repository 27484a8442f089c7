"""What the pydantic-ai adapter keeps in the metadata of a reply whose calls have paused."""

from typing import Any

from pydantic_ai import RunContext, ToolsetTool
from pydantic_ai.messages import ToolCallPart

from toolbound.adapters.answers import NO_QUESTION, Answer
from toolbound.adapters.history import Call
from toolbound.adapters.pydantic_ai.items import last_reply
from toolbound.adapters.turn import Progress

SHOWN = "toolbound"  # for each call, the question that was shown
AWAITED = "toolbound_awaited"  # or the deferred call that it waits for
NO_MESSAGE = "toolbound_no_message"  # the reply belongs to no run


def noted(ctx: RunContext[Any], key: str, call_id: str) -> str | None:
    metadata = ctx.messages[last_reply(ctx.messages)].metadata if ctx.messages else None
    noted: str | None = (metadata or {}).get(key, {}).get(call_id)
    return noted


def note_pause(
    ctx: RunContext[Any], call_id: str, progress: Progress, has_no_message: bool
) -> None:
    """Keep in the history what a call waits for, since an answer names only the call."""
    if (at := last_reply(ctx.messages)) < 0:
        return
    # New dicts, because the history that the application passed in shares the old ones.
    metadata = dict(ctx.messages[at].metadata or {})
    metadata[SHOWN] = {**metadata.get(SHOWN, {}), call_id: progress.question_id}
    if progress.deferred:
        metadata[AWAITED] = {**metadata.get(AWAITED, {}), call_id: progress.deferred.id}
    ctx.messages[at].metadata = metadata | ({NO_MESSAGE: True} if has_no_message else {})


def approval(
    call: Call, arguments: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
) -> Answer:
    match ctx.tool_call_metadata:
        case {"id": str() | None as given, "approvers": _}:  # the question's own, passed back
            question: str | None = given or NO_QUESTION
        case _:
            question = noted(ctx, SHOWN, call.id)
    if arguments == ToolCallPart(call.name, call.arguments).args_as_dict():
        return Answer(True, question)
    is_whole = arguments.keys() >= set(tool.tool_def.parameters_json_schema.get("required", ()))
    return Answer(True, question, arguments=arguments, replaces=is_whole)
