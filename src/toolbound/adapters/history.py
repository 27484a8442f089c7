"""A framework's messages in one shape, and what toolbound learns from them."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from toolbound.core.errors import CallError, Code
from toolbound.core.ids import digest
from toolbound.core.messages import HostedCall
from toolbound.core.results import UNTRUSTED
from toolbound.core.values import clean
from toolbound.runs.deliveries import canonical
from toolbound.runs.registry import ToolRegistry
from toolbound.tools.tool import AnyTool

_HAS_NO_WORDS = re.compile(r"\s*(-?[\d.]+|true|false|null|none|\[]|{})?\s*", re.IGNORECASE)
_MAY_TAKE_EFFECT = (Code.OUTCOME_UNKNOWN, Code.DEFERRED, Code.APPROVAL_REQUIRED)


class _Told(msgspec.Struct):
    """A result as toolbound writes it for a model."""

    error: CallError | None = None
    notice: str = ""
    result: Any = None


class UserMessage(NamedTuple):
    words: str


class Call(NamedTuple):
    id: str  # the framework's, which some servers use again and again
    name: str
    arguments: Any  # JSON text, or its value


class ToolOutput(NamedTuple):
    id: str
    name: str
    content: Any  # None for a notice of the framework's own, such as a hand-off


class OutsideText(NamedTuple):
    """What a provider's hosted tool or an attachment brought in."""

    id: str
    name: str
    content: Any
    arguments: Any = None


Item = UserMessage | Call | ToolOutput | OutsideText


def added_text(content: Any) -> ToolOutput:
    """Return what was put into a run under way, under the name by which `trusted=` knows it."""
    return ToolOutput("(added)", "added_text", content)


def delegated_prompt(words: str) -> ToolOutput:
    """Return a prompt that another agent's model wrote, after reading who knows what."""
    return ToolOutput("(prompt)", "delegated_prompt", words)


def as_text(value: Any) -> str:
    """Return text as it is, and any other value as JSON or else as its repr."""
    if isinstance(value, str):
        return value
    try:
        return msgspec.json.encode(value, enc_hook=repr).decode()
    except (TypeError, ValueError, RecursionError):
        return repr(value)


def identity(call: Call) -> str:
    return digest(clean(call.id), clean(call.name), canonical(as_text(call.arguments or "{}")))


def mark_of(call: Call, earlier: Iterable[Item]) -> str:
    """Return a name for a call that any later history gives it too, if it holds the call."""
    own = identity(call)
    namesakes = (item for item in earlier if isinstance(item, Call) and item[:2] == call[:2])
    return digest(own, sum(identity(other) == own for other in namesakes))


def _says_not_run(content: Any) -> bool:
    """Tell whether a result is a refusal, after which the same call cannot take effect."""
    try:
        told = msgspec.json.decode(as_text(content), type=_Told)
    except (msgspec.MsgspecError, UnicodeError):
        return False
    if told.notice:
        return _says_not_run(told.result)
    return told.error is not None and told.error.code not in _MAY_TAKE_EFFECT


class Marks(Collection[str]):
    """The marks of the calls that have results before the user's latest message.

    Only a repeated write asks for them, so the history is not read until then.
    """

    def __init__(self, history: Callable[[], Iterable[Item]]) -> None:
        self._history = history

    @cached_property
    def _marks(self) -> set[str]:
        counts = Counter[str]()
        unanswered: dict[str, str] = {}
        answered: list[str] = []
        before_message = 0
        for item in self._history():
            if isinstance(item, Call):
                own = identity(item)
                unanswered[item.id] = digest(own, counts[own])
                counts[own] += 1
            elif isinstance(item, ToolOutput) and item.id in unanswered:
                mark = unanswered.pop(item.id)
                # Another delivery of its message may have made the write under the same mark.
                answered += [] if _says_not_run(item.content) else [mark]
            elif isinstance(item, UserMessage):
                before_message = len(answered)
        return set(answered[:before_message])

    def __contains__(self, mark: object) -> bool:
        return mark in self._marks

    def __iter__(self) -> Iterator[str]:
        return iter(self._marks)

    def __len__(self) -> int:
        return len(self._marks)


def latest_words(history: Iterable[Item]) -> str:
    messages = [item.words for item in history if isinstance(item, UserMessage)]
    return messages[-1] if messages else ""


def outside_text(
    items: Iterable[Item], tools: ToolRegistry, trusted: Collection[str], is_tainted: bool
) -> Iterator[tuple[str, HostedCall]]:
    """Yield the untrusted text that reached the model past the toolbox, each with an id."""
    for item in items:
        if isinstance(item, OutsideText):
            arguments = as_text(item.arguments) if item.arguments else "{}"
            yield item.id, HostedCall(item.name, arguments, clean(as_text(item.content or "")))
        elif isinstance(item, ToolOutput) and item.name not in trusted:
            if (tool := tools.by_name.get(tools.declared_name(item.name))) is None:
                if not _HAS_NO_WORDS.fullmatch(text := as_text(item.content)):
                    yield item.id, HostedCall(item.name, result=clean(text))
            elif not is_tainted and (UNTRUSTED in as_text(item.content) or _is_clients(item, tool)):
                # It is from another conversation, whose secrets this one could not mask.
                yield item.id, HostedCall(item.name)


def _is_clients(output: ToolOutput, tool: AnyTool) -> bool:
    """Tell whether a client may have put this into the history, past the call that waited."""
    is_believed = tool.asks_user or tool.options.trusted or tool.vocabulary is not None
    return tool.is_external and not is_believed and output.content is not None
