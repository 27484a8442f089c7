"""What the openai-agents adapter keeps in a run's own state.

The SDK gives a run no id, and has no place for a library's data. But it saves each rejection with
its message, through `to_state()` and JSON. So the note is the message of a rejection, for a call
that no model makes.
"""

from typing import Any

import msgspec
from agents import Agent, RunContextWrapper, ToolApprovalItem

from toolbound.adapters.history import Call
from toolbound.core.values import clean

_NOBODY = Agent[Any](name="toolbound")


class Note(msgspec.Struct, omit_defaults=True):
    is_open: bool = False  # the run has begun, and not ended
    run_id: str | None = None
    # Of the latest reply:
    turn: str = ""
    requests: int = 0  # how many the run had made by then
    calls: list[Call] = []  # those for the toolbox
    names: dict[str, str] = {}  # the tool of each call, by its id
    cut_off: bool = False
    shown: dict[str, str] = {}  # the question with which a call has paused, by the call's id
    pauses: dict[str, str] = {}  # likewise, for a call that has paused after it was invoked
    # By tool, the kinds of question that were shown, for which "always approve" then counts.
    kinds: dict[str, list[str]] = {}


_decode = msgspec.json.Decoder(Note).decode


def read_note(context: RunContextWrapper[Any], toolbox: str) -> Note:
    name = _name(toolbox)
    return _decode(context.get_rejection_message(name, name) or "{}")


def write_note(context: RunContextWrapper[Any], toolbox: str, note: Note) -> None:
    name = _name(toolbox)
    call = {"type": "custom_tool_call", "name": name, "call_id": name, "input": ""}
    note.calls = [Call(*map(clean, call)) for call in note.calls]
    context.reject_tool(
        ToolApprovalItem(agent=_NOBODY, raw_item=call, tool_name=name),
        rejection_message=msgspec.json.encode(note).decode(),
    )


def _name(toolbox: str) -> str:
    return f"toolbound note: {toolbox}"
