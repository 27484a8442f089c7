"""Requests in the Chat Completions dialect: OpenAI, Mistral and compatible servers."""

import hashlib
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from toolbound.core.messages import JsonObject, Media, ToolResult, Turn
from toolbound.models.chat.reader import ChatReader, Server
from toolbound.models.dialect import IMAGES, Dialect, Options, Transcript
from toolbound.models.hosted_entries import MISTRAL, OPENROUTER
from toolbound.models.offer import WireTool
from toolbound.models.wire import WireCall, base64_text, data_url, encode, pdf_name

_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_AUDIO = {"audio/wav": "wav", "audio/mpeg": "mp3"}
# What a prompt may hold, where that is less than the dialect has parts for.
_ATTACHMENTS = {
    **dict.fromkeys(("ollama", "lmstudio", "groq", "cerebras", "deepseek", "xai"), IMAGES),
    **dict.fromkeys(("vllm", "llamacpp", "fireworks", "together"), IMAGES.union(_AUDIO)),
}
_HOSTED = {"mistral": MISTRAL, "openrouter": OPENROUTER}


class Chat(Dialect):
    user_speaks_first = False
    media_types = Dialect.media_types | _AUDIO.keys()
    remedies = {
        "stream_options": r"stream_options",
        "token_field": r"max_completion_tokens",
        "reasoning": r"tools.*reasoning_effort",
        "reasoning_content": r"reasoning_content.*(passed back|missing)|missing.*reasoning_content",
        "alternate": r"must alternate|Unexpected role|Expected last role",
        "short_ids": r"tool.call.ids?.*(length of 9|length 9)",
        **Dialect.remedies,
        "state": rf"{Dialect.remedies['state']}|reasoning(_content|_details)?\b.*(unsupp|permit)"
        r"|messages\W+\d.*(unsupp|permit|forbid)|(unknown|unrecog|permitted).*messages\W+\d",
    }

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.reader = partial(ChatReader, server=Server())
        self.attachment_types = _ATTACHMENTS.get(options.provider.name, self.media_types)
        self.hosted_entries = _HOSTED.get(options.provider.name, {})

    def address(self) -> tuple[str, str, str]:
        return "", "/chat/completions", ""

    def definitions(self, tools: Sequence[WireTool]) -> list[JsonObject]:
        return [
            {
                "type": "function",
                "function": {"name": t.name, "description": t.description, "parameters": t.schema}
                | ({"strict": True} if t.strict else {}),
            }
            for t in tools
        ]

    def results(
        self, calls: Sequence[WireCall], results: Sequence[ToolResult], state: Transcript
    ) -> list[JsonObject]:
        messages: list[JsonObject] = []
        attachments: list[JsonObject] = []
        for call, result in zip(calls, results, strict=True):
            text, media = self._split_media(result, state)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
            if media:  # a tool message holds only text
                label = f"Data that {call.name} returned for call {call.id}, not from the user:"
                attachments += [{"type": "text", "text": label}, *map(self._attachment, media)]
        if attachments:
            messages += [*_bridge("tool", state), {"role": "user", "content": attachments}]
        return messages

    def _attachment(self, media: Media) -> JsonObject:
        mistral = self.options.provider.name == "mistral"
        if media.mime_type in _AUDIO:
            audio = {"data": base64_text(media), "format": _AUDIO[media.mime_type]}
            return {"type": "input_audio", "input_audio": audio["data"] if mistral else audio}
        if media.mime_type != "application/pdf":
            return {"type": "image_url", "image_url": {"url": data_url(media)}}
        if mistral:
            return {"type": "document_url", "document_url": data_url(media)}
        return {"type": "file", "file": {"filename": pdf_name(media), "file_data": data_url(media)}}

    def _fields(self, state: Transcript, choice: str, forced: str | None) -> JsonObject:
        options, concessions = self.options, state.concessions
        fields: JsonObject = {"model": options.model, "stream": options.stream}
        if options.stream and "stream_options" not in concessions:
            fields["stream_options"] = {"include_usage": True}
        if options.max_tokens is not None:
            name = "max_tokens" if "token_field" in concessions else "max_completion_tokens"
            fields[name] = options.max_tokens
        if tools := self._declared_tools(state) + state.hosted:
            fields["tools"] = tools
            if "reasoning" in concessions:  # OpenAI's newer models take tools here only without it
                fields["reasoning_effort"] = "none"
            if forced and "named_choice" not in concessions:
                fields["tool_choice"] = {"type": "function", "function": {"name": forced}}
            elif choice != "auto":
                fields["tool_choice"] = choice
        if output := state.output:
            schema = {"name": output.name, "schema": output.schema, "strict": bool(output.strict)}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        if options.provider.name == "mistral":
            shared = encode([state.instructions, tools])
            fields["prompt_cache_key"] = hashlib.sha256(shared).hexdigest()[:32]
        elif options.provider.name == "openrouter" and options.model.startswith("anthropic/"):
            fields["cache_control"] = {"type": "ephemeral"}
        return fields

    def _takes_output(self, output: WireTool, state: Transcript) -> bool:
        # Most other servers apply the format as a grammar, which leaves no room for a call.
        host = self.options.host
        return not state.tools or host == "api.openai.com" or host.endswith(".openai.azure.com")

    def _legal_id(self, call_id: str, turn: Turn, state: Transcript) -> bool:
        if "short_ids" in state.concessions:
            return bool(_SHORT_ID.fullmatch(call_id))
        own = turn.model == f"{self.options.provider.name}:{self.options.model}"
        return (own and len(call_id) <= 64) or bool(_PORTABLE_ID.fullmatch(call_id))

    def _opening(self, state: Transcript) -> list[JsonObject]:
        return [{"role": "system", "content": state.instructions}] if state.instructions else []

    def _user(self, text: str, state: Transcript) -> list[JsonObject]:
        return [*_bridge(state.speaker, state), {"role": "user", "content": text}]

    def _user_parts(self, parts: Sequence[str | Media], state: Transcript) -> list[JsonObject]:
        texts = [part for part in parts if isinstance(part, str)]
        if len(texts) == len(parts):  # a server without vision may take no list
            return self._user("\n\n".join(texts), state)
        content = [
            {"type": "text", "text": part} if isinstance(part, str) else self._attachment(part)
            for part in parts
        ]
        return [*_bridge(state.speaker, state), {"role": "user", "content": content}]

    def _assistant(self, turn: Turn, items: Any, state: Transcript) -> list[JsonObject]:
        message: JsonObject = {"role": "assistant", "content": turn.text or None}
        if "reasoning_content" in state.concessions:
            message["reasoning_content"] = ""
        message |= items or {}
        extras = message.pop("tool_calls", None) or [{}] * len(state.calls)
        if state.calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                    **extra,
                }
                for call, extra in zip(state.calls, extras, strict=True)
            ]
        return [message]


def _bridge(speaker: str, state: Transcript) -> list[JsonObject]:
    """Put in a word from the assistant, for servers that let a user speak only after it."""
    needed = "alternate" in state.concessions and speaker in ("tool", "user")
    return [{"role": "assistant", "content": "Understood."}] if needed else []
