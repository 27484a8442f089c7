"""The history as the planner reads it: each call beside its result."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import msgspec

from toolbound.core.messages import Message, Results, ToolCall, ToolResult, Turn, UserMessage
from toolbound.core.results import UNTRUSTED

FINDER = "search_tools"


class Notes(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one turn leaves for the next. It is journalled with the turn."""

    waiting: tuple[str, ...] = ()  # the tools whose calls were left out for want of an identifier
    undone: tuple[str, ...] = ()  # what has been left out for good, which the answer must say


@dataclass(frozen=True)
class Step:
    name: str
    arguments: dict[str, Any]
    result: ToolResult

    @classmethod
    def of(cls, call: ToolCall, result: ToolResult) -> "Step":
        arguments = _parsed(call.arguments)
        return cls(call.name, arguments if isinstance(arguments, dict) else {}, result)

    @property
    def is_search(self) -> bool:
        """Whether it searched a catalogue for tools, which does nothing for the request yet."""
        listing = isinstance(self.data, dict) and "tools" in self.data
        return self.name.rstrip("_") == FINDER and bool(listing or self.result.tools)

    @property
    def data(self) -> Any:
        """The result, parsed and without its mark."""
        data = _parsed(self.result.content)
        return data[UNTRUSTED] if isinstance(data, dict) and data.keys() == {UNTRUSTED} else data


def steps_in(history: Sequence[Message]) -> list[Step]:
    return [
        Step.of(call, result)
        for turn, results in pairwise(history)
        if isinstance(turn, Turn) and isinstance(results, Results)
        for call, result in zip(turn.calls, results.items, strict=True)
    ]


def since_request(history: Sequence[Message]) -> Sequence[Message]:
    """Return the user's latest message, and all that came after it."""
    asked = (n for n, m in enumerate(history) if isinstance(m, UserMessage) and not m.is_notice)
    return history[max(asked, default=0) :]


def latest_words(history: Sequence[Message]) -> str:
    first = since_request(history)[0]
    return first.text if isinstance(first, UserMessage) else ""


def latest_notes(history: Sequence[Message]) -> Notes:
    """Return what the last turn noted, unless the user has spoken since."""
    turns = [each for each in since_request(history) if isinstance(each, Turn)]
    if not turns or not turns[-1].model.startswith("local:"):
        return Notes()
    return msgspec.json.decode(turns[-1].native, type=Notes | None) or Notes()


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
