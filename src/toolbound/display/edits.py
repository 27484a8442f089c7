"""Arguments that an approver types."""

from collections.abc import Mapping
from typing import Any

import msgspec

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


def json_or_text(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return text
