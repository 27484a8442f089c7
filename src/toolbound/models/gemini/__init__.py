"""Requests in Gemini's generateContent dialect."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from msgspec import Raw

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import JsonObject, Media, ToolResult, Turn
from toolbound.models.dialect import Dialect, Options, Transcript
from toolbound.models.gemini.reader import GeminiReader
from toolbound.models.hosted_entries import GEMINI, GEMINI_ON_VERTEX
from toolbound.models.offer import WireTool
from toolbound.models.wire import WireCall, base64_text

# What Google asks for on a call that its own model did not make.
_UNSIGNED = "skip_thought_signature_validator"
_IN_RESPONSE = {"image/png", "image/jpeg", "image/webp", "application/pdf", "text/plain"}
_IN_PROMPT = frozenset(
    {f"image/{kind}" for kind in ("gif", "heic", "heif", "avif", "bmp")}
    | {f"audio/{kind}" for kind in ("aac", "aiff", "mp4", "webm")}
    | {f"video/{kind}" for kind in ("mpeg", "quicktime", "webm")}
)
THINKS = re.compile(r"gemini-(?!1|2\.0|2\.5-flash-lite|.*-(image|tts|audio))")
_MODES = {"none": "NONE", "required": "ANY"}


class GoogleDialect(Dialect):
    """What generateContent and Interactions have in common."""

    @property
    def _before_third(self) -> bool:
        return self.options.model.removeprefix("models/").startswith(("gemini-1", "gemini-2"))

    def _takes_output(self, output: WireTool, state: Transcript) -> bool:
        return not ((state.tools or state.hosted) and self._before_third)

    def _legal_id(self, call_id: str, turn: Turn, state: Transcript) -> bool:
        return True

    def _user(self, text: str, state: Transcript) -> list[JsonObject]:
        return self._user_parts([text], state)


class Gemini(GoogleDialect):
    reader = GeminiReader
    history_field = "contents"
    media_types = frozenset(
        _IN_RESPONSE | {"audio/wav", "audio/mpeg", "audio/ogg", "audio/flac", "video/mp4"}
    )
    remedies = {**Dialect.remedies, "summary": r"thinking|include_?thoughts"}

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.attachment_types = (self.media_types | _IN_PROMPT) - {"text/plain"}
        self._is_on_vertex = options.provider.name == "vertex"
        self.hosted_entries = GEMINI_ON_VERTEX if self._is_on_vertex else GEMINI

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
        fields |= self._tool_fields(state, choice, forced)
        generation: JsonObject = {}
        if self._asks_for_thoughts(state):
            generation["thinkingConfig"] = {"includeThoughts": True}
        if self.options.max_tokens is not None:
            generation["maxOutputTokens"] = self.options.max_tokens
        if state.output:
            generation["responseMimeType"] = "application/json"
            generation["responseJsonSchema"] = state.output.schema
        return fields | {"generationConfig": generation} if generation else fields

    def _asks_for_thoughts(self, state: Transcript) -> bool:
        # Gemini also reads names in snake case, and ours beside those would be given twice.
        own = state.settings.get("generationConfig") or ()
        is_twice = "generation_config" in state.settings or "thinking_config" in own
        is_wanted = not is_twice and "summary" not in state.concessions
        return is_wanted and bool(THINKS.search(self.options.model))

    def _tool_fields(self, state: Transcript, choice: str, forced: str | None) -> JsonObject:
        hosted = [] if choice == "none" else state.hosted  # the mode governs only functions
        if not (functions := self._declared_tools(state)):
            return {"tools": hosted} if hosted else {}
        if state.hosted and self._before_third:
            raise ConfigurationError(
                f"{self.name} cannot use hosted tools beside other tools; Gemini 3 and later can"
            )
        strict = all(tool.strict for tool in state.offer.tools)
        mode: JsonObject = {"mode": _MODES.get(choice, "VALIDATED" if strict else "AUTO")}
        if forced:
            mode["allowedFunctionNames"] = [forced]
        config: JsonObject = {"functionCallingConfig": mode}
        if state.hosted and not self._is_on_vertex:  # needed for the two kinds to be combined
            config = {} if mode["mode"] == "AUTO" else config
            config["includeServerSideToolInvocations"] = True
        return {"tools": functions + hosted, "toolConfig": config}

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
