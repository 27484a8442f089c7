"""Arguments and results that a person types."""

from collections.abc import Mapping
from typing import Any

import msgspec

from toolbound.core.call import CallState
from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import JsonObject
from toolbound.core.redaction import MASK
from toolbound.schema.places import Place
from toolbound.tools.repair import decode


def typed_changes(arguments: JsonObject, typed: Mapping[str, str]) -> JsonObject:
    """Read typed changes. What was text stays text; anything else is read as JSON if it can be."""
    for name, text in typed.items():
        if MASK in text:
            raise ConfigurationError(f"the new {name} still has {MASK} in it; type the whole value")
    return {
        name: text if isinstance(arguments.get(name), str) else json_or_text(text)
        for name, text in typed.items()
    }


def typed_result(call: CallState, text: str) -> Any:
    """Read a typed result as JSON if it can be, but keep "42" as text if the tool returns text."""
    value, schema = json_or_text(text), call.deferral.rules.schema if call.deferral else None
    types = Place([schema], schema, {}).types if schema else frozenset()
    is_read = isinstance(value, str) or (value is None and "null" in types)
    return text if types - {"null"} == {"string"} and not is_read else value


def json_or_text(text: str) -> Any:
    try:
        return msgspec.to_builtins(decode(text))  # too long for a float, a number becomes text
    except ValueError:
        return text
