"""The events that `stream` and `follow` yield."""

from toolbound.core.events import (
    ApprovalNeeded,
    ArgumentsDelta,
    CallDeferred,
    CallFinished,
    CallProgress,
    CallStarted,
    ChildOutput,
    Cited,
    CommentaryDelta,
    Event,
    HandedOff,
    ReasoningDelta,
    RunFinished,
    RunStarted,
    TextDelta,
    TextDiscarded,
)

__all__ = [
    "ApprovalNeeded",
    "ArgumentsDelta",
    "CallDeferred",
    "CallFinished",
    "CallProgress",
    "CallStarted",
    "ChildOutput",
    "Cited",
    "CommentaryDelta",
    "Event",
    "HandedOff",
    "ReasoningDelta",
    "RunFinished",
    "RunStarted",
    "TextDelta",
    "TextDiscarded",
]
