"""One run as a list of what happened, in order, with child runs in place."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from toolbound.core.call import CallState, words_of
from toolbound.core.errors import DamagedRecord
from toolbound.core.facts import TurnTaken
from toolbound.core.messages import Usage
from toolbound.core.principal import Principal
from toolbound.core.redaction import Redactor
from toolbound.core.run import RunState
from toolbound.core.views import Call, Run, run_view
from toolbound.display.wording import duration, listed
from toolbound.models.pricing import price_of
from toolbound.store.store import Store
from toolbound.store.waiting import as_of_now

Span = tuple[float, float]


@dataclass(slots=True)
class Entry:
    """A turn of the model, or a call."""

    id: str
    depth: int  # 0 in the root run, 1 in its children
    work: Span | None = None
    wait: Span | None = None  # for a person, or for a result
    call: Call | None = None
    notes: list[str] = field(default_factory=list)  # of a call: why it was held, who decided
    text: str = ""  # of a turn
    proposed: int = 0
    usage: Usage = field(default_factory=Usage)


@dataclass(slots=True)
class Timeline:
    run: Run[Any]
    entries: list[Entry]
    can_resume: bool
    is_dry: bool

    @property
    def conversation(self) -> str:
        """Empty for a run that was given none."""
        name = self.run.conversation
        return "" if name == f"(run {self.run.id})" else name


async def load_timeline(store: Store, run_id: str, user: Principal | None = None) -> Timeline:
    """The timeline of this run, or of its root if it is a child."""
    row = await store.run_row(run_id, user)
    turns: dict[str, list[TurnTaken]] = defaultdict(list)

    conversation, facts = await store.fold_run(row)
    for fact in facts:
        if isinstance(fact, TurnTaken):
            turns[fact.run].append(fact)
    state = conversation.runs[row.root]
    run = run_view(state, conversation, price=price_of)
    run.pending = await as_of_now(store.database, run.pending, conversation)
    entries = list(_entries(state, run, turns, conversation.redactor, 0))
    return Timeline(run, entries, _can_resume(state), state.submitted.dry_run)


async def has_background_calls(store: Store, run_id: str) -> bool:
    try:
        return bool((await store.load_run(run_id))[0].background)
    except DamagedRecord:  # such a run can still be cancelled
        return False


def _can_resume(run: RunState) -> bool:
    if run.ended:
        now = time.time()
        is_due = run.has_untold_ending or (run.background_due(now) or now + 1) <= now
        is_ours = run.submitted.kind == "agent" and is_due
        return (run.ended.resumable or is_ours) and not run.submitted.needs
    return (
        run.submitted.kind == "agent"
        and not run.submitted.needs
        and (run.status != "waiting" or run.has_news)
    )


def _entries(
    state: RunState,
    run: Run[Any],
    turns: dict[str, list[TurnTaken]],
    redactor: Redactor,
    depth: int,
) -> Iterator[Entry]:
    views = {call.id: call for call in run.calls}

    def of_call(call_id: str) -> Iterator[Entry]:
        call, view = state.calls[call_id], views.pop(call_id)
        notes = list(_notes(call, view, redactor))
        yield Entry(call_id, depth, _work(call), _wait(call), view, notes)
        if call.child and view.child:
            yield from _entries(call.child, view.child, turns, redactor, depth + 1)

    hosted = deque(call for call in state.calls.values() if call.is_hosted)
    for taken in turns[state.id]:
        while hosted and hosted[0].at <= taken.at:
            yield from of_call(hosted.popleft().id)
        yield Entry(
            f"{state.id}-{taken.step}",
            depth,
            (taken.at - taken.seconds, taken.at),
            text=redactor.value(taken.turn.text),
            proposed=len(taken.calls),
            usage=taken.turn.usage,
        )
        for proposal in taken.calls:
            yield from of_call(proposal.id)
    for call_id in list(views):  # a Toolbox's calls belong to no turn
        yield from of_call(call_id)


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


def _notes(call: CallState, view: Call, redactor: Redactor) -> Iterator[str]:
    def told(text: str) -> str:
        return f": {redactor.value(text)}" if text else "."

    for repair in view.repairs:
        yield f"Repaired{told(repair)}"
    if view.would_ask:
        yield f"A person would have been asked{told(view.would_ask)}"
    if held := call.question:
        yield f"Held{told(words_of(held, call.tool))}"
        if call.decision and call.decision.lapsed:
            yield "Nobody decided: the reason to ask went away."
        elif decided := call.decision:
            verdict = "Approved" if decided.approved else "Denied"
            after = duration(decided.at - held.at)
            yield f"{verdict} by {decided.by} after {after}{told(decided.reason)}"
            if decided.arguments:
                yield f"Changed: {_changes(held.checked.arguments, call, redactor)}"
    if call.detached:
        yield "It went on in the background, and the model was told that it was under way."
    if call.deferral:
        yield f"Deferred{told(call.deferral.note)}"
    if call.completion:
        yield f"Completed by {call.completion.by}."
    if view.attempts > 1:
        yield f"It took {view.attempts} attempts."
    if (settled := call.settlement) and settled.how != "completed":
        how = f"Resolved by {settled.by}" if settled.by else f"Settled ({settled.how})"
        yield f"{how}{told(settled.note)}"


def _changes(asked: dict[str, Any], call: CallState, redactor: Redactor) -> str:
    assert call.decision and call.decision.arguments and call.checked
    changed = {n: value for n, value in call.decision.arguments.items() if asked.get(n) != value}
    was = {name: asked[name] for name in changed if name in asked}
    now, before = (redactor.arguments(call.checked, values) for values in (changed, was))
    return listed(now) + (f" (was {listed(before)})" if was else "")
