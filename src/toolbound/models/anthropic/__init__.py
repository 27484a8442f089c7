"""Requests in Anthropic's Messages dialect."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Raw

from toolbound.core.messages import JsonObject, Media, ToolResult, Turn
from toolbound.models.anthropic.reader import THINKING, AnthropicReader
from toolbound.models.dialect import IMAGES, Dialect, Options, Transcript
from toolbound.models.hosted_entries import ANTHROPIC
from toolbound.models.offer import WireTool, wire_name
from toolbound.models.reader import count
from toolbound.models.wire import Native, WireCall, base64_text, decode, encode

# Thinking counts against `max_tokens`, so it is the model's own maximum. The first match holds.
_MAX_TOKENS = {
    r"claude-(3|4|(opus|sonnet)-4(?![-.][5-9](?!\d)))": None,  # it must also fit the window there
    r"claude-\w+-4[-.]5(?!\d)": 64_000,
    r"claude": 128_000,
}
_SAFE_MAX_TOKENS = 16_384
_THINKS_UNASKED = re.compile(r"claude-[a-z]+-[5-9]")
_CALL_ID = re.compile(r"[A-Za-z0-9_-]+")
# Later models bind thinking to all that precedes it, and refuse a forced tool choice.
_UNBOUND = re.compile(r"claude-(3|\w+-4|(opus|sonnet|fable)-5(?![-.]\d(?!\d)))")


class Anthropic(Dialect):
    reader = AnthropicReader
    headers = {"anthropic-version": "2026-10-21"}
    remedies = {
        **Dialect.remedies,
        "max_tokens": r"max_tokens",
        "summary": r"thinking|\bdisplay\b",
    }

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._bound = not _UNBOUND.search(options.model)  # a deployment can have any name
        if (self._bound and "claude" in options.model) or "fable" in options.model:
            self.quirks |= {"choice"}
        on_clouds = {"bedrock": {}, "vertex": {"web_search": ANTHROPIC["web_search"]}}
        self.hosted_entries = on_clouds.get(options.provider.name, ANTHROPIC)

    def _needed_with(self, settings: Mapping[str, Any]) -> frozenset[str]:
        return frozenset({"choice"} if _thinking(settings).get("type") == "enabled" else ())

    def address(self) -> tuple[str, str, str]:
        return "/v1", "/messages", ""

    def definitions(self, tools: Sequence[WireTool]) -> list[JsonObject]:
        return [
            {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
            | ({"strict": True} if tool.strict else {})
            for tool in tools
        ]

    def results(
        self, calls: Sequence[WireCall], results: Sequence[ToolResult], state: Transcript
    ) -> list[JsonObject]:
        blocks = []
        for call, result in zip(calls, results, strict=True):
            content = self._references(result, state) or self._content(result, state)
            block: JsonObject = {"type": "tool_result", "tool_use_id": call.id, "content": content}
            blocks.append(block | {"is_error": True} if result.is_error else block)
        return [{"role": "user", "content": blocks}] if blocks else []

    def _content(self, result: ToolResult, state: Transcript) -> str | list[JsonObject]:
        text, media = self._split_media(result, state)
        return [{"type": "text", "text": text}, *map(_attachment, media)] if media else text

    def _references(self, result: ToolResult, state: Transcript) -> list[JsonObject]:
        """Add found tools as deferred ones, outside the cached prefix, until that is signed."""
        if not (result.tools and state.offer.tools) or state.signed or "found" in state.concessions:
            return []
        names = list(dict.fromkeys(wire_name(spec.name) for spec in result.tools))
        if any(name in state.offer.by_wire_name for name in names):
            return []
        self._discover(result, state)
        # A reference expands to the definition that the text holds, and may not stand beside text.
        return [{"type": "tool_reference", "tool_name": name} for name in names]

    def _fields(self, state: Transcript, choice: str, forced: str | None) -> JsonObject:
        options = self.options
        fields: JsonObject = {"model": options.model, "stream": options.stream}
        fields["max_tokens"] = options.max_tokens or self._max_tokens(state)
        # Such models think unseen unless they are asked for a summary.
        unasked = "adaptive" if _THINKS_UNASKED.search(options.model) else None
        thinks = _thinking(state.settings).get("type", unasked) == "adaptive"
        if thinks and "summary" not in state.concessions:
            fields["thinking"] = {"type": "adaptive", "display": "summarized"}
        # One mark follows the end of the history; the others keep what all runs share.
        control = state.settings.get("cache_control", {"type": "ephemeral"})
        mark = {"cache_control": control} if control else {}
        fields |= mark
        if state.instructions.strip():
            fields["system"] = [{"type": "text", "text": state.instructions, **mark}]
        if tools := _hosted(state) + self._declared_tools(state, last=mark):
            deferred = [{**tool, "defer_loading": True} for tool in self.definitions(state.found)]
            fields["tools"] = tools + deferred
            if forced:
                fields["tool_choice"] = {"type": "tool", "name": forced}
            elif choice != "auto":
                fields["tool_choice"] = {"type": "any" if choice == "required" else choice}
        if state.output:
            schema = state.output.schema
            fields["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        return fields

    def _max_tokens(self, state: Transcript) -> int:
        model = self.options.model
        most = next((n for name, n in _MAX_TOKENS.items() if re.search(name, model)), None)
        if most and "max_tokens" not in state.concessions:
            return most
        return _SAFE_MAX_TOKENS + count(state.settings, "thinking", "budget_tokens")

    def _takes_output(self, output: WireTool, state: Transcript) -> bool:
        return bool(output.strict) and not output.renamed

    def _legal_id(self, call_id: str, turn: Turn, state: Transcript) -> bool:
        return bool(_CALL_ID.fullmatch(call_id))

    def _user_parts(self, parts: Sequence[str | Media], state: Transcript) -> list[JsonObject]:
        blocks = [
            {"type": "text", "text": part} if isinstance(part, str) else _attachment(part)
            for part in parts
        ]
        return [{"role": "user", "content": blocks}]

    def _opening(self, state: Transcript) -> list[JsonObject]:
        if self._bound:
            if "digest" not in state.offer.encoded:
                definitions = encode(self.definitions(state.offer.tools))
                state.offer.encoded["digest"] = hashlib.sha256(definitions).hexdigest()
            settings = [state.settings.get(name) for name in ("system", "tools")] + _hosted(state)
            state.digest.update(
                encode([state.instructions, state.offer.encoded["digest"], settings])
            )
        return []

    def _prefix(self, state: Transcript, pending: bytes = b"") -> str:
        if not self._bound:
            return ""
        state.digest.update(state.encoded[state.digested :])
        state.digested = len(state.encoded)
        digest = state.digest.copy()
        digest.update(pending)
        return digest.hexdigest()[:16]

    def _replayed(self, native: Native, state: Transcript) -> Any:
        blocks = decode(native.items) or []
        if self._bound and native.prefix and native.prefix != self._prefix(state):
            blocks = [block for block in blocks if block["type"] not in THINKING]
        if any(block["type"] in THINKING for block in blocks):
            state.signed = self._bound
        else:
            # Blank text is refused, unless it is part of what a signature covers.
            blocks = [b for b in blocks if b["type"] != "text" or b["text"].strip()]
        return blocks

    def _assistant(self, turn: Turn, items: Any, state: Transcript) -> list[JsonObject]:
        if not items:
            items = [{"type": "text", "text": turn.text}] if turn.text.strip() else []
            items += [{"type": "tool_use"} for _ in state.calls]
        used = [block for block in items if block["type"] == "tool_use"]
        for block, call in zip(used, state.calls, strict=True):
            block |= {"id": call.id, "name": call.name, "input": Raw(call.arguments)}
        return [{"role": "assistant", "content": items}]


def _thinking(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    thinking = settings.get("thinking")
    return thinking if isinstance(thinking, Mapping) else {}


def _hosted(state: Transcript) -> list[JsonObject]:
    if not state.is_typed:
        return state.hosted
    # Anthropic refuses citations of a fetched page beside an output format.
    return [{k: v for k, v in entry.items() if k != "citations"} for entry in state.hosted]


def _attachment(media: Media) -> JsonObject:
    source = {"type": "base64", "media_type": media.mime_type, "data": base64_text(media)}
    if media.mime_type in IMAGES:
        return {"type": "image", "source": source}
    title = {"title": media.name[:200]} if media.name else {}
    return {"type": "document", "source": source, **title}
