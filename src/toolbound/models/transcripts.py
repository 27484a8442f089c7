"""Whole conversations, brought in from a provider's messages and written out as them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import (
    JsonObject,
    Media,
    Message,
    Results,
    ToolResult,
    Turn,
    UserMessage,
)
from toolbound.models.attachments import note_on
from toolbound.models.base import Request
from toolbound.models.dialect import Dialect, Options
from toolbound.models.dialects import make_dialect
from toolbound.models.hosted import HostedUses
from toolbound.models.providers import find_provider
from toolbound.models.stored_messages import (
    Answer,
    AnswerMedia,
    Entry,
    Instructions,
    Prompt,
    Reply,
    read_entries,
)
from toolbound.models.stored_parts import Part
from toolbound.models.wire import encode, from_sdk

# Each format, and the provider whose dialect writes it.
FORMATS = {
    "openai": "openai-chat",
    "openai-responses": "openai",
    "anthropic": "anthropic",
    "gemini": "gemini",
}
NO_RESULT = ToolResult(
    "The history holds no result for this call, so whether it ran is not known.", is_error=True
)
_NO_CONTENT = "(no output)"


def read_history(messages: Iterable[Any]) -> tuple[str, list[Message]]:
    """Return the instructions and the messages of a stored conversation.

    It takes toolbound's messages, and those of Chat Completions, Responses, Anthropic and Gemini
    as dicts or as their SDKs' objects. System and developer messages become the instructions.
    Each turn with calls is followed by one result for each call. Reasoning, usage and the
    providers' own state are left out, and nothing is fetched. A message that cannot be read
    raises `ConfigurationError`, which names its position.
    """
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise ConfigurationError(f"history must be a list of messages, not {_type_of(messages)}")
    history = _History()
    for position, message in enumerate(messages):
        try:
            history.add(message)
        except (ValueError, TypeError, RecursionError) as error:
            raise ConfigurationError(f"history[{position}] cannot be read: {error}") from None
    return "\n\n".join(history.instructions), history.messages()


def write_history(messages: Sequence[Message], format: str) -> list[JsonObject]:
    """Return messages as the plain JSON that a provider's official SDK takes.

    Tools' names and calls' ids are changed where the provider would refuse them, as in a request.
    An attachment that the format cannot hold becomes a line of text that says so.
    """
    if format not in FORMATS:
        raise ConfigurationError(f"unknown format {format!r}; use one of {', '.join(FORMATS)}")
    dialect = make_dialect(Options(find_provider(FORMATS[format])))
    history: list[Message] = []
    for position, message in enumerate(messages):
        last = history[-1] if history else None
        calls = last.calls if isinstance(last, Turn) else ()
        if len(calls) != (len(message.items) if isinstance(message, Results) else 0):
            raise ConfigurationError(f"messages[{position}] does not answer the calls before it")
        # A request would put words of the user's between two turns, and after the last one.
        if isinstance(message, Turn) and isinstance(last, Turn):
            history[-1] = _joined(last, message)
        elif isinstance(message, UserMessage):
            parts = tuple(_writable(part, dialect) for part in message.parts)
            history.append(replace(message, parts=parts))
        else:
            history.append(message)
    body = dialect.prepare(Request([*history, UserMessage("end")]), frozenset({"found"})).body
    written: list[JsonObject] = json.loads(body)[dialect.history_field][:-1]
    return written


class _Exchange:
    """A turn while it is put together, and the results that its calls have so far."""

    def __init__(self) -> None:
        self.turn = Turn()
        self.hosted = HostedUses()
        self.results: dict[int, ToolResult] = {}

    def messages(self) -> list[Message]:
        turn = replace(self.turn, hosted=self.turn.hosted + self.hosted.calls())
        if not turn.calls:
            return [turn] if turn.text.strip() or turn.hosted else []
        results = [self.results.get(index, NO_RESULT) for index in range(len(turn.calls))]
        filled = [r if r.content.strip() else replace(r, content=_NO_CONTENT) for r in results]
        return [turn, Results(tuple(filled))]


class _History:
    def __init__(self) -> None:
        self.instructions: list[str] = []
        self._steps: list[UserMessage | _Exchange] = []

    def add(self, message: Any) -> None:
        if isinstance(message, UserMessage | Turn | Results):
            self._add_own(message)
            return
        fields = from_sdk(message, _not_a_message)
        if not isinstance(fields, dict):
            raise ValueError(f"it is {_type_of(message)}, not a message")
        encode(fields)  # refuses text that cannot be stored or sent, such as half of an emoji
        for entry in read_entries(fields):
            self._add_entry(entry)

    def messages(self) -> list[Message]:
        groups = (
            step.messages() if isinstance(step, _Exchange) else [step] for step in self._steps
        )
        return [message for group in groups for message in group]

    def _add_own(self, message: Message) -> None:
        if isinstance(message, Turn):
            message = replace(message, native=Turn().native, usage=Turn().usage, stop="end")
        # Structs check nothing when they are made, so a copy is read with its types checked.
        message = msgspec.json.decode(encode(message), type=type(message))
        if isinstance(message, UserMessage) and message.is_notice and not message.parts:
            self._steps.append(message)
        elif isinstance(message, UserMessage):
            self._add_prompt(list(message.parts or [message.text]))
        elif isinstance(message, Turn):
            exchange = self._open_exchange()
            exchange.turn = _joined(exchange.turn, message)
        else:
            last = self._steps[-1] if self._steps else None
            if not isinstance(last, _Exchange) or last.results:
                raise ValueError("these results follow no turn")
            if len(message.items) > len(last.turn.calls):
                raise ValueError("there are more results than the turn before them has calls")
            # Which tools may be called is for the new conversation to say.
            last.results = {i: replace(item, tools=()) for i, item in enumerate(message.items)}

    def _add_entry(self, entry: Entry) -> None:
        match entry:
            case Instructions(text):
                self.instructions += [text] if text.strip() else []
            case Prompt(parts):
                self._add_prompt(parts)
            case Reply(text, calls, hosted, citations):
                exchange = self._open_exchange()
                exchange.turn = _joined(exchange.turn, Turn(text, tuple(calls)))
                for block in hosted:
                    exchange.hosted.add_block(block)
                exchange.hosted.add_citations(citations)
            case Answer():
                self._add_answer(entry)
            case AnswerMedia():
                self._add_answer_media(entry)

    def _add_answer(self, answer: Answer) -> None:
        if not (found := self._find_call(answer, answered=False)):
            is_second = self._find_call(answer, answered=True)
            cause = "has a result already" if is_second else "is in no earlier message"
            call = answer.call_id or answer.name
            raise ValueError(f"it holds a result, but the call {call!r} {cause}")
        results, index = found
        results[index] = answer.result

    def _add_answer_media(self, answer: AnswerMedia) -> None:
        if found := self._find_call(answer, answered=True):
            results, index = found
            results[index] = replace(results[index], media=(*results[index].media, *answer.media))
        else:
            self._add_prompt(list(answer.media))

    def _add_prompt(self, parts: list[Part]) -> None:
        parts = [part for part in parts if isinstance(part, Media) or part.strip()]
        text = "\n\n".join(part for part in parts if isinstance(part, str))
        if any(isinstance(part, Media) for part in parts):
            self._steps.append(UserMessage(text, tuple(parts)))
        elif text:
            self._steps.append(UserMessage(text))

    def _open_exchange(self) -> _Exchange:
        """Return the turn that the model is making, which lasts until someone else speaks."""
        last = self._steps[-1] if self._steps else None
        if not isinstance(last, _Exchange) or last.results:
            last = _Exchange()
            self._steps.append(last)
        return last

    def _find_call(
        self, answer: Answer | AnswerMedia, answered: bool
    ) -> tuple[dict[int, ToolResult], int] | None:
        """Return the results of the latest turn that has the call, and its index among them.

        Some servers use an id again in each turn, and some give none.
        """
        for step in reversed(self._steps):
            if isinstance(step, _Exchange):
                for index, call in enumerate(step.turn.calls):
                    if answer.call_id and call.provider_id:
                        fits = answer.call_id == call.provider_id
                    else:
                        fits = answer.name in ("", call.name)
                    if fits and answered == (index in step.results):
                        return step.results, index
        return None


def _joined(first: Turn, second: Turn) -> Turn:
    """Return one turn in place of two that nothing came between."""
    if first == Turn():
        return second
    return replace(
        first,
        text="\n\n".join(turn.text for turn in (first, second) if turn.text.strip()),
        calls=first.calls + second.calls,
        hosted=first.hosted + second.hosted,
        citations=first.citations
        + tuple(replace(c, start=None, end=None) for c in second.citations),
    )


def _writable(part: Part, dialect: Dialect) -> Part:
    if isinstance(part, Media):
        try:
            dialect.check_attachment(part)
        except ConfigurationError:
            return note_on(part, is_refused=False)
    return part


def _not_a_message(value: Any) -> Exception:
    return ValueError(f"{_type_of(value)} is not a message or a part of one")


def _type_of(value: Any) -> str:
    return f"a value of type {type(value).__name__}"
