"""Replies in the Chat Completions dialect, with the quirks of compatible servers."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from toolbound.core.messages import JsonObject, Stop, ToolCall, Usage
from toolbound.models.base import Listener
from toolbound.models.chat_hosted import ChatTraces, add_chunks, billed_tools
from toolbound.models.chat_state import coalesce, gather, gathered
from toolbound.models.failures import failure
from toolbound.models.offer import WireTool
from toolbound.models.reader import Reader, count, has_content
from toolbound.models.wire import as_text, decode

_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("stop", "tool_calls", "tool_call", "function_call", "tool_use"), "end"),
    **dict.fromkeys(("eos", "eos_token", "end_turn", "stop_sequence"), "end"),
    **dict.fromkeys(("length", "model_length", "max_tokens", "max_output_tokens"), "length"),
    **dict.fromkeys(("content_filter", "refusal", "safety"), "refusal"),
    "malformed_function_call": "malformed",
}
_FAILURES = {"error", "abort", "insufficient_system_resource", "network_error"}
_ESCAPE = re.compile(r"\\.", re.DOTALL)


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _Fragment(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Delta(Struct, gc=False):
    content: str | list[JsonObject] | None = None
    tool_calls: list[JsonObject] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[JsonObject] | None = None


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: JsonObject | None = None
    message: JsonObject | None = None
    messages: list[JsonObject] | None = None  # Mistral's, when its own tools took part
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: JsonObject | None = None
    x_groq: JsonObject | None = None
    error: Any = None
    message: Any = None  # only on a flat error


class _Identified(Struct):
    id: str | None = None


class _OpenCall:
    """A call whose arguments are arriving. Each character is scanned at most once."""

    def __init__(self, call_id: str) -> None:
        self.id = call_id
        self.name = ""
        self.parts: list[str] = []
        self.extra: dict[str, list[Any]] = {}
        self.whole = False
        self._scanned = self._depth = 0
        self._in_string = False

    def add(self, part: str) -> None:
        self.parts.append(part)
        if not part.rstrip().endswith("}"):
            return
        # This stretch ends on a brace, so no escape is cut in two.
        stretch = _ESCAPE.sub("", "".join(self.parts[self._scanned :])).split('"')
        outside = "".join(stretch[self._in_string :: 2])
        self._depth += outside.count("{") - outside.count("}")
        self._in_string ^= len(stretch) % 2 == 0
        self._scanned = len(self.parts)
        self.whole = self._depth == 0 and not self._in_string

    def is_repeated_by(self, call_id: str, name: str, part: str) -> bool:
        """Some servers end by sending the whole call again."""
        return (self.id, self.name) == (call_id, name) and part == "".join(self.parts)

    def gives_way_to(self, call_id: str, name: str, part: str) -> bool:
        """Whether a fragment under this call's index begins another call."""
        if not (name and self.name):
            return False
        opens = part.lstrip().startswith("{")
        if call_id and self.id and call_id != self.id:
            return name != self.name or self.whole or opens or not self.parts
        return bool(self.parts) if name != self.name else self.whole and opens


class ChatReader(Reader):
    def __init__(self, tools: Mapping[str, WireTool], listener: Listener) -> None:
        super().__init__(tools, listener)
        self._open: list[_OpenCall] = []
        self._by_index: dict[int | str | None, _OpenCall] = {}
        self._announced = 0
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[JsonObject] = []
        self._chunks: list[JsonObject] = []  # Mistral's content, once it is more than text
        self._refusal: list[str] = []
        self._extra: dict[str, list[Any]] = {}
        self._traces = ChatTraces()
        self._billed: dict[str, int] = {}

    def _event(self, data: bytes, whole: bool = False) -> bool:
        fields = decode(data)
        chunk = msgspec.convert(fields, _Chunk)
        if chunk.error or (chunk.message and chunk.choices is None):
            raise failure(msgspec.json.decode(data))
        if usage := chunk.usage or (chunk.x_groq and chunk.x_groq.get("usage")):
            self.usage = _usage(usage)
            self._billed = billed_tools(usage)
        self._traces.note(fields)
        advanced, calls = False, len(self._open)
        for position, choice in enumerate(chunk.choices or ()):
            if choice.index:
                continue
            self._traces.note(fields["choices"][position])
            if choice.delta and not (whole and choice.message):
                self._delta(choice.delta, streamed=True)
                advanced = advanced or has_content(choice.delta)
            elif choice.messages and not (self._text or self._open):
                for message in choice.messages:
                    self._delta(message, streamed=False)
            elif choice.message and not (self._text or self._open):
                self._delta(choice.message, streamed=False)
            elif choice.message:  # it repeats the stream, but may be the first to cite sources
                self._traces.note(choice.message)
            if choice.finish_reason or choice.error:
                self._end(choice)
        return advanced or len(self._open) != calls

    def _whole(self, body: bytes) -> None:
        self._event(body, whole=True)
        self.id = msgspec.json.decode(body, type=_Identified).id or ""
        # A whole body cannot have been cut short on the way, so it may leave the reason out.
        self.finished = self.finished or bool(self._text or self._open or self._refusal)

    def _end(self, choice: _Choice) -> None:
        reason = (choice.finish_reason or "").lower()
        upstream = (choice.native_finish_reason or "").lower()
        if upstream in _STOPS and _STOPS[upstream] != "end":
            reason = upstream  # OpenRouter says "tool_calls" of a call that was cut off
        elif choice.error or reason in _FAILURES:
            raise failure({"error": choice.error or f"the turn ended with {reason!r}"})
        self._finish(reason, _STOPS)

    def _delta(self, fields: JsonObject, streamed: bool) -> None:
        if fields.get("role") == "tool" or fields.get("tool_call_id"):
            self._hosted_result(fields)
            return
        delta = msgspec.convert(fields, _Delta)
        self._traces.note(fields)
        gather(self._extra, fields)
        if content := delta.content:
            if isinstance(content, str) and not self._chunks:
                self._say(content)
            else:
                self._content(content)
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

    def _hosted_result(self, message: JsonObject) -> None:
        """Take a call that the server has answered itself out of the turn's calls."""
        call_id = message.get("tool_call_id")
        if call := next((call for call in self._open if call.id == call_id), None):
            self._hosted.add_use(call.name, "".join(call.parts), call_id)
            was_announced = self._open.index(call) < self._announced
            self._open.remove(call)
            self._by_index = {k: c for k, c in self._by_index.items() if c is not call}
            if was_announced:  # the later calls have moved up, so the listener starts afresh
                self._announced = 0
                self._listener.restart()
                if self._text:
                    self._listener.text("".join(self._text))
        self._hosted.add_result(str(message.get("name") or ""), message.get("content"), call_id)

    def _fragments(self, fragments: list[JsonObject], streamed: bool) -> None:
        keys = set()
        for fields in fragments:
            fragment = msgspec.convert(fields, _Fragment)
            if not streamed:
                fragment.index = len(self._open)
            key = fragment.index if fragment.index is not None else fragment.id
            gather(self._fragment(fragment, key, again=key in keys).extra, fields)
            keys.add(key)
        if streamed:
            self._announce()

    def _content(self, content: str | list[JsonObject]) -> None:
        if self._text and not self._chunks:
            self._chunks.append({"type": "text", "text": "".join(self._text)})
        for chunk in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            self._chunks.append(chunk)
            if chunk.get("type") == "text":
                self._say(chunk["text"])

    def _fragment(self, fragment: _Fragment, key: int | str | None, again: bool) -> _OpenCall:
        function = fragment.function or _Function()
        call_id, name, part = fragment.id or "", function.name or "", as_text(function.arguments)
        call = self._by_index.get(key)
        if self._open and not name and fragment.index is None:
            call = call or self._open[-1]
        if call is None or (again and name) or call.gives_way_to(call_id, name, part):
            if call and call_id and not again and call.is_repeated_by(call_id, name, part):
                return call
            call = self._by_index[key] = _OpenCall(call_id)
            self._open.append(call)
        call.id = call.id or call_id
        if name != call.name:
            call.name += name
        if part:
            call.add(part)
        return call

    def _announce(self) -> None:
        while self._announced < len(self._open):
            call = self._open[self._announced]
            if not (call.whole and call.name):
                return
            self._listener.call(self._announced, self._call(call))
            self._announced += 1

    def _call(self, call: _OpenCall) -> ToolCall:
        return self._declared(call.name, "".join(call.parts), call.id)

    def _find_hosted(self) -> None:
        self._traces.add_to(self._hosted)
        add_chunks(self._hosted, self._chunks + self._details)
        self._hosted.add_billed(self._billed)
        searches = self._billed.get("web_search_requests") or self._hosted.count("web_search")
        self.usage = replace(self.usage, web_searches=searches)

    def _settle(self) -> JsonObject:
        self._find_hosted()
        self._open = [call for call in self._open if call.id or call.name or call.parts]
        self._calls = [self._call(call) for call in self._open]
        if self._refusal:
            self.stop, self.detail = "refusal", "".join(self._refusal)
        state = gathered(self._extra) | {
            name: "".join(parts) for name, parts in self._reasoning.items()
        }
        if self._details:
            state["reasoning_details"] = coalesce(self._details)
        if any(chunk.get("type") != "text" for chunk in self._chunks):
            state["content"] = coalesce(self._chunks)
        if any(call.extra for call in self._open):
            state["tool_calls"] = [gathered(call.extra) for call in self._open]
        return state


def _usage(usage: JsonObject) -> Usage:
    prompt, completion = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    reasoning = count(usage, "completion_tokens_details", "reasoning_tokens")
    if reasoning and count(usage, "total_tokens") == prompt + completion + reasoning:
        completion += reasoning  # xAI counts reasoning beside the completion, not within it
    cost = usage.get("cost")
    return Usage(
        prompt,
        completion,
        count(usage, "prompt_tokens_details", "cached_tokens")
        or count(usage, "prompt_cache_hit_tokens")
        or count(usage, "num_cached_tokens"),
        count(usage, "prompt_tokens_details", "cache_write_tokens"),
        reasoning,
        float(as_text(cost)) if isinstance(cost, Raw | int) else None,
    )
