"""A stream is only a reader of the journal: here facts become events."""

from collections.abc import Iterator
from contextlib import contextmanager

from toolbound.calls.session import EventSink
from toolbound.core import events, facts
from toolbound.core.conversation import Conversation
from toolbound.core.run import RunState
from toolbound.core.views import call_view, pending_view
from toolbound.store.journal import Journal

_REPORTED = (facts.CallFinished, facts.CallHeld, facts.CallDeferred)


@contextmanager
def reporting(
    journal: Journal, root: str, sink: EventSink | None, *, with_text: bool = False
) -> Iterator[None]:
    """Emit the events of one run and its children. A follower gets each turn's text whole.

    The journal's redactor must have been loaded.
    """
    if sink is None:
        yield
        return
    state = journal.state

    def watch(fact: facts.Fact) -> None:
        if isinstance(fact, _REPORTED):
            call = state.calls.get(fact.call)
            if call and call.run.root.id == root:
                if isinstance(fact, facts.CallFinished):
                    sink.emit(events.CallFinished(call_view(call, state)))
                elif isinstance(fact, facts.CallHeld):
                    sink.emit(events.ApprovalNeeded(pending_view(call, state.redactor)))
                else:
                    sink.emit(events.CallDeferred(pending_view(call, state.redactor)))
        elif fact.run == root and isinstance(fact, facts.RunResumed):
            sink.emit(events.RunStarted(root, state.name))
        elif (
            fact.run == root and with_text and isinstance(fact, facts.TurnTaken) and fact.turn.text
        ):
            sink.emit(events.TextDelta(fact.turn.text))

    journal.watchers.append(watch)
    try:
        yield
    finally:
        journal.watchers.remove(watch)


def replay(run: RunState, state: Conversation, sink: EventSink) -> None:
    """Bring a follower who comes late up to date."""
    if run.status == "queued":
        return
    sink.emit(events.RunStarted(run.id, state.name))
    for call in run.calls.values():
        if call.finished:
            sink.emit(events.CallFinished(call_view(call, state)))
    if run.text:
        sink.emit(events.TextDelta(run.text))
    for call in (*run.background_calls(), *run.open_calls()):
        if call.waits_until:
            event = events.ApprovalNeeded if call.status == "waiting" else events.CallDeferred
            sink.emit(event(pending_view(call, state.redactor)))
