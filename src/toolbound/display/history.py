"""What has happened to one call, in words: each question, each decision, and how it stands."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from toolbound.core import facts, tally
from toolbound.core.call import CallState, words_of
from toolbound.core.fact_parts import Checked, Progress
from toolbound.core.messages import JsonObject
from toolbound.core.redaction import Redactor
from toolbound.core.results import to_json
from toolbound.core.views import Call
from toolbound.display.wording import State, call_state, duration, listed

_STAND_INS = {
    tally.CANCELLED: State("cancelled", "faint"),
    tally.DRY: State("previewed only", "faint"),
    tally.REDELIVERED: State("delivered again", "faint"),
}


class Note(NamedTuple):
    at: float
    text: str
    is_decision: bool = False  # a person's, or the application's in their place


def state_of(call: CallState, view: Call) -> State:
    """Say how a call stands, in the words by which figures count it."""
    if call.status == "finished" and call.finished:
        return _STAND_INS.get(tally.code_of(call, call.finished) or "") or call_state(view)
    if call.status == "proposed" and call.child and call.child.status == "waiting":
        return State("waiting", "warn")
    if call.status == "proposed":
        return State("under way", "accent") if call.run.status == "running" else call_state(view)
    return State("its result has come", "accent") if call.has_result_to_take else call_state(view)


def changed_names(before: JsonObject, after: JsonObject) -> list[str]:
    """Name the arguments that differ. To Python 1 equals true, so they are compared as JSON."""
    return [
        name
        for name in before | after
        if name not in before.keys() & after.keys() or to_json(before[name]) != to_json(after[name])
    ]


def notes_of(call: CallState, history: Iterable[facts.CallBase], redactor: Redactor) -> list[Note]:
    """Tell all of a call's facts, not only the latest of each kind that its state keeps."""
    notes: list[Note] = []
    held = None
    for fact in history:
        held = fact if isinstance(fact, facts.CallHeld) else held
        if isinstance(fact, facts.CallDecided) and held:
            notes += [Note(fact.at, text, True) for text in _decision(fact, held, redactor)]
        else:
            is_decision = isinstance(fact, facts.CallCompleted | facts.CallSettled)
            notes += [Note(fact.at, text, is_decision) for text in _told(fact, call, redactor)]
    return notes


def _told(fact: facts.CallBase, call: CallState, redactor: Redactor) -> Iterator[str]:
    match fact:
        case facts.CallHeld():
            yield f"Held{_then(words_of(fact, call.tool), redactor)}"
        case facts.CallStarted() if fact.claim > 1:
            yield "Another process has taken it over."
        case facts.CallStarted() if fact.approval and fact.approval != call.id:
            yield f"It ran under the approval of {fact.approval}."
        case facts.CallDetached():
            yield "It went on in the background, and the model was told that it was under way."
        case facts.CallDeferred():
            yield f"Deferred{_then(fact.note, redactor)}"
        case facts.CallCompleted():
            yield f"Completed by {fact.by}{' with an error' if fact.error else ''}."
        case facts.CallSettled() if fact.how != "completed":
            how = f"Resolved by {fact.by}" if fact.by else f"Settled ({fact.how})"
            effect = {"yes": "took", "no": "did not take"}.get(fact.outcome.applied or "")
            yield how + _then(fact.note, redactor) + (f" (It {effect} effect.)" if effect else "")
        case facts.CallFinished():
            yield from _ending(fact, redactor)


def _ending(fact: facts.CallFinished, redactor: Redactor) -> Iterator[str]:
    for repair in fact.checked.repairs if fact.checked else ():
        yield f"Repaired{_then(repair, redactor)}"
    if fact.would_ask:
        yield f"A person would have been asked{_then(fact.would_ask, redactor)}"
    for report in fact.progress:
        yield f"It had reported{_then(_progress(report), redactor)}"
    if fact.attempts > 1:
        yield f"It took {fact.attempts} attempts."
    if fact.outcome.hands_to:
        yield f"The conversation was handed to {fact.outcome.hands_to}."


def _progress(report: Progress) -> str:
    total = "" if report.total is None else f" of {report.total}"
    return f"{report.message} {'' if report.done is None else f'({report.done}{total})'}".strip()


def _decision(fact: facts.CallDecided, held: facts.CallHeld, redactor: Redactor) -> Iterator[str]:
    if fact.lapsed:
        yield "Nobody decided: the reason to ask went away."
        return
    verdict, after = "Approved" if fact.approved else "Denied", duration(fact.at - held.at)
    yield f"{verdict} by {fact.by} after {after}{_then(fact.reason, redactor)}"
    if fact.arguments is not None:
        yield f"Changed: {_changes(held.checked, fact.arguments, redactor)}"
    if fact.remember:
        yield "Remembered: this tool is asked no more such questions in this conversation."


def _changes(asked: Checked, edited: JsonObject, redactor: Redactor) -> str:
    names = changed_names(asked.arguments, edited)
    now, before = (
        listed(redactor.arguments(asked, {name: values[name] for name in names if name in values}))
        for values in (edited, asked.arguments)
    )
    return (now or "left out") + (before and f" (was {before})")


def _then(text: str, redactor: Redactor) -> str:
    return f": {redactor.text(text)}" if text else "."
