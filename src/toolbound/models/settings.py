"""A provider's own request fields, laid over those that toolbound writes."""

from collections.abc import Mapping
from typing import Any

import msgspec

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import JsonObject


def checked_settings(settings: Mapping[str, Any] | None) -> JsonObject:
    """Return a copy in plain JSON values, or raise `ConfigurationError`."""
    try:
        copy: JsonObject = msgspec.to_builtins(dict(settings or {}), str_keys=True)
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"settings must be a mapping of JSON values: {error}") from None
    if "stream" in copy:
        raise ConfigurationError("give stream= to Model itself, not in its settings")
    return copy


def overlaid(
    fields: Mapping[str, Any], settings: Mapping[str, Any], *, keep_none: bool = False
) -> JsonObject:
    """Return the fields with the settings over them.

    Objects merge, `tools` adds to the list, and None removes a field. Between two layers of
    settings a None is kept, since it has yet to remove the request's own field.
    """
    merged = dict(fields)
    for name, value in settings.items():
        ours = merged.get(name)
        if value is None and not keep_none:
            merged.pop(name, None)
        elif isinstance(ours, Mapping) and isinstance(value, Mapping):
            merged[name] = overlaid(ours, value, keep_none=keep_none)
        elif name == "tools" and ours and value is not None:
            merged[name] = [*ours, *value]
        else:
            merged[name] = value
    return merged
