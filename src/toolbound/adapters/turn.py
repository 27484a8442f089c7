"""One reply of a framework's model, whose calls the framework hands over one by one.

The toolbox never runs a call that it was not handed. It only looks at how the write before
this one stands, and then runs this one, skips it, or has the framework pause.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from toolbound.adapters.answers import NO_QUESTION, Answer, record_answer, stop_if_contradicted
from toolbound.adapters.history import Call, Item, as_text, identity, mark_of
from toolbound.calls.decisions import shown_question
from toolbound.calls.order import Predecessor, standing_after
from toolbound.calls.process import ask_in_advance, process_call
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

_SHOWN = ("id", "tool", "arguments", "reason", "preview", "sources")


class Progress(NamedTuple):
    """How far a call has come."""

    call: CallState
    asked: CallState | None = None  # its own question, if it waits for one
    is_behind: bool = False  # it waits for an earlier write of its turn

    @property
    def waits(self) -> bool:
        return self.is_behind or self.asked is not None

    @property
    def question_id(self) -> str:
        return self.asked.question_id if self.asked else NO_QUESTION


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
        if call and (standing := standing_after(call, "done")) != "waiting":
            return standing
        will_return = await is_paused(previous)
        await self.session.journal.refresh()
        call = await self.find(previous)
        standing = standing_after(call, "done") if call else "failed"
        return "failed" if standing == "waiting" and not will_return else standing

    async def run(
        self, index: int, arguments: Any, standing: Predecessor, answers: Sequence[Answer] = ()
    ) -> Progress:
        """Pass on any answer to the call's question, and take the call as far as it can go."""
        session = self.session
        position = session.journal.seq
        call = await self._propose(index, arguments)
        if answers and not call.finished:
            await self._pass_on(index, call, standing, answers, position)
        awaited = await self._awaited(index) if standing == "waiting" else None
        await direct.process_direct(call, session, standing, awaited)
        asked = (await direct.answer(call, session.journal)).asked
        while standing != "waiting" and not asked and _was_taken_over(call):
            # An identical call of another run has just taken the approval over, so wait for it.
            call = await self._propose(index, arguments)
            await direct.process_direct(call, session, standing)
            asked = (await direct.answer(call, session.journal)).asked
        is_behind = standing == "waiting" and standing_after(call, "done") == "waiting"
        return Progress(call, await self._own(index, call, asked), is_behind)

    async def ask(self, index: int, arguments: Any, standing: Predecessor) -> Progress:
        """Put the call's question, if it has one, and run nothing."""
        call = await self._propose(index, arguments)
        if standing == "failed":
            return Progress(call)
        if call.status in ("waiting", "approved") and not call.child:
            await process_call(call, self.session, standing, "ask")  # things may have changed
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
        if progress.asked and (pending := await shown_question(journal, progress.asked)):
            shown = {field: getattr(pending, field) for field in _SHOWN}
            return shown | {"approvers": list(pending.approvers)}
        tool = self.session.tools.by_name.get(call.tool)
        checked = call.checked or unvalidated(call.raw_arguments, [tool] if tool else [])
        return dict.fromkeys(_SHOWN) | {
            "tool": call.tool,
            "arguments": (await journal.redactor()).arguments(checked),
            "reason": "an earlier write of the same turn waits for a person",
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

    async def _pass_on(
        self,
        index: int,
        call: CallState,
        standing: Predecessor,
        answers: Sequence[Answer],
        position: int,
    ) -> None:
        if call.status == "approved" and not call.child:
            own = [a for a in answers if a.question in (None, NO_QUESTION, call.question_id)]
            if own:
                await stop_if_contradicted(own[-1], call, self.session)
        elif any(answer.question != NO_QUESTION for answer in answers):
            asked = await self._question(index, call, standing)
            if asked and (own := [a for a in answers if a.counts_for(asked, position)]):
                await record_answer(own[-1], asked, self.session)

    async def _question(
        self, index: int, call: CallState, standing: Predecessor
    ) -> CallState | None:
        asked = direct.question_of(call) or await ask_in_advance(call, self.session, standing)
        return await self._own(index, call, asked)

    async def _own(self, index: int, call: CallState, asked: CallState | None) -> CallState | None:
        """Return `asked` unless it is the question of an earlier write of this turn.

        A call shares the question of an identical one from another turn.
        """
        if asked is None or asked.top is call:
            return asked
        earlier = self.previous_write(index)
        while earlier is not None:
            if await self._asked_for(earlier) is asked:
                return None
            earlier = self.previous_write(earlier)
        return asked

    async def _awaited(self, index: int) -> CallState | None:
        """Return the nearest question that holds up this call."""
        earlier = self.previous_write(index)
        while earlier is not None:
            if asked := await self._asked_for(earlier):
                return asked
            earlier = self.previous_write(earlier)
        return None

    async def _asked_for(self, index: int) -> CallState | None:
        call = await self.find(index)
        return (await direct.answer(call, self.session.journal)).asked if call else None
