"""One run as a list of what happened, in order, with child runs in place."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from toolbound.core.call import CallState
from toolbound.core.errors import DamagedRecord
from toolbound.core.fact_parts import Checked
from toolbound.core.facts import Fact, TurnTaken
from toolbound.core.messages import JsonObject, Usage
from toolbound.core.principal import Principal
from toolbound.core.redaction import Redactor
from toolbound.core.run import RunState
from toolbound.core.tally import count_calls
from toolbound.core.views import Call, Run, run_view
from toolbound.display.history import Note, notes_of, state_of
from toolbound.display.wording import State
from toolbound.models.pricing import price_of
from toolbound.store.folding import facts_by_call
from toolbound.store.store import Store
from toolbound.store.waiting import as_of_now

Span = tuple[float, float]


@dataclass(slots=True)
class TurnEntry:
    text: str
    reasoning: str
    commentary: str
    proposed: int
    usage: Usage


@dataclass(slots=True)
class CallEntry:
    view: Call
    state: State
    arguments: JsonObject  # those that it runs with, also before its end has recorded them
    notes: list[Note]
    media: list[str] = field(default_factory=list)  # the type of each file in its result
    size: int = 0  # of its whole result, if the model was shown only a part
    line: int | None = None  # of the program that has made it
    code: str = ""  # of the program that it runs


@dataclass(slots=True)
class Entry:
    """A turn of the model, or a call."""

    id: str
    depth: int  # 0 in the root run, 1 in its children
    at: float
    seconds: float | None  # None if it has not run, or nobody measured it
    work: Span | None
    wait: Span | None = None  # for a person, or for a result
    turn: TurnEntry | None = None
    call: CallEntry | None = None


@dataclass(slots=True)
class Timeline:
    run: Run[Any]
    entries: list[Entry]
    calls: int
    seconds: float  # of work, up to now
    can_resume: bool
    is_dry: bool

    @property
    def conversation(self) -> str:
        """Return the conversation's name, which is empty for a run that was given none."""
        name = self.run.conversation
        return "" if name == f"(run {self.run.id})" else name


async def load_timeline(store: Store, run_id: str, user: Principal | None = None) -> Timeline:
    """Read the timeline of this run, or of its root if it is a child."""
    row = await store.run_row(run_id, user)
    conversation, facts = await store.fold_run(row)
    state = conversation.runs[row.root]
    run = run_view(state, conversation, price=price_of)
    run.pending = await as_of_now(store.database, run.pending, conversation)
    entries = list(_Entries(facts, conversation.redactor).of_run(state, run, 0))
    is_at_work = await store.is_being_advanced(row.conversation)
    if row.kind != "agent":  # between its calls, a Toolbox's run does nothing
        seconds = sum(entry.seconds or 0 for entry in entries if not entry.depth)
    else:
        is_running = is_at_work and state.status == "running"
        seconds = state.seconds + is_running * max(time.time() - state.updated, 0)
    can_resume = not is_at_work and _can_resume(state)
    if can_resume and state.ended and state.ended.resumable and not state.background:
        can_resume = not await store.is_overtaken(row.root)
    calls = count_calls(state.calls)
    return Timeline(run, entries, calls, seconds, can_resume, state.submitted.dry_run)


async def has_background_calls(store: Store, run_id: str) -> bool:
    try:
        return bool((await store.load_run(run_id))[0].background)
    except DamagedRecord:  # such a run can still be cancelled
        return False


def _can_resume(run: RunState) -> bool:
    if run.submitted.kind != "agent" or run.submitted.needs:
        return False
    now = time.time()
    if run.has_untold_ending or (run.background_due(now) or now + 1) <= now:
        return True
    return run.ended.resumable if run.ended else not run.is_at_rest()


def current_arguments(call: CallState, redactor: Redactor) -> JsonObject:
    """Return a call's arguments, with a person's edit that has yet to run."""
    edited = call.decision.arguments if call.decision and call.status == "approved" else None
    return redactor.arguments(call.checked, edited)


class _Entries:
    def __init__(self, facts: Sequence[Fact], redactor: Redactor) -> None:
        self._redactor, self._history = redactor, facts_by_call(facts)
        self._turns: dict[str, list[TurnTaken]] = defaultdict(list)
        for fact in facts:
            if isinstance(fact, TurnTaken):
                self._turns[fact.run].append(fact)

    def of_run(self, state: RunState, run: Run[Any], depth: int) -> Iterator[Entry]:
        views = {call.id: call for call in run.calls}
        # A Toolbox's calls, a provider's own and a program's are in no turn.
        outside = deque(call for call in state.calls.values() if call.proposed or call.site)
        for taken in self._turns[state.id]:
            while outside and outside[0].at <= taken.at:
                call = outside.popleft()
                yield from self._of_call(call, views[call.id], depth)
            yield self._of_turn(taken, depth)
            for proposal in taken.calls:
                call = state.calls[proposal.id]
                yield from self._of_call(call, views[call.id], depth, proposal.secret)
        for call in outside:
            secret = call.site.proposal.secret if call.site else None
            yield from self._of_call(call, views[call.id], depth, secret)

    def _of_turn(self, taken: TurnTaken, depth: int) -> Entry:
        turn, began, mask = taken.turn, taken.at - taken.seconds, self._redactor.text
        said = TurnEntry(
            mask(turn.text),
            mask(turn.reasoning),
            mask(turn.commentary),
            len(taken.calls),
            turn.usage,
        )
        name = f"{taken.run}-{taken.step}"
        return Entry(name, depth, began, taken.seconds, (began, taken.at), turn=said)

    def _of_call(
        self, call: CallState, view: Call, depth: int, secret: tuple[str, ...] | None = None
    ) -> Iterator[Entry]:
        """Yield a call's entries. `secret` is what to hide until it is validated, if known."""
        arguments = current_arguments(call, self._redactor)
        if call.status == "proposed" and secret is not None:
            arguments = self._redactor.arguments(Checked(_as_proposed(call), secret=secret))
        notes = notes_of(call, self._history[call.id], self._redactor)
        shown = CallEntry(view, state_of(call, view), arguments, notes)
        shown.line = call.site.line if call.site else None
        shown.code = view.child.prompt if view.child and call.child and call.child.program else ""
        if call.outcome and not call.has_secret_result:
            shown.media = [each.mime_type for each in call.outcome.media]
            shown.size = call.outcome.size
        seconds = view.seconds or None
        yield Entry(call.id, depth, call.at, seconds, _work(call), _wait(call), call=shown)
        if call.child and view.child:
            yield from self.of_run(call.child, view.child, depth + 1)


def _as_proposed(call: CallState) -> JsonObject:
    try:
        return msgspec.json.decode(call.raw_arguments, type=JsonObject)
    except (ValueError, RecursionError):
        return {}


def _work(call: CallState) -> Span | None:
    if call.child:
        return call.child.submitted.at, call.finished.at if call.finished else call.child.updated
    if call.deferral:  # the rest of its time is a wait
        return (call.started or call.deferral).at, call.deferral.at
    if call.finished:
        return call.finished.at - call.finished.seconds, call.finished.at
    return (call.started.at, call.started.at) if call.started else None


def _wait(call: CallState) -> Span | None:
    if call.deferral:
        end = call.finished or call.completion
        since = (call.question or call.deferral).at
        return since, max(end.at, since) if end else float("inf")
    if not call.question:
        return None
    answer = call.decision or call.finished
    return call.question.at, answer.at if answer else float("inf")
