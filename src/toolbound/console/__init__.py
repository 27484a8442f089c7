"""A web page for the person on duty: the inbox, the runs and the charts."""

from toolbound.core.errors import MissingExtra

try:
    import python_multipart  # noqa: F401
    import starlette  # noqa: F401
except ImportError as error:
    raise MissingExtra("the console", "console") from error

from toolbound.console.app import Console

__all__ = ["Console"]
