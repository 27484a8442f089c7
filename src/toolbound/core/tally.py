"""How a call counts in figures. Lists, a run's page, `stats` and traces all go by this."""

from toolbound.core.call import CallState
from toolbound.core.errors import Code
from toolbound.core.facts import CallFinished

# These stand in the place of an error's code, where that alone would mislead.
CANCELLED = "(cancelled)"
DRY = "(dry run)"
REDELIVERED = "(redelivered)"

# What kept a call from running. The same code from a tool's own body is that tool's failure.
_NOT_RUN: dict[str, str] = {
    Code.INVALID_ARGUMENTS: "invalid",
    Code.CUT_OFF: "invalid",
    Code.UNKNOWN_TOOL: "unknown_tool",
    Code.FORBIDDEN: "forbidden",
    Code.DENIED: "denied",
    Code.DUPLICATE: "duplicates",
    Code.RATE_LIMITED: "limited",
    Code.BUDGET_EXHAUSTED: "limited",
}
_STAND_INS = {
    CANCELLED: "cancelled",
    DRY: "dry",
    REDELIVERED: "redelivered",
    Code.APPROVAL_REQUIRED: "redelivered",  # as stores before format 3 have it
}
_OPEN = {
    "proposed": "running",
    "waiting": "held",
    "approved": "held",
    "denied": "denied",
    "started": "running",
    "deferred": "running",
}


def code_of(call: CallState, finished: CallFinished) -> str | None:
    """Return the code by which a finished call counts, or None for a success."""
    error = finished.outcome.error
    if error is None:
        return DRY if not finished.attempts and call.run.submitted.dry_run else None
    if finished.is_cancelled:
        return CANCELLED
    # A Toolbox's caller makes a call again to learn what has become of it.
    is_echo = error.code in (Code.APPROVAL_REQUIRED, Code.DEFERRED) or (
        error.code == Code.DENIED and call.is_direct and not call.question
    )
    return REDELIVERED if is_echo and not finished.attempts else error.code[:100]


def kind_of(status: str, code: str | None, attempts: int) -> str:
    """Name the figure that a call adds to. One that is "redelivered" adds to none."""
    if status in _OPEN:
        return _OPEN[status]
    if code is None:
        return "ok"
    if code in _STAND_INS:
        return _STAND_INS[code]
    return "failed" if attempts or code == Code.OUTCOME_UNKNOWN else _NOT_RUN.get(code, "refused")


def is_counted(call: CallState) -> bool:
    return not (call.finished and code_of(call, call.finished) == REDELIVERED)


def count_calls(calls: dict[str, CallState]) -> int:
    """Count a run's calls with those of its children."""
    return sum(
        is_counted(call) + (count_calls(call.child.calls) if call.child else 0)
        for call in calls.values()
    )
