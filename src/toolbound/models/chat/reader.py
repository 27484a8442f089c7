"""Replies in the Chat Completions dialect, with the quirks of compatible servers."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from toolbound.core.messages import JsonObject, Stop, ToolCall
from toolbound.models.base import Listener
from toolbound.models.chat.calls import OpenCall
from toolbound.models.chat.chunks import (
    Choice,
    Delta,
    Fragment,
    Function,
    decode_usual,
    with_others,
)
from toolbound.models.chat.hosted import ChatTraces, add_chunks, billed_tools
from toolbound.models.chat.state import coalesce, gather, gathered
from toolbound.models.chat.usage import read_usage
from toolbound.models.failures import failure
from toolbound.models.markup import Content
from toolbound.models.offer import WireTool
from toolbound.models.reader import Reader, has_content
from toolbound.models.wire import as_text, decode

_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("stop", "tool_calls", "tool_call", "function_call", "tool_use"), "end"),
    **dict.fromkeys(("eos", "eos_token", "end_turn", "stop_sequence"), "end"),
    **dict.fromkeys(("length", "model_length", "max_tokens", "max_output_tokens"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety"), "refusal"),
    "malformed_function_call": "malformed",
}
_FAILURES = {"error", "abort", "insufficient_system_resource", "network_error"}


class Server(Struct):
    """What earlier replies have shown of a server."""

    omits_reason: bool = False


class ChatReader(Reader):
    def __init__(
        self, tools: Mapping[str, WireTool], listener: Listener, server: Server | None = None
    ) -> None:
        super().__init__(tools, listener)
        self._server = server or Server()
        self._open: list[OpenCall] = []
        self._by_index: dict[int | str | None, OpenCall] = {}
        self._content = Content(self._say, self._think)
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[JsonObject] = []
        self._chunks: list[JsonObject] = []  # Mistral's content, once it is more than text
        self._refusal: list[str] = []
        self._extra: dict[str, list[Any]] = {}
        self._traces = ChatTraces()
        self._is_counted = False  # the usage has come, after the last of the text
        self._billed: dict[str, int] = {}
        self._has_own_fields = False

    def _event(self, data: bytes, whole: bool = False) -> bool:
        try:
            chunk = with_others(decode(data)) if self._has_own_fields else decode_usual(data)
        except msgspec.ValidationError:
            chunk, self._has_own_fields = with_others(decode(data)), True
        if chunk.error or (chunk.message and chunk.choices is None):
            raise failure(msgspec.json.decode(data))
        self.id = self.id or chunk.id or ""
        self.served_model = chunk.model or self.served_model
        if usage := chunk.usage or (chunk.x_groq and chunk.x_groq.get("usage")):
            self.usage = read_usage(usage)
            self._billed = billed_tools(usage)
        if chunk.others or chunk.x_groq:
            self._traces.note((chunk.others or {}) | {"x_groq": chunk.x_groq})
        advanced, calls = False, len(self._open)
        for choice in chunk.choices or ():
            if choice.index:
                continue
            if choice.others:
                self._traces.note(choice.others)
            if choice.delta and not (choice.message and (whole or choice.delta == Delta())):
                advanced |= self._delta(choice.delta, streamed=True)
            elif choice.messages and not self._has_begun():
                for message in choice.messages:
                    self._delta(message, streamed=False)
            elif choice.message and not self._has_begun():
                self._delta(choice.message, streamed=False)
            elif choice.message:  # it repeats the stream, but may be the first to cite sources
                self._traces.note(choice.message.others or {})
            if choice.finish_reason or choice.error:
                self._end(choice)
        self._is_counted = not advanced and (self._is_counted or bool(usage))
        return advanced or len(self._open) != calls

    def _whole(self, body: bytes) -> None:
        self._event(body, whole=True)
        # A whole body cannot have been cut short on the way, so it may leave the reason out.
        self.finished = self.finished or self._has_begun() or bool(self._refusal)

    def _has_begun(self) -> bool:
        return bool(self._content.pieces or self._open)

    def _looks_whole(self) -> bool:
        if not self._open:
            # Half a text looks like a whole one, and gateways close broken streams too.
            return self._has_begun() and (self._is_counted or self._server.omits_reason)
        is_whole = all(call.whole or self._needs_none(call) for call in self._open)
        self._server.omits_reason |= is_whole
        return is_whole

    def _needs_none(self, call: OpenCall) -> bool:
        tool = self._tools.get(call.name)
        return not call.parts and tool is not None and not tool.schema.get("properties")

    def _end(self, choice: Choice) -> None:
        reason = (choice.finish_reason or "").lower()
        upstream = (choice.native_finish_reason or "").lower()
        if upstream in _STOPS and _STOPS[upstream] != "end":
            reason = upstream  # OpenRouter says "tool_calls" of a call that was cut off
        elif choice.error or reason in _FAILURES:
            raise failure({"error": choice.error or f"the turn ended with {reason!r}"})
        self._server.omits_reason = False
        self._finish(reason, _STOPS)

    def _delta(self, delta: Delta, streamed: bool) -> bool:
        """Take in a message or a piece of one, and tell whether it held more than white space."""
        content, others = delta.content, delta.others
        if delta.role == "tool" or (others and others.get("tool_call_id")):
            self._hosted_result((others or {}) | {"content": content})
            return True
        if others:
            self._traces.note(others)
            gather(self._extra, others)
        if thought := delta.reasoning or delta.reasoning_content:  # some servers send both
            self._think(thought)
        elif delta.reasoning_details:
            for detail in delta.reasoning_details:
                self._think(detail.get("text") or detail.get("summary") or "")
        if content:
            if isinstance(content, str) and not self._chunks:
                self._content.add(content)
            else:
                self._add_chunks(content)
        if delta.reasoning is not None:
            self._reasoning.setdefault("reasoning", []).append(delta.reasoning)
        if delta.reasoning_content is not None:
            self._reasoning.setdefault("reasoning_content", []).append(delta.reasoning_content)
        if delta.reasoning_details:
            self._details += delta.reasoning_details
        if delta.refusal:
            self._refusal.append(delta.refusal)
        if delta.tool_calls:
            self._fragments(delta.tool_calls, streamed)
            for each in delta.tool_calls:
                if has_content(each.function and each.function.arguments) or has_content(
                    each.others
                ):
                    return True
        return has_content(content) or any(
            map(has_content, (thought, delta.refusal, delta.reasoning_details, others))
        )

    def _hosted_result(self, message: JsonObject) -> None:
        """Take a call that the server has answered itself out of the turn's calls."""
        call_id = message.get("tool_call_id")
        if call := next((call for call in self._open if call.id == call_id), None):
            self._hosted.add_use(call.name, "".join(call.parts), call_id)
            self._open.remove(call)
            self._by_index = {k: c for k, c in self._by_index.items() if c is not call}
            if self._announced or self._arguments:  # the later calls have moved up
                self._announced = 0
                self._restart_listener()
                for call in self._open:
                    call.heard = 0
        self._hosted.add_result(str(message.get("name") or ""), message.get("content"), call_id)

    def _fragments(self, fragments: list[Fragment], streamed: bool) -> None:
        keys = set()
        for fragment in fragments:
            if not streamed:
                fragment.index = len(self._open)
            key = fragment.index if fragment.index is not None else fragment.id
            call = self._fragment(fragment, key, again=key in keys)
            if fragment.others:
                gather(call.extra, fragment.others)
            if streamed and call.name:
                unheard, call.heard = "".join(call.parts[call.heard :]), len(call.parts)
                index = len(self._open) - 1 if call is self._open[-1] else self._open.index(call)
                self._stream_arguments(index, call.name, unheard)
            keys.add(key)
        if streamed:
            self._announce(self._open, self._if_whole)

    def _add_chunks(self, content: str | list[JsonObject]) -> None:
        if self._content.pieces and not self._chunks:
            self._chunks.append({"type": "text", "text": "".join(self._content.pieces)})
        for chunk in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            self._chunks.append(chunk)
            if chunk.get("type") == "text":
                self._content.add(chunk["text"])
            elif thoughts := chunk.get("thinking"):
                for thought in [{"text": thoughts}] if isinstance(thoughts, str) else thoughts:
                    self._think(thought.get("text") or "")

    def _fragment(self, fragment: Fragment, key: int | str | None, again: bool) -> OpenCall:
        function = fragment.function or Function()
        call_id, name, part = fragment.id or "", function.name or "", as_text(function.arguments)
        call = self._by_index.get(key)
        if self._open and not name and fragment.index is None:
            call = call or self._open[-1]
        if call is None or (again and name) or call.gives_way_to(call_id, name, part):
            if call and call_id and not again and call.is_repeated_by(call_id, name, part):
                return call
            call = self._by_index[key] = OpenCall(call_id)
            self._open.append(call)
        call.id = call.id or call_id
        if name != call.name:
            call.name += name
        if part:
            call.add(part)
        return call

    def _if_whole(self, call: OpenCall) -> ToolCall | None:
        return self._call(call) if call.whole and call.name else None

    def _call(self, call: OpenCall) -> ToolCall:
        return self._declared(call.name, "".join(call.parts), call.id)

    def _find_hosted(self) -> None:
        self._traces.add_to(self._hosted)
        add_chunks(self._hosted, self._chunks + self._details)
        self._hosted.add_billed(self._billed)
        searches = self._billed.get("web_search_requests") or self._hosted.count("web_search")
        self.usage = replace(self.usage, web_searches=searches)

    def _settle(self) -> JsonObject:
        if self._traces or self._billed or self._chunks or self._details or self._hosted:
            self._find_hosted()
        self._open = [call for call in self._open if call.id or call.name or call.parts]
        self._calls = [self._call(call) for call in self._open]
        if written := "".join(self._content.pieces):
            self._read_markup(self._content, [call.name for call in self._open])
        is_as_written = written == "".join(self._text)
        if self._traces or self._chunks:
            for url, title, quote, *span in self._traces.citations(self._chunks):
                self._cite(url, title, quote, *(span if is_as_written else ()))
        if self._refusal:
            self.stop, self.detail = "refusal", "".join(self._refusal)
        state = gathered(self._extra) if self._extra else {}
        for name, parts in self._reasoning.items():
            state[name] = "".join(parts)
        if self._details:
            state["reasoning_details"] = coalesce(self._details)
        if any(chunk.get("type") != "text" for chunk in self._chunks):
            state["content"] = coalesce(self._chunks)
        elif not is_as_written:
            state["content"] = written
        if any(call.extra for call in self._open):
            state["tool_calls"] = [gathered(call.extra) for call in self._open]
        return state
