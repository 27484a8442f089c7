"""Tools that a model's provider runs itself, to list among an agent's tools."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import Citation, HostedCall, HostedTool, JsonObject

__all__ = [
    "Citation",
    "HostedCall",
    "HostedTool",
    "code_execution",
    "file_search",
    "from_definition",
    "web_fetch",
    "web_search",
]

_LOCATION = ("city", "region", "country", "timezone")


def web_search(
    *,
    allowed_domains: Sequence[str] | None = None,
    blocked_domains: Sequence[str] | None = None,
    max_uses: int | None = None,
    location: Mapping[str, str] | None = None,
) -> HostedTool:
    """Let the model search the web. A provider that lacks an option refuses the tool.

    Args:
        allowed_domains: Search only these, such as "python.org".
        blocked_domains: Search all but these.
        max_uses: The most searches in one request to the model.
        location: The user's "city", "region", "country" (two letters) and "timezone".
    """
    options = _web_options(allowed_domains, blocked_domains, max_uses)
    if location is not None:
        if not isinstance(location, Mapping) or not all(
            key in _LOCATION and isinstance(value, str) for key, value in location.items()
        ):
            raise ConfigurationError(
                f"location maps any of {', '.join(_LOCATION)} to text; got {location!r}"
            )
        options["location"] = dict(location)
    return HostedTool("web_search", options)


def web_fetch(
    *,
    allowed_domains: Sequence[str] | None = None,
    blocked_domains: Sequence[str] | None = None,
    max_uses: int | None = None,
) -> HostedTool:
    """Let the model read pages by their address. The options are those of `web_search`."""
    return HostedTool("web_fetch", _web_options(allowed_domains, blocked_domains, max_uses))


def code_execution() -> HostedTool:
    """Let the model run code in the provider's sandbox."""
    return HostedTool("code_execution")


def file_search(stores: str | Sequence[str], *, max_results: int | None = None) -> HostedTool:
    """Let the model search files that are stored at the provider.

    Args:
        stores: The provider's ids of its vector stores, file search stores or libraries.
        max_results: The most passages that one search gives.
    """
    names = _names("stores", [stores] if isinstance(stores, str) else stores)
    return HostedTool("file_search", {"stores": names, **_limit("max_results", max_results)})


def from_definition(definition: Mapping[str, Any]) -> HostedTool:
    """Offer any hosted tool by the provider's own entry for it, which is sent unchanged."""
    try:
        entry = msgspec.convert(msgspec.to_builtins(definition), JsonObject)
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"a hosted tool's definition is a JSON object: {error}") from None
    if not entry:
        raise ConfigurationError("a hosted tool's definition cannot be empty")
    is_function = entry.get("type") in ("function", "custom")
    if is_function or entry.keys() & {"input_schema", "functionDeclarations"}:
        raise ConfigurationError(
            "this defines a function, which the provider does not run; use Tool.from_schema"
        )
    name = entry.get("name") or entry.get("type") or next(iter(entry))
    return HostedTool(str(name), definition=entry)


def _web_options(
    allowed: Sequence[str] | None, blocked: Sequence[str] | None, max_uses: int | None
) -> JsonObject:
    if allowed is not None and blocked is not None:
        raise ConfigurationError("give allowed_domains or blocked_domains, not both")
    options = _limit("max_uses", max_uses)
    if allowed is not None:  # a provider would read an empty list as "all", so it is refused
        options["allowed_domains"] = _names("allowed_domains", allowed)
    if blocked:
        options["blocked_domains"] = _names("blocked_domains", blocked)
    return options


def _names(option: str, given: Sequence[str]) -> list[str]:
    is_list = isinstance(given, list | tuple) and len(given) > 0
    if not (is_list and all(isinstance(name, str) and name.strip() for name in given)):
        raise ConfigurationError(f"{option} is a list of one or more names; got {given!r}")
    return list(given)


def _limit(option: str, given: int | None) -> JsonObject:
    if given is not None and (type(given) is not int or given < 1):
        raise ConfigurationError(f"{option} must be a whole number above 0; got {given!r}")
    return {} if given is None else {option: given}
