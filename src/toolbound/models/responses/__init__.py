"""Requests in OpenAI's Responses dialect. Nothing is stored there: every item is replayed."""

import re
from collections.abc import Sequence
from typing import Any

from toolbound.core.messages import JsonObject, Media, ToolResult, Turn
from toolbound.models.dialect import IMAGES, Dialect, Options, Transcript
from toolbound.models.hosted_entries import OPENAI
from toolbound.models.offer import WireTool
from toolbound.models.responses.reader import ResponsesReader
from toolbound.models.wire import WireCall, data_url, pdf_name

_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
# Models from before tools could join a conversation.
_FIXED_TOOLS = re.compile(r"gpt-[34]|gpt-5(\.[123])?(-|$)|gpt-oss|o\d")
_REASONS = re.compile(r"\b(gpt-[5-9]|o\d)(?!.*-chat)")
# Unasked, a reply leaves out what these hosted tools brought in.
_RESULTS = {
    "web_search": "web_search_call.action.sources",
    "file_search": "file_search_call.results",
    "code_interpreter": "code_interpreter_call.outputs",
}


class Responses(Dialect):
    reader = ResponsesReader
    history_field = "input"
    user_speaks_first = False
    remedies = {
        "include": r"'include|Encrypted content is not supported",
        **Dialect.remedies,
        "summary": r"summar|reasoning",  # an organization must be verified to get one
    }

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.hosted_entries = {} if options.provider.name == "bedrock" else OPENAI

    def address(self) -> tuple[str, str, str]:
        return "", "/responses", ""

    def definitions(self, tools: Sequence[WireTool]) -> list[JsonObject]:
        return [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.schema,
                "strict": bool(tool.strict),  # left out, it would mean "strict if possible"
            }
            for tool in tools
        ]

    def results(
        self, calls: Sequence[WireCall], results: Sequence[ToolResult], state: Transcript
    ) -> list[JsonObject]:
        items: list[JsonObject] = []
        found: list[WireTool] = []
        for call, result in zip(calls, results, strict=True):
            text, media = self._split_media(result, state)
            parts = [{"type": "input_text", "text": text}, *map(_attachment, media)]
            output = parts if media else text
            items.append({"type": "function_call_output", "call_id": call.id, "output": output})
            if result.tools and not _FIXED_TOOLS.match(self.options.model):
                found += self._discover(result, state)
        if found:
            tools = self.definitions(found)
            items.append({"type": "additional_tools", "role": "developer", "tools": tools})
        return items

    def _fields(self, state: Transcript, choice: str, forced: str | None) -> JsonObject:
        options = self.options
        fields: JsonObject = {"model": options.model, "stream": options.stream, "store": False}
        include = [] if options.model.startswith("gpt-4") else ["reasoning.encrypted_content"]
        kinds = [entry.get("type") for entry in state.hosted]
        include += [results for kind, results in _RESULTS.items() if kind in kinds]
        if include and "include" not in state.concessions:
            fields["include"] = include
        reasons = _REASONS.search(options.model) or state.settings.get("reasoning")
        if reasons and "summary" not in state.concessions:
            fields["reasoning"] = {"summary": "auto"}
        if state.instructions:
            fields["instructions"] = state.instructions
        if options.max_tokens is not None:
            fields["max_output_tokens"] = options.max_tokens
        if tools := self._declared_tools(state) + state.hosted:
            fields["tools"] = tools
            if choice != "auto":
                fields["tool_choice"] = {"type": "function", "name": forced} if forced else choice
        if output := state.output:
            schema = {"name": output.name, "schema": output.schema, "strict": bool(output.strict)}
            fields["text"] = {"format": {"type": "json_schema", **schema}}
        return fields

    def _takes_output(self, output: WireTool, state: Transcript) -> bool:
        return True

    def _legal_id(self, call_id: str, turn: Turn, state: Transcript) -> bool:
        return bool(_CALL_ID.fullmatch(call_id))

    def _user_parts(self, parts: Sequence[str | Media], state: Transcript) -> list[JsonObject]:
        content = [
            {"type": "input_text", "text": part} if isinstance(part, str) else _attachment(part)
            for part in parts
        ]
        return [{"role": "user", "content": content}]

    def _assistant(self, turn: Turn, items: Any, state: Transcript) -> list[JsonObject]:
        if not items:
            items = [{"role": "assistant", "content": turn.text}] if turn.text else []
            items += [{"type": "function_call"} for _ in state.calls]
        while items[-1].get("type") == "reasoning":  # refused without the item that it led to
            items.pop()
        called = [item for item in items if item.get("type") == "function_call"]
        for item, call in zip(called, state.calls, strict=True):
            if item.get("call_id") != call.id:  # its item id is as likely to collide
                item.pop("id", None)
            item |= {"call_id": call.id, "name": call.name, "arguments": call.arguments}
            if "status" in item:
                item["status"] = "completed"
        return list(items)


def _attachment(media: Media) -> JsonObject:
    if media.mime_type in IMAGES:
        return {"type": "input_image", "image_url": data_url(media), "detail": "auto"}
    return {"type": "input_file", "filename": pdf_name(media), "file_data": data_url(media)}
