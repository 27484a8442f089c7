"""Arguments and results that a person types."""

from collections.abc import Mapping
from typing import Any

import msgspec

from toolbound.core.call import CallState
from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import JsonObject
from toolbound.core.redaction import MASK


def typed_changes(arguments: JsonObject, typed: Mapping[str, str]) -> JsonObject:
    """What was text stays text; anything else is read as JSON where it is JSON."""
    for name, text in typed.items():
        if MASK in text:
            raise ConfigurationError(f"the new {name} still has {MASK} in it; type the whole value")
    return {
        name: text if isinstance(arguments.get(name), str) else json_or_text(text)
        for name, text in typed.items()
    }


def typed_result(call: CallState, text: str) -> Any:
    """JSON where it is JSON, except that "42" stays text for a tool that returns text."""
    value, schema = json_or_text(text), call.deferral.rules.schema if call.deferral else None
    returns_text = bool(schema and schema.get("type") == "string")
    return text if returns_text and not isinstance(value, str) else value


def json_or_text(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text
