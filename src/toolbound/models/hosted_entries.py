"""From a hosted tool in no dialect to each provider's own entry for it."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import HostedTool, JsonObject

# For each tool that a provider has, a function whose parameters are the options that it has.
Entries = Mapping[str, Callable[..., JsonObject]]

Domains = list[str] | None
Location = Mapping[str, str] | None


def _claude_search(
    allowed_domains: Domains = None,
    blocked_domains: Domains = None,
    max_uses: int | None = None,
    location: Location = None,
) -> JsonObject:
    entry = {"type": "web_search_20250305", "name": "web_search"}
    domains = given(allowed_domains=allowed_domains, blocked_domains=blocked_domains)
    return entry | domains | given(max_uses=max_uses, user_location=_approximate(location))


def _claude_fetch(
    allowed_domains: Domains = None, blocked_domains: Domains = None, max_uses: int | None = None
) -> JsonObject:
    entry = {"type": "web_fetch_20250910", "name": "web_fetch", "citations": {"enabled": True}}
    domains = given(allowed_domains=allowed_domains, blocked_domains=blocked_domains)
    return entry | domains | given(max_uses=max_uses)


# These versions work with every Claude model, and hand their results straight to it, so that
# it can cite them. Later ones filter the results in a code sandbox first.
ANTHROPIC: Entries = {
    "web_search": _claude_search,
    "web_fetch": _claude_fetch,
    "code_execution": lambda: {"type": "code_execution_20250825", "name": "code_execution"},
}
OPENAI: Entries = {
    "web_search": lambda allowed_domains=None, location=None: given(
        type="web_search",
        filters=allowed_domains and {"allowed_domains": allowed_domains},
        user_location=_approximate(location),
    ),
    "code_execution": lambda: {"type": "code_interpreter", "container": {"type": "auto"}},
    "file_search": lambda stores, max_results=None: given(
        type="file_search", vector_store_ids=stores, max_num_results=max_results
    ),
}
GEMINI: Entries = {
    "web_search": lambda: {"googleSearch": {}},
    "web_fetch": lambda: {"urlContext": {}},
    "code_execution": lambda: {"codeExecution": {}},
    "file_search": lambda stores, max_results=None: {
        "fileSearch": given(fileSearchStoreNames=stores, topK=max_results)
    },
}
GEMINI_ON_VERTEX: Entries = {
    "web_search": lambda blocked_domains=None: {
        "googleSearch": given(excludeDomains=blocked_domains)
    },
    "web_fetch": GEMINI["web_fetch"],
    "code_execution": GEMINI["code_execution"],
}
GEMINI_INTERACTIONS: Entries = {
    "web_search": lambda: {"type": "google_search"},
    "web_fetch": lambda: {"type": "url_context"},
    "code_execution": lambda: {"type": "code_execution"},
    "file_search": lambda stores, max_results=None: given(
        type="file_search", file_search_store_names=stores, top_k=max_results
    ),
}
NOVA: Entries = {
    "web_search": lambda: {"systemTool": {"name": "nova_grounding"}},
    "code_execution": lambda: {"systemTool": {"name": "nova_code_interpreter"}},
}
MISTRAL: Entries = {
    "file_search": lambda stores: {"type": "document_library", "library_ids": stores},
}
OPENROUTER: Entries = {
    "web_search": lambda allowed_domains=None, blocked_domains=None, max_uses=None, location=None: {
        "type": "openrouter:web_search",
        "parameters": given(
            allowed_domains=allowed_domains,
            excluded_domains=blocked_domains,
            max_uses=max_uses,
            user_location=_approximate(location),
        ),
    },
}


def entry_for(tool: HostedTool, entries: Entries, model: str) -> JsonObject:
    """Return the entry, or raise `ConfigurationError` if the tool or an option is missing."""
    if tool.definition is not None:
        return copy.deepcopy(tool.definition)
    if tool.name not in entries:
        has = f"it has {', '.join(entries)}" if entries else "toolbound knows of none there"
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


def _approximate(location: Location) -> JsonObject | None:
    return {"type": "approximate", **location} if location else None
