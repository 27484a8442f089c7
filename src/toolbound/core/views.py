"""What an application sees of runs and calls. Secrets are masked here, once, for every reader."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from toolbound.core.call import CallState, CallStatus, call_id_of, question_id_of, words_of
from toolbound.core.conversation import Conversation
from toolbound.core.errors import CallError, RunUnfinished
from toolbound.core.fact_parts import Applied, Attachment, BudgetState
from toolbound.core.facts import CallDeferred, CallHeld, CallStarted, RunSubmitted
from toolbound.core.history import attachments_in
from toolbound.core.live import position_after
from toolbound.core.messages import Citation, JsonObject, Usage
from toolbound.core.principal import Principal
from toolbound.core.reasons import ReasonKind
from toolbound.core.redaction import MASK, Redactor
from toolbound.core.results import value_of
from toolbound.core.run import RunState, RunStatus

Output = TypeVar("Output")
Pricing = Callable[[str, Usage], float | None]  # of one turn, by the name of its model


@dataclass(slots=True)
class Call:
    id: str
    run_id: str
    tool: str
    arguments: JsonObject  # as validated, with no default filled in; as given if they were invalid
    status: CallStatus
    error: CallError | None = None  # what the model was told
    applied: Applied | None = None  # whether a started write took effect, as now known
    result: Any = None  # as the model saw it; `result(id)` gives a long one whole
    version: str = ""
    repairs: tuple[str, ...] = ()
    attempts: int = 0
    at: float = 0.0
    seconds: float = 0.0
    decided_by: str | None = None
    would_ask: str = ""  # in a dry run, why a person would have been asked
    child: "Run[str] | None" = None
    is_hosted: bool = False  # the provider made it, with a tool of its own
    parent: str | None = None  # the call whose child agent has made this one


@dataclass(frozen=True, slots=True)
class BudgetLeft:
    """A budget that a call would be counted against."""

    name: str
    per: str
    limit: Decimal
    left: Decimal
    amount: Decimal  # of this call


@dataclass(slots=True)
class Pending:
    """A call that waits: to be approved, resolved or completed."""

    id: str
    run_id: str  # the run to resume, which for a child's call is its root
    tool: str
    arguments: JsonObject
    reason: str
    user: Principal
    at: float
    questions: tuple[ReasonKind, ...] = ()
    approvers: tuple[str, ...] = ()
    preview: str | None = None
    sources: dict[str, str] = field(default_factory=dict)  # where each argument's value was seen
    expires: float | None = None
    idempotency_key: str | None = None  # of a write that has started: what to look for
    note: str = ""  # of a deferred call: what its tool said it waits for
    is_external: bool = False  # it has no body, and its own user may complete it
    later_messages: tuple[str, ...] = ()  # the user's, since a background call was made
    budgets: tuple[BudgetLeft, ...] = ()
    asks_user: bool = False  # it is a call of `ask_user`
    parent: str | None = None  # as in `Call`

    @property
    def call_id(self) -> str:
        """The id of its call. A question that is asked again has an `id` of its own."""
        return call_id_of(self.id)


@dataclass(slots=True)
class Run(Generic[Output]):
    id: str
    status: RunStatus
    reason: str  # why it waits, stopped or failed
    conversation: str
    user: Principal
    prompt: str
    text: str  # the model's last words, whatever the status
    calls: list[Call]
    pending: list[Pending]
    usage: Usage  # child runs included, as in `steps`
    steps: int
    agent: str
    model: str
    at: float
    seconds: float
    _read_output: Callable[[], Output] = field(repr=False, compare=False)
    _prices: Callable[[], list[float | None]] = field(default=list, repr=False, compare=False)
    deferred: list[Pending] = field(default_factory=list)  # the calls that wait for a result
    follows: str | None = None  # the run whose background calls it tells of, having no prompt
    attachments: tuple[Attachment, ...] = ()  # of its prompt
    citations: tuple[Citation, ...] = ()  # of its text
    handed_to: str | None = None  # the agent that has answered in place of `agent`
    position: int = field(default=0, repr=False, compare=False)  # to `follow` it from here on

    @property
    def cost(self) -> float | None:
        """In US dollars, child runs included. None if the price of any turn is not known."""
        prices = self._prices()
        return sum(filter(None, prices), 0.0) if prices and None not in prices else None

    @property
    def output(self) -> Output:
        if self.status != "done":
            state = (
                f"is {self.status}"
                if self.status in ("queued", "running", "waiting")
                else f"ended as {self.status}"
            )
            raise RunUnfinished(
                f"run {self.id} {state}, so it has no output" + (self.reason and f": {self.reason}")
            )
        return self._read_output()


def call_view(call: CallState, state: Conversation, price: Pricing | None = None) -> Call:
    redactor = state.redactor
    arguments = redactor.arguments(call.checked)
    view = Call(call.id, call.run.submitted.run, redactor.text(call.tool), arguments, call.status)
    view.at, view.parent = call.at, call.run.submitted.parent
    if call.proposed:
        view.is_hosted = call.proposed.is_hosted
    if call.checked:
        view.version = call.checked.version
        view.repairs = call.checked.repairs and tuple(map(redactor.text, call.checked.repairs))
    if call.decision and not call.decision.lapsed:
        view.decided_by = call.decision.by
    if call.child:
        view.child = run_view(call.child, state, price=price)
    if (finished := call.finished) and (outcome := call.outcome):
        view.attempts, view.seconds = finished.attempts, finished.seconds
        view.applied = outcome.applied
        view.would_ask = finished.would_ask and redactor.text(finished.would_ask)
        if error := finished.outcome.error:
            code, message = redactor.text(error.code), redactor.text(error.message)
            view.error = replace(error, code=code, message=message)
        if not outcome.error:
            view.result = MASK if call.has_secret_result else redactor.value(value_of(outcome))
    return view


def pending_view(call: CallState, redactor: Redactor) -> Pending:
    """Show a call that waits to be approved or completed, or a write that waits to be resolved."""
    is_overdue = call.started and time.time() > (call.waits_until or math.inf)
    deferral = call.deferral if call.status == "deferred" and not is_overdue else None
    record = deferral or call.started or call.question or call.deferral
    assert record
    view = pending_from(record, call.tool, call.at, call.run.root.submitted, redactor)
    view.parent = call.run.submitted.parent
    if call.started and call.is_started_write:
        view.idempotency_key = call.started.idempotency_key
    if call.deferral:
        view.note = redactor.text(call.deferral.note)
    return view


def pending_from(
    record: CallHeld | CallStarted | CallDeferred,
    tool: str,
    at: float,
    root: RunSubmitted,
    redactor: Redactor,
) -> Pending:
    arguments = redactor.for_approver().arguments(record.checked)
    view = Pending(record.call, root.run, tool, arguments, "", root.user, at)
    view.approvers = record.checked.approvers
    if isinstance(record, CallStarted):
        view.reason = "it was started, and whether it took effect is not known"
    elif isinstance(record, CallDeferred):
        view.reason, view.note = "it waits for its result", redactor.text(record.note)
        view.expires, view.is_external = record.expires, record.is_external
        view.asks_user = record.asks_user
    else:
        view.id, view.questions = question_id_of(record), record.questions
        view.reason = redactor.text(words_of(record, tool))
        view.preview, view.sources = redactor.value(record.preview), redactor.value(record.sources)
        view.expires, view.budgets = record.expires, tuple(map(budget_view, record.budgets))
    return view


def budget_view(state: BudgetState) -> BudgetLeft:
    charge, left = state.charge, Decimal(state.left)
    return BudgetLeft(charge.name, charge.per, Decimal(charge.limit), left, Decimal(charge.amount))


def run_view(
    run: RunState,
    state: Conversation,
    read: Callable[[str], Any] = str,
    price: Pricing | None = None,
) -> Run[Any]:
    redactor = state.redactor
    waiting = [call for call in (*run.background_calls(), *run.open_calls()) if call.waits_until]
    pending = [pending_view(call, redactor) for call in waiting if call.status == "waiting"]
    deferred = [pending_view(call, redactor) for call in waiting if call.status == "deferred"]
    text, submitted, spending = run.text, run.submitted, tuple(run.spending)
    return Run(
        id=run.id,
        status=run.status,
        reason=redactor.text(_reason(run)),
        conversation=state.name,
        user=submitted.user,
        prompt=redactor.text(submitted.prompt),
        text=redactor.text(text),
        calls=[call_view(call, state, price) for call in run.calls.values()],
        pending=pending,
        usage=run.usage,
        steps=run.steps,
        agent=submitted.agent,
        model=run.model,
        at=submitted.at,
        seconds=run.seconds,
        _read_output=lambda: read(text),
        _prices=lambda: [price(name, used) if price else used.cost for name, used in spending],
        deferred=deferred,
        follows=submitted.follows,
        attachments=tuple(
            [replace(a, name=redactor.text(a.name)) for a in attachments_in(submitted.parts)]
        ),
        citations=citation_views(run.citations, redactor),
        handed_to=None if run.agent == submitted.agent else run.agent,
        position=position_after(state.position),
    )


def citation_views(citations: tuple[Citation, ...], redactor: Redactor) -> tuple[Citation, ...]:
    if not redactor:
        return citations
    mask = redactor.text
    return tuple(
        replace(each, url=mask(each.url), title=mask(each.title), quote=mask(each.quote))
        for each in citations
    )


def _reason(run: RunState) -> str:
    if run.status != "waiting":
        return run.ended.reason if run.ended else ""
    needs = {"waiting": "needs approval", "deferred": "waits for its result"}
    if waiting := [call for call in run.open_calls() if call.waits_until]:
        return "; ".join(
            f"{call.tool} ({call.id if call.deferral else call.question_id}) {needs[call.status]}"
            for call in waiting
        )
    is_decided = any(call.decision for call in run.open_calls())
    news = "it has been decided" if is_decided else "its result has come"
    if run.submitted.needs:
        return f"{news}, but {needs_in_words(run.submitted)}"
    return f"{news} and can be resumed" if is_decided else f"{news}, and it can be resumed"


def needs_in_words(submitted: RunSubmitted) -> str:
    options = ", ".join(f"{name}=" for name in submitted.needs)
    return (
        f"it was given its own {' and '.join(submitted.needs)}, which cannot be stored, so it "
        f"goes on only by resume({options})"
    )
