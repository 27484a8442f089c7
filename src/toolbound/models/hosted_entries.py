"""From a hosted tool in no dialect to a provider's own entry for it."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import HostedTool, JsonObject

# For each tool that a provider has, a function whose parameters are the options that it has.
Entries = Mapping[str, Callable[..., JsonObject]]


def entry_for(tool: HostedTool, entries: Entries, model: str) -> JsonObject:
    """Return the entry, or raise `ConfigurationError` if the tool or an option is missing."""
    if tool.definition is not None:
        return copy.deepcopy(tool.definition)
    if tool.name not in entries:
        has = f"it has {', '.join(entries)}" if entries else "it has none that toolbound knows"
        raise ConfigurationError(f"{model} has no hosted tool {tool.name}; {has}")
    write = entries[tool.name]
    # To ignore an option such as allowed_domains would lift a restriction.
    if lacking := tool.options.keys() - inspect.signature(write).parameters.keys():
        raise ConfigurationError(
            f"the hosted tool {tool.name} of {model} has no option {', '.join(sorted(lacking))}"
        )
    return write(**tool.options)


def given(**fields: Any) -> JsonObject:
    """Return the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}
