"""Errors: the one that a model reads, and those that an application catches."""

from datetime import timedelta
from enum import StrEnum
from typing import Any

from msgspec import Struct


class Code(StrEnum):
    """The error codes that toolbound itself gives to a model."""

    UNKNOWN_TOOL = "UNKNOWN_TOOL"
    INVALID_ARGUMENTS = "INVALID_ARGUMENTS"
    CUT_OFF = "CUT_OFF"
    FORBIDDEN = "FORBIDDEN"
    DENIED = "DENIED"
    APPROVAL_REQUIRED = "APPROVAL_REQUIRED"
    DEFERRED = "DEFERRED"
    RATE_LIMITED = "RATE_LIMITED"
    BUDGET_EXHAUSTED = "BUDGET_EXHAUSTED"
    DUPLICATE = "DUPLICATE"
    SKIPPED = "SKIPPED"
    TIMEOUT = "TIMEOUT"
    OUTCOME_UNKNOWN = "OUTCOME_UNKNOWN"
    TOOL_FAILED = "TOOL_FAILED"


class CallError(Struct, frozen=True):
    """Why a call gave no result."""

    code: str
    message: str
    retryable: bool = False
    retry_after_ms: int | None = None


class ToolError(Exception):
    """Raised by a tool or a check: "this did not take effect". The model reads the message.

    `trusted` says whether an outsider can have put text in it. By default the tool's own
    declarations decide.
    """

    trusted: bool | None = None

    def __init__(
        self,
        code: str,
        message: str,
        retryable: bool = False,
        retry_after_ms: int | None = None,
        *,
        trusted: bool | None = None,
    ) -> None:
        super().__init__(code, message, retryable, retry_after_ms)
        self.trusted = trusted
        self.code = str(code)
        self.message = str(message)
        self.retryable = bool(retryable)
        self.retry_after_ms = None if retry_after_ms is None else max(0, int(retry_after_ms))

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class OutcomeUnknown(Exception):
    """Raised by a tool: "this failed, but may have taken effect". The model reads the message."""


class Deferred(Exception):
    """Raised by a tool: "the work goes on elsewhere, and its result will come by `complete`".

    `note` says what is awaited. `timeout` is how long to wait for it, seven days by default.
    """

    def __init__(self, note: str = "", timeout: float | timedelta | None = None) -> None:
        super().__init__(note, timeout)
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < 1e10):
            raise ConfigurationError(f"a timeout is a positive number of seconds, not {timeout!r}")
        self.note = str(note)
        self.timeout = float(seconds or 7 * 24 * 3600)

    def handed_on(self, store: Any) -> None:
        """Hear in which store the call waits. A source that completes its own calls needs that."""


class ToolboundError(Exception):
    """Base of the errors that toolbound raises to an application."""


class Stop(ToolboundError):
    """Raised by middleware: "end this run". The message becomes the run's `reason`."""


class ConfigurationError(ToolboundError, ValueError, TypeError):
    """A tool, a model or an option is declared in a way that cannot work."""


class MissingExtra(ToolboundError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the '{extra}' extra: install toolbound again with it, "
            f"as in pip install '.[{extra}]' from a checkout"
        )


class NotFound(ToolboundError, LookupError):
    """No such run, call or conversation, or none that this user may reach."""


class NotAllowed(ToolboundError, PermissionError):
    """This person may not make this decision."""


class AlreadyDecided(ToolboundError):
    """The call no longer waits for a decision."""


class Conflict(ToolboundError):
    """The request contradicts what the store holds."""


class RunUnfinished(ToolboundError):
    """The run has no output; the message says why."""


class StoreError(ToolboundError):
    """The store could not be opened, read or written."""


class DamagedRecord(StoreError):
    """The store holds a fact that cannot be read."""


class NeedsCaller(ConfigurationError):
    """The run was given its own deps or model, and goes on only when they are given again."""


class ModelError(ToolboundError):
    """A model gave no usable reply."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
        body: Any = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.retryable = retryable
        self.retry_after = retry_after
        self.body = body


class ContextOverflow(ModelError):
    """The request is longer than the model's context window."""


def refuse_unknown(options: Any, known: type) -> None:
    if unknown := options.keys() - known.__annotations__.keys():
        raise ConfigurationError(
            f"there is no option {min(unknown)!r}; there are: {', '.join(known.__annotations__)}"
        )
