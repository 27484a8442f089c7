"""Reading a document that someone else wrote, in which any part may have the wrong type."""

from collections.abc import Collection
from typing import Any

from toolbound.core.messages import JsonObject
from toolbound.core.values import clean, map_scalars


class Unusable(Exception):
    """A fault that rules out one tool, and not the rest of its source."""


class Numeral(str):
    """A number that would lose its spelling, such as 1.10, 1e3 or +4930123456."""

    @property
    def number(self) -> int | float:
        return int(self) if self.lstrip("+-").isdigit() else float(self)

    def as_one_of(self, types: Collection[str]) -> str | int | float:
        """Return the spelling if these JSON types have room for text and none for a number."""
        is_text = "string" in types and "number" not in types and "integer" not in types
        return str(self) if is_text else self.number


class Word(str):
    """An unquoted TRUE, False or NULL, which YAML reads as no text though text may be meant."""

    @property
    def value(self) -> bool | None:
        return {"true": True, "false": False}.get(self.lower())


def without_spelling(value: Any) -> Any:
    """Return the value with a number in place of each `Numeral` in it."""
    return map_scalars(value, lambda item: item.number if isinstance(item, Numeral) else item)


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
    """Return at most `limit` characters, ending with a sentence if one ends late enough."""
    if len(words) <= limit:
        return words
    end = max(words.rfind(". ", 0, limit), words.rfind(".\n", 0, limit))
    return words[: end + 1] if end > limit // 4 else words[: limit - 1].rstrip() + "…"
