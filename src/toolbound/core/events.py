"""What a stream yields. Only `TextDelta` has `.text`."""

from dataclasses import dataclass, field
from typing import Any

from toolbound.core.messages import Citation, JsonObject
from toolbound.core.views import Call, Pending, Run


@dataclass(slots=True)
class _Event:
    # To go on from here, give it to `follow` as `after`.
    position: int = field(default=0, kw_only=True, compare=False, repr=False)


@dataclass(slots=True)
class RunStarted(_Event):
    run_id: str
    conversation: str


@dataclass(slots=True)
class TextDelta(_Event):
    text: str


@dataclass(slots=True)
class ReasoningDelta(_Event):
    delta: str


@dataclass(slots=True)
class CommentaryDelta(_Event):
    """The model's words on its progress, which are no part of the answer."""

    delta: str


@dataclass(slots=True)
class ArgumentsDelta(_Event):
    """More of the JSON text of a call that the model is still writing."""

    id: str
    tool: str
    delta: str


@dataclass(slots=True)
class TextDiscarded(_Event):
    """The turn starts again: drop its text, reasoning, commentary and arguments so far."""


@dataclass(slots=True)
class Cited(_Event):
    """The sources of the turn whose text has just ended."""

    citations: tuple[Citation, ...]


@dataclass(slots=True)
class ChildOutput(_Event):
    """What the model of a child agent says, while it serves the call with this id."""

    id: str
    event: "Event"


@dataclass(slots=True)
class HandedOff(_Event):
    agent: str  # has the conversation from here on


@dataclass(slots=True)
class CallStarted(_Event):
    id: str
    tool: str
    arguments: JsonObject
    parent: str | None = None  # the call whose child agent has made this one


@dataclass(slots=True)
class CallProgress(_Event):
    id: str
    tool: str
    message: str
    done: float | None = None
    total: float | None = None


@dataclass(slots=True)
class ApprovalNeeded(_Event):
    pending: Pending


@dataclass(slots=True)
class CallDeferred(_Event):
    deferred: Pending


@dataclass(slots=True)
class CallFinished(_Event):
    call: Call


@dataclass(slots=True)
class RunFinished(_Event):
    """Always the last event, also when the run is only waiting."""

    run: Run[Any]


Event = (
    RunStarted
    | TextDelta
    | ReasoningDelta
    | CommentaryDelta
    | ArgumentsDelta
    | TextDiscarded
    | Cited
    | ChildOutput
    | HandedOff
    | CallStarted
    | CallProgress
    | ApprovalNeeded
    | CallDeferred
    | CallFinished
    | RunFinished
)
