"""One parameter of a tool, and the kind of value that it takes."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jsonschema_rs

from toolbound.core.messages import JsonObject, ToolSpec
from toolbound.models.local import schemas, words

_IDENTIFYING = words.stems("id ids uuid guid sku ref reference token email url hostname isbn iban")
_NUMBERING = words.stems("number no")
_COMPOSED = words.stems(
    "body command comment content description explanation expression message note prompt query "
    "question reason sql statement subject summary text"
)
# A pattern that admits one of these describes a way of writing a value, not a kind of identifier.
_ORDINARY = (
    *("2024-01-31", "01/01/2024", "2024-01", "2024", "2024-01-31T12:30:00Z", "2024-01-31T12:30"),
    *("2024-01-31 12:30", "2024-01-31 12:30:00", "2024-01-31T12:30:00", "12:30", "12:30:00"),
    *("12.50", "5m", "hello", "Hello", "USD", "US", "en", "en-US", "#ff0000", "Europe/Paris"),
)


@dataclass(frozen=True)
class Field:
    name: str
    declared: Any
    root: JsonObject
    required: bool

    @cached_property
    def schema(self) -> JsonObject:
        return schemas.resolve(self.declared, self.root)

    @cached_property
    def item(self) -> JsonObject:
        """The schema of one value: its own, or its items' if it is a list."""
        return schemas.resolve(self.schema.get("items"), self.root) or self.schema

    @cached_property
    def nouns(self) -> set[str]:
        return nouns(self.name)

    @cached_property
    def has_telling_pattern(self) -> bool:
        if self.item.get("format") in ("date-time", "date-time-local", "duration"):
            return False  # a time is worked out, and not copied
        return "pattern" in self.item and not any(map(self.admits, _ORDINARY))

    @cached_property
    def is_identifier(self) -> bool:
        """Whether its value can only be copied from somewhere, never worked out."""
        if self.is_choice or self.item.get("type") == "object":
            return False
        last = words.stems(" ".join(words.split(self.name)[-1:]))
        return (
            self.has_telling_pattern
            or self.item.get("format") in ("uuid", "email", "uri", "hostname")
            or bool(last & _IDENTIFYING)
            or bool(last & _NUMBERING and self.nouns and self.item.get("type") == "string")
        )

    @property
    def is_choice(self) -> bool:
        return bool(self.item.keys() & {"enum", "const"}) or self.item.get("type") == "boolean"

    @property
    def is_composed(self) -> bool:
        """Whether it takes text that the model is meant to write itself."""
        return self.item.get("type") == "string" and bool(words.stems(self.name) & _COMPOSED)

    def admits(self, item: Any) -> bool:
        simple = {key: self.item[key] for key in self.item.keys() & {"type", "pattern", "enum"}}
        return is_valid(simple, item)


def fields_of(tool: ToolSpec) -> list[Field]:
    schema = schemas.resolve(tool.parameters, tool.parameters)
    return [
        Field(name, declared, tool.parameters, name in schema.get("required", ()))
        for name, declared in schema.get("properties", {}).items()
    ]


def nouns(name: str) -> set[str]:
    """What a key names: "order", for `order_id` and `orderNumber`."""
    return words.stems(name) - _IDENTIFYING - _NUMBERING


def looks_like_code(value: Any) -> bool:
    """Such as ORD-18492 or user_7f."""
    pattern = r"[A-Za-z]+[-_]\w*\d[\w-]*|[A-Z]+\d{2,}\w*"
    return isinstance(value, str) and bool(re.fullmatch(pattern, value))


def is_valid(schema: JsonObject, value: Any) -> bool:
    try:
        return jsonschema_rs.validator_for(schema, offline=True).is_valid(value)
    except (ValueError, jsonschema_rs.ReferencingError):
        return False
