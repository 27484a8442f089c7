"""Finding hosted tools in Chat replies, where each server reports them in fields of its own."""

import re
from collections.abc import Iterator
from typing import Any

from toolbound.core.messages import JsonObject
from toolbound.models.hosted import HostedUses
from toolbound.models.reader import count, has_content

_ORDINARY = frozenset(
    {
        *("id", "object", "created", "model", "choices", "usage", "system_fingerprint"),
        *("service_tier", "obfuscation", "provider", "index", "delta", "message", "messages"),
        *("finish_reason", "native_finish_reason", "logprobs", "role", "content", "refusal"),
        *("tool_calls", "reasoning", "reasoning_content", "reasoning_details"),
        # A content filter cites the licence of what it found, which the model has not read.
        *("content_filter_results", "prompt_filter_results"),
    }
)
_NAMES_A_TRACE = re.compile(
    "annotations|citation|search|grounding|url_?context|retriev|sources|references|mcp|executed"
    "|interpreter|(?:server|hosted|builtin)_?(?:side_)?tool|tool_?(?:use|result|output|response)",
    re.IGNORECASE,
)
_NAMES_A_SETTING = re.compile("(?:options|parameters|config)$", re.IGNORECASE)
_NAMES_A_SEARCH = re.compile("citation|search|grounding", re.IGNORECASE)
_SEARCHES_IN_DETAILS = ("prompt_tokens_details", "web_search_requests")
_USUAL_COUNTS = frozenset(
    {
        *("prompt_tokens", "completion_tokens", "total_tokens"),
        *("prompt_tokens_details", "completion_tokens_details"),
    }
)
_OWN_CHUNKS = ("text", "image_url", "audio", "summary", "output_text")


class ChatTraces:
    """The fields of one reply that show a hosted tool at work."""

    def __init__(self) -> None:
        self._fields: dict[str, list[Any]] = {}

    def __bool__(self) -> bool:
        return bool(self._fields)

    def note(self, fields: JsonObject) -> None:
        """Keep the traces among the fields of a chunk, a choice or a message."""
        if _ORDINARY.issuperset(fields):
            return
        for name, value in fields.items():
            if name in _ORDINARY or not isinstance(value, list | dict):
                continue
            if _NAMES_A_TRACE.search(name) and not _NAMES_A_SETTING.search(name):
                self._keep(name, value)
            elif isinstance(value, dict):  # gateways nest what the model's provider said
                self.note(value)

    def _keep(self, name: str, value: list[Any] | JsonObject) -> None:
        if not (value if isinstance(value, list) else has_content(value)):
            return
        items = value if isinstance(value, list) else [value]
        kept = self._fields.setdefault(name, [])
        # Some servers repeat the whole list in every chunk, and others send only what is new.
        if items[: len(kept)] == kept:
            kept.clear()
        kept += items

    def add_to(self, hosted: HostedUses) -> None:
        fields = dict(self._fields)
        _add_executed_tools(hosted, fields.pop("executed_tools", []))
        hosted.add_citations(fields.pop("annotations", []))
        for name, items in fields.items():
            hosted.add_result("web_search" if _NAMES_A_SEARCH.search(name) else name, items)

    def citations(self, chunks: list[JsonObject]) -> Iterator[tuple[Any, ...]]:
        """Yield the address, title, quote, start and end of each source that the reply cites."""
        fields = self._fields
        references = [chunk for chunk in chunks if chunk.get("type") == "tool_reference"]
        listed = fields.get("search_results") or fields.get("citations") or []
        for note in fields.get("annotations") or references or listed:
            source = note.get("url_citation", note) if isinstance(note, dict) else {"url": note}
            quote = source.get("content") or source.get("snippet")
            span = source.get("start_index"), source.get("end_index")
            yield source.get("url"), source.get("title"), quote, *span


def _add_executed_tools(hosted: HostedUses, pieces: list[Any]) -> None:
    """Add Groq's tools. A stream gives each twice: when it starts, and with its output."""
    tools: dict[str, JsonObject] = {}
    for position, piece in enumerate(pieces):
        fields = piece if isinstance(piece, dict) else {"output": piece}
        tools.setdefault(str(fields.get("index", position)), {}).update(fields)
    for tool in tools.values():
        name = str(tool.get("name") or tool.get("type") or "")
        name = "web_search" if name == "search" else name
        hosted.add_use(name, tool.get("arguments"))
        results = {k: v for k, v in tool.items() if k not in ("index", "name", "type", "arguments")}
        hosted.add_result(name, results)


def add_chunks(hosted: HostedUses, chunks: list[JsonObject]) -> None:
    """Add the parts of a message's content, or of its reasoning, that a hosted tool supplied."""
    for chunk in chunks:
        kind = str(chunk.get("type") or "text")
        if isinstance(thoughts := chunk.get("thinking"), list):
            add_chunks(hosted, [thought for thought in thoughts if isinstance(thought, dict)])
        elif kind in ("tool_reference", "tool_file", "reference"):  # Mistral's citations
            hosted.add_result(str(chunk.get("tool") or "citations"), chunk)
        elif kind not in _OWN_CHUNKS:
            hosted.add_block(chunk)


def billed_tools(usage: JsonObject) -> dict[str, int]:
    """Return how often the usage says that hosted tools ran, under any server's name for it."""
    if _USUAL_COUNTS.issuperset(usage) and not count(usage, *_SEARCHES_IN_DETAILS):
        return {}
    counts = usage.get("server_tool_use") or usage.get("server_tool_use_details")
    counts = counts if isinstance(counts, dict) else {}
    return {name: count(counts, name) for name in counts} | {
        "web_search_requests": count(counts, "web_search_requests")
        or count(usage, "num_search_queries")
        or count(usage, *_SEARCHES_IN_DETAILS)
        or count(usage, "server_side_tool_usage_details", "web_search_calls"),
        "hosted_tool": count(usage, "num_server_side_tools_used")
        or count(usage, "num_sources_used"),
    }
