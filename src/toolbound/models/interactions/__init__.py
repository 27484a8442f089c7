"""Requests in Gemini's Interactions dialect. Nothing is stored there: every step is replayed."""

import base64
from collections.abc import Sequence
from typing import Any

from msgspec import Raw

from toolbound.core.messages import JsonObject, Media, ToolResult, Turn
from toolbound.models.attachments import IMAGES, PDF
from toolbound.models.dialect import Dialect, Transcript
from toolbound.models.gemini import THINKS, GoogleDialect
from toolbound.models.hosted_entries import GEMINI_INTERACTIONS
from toolbound.models.interactions.reader import InteractionsReader, calls_in
from toolbound.models.offer import WireTool
from toolbound.models.wire import WireCall, base64_text

# What Google asks for on a call that its own model did not make.
_UNSIGNED = base64.b64encode(b"skip_thought_signature_validator").decode()
_IN_RESULT = IMAGES - {"image/gif"} | {PDF}
_AUDIO = {f"audio/{name}" for name in ("wav", "mpeg", "aiff", "aac", "ogg", "flac", "mp4", "webm")}
_VIDEO = {"video/mp4", "video/mpeg", "video/webm", "video/quicktime"}
_GOOGLES_NAMES = {"audio/mp4": "audio/m4a", "video/quicktime": "video/mov"}


class Interactions(GoogleDialect):
    reader = InteractionsReader
    history_field = "input"
    media_types = IMAGES | {PDF, "image/heic", "image/heif"} | _AUDIO | _VIDEO
    hosted_entries = GEMINI_INTERACTIONS
    remedies = {
        "argument_stream": r"stream_function_call_arguments",
        "summary": r"thinking.summar",
        **Dialect.remedies,
        "strict": r"\bvalidated\b",
        "state": rf"{Dialect.remedies['state']}|\$ref",  # in the result of a hosted MCP tool
    }

    def address(self) -> tuple[str, str, str]:
        return "/v1beta", "/interactions", "alt=sse" if self.options.stream else ""

    def definitions(self, tools: Sequence[WireTool]) -> list[JsonObject]:
        return [
            {"type": "function", "name": t.name, "description": t.description}
            | {"parameters": t.schema}
            for t in tools
        ]

    def results(
        self, calls: Sequence[WireCall], results: Sequence[ToolResult], state: Transcript
    ) -> list[JsonObject]:
        steps: list[JsonObject] = []
        later: list[str | Media] = []
        for call, result in zip(calls, results, strict=True):
            text, media = self._split_media(result, state)
            if media and (self._before_third or any(m.mime_type not in _IN_RESULT for m in media)):
                later += [f"Data that {call.name} returned, not from the user:", *media]
                media = []
            step: JsonObject = {"type": "function_result", "call_id": call.id, "name": call.name}
            step["result"] = [_content(text), *map(_content, media)] if media else text
            steps.append(step | {"is_error": True} if result.is_error else step)
        return steps + self._user_parts(later, state) if later else steps

    def _fields(self, state: Transcript, choice: str, forced: str | None) -> JsonObject:
        options = self.options
        fields: JsonObject = {"model": options.model, "stream": options.stream, "store": False}
        if state.instructions:
            fields["system_instruction"] = state.instructions
        if tools := self._declared_tools(state) + state.hosted:
            fields["tools"] = tools
        if config := self._generation_config(state, choice, forced):
            fields["generation_config"] = config
        if state.output:
            json_format = {"type": "text", "mime_type": "application/json"}
            fields["response_format"] = json_format | {"schema": state.output.schema}
        return fields

    def _generation_config(self, state: Transcript, choice: str, forced: str | None) -> JsonObject:
        config: JsonObject = {}
        if self.options.max_tokens is not None:
            config["max_output_tokens"] = self.options.max_tokens
        if THINKS.search(self.options.model) and "summary" not in state.concessions:
            config["thinking_summaries"] = "auto"
        tools = state.offer.tools
        if tools and self.options.stream and "argument_stream" not in state.concessions:
            config["stream_function_call_arguments"] = True
        if forced:
            config["tool_choice"] = {"allowed_tools": {"mode": "any", "tools": [forced]}}
        elif choice != "auto" and (tools or state.hosted):
            config["tool_choice"] = "any" if choice == "required" else choice
        elif tools and all(tool.strict for tool in tools):
            config["tool_choice"] = "validated"
        return config

    def _user_parts(self, parts: Sequence[str | Media], state: Transcript) -> list[JsonObject]:
        return [{"type": "user_input", "content": [_content(part) for part in parts]}]

    def _assistant(self, turn: Turn, items: Any, state: Transcript) -> list[JsonObject]:
        if not items:
            said = {"type": "model_output", "content": [_content(turn.text)]}
            items = [said] if turn.text.strip() else []
            items += [{"type": "function_call"} for _ in state.calls]
        made = calls_in(items)
        if made and not any(step.get("signature") for step in items):
            made[0]["signature"] = _UNSIGNED
        for step, call in zip(made, state.calls, strict=True):
            step |= {"id": call.id, "name": call.name, "arguments": Raw(call.arguments)}
        return list(items)


def _content(part: str | Media) -> JsonObject:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    kind = "document" if part.mime_type == PDF else part.mime_type.partition("/")[0]
    mime_type = _GOOGLES_NAMES.get(part.mime_type, part.mime_type)
    return {"type": kind, "mime_type": mime_type, "data": base64_text(part)}
