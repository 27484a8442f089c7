"""The interface between the loop and any model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from toolbound.core.errors import ConfigurationError
from toolbound.core.messages import (
    HostedTool,
    JsonObject,
    Media,
    Message,
    ToolCall,
    ToolSpec,
    Turn,
    Usage,
)


class Toolset:
    """The tools declared on the wire. It is reused across runs, so conversions are kept on it."""

    def __init__(self, specs: Sequence[ToolSpec] = ()) -> None:
        self.specs = tuple(specs)
        self.cache: dict[Any, Any] = {}


@dataclass(slots=True)
class Request:
    # The same list, only appended to, from one step to the next; any other change makes a new list.
    history: list[Message]
    tools: Toolset = field(default_factory=Toolset)
    instructions: str = ""
    choice: str = "auto"  # "auto", "none" or "required"
    forced: str | None = None  # with "required": the declared name of the one tool to call
    output: JsonObject | None = None  # schema of the final answer, always with an object root
    # Lives as long as the history stays in memory: the place for bytes encoded once.
    cache: dict[Any, Any] = field(default_factory=dict)
    # The provider's own request fields for this run, which go over the model's.
    settings: Mapping[str, Any] | None = None
    hosted: tuple[HostedTool, ...] = ()


class Listener(Protocol):
    """Hears a turn while it is made. Called on the event loop's thread."""

    def text(self, delta: str) -> None:
        """Hear more of the answer. The deltas add up to `Turn.text`, streamed or not."""

    def reasoning(self, delta: str) -> None:
        """Hear more of `Turn.reasoning`."""

    def commentary(self, delta: str) -> None:
        """Hear more of `Turn.commentary`."""

    def arguments(self, index: int, tool: str, delta: str) -> None:
        """Hear more of the arguments of `Turn.calls[index]`, under its declared name. Optional."""

    def call(self, index: int, call: ToolCall) -> None:
        """Hear that a streamed call looks complete. Optional; in order, once for each index."""

    def restart(self) -> None:
        """Forget what was heard so far, since the request is being made again."""


class Backend(ABC):
    """Anything that answers a request with a turn."""

    name: str  # "provider:name"

    @abstractmethod
    async def complete(self, request: Request, listener: Listener) -> Turn:
        """Give one turn, retrying as the provider's rules allow, or raise `ModelError`."""

    def check_attachment(self, media: Media) -> None:
        """Raise `ConfigurationError` if a prompt to this model cannot hold the attachment."""
        raise ConfigurationError(f"{self.name} takes no attachments")

    def check_hosted(self, tool: HostedTool) -> None:
        """Raise `ConfigurationError` if this model's provider does not have the hosted tool."""
        raise ConfigurationError(f"{self.name} has no hosted tools, such as {tool.name}")

    def cost(self, usage: Usage) -> float | None:
        """Return the price of this usage in US dollars, or None if it is not known."""
        return None

    @property
    def fallbacks(self) -> Sequence["Backend"]:
        """List the other models that may answer in this one's place."""
        return ()

    @property
    def context_window(self) -> int | None:
        """Return how many tokens a request may hold, if that is known."""
        return None
