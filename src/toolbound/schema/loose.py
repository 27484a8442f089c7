"""Reading a document that someone else wrote, in which any part may have the wrong type."""

from typing import Any

from toolbound.core.messages import JsonObject
from toolbound.core.values import clean


class Unusable(Exception):
    """A fault that rules out one tool, and not the rest of its source."""


def mapping(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def text(value: Any) -> str:
    return clean(value).strip() if isinstance(value, str) else ""


def strings(value: Any) -> list[str]:
    return [item for item in map(text, value if isinstance(value, list) else [value]) if item]


def is_true(value: Any) -> bool:
    return value is True or value == "true"


def shortened(words: str, limit: int) -> str:
    """At most `limit` characters, ending with a sentence if one ends late enough."""
    if len(words) <= limit:
        return words
    end = max(words.rfind(". ", 0, limit), words.rfind(".\n", 0, limit))
    return words[: end + 1] if end > limit // 4 else words[: limit - 1].rstrip() + "…"
