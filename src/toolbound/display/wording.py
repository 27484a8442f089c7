"""Figures and states in words."""

import json
import time
from typing import Any, NamedTuple

from toolbound.core.errors import Code
from toolbound.core.views import Call

NOTHING = "–"
FOLLOW_UP = "Follow-up on background calls"  # stands for the prompt that such a run lacks
RUN_TONES = {
    "queued": "accent",
    "running": "accent",
    "waiting": "warn",
    "done": "good",
    "stopped": "warn",
    "failed": "bad",
    "cancelled": "faint",
}


class State(NamedTuple):
    label: str
    tone: str


_OPEN_STATES = {
    "proposed": State("proposed", "faint"),
    "waiting": State("needs approval", "warn"),
    "approved": State("approved, not yet run", "accent"),
    "denied": State("denied", "faint"),
    "started": State("started", "accent"),
    "deferred": State("waits for its result", "accent"),
    "unknown": State("outcome unknown", "warn"),
}
_HARMLESS = (Code.DENIED, Code.DUPLICATE, Code.SKIPPED, Code.APPROVAL_REQUIRED, Code.DEFERRED)


def call_state(call: Call) -> State:
    if call.status == "approved" and call.decided_by is None:  # its question lapsed
        return State("no longer held", "accent")
    if call.status in _OPEN_STATES:
        return _OPEN_STATES[call.status]
    if call.applied == "yes":
        return State("applied", "good")
    if call.status == "settled":
        return State("not applied", "faint")
    if call.error:
        label = call.error.code.lower().replace("_", " ")
        return State(label, "faint" if call.error.code in _HARMLESS else "bad")
    return State("ok", "good")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    for unit, size, least in (("d", 86400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 10)):
        if seconds >= size * least:
            return f"{seconds / size:.0f} {unit}"
    if seconds >= 0.9995:
        return f"{seconds:.1f} s"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"


def age(at: float) -> str:
    seconds = max(time.time() - at, 0)
    return f"{seconds:.0f} s" if seconds < 10 else duration(seconds)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return NOTHING
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}"


def as_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def as_text(value: Any) -> str:
    """Return prose as it is, and anything else as JSON."""
    return value if isinstance(value, str) else as_json(value, 2)


def listed(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{name}={as_json(value)}" for name, value in arguments.items())


def percent(share: float | None) -> str:
    """Format a share, which is never rounded to none or to all unless it is."""
    if share is None:
        return NOTHING
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def brief(number: float | None) -> str:
    if number is None:
        return NOTHING
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{letter}"
    return f"{number:.3g}"
