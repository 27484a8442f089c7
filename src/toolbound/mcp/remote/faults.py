"""Why a request to a server failed, and whether its tool can have run."""

from contextvars import ContextVar
from dataclasses import dataclass

from toolbound.core.errors import Code, OutcomeUnknown, ToolboundError, ToolError

METHOD_NOT_FOUND, _INVALID_PARAMS, _HEADER_MISMATCH = -32601, -32602, -32020
# Not -32602: both official SDKs also give it for faults that come after the tool has run.
_BEFORE_DISPATCH = {METHOD_NOT_FOUND, _HEADER_MISMATCH, -32021, -32022}


class ServerUnavailable(ToolboundError):
    """An MCP server could not be started or reached, or did not list its tools."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status  # of HTTP, if it got that far


@dataclass(slots=True)
class HttpReply:
    """What HTTP said to one request. The SDK's errors leave that out."""

    status: int = 0
    retry_after: str = ""
    had_session: bool = False


http_reply = ContextVar[HttpReply | None]("http_reply", default=None)


def fault_of(error: Exception, http: HttpReply) -> ToolError | OutcomeUnknown:
    """Return a `ToolError` if the request cannot have reached the tool, or else a doubt."""
    import httpx2
    from mcp.shared.exceptions import ConnectionClosedError, MCPError

    if refusal := _sign_in_fault(error):
        return ToolError(Code.FORBIDDEN, f"The tool's server was not called: {refusal}.")
    unsent = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
    was_unsent = not http.status and isinstance(error.__cause__, unsent)
    if (error.status if isinstance(error, ServerUnavailable) else http.status) in (401, 403):
        return ToolError(Code.FORBIDDEN, "The tool's server refused the credentials.")
    if was_unsent or isinstance(error, ServerUnavailable) or has_lost_session(error):
        return ToolError("UNAVAILABLE", "The tool's server cannot be reached.", retryable=True)
    if http.status == 429:
        wait = int(http.retry_after[:9]) * 1000 if http.retry_after.isdecimal() else None
        return ToolError(Code.RATE_LIMITED, "The tool's server is busy.", True, wait)
    if http.status == 413:
        return ToolError(
            Code.INVALID_ARGUMENTS, "The arguments are too long for the tool's server."
        )
    if isinstance(error, ConnectionClosedError) or not isinstance(error, MCPError):
        return OutcomeUnknown("The connection to the tool's server was lost.")
    if error.code in _BEFORE_DISPATCH:
        return ToolError(Code.TOOL_FAILED, error.message)
    return OutcomeUnknown(
        f"HTTP {http.status}: {error.message}" if http.status >= 400 else error.message
    )


def has_lost_session(error: Exception) -> bool:
    from mcp.shared.exceptions import SessionNotFoundError

    return isinstance(error, SessionNotFoundError)


def suggests_a_changed_tool(error: Exception) -> bool:
    return code_of(error) in (METHOD_NOT_FOUND, _INVALID_PARAMS, _HEADER_MISMATCH)


def code_of(error: Exception) -> int | None:
    return getattr(error, "code", None)


def innermost(error: BaseException) -> BaseException:
    return innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _sign_in_fault(error: BaseException | None) -> BaseException | None:
    """Return the OAuth error behind a failure. The request was then unsent, or refused."""
    from mcp.client.oauth import OAuthError

    while error and not isinstance(error := innermost(error), OAuthError):
        error = error.__cause__
    return error


def explanation(error: BaseException, http: HttpReply) -> str:
    """Say why a request failed, without its URL, which may hold a key."""
    error = innermost(error)
    if refusal := _sign_in_fault(error):
        return str(refusal)
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if http.status >= 400:
        return f"it answered HTTP {http.status}"
    if hasattr(error, "response"):
        return f"it answered HTTP {error.response.status_code}"
    return str(error) or type(error).__name__
