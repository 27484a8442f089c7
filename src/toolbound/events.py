"""The events that `stream` and `follow` yield."""

from toolbound.core.events import (
    ApprovalNeeded,
    CallDeferred,
    CallFinished,
    CallProgress,
    CallStarted,
    Event,
    RunFinished,
    RunStarted,
    TextDelta,
    TextDiscarded,
)

__all__ = [
    "ApprovalNeeded",
    "CallDeferred",
    "CallFinished",
    "CallProgress",
    "CallStarted",
    "Event",
    "RunFinished",
    "RunStarted",
    "TextDelta",
    "TextDiscarded",
]
