"""Reading and writing the messages of a LangChain agent."""

import base64
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from toolbound.adapters.history import Call, Item, OutsideText, ToolOutput, UserMessage, added_text
from toolbound.core.errors import Code
from toolbound.core.ids import digest
from toolbound.core.values import clean
from toolbound.toolbox import Result

NO_RESULT = "This call got no result, because a new message came first."
_HAND_OFFS = ("transfer_to_", "transfer_back_to_")
# How the results begin that LangChain or the toolbox writes for a call that runs no tool.
_NOTICES = (
    NO_RESULT,
    "Returning structured response:",
    "Error: Failed to parse structured output",
    "Error: Model incorrectly returned multiple structured responses",
    f'{{"error":{{"code":"{Code.UNKNOWN_TOOL}"',
)
# The blocks of a reply that a model writes itself. Any other comes from a hosted tool.
_MODELS_OWN = {
    *("text", "refusal", "reasoning", "thinking", "redacted_thinking", "reasoning_content"),
    *("tool_call", "tool_call_chunk", "invalid_tool_call", "tool_use", "input_json_delta"),
    *("function_call", "custom_tool_call", "compaction", "tool_search_call", "tool_search_output"),
}


def last_reply(messages: Sequence[BaseMessage]) -> int:
    places = range(len(messages) - 1, -1, -1)
    return next((at for at in places if isinstance(messages[at], AIMessage)), -1)


def is_from_user(message: BaseMessage) -> bool:
    """Tell a user's message from one that middleware wrote, such as a summary."""
    return isinstance(message, HumanMessage) and "lc_source" not in message.additional_kwargs


def is_summary(message: BaseMessage) -> bool:
    return isinstance(message, HumanMessage) and not is_from_user(message)


def call_of(call: Any) -> Call:
    return Call(call.get("id") or "", call.get("name") or "", call.get("args"))


def tool_message(call: Call, result: Result) -> ToolMessage:
    media = [
        {
            "type": "image" if item.mime_type.startswith("image/") else "file",
            "base64": base64.b64encode(item.data).decode(),
            "mime_type": item.mime_type,
        }
        for item in result.media
    ]
    content: Any = [{"type": "text", "text": result.content}, *media] if media else result.content
    status = "success" if result.ok else "error"
    return ToolMessage(content, tool_call_id=call.id, name=call.name, status=status)


def read_items(messages: Iterable[BaseMessage], outputs: Collection[str] = ()) -> Iterator[Item]:
    """Read messages. `outputs` names the tools through which the model gives structured output."""
    names: dict[str, str] = {}
    for message in messages:
        if isinstance(message, AIMessage):
            yield from _hosted(message)
            for call in map(call_of, message.tool_calls):
                names[call.id] = call.name
                yield call
            names |= {call_of(call).id: "" for call in message.invalid_tool_calls}
        elif isinstance(message, ToolMessage):
            name = names.get(message.tool_call_id, message.name or "tool")
            is_notice = not name or name in outputs or name.startswith(_HAND_OFFS)
            is_notice = is_notice or message.text.startswith(_NOTICES)
            yield ToolOutput(message.tool_call_id, name, None if is_notice else message.content)
        elif is_from_user(message):
            if any(block.get("type") != "text" for block in _blocks(message)):
                yield OutsideText(message.id or "", "attachment", None)
            yield UserMessage(str(message.text))


def latest_message(messages: Sequence[BaseMessage]) -> str:
    """Return a name for the user's latest message that is the same in each agent."""
    message = next(filter(is_from_user, reversed(messages)), None)
    return digest(message.id, users_words([message])) if message else ""


def users_words(messages: Iterable[BaseMessage]) -> list[str]:
    """Return a short digest of each message from the user."""
    return [digest(clean(str(m.text)))[:16] for m in messages if is_from_user(m)]


def added_items(messages: Iterable[BaseMessage], given: Collection[str]) -> Iterator[Item]:
    """Yield what is there in the user's name, and is not among the `users_words` given."""
    for message in messages:
        if any(words not in given for words in users_words([message])):
            for item in read_items([message]):
                yield added_text(item.words) if isinstance(item, UserMessage) else item


def _blocks(message: BaseMessage) -> list[dict[str, Any]]:
    content = message.content
    return [] if isinstance(content, str) else [b for b in content if isinstance(b, dict)]


def hosted_in(response: Any) -> list[OutsideText]:
    messages = getattr(response, "result", [response])
    return [
        use for message in messages if isinstance(message, AIMessage) for use in _hosted(message)
    ]


def _hosted(reply: AIMessage) -> Iterator[OutsideText]:
    """Yield each use of a hosted tool. Providers put them in blocks, or beside the content."""
    extras = reply.additional_kwargs
    uses: dict[str, list[dict[str, Any]]] = {}
    for block in (*_blocks(reply), *extras.get("tool_outputs", ())):
        if block.get("type") not in _MODELS_OWN:
            use = block.get("tool_use_id") or block.get("tool_call_id") or block.get("id")
            uses.setdefault(str(use), []).append(block)
    for use, blocks in uses.items():
        name = str(blocks[0].get("name") or blocks[0].get("type")).removesuffix("_call")
        if not name.startswith("tool_search"):  # that brings only the application's definitions
            yield OutsideText(use, name, blocks)
    cited = [block.get("annotations") or block.get("citations") for block in _blocks(reply)]
    cited += [extras.get("annotations"), extras.get("citations")]
    cited.append(reply.response_metadata.get("grounding_metadata"))
    if not uses and any(cited):
        yield OutsideText("", "citations", list(filter(None, cited)))
