"""Reading the items of an openai-agents run, which have the shapes of OpenAI's Responses API."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from toolbound.adapters.history import Call, Item, OutsideText, ToolOutput, UserMessage, added_text

# What the model writes itself, or asks the application to run. Any other item is a hosted tool's.
_MODELS_OWN = {
    *("reasoning", "compaction", "item_reference", "tool_search_call", "tool_search_output"),
    *("computer_call", "local_shell_call", "shell_call", "apply_patch_call"),
    *("mcp_approval_request", "mcp_approval_response"),
}
_HAND_OFF = re.compile(
    r'\{"assistant": "[^"]{0,200}"}|Multiple handoffs detected, ignoring this one\.'
)


def is_output(item: Mapping[str, Any]) -> bool:
    return str(item.get("type")).endswith("_output")


def latest_outputs(items: Sequence[Any]) -> Sequence[Any]:
    """Return the results and messages that have come since the model's last reply."""
    start = len(items)
    while start and (is_output(items[start - 1]) or "role" in items[start - 1]):
        if items[start - 1].get("role") == "assistant":
            break
        start -= 1
    return items[start:]


def added_items(items: Iterable[Any], given: Iterable[Any]) -> Iterator[Item]:
    """Yield what a request holds in the user's name that the run was not started with."""
    known = set(read_items(item for item in given if item.get("role") == "user"))
    for item in read_items(item for item in items if item.get("role") == "user"):
        if item not in known:
            yield added_text(item.words) if isinstance(item, UserMessage) else item


def read_items(items: Iterable[Any], names: Mapping[str, str] | None = None) -> Iterator[Item]:
    """Read input items. `names` gives the tools of calls that are not among them."""
    tools = dict(names or {})
    for item in items:
        kind, call_id = item.get("type") or "message", item.get("call_id") or ""
        if kind == "message":
            yield from _message(item)
        elif kind in ("function_call", "custom_tool_call"):
            tools[call_id] = item.get("name", "")
            yield Call(call_id, tools[call_id], item.get("arguments") or "")
        elif kind in _MODELS_OWN:
            continue
        elif is_output(item):
            output, name = item.get("output"), tools.get(call_id, kind.removesuffix("_call_output"))
            is_hand_off = isinstance(output, str) and _HAND_OFF.fullmatch(output)
            yield ToolOutput(call_id, name, None if is_hand_off else output)
        else:
            # A generated image is long, and has no text to trace a value to.
            content = None if kind == "image_generation_call" else item
            yield OutsideText(item.get("id") or "", kind.removesuffix("_call"), content)


def _message(item: Mapping[str, Any]) -> Iterator[Item]:
    content = item.get("content") or ""
    parts = [{"text": content}] if isinstance(content, str) else content
    if item.get("role") == "user":
        if any("text" not in part for part in parts):
            yield OutsideText("", "attachment", None)
        yield UserMessage("\n".join(part["text"] for part in parts if "text" in part))
    elif cited := [part["annotations"] for part in parts if part.get("annotations")]:
        yield OutsideText("", "citations", cited)
