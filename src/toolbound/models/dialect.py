"""What every dialect's writer of requests has in common: history is encoded once."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import msgspec
from msgspec import Raw

from toolbound.core.errors import ConfigurationError, ModelError
from toolbound.core.messages import (
    HostedTool,
    JsonObject,
    Media,
    Results,
    ToolCall,
    ToolResult,
    Turn,
    UserMessage,
)
from toolbound.models import attachments
from toolbound.models.attachments import IMAGES, PDF
from toolbound.models.base import Listener, Request
from toolbound.models.hosted_entries import Entries, entry_for
from toolbound.models.offer import WireTool, convert_output, offer_for, strict_budget, wire_name
from toolbound.models.providers import Provider
from toolbound.models.reader import Reader
from toolbound.models.settings import checked_settings, overlaid
from toolbound.models.transcript import Prepared, Transcript
from toolbound.models.wire import Native, WireCall, decode, encode, members

__all__ = ["IMAGES", "Dialect", "Options", "Prepared", "Transcript"]

_decode_native = msgspec.json.Decoder(Native | None).decode

log = logging.getLogger("toolbound")


@dataclass(frozen=True)
class Options:
    provider: Provider
    model: str = ""
    host: str = ""
    stream: bool = True
    strict: bool = True
    max_tokens: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)


class Dialect(ABC):
    reader: Callable[[Mapping[str, WireTool], Listener], Reader]
    history_field: ClassVar[str] = "messages"
    headers: ClassVar[Mapping[str, str]] = {}
    media_types: ClassVar[frozenset[str]] = IMAGES | {PDF}  # in a tool's result
    hosted_entries: Entries = {}
    user_speaks_first: ClassVar[bool] = True
    # A concession, and the words of a refusal that call for it. The first new match is tried.
    remedies: ClassVar[Mapping[str, str]] = {
        "choice": r"tool_choice|tool choice|forced (tool|function)",
        "state": r"signature|different conversation|encrypted.content|type 'reasoning'"
        r"|Item with id|`(redacted_)?thinking`|text content blocks",
        "found": r"additional_tools|defer_loading|tool.reference|namespace",
        "strict": r"strict|schema|grammar|VALIDATED",
        "output": r"response_?format|output_config|text\.format|schema|mime type|output format",
        "media": r"image|multi-?modal|vision|audio|file type|\bpdf\b",
    }

    def __init__(self, options: Options) -> None:
        self.options = options
        self.name = f"{options.provider.name}:{options.model}"
        self.attachment_types = self.media_types  # in a prompt, besides text files
        self.origin = f"{options.provider.name}@{options.host}"
        self.quirks = options.provider.quirks | (set() if options.strict else {"strict"})

    @abstractmethod
    def address(self) -> tuple[str, str, str]:
        """The API version to add if the base URL has none, the path and the query."""

    @abstractmethod
    def definitions(self, tools: Sequence[WireTool]) -> list[JsonObject]: ...

    @abstractmethod
    def results(
        self, calls: Sequence[WireCall], results: Sequence[ToolResult], state: Transcript
    ) -> list[JsonObject]: ...

    @abstractmethod
    def _fields(self, state: Transcript, choice: str, forced: str | None) -> JsonObject:
        """All of a request except its history."""

    @abstractmethod
    def _assistant(self, turn: Turn, items: Any, state: Transcript) -> list[JsonObject]: ...

    @abstractmethod
    def _takes_output(self, output: WireTool, state: Transcript) -> bool: ...

    @abstractmethod
    def _legal_id(self, call_id: str, turn: Turn, state: Transcript) -> bool: ...

    def _user(self, text: str, state: Transcript) -> list[JsonObject]:
        return [{"role": "user", "content": text}]

    @abstractmethod
    def _user_parts(self, parts: Sequence[str | Media], state: Transcript) -> list[JsonObject]:
        """Write a user's message of texts and files, each file of one of `attachment_types`."""

    def _needed_with(self, settings: Mapping[str, Any]) -> frozenset[str]:
        """Return the concessions that a request with these settings is known to need."""
        return frozenset()

    def _nudge(self, choice: str, forced: str | None, state: Transcript) -> str:
        """Return words in place of a tool choice that the model refuses or its server ignores."""
        if forced and state.concessions & {"choice", "named_choice"}:
            return f"Call the tool {forced} now."
        if choice == "required" and "choice" in state.concessions:
            return "Call one of the tools now."
        return ""

    def _opening(self, state: Transcript) -> list[JsonObject]:
        return []

    def _prefix(self, state: Transcript, pending: bytes = b"") -> str:
        return ""

    def _replayed(self, native: Native, state: Transcript) -> Any:
        return decode(native.items)

    def check_attachment(self, media: Media) -> None:
        """Raise `ConfigurationError` if a prompt to this model cannot hold the file."""
        media = attachments.normalized(media)
        about = attachments.described(media)
        if attachments.is_text(media):
            attachments.as_untrusted_text(media)
        elif media.mime_type not in self.attachment_types:
            taken = "".join(f"{kind}, " for kind in sorted(self.attachment_types))
            raise ConfigurationError(
                f"{self.name} cannot take the attachment ({about}); it takes {taken}text files"
            )
        elif not media.data:
            raise ConfigurationError(f"the attachment ({about}) is empty")

    def hosted_entry(self, tool: HostedTool) -> JsonObject:
        """Return the provider's entry for a hosted tool, or raise `ConfigurationError`."""
        return entry_for(tool, self.hosted_entries, self.name)

    def remedy(self, error: ModelError, conceded: frozenset[str]) -> list[str]:
        """The concessions that might make a refused request acceptable."""
        is_inside_reply = error.status is None and error.body is not None
        if error.retryable or not (is_inside_reply or error.status in (400, 404, 422, 500)):
            return []
        words = f"{error.code} {error}"
        return [
            name
            for name, pattern in self.remedies.items()
            if name not in conceded and re.search(pattern, words, re.IGNORECASE)
        ]

    def alternatives(
        self, error: ModelError, conceded: frozenset[str], refused: Prepared
    ) -> Iterator[frozenset[str]]:
        """Yield each set of concessions with which a refused request is worth making again."""
        yield from attachments.without_bad_files(error, conceded, refused)
        # Opaque state can be refused more than once, since later turns bring more of it.
        for name in self.remedy(error, conceded - {"state"}):
            yield conceded | {name}

    def prepare(self, request: Request, concessions: frozenset[str]) -> Prepared:
        state = self._transcript(request, concessions)
        concessions = state.concessions
        choice, forced = request.choice, None
        if choice == "required" and request.forced:
            forced = self._wire_name(request.forced, state)
        nudge = self._nudge(choice, forced, state) if state.tools else ""
        if choice == "required" and "choice" in concessions:
            choice, forced = "auto", None
        # A history that ends on the model's own words would be read as a prefill.
        closing = nudge or ("Continue." if state.speaker == "assistant" else "")
        pending = _joined(self._user(closing, state)) if closing else b""
        key = (choice, forced, len(state.found))
        if key not in state.heads:
            fields = overlaid(self._fields(state, choice, forced), state.settings)
            fields.pop(self.history_field, None)
            state.heads[key] = encode({**fields, self.history_field: []})[:-2]
        pieces = [state.heads[key], *state.pieces(), pending[not state.encoded :] + b"]}"]
        return Prepared(pieces, state.tools, self._prefix(state, pending), nudge, state)

    def _transcript(self, request: Request, concessions: frozenset[str]) -> Transcript:
        state: Transcript | None = request.cache.get(self)
        history = request.history
        settings = checked_settings(request.settings) if request.settings else {}
        offered = request.tools, request.hosted, request.output
        basis = (*offered, request.instructions, settings, concessions)
        if (
            state is None
            or state.history is not history
            or state.written > len(history)
            or state.basis != basis
        ):
            state = request.cache[self] = self._begin(request, settings, concessions)
            state.basis = basis
        while state.written < len(history):
            message = history[state.written]
            if isinstance(message, Turn):
                self._write_turn(message, state)
            elif isinstance(message, Results):
                items = self.results(state.calls, message.items, state)
                state.encoded += _joined(items)
                state.speaker = "user" if items and items[-1].get("role") == "user" else "tool"
            elif message.parts:
                self._write_parts(message.parts, state)
            else:
                self._write_user(message.text, state)
            state.written += 1
        return state

    def _begin(
        self, request: Request, settings: JsonObject, concessions: frozenset[str]
    ) -> Transcript:
        settings = overlaid(self.options.settings, settings, keep_none=True)
        concessions |= self._needed_with(settings)
        rules, strict = self.options.provider.schemas, "strict" not in concessions
        budget = strict_budget(self.options.provider.name, self.options.model)
        output = None
        if request.output is not None:
            output = convert_output(request.output, rules, strict, request.tools, budget)
        offer = offer_for(request.tools, rules, strict, output, budget)
        stale = len(request.history) if "state" in concessions else 0
        state = Transcript(request, offer, concessions, stale)
        state.settings = settings
        state.hosted = [self.hosted_entry(tool) for tool in request.hosted]
        for entry in state.hosted:
            if (name := entry.get("name")) in offer.by_wire_name:
                raise ConfigurationError(f"{self.name} has a hosted tool {name}; rename your own")
        if output and "output" not in concessions and self._takes_output(output, state):
            state.output = output
        elif output:
            state.instructions = (
                f"{request.instructions}\n\nGive your final answer as one JSON object, with no "
                f"other text, that fits this JSON Schema:\n{encode(request.output).decode()}"
            ).lstrip()
        state.encoded += _joined(self._opening(state))
        return state

    def _write_user(self, text: str, state: Transcript) -> None:
        state.encoded += _joined(self._user(text if text.strip() else "(empty)", state))
        state.speaker = "user"

    def _write_parts(self, parts: Sequence[str | Media], state: Transcript) -> None:
        sent = [part if isinstance(part, str) else self._attached(part, state) for part in parts]
        sent = [part for part in sent if isinstance(part, Media) or part.strip()]
        state.encoded += _joined(self._user_parts(sent or ["(empty)"], state))
        state.speaker = "user"

    def _attached(self, media: Media, state: Transcript) -> str | Media:
        """Return a prompt's file as it is sent, or the words that take its place."""
        try:
            self.check_attachment(media)
        except ConfigurationError:
            if state.written == len(state.history) - 1:
                raise
            # Another model has taken it, and this one must be able to go on with the conversation.
            log.warning("%s is not shown an earlier %s", self.name, attachments.described(media))
            return attachments.note_on(media, is_refused=False)
        media = attachments.normalized(media)
        if attachments.is_text(media):
            return attachments.as_untrusted_text(media)
        # A model that turns out to take no files fails the prompt that has one. That prompt then
        # stays unanswered, and must not fail every later one.
        following = state.history[state.written + 1 : state.written + 2]
        if "media" in state.concessions and following and isinstance(following[0], UserMessage):
            log.warning("%s is not shown an earlier %s", self.name, attachments.described(media))
            return attachments.note_on(media, is_refused=False)
        return media if self._admit(media, state) else attachments.note_on(media, is_refused=True)

    def _admit(self, media: Media, state: Transcript) -> bool:
        if state.refused is None:
            turns = (turn for turn in reversed(state.history) if isinstance(turn, Turn))
            last = next(filter(None, map(self._own_native, turns)), None)
            state.refused = frozenset(last.left_out if last else ())
        return attachments.admit(media, state)

    def _write_turn(self, turn: Turn, state: Transcript) -> None:
        state.answered = len(state.media)
        native = self._own_native(turn)
        if native and native.nudge:
            self._write_user(native.nudge, state)
        elif state.speaker == "assistant":
            self._write_user("Continue.", state)
        elif not state.speaker and (self.user_speaks_first or "alternate" in state.concessions):
            self._write_user("(The conversation begins.)", state)  # a stored chat has a greeting
        items = self._replayed(native, state) if native and state.written >= state.stale else None
        paused = bool(items) and turn.stop == "pause"
        state.calls = [self._wire_call(call, turn, state) for call in turn.calls]
        if turn.text.strip() or turn.calls or paused:
            state.encoded += _joined(self._assistant(turn, items, state))
            state.speaker = "paused" if paused else "assistant"

    def _own_native(self, turn: Turn) -> Native | None:
        try:
            native: Native | None = _decode_native(turn.native)
        except msgspec.ValidationError:  # another kind of backend made this turn
            return None
        return native if native and native.origin == self.origin else None

    def _wire_name(self, declared: str, state: Transcript) -> str:
        tool = state.offer.by_declared_name.get(declared)
        return tool.name if tool else wire_name(declared)

    def _wire_call(self, call: ToolCall, turn: Turn, state: Transcript) -> WireCall:
        call_id, salt = call.provider_id, len(state.ids)
        if not self._legal_id(call_id, turn, state):
            call_id = ""
        while not call_id or call_id in state.ids:
            call_id, salt = f"tb{salt:07d}", salt + 1  # nine alphanumerics suit every provider
        state.ids.add(call_id)
        name = self._wire_name(call.name, state)
        arguments = call.arguments if members(call.arguments) is not None else "{}"
        if tool := state.tools.get(name):
            arguments = tool.wire_arguments(arguments)
        return WireCall(call_id, name, arguments)

    def _declared_tools(self, state: Transcript, last: JsonObject | None = None) -> list[Any]:
        """The definitions, encoded once for all runs, with more fields on the last one."""
        key = (type(self), encode(last))
        if key not in state.offer.encoded:
            definitions = self.definitions(state.offer.tools)
            if definitions and last:
                definitions[-1] |= last
            state.offer.encoded[key] = [Raw(_joined(definitions)[1:])] if definitions else []
        return list(state.offer.encoded[key])

    def _discover(self, result: ToolResult, state: Transcript) -> list[WireTool]:
        """Make the tools that a search found known under their wire names."""
        if not result.tools or "found" in state.concessions:
            return []
        new = state.offer.extras(result.tools, state.tools)
        state.tools = {**state.tools, **{tool.name: tool for tool in new}}
        state.found += new
        return new

    def _split_media(self, result: ToolResult, state: Transcript) -> tuple[str, list[Media]]:
        """The media that can be sent, and the text with a note on any that cannot."""
        text, sendable = result.content, []
        for media in map(attachments.normalized, result.media):
            is_taken = media.mime_type in self.media_types and "media" not in state.concessions
            if is_taken and self._admit(media, state):
                sendable.append(media)
            else:
                text += f"\n{attachments.note_on(media, is_refused=is_taken)}"
        return text, sendable


def _joined(items: list[JsonObject]) -> bytes:
    return b"," + encode(items)[1:-1] if items else b""
