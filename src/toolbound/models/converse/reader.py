"""Replies in Bedrock's Converse dialect."""

from collections.abc import Mapping
from typing import Any

import msgspec

from toolbound.core.messages import JsonObject, Stop, ToolCall, Usage
from toolbound.models.base import Listener
from toolbound.models.failures import failure
from toolbound.models.offer import WireTool
from toolbound.models.reader import Reader, count, has_content
from toolbound.models.sse import Framing
from toolbound.models.wire import as_text, decode, members

_STOPS: dict[str, Stop] = {
    **dict.fromkeys(("end_turn", "tool_use", "stop_sequence"), "end"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("guardrail_intervened", "content_filtered"), "refusal"),
    **dict.fromkeys(("malformed_model_output", "malformed_tool_use"), "malformed"),
}
# An exception inside a stream, and the status that it would have had before the stream began.
_STATUSES = {
    "validationException": 400,
    "throttlingException": 429,
    "internalServerException": 500,
    "serviceUnavailableException": 503,
}


def is_call(block: JsonObject) -> bool:
    """Tell whether a block is a call for toolbound to run, and not one that Bedrock ran."""
    return "toolUse" in block and block["toolUse"].get("type") in (None, "tool_use")


class _Block:
    """One block of content, in the pieces that have arrived."""

    def __init__(self, kind: str, fields: JsonObject) -> None:
        self.kind = kind
        self.fields = fields  # those that come whole, such as a tool's name
        self.pieces: list[Any] = []  # of its text, its input or its result
        self.citations: list[JsonObject] = []
        self.stopped = False
        self.is_call = is_call({kind: fields})

    def replayed(self) -> JsonObject | None:
        """Return the block as it goes back to the model, or None if Bedrock would refuse it."""
        if self.kind == "toolResult":
            return {self.kind: {**self.fields, "content": self.pieces or [{"json": {}}]}}
        if self.kind == "toolUse":  # the turn's calls hold their own arguments
            given = None if self.is_call else members("".join(self.pieces))
            return {self.kind: {**self.fields, "input": given or {}}}
        if self.kind == "text" and (text := "".join(self.pieces)).strip():
            return {"text": text}
        if self.kind == "reasoningContent" and "redactedContent" in self.fields:
            return {self.kind: {"redactedContent": self.fields["redactedContent"]}}
        if self.kind == "reasoningContent" and self.fields.get("signature"):
            return {self.kind: {"reasoningText": {"text": "".join(self.pieces), **self.fields}}}
        return None


class ConverseReader(Reader):
    def __init__(self, tools: Mapping[str, WireTool], listener: Listener) -> None:
        super().__init__(tools, listener)
        self._blocks: list[_Block] = []
        self._latest: dict[int, _Block] = {}  # by the stream's index
        self._uses: list[_Block] = []
        self._has_usage = False

    def framing(self) -> Framing:
        from toolbound.models.event_stream import FrameParser

        return FrameParser()

    def _event(self, data: bytes) -> bool:
        [(kind, event)] = decode(data).items()
        if kind == "contentBlockDelta":
            for name, delta in event["delta"].items():
                self._extend(event["contentBlockIndex"], name, delta)
            return has_content(event["delta"])
        if kind == "contentBlockStart":
            for name, fields in event["start"].items():
                self._open(event["contentBlockIndex"], name, fields)
            return bool(event["start"])
        if kind == "contentBlockStop":
            return self._close(event["contentBlockIndex"])
        if kind == "messageStop":
            self._end(event["stopReason"])
        elif kind == "metadata":
            self._note(event)
        elif kind == "error":
            self._fail(msgspec.json.decode(data)["error"])
        self.closed = self.finished and self._has_usage
        return False

    def _fail(self, error: JsonObject) -> None:
        fields = {**error.pop("fields", {}), **error}
        status = _STATUSES.get(fields["type"])
        if fields.get("originalMessage"):
            fields["message"] = f"{fields.get('message') or ''} {fields['originalMessage']}"
        raise failure(fields, status)

    def _whole(self, body: bytes) -> None:
        reply = decode(body)
        if "output" not in reply:
            raise failure(msgspec.json.decode(body))
        for index, block in enumerate((reply["output"].get("message") or {}).get("content") or ()):
            for kind, value in block.items():
                if value is not None:
                    self._add_whole(index, kind, value)
        for added in self._blocks:
            added.stopped = True
        self._note(reply)
        self._end(reply["stopReason"])

    def _add_whole(self, index: int, kind: str, value: Any) -> None:
        """Read a whole block as the start and the deltas that a stream would have for it."""
        if kind == "citationsContent":
            self._extend(index, "text", "".join(p["text"] for p in value.get("content") or ()))
            for citation in value.get("citations") or ():
                self._extend(index, "citation", citation)
        elif kind == "toolUse":
            arguments = as_text(value.pop("input", None))
            self._open(index, kind, value)
            self._extend(index, kind, {"input": arguments})
        elif kind == "toolResult":
            self._open(index, kind, value).pieces += value.pop("content", ())
        elif kind == "reasoningContent":
            self._extend(index, kind, value.get("reasoningText") or value)
        else:
            self._extend(index, kind, value)

    def _open(self, index: int, kind: str, fields: JsonObject) -> _Block:
        block = self._latest[index] = _Block(kind, fields)
        self._blocks.append(block)
        if block.is_call:
            self._uses.append(block)
        return block

    def _extend(self, index: int, kind: str, delta: Any) -> None:
        block, belongs_to = self._latest.get(index), "text" if kind == "citation" else kind
        if block is None or block.kind != belongs_to:
            if kind in ("toolUse", "toolResult"):
                raise ValueError(f"block {index} has no start")
            block = self._open(index, belongs_to, {})  # other kinds begin with their first delta
        if kind == "text":
            self._say(delta)
            block.pieces.append(delta)
        elif kind == "citation":
            block.citations.append(delta)
        elif kind == "reasoningContent":
            self._extend_reasoning(block, delta)
        elif kind == "toolUse":
            self._extend_input(block, delta["input"])
        else:
            block.pieces += delta if isinstance(delta, list) else [delta]

    def _extend_reasoning(self, block: _Block, delta: JsonObject) -> None:
        if text := delta.get("text"):
            self._think(text, is_new=not block.pieces)
            block.pieces.append(text)
        if signature := delta.get("signature"):
            block.fields["signature"] = block.fields.get("signature", "") + signature
        if redacted := delta.get("redactedContent"):
            if block.fields or block.pieces:  # two pieces of base64 cannot be joined as text
                block = _Block(block.kind, {})
                self._blocks.append(block)
            block.fields["redactedContent"] = redacted

    def _extend_input(self, block: _Block, piece: str) -> None:
        if not isinstance(piece, str) or (piece and block.stopped):
            raise ValueError("a call's input is not text, or comes after its end")
        block.pieces.append(piece)
        if block.is_call:
            self._stream_arguments(self._uses.index(block), block.fields["name"], piece)

    def _close(self, index: int) -> bool:
        block = self._latest.get(index)
        if block is None or block.stopped:
            return False
        block.stopped = True
        # An empty input is "no arguments" only once the turn is known not to have been cut.
        self._announce(self._uses, lambda b: self._call(b) if b.stopped and any(b.pieces) else None)
        return True

    def _end(self, reason: str) -> None:
        self._finish(reason, _STOPS)
        if self.stop == "end" and not all(block.stopped for block in self._uses):
            self.stop = "length"

    def _note(self, fields: JsonObject) -> None:
        usage, self._has_usage = fields.get("usage"), True
        read, written = count(usage, "cacheReadInputTokens"), count(usage, "cacheWriteInputTokens")
        given = count(usage, "inputTokens") + read + written
        details = (usage or {}).get("cacheDetails") or ()
        long = sum(count(each, "inputTokens") for each in details if each.get("ttl") == "1h")
        output = count(usage, "outputTokens")
        self.usage = Usage(given, output, read, written, long_cache_write_tokens=long)
        router = (fields.get("trace") or {}).get("promptRouter") or {}
        self.served_model = str(router.get("invokedModelId") or "").rpartition("/")[2]

    def _call(self, block: _Block) -> ToolCall:
        arguments = "".join(block.pieces) or ("{}" if self.stop == "end" else "")
        return self._declared(block.fields["name"], arguments, block.fields.get("toolUseId"))

    def _settle(self) -> list[JsonObject]:
        self._calls = [self._call(block) for block in self._uses]
        start = 0
        for block in self._blocks:
            if block.kind == "text":
                end = start + sum(map(len, block.pieces))
                self._add_citations(block.citations, start, end)
                start = end
            elif not block.is_call and block.kind not in ("reasoningContent", "image"):
                self._add_hosted(block)
        self._read_markup_at_end([use.fields["name"] for use in self._uses])
        searches = self._hosted.count("nova_grounding")
        self.usage = msgspec.structs.replace(self.usage, web_searches=searches)
        return [replayed for block in self._blocks if (replayed := block.replayed())]

    def _add_hosted(self, block: _Block) -> None:
        """Add a block that is not the model's own. One of an unknown kind counts too."""
        use_id = block.fields.get("toolUseId")
        if block.kind == "toolUse":
            self._hosted.add_use(block.fields["name"], "".join(block.pieces), use_id)
        else:
            name = str(block.fields.get("type") or block.kind).removesuffix("_result")
            self._hosted.add_result(name, block.pieces, use_id)

    def _add_citations(self, citations: list[JsonObject], start: int, end: int) -> None:
        for citation in citations:
            web = (citation.get("location") or {}).get("web") or {}
            quote = "".join(part.get("text") or "" for part in citation.get("sourceContent") or ())
            url, title = web.get("url") or citation.get("source"), citation.get("title")
            self._cite(url, title or web.get("domain"), quote, start, end)
            if web:
                self._hosted.add_result("nova_grounding", web)
