"""What it takes to bring a model of your own, or to change a request in middleware."""

from toolbound.core.messages import (
    Message,
    Results,
    ToolCall,
    ToolResult,
    ToolSpec,
    Turn,
    UserMessage,
)
from toolbound.models.base import Backend, Listener, Request, Toolset

__all__ = [
    "Backend",
    "Listener",
    "Message",
    "Request",
    "Results",
    "ToolCall",
    "ToolResult",
    "ToolSpec",
    "Toolset",
    "Turn",
    "UserMessage",
]
