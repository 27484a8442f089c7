"""What happens between two facts. Listeners hear it at once, and no state depends on it."""

from typing import Literal

from msgspec import Struct

from toolbound.core.fact_parts import Checked, Progress

Channel = Literal["text", "reasoning", "commentary", "arguments", "restart"]


class Said(Struct, frozen=True, tag=True, omit_defaults=True, gc=False):
    """More of a turn that is under way."""

    run: str
    step: int
    channel: Channel
    delta: str = ""
    call: str = ""  # these two go with arguments
    tool: str = ""


class Running(Struct, frozen=True, tag=True, omit_defaults=True, gc=False):
    """A call's body has started, and perhaps has reported its progress."""

    run: str
    call: str
    tool: str
    checked: Checked
    progress: Progress | None = None


Piece = Said | Running


def position_after(seq: int, is_in_a_turn: bool = False) -> int:
    """Return an event's position: that of the last fact told, and whether a turn is half told."""
    return 2 * seq + is_in_a_turn


def is_in_a_turn(position: int) -> bool:
    return position % 2 == 1
