"""The order of a turn's writes: each runs only if the one before it took effect."""

from typing import Literal

from toolbound.core.call import CallState

# How the earlier writes of a call's turn stand. With none, they are "done".
Predecessor = Literal["done", "waiting", "failed"]


def standing_after(write: CallState, before: Predecessor) -> Predecessor:
    """Say how the turn's writes stand for the next one, given how they stood for this one."""
    if before != "done":
        return before
    outcome = write.outcome
    if outcome is None or outcome.waits_for:
        return "waiting"
    return "done" if write.took_effect else "failed"
