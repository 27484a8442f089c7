"""Requests in Bedrock's Converse dialect, which is one API over many makers' models."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Raw

from toolbound.core.messages import JsonObject, Media, Results, ToolResult, Turn
from toolbound.models.attachments import IMAGES, PDF
from toolbound.models.base import Request
from toolbound.models.converse.reader import ConverseReader, is_call
from toolbound.models.dialect import Dialect, Options, Prepared, Transcript
from toolbound.models.hosted_entries import NOVA
from toolbound.models.offer import WireTool
from toolbound.models.wire import WireCall, base64_text, encode
from toolbound.schema.walk import written_out

_CALL_ID = re.compile(r"[A-Za-z0-9_.:-]{1,64}")
_OFFICE = "application/vnd.openxmlformats-officedocument"
# Each type of file, with the kind of block that holds it and Bedrock's name for its format.
_FILES = {
    **{kind: ("image", kind.removeprefix("image/")) for kind in IMAGES},
    PDF: ("document", "pdf"),
    "application/msword": ("document", "doc"),
    "application/vnd.ms-excel": ("document", "xls"),
    f"{_OFFICE}.wordprocessingml.document": ("document", "docx"),
    f"{_OFFICE}.spreadsheetml.sheet": ("document", "xlsx"),
    **{f"audio/{name}": ("audio", name) for name in ("wav", "aac", "flac", "ogg", "mp4", "webm")},
    "audio/mpeg": ("audio", "mp3"),
    **{f"video/{name}": ("video", name) for name in ("mp4", "webm", "mpeg")},
    "video/quicktime": ("video", "mov"),
}

# What a model's name tells of it. Where the name is an ARN, Bedrock's refusals tell the rest.
_STRICT = re.compile(
    r"claude|qwen3|kimi|glm|minimax-m2|nemotron-nano|gemma-3-(12|27)b"
    r"|magistral|ministral-3|mistral-large-3|voxtral"
)
_IMAGES_IN_RESULTS = re.compile(r"claude|nova|llama")
# Other models refuse a cache point, or cache without one.
_CACHE_POINTS = {
    "claude": {"tools", "system", "prompt", "results"},
    "nova": {"system", "prompt"},
    "ergo": {"system"},
}
_CACHE_POINT = {"cachePoint": {"type": "default"}}
_END_OF_BODY = b"]}]}"  # of the last message's content, that message, the list and the request

# A history that has calls is refused unless the request has a tool.
_PLACEHOLDER = {
    "toolSpec": {
        "name": "no_tool",
        "description": "No tools are available now. Never call this.",
        "inputSchema": {"json": {"type": "object", "properties": {}}},
    }
}


class Converse(Dialect):
    reader = ConverseReader
    media_types = frozenset(_FILES)
    hosted_entries = NOVA
    remedies = {
        "stream": r"in streaming mode|support streaming",
        "cache": r"cachePoint|prompt caching",
        "status": r"\bstatus field",
        "system": r"support system messages",
        "mixed": r"tool use blocks cannot be provided in the same turn",
        "named_choice": r"toolChoice\.tool",
        "choice": rf"toolChoice|{Dialect.remedies['choice']}",
        "state": rf"reasoning ?content|toolConfig field must|{Dialect.remedies['state']}",
        "output": rf"outputConfig|textFormat|{Dialect.remedies['output']}",
        "strict": Dialect.remedies["strict"],
        "media": rf"document|video|{Dialect.remedies['media']}",
    }

    def __init__(self, options: Options) -> None:
        model = options.model
        # Bedrock's strict mode has the limits of Anthropic's, whoever made the model.
        provider = msgspec.structs.replace(options.provider, schemas="anthropic")
        super().__init__(replace(options, provider=provider))
        self.origin += f"/{model}"  # one maker's signatures mean nothing to another's model
        self._cached = next((at for name, at in _CACHE_POINTS.items() if name in model), set())
        if not _STRICT.search(model):
            self.quirks |= {"strict"}
        if options.stream:  # a missing extra is reported before a reply has been paid for
            import toolbound.models.event_stream  # noqa: F401

    def address(self) -> tuple[str, str, str]:
        return self._address_of("converse-stream" if self.options.stream else "converse")

    def _address_of(self, action: str) -> tuple[str, str, str]:
        return "", f"/model/{quote(self.options.model, safe='')}/{action}", ""

    def definitions(self, tools: Sequence[WireTool]) -> list[JsonObject]:
        return [{"toolSpec": _specification(tool)} for tool in tools]

    def results(
        self, calls: Sequence[WireCall], results: Sequence[ToolResult], state: Transcript
    ) -> list[JsonObject]:
        blocks: list[JsonObject] = []
        later: list[str | Media] = []
        for call, result in zip(calls, results, strict=True):
            text, media = self._split_media(result, state)
            is_inside = all(item.mime_type in IMAGES for item in media)
            if media and not (is_inside and _IMAGES_IN_RESULTS.search(self.options.model)):
                later += [f"Data that {call.name} returned, not from the user:", *media]
                media = []
            block = {"toolUseId": call.id, "content": _blocks([text, *media], state)}
            if result.is_error and "status" not in state.concessions:
                block["status"] = "error"
            blocks.append({"toolResult": block})
        messages = [_message("user", blocks)] if blocks else []
        return [*messages, _BRIDGE, _message("user", _blocks(later, state))] if later else messages

    def prepare(self, request: Request, concessions: frozenset[str]) -> Prepared:
        """Return the request, with a cache point after its history if the model takes one."""
        prepared = super().prepare(request, concessions)
        if "stream" in concessions and self.options.stream:  # Llama takes tools only without it
            prepared.address = self._address_of("converse")
        ends_on_results = not prepared.nudge and isinstance(request.history[-1], Results)
        for point in self._cache_point("results" if ends_on_results else "prompt", prepared.state):
            start = memoryview(prepared.body)[: -len(_END_OF_BODY)]
            prepared.pieces = [b"".join((start, b",", encode(point), _END_OF_BODY))]
        return prepared

    def _cache_point(self, place: str, state: Transcript) -> list[JsonObject]:
        is_on = "cache" not in state.concessions and state.settings.get("cachePoint", True)
        return [_CACHE_POINT] if is_on and place in self._cached else []

    def _nudge(self, choice: str, forced: str | None, state: Transcript) -> str:
        if choice == "none" and state.ids:
            return "Answer now, without calling a tool."
        return super()._nudge(choice, forced, state)

    def _fields(self, state: Transcript, choice: str, forced: str | None) -> JsonObject:
        fields: JsonObject = {}
        if state.instructions.strip() and "system" not in state.concessions:
            fields["system"] = [{"text": state.instructions}, *self._cache_point("system", state)]
        if self.options.max_tokens is not None:
            fields["inferenceConfig"] = {"maxTokens": self.options.max_tokens}
        if config := self._tool_config(state, choice, forced):
            fields["toolConfig"] = config
        if output := state.output:
            schema = {"name": output.name, "schema": encode(output.schema).decode()}
            text_format = {"type": "json_schema", "structure": {"jsonSchema": schema}}
            fields["outputConfig"] = {"textFormat": text_format}
        return fields

    def _tool_config(self, state: Transcript, choice: str, forced: str | None) -> JsonObject:
        """Return the tools and the choice. No choice means "none", so that leaves the tools out."""
        tools = self._declared_tools(state) + ([] if choice == "none" else state.hosted)
        if not state.ids and (choice == "none" or not tools):
            return {}
        if not tools:
            return {"tools": [_PLACEHOLDER]}
        config: JsonObject = {"tools": tools + self._cache_point("tools", state)}
        if forced and "named_choice" not in state.concessions:
            config["toolChoice"] = {"tool": {"name": forced}}
        elif choice == "required":
            config["toolChoice"] = {"any": {}}
        return config

    def _takes_output(self, output: WireTool, state: Transcript) -> bool:
        # Other models apply the format as a grammar, which leaves no room for a call.
        has_room = not state.tools or "claude" in self.options.model
        return bool(output.strict) and not output.renamed and has_room

    def _legal_id(self, call_id: str, turn: Turn, state: Transcript) -> bool:
        # Each maker has rules of its own for ids, and all take those that toolbound makes.
        return bool(self._own_native(turn) and _CALL_ID.fullmatch(call_id))

    def _opening(self, state: Transcript) -> list[JsonObject]:
        if state.instructions.strip() and "system" in state.concessions:
            return [_message("user", [{"text": state.instructions}]), _BRIDGE]
        return []

    def _user(self, text: str, state: Transcript) -> list[JsonObject]:
        return self._user_parts([text], state)

    def _user_parts(self, parts: Sequence[str | Media], state: Transcript) -> list[JsonObject]:
        message = _message("user", _blocks(parts, state))
        return [_BRIDGE, message] if state.speaker == "user" else [message]

    def _assistant(self, turn: Turn, items: Any, state: Transcript) -> list[JsonObject]:
        if not items:
            items = [{"text": turn.text}] if turn.text.strip() else []
            items += [{"toolUse": {}} for _ in state.calls]
        if state.calls and "mixed" in state.concessions:
            items = [block for block in items if "text" not in block]
        used = [block["toolUse"] for block in items if is_call(block)]
        for fields, call in zip(used, state.calls, strict=True):
            fields |= {"toolUseId": call.id, "name": call.name, "input": Raw(call.arguments)}
        if state.calls and len(state.calls) == len(state.ids):
            state.heads.clear()  # from the first call on, a request must have tools
        return [_message("assistant", items)]


def _specification(tool: WireTool) -> JsonObject:
    # Several models are not shown a schema's definitions, unless strict mode enforces them.
    schema = tool.schema if tool.strict else written_out(tool.schema)
    fields: JsonObject = {"name": tool.name, "inputSchema": {"json": schema}}
    if tool.description.strip():
        fields["description"] = tool.description
    return fields | {"strict": True} if tool.strict else fields


def _message(role: str, content: list[JsonObject]) -> JsonObject:
    return {"role": role, "content": content}


# Roles must alternate, and many models refuse a message that has both results and text.
_BRIDGE = _message("assistant", [{"text": "Understood."}])


def _blocks(parts: Sequence[str | Media], state: Transcript) -> list[JsonObject]:
    blocks = [
        {"text": part} if isinstance(part, str) else _file(part, f"{state.written}-{index}")
        for index, part in enumerate(parts)
    ]
    # A document needs text beside it, and a cache point may follow only text or an image.
    if "text" not in blocks[-1] and any(b.keys() - {"text", "image"} for b in blocks):
        blocks.append({"text": "(End of the attachments.)"})
    return blocks


def _file(media: Media, position: str) -> JsonObject:
    kind, file_format = _FILES[media.mime_type]
    fields = {"format": file_format, "source": {"bytes": base64_text(media)}}
    if kind == "document":  # each needs a name of its own, from a few kinds of character
        words = re.findall(r"[A-Za-z0-9]+", media.name[:100]) or ["document"]
        fields["name"] = f"{' '.join(words)} ({position})"
    return {kind: fields}
