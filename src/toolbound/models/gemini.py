"""Requests in Gemini's generateContent dialect."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from msgspec import Raw

from toolbound.core.messages import JsonObject, Media, ToolResult, Turn
from toolbound.models.dialect import Dialect, Transcript
from toolbound.models.gemini_reader import GeminiReader
from toolbound.models.offer import WireTool
from toolbound.models.wire import WireCall, base64_text

# What Google asks for on a call that its own model did not make.
_UNSIGNED = "skip_thought_signature_validator"
_IN_RESPONSE = {"image/png", "image/jpeg", "image/webp", "application/pdf", "text/plain"}
_MODES = {"none": "NONE", "required": "ANY"}


class Gemini(Dialect):
    reader = GeminiReader
    history_field = "contents"
    media_types = frozenset(
        _IN_RESPONSE | {"audio/wav", "audio/mpeg", "audio/ogg", "audio/flac", "video/mp4"}
    )

    @property
    def _before_third(self) -> bool:
        return self.options.model.removeprefix("models/").startswith(("gemini-1", "gemini-2"))

    def address(self) -> tuple[str, str, str]:
        model = quote(self.options.model.removeprefix("models/"), safe="@")
        if self.options.stream:
            return "/v1beta", f"/models/{model}:streamGenerateContent", "alt=sse"
        return "/v1beta", f"/models/{model}:generateContent", ""

    def definitions(self, tools: Sequence[WireTool]) -> list[JsonObject]:
        declarations = [
            {"name": t.name, "description": t.description, "parametersJsonSchema": t.schema}
            for t in tools
        ]
        return [{"functionDeclarations": declarations}] if tools else []

    def results(
        self, calls: Sequence[WireCall], results: Sequence[ToolResult], state: Transcript
    ) -> list[JsonObject]:
        parts: list[JsonObject] = []
        later: list[JsonObject] = []
        for call, result in zip(calls, results, strict=True):
            text, media = self._split_media(result, state)
            answer = {"error" if result.is_error else "output": text}
            response: JsonObject = {"name": call.name, "response": answer}
            if call.id:
                response["id"] = call.id
            if self._before_third or any(item.mime_type not in _IN_RESPONSE for item in media):
                label = {"text": f"Data that {call.name} returned, not from the user:"}
                later += [label, *map(_inline, media)] if media else []
            elif media:
                response["parts"] = [_inline(item) for item in media]
            parts.append({"functionResponse": response})
        return [{"role": "user", "parts": group} for group in (parts, later) if group]

    def _fields(self, state: Transcript, choice: str, forced: str | None) -> JsonObject:
        fields: JsonObject = {}
        if state.instructions:
            fields["systemInstruction"] = {"parts": [{"text": state.instructions}]}
        if tools := self._declared_tools(state):
            strict = all(tool.strict for tool in state.offer.tools)
            mode: JsonObject = {"mode": _MODES.get(choice, "VALIDATED" if strict else "AUTO")}
            if forced:
                mode["allowedFunctionNames"] = [forced]
            fields |= {"tools": tools, "toolConfig": {"functionCallingConfig": mode}}
        generation: JsonObject = {}
        if self.options.max_tokens is not None:
            generation["maxOutputTokens"] = self.options.max_tokens
        if state.output:
            generation["responseMimeType"] = "application/json"
            generation["responseJsonSchema"] = state.output.schema
        return fields | {"generationConfig": generation} if generation else fields

    def _takes_output(self, output: WireTool, state: Transcript) -> bool:
        return not (state.tools and self._before_third)

    def _legal_id(self, call_id: str, turn: Turn, state: Transcript) -> bool:
        return True

    def _user(self, text: str, state: Transcript) -> list[JsonObject]:
        return [{"role": "user", "parts": [{"text": text}]}]

    def _user_parts(self, parts: Sequence[str | Media], state: Transcript) -> list[JsonObject]:
        written = [{"text": part} if isinstance(part, str) else _inline(part) for part in parts]
        return [{"role": "user", "parts": written}]

    def _assistant(self, turn: Turn, items: Any, state: Transcript) -> list[JsonObject]:
        if not items:
            calls: list[JsonObject] = [{"functionCall": {}} for _ in state.calls]
            if calls:
                calls[0]["thoughtSignature"] = _UNSIGNED
            items = ([{"text": turn.text}] if turn.text else []) + calls
        made = [part["functionCall"] for part in items if "functionCall" in part]
        for fields, call in zip(made, state.calls, strict=True):
            fields |= {"name": call.name, "args": Raw(call.arguments)}
            if fields.get("id"):
                fields["id"] = call.id
            else:
                call.id = ""  # a model that gave no id pairs results by order
        return [{"role": "model", "parts": items}]


def _inline(media: Media) -> JsonObject:
    return {"inlineData": {"mimeType": media.mime_type, "data": base64_text(media)}}
