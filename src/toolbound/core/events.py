"""What a stream yields. Only `TextDelta` has `.text`."""

from dataclasses import dataclass
from typing import Any

from toolbound.core.messages import JsonObject
from toolbound.core.views import Call, Pending, Run


@dataclass(slots=True)
class RunStarted:
    run_id: str
    conversation: str


@dataclass(slots=True)
class TextDelta:
    text: str


@dataclass(slots=True)
class TextDiscarded:
    """The request is being made again: drop the text of the turn so far."""


@dataclass(slots=True)
class CallStarted:
    id: str
    tool: str
    arguments: JsonObject


@dataclass(slots=True)
class CallProgress:
    id: str
    tool: str
    message: str
    done: float | None = None
    total: float | None = None


@dataclass(slots=True)
class ApprovalNeeded:
    pending: Pending


@dataclass(slots=True)
class CallDeferred:
    deferred: Pending


@dataclass(slots=True)
class CallFinished:
    call: Call


@dataclass(slots=True)
class RunFinished:
    """Always the last event, also when the run is only waiting."""

    run: Run[Any]


Event = (
    RunStarted
    | TextDelta
    | TextDiscarded
    | CallStarted
    | CallProgress
    | ApprovalNeeded
    | CallDeferred
    | CallFinished
    | RunFinished
)
