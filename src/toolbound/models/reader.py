"""What every dialect's reader of replies has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from msgspec import Raw

from toolbound.core.errors import ModelError
from toolbound.core.messages import Citation, JsonObject, Stop, ToolCall, Turn, Usage
from toolbound.models.base import Listener
from toolbound.models.hosted import HostedUses
from toolbound.models.markup import Content
from toolbound.models.offer import WireTool
from toolbound.models.sse import EventParser, Framing
from toolbound.models.wire import Native, encode

Use = TypeVar("Use")  # a dialect's own record of a call

MAX_QUOTE_CHARACTERS = 2000
# What well-formed JSON of the wrong shape raises on its way through a reader.
_MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
# These say what a piece of a reply is, and an empty piece may have them too.
_LABELS = frozenset({"type", "role", "id", "name", "channel", "format"})


class Deaf:
    def text(self, delta: str) -> None: ...

    def reasoning(self, delta: str) -> None: ...

    def commentary(self, delta: str) -> None: ...

    def arguments(self, index: int, tool: str, delta: str) -> None: ...

    def call(self, index: int, call: ToolCall) -> None: ...

    def restart(self) -> None: ...


class Reader(ABC):
    """Builds one turn from a whole reply or from the events of a stream."""

    def __init__(self, tools: Mapping[str, WireTool], listener: Listener) -> None:
        self.id = ""
        self.served_model = ""  # the name that the reply gives, which a deployment's may hide
        self.finished = False  # the provider has said why the turn ended
        self.closed = False  # and nothing more will come
        self.stop: Stop = "end"
        self.detail = ""
        self.usage = Usage()
        self._tools = tools
        self._listener = listener
        self._text: list[str] = []
        self._thoughts: list[str] = []
        self._comments: list[str] = []
        self._arguments: dict[int, list[str]] = {}  # what the listener has heard of each call's
        self._citations: list[Citation] = []
        self._calls: list[ToolCall] = []
        self._announced = 0  # how many calls the listener has been told of
        self._hosted = HostedUses()
        self._unknown_reason = ""

    @abstractmethod
    def _event(self, data: bytes) -> bool:
        """Read one event, and tell whether it added to the turn, as a keep-alive does not."""

    @abstractmethod
    def _whole(self, body: bytes) -> None: ...

    @abstractmethod
    def _settle(self) -> Any:
        """Complete the calls, hosted ones too, and give what else a replay needs, or None."""

    def framing(self) -> Framing:
        """Return what cuts one streamed reply into events."""
        return EventParser()

    def _looks_whole(self) -> bool:
        """Tell whether a stream that closed without saying why holds a complete turn."""
        return False

    def continuation(self) -> JsonObject | None:
        """Return the fields with which to repeat the request, if the provider asks for that."""
        return None

    def feed(self, events: Iterable[bytes]) -> bool:
        """Read events, and tell whether any of them took the turn further."""
        advanced, was_finished = False, self.finished
        try:
            for data in events:
                if self.closed or data == b"[DONE]":
                    self.finished = self.finished or self._looks_whole()
                    self.closed = True
                    break
                advanced |= self._event(data)
        except _MISSHAPEN as error:
            raise _unreadable(error) from error
        return advanced or self.finished != was_finished

    def feed_whole(self, body: bytes) -> None:
        try:
            self._whole(body)
        except _MISSHAPEN as error:
            raise _unreadable(error) from error

    def turn(
        self,
        model: str = "",
        origin: str = "",
        prefix: str = "",
        nudge: str = "",
        left_out: Collection[str] = (),
    ) -> Turn:
        if not self.finished:
            raise ModelError("the reply ended before the turn did", code="cut", retryable=True)
        try:
            items = self._settle()
            hosted = self._hosted.calls() if self._hosted else ()
        except _MISSHAPEN as error:
            raise _unreadable(error) from error
        if self._unknown_reason and self.stop == "end":
            self.stop = "malformed" if self._calls else "refusal"
            self.detail = f"the turn ended with {self._unknown_reason[:100]!r}"
        for index, call in enumerate(self._calls):
            self._complete_arguments(index, call)
        native = None
        if items or nudge or left_out:
            native = Native(origin, Raw(encode(items)), prefix, nudge, tuple(sorted(left_out)))
        return Turn(
            "".join(self._text),
            tuple(self._calls),
            self.stop,
            self.detail,
            self.usage,
            model,
            Raw(encode(native)),
            hosted,
            "".join(self._thoughts),
            "".join(self._comments),
            tuple(dict.fromkeys(self._citations)),
            self.id if isinstance(self.id, str) else "",
        )

    def reject(self, detail: str) -> None:
        """Note that the provider threw the model's output away, a mistake to tell the model of."""
        self.finished = self.closed = True
        self.stop, self.detail = "malformed", detail

    def _finish(self, reason: str, stops: Mapping[str, Stop]) -> None:
        self.finished = True
        if reason not in stops:
            self._unknown_reason = reason
        elif stops[reason] != "end":
            self.stop = stops[reason]
            self.detail = self.detail or ("" if self.stop in ("length", "pause") else reason)

    def _say(self, delta: str) -> None:
        if not isinstance(delta, str):
            raise TypeError("text is not a string")
        if delta:
            self._text.append(delta)
            self._listener.text(delta)

    def _think(self, delta: str, *, is_new: bool = False) -> None:
        """Add to the reasoning. A new block of it begins a new paragraph."""
        if delta := _continued(self._thoughts, delta, is_new):
            self._thoughts.append(delta)
            self._listener.reasoning(delta)

    def _comment(self, delta: str, *, is_new: bool = False) -> None:
        """Add to the commentary. A new message of it begins a new paragraph."""
        if delta := _continued(self._comments, delta, is_new):
            self._comments.append(delta)
            self._listener.commentary(delta)

    def _stream_arguments(self, index: int, wire_name: str, delta: str) -> None:
        """Pass on more of a call's arguments. Whatever is not passed on here follows at its end."""
        tool = self._tools.get(wire_name)
        if delta and not (tool and tool.renamed):  # names can be put back only in a whole object
            self._arguments.setdefault(index, []).append(delta)
            self._listener.arguments(index, tool.declared if tool else wire_name, delta)

    def _complete_arguments(self, index: int, call: ToolCall) -> None:
        heard = "".join(self._arguments.get(index, ()))
        if len(call.arguments) > len(heard) and call.arguments.startswith(heard):
            self._arguments[index] = [call.arguments]
            self._listener.arguments(index, call.name, call.arguments[len(heard) :])

    def _announce(self, uses: Sequence[Use], if_whole: Callable[[Use], ToolCall | None]) -> None:
        """Tell the listener of each further call whose arguments look complete, in order."""
        while self._announced < len(uses) and (call := if_whole(uses[self._announced])):
            self._complete_arguments(self._announced, call)
            self._listener.call(self._announced, call)
            self._announced += 1

    def _restart_listener(self) -> None:
        """Have the listener start afresh, after something that it heard was withdrawn."""
        self._listener.restart()
        self._arguments = {}
        for pieces, hear in (
            (self._thoughts, self._listener.reasoning),
            (self._comments, self._listener.commentary),
            (self._text, self._listener.text),
        ):
            if pieces:
                hear("".join(pieces))

    def _correct_text(self, text: str) -> None:
        """Make the answer this text, whatever the listener has heard of it so far."""
        if text.startswith(heard := "".join(self._text)):
            self._say(text[len(heard) :])
        else:
            self._text = [text] if text else []
            self._restart_listener()

    def _read_markup_at_end(self, names: list[str]) -> None:
        if self._text and not self._citations:  # whose places count the text as it was written
            content = Content(lambda _: None, self._think)
            content.add("".join(self._text))
            self._read_markup(content, names)

    def _read_markup(self, content: Content, names: list[str]) -> None:
        """Take reasoning and calls out of the text. A call there may be quoted, so none is run.

        `names` are those of the calls that were made properly.
        """
        answer, thoughts, written = content.split(self._tools)
        self._correct_text(answer)
        for thought in thoughts:
            self._think(thought, is_new=True)
        are_repeats = len(written) <= len(names) and all(map(str.__contains__, written, names))
        if self.stop == "end" and not are_repeats:
            self.stop = "malformed"
            self.detail = (
                "A tool call was written as text, so no call was run. Use the tool calling "
                f"interface for it: {written[-1][:500]}"
            )
        elif self.stop == "end" and content.is_thinking and not names:
            self.stop, self.detail = "malformed", "It ended inside its reasoning, with no answer."

    def _cite(self, url: Any, title: Any, quote: Any, start: Any = None, end: Any = None) -> None:
        """Add a citation from a reply's fields, any of which may be missing or misshapen."""
        url, title, quote = (text if isinstance(text, str) else "" for text in (url, title, quote))
        if not (isinstance(start, int) and isinstance(end, int) and 0 <= start <= end):
            start = end = None
        if url or title or quote:
            self._citations.append(Citation(url, title, quote[:MAX_QUOTE_CHARACTERS], start, end))

    def _declared(self, name: str, arguments: str, provider_id: str | None) -> ToolCall:
        if not isinstance(name, str) or not isinstance(provider_id, str | None):
            raise TypeError("a call's name or id is not a string")
        if tool := self._tools.get(name):
            name, arguments = tool.declared, tool.declared_arguments(arguments)
        return ToolCall(name, arguments, provider_id or "")


def _continued(pieces: list[str], delta: str, is_new: bool) -> str:
    if not isinstance(delta, str):
        raise TypeError("text is not a string")
    return f"\n\n{delta}" if is_new and pieces and delta else delta


def count(fields: Any, key: str, inner: str = "") -> int:
    """Return a token count that may be missing or null at any level."""
    found = fields.get(key) if isinstance(fields, dict) else None
    if found and inner:
        return count(found, inner)
    return found if isinstance(found, int) else 0


def has_content(value: Any) -> bool:
    """Tell whether a JSON value holds any text besides labels and white space."""
    if isinstance(value, str):
        return bool(value) and not value.isspace()
    if isinstance(value, dict):
        return any(has_content(item) for key, item in value.items() if key not in _LABELS)
    return isinstance(value, list) and any(map(has_content, value))


def _unreadable(error: Exception) -> ModelError:
    return ModelError(f"the reply could not be read: {error}", code="unreadable", retryable=True)
