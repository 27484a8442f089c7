"""The values inside facts. Stores keep them as JSON: add fields, never change one."""

from typing import Literal

from msgspec import Struct

from toolbound.core.errors import CallError
from toolbound.core.messages import JsonObject, Media, ToolResult, ToolSpec, Turn, Usage

# A Toolbox run is "begun" by the user's words, or else is a "window" of recent calls.
RunKind = Literal["agent", "begun", "window"]
Ending = Literal["done", "stopped", "failed", "cancelled"]
Applied = Literal["yes", "no", "unknown"]
# "neutral" text neither taints a conversation nor vouches for a value.
Trust = Literal["trusted", "untrusted", "neutral"]


class Secret(Struct, frozen=True, omit_defaults=True, gc=False):
    """A value to mask. One that must not be stored keeps only its first character in `text`."""

    text: str
    is_genuine: bool = False  # it came from the user, the application or a tool, not the model
    length: int = 0  # these two stand in for the rest of the text
    digest: str = ""


class Checked(Struct, frozen=True, omit_defaults=True, gc=False):
    """What validation made of a call."""

    arguments: JsonObject
    effect: Literal["read", "write"] = "read"
    version: str = ""
    repairs: tuple[str, ...] = ()
    secret: tuple[str, ...] = ()
    secret_result: bool = False
    approvers: tuple[str, ...] = ()
    bound: str = ""  # format 1 only: one digest of all bound values
    bindings: dict[str, str] = {}  # a digest of each value that the application filled in
    bound_secrets: tuple[Secret, ...] = ()
    own_deps: bool = False  # the caller gave deps, in place of the agent's or the toolbox's


class Outcome(Struct, frozen=True, omit_defaults=True, gc=False):
    """A call's one result."""

    content: str  # exactly what the model reads
    error: CallError | None = None
    trust: Trust = "neutral"
    is_text: bool = False  # the value is prose, not JSON
    size: int = 0  # of the whole value, if `content` holds only a part of it
    applied: Applied | None = None  # for a write that was started
    media: tuple[Media, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    notice: str = ""  # for the model, beside the content
    whole: str | None = None  # a long value on its way to the store, which keeps it apart
    repeat_of: str | None = None  # with DUPLICATE, this user's identical write that took effect
    waits_for: str | None = None  # with APPROVAL_REQUIRED or DEFERRED, the call that waits
    is_partial: bool = False  # of an agent that answered, although a write of its own failed
    is_secret: bool = False  # set where the call's own record does not say so
    is_users_words: bool = False  # the answer to `ask_user`
    hands_to: str = ""  # the agent that has the conversation once this turn is over


class Proposal(Struct, frozen=True, omit_defaults=True, gc=False):
    """A call under our own id. In a turn, the rest is given only where it differs from the wire."""

    id: str
    tool: str | None = None
    arguments: str | None = None
    secrets: tuple[Secret, ...] = ()
    refusal: CallError | None = None  # it is refused before it is even read
    knows_id: bool = False  # a read that can hand its id on, and so be completed while it runs
    secret: tuple[str, ...] = ()  # the arguments not to show while it is not yet validated


class ProgramCall(Struct, frozen=True, omit_defaults=True, gc=False):
    """A call that a program has made, and what its source code says of the arguments."""

    proposal: Proposal
    line: int
    literal: tuple[str, ...] = ()  # the arguments that are written out in full
    # Of the others, the values that are written out, or are references that it has received.
    known: dict[str, tuple[str, ...]] = {}
    is_to_reader: bool = False


class ResultRules(Struct, frozen=True, omit_defaults=True, gc=False):
    """How a tool's results are treated, for a process that does not have the tool."""

    limit: int = 20_000
    reader: str = "read_result"
    trusted: bool | None = None
    has_hook: bool = False
    vocabulary: tuple[str, ...] | None = None
    schema: JsonObject | None = None


class Origin(Struct, frozen=True, omit_defaults=True, gc=False):
    """Who makes a call and with which deps, as far as that can be compared with another call."""

    objects: int  # the very function and deps, within one process
    agents: tuple[str, ...] = ()  # the agents that it came through, by their names as tools
    deps: str = ""  # a digest of the plain parts of deps that were given for this call or run
    # Whether those parts are one value, all the fields of an object, or only some of them.
    extent: Literal["value", "all", "some"] = "value"
    target: str = ""  # a digest of where its MCP server is


class KeyEntry(Struct, frozen=True, omit_defaults=True, gc=False):
    """One of the entries under which a write's key is recorded."""

    digest: str  # ignores letter case and outer spaces, so that near misses are found too
    exact: str
    is_alias: bool = False  # a template's filled-in text, which only a key function can match
    number: int = 0  # one more than the uses seen under `digest`; a race loses here


class Charge(Struct, frozen=True, omit_defaults=True, gc=False):
    """An amount that is counted against one budget. Amounts are exact decimals, as text."""

    name: str
    account: str  # a digest of the name and of whose budget it is
    amount: str
    limit: str
    per: str
    seconds: float | None  # of its window. None for a run's, which has an account of its own
    may_pass: bool = False  # a person has approved that, or it is a cost that was incurred already


class BudgetState(Struct, frozen=True, gc=False):
    charge: Charge
    left: str  # before that charge


class Progress(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a tool's body has said of how it is going."""

    number: int  # counted from 1
    message: str = ""
    done: int | float | None = None
    total: int | float | None = None


class Attachment(Struct, frozen=True, omit_defaults=True, gc=False):
    """A file in a prompt. The store keeps its bytes apart, once in each conversation."""

    digest: str
    mime_type: str
    name: str = ""
    size: int = 0
    data: bytes = b""  # only on its way to the store


Parts = tuple[str | Attachment, ...]


class Imported(Struct, frozen=True, omit_defaults=True, gc=False):
    """A message from before a conversation came here: the user's, or a turn and its results."""

    parts: Parts = ()
    turn: Turn | None = None
    results: tuple[ToolResult, ...] = ()
    is_notice: bool = False  # as in `UserMessage`


class Totals(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a run spent itself, apart from its children."""

    steps: int = 0
    calls: int = 0
    usage: Usage = Usage()
