"""Reading the messages of a pydantic-ai run."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from pydantic_ai.messages import (
    CachePoint,
    CapabilityPart,
    InstructionCapabilityPart,
    ModelMessage,
    ModelResponse,
    NativeToolCallPart,
    NativeToolReturnPart,
    RetryPromptPart,
    TextContent,
    TextPart,
    ToolReturnPart,
    UserPromptPart,
)

from toolbound.adapters.history import (
    Call,
    Item,
    OutsideText,
    ToolOutput,
    UserMessage,
    as_text,
)

_FRAMEWORKS_OWN = ("output", "tool-search", "capability-load")


def last_reply(messages: Sequence[ModelMessage]) -> int:
    places = range(len(messages) - 1, -1, -1)
    return next((at for at in places if isinstance(messages[at], ModelResponse)), -1)


def read_items(
    messages: Iterable[ModelMessage], names: dict[str, str | None], prompt: Any
) -> Iterator[Item]:
    for message in messages:
        if isinstance(message, ModelResponse):
            yield from hosted([message])
            for call in message.tool_calls:
                yield Call(
                    call.tool_call_id, names.get(call.tool_name) or call.tool_name, call.args
                )
            continue
        results = [p for p in message.parts if isinstance(p, ToolReturnPart | RetryPromptPart)]
        for result in results:
            if isinstance(result, ToolReturnPart):
                name = names.get(result.tool_name, result.tool_name)
                was_raised = result.retry is not None and result.retry.cause == "model_retry"
                has_run = was_raised or result.outcome in ("success", "failed")
                is_output = name and has_run and result.tool_kind not in _FRAMEWORKS_OWN
                yield ToolOutput(
                    result.tool_call_id, name or "", result.content if is_output else None
                )
        for part in message.parts:
            # Beside results, a user part is a tool's media or text that was enqueued.
            if isinstance(part, UserPromptPart) and (not results or part.content == prompt):
                yield from _user_items(part)


def _user_items(part: UserPromptPart) -> Iterator[Item]:
    words = []
    for piece in [part.content] if isinstance(part.content, str) else part.content:
        if isinstance(piece, str | TextContent):
            words.append(piece if isinstance(piece, str) else piece.content)
        elif not isinstance(piece, CachePoint):
            yield OutsideText(str(part.timestamp), "attachment", None)
    yield UserMessage("\n".join(words))


def inserted_texts(messages: Iterable[ModelMessage], vetted: Collection[str] = ()) -> Iterator[str]:
    """Yield whatever a request holds as the user's words or as data, other than results.

    What comes with the results of `vetted` tools alone is their own content, and is left out.
    """
    for message in messages:
        tools = [part.tool_name for part in message.parts if isinstance(part, ToolReturnPart)]
        is_vetted = bool(tools) and all(name in vetted for name in tools)
        for part in message.parts:
            if isinstance(part, UserPromptPart) and not is_vetted:
                yield text_of(part)
            elif isinstance(part, CapabilityPart) and not isinstance(
                part, InstructionCapabilityPart
            ):
                yield as_text(getattr(part, "content", part.kind))


def text_of(part: UserPromptPart) -> str:
    items = _user_items(part)
    return "\n".join(i.words if isinstance(i, UserMessage) else "(attachment)" for i in items)


def hosted(messages: Iterable[ModelMessage]) -> Iterator[OutsideText]:
    for message in messages:
        found: dict[str, OutsideText] = {}
        for part in message.parts:
            if isinstance(part, NativeToolCallPart | NativeToolReturnPart):
                if part.tool_kind in _FRAMEWORKS_OWN:
                    continue
                key = f"{message.timestamp} {part.tool_call_id}"
                use = found.get(key) or OutsideText(key, part.tool_name, None)
                if isinstance(part, NativeToolCallPart):
                    found[key] = use._replace(arguments=part.args)
                else:
                    found[key] = use._replace(content=part.content)
            elif isinstance(part, TextPart) and part.citations and not found:
                found[""] = OutsideText(str(message.timestamp), "citations", part.citations)
        yield from found.values()
