"""Telling one listener of a run and its children: here facts and live pieces become events.

A turn's pieces may reach a listener in part or not at all. The turn's fact then supplies the rest,
so that a live listener, a follower in another process and a later replay all get the same text.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from toolbound.core import events, facts
from toolbound.core.call import CallState
from toolbound.core.conversation import Conversation
from toolbound.core.events import Event
from toolbound.core.fact_parts import Checked, Progress
from toolbound.core.live import Piece, Running, position_after
from toolbound.core.run import RunState
from toolbound.core.views import call_view, citation_views, pending_view

_DELTAS: dict[str, Callable[[str], Event]] = {
    "text": events.TextDelta,
    "reasoning": events.ReasoningDelta,
    "commentary": events.CommentaryDelta,
}


class Narrator:
    def __init__(
        self, state: Conversation, root: str, emit: Callable[[Event], None], after: int = 0
    ) -> None:
        self.state = state  # its redactor must have been loaded
        self.seq = 0  # of the last fact that it has seen
        self._root, self._emit = root, emit
        self._told_until, was_in_a_turn = divmod(after, 2)
        # If it was, the runs whose first turn since has been told anew.
        self._retold: set[str] | None = set() if was_in_a_turn else None
        # What has been told of each run's open turn, by channel, and for arguments by call.
        self._turns: dict[str, defaultdict[str, list[str]]] = {}
        self._calls: dict[str, int] = {}  # of each running call, the last report told

    def hear(self, piece: Piece) -> None:
        run = self.state.runs.get(piece.run)
        if run is None or (run.root.id if run.served else piece.run) != self._root:
            return
        if isinstance(piece, Running):
            call = self.state.calls.get(piece.call)  # None for a read whose turn still streams
            if not (call and (call.finished or call.deferral)):
                self._tell(self._running(piece, run))
        elif piece.step != run.own_steps:
            return
        elif piece.channel == "restart":
            self._turns.pop(piece.run, None)
            self._tell([_of_run(run, events.TextDiscarded())])
        # A secret may straddle two pieces, so all but the answer then waits for the turn's end.
        elif (piece.channel == "text" and not run.served) or not self.state.redactor:
            if (told := self._turns.get(piece.run)) is None:
                told = self._turns[piece.run] = defaultdict(list)
                self._tell(self._discard_earlier_half(run))
            told[piece.call or piece.channel].append(piece.delta)
            event: Event
            if piece.call:
                event = events.ArgumentsDelta(piece.call, piece.tool, piece.delta)
            else:
                event = _DELTAS[piece.channel](piece.delta)
                event = _of_run(run, event) if run.served else event
            event.position = position_after(self.seq, True)
            self._emit(event)

    def read(self, seq: int, fact: facts.Fact) -> None:
        """Tell of a fact that the state has taken in."""
        # A background call outlasts its child run, so a call is found by its own id.
        call = self.state.calls.get(fact.call) if isinstance(fact, facts.CallBase) else None
        run, found = call.run if call else self.state.runs.get(fact.run), []
        if run and seq > self._told_until and run.root.id == self._root:
            found = list(self._of_call(fact, call) if call else self._events_of(fact, run))
        if len(found) > 1:  # whoever goes on from one of these must be told of this fact again
            self._tell(found[:-1], is_in_a_turn=isinstance(fact, facts.TurnTaken))
        self.seq = seq
        self._tell(found[-1:])

    def _tell(self, found: Iterable[Event], *, is_in_a_turn: bool = False) -> None:
        for event in found:
            is_half_told = is_in_a_turn or bool(self._turns)
            event.position = position_after(self.seq, is_in_a_turn=is_half_told)
            self._emit(event)

    def _events_of(self, fact: facts.Fact, run: RunState) -> Iterator[Event]:
        if isinstance(fact, facts.TurnTaken):
            yield from (_of_run(run, event) for event in self._rest_of_turn(fact, run))
        elif isinstance(fact, facts.ModelCorrected):
            yield _of_run(run, events.TextDiscarded())
        elif isinstance(fact, facts.RunEnded) and fact.resumable:
            if self._turns.pop(run.id, None) or self._discard_earlier_half(run):
                yield events.TextDiscarded()  # a resume takes that turn anew
        elif isinstance(fact, facts.HandedOff):
            yield _of_run(run, events.HandedOff(fact.to))
        elif isinstance(fact, facts.RunResumed):
            if self._turns.pop(run.id, None):  # its worker died in the middle of the turn
                yield _of_run(run, events.TextDiscarded())
            if call := run.served:
                given = {"code" if run.program else "prompt": run.submitted.prompt}
                yield from self._began(call, Checked(given))
            else:
                yield events.RunStarted(run.id, self.state.name)

    def _of_call(self, fact: facts.Fact, call: CallState) -> Iterator[Event]:
        redactor = self.state.redactor
        if isinstance(fact, facts.CallFinished):
            is_told = call.id in self._calls and not fact.progress
            if not is_told and fact.attempts and call.checked and not call.deferral:
                yield from self._began(call, call.checked, *fact.progress)
            self._calls.pop(call.id, None)
            yield events.CallFinished(call_view(call, self.state))
        elif isinstance(fact, facts.CallDeferred):
            yield from self._began(call, fact.checked)
            if call.status == "deferred" and call.waits_until:
                yield events.CallDeferred(pending_view(call, redactor))
        # In a replay, a question that has been answered since is left out.
        elif isinstance(fact, facts.CallHeld) and call.status == "waiting":
            is_latest = call.times_asked == fact.asked_before + 1
            if is_latest:
                yield events.ApprovalNeeded(pending_view(call, redactor))

    def _began(self, call: CallState, checked: Checked, *reports: Progress) -> Iterator[Event]:
        if reports or call.id not in self._calls:
            for progress in reports or (None,):
                piece = Running(call.run.id, call.id, call.tool, checked, progress)
                yield from self._running(piece, call.run)

    def _running(self, piece: Running, run: RunState) -> Iterator[Event]:
        redactor, progress = self.state.redactor, piece.progress
        if piece.call not in self._calls:
            self._calls[piece.call] = 0
            shown = redactor.arguments(piece.checked)
            yield events.CallStarted(piece.call, piece.tool, shown, run.submitted.parent)
        if progress and progress.number > self._calls[piece.call]:
            self._calls[piece.call] = progress.number
            message = redactor.text(progress.message)
            yield events.CallProgress(
                piece.call, piece.tool, message, progress.done, progress.total
            )

    def _rest_of_turn(self, fact: facts.TurnTaken, run: RunState) -> Iterator[Event]:
        turn, pieces, mask = fact.turn, self._turns.pop(run.id, None), self.state.redactor.text
        told = {key: "".join(deltas) for key, deltas in (pieces or {}).items()}
        said = {"reasoning": turn.reasoning, "commentary": turn.commentary, "text": turn.text}
        calls = {ours.id: wire for ours, wire in zip(fact.calls, turn.calls, strict=True)}
        is_borne_out = all(
            key in calls or (key in said and said[key].startswith(start))
            for key, start in told.items()
        )
        if not is_borne_out or (pieces is None and self._discard_earlier_half(run)):
            yield events.TextDiscarded()
            told = {}
        for channel, whole in said.items():
            if rest := whole[len(told.get(channel, "")) :]:
                is_answer = channel == "text" and not run.served
                yield _DELTAS[channel](rest if is_answer else mask(rest))
        for call_id, start in told.items():
            call = calls.get(call_id)
            if call and call.arguments != start and call.arguments.startswith(start):
                yield events.ArgumentsDelta(call_id, call.name, mask(call.arguments[len(start) :]))
        if turn.citations:
            yield events.Cited(citation_views(turn.citations, self.state.redactor))

    def _discard_earlier_half(self, run: RunState) -> list[Event]:
        """Void what a follower was told of a turn, before it went on from a position in it."""
        if self._retold is None or run.id in self._retold:
            return []
        self._retold.add(run.id)
        return [_of_run(run, events.TextDiscarded())]


def _of_run(run: RunState, event: Event) -> Event:
    return events.ChildOutput(run.served.id, event) if run.served else event
