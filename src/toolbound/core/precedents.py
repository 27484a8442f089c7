"""What is kept of earlier writes, so that a new call can be compared with them.

All of it is ids, positions and digests, which can stay when the calls themselves are pruned.
"""

from typing import Literal, NamedTuple

from msgspec import Struct

from toolbound.core.call import CallState
from toolbound.core.fact_parts import Applied, Checked, Origin
from toolbound.core.facts import CallStarted
from toolbound.core.ids import digest

# For this long, a call that cannot be placed in a run is first taken for a repeat.
WINDOW_SECONDS = 600

WriteStatus = Literal["started", "deferred"] | Applied


class Placement(Struct, frozen=True, omit_defaults=True, gc=False):
    """Which request of the user or the application a call belongs to."""

    # Its root run, if it is known to answer that run's message. Otherwise its own top call.
    request: str
    is_placed: bool = False
    request_id: str = ""  # a digest of the id that an application with no model gave it
    words: str = ""  # a digest of the message, for a call through an adapter
    mark: str = ""  # how its result can be recognised in a framework's history


def placement_of(call: CallState) -> Placement:
    top = call.top
    root, proposed = top.run, top.proposed
    if proposed is None:  # with its time, because the id of a pruned run may be used again
        return Placement(f"{root.id} {root.submitted.at}", is_placed=True)
    return Placement(
        root.id if proposed.is_placed else top.id,
        proposed.is_placed,
        proposed.request,
        digest(root.submitted.prompt) if proposed.mark else "",
        proposed.mark,
    )


class WriteDetails(Struct, frozen=True, omit_defaults=True, gc=False):
    """What was settled about a write when it started."""

    placement: Placement
    at: float
    idempotency_key: str
    timeout: float
    bindings: dict[str, str] = {}
    has_key: bool = False
    origin: Origin | None = None
    position: int = 0  # of its proposal
    started_at: int = 0  # the position of its first claim
    may_be_replayed: bool = False  # as in `CallStarted`
    is_in_program: bool = False

    @classmethod
    def of(cls, call: CallState, started: CallStarted, position: int) -> "WriteDetails":
        return cls(
            placement_of(call),
            started.at,
            started.idempotency_key,
            started.timeout,
            bindings_of(started.checked),
            started.key is not None,
            started.origin,
            call.position,
            position,
            started.may_be_replayed,
            call.run.program is not None,
        )


def bindings_of(checked: Checked) -> dict[str, str]:
    """Return the digests of a call's bound values. Format 1 had one for all, here under ""."""
    return {"": checked.bound} if checked.bound else checked.bindings


class EarlierWrite(NamedTuple):
    call: str
    identity: str
    details: WriteDetails
    status: WriteStatus
    worker: str | None  # where an attempt may be running
    known_at: int  # the position at which its status became known
    told_at: int | None  # and at which that was passed on towards the model
    is_late: bool  # it was settled after its caller had been told "unknown", or had gone
    repeats: int  # how many identical calls were answered DUPLICATE
    is_passed: bool  # a person has let another call go on in spite of its unknown outcome


class FailedProgramsWrite(NamedTuple):
    """A write that took effect in a program which then failed."""

    write: EarlierWrite
    is_certain: bool  # nothing that has happened since can make a new one wanted


def format_1_alias(tool: str, fingerprint: str) -> str:
    """Identify a write to every toolbox. Format 1 did not record which of them had made it."""
    return digest("any toolbox", tool, fingerprint)


class EarlierWrites(NamedTuple):
    """The writes of a conversation that bear on a new one."""

    identical: EarlierWrite | None = None  # the latest, leaving out those that did not happen
    written_since: bool = False  # another write may have taken effect after that one
    refused_since: bool = False  # an identical one was definitely refused after it
    in_doubt: tuple[EarlierWrite, ...] = ()  # of the same tool, started or unknown, oldest first
    edited: EarlierWrite | None = None  # the latest that was identical until a person changed it


class LastAnswer(NamedTuple):
    """The latest answer of a framework's model that can have told the user of a write."""

    position: int = 0
    at: float = 0.0


class KeyUse(NamedTuple):
    """A write that was started under a key, in any conversation of the tenant."""

    digest: str
    number: int
    exact: str | None  # None in format 1, where `digest` itself is exact
    is_alias: bool
    call: str
    owner: str
    fingerprint: str
    status: WriteStatus
    worker: str | None
    timeout: float
    idempotency_key: str
    bindings: dict[str, str]  # empty once its conversation has been deleted
    freed_by: str | None  # the write that has undone it
    then_frees: tuple[str, ...]  # the digests of that write's own key
