"""Why a person is asked about a call. Reasons are data, and their words are only for display."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

# The tool says so; untrusted text; a repeated write; an earlier write with an unknown outcome;
# more than a budget has left.
ReasonKind = Literal["declared", "untrusted", "repeat", "unknown", "budget"]
REMEMBERABLE: frozenset[ReasonKind] = frozenset({"untrusted", "repeat"})

_READ = "the model has read untrusted text from {subject}, and "
_UNVOUCHED = " is from neither the user nor a trusted result"
_REPEATS = "it repeats call {subject}"
_VOLATILE = "; if that is expected, as of a timestamp, name it in the tool's volatile={{...}}"

# Each cause, with its kind and its words. A cause of no kind says why a question has come back.
_CAUSES: dict[str, tuple[ReasonKind | None, str]] = {
    "always": ("declared", "{tool} always needs approval"),
    "rule": ("declared", "the approval rule of {tool} asks for it"),
    "write": ("untrusted", _READ + "{tool} is a write"),
    "destination": ("untrusted", _READ + "its argument {detail}" + _UNVOUCHED),
    "number": ("untrusted", _READ + "its number {detail} may be one that the reader took from it"),
    "address": ("untrusted", _READ + "the address {detail}" + _UNVOUCHED),
    "repeat": ("repeat", _REPEATS + ", which took effect"),
    "written since": ("repeat", _REPEATS + ", and another write has taken effect since"),
    "bound differs": ("repeat", _REPEATS + ", but the bound value of {detail} differs" + _VOLATILE),
    "other origin": (
        "repeat",
        _REPEATS + ", made with other deps, by another agent or on another server",
    ),
    "rewritten": ("repeat", _REPEATS + ", but middleware has given it other values"),
    "edited": ("repeat", _REPEATS + " as it was before an approver changed it"),
    "not undone": (
        "repeat",
        _REPEATS + ", but what it frees has taken effect since that one began",
    ),
    "settled late": ("repeat", _REPEATS + ", which was in doubt but did take effect"),
    "same words": ("repeat", _REPEATS + ", which took effect for a message with the same words"),
    "similar key": (
        "repeat",
        "its key differs from that of call {subject} only in letter case, spaces or fixed words",
    ),
    "same write": (
        "unknown",
        "an earlier call for this very write ({subject}) may or may not have taken effect",
    ),
    "other write": ("unknown", "an earlier call ({subject}) may or may not have taken effect"),
    "over budget": ("budget", "it is over the budget {subject}: {detail}"),
    "bound changed": (
        None,
        "the bound value of {detail} has changed since it was approved" + _VOLATILE,
    ),
    "deps changed": (None, "it was approved with other deps"),
    "server changed": (None, "it was approved for another server of that name"),
    "tool changed": (None, "the tool has changed since it was approved"),
    "edit refused": (None, "the approver's change was refused ({detail})"),
}


class Reason(Struct, frozen=True, omit_defaults=True, gc=False):
    cause: str  # a key of the table above
    subject: str = ""  # the earlier call's id, or the tool that gave untrusted text
    detail: str = ""

    @property
    def kind(self) -> ReasonKind | None:
        return _CAUSES[self.cause][0]


def kinds_of(reasons: Iterable[Reason]) -> tuple[ReasonKind, ...]:
    return tuple(dict.fromkeys(reason.kind for reason in reasons if reason.kind))


def describe(reasons: Iterable[Reason], tool: str) -> str:
    """Put the reasons for a question about `tool` into words for a person."""
    return "; ".join(
        _CAUSES[reason.cause][1].format(tool=tool, subject=reason.subject, detail=reason.detail)
        for reason in reasons
    )
