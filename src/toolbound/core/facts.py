"""The facts that a journal holds. Stores keep them as JSON: add fields, never change one.

A fact's position is its number in the conversation's journal, counted from 1.
"""

import time
from typing import Literal

from msgspec import Struct, field

from toolbound.core.errors import CallError
from toolbound.core.fact_parts import (
    BudgetState,
    Charge,
    Checked,
    Ending,
    Imported,
    KeyEntry,
    Origin,
    Outcome,
    Parts,
    ProgramCall,
    Progress,
    Proposal,
    ResultRules,
    RunKind,
    Secret,
    Totals,
)
from toolbound.core.limits import Limits
from toolbound.core.messages import JsonObject, Media, Turn
from toolbound.core.principal import Principal
from toolbound.core.reasons import Reason, ReasonKind


class Base(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True, gc=False):
    run: str
    at: float = field(default_factory=lambda: time.time())


class RunSubmitted(Base, frozen=True, kw_only=True):
    user: Principal
    kind: RunKind = "agent"
    prompt: str = ""
    agent: str = ""
    instructions: str = ""
    limits: Limits | None = None
    only: tuple[str, ...] | None = None  # names or globs of the tools on offer
    choice: str = "auto"
    dry_run: bool = False
    parent: str | None = None  # the call that a child run serves
    is_program: bool = False  # it has no model, and its prompt is the source code
    needs: tuple[str, ...] = ()  # "deps" or "model", given for this run and not storable
    vouches: bool = True  # the prompt is known to be the user's own words
    added_by: str = ""  # what has brought untrusted input with the prompt, such as a middleware
    given: str = ""  # a digest of the prompt, if middleware has changed it
    parts: Parts = ()  # of a prompt with attachments: them and its text, in order
    history: tuple[Imported, ...] = ()
    secrets: tuple[Secret, ...] = ()  # in the calls of that history
    settings: JsonObject | None = None
    handed_to: str = ""  # the agent that had been handed the conversation, and so answers
    first_instructions: str | None = None  # this run's for its own agent, if that is handed back to
    follows: str | None = None  # it has no message, and tells of this run's background calls
    first_run: str = ""  # of such a run: names the one with the message, for budgets per run
    notifies: bool = False  # someone is to hear of its questions, unknown outcomes and end


class MessageSeen(Base, frozen=True, kw_only=True):
    """An adapter has found the message of this Toolbox run in its framework's state."""

    receipt: str


class RunAnswered(Base, frozen=True, kw_only=True):
    """A framework's model has read this Toolbox run's results so far, and asked for no more."""


class RunResumed(Base, frozen=True, kw_only=True):
    """A worker picks the run up, for the first time or again."""

    model: str = ""
    notifies: bool = False  # as in `RunSubmitted`


class ToolsDeclared(Base, frozen=True, kw_only=True):
    toolset: str  # the digest under which the store keeps the definitions


class TurnTaken(Base, frozen=True, kw_only=True):
    step: int
    turn: Turn
    calls: tuple[Proposal, ...] = ()
    seconds: float = 0.0
    last: str = ""  # why this turn had to be call-free
    charges: tuple[Charge, ...] = ()


class CallsMade(Base, frozen=True, kw_only=True):
    """A program awaits these calls. If they are only `foreseen`, it has yet to come to them."""

    step: int
    calls: tuple[ProgramCall, ...]
    are_foreseen: bool = False


class TextAdded(Base, frozen=True, kw_only=True):
    """The model has been given untrusted input that is no call's result."""

    source: str


class HandedOff(Base, frozen=True, kw_only=True):
    """Another agent goes on with the run, with its own instructions, tools and model."""

    to: str
    instructions: str = ""
    model: str = ""


class ModelCorrected(Base, frozen=True, kw_only=True):
    """The model is told why its last turn was of no use."""

    message: str


class Compacted(Base, frozen=True, kw_only=True):
    """On the wire, results before this place in the history give way to references."""

    before: int
    reader: str


class RunPaused(Base, frozen=True, kw_only=True):
    wake_at: float
    totals: Totals


class BackgroundRested(Base, frozen=True, kw_only=True):
    """All that can be done for now about a root run's background calls has been done."""


class CancelRequested(Base, frozen=True, kw_only=True):
    pass


class RunEnded(Base, frozen=True, kw_only=True):
    status: Ending
    totals: Totals
    reason: str = ""
    resumable: bool = False


class CallProposed(Base, frozen=True, kw_only=True):
    """A call that is in no turn of our own loop: a Toolbox's, or one that a provider has made."""

    call: str
    tool: str
    arguments: str
    receipt: str = ""  # recognises the same call when it is delivered again
    cut_off: bool = False
    refusal: CallError | None = None
    secrets: tuple[Secret, ...] = ()
    is_placed: bool = False  # it is known to answer the message of its run
    request: str = ""  # a digest of the request id of an application with no model
    mark: str = ""  # how its result can be recognised in a framework's history
    # The position of an earlier delivery that got no final answer, or of its turn's first call.
    first_delivery: int = 0
    is_hosted: bool = False
    is_for_spending: bool = False  # it stands for a question on the model's own budget
    parent: str | None = None  # the call whose body made this one
    knows_id: bool = False  # as in `Proposal`
    notifies: bool = False  # as in `RunSubmitted`


class CallBase(Base, frozen=True, kw_only=True):
    call: str


class CallHeld(CallBase, frozen=True, kw_only=True):
    """A question: the call waits for a person."""

    checked: Checked
    questions: tuple[ReasonKind, ...]
    revision: str
    fingerprint: str
    expires: float
    reasons: tuple[Reason, ...] = ()
    reason: str = ""  # format 1 only: the reasons in words
    key: str | None = None
    preview: str | None = None
    sources: dict[str, str] = {}
    asked_before: int = 0  # how many questions on this call its worker knew of; a race loses here
    original: str = ""  # the fingerprint of what the model proposed, if that has been changed
    is_ahead: bool = False  # asked while an earlier call of its turn still waited
    approval: str | None = None  # the call whose approval turned out not to cover this one
    origin: Origin | None = None
    filled: JsonObject | None = None  # the arguments, with the defaults that factories made
    is_background: bool = False
    budgets: tuple[BudgetState, ...] = ()
    server: str = ""  # of its tool


class ReasonsLifted(CallBase, frozen=True, kw_only=True):
    """Some of a question's reasons no longer hold, and it still waits for the rest."""

    remaining: tuple[Reason, ...]


class CallDecided(CallBase, frozen=True, kw_only=True):
    approved: bool
    by: str
    reason: str = ""
    remember: bool = False
    arguments: JsonObject | None = None  # all of them, if the approver changed any
    lapsed: bool = False  # nobody decided: the cause of the question went away
    is_for_server: bool = False  # `remember` holds for all the tools of the question's server


class CallStarted(CallBase, frozen=True, kw_only=True):
    """The claim. For a write it is on disk before the body runs."""

    checked: Checked
    claim: int  # 1, and one more each time that the call is taken over
    worker: str
    revision: str
    fingerprint: str
    idempotency_key: str
    key: str | None = None
    key_claim: int = 0  # format 1 only: the number of the key's one entry
    key_entries: tuple[KeyEntry, ...] = ()
    approval: str | None = None  # the call whose approval this one used
    original: str = ""  # as in `CallHeld`
    is_rewritten: bool = False  # by middleware
    told_edit: JsonObject | None = None  # of such a call: a person's edit, as the model hears it
    may_be_replayed: bool = False  # it has an earlier call's idempotency key, despite a write since
    origin: Origin | None = None
    charges: tuple[Charge, ...] = ()
    frees: tuple[tuple[str, str], ...] = ()  # uses of keys, by digest and call, if it takes effect
    # What another process must know of the tool, to wait for this write or to resolve it.
    timeout: float = 30.0
    max_result: int = 20_000
    is_trusted: bool = False
    has_result_hook: bool = False


class CallDeferred(CallBase, frozen=True, kw_only=True):
    """The body has handed the work on, and the call waits for its result."""

    checked: Checked
    expires: float
    rules: ResultRules
    note: str = ""
    notice: str = ""  # for the model, beside the result
    claim: int = 0
    attempts: int = 0
    is_external: bool = False  # its own user may complete it
    asks_user: bool = False
    is_background: bool = False
    tells_model: bool = False  # a Toolbox has answered DEFERRED, so the end needs a notice


class CallCompleted(CallBase, frozen=True, kw_only=True):
    """The result has come from elsewhere, as it was given. The tool's rules are yet to apply."""

    by: str
    error: CallError | None = None
    is_error_trusted: bool | None = None
    is_text: bool = False
    media: tuple[Media, ...] = ()
    whole: str | None = None  # on its way to the store, which keeps it apart until it is used


class CallDetached(CallBase, frozen=True, kw_only=True):
    """The call goes on in the background, and its turn is answered without its result."""

    told: Outcome
    behind: str | None = None  # the write of its turn that must take effect first


class CallFinished(CallBase, frozen=True, kw_only=True):
    outcome: Outcome
    checked: Checked | None = None
    claim: int = 0
    attempts: int = 0
    seconds: float = 0.0
    may_be_running: bool = False
    would_ask: str = ""  # in a dry run, why a person would have been asked
    approval: str | None = None  # the call whose approval this one used up
    late_notice: str = ""  # what to tell the model, if the caller had gone when the write ended
    progress: tuple[Progress, ...] = ()  # the latest reports
    is_cancelled: bool = False  # it was cut short by the end of its run


class CallSettled(CallBase, frozen=True, kw_only=True):
    """What was learnt later about a write whose outcome was unknown."""

    outcome: Outcome
    how: Literal["late result", "reconciled", "resolved", "completed"]
    by: str = ""
    note: str = ""
    late_notice: str = ""  # what to tell the model
    is_by_retry: bool = False  # another call has had its effect, and is charged for it


class NoticesDelivered(CallBase, frozen=True, kw_only=True):
    """A Toolbox's answer to this call also told the model how some earlier writes had ended."""

    about: tuple[str, ...]
    text: str


class CallDelivered(CallBase, frozen=True, kw_only=True):
    """A Toolbox call whose child run had paused is taken up again by another request."""

    receipt: str


CallResult = CallFinished | CallSettled
CallFact = (
    CallHeld
    | ReasonsLifted
    | CallDecided
    | CallStarted
    | CallDeferred
    | CallCompleted
    | CallDetached
    | CallFinished
    | CallSettled
    | NoticesDelivered
    | CallDelivered
)
Fact = (
    RunSubmitted
    | MessageSeen
    | RunAnswered
    | RunResumed
    | ToolsDeclared
    | TurnTaken
    | CallsMade
    | TextAdded
    | HandedOff
    | ModelCorrected
    | Compacted
    | RunPaused
    | BackgroundRested
    | CancelRequested
    | RunEnded
    | CallProposed
    | CallFact
)
