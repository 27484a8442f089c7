"""Collecting what a provider's own tools did, in one form for every dialect."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from toolbound.core.messages import HostedCall, JsonObject
from toolbound.models.wire import as_text, members

MAX_CHARACTERS = 20_000
MAX_NAME_CHARACTERS = 100

# These blocks hold the model's own words or the request's own settings. Any other kind counts as
# a hosted tool, because missing one would let outside text in unnoticed.
_OWN_BLOCKS = frozenset(
    {
        *("text", "refusal", "message", "tool_use", "function_call", "fallback"),
        *("additional_tools", "configuration_update", "current_time_reminder"),
    }
)
_OWN_THOUGHTS = re.compile("thinking|reasoning|compaction")
_TOOL_SUFFIX = re.compile(r"[_.](?:tool_use|tool_result|call|call_output|output|result)$")
_ENVELOPE = frozenset({"type", "id", "call_id", "tool_use_id", "name", "caller", "created_by"})
_SERVER_FIELDS = ("server_name", "server_label")
_ARGUMENT_OBJECTS = ("input", "arguments", "action", "operation")
_ARGUMENT_FIELDS = ("query", "queries", "code", "revised_prompt")
# These cite what the request itself held, such as an attached document.
_OWN_CITATIONS = ("char", "page", "content_block", "search_result")
_OPAQUE_NAME = re.compile("^encrypted|signature$|^fingerprint$", re.IGNORECASE)
_ENCODED = re.compile(r"(?:data:[^,]{0,100},)?[A-Za-z0-9+/_-]{500,}+={0,2}")


@dataclass(slots=True)
class _Use:
    name: str
    arguments: Any
    results: list[Any] = field(default_factory=list)


class HostedUses:
    """The hosted calls of one turn, each paired with whatever it brought in."""

    def __init__(self) -> None:
        self._uses: list[_Use] = []
        self._by_id: dict[str, _Use] = {}

    def __len__(self) -> int:
        return len(self._uses)

    def add_use(self, name: str, arguments: Any = None, use_id: Any = None) -> None:
        self._uses.append(_Use(name, arguments))
        self._by_id[str(use_id or name)] = self._uses[-1]

    def add_result(self, name: str, result: Any, use_id: Any = None) -> None:
        """Add a result to the use with this id, or else to the last use with this name.

        A result with no use in this turn, as after a pause, becomes a call of its own.
        """
        if use_id:
            use = self._by_id.get(str(use_id))
        else:
            use = next((use for use in reversed(self._uses) if use.name == name), None)
        if use is None:
            self.add_use(name, None, use_id)
            use = self._uses[-1]
        if result:
            use.results.append(result)

    def add_block(self, block: JsonObject) -> None:
        """Add a content block or an output item, unless it is the model's own."""
        kind = str(block.get("type") or "")
        if not is_hosted(kind):
            return
        name = str(block.get("name") or _TOOL_SUFFIX.sub("", kind))
        fields = {k: v for k, v in block.items() if v is not None and k not in _ENVELOPE}
        for key in _SERVER_FIELDS:
            if key in fields:
                name = f"{fields.pop(key)}.{name}"
        if fields.get("status") == "completed":
            del fields["status"]
        use_id = block.get("tool_use_id") or block.get("call_id") or block.get("id")
        if "tool_use_id" not in block and not kind.endswith(("_result", "_output")):
            self.add_use(name, _take_arguments(fields), use_id)
        is_wrapped = len(fields) == 1 and not fields.keys() & {"error", "status"}
        self.add_result(name, next(iter(fields.values())) if is_wrapped else fields, use_id)

    def add_citations(self, citations: Iterable[Any]) -> None:
        """Add the sources that a text cites, which some replies give as the only trace."""
        by_tool: dict[str, list[Any]] = {}
        for citation in citations:
            kind = str(citation.get("type")) if isinstance(citation, dict) else "url"
            if kind.removesuffix("_location") not in _OWN_CITATIONS:
                by_tool.setdefault(_tool_behind(kind), []).append(citation)
        for name, sources in by_tool.items():
            self.add_result(name, sources)

    def add_billed(self, counts: Any) -> None:
        """Add each tool that the usage counts, if the reply showed none."""
        if isinstance(counts, dict) and not self._uses:
            for name, number in counts.items():
                if isinstance(number, int) and number > 0:
                    self.add_use(name.removesuffix("_requests"))

    def count(self, name: str) -> int:
        return sum(use.name == name for use in self._uses)

    def calls(self) -> tuple[HostedCall, ...]:
        return tuple(
            HostedCall(
                use.name[:MAX_NAME_CHARACTERS] or "hosted_tool",
                _arguments_text(use.arguments),
                _shortened("\n".join(as_text(_readable(result)) for result in use.results)),
            )
            for use in self._uses
        )


def is_hosted(kind: str) -> bool:
    """Tell whether a block or an item of this type comes from a tool that the provider ran."""
    if kind in _OWN_BLOCKS:
        return False
    return bool(_TOOL_SUFFIX.search(kind)) or not _OWN_THOUGHTS.search(kind)


def _tool_behind(citation_kind: str) -> str:
    if citation_kind.startswith(("url", "web")):
        return "web_search"
    if citation_kind in ("container_file_citation", "file_path"):
        return "code_interpreter"
    return "file_search" if citation_kind == "file_citation" else "citations"


def _take_arguments(fields: JsonObject) -> Any:
    """Remove what the model gave the tool from a block's fields, and return it."""
    for key in _ARGUMENT_OBJECTS:
        if key in fields:
            arguments = fields.pop(key)
            if key == "action" and isinstance(arguments, dict) and arguments.get("sources"):
                arguments = dict(arguments)  # the block itself is replayed, so it must not change
                fields["sources"] = arguments.pop("sources")
            return arguments
    return {key: fields.pop(key) for key in _ARGUMENT_FIELDS if key in fields}


def _arguments_text(arguments: Any) -> str:
    text = as_text(arguments) or "{}"
    if len(text) <= MAX_CHARACTERS and members(text) is not None:
        return text
    return as_text({"input": _shortened(text)})


def _readable(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: _readable(item)
            for key, item in value.items()
            if item is not None and not _OPAQUE_NAME.search(key)
        }
    if isinstance(value, list):
        return [_readable(item) for item in value]
    if isinstance(value, str) and _ENCODED.fullmatch(value):
        return f"({len(value)} characters of encoded data)"
    return value


def _shortened(text: str) -> str:
    if len(text) <= MAX_CHARACTERS:
        return text
    note = f" [cut from {len(text)} characters]"
    return text[: MAX_CHARACTERS - len(note)] + note
