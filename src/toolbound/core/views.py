"""What an application sees of runs and calls. Secrets are masked here, once, for every reader."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec

from toolbound.core.call import CallState, CallStatus, question_id_of, words_of
from toolbound.core.conversation import Conversation
from toolbound.core.errors import CallError, RunUnfinished
from toolbound.core.facts import Applied, CallHeld, CallStarted, RunSubmitted
from toolbound.core.messages import JsonObject, Usage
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


@dataclass(slots=True)
class Pending:
    """A call that waits for a person: to be approved, or to be resolved."""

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
    idempotency_key: str | None = None  # of a write to be resolved: what to look for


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
    view = Call(call.id, call.run.id, redactor.text(call.tool), arguments, call.status, at=call.at)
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
        view.applied, view.would_ask = outcome.applied, redactor.text(finished.would_ask)
        if error := finished.outcome.error:
            code, message = redactor.text(error.code), redactor.text(error.message)
            view.error = msgspec.structs.replace(error, code=code, message=message)
        if not outcome.error:
            view.result = MASK if call.has_secret_result else redactor.value(value_of(outcome))
    return view


def pending_view(call: CallState, redactor: Redactor) -> Pending:
    """Show a call that waits to be approved, or a started write that waits to be resolved."""
    record = call.started or call.question
    assert record
    return pending_from(record, call.tool, call.at, call.run.root.submitted, redactor)


def pending_from(
    record: CallHeld | CallStarted, tool: str, at: float, root: RunSubmitted, redactor: Redactor
) -> Pending:
    arguments = redactor.for_approver().arguments(record.checked)
    view = Pending(record.call, root.run, tool, arguments, "", root.user, at)
    view.approvers = record.checked.approvers
    if isinstance(record, CallStarted):
        view.reason = "it was started, and whether it took effect is not known"
        view.idempotency_key = record.idempotency_key
    else:
        view.id, view.questions = question_id_of(record), record.questions
        view.reason = redactor.text(words_of(record, tool))
        view.preview, view.sources = redactor.value(record.preview), redactor.value(record.sources)
        view.expires = record.expires
    return view


def run_view(
    run: RunState,
    state: Conversation,
    read: Callable[[str], Any] = str,
    price: Pricing | None = None,
) -> Run[Any]:
    redactor = state.redactor
    pending = [pending_view(c, redactor) for c in run.open_calls() if c.status == "waiting"]
    text, submitted, spending = run.text, run.submitted, tuple(run.spending)
    return Run(
        id=run.id,
        status=run.status,
        reason=redactor.text(_reason(run, pending)),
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
    )


def _reason(run: RunState, pending: list[Pending]) -> str:
    if run.status != "waiting":
        return run.ended.reason if run.ended else ""
    if pending:
        return "; ".join(f"{each.tool} ({each.id}) needs approval" for each in pending)
    if run.submitted.needs:
        return f"it has been decided, but {needs_in_words(run.submitted)}"
    return "it has been decided and can be resumed"


def needs_in_words(submitted: RunSubmitted) -> str:
    options = ", ".join(f"{name}=" for name in submitted.needs)
    return (
        f"it was given its own {' and '.join(submitted.needs)}, which cannot be stored, so it "
        f"goes on only by resume({options})"
    )
