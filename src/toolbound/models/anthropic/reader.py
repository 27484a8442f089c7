"""Replies in Anthropic's Messages dialect."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from toolbound.core.messages import JsonObject, Stop, ToolCall
from toolbound.models.anthropic.usage import read_usage
from toolbound.models.base import Listener
from toolbound.models.failures import failure
from toolbound.models.offer import WireTool
from toolbound.models.reader import Reader, has_content
from toolbound.models.wire import as_text, decode, members

THINKING = ("thinking", "redacted_thinking")
_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("end_turn", "tool_use", "stop_sequence"), "end"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("pause_turn", "compaction"), "pause"),
    "refusal": "refusal",
    "schema_enforcement_failed": "malformed",
}
_KNOWN = {
    *("message_start", "message_delta", "content_block_start", "content_block_stop", "error"),
    *("text_delta", "input_json_delta", "thinking_delta", "signature_delta", "citations_delta"),
    "compaction_delta",
}


class _Delta(Struct, gc=False):
    text: str | None = None
    partial_json: str | None = None
    thinking: str | None = None
    estimated_tokens: Any = None
    signature: str | None = None
    content: str | None = None
    encrypted_content: str | None = None
    citation: JsonObject | None = None
    stop_reason: str | None = None
    stop_details: JsonObject | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    incomplete: bool | None = None
    delta: _Delta | None = None
    content_block: JsonObject | None = None
    message: Any = None
    usage: JsonObject | None = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event, float_hook=Raw).decode


def _read_event(data: bytes) -> _Event:
    try:
        return _decode_event(data)
    except msgspec.ValidationError:
        fields = decode(data)
        subject = fields["delta"] if fields["type"] == "content_block_delta" else fields
        if subject["type"] in _KNOWN:
            raise
        return _Event()  # a kind added later may have any shape


class _Block:
    def __init__(self, fields: JsonObject) -> None:
        self.fields = fields
        self.kind: str = fields["type"]
        self.pieces: dict[str, list[str]] = {}
        self.stopped = False
        self.has_thought = False
        self.position = -1  # among the turn's calls, if it is one

    def arguments(self, cut: bool) -> str:
        streamed = "".join(self.pieces.get("input", ()))
        # A streamed call opens with an empty input, which says nothing if the turn is then cut.
        opening = self.fields.get("input")
        return streamed or ("" if cut and not opening else as_text(opening))

    def whole(self) -> JsonObject:
        fields = dict(self.fields)
        for name, pieces in self.pieces.items():
            text = "".join(pieces)
            if name != "input":
                fields[name] = (fields.get(name) or "") + text
            elif self.kind != "tool_use" and members(text) is not None:
                fields[name] = Raw(text)
        # The turn's calls hold the arguments, which need not be stored twice.
        return fields | {"input": {}} if self.kind == "tool_use" else fields


def _after_fallback(blocks: list[JsonObject]) -> list[JsonObject]:
    """Leave out what may not go back of a model that handed the turn over to another."""
    last = max((i for i, block in enumerate(blocks) if block["type"] == "fallback"), default=0)
    answered = {block["tool_use_id"] for block in blocks if "tool_use_id" in block}
    # Only its text and its finished hosted calls may. Any other kind is the model's own.
    return [
        block
        for block in blocks[:last]
        if block["type"] in ("text", "fallback", "compaction")
        or block.get("tool_use_id", block.get("id")) in answered
    ] + blocks[last:]


def _is_search(block: JsonObject) -> bool:
    return block["type"] == "server_tool_use" and block.get("name") == "web_search"


class AnthropicReader(Reader):
    def __init__(self, tools: Mapping[str, WireTool], listener: Listener) -> None:
        super().__init__(tools, listener)
        self._blocks: dict[int, _Block] = {}
        self._uses: list[_Block] = []
        self._stopped = 0
        self._counts: JsonObject = {}
        self._reason = ""
        self._withdrawn: list[_Block] = []
        self._is_cut = False  # a block was withdrawn, and no other model took over

    def _event(self, data: bytes) -> bool:
        event = _read_event(data)
        kind, delta = event.type, event.delta
        if kind == "content_block_delta" and delta:
            self._extend(self._blocks[event.index], delta)
            # Hidden thinking shows its progress only as a count of tokens.
            piece = delta.text or delta.partial_json or delta.thinking
            return bool(delta.estimated_tokens) or has_content(piece or decode(data)["delta"])
        before = self._progress()
        if kind == "content_block_start" and event.content_block:
            self._open(event.index, event.content_block)
        elif kind == "content_block_stop" and event.incomplete:
            self._withdraw(self._blocks.pop(event.index))
        elif kind == "content_block_stop":
            block = self._blocks[event.index]
            self._stopped += not block.stopped
            block.stopped = True
            self._announce(self._uses, lambda use: self._call(use) if use.stopped else None)
        elif kind == "message_start":
            self._start(event.message)
        elif kind == "message_delta" and delta:
            self._note(delta.stop_reason, delta.stop_details, event.usage)
        elif kind == "message_stop":
            self._end()
        elif kind == "error" or event.error:
            raise failure(msgspec.json.decode(data))
        return self._progress() != before

    def _progress(self) -> tuple[object, ...]:
        tokens = self._counts.get("output_tokens")
        return len(self._blocks), self._stopped, self._reason, tokens

    def _whole(self, body: bytes) -> None:
        message = decode(body)
        if message.get("content") is None:
            raise failure(msgspec.json.decode(body))
        self._start(message)
        # An SDK's snapshot of a broken stream has no reason, and arguments that it completed.
        self._reason = self._reason or ("max_tokens" if "usage" in message else "end_turn")
        self._end()

    def _start(self, message: JsonObject) -> None:
        if self._blocks:
            raise ValueError("a second message began")
        self.id = message.get("id") or ""
        self.served_model = message.get("model") or ""
        self._is_cut = bool(message.get("incomplete_content"))
        for index, fields in enumerate(message.get("content") or ()):
            self._open(index, fields).stopped = True
        self._note(message.get("stop_reason"), message.get("stop_details"), message.get("usage"))

    def _open(self, index: int, fields: JsonObject) -> _Block:
        if index in self._blocks:
            raise ValueError(f"block {index} began twice")
        block = self._blocks[index] = _Block(fields)
        if block.kind == "tool_use":
            block.position = len(self._uses)
            self._uses.append(block)
        elif block.kind == "text":
            self._say(fields.setdefault("text", ""))
        elif block.kind == "thinking":
            self._add_thought(block, fields.get("thinking") or "")
        elif block.kind == "fallback":
            self._hand_over(fields)
        return block

    def _add_thought(self, block: _Block, thought: str) -> None:
        self._think(thought, is_new=not block.has_thought)
        block.has_thought |= bool(thought)

    def _withdraw(self, block: _Block) -> None:
        self._withdrawn.append(block)
        self._is_cut = True
        if block.kind == "text":
            texts = (block.whole() for block in self._blocks.values() if block.kind == "text")
            self._text = [text["text"] for text in texts]
        if block.kind in ("text", "tool_use"):
            self._keep_calls([use for use in self._uses if use is not block])

    def _hand_over(self, fields: JsonObject) -> None:
        """Take note that another model goes on. The calls of the one that declined are void."""
        self._is_cut = False
        self.served_model = (fields.get("to") or {}).get("model") or self.served_model
        if self._uses:
            self._keep_calls([])

    def _keep_calls(self, uses: list[_Block]) -> None:
        self._uses, self._announced = uses, 0
        for position, use in enumerate(uses):
            use.position = position
        self._restart_listener()

    def _extend(self, block: _Block, delta: _Delta) -> None:
        if delta.text is not None:
            block.pieces.setdefault("text", []).append(delta.text)
            if block.kind == "text":
                self._say(delta.text)
        elif delta.partial_json is not None:
            block.pieces.setdefault("input", []).append(delta.partial_json)
            if block.kind == "tool_use":
                self._stream_arguments(block.position, block.fields["name"], delta.partial_json)
        elif delta.citation is not None:
            block.fields["citations"] = block.fields.get("citations") or []
            block.fields["citations"].append(delta.citation)
        else:
            if delta.thinking:
                self._add_thought(block, delta.thinking)
            for name in ("thinking", "signature", "content", "encrypted_content"):
                if (piece := getattr(delta, name)) is not None:
                    block.pieces.setdefault(name, []).append(piece)

    def _note(self, reason: str | None, details: JsonObject | None, usage: Any) -> None:
        self._reason = reason or self._reason
        if details:
            self.detail = str(details.get("explanation") or details.get("category") or "")
        self._counts |= {name: n for name, n in (usage or {}).items() if n is not None}

    def _end(self) -> None:
        self.closed = True
        if self._reason == "server_timeout":
            raise failure({"error": "the server gave up on the turn"})
        if self._reason:
            self._finish(self._reason, _STOPS)
        if self.stop == "end" and (self._is_cut or not all(use.stopped for use in self._uses)):
            self.stop = "length"
        if self.stop == "pause" and self._uses:  # a call must be answered before anything else
            self.stop = "end"

    def _call(self, block: _Block, cut: bool = False) -> ToolCall:
        return self._declared(block.fields["name"], block.arguments(cut), block.fields.get("id"))

    def _settle(self) -> list[JsonObject] | None:
        cut = self._uses[-1:] if self.stop == "length" and not self._is_cut else []
        self._calls = [self._call(block, block in cut) for block in self._uses]
        blocks = [block.whole() for block in self._blocks.values()]
        self._find_hosted(blocks)
        self._find_citations(blocks)
        self.usage = read_usage(self._counts, sum(map(_is_search, blocks)), self.served_model)
        blocks = _after_fallback(blocks)
        if self._reason == "schema_enforcement_failed":  # Anthropic asks that it be discarded
            return None
        if self.stop != "end":  # thinking that was cut off has no signature, and is refused
            blocks = [b for b in blocks if b["type"] != "thinking" or b.get("signature")]
        return blocks

    def _find_hosted(self, blocks: list[JsonObject]) -> None:
        # The model may have read a result that was withdrawn later.
        results = [block.whole() for block in self._withdrawn if block.kind.endswith("_result")]
        for block in blocks + results:
            self._hosted.add_block(block)
        texts = [block for block in blocks if block["type"] == "text"]
        self._hosted.add_citations(c for text in texts for c in text.get("citations") or ())
        self._hosted.add_billed(self._counts.get("server_tool_use"))

    def _find_citations(self, blocks: list[JsonObject]) -> None:
        pages = [_fetched_page(b) for b in blocks if b["type"] == "web_fetch_tool_result"]
        end = 0
        for block in (block for block in blocks if block["type"] == "text"):
            start, end = end, end + len(block["text"])
            for cited in block.get("citations") or ():
                title = cited.get("title") or cited.get("document_title")
                # A fetched page is cited as a document, by its title alone.
                fetched = {url for name, url in pages if name == title}
                url = cited.get("url") or cited.get("source")
                url = url or (fetched.pop() if len(fetched) == 1 else "")
                self._cite(url, title, cited.get("cited_text"), start, end)


def _fetched_page(block: JsonObject) -> tuple[Any, Any]:
    """Return the title and the address of the page in a result of web_fetch."""
    result = block.get("content")
    result = result if isinstance(result, dict) else {}
    page = result.get("content")
    return page.get("title") if isinstance(page, dict) else None, result.get("url")
