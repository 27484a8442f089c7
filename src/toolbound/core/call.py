"""The life of one call. The transition table is the whole truth about what may follow what."""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from toolbound.core.errors import CallError
from toolbound.core.fact_parts import Applied, Checked, Outcome, ProgramCall
from toolbound.core.facts import (
    CallCompleted,
    CallDecided,
    CallDeferred,
    CallDelivered,
    CallDetached,
    CallFact,
    CallFinished,
    CallHeld,
    CallProposed,
    CallSettled,
    CallStarted,
    NoticesDelivered,
    ReasonsLifted,
)
from toolbound.core.ids import digest
from toolbound.core.reasons import Reason, describe, kinds_of

if TYPE_CHECKING:
    from toolbound.core.run import RunState

CallStatus = Literal[
    "proposed",
    "waiting",
    "approved",
    "denied",
    "started",
    "deferred",
    "finished",
    "unknown",
    "settled",
]
Move = Literal[
    "ask", "narrow", "approve", "deny", "start", "defer", "finish", "lose", "settle", "stay unknown"
]

TRANSITIONS: dict[CallStatus, dict[Move, CallStatus]] = {
    # A read runs with no claim, unless it was approved.
    "proposed": {"ask": "waiting", "start": "started", "defer": "deferred", "finish": "finished"},
    "waiting": {"narrow": "waiting", "approve": "approved", "deny": "denied", "finish": "finished"},
    # A person is asked again if what would run is no longer what they approved.
    # They may also still answer a question that has lapsed, until its call has started.
    "approved": {
        "ask": "waiting",
        "approve": "approved",
        "deny": "denied",
        "start": "started",
        "finish": "finished",
    },
    "denied": {"finish": "finished"},
    # Started again only when its worker is gone and repeating it is known to be safe.
    "started": {"start": "started", "defer": "deferred", "finish": "finished", "lose": "unknown"},
    "deferred": {"finish": "finished", "lose": "unknown"},
    "finished": {},
    "unknown": {"settle": "settled", "stay unknown": "unknown", "defer": "unknown"},
    # Whoever really did the work has the last word over a person's belief.
    "settled": {"settle": "settled"},
}

APPROVAL_SECONDS = 7 * 24 * 3600

# Facts about a call that do not move it.
REMARKS = (NoticesDelivered, CallDelivered, CallCompleted, CallDetached)

_FIRST_HAND = ("late result", "completed")
_USUAL_CAUSES = {
    "declared": "rule",
    "untrusted": "write",
    "repeat": "repeat",
    "unknown": "other write",
    "budget": "over budget",
}


def call_id_of(question_id: str) -> str:
    return question_id.partition(".")[0]


def question_id_of(question: CallHeld) -> str:
    """Give each new question on a call its own id, so that an old answer cannot count."""
    return (
        f"{question.call}.{question.asked_before + 1}" if question.asked_before else question.call
    )


def words_of(question: CallHeld, tool: str) -> str:
    return describe(question.reasons, tool) or question.reason


def reasons_of(question: CallHeld) -> tuple[Reason, ...]:
    """Return a question's reasons. Format 1 kept only their kinds, and their words."""
    return question.reasons or tuple(Reason(_USUAL_CAUSES[kind]) for kind in question.questions)


def _move(fact: CallFact) -> Move:
    if isinstance(fact, CallFinished):
        return "lose" if fact.outcome.applied == "unknown" else "finish"
    if isinstance(fact, CallStarted):
        return "start"
    if isinstance(fact, CallSettled):
        return "stay unknown" if fact.outcome.applied == "unknown" else "settle"
    if isinstance(fact, CallDeferred):
        return "defer"
    if isinstance(fact, CallDecided):
        return "approve" if fact.approved else "deny"
    return "ask" if isinstance(fact, CallHeld) else "narrow"


class CallState(Struct, eq=False):
    id: str
    run: "RunState"
    tool: str
    raw_arguments: str
    at: float
    position: int  # the model had seen the facts before this one when it proposed the call
    refusal: CallError | None = None  # by its turn: cut off, too large, or over the budget
    proposed: CallProposed | None = None  # None for a call in a turn of our own loop
    status: CallStatus = "proposed"
    checked: Checked | None = None
    question: CallHeld | None = None
    asked_at: int = 0  # the position of the question
    decision: CallDecided | None = None
    started: CallStarted | None = None
    started_at: int = 0  # the position of the claim
    deferral: CallDeferred | None = None
    completion: CallCompleted | None = None
    detached: CallDetached | None = None
    finished: CallFinished | None = None
    settlement: CallSettled | None = None
    notices: str = ""  # what was delivered with its answer about earlier writes
    worker: str | None = None  # where an attempt may be running
    child: "RunState | None" = None
    knows_id: bool = False  # as its proposal says
    site: ProgramCall | None = None  # of a program's call
    agent: str = ""  # whose model made it, for its run may be handed to another

    @property
    def is_direct(self) -> bool:
        """Tell whether it came through a Toolbox, whose caller makes it again after an approval."""
        return self.run.submitted.kind != "agent"

    @property
    def is_hosted(self) -> bool:
        return self.proposed is not None and self.proposed.is_hosted

    @property
    def is_started_write(self) -> bool:
        return self.started is not None and self.started.checked.effect == "write"

    @property
    def is_undecided(self) -> bool:
        """Tell whether a person's answer to its question would still count."""
        has_lapsed = (
            self.status == "approved" and self.decision is not None and self.decision.lapsed
        )
        return self.status == "waiting" or has_lapsed

    @property
    def is_answered(self) -> bool:
        """Tell whether its turn has something to tell the model of it."""
        return self.finished is not None or self.detached is not None

    @property
    def is_background(self) -> bool:
        record = self.deferral or self.question
        return self.detached is not None or (record is not None and record.is_background)

    @property
    def can_be_completed(self) -> bool:
        if self.completion:
            return False
        if self.status == "settled":  # by a guess, which the real result puts right
            return self.settlement is not None and self.settlement.how not in _FIRST_HAND
        is_running_read = self.status == "proposed" and self.knows_id
        return is_running_read or self.status in ("started", "deferred", "unknown")

    @property
    def has_result_to_take(self) -> bool:
        return self.status == "deferred" and self.completion is not None

    @property
    def waits_until(self) -> float | None:
        """Return when it stops waiting for a person or a result. None if it waits for neither."""
        if self.status == "deferred" and self.deferral and not self.completion:
            return self.deferral.expires
        return self.expires if self.status == "waiting" else None

    @property
    def top(self) -> "CallState":
        """Return the call of the root run that this one serves, which may be itself."""
        return self.run.served.top if self.run.served else self

    @property
    def claim(self) -> int:
        return self.started.claim if self.started else 0

    @property
    def key_digests(self) -> list[str]:
        """Return the digests under which a started write's key is recorded."""
        if not self.started or not self.started.key:
            return []
        return [entry.digest for entry in self.started.key_entries] or [self.started.key]

    @property
    def times_asked(self) -> int:
        return self.question.asked_before + 1 if self.question else 0

    @property
    def question_id(self) -> str:
        return question_id_of(self.question) if self.question else self.id

    @property
    def outcome(self) -> Outcome | None:
        """Return the best that is known, which may be more than the model was told."""
        latest = self.settlement if self.status == "settled" else self.finished
        return latest.outcome if latest else None

    @property
    def applied(self) -> Applied | None:
        return self.outcome.applied if self.outcome else None

    @property
    def took_effect(self) -> bool:
        """Tell whether what a finished write was for is done, by it or by an identical one."""
        if (outcome := self.outcome) is None or outcome.is_partial:
            return False
        return not outcome.error or outcome.applied == "yes" or outcome.repeat_of is not None

    @property
    def has_secret_result(self) -> bool:
        latest, checked = self.settlement or self.finished, self.checked
        return bool((checked and checked.secret_result) or (latest and latest.outcome.is_secret))

    @property
    def expires(self) -> float:
        """Return when the question, or an answer that was never acted on, lapses."""
        assert self.question
        return self.decision.at + APPROVAL_SECONDS if self.decision else self.question.expires

    def identity(self, fingerprint: str) -> str:
        """Return the digest that this call shares with identical ones, given its arguments."""
        return digest(self.run.root.scope, self.tool, fingerprint)

    def after(self, fact: CallFact) -> CallStatus | None:
        """Return the status that this fact leads to, or None if it can no longer happen."""
        if isinstance(fact, CallFinished):
            # A worker that was overtaken may report an effect, but nothing less.
            applied = fact.outcome.applied
            if fact.claim != (self.started.claim if self.started else 0) and applied != "yes":
                return None
        elif isinstance(fact, CallCompleted):
            return self.status if self.can_be_completed else None
        elif isinstance(fact, CallDetached):
            return None if self.is_answered else self.status
        elif isinstance(fact, REMARKS):
            return self.status
        elif isinstance(fact, CallSettled):
            if self.status == "settled" and fact.how not in _FIRST_HAND:
                return None
        elif (
            (isinstance(fact, CallStarted) and fact.claim != self.claim + 1)
            or (isinstance(fact, CallDecided) and not self.is_undecided)
            or (isinstance(fact, CallDeferred) and fact.claim != self.claim)
            or (isinstance(fact, CallHeld) and fact.asked_before != self.times_asked)
        ):
            return None
        return TRANSITIONS[self.status].get(_move(fact))

    def apply(self, position: int, fact: CallFact) -> None:
        if isinstance(fact, CallFinished):
            self.finished, self.checked = fact, fact.checked or self.checked
            if not fact.may_be_running:
                self.worker = None
        elif isinstance(fact, CallStarted):
            self.started, self.started_at = fact, position
            self.checked, self.worker = fact.checked, fact.worker
        elif isinstance(fact, CallHeld):
            self.question, self.asked_at = fact, position
            self.checked, self.decision = fact.checked, None
        elif isinstance(fact, ReasonsLifted):
            assert self.question
            self.question = narrowed(self.question, fact)
        elif isinstance(fact, CallDecided):
            self.decision = fact
        elif isinstance(fact, CallSettled):
            self.settlement = fact
            if fact.how != "resolved":
                self.worker = None
        elif isinstance(fact, CallDeferred):
            self.deferral, self.checked, self.worker = fact, fact.checked, None
        else:
            self._note(fact)
            return
        self.status = TRANSITIONS[self.status][_move(fact)]

    def _note(self, remark: CallFact) -> None:
        if isinstance(remark, CallCompleted):
            self.completion = remark
        elif isinstance(remark, CallDetached):
            self.detached = remark
        elif isinstance(remark, NoticesDelivered):
            self.notices = remark.text

    @property
    def waits(self) -> bool:
        """Tell whether it, or a call of its child run, waits for a person or a result."""
        return any(each.waits_until for each in self.with_inner_calls())

    def with_inner_calls(self) -> list["CallState"]:
        """List the open calls of its child run, and then itself."""
        return [*(self.child.open_calls() if self.child else ()), self]


def narrowed(question: CallHeld, lifted: ReasonsLifted) -> CallHeld:
    return replace(question, reasons=lifted.remaining, questions=kinds_of(lifted.remaining))
