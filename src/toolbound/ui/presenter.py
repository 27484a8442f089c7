"""Turning a run's events into what one client is shown, whichever protocol it speaks."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from toolbound import events
from toolbound.core.errors import CallError, Code
from toolbound.core.live import is_in_a_turn
from toolbound.core.principal import Principal
from toolbound.core.views import Call, Pending, Run
from toolbound.display.waiting import kind_of, second_person_scopes
from toolbound.ui.encoder import Encoder, Text, TextKind
from toolbound.ui.posts import AGAIN, ShownCall

_MAY_HAVE_RUN = "it may have been run already, in another tab or before a reload"
_OF_A_TURN = (
    events.TextDelta,
    events.ReasoningDelta,
    events.CommentaryDelta,
    events.ArgumentsDelta,
    events.Cited,
)
_NEVER_MADE = CallError(Code.CUT_OFF, "The run ended before this call was made.")


class Presenter:
    """Keeps what the client has been shown, so that nothing comes twice or out of place.

    `shown` are the calls that the client has from earlier responses. `is_first_to_get` tells
    whether no other client can have been handed the write of this id.
    """

    def __init__(
        self,
        encoder: Encoder,
        user: Principal,
        shown: Iterable[ShownCall] = (),
        is_first_to_get: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._encoder, self._user, self._is_first_to_get = encoder, user, is_first_to_get
        self._calls = {call.id: call for call in shown}
        self._texts: dict[str | None, Text] = {}  # the open ones, by parent
        self._waits: dict[str, tuple[str, str]] = {}  # by call: the question or deferral shown
        self._offered: set[str] = set()  # the calls that the client is to act on
        self._is_turn_over = True
        self._is_turn_whole = False  # it has been told to its end, but can still be discarded
        self._has_turn = bool(self._calls)

    def show(self, event: events.Event, parent: str | None = None) -> None:
        if not parent and isinstance(event, _OF_A_TURN):
            # In a replay, nothing else parts two turns whose call has gone into the background.
            self._is_turn_over |= self._is_turn_whole
            self._is_turn_whole = not is_in_a_turn(event.position)
        match event:
            case events.TextDelta():
                self._add_text("answer", parent, event.text)
            case events.ReasoningDelta():
                self._add_text("reasoning", parent, event.delta)
            case events.CommentaryDelta():
                self._add_text("commentary", parent, event.delta)
            case events.ArgumentsDelta():
                self._add_arguments(event.id, event.tool, event.delta)
            case events.ChildOutput():
                self.show(event.event, event.id)
            case events.TextDiscarded():
                self._discard(parent)
            case events.CallStarted():
                self._call(event.id, event.tool, event.arguments, event.parent)
            case events.CallProgress() if event.id in self._calls:
                progress = {"message": event.message, "done": event.done, "total": event.total}
                self._encoder.note("progress", event.id, {"toolCallId": event.id, **progress})
            case events.ApprovalNeeded():
                self.show_waiting(event.pending)
            case events.CallDeferred():
                self.show_waiting(event.deferred)
            case events.CallFinished():
                self._show_result(event.call)
            case events.Cited():
                for citation in event.citations:
                    self._encoder.cite(citation)
            case events.HandedOff():
                self._encoder.note("handoff", event.agent, {"agent": event.agent})
            case events.RunStarted():
                self._is_turn_over = True

    def show_state(self, run: Run[Any]) -> None:
        """Give the results that the client lacks of the calls that it has, and all that waits."""
        for call in _calls_of(run):
            if call.id in self._calls and _has_ended(call):
                self._show_result(call)
        for waiting in (*run.pending, *run.deferred):
            self.show_waiting(waiting)

    def finish(self, run: Run[Any], position: int) -> None:
        self.show_state(run)
        self._close_texts()
        made = {call.id for call in _calls_of(run)}
        for call in self._calls.values():
            if call.is_finished or call.id in self._offered:
                continue
            if call.deltas and call.id not in made:
                self._show_result(Call(call.id, run.id, call.tool, {}, "finished", _NEVER_MADE))
            elif call.deltas:  # it waits behind another call, and has had no event of its own
                self._call(call.id, call.tool, call.streamed_arguments() or {}, call.parent)
            elif call.is_stale:
                self._call(call.id, call.tool, call.arguments, call.parent)
        open_calls = [call for call in self._calls.values() if not call.is_finished]
        self._encoder.finish(run, position, [c for c in open_calls if c.id not in self._offered])

    def show_waiting(self, waiting: Pending) -> None:
        """Put a call to the user, hand it to the client, or say what else it waits for."""
        kind = kind_of(waiting)
        if self._waits.get(waiting.call_id) == (kind, waiting.id):
            return
        self._waits[waiting.call_id] = (kind, waiting.id)
        call = self._call(waiting.call_id, waiting.tool, waiting.arguments, waiting.parent)
        self._is_turn_over |= not call.parent
        approvers = second_person_scopes(waiting)
        is_write = waiting.idempotency_key is not None
        if kind == "approval" and not approvers:
            self._ask(call, waiting)
        elif not waiting.is_external:
            self._offered.discard(call.id)
            what = {"for": "approval", "approvers": approvers} if kind == "approval" else {}
            data = {"toolCallId": call.id, "for": "result", "note": waiting.note, **what}
            self._encoder.note("waiting", call.id, data)
        elif is_write and not self._is_first_to_get(call.id):
            self._ask(call, dataclasses.replace(waiting, id=call.id + AGAIN, reason=_MAY_HAVE_RUN))
        else:
            self._offered.add(call.id)
            self._encoder.hand_over(call, waiting)

    def _ask(self, call: ShownCall, question: Pending) -> None:
        call.is_asked = True
        self._offered.add(call.id)
        self._encoder.ask(call, question)

    def _add_text(self, kind: TextKind, parent: str | None, delta: str) -> None:
        if self._is_turn_over and not parent:
            self._start_turn()
        text = self._texts.get(parent)
        if text is None or text.kind != kind:
            self._close_text(parent)
            text = self._texts[parent] = Text(kind, parent)
            self._encoder.open_text(text)
        self._encoder.add_text(text, delta)

    def _add_arguments(self, call_id: str, tool: str, delta: str) -> None:
        if (call := self._calls.get(call_id)) is None:
            if self._is_turn_over:
                self._start_turn()
            self._close_text(None)
            call = self._calls[call_id] = ShownCall(call_id, tool)
            self._encoder.open_call(call)
        if call.arguments is None:
            call.deltas.append(delta)
            self._encoder.add_arguments(call, delta)

    def _start_turn(self) -> None:
        self._close_texts()
        for call in self._calls.values():
            if call.deltas:  # it has gone into the background behind another call
                self._call(call.id, call.tool, call.streamed_arguments() or {}, call.parent)
            call.is_in_step = False
        self._is_turn_over, self._has_turn = False, True
        self._encoder.start_turn()

    def _discard(self, parent: str | None) -> None:
        self._close_text(parent, is_discarded=True)
        if not parent and not self._is_turn_over:
            self._close_texts()
            self._is_turn_whole = False
            void = [call for call in self._calls.values() if call.is_in_step]
            self._encoder.discard_turn(void)
            for call in void:
                del self._calls[call.id]

    def _call(self, call_id: str, tool: str, arguments: Any, parent: str | None) -> ShownCall:
        """Return a call, once the client has it with these arguments."""
        if (call := self._calls.get(call_id)) is None:
            # With no delta to mark it, a turn is known to be new when all before it has ended.
            is_after_turn = self._is_turn_over and not parent and self._has_all_ended()
            if is_after_turn or not self._has_turn:
                self._is_turn_whole = False
                self._start_turn()
            self._close_text(parent)
            call = self._calls[call_id] = ShownCall(call_id, tool)
        call.parent = parent
        if call.is_stale or call.arguments != arguments:
            call.tool, call.arguments = tool, arguments
            self._encoder.show_call(call)
            call.is_stale, call.deltas = False, []
        return call

    def _has_all_ended(self) -> bool:
        return all(call.is_finished for call in self._calls.values() if call.is_in_step)

    def _show_result(self, finished: Call) -> None:
        call = self._calls.get(finished.id)
        if call is None or not call.is_finished:
            # A call that ends before it is validated has no arguments on record.
            had = call and (call.arguments or call.streamed_arguments())
            arguments = finished.arguments or had or {}
            call = self._call(finished.id, finished.tool, arguments, finished.parent)
            self._close_text(call.id)
            call.is_finished = True
            self._encoder.show_result(call, finished, finished.decided_by == self._user.id)
        self._is_turn_over |= not (finished.parent or finished.is_hosted)

    def _close_text(self, parent: str | None, is_discarded: bool = False) -> None:
        if text := self._texts.pop(parent, None):
            self._encoder.close_text(text, is_discarded)

    def _close_texts(self) -> None:
        for parent in list(self._texts):
            self._close_text(parent)


def _calls_of(run: Run[Any]) -> Iterator[Call]:
    for call in run.calls:
        if call.child:
            yield from _calls_of(call.child)
        yield call


def _has_ended(call: Call) -> bool:
    return call.status == "finished" or call.error is not None
