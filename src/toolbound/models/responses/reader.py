"""Replies in OpenAI's Responses dialect."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from toolbound.core.messages import JsonObject, ToolCall, Usage
from toolbound.models.base import Listener
from toolbound.models.failures import failure
from toolbound.models.hosted import HostedUses
from toolbound.models.offer import WireTool
from toolbound.models.reader import Reader, count, has_content
from toolbound.models.wire import as_text, decode

_TERMINAL = {"response.completed", "response.incomplete", "response.failed", "response.done"}
_LIMITS = ("max_output_tokens", "max_tokens", "max_messages", "reasoning_deadline_exceeded")
_THOUGHTS = {"response.reasoning_summary_text.delta", "response.reasoning_text.delta"}


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    output_index: int | None = None
    summary_index: int | None = None
    content_index: int | None = None
    item: Raw = Raw()
    response: Raw = Raw()
    error: Any = None


class _Response(Struct):
    """Leaves out the tools and instructions that a reply repeats."""

    id: str | None = None
    model: Any = None
    status: str | None = None
    output: list[JsonObject] | None = None
    incomplete_details: JsonObject | None = None
    usage: JsonObject | None = None
    tool_usage: Any = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_response = msgspec.json.Decoder(_Response, float_hook=Raw).decode


class ResponsesReader(Reader):
    def __init__(self, tools: Mapping[str, WireTool], listener: Listener) -> None:
        super().__init__(tools, listener)
        self._items: list[JsonObject] = []
        self._begun: list[int] = []  # the output index of each call
        self._done: dict[int, JsonObject] = {}
        self._latest: dict[int, JsonObject] = {}  # every item, done or not
        self._stages: set[tuple[str, int | None]] = set()
        self._commentary: set[int] = set()  # the output index of each such message
        self._part: tuple[object, ...] = ()  # that the last reasoning or commentary came from

    def _event(self, data: bytes) -> bool:
        event = _decode_event(data)
        kind, index = event.type, event.output_index or 0
        if kind == "response.output_text.delta":
            if index in self._commentary:
                self._comment(event.delta, is_new=self._enters(event, (index,)))
            else:
                self._say(event.delta)
        elif kind in _THOUGHTS:
            part = index, event.summary_index, event.content_index
            self._think(event.delta, is_new=self._enters(event, part))
        elif kind == "response.function_call_arguments.delta":
            if name := self._latest.get(index, {}).get("name"):
                self._stream_arguments(bisect_left(self._begun, index), name, as_text(event.delta))
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._item(index, decode(event.item), kind.endswith("done"))
        elif kind in _TERMINAL:
            self._response(_decode_response(event.response), kind.removeprefix("response."))
        elif kind == "error" or event.error:
            raise failure(msgspec.json.decode(data))
        if event.delta is not None:
            return has_content(event.delta)
        # An event such as "in_progress" is news the first time, and a keep-alive after that.
        stage = kind, event.output_index
        is_new = kind.startswith("response.") and stage not in self._stages
        if is_new:
            self._stages.add(stage)
        return is_new

    def _enters(self, event: _Event, part: tuple[object, ...]) -> bool:
        """Tell whether the event has the first text of this part."""
        is_new = bool(event.delta) and part != self._part
        if is_new:
            self._part = part
        return is_new

    def _item(self, index: int, item: JsonObject, done: bool) -> None:
        self._latest[index] = item
        if _is_commentary(item):
            self._commentary.add(index)
        if item.get("type") == "function_call" and (not self._begun or index > self._begun[-1]):
            self._begun.append(index)
        if done:
            self._done[index] = item
            self._announce(self._begun, self._if_whole)

    def _if_whole(self, index: int) -> ToolCall | None:
        item = self._done.get(index)
        return self._call(item) if item and not _is_cut(item) else None

    def _whole(self, body: bytes) -> None:
        response = _decode_response(body)
        if response.output is None and not response.error:
            raise failure(msgspec.json.decode(body))
        self._response(response, "completed")

    def _response(self, response: _Response, implied: str) -> None:
        status = implied if implied in ("incomplete", "failed") else response.status or "completed"
        if response.error or status not in ("completed", "incomplete"):
            raise failure({"error": response.error or f"the response is {status}"})
        self.id = response.id or ""
        self.served_model = response.model if isinstance(response.model, str) else ""
        self.finished = self.closed = True
        self.usage = _usage(response.usage)
        streamed = [self._done[index] for index in sorted(self._done)]
        final = response.output or []
        self._items = streamed if len(streamed) >= len(final) else final
        calls = [item for item in self._items if item.get("type") == "function_call"]
        is_cut = len(calls) < len(self._begun) or any(map(_is_cut, calls))
        if status == "incomplete" or is_cut or _ends_in_mid_message(self._items):
            reason = (response.incomplete_details or {}).get("reason") or "max_output_tokens"
            self.stop = "length" if reason in _LIMITS else "refusal"
            self.detail = "" if reason == "max_output_tokens" else str(reason)
        self._calls = [self._call(item) for item in calls]
        self._find_hosted(final, response)
        self._read_messages()

    def _find_hosted(self, final: list[JsonObject], response: _Response) -> None:
        # Either the stream or its last event may lack an item that the other has.
        streamed = [self._latest[index] for index in sorted(self._latest)]
        self._hosted, items = max(
            ((_hosted_in(items), items) for items in (final, streamed)),
            key=lambda found: len(found[0]),
        )
        billed = count(response.tool_usage, "web_search", "num_requests")
        tools = count(response.usage, "num_server_side_tools_used")  # xAI's
        self._hosted.add_billed({"web_search": billed, "hosted_tool": tools})
        self.usage = replace(
            self.usage,
            web_searches=billed or sum(map(_is_billed_search, items)),
            file_searches=sum(item.get("type") == "file_search_call" for item in items),
        )

    def _read_messages(self) -> None:
        if not self._thoughts:
            for item in (item for item in self._items if item.get("type") == "reasoning"):
                for part in [*(item.get("summary") or ()), *(item.get("content") or ())]:
                    self._think(part.get("text") or "", is_new=True)
        messages = [item for item in self._items if item.get("type") == "message"]
        comments = [_text_of([message]) for message in messages if _is_commentary(message)]
        commentary = "\n\n".join(filter(None, comments))
        if commentary.startswith(heard := "".join(self._comments)):
            self._comment(commentary[len(heard) :])
        answers = [message for message in messages if not _is_commentary(message)]
        text, heard = _text_of(answers), "".join(self._text)
        # A message may show only at its end that it was commentary.
        if text.startswith(heard) or commentary:
            self._correct_text(text)
        elif not text:
            self._items = []  # they lack what was said, so the turn is rebuilt from its text
        self._find_citations(answers)
        self._read_markup_at_end([call.name for call in self._calls])
        if refusals := [part["refusal"] for part in _parts(messages, "refusal")]:
            self.stop, self.detail = "refusal", "".join(refusals)
        if commentary and self.stop == "end" and not (text.strip() or self._calls):
            self.stop = "pause"  # the model has not answered yet

    def _find_citations(self, answers: list[JsonObject]) -> None:
        offset = 0
        for part in _parts(answers, "output_text"):
            for note in part.get("annotations") or ():
                span = [note.get(end, note.get("index")) for end in ("start_index", "end_index")]
                span = [offset + at if isinstance(at, int) else None for at in span]
                title = note.get("title") or note.get("filename")
                self._cite(note.get("url"), title, None, *span)
            offset += len(part["text"])

    def _call(self, item: JsonObject) -> ToolCall:
        return self._declared(item["name"], as_text(item.get("arguments")), item.get("call_id"))

    def _settle(self) -> list[JsonObject]:
        # The turn's calls hold the arguments, which need not be stored twice.
        return [
            {**item, "arguments": ""} if item.get("type") == "function_call" else item
            for item in self._items
        ]


def _is_commentary(item: JsonObject) -> bool:
    return item.get("phase") == "commentary"


def _parts(messages: list[JsonObject], kind: str) -> list[JsonObject]:
    parts = (part for message in messages for part in message.get("content") or ())
    return [part for part in parts if part.get("type") == kind]


def _text_of(messages: list[JsonObject]) -> str:
    return "".join(part["text"] for part in _parts(messages, "output_text"))


def _hosted_in(items: list[JsonObject]) -> HostedUses:
    hosted = HostedUses()
    for item in items:
        hosted.add_block(item)
    messages = [item for item in items if item.get("type") == "message"]
    parts = [part for message in messages for part in message.get("content") or ()]
    hosted.add_citations(note for part in parts for note in part.get("annotations") or ())
    return hosted


def _is_billed_search(item: JsonObject) -> bool:
    """Tell a search from the opening or reading of a page, which the same tool does for free."""
    action = item.get("action")
    kind = action.get("type") if isinstance(action, dict) else None
    return item.get("type") == "web_search_call" and kind in (None, "search")


def _is_cut(item: JsonObject) -> bool:
    return item.get("status") not in (None, "completed")


def _ends_in_mid_message(items: list[JsonObject]) -> bool:
    last = items[-1] if items else {}
    return (last.get("type"), last.get("status")) == ("message", "incomplete")


def _usage(usage: JsonObject | None) -> Usage:
    return Usage(
        count(usage, "input_tokens"),
        count(usage, "output_tokens"),
        count(usage, "input_tokens_details", "cached_tokens"),
        count(usage, "input_tokens_details", "cache_write_tokens"),
        count(usage, "output_tokens_details", "reasoning_tokens"),
    )
