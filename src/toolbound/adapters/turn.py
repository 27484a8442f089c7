"""One reply of a framework's model, whose calls the framework hands over one by one.

The toolbox never runs a call that it was not handed. It only looks at how the write before
this one stands, and then runs this one, skips it, or has the framework pause.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from toolbound.adapters.answers import (
    NO_QUESTION,
    Answer,
    record_answer,
    record_lapsed_yes,
    stop_if_contradicted,
    stop_if_question_is_gone,
)
from toolbound.adapters.history import Call, Item, as_text, identity, mark_of
from toolbound.calls.closing import CANCELLED, OVERTAKEN, cut_short
from toolbound.calls.decisions import shown_question
from toolbound.calls.order import Predecessor, standing_after
from toolbound.calls.process import ask_in_advance, process_call
from toolbound.calls.results import deferred, finished
from toolbound.calls.session import RunSession
from toolbound.calls.validate import unvalidated
from toolbound.core.call import CallState
from toolbound.core.errors import Code
from toolbound.core.ids import digest
from toolbound.core.messages import ToolCall
from toolbound.core.values import clean
from toolbound.runs import direct
from toolbound.runs.batch import is_ordered
from toolbound.runs.deliveries import IncomingCall, delivered, propose
from toolbound.runs.proposals import proposal_of
from toolbound.runs.provision import provided

_SHOWN = ("id", "tool", "arguments", "reason", "preview", "sources")
_NOT_STARTED = ("proposed", "waiting", "approved")


class Progress(NamedTuple):
    """How far a call has come."""

    call: CallState
    asked: CallState | None = None  # its own question, if it waits for one
    is_behind: bool = False  # it waits for an earlier write of its turn
    deferred: CallState | None = None  # whose result it waits for: itself, a child's or a twin

    @property
    def waits(self) -> bool:
        return self.is_behind or bool(self.asked or self.deferred)

    @property
    def question_id(self) -> str:
        return self.asked.question_id if self.asked else NO_QUESTION


def _goes_on_unwatched(call: CallState | None) -> bool:
    """Tell whether a call waits for its result in the background, where nothing pauses for it."""
    return bool(call and call.deferral and call.is_background and call.is_direct)


def _was_taken_over(call: CallState) -> bool:
    error = call.outcome and call.outcome.waits_for and call.outcome.error
    return bool(error and error.code == Code.APPROVAL_REQUIRED)


@dataclass(frozen=True, slots=True)
class Turn:
    session: RunSession
    run_id: str | None  # None if no message of the user is known for it
    key: str  # tells it from the run's other turns, and is the same when it is delivered again
    calls: Sequence[Call]  # those for the toolbox, and any that name no tool
    earlier: Callable[[], Iterable[Item]]  # the history before it
    cut_off: bool = False
    is_named: bool = False  # a new message ends what waits in its conversation

    def is_write(self, index: int) -> bool:
        call, tools = self.calls[index], self.session.tools
        name = tools.declared_name(call.name)
        if name == tools.caller.name:
            name = proposal_of(ToolCall(name, as_text(call.arguments)), tools).tool or name
        return is_ordered(name, tools)

    def previous_write(self, index: int) -> int | None:
        """Return the write that this call must follow. A read follows none."""
        before = range(index - 1, -1, -1) if self.is_write(index) else ()
        return next(filter(self.is_write, before), None)

    async def find(self, index: int) -> CallState | None:
        """Return the call as an earlier delivery has left it."""
        return await delivered(self._incoming(index, None), self.session.journal)

    async def find_deferred(self, index: int) -> CallState | None:
        """Return the deferred call whose result is this call's, also if that wait has ended."""
        call = await self.find(index)
        if call is None or call.deferral:
            return call
        awaited = (await direct.answer(call, self.session.journal)).deferred
        earlier = [await self.find(other) for other in range(index)] if awaited else []
        return awaited if awaited and awaited.top not in earlier else None

    async def standing(
        self, index: int, is_paused: Callable[[int], Awaitable[bool]]
    ) -> Predecessor:
        """Say how the writes before this call stand.

        If the previous one has no result, `is_paused` waits until the framework is done with it
        for now, and tells whether it will be handed over again. If not, it never takes effect.
        """
        if (previous := self.previous_write(index)) is None:
            return "done"
        call = await self.find(previous)
        may_be_completed = call and call.deferral and call.status == "unknown"
        standing = standing_after(call, "done") if call else "waiting"
        if standing != "waiting" and not may_be_completed:
            return standing
        will_return = await is_paused(previous)
        await self.session.journal.refresh()
        call = await self.find(previous)
        standing = standing_after(call, "done") if call else "failed"
        if standing == "waiting" and not will_return:
            # A deferred write takes effect elsewhere, without being handed over again.
            awaited = await self._awaited_by(previous)
            return "waiting" if awaited and awaited.deferral else "failed"
        return standing

    async def run(
        self, index: int, arguments: Any, standing: Predecessor, answers: Sequence[Answer] = ()
    ) -> Progress:
        """Pass on any answer to the call's question, and take the call as far as it can go."""
        session = self.session
        position = session.journal.seq
        call = await self._propose(index, arguments)
        awaited = await self._awaited(index) if standing == "waiting" else None
        await self._end_if_given_up(index, call, awaited)
        if answers and not call.finished:
            await self._pass_on(index, call, standing, answers, position)
        await direct.process_direct(call, session, standing, awaited)
        asked = (await direct.answer(call, session.journal)).asked
        while standing != "waiting" and not asked and _was_taken_over(call):
            # An identical call of another run has just taken the approval over, so wait for it.
            call = await self._propose(index, arguments)
            await direct.process_direct(call, session, standing)
            asked = (await direct.answer(call, session.journal)).asked
        is_behind = standing == "waiting" and standing_after(call, "done") == "waiting"
        asked = await self._own(index, call, asked)
        if is_behind:
            return Progress(call, asked, not _goes_on_unwatched(awaited))
        waiting = (await direct.answer(call, session.journal)).deferred
        return Progress(call, asked, deferred=None if _goes_on_unwatched(waiting) else waiting)

    async def ask(self, index: int, arguments: Any, standing: Predecessor) -> Progress:
        """Put the call's question, if it has one, and run nothing."""
        call = await self._propose(index, arguments)
        awaited = await self._awaited(index) if standing == "waiting" else None
        if standing == "failed" or await self._is_given_up(index) or _goes_on_unwatched(awaited):
            return Progress(call)
        if call.status in ("waiting", "approved") and not call.child:
            async with provided(self.session) as session:
                await process_call(call, session, standing, "ask")  # things may have changed
        asked = await self._question(index, call, standing)
        return Progress(call, asked, standing == "waiting" and not call.finished)

    async def reject(self, index: int, answer: Answer) -> None:
        """Deny a call that the framework has rejected, and so will not hand over again."""
        call = await self._propose(index, self.calls[index].arguments)
        was_asked = answer.question != NO_QUESTION
        asked = await self._question(index, call, "done") if was_asked else direct.question_of(call)
        if asked:
            await record_answer(answer, asked, self.session)
        if asked or call.status == "denied":
            await direct.process_direct(call, self.session, "failed")
        await stop_if_contradicted(answer, call, self.session)

    async def describe(self, progress: Progress) -> dict[str, Any]:
        """Say why a call waits, as plain JSON that every framework can store."""
        call, journal = progress.call, self.session.journal
        awaited = progress.asked or progress.deferred
        if awaited and (pending := await shown_question(journal, awaited)):
            shown = {field: getattr(pending, field) for field in _SHOWN}
            shown["approvers"] = list(pending.approvers)
            if progress.asked:
                return shown | {"waits_for": "approval"}
            return shown | {
                "waits_for": "result",
                "note": pending.note,
                "is_external": pending.is_external,
            }
        tool = self.session.tools.by_name.get(call.tool)
        checked = call.checked or unvalidated(call.raw_arguments, [tool] if tool else [])
        return dict.fromkeys(_SHOWN) | {
            "tool": call.tool,
            "arguments": (await journal.redactor()).arguments(checked),
            "waits_for": "earlier call",
            "reason": "an earlier write of the same turn waits for a person or a result",
            "sources": {},
            "approvers": [],
        }

    def _incoming(self, index: int, arguments: Any) -> IncomingCall:
        call, scope = self.calls[index], self.session.run.scope
        receipt = digest(scope, self.run_id, clean(self.key), index, identity(call))
        made = ToolCall(call.name, as_text(arguments or "{}"))
        return IncomingCall(made, (receipt,), self.cut_off)

    async def _propose(self, index: int, arguments: Any) -> CallState:
        incoming = self._incoming(index, arguments)
        # The model wrote the whole turn at once, so it had read no result of the earlier calls.
        others = [await self.find(other) for other in {0, index - 1} if 0 <= other < index]
        position = min((other.position for other in others if other), default=0)
        mark = mark_of(self.calls[index], self.earlier()) if self.is_write(index) else ""
        incoming = incoming._replace(position=position, mark=mark)
        (call,) = await propose([incoming], self.session, self.session.run.id == self.run_id)
        return call

    async def _is_given_up(self, index: int) -> bool:
        """Tell whether the run was cancelled, or overtaken while this call waited for a result."""
        run = self.session.run
        if run.status == "cancelled":
            return True
        previous = self.previous_write(index) if run.ended and self.is_named else None
        return previous is not None and await self.find_deferred(previous) is not None

    async def _end_if_given_up(
        self, index: int, call: CallState, awaited: CallState | None
    ) -> None:
        """End a call that has not started, if nobody wants it or nothing would come back for it."""
        if await self._is_given_up(index):
            reason = CANCELLED if self.session.run.status == "cancelled" else OVERTAKEN
            ending = cut_short(call, reason)
        elif awaited and _goes_on_unwatched(awaited):
            ending = finished(call, deferred(awaited.id, is_behind=True))
        else:
            return
        await self.session.journal.commit(
            lambda: [ending] if call.status in _NOT_STARTED and not call.child else []
        )

    async def _pass_on(
        self,
        index: int,
        call: CallState,
        standing: Predecessor,
        answers: Sequence[Answer],
        position: int,
    ) -> None:
        await record_lapsed_yes(answers[-1], call, position, self.session)
        if call.status in ("approved", "deferred") and not call.child:
            own = [a for a in answers if a.question in (None, NO_QUESTION, call.question_id)]
            if call.deferral:  # it is then shown by its own id, and not its question's
                own = [a for a in answers if a.question == call.id]
            if own:
                await stop_if_contradicted(own[-1], call, self.session)
        elif any(answer.question != NO_QUESTION for answer in answers):
            asked = await self._question(index, call, standing)
            if asked and (own := [a for a in answers if a.counts_for(asked, position)]):
                await record_answer(own[-1], asked, self.session)
            elif not asked:
                await stop_if_question_is_gone(answers[-1], call, self.session)

    async def _question(
        self, index: int, call: CallState, standing: Predecessor
    ) -> CallState | None:
        if not (asked := direct.question_of(call)):
            async with provided(self.session) as session:
                asked = await ask_in_advance(call, session, standing)
        return await self._own(index, call, asked)

    async def _own(self, index: int, call: CallState, asked: CallState | None) -> CallState | None:
        """Return `asked` unless it is the question of an earlier write of this turn.

        A call shares the question of an identical one from another turn.
        """
        if asked is None or asked.top is call:
            return asked
        earlier = self.previous_write(index)
        while earlier is not None:
            if await self._awaited_by(earlier) is asked:
                return None
            earlier = self.previous_write(earlier)
        return asked

    async def _awaited(self, index: int) -> CallState | None:
        """Return the nearest question or deferred call that holds up this call."""
        earlier = self.previous_write(index)
        while earlier is not None:
            if awaited := await self._awaited_by(earlier):
                return awaited
            earlier = self.previous_write(earlier)
        return None

    async def _awaited_by(self, index: int) -> CallState | None:
        call = await self.find(index)
        return (await direct.answer(call, self.session.journal)).awaited if call else None
