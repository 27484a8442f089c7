"""Identifiers can be copied but never worked out, so one that nobody has given is made up."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from toolbound.core.messages import JsonObject, Message, ToolSpec, UserMessage
from toolbound.core.unicode import folded
from toolbound.core.values import leaves, nodes
from toolbound.models.local.schemas import resolve
from toolbound.models.local.transcript import steps_in
from toolbound.search.words import split_name

_NAME = re.compile(r"\b(id|uuid|guid|sku|email|url|hostname)s?$", re.IGNORECASE)
_TEXT_NAME = re.compile(r" numbers?$", re.IGNORECASE)  # an order's number is text, and no amount
_ADDED = re.compile(r"^https?://(www\.)?|/$")  # what people leave off a web address
_FORMATS = ("uuid", "email", "uri", "hostname")
_PREFIXED = re.compile(r"\^?[A-Za-z]{2}")  # a pattern such as ^ORD-\d+$, unlike one for a time


class Seen:
    """All that the instructions, the user and the tools have said."""

    def __init__(self, instructions: str, history: Sequence[Message]) -> None:
        said = [each.text for each in history if isinstance(each, UserMessage)]
        # An error repeats the value that it refuses, which makes that value no more real.
        results = [step.data for step in steps_in(history) if not step.result.is_error]
        keys = {key for key, _ in nodes(results)}
        self._text = folded("\n".join([instructions, *said, *leaves(results), *keys]))

    def has(self, value: str) -> bool:
        return holds(self._text, value)

    def made_up(self, tool: ToolSpec, arguments: JsonObject) -> list[str]:
        """Return the names of the arguments whose identifiers have not been seen."""
        bare = [(name, _ADDED.sub("", value)) for name, value in identifiers_in(tool, arguments)]
        unseen = [name for name, value in bare if value and not self.has(value)]
        return list(dict.fromkeys(unseen))


def holds(text: str, value: str) -> bool:
    """Tell whether a folded text has this value whole, and not as a part of a longer one."""
    edge = "[0-9]" if value.isdigit() else "[a-z0-9]"  # other scripts need no space around it
    return bool(value and re.search(f"(?<!{edge}){re.escape(folded(value))}(?!{edge})", text))


def identifiers_in(tool: ToolSpec, arguments: JsonObject) -> list[tuple[str, str]]:
    """Return the name and value of each identifier, at any depth."""
    schema = tool.as_locked().parameters  # without the patterns that only spell out a format
    return sorted(_identifiers("", arguments, schema, schema))


def _identifiers(
    name: str, value: Any, declared: Any, root: JsonObject
) -> Iterator[tuple[str, str]]:
    schema = resolve(declared, root)
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _identifiers(key, item, schema.get("properties", {}).get(key), root)
    elif isinstance(value, list):
        for item in value:
            yield from _identifiers(name, item, schema.get("items"), root)
    elif type(value) in (str, int) and value not in _offered(schema):
        words = split_name(name)
        if (
            _NAME.search(words)
            or (isinstance(value, str) and _TEXT_NAME.search(words))
            or schema.get("format") in _FORMATS
            or _PREFIXED.match(schema.get("pattern", ""))
        ):
            yield name, str(value)


def _offered(schema: JsonObject) -> list[Any]:
    return [*schema.get("enum", ()), schema.get("const"), schema.get("default")]
