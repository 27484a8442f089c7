"""Writing a conversation's messages and files as the items of a request, each of them once."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import (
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
from toolbound.models.offer import WireTool, wire_name
from toolbound.models.transcript import Transcript
from toolbound.models.wire import Native, WireCall, decode, encode, members

_decode_native = msgspec.json.Decoder(Native | None).decode

log = logging.getLogger("toolbound")


class HistoryWriter(ABC):
    """The part of a dialect that adds to a `Transcript`."""

    media_types: ClassVar[frozenset[str]] = IMAGES | {PDF}  # in a tool's result
    user_speaks_first: ClassVar[bool] = True

    def __init__(self, name: str, origin: str) -> None:
        self.name, self.origin = name, origin
        self.attachment_types = self.media_types  # in a prompt, besides text files

    @abstractmethod
    def results(
        self, calls: Sequence[WireCall], results: Sequence[ToolResult], state: Transcript
    ) -> list[JsonObject]: ...

    @abstractmethod
    def _assistant(self, turn: Turn, items: Any, state: Transcript) -> list[JsonObject]: ...

    @abstractmethod
    def _legal_id(self, call_id: str, turn: Turn, state: Transcript) -> bool: ...

    def _user(self, text: str, state: Transcript) -> list[JsonObject]:
        return [{"role": "user", "content": text}]

    @abstractmethod
    def _user_parts(self, parts: Sequence[str | Media], state: Transcript) -> list[JsonObject]:
        """Write a user's message of texts and files, each file of one of `attachment_types`."""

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

    def _write_new(self, state: Transcript) -> None:
        history = state.history
        while state.written < len(history):
            message = history[state.written]
            if isinstance(message, Turn):
                self._write_turn(message, state)
            elif isinstance(message, Results):
                items = self.results(state.calls, message.items, state)
                state.encoded += joined(items)
                state.speaker = "user" if items and items[-1].get("role") == "user" else "tool"
            elif message.parts:
                self._write_parts(message.parts, state)
            else:
                self._write_user(message.text, state)
            state.written += 1

    def _write_user(self, text: str, state: Transcript) -> None:
        state.encoded += joined(self._user(text if text.strip() else "(empty)", state))
        state.speaker = "user"

    def _write_parts(self, parts: Sequence[str | Media], state: Transcript) -> None:
        sent = [part if isinstance(part, str) else self._attached(part, state) for part in parts]
        sent = [part for part in sent if isinstance(part, Media) or part.strip()]
        state.encoded += joined(self._user_parts(sent or ["(empty)"], state))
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
            state.encoded += joined(self._assistant(turn, items, state))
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

    def _discover(self, result: ToolResult, state: Transcript) -> list[WireTool]:
        """Make the tools that a search found known under their wire names."""
        if not result.tools or "found" in state.concessions:
            return []
        new = state.offer.extras(result.tools, state.tools)
        state.tools = {**state.tools, **{tool.name: tool for tool in new}}
        state.found += new
        return new

    def _split_media(self, result: ToolResult, state: Transcript) -> tuple[str, list[Media]]:
        """Return the text, with a note on any media that cannot be sent, and those that can."""
        text, sendable = result.content, []
        for media in map(attachments.normalized, result.media):
            is_taken = media.mime_type in self.media_types and "media" not in state.concessions
            if is_taken and self._admit(media, state):
                sendable.append(media)
            else:
                text += f"\n{attachments.note_on(media, is_refused=is_taken)}"
        return text, sendable


def joined(items: list[JsonObject]) -> bytes:
    return b"," + encode(items)[1:-1] if items else b""
