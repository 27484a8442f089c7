"""The forms in which tools are given: alone, in lists, or from a source whose list may change."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import HostedTool
from toolbound.tools.context import Deps
from toolbound.tools.declare import BOTH_FORMS
from toolbound.tools.tool import AnyTool, Tool


class ToolSource(ABC):
    """Tools that must be fetched, or that change, such as those of an MCP server."""

    @abstractmethod
    async def tools(self) -> Sequence[AnyTool]:
        """Return the tools before each step: the very same sequence, while nothing has changed."""


Tools = Iterable["AnyTool | HostedTool | ToolSource | Tools"] | ToolSource
# The same, where each tool at the top must be content with these deps.
ToolsFor = Iterable[Tool[..., Any, Deps] | HostedTool | Tools] | ToolSource
NO_TOOLS: Sequence[Tool[..., Any, object]] = ()  # a bare () leaves the deps unknown to pyright


def flattened(given: Any) -> Iterator[AnyTool | ToolSource]:
    """Yield the tools and sources in a list that may hold further lists, for use with no agent."""
    for entry in entries_in(given):
        if isinstance(entry, HostedTool) or (isinstance(entry, Tool) and entry.hands_off):
            raise ConfigurationError(f"{entry.name} works only as one of an agent's own tools")
        yield entry


def entries_in(given: Any) -> Iterator[AnyTool | HostedTool | ToolSource]:
    if isinstance(given, Tool) and given.needs_instance:
        raise ConfigurationError(
            f"{given.name} is a method: take it from an instance, as in instance.{given.name}"
        )
    if isinstance(given, Tool | HostedTool | ToolSource):
        yield given
    elif callable(given):
        name = getattr(given, "__name__", repr(given))
        raise ConfigurationError(f"{name} is not declared as a tool: {BOTH_FORMS}")
    elif isinstance(given, Iterable) and not isinstance(given, str | bytes | dict):
        for item in given:
            yield from entries_in(item)
    else:
        raise ConfigurationError(
            f"a {type(given).__name__} is not a tool; for a JSON definition use Tool.from_schema"
        )
