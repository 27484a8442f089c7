"""An endpoint for chat pages, which speaks AG-UI and the Vercel AI SDK's stream."""

from toolbound.core.errors import MissingExtra

try:
    import starlette  # noqa: F401
except ImportError as error:
    raise MissingExtra("the chat endpoint", "ui") from error

from toolbound.ui.app import Chat

__all__ = ["Chat"]
