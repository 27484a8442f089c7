"""One `tools/call`: down the call path, by way of the user where a person must be asked."""

import asyncio
import itertools
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from mcp.shared.exceptions import MCPError
from mcp.types import INVALID_PARAMS

from toolbound.calls.decisions import Decision, record_decision, shown_question
from toolbound.calls.session import OnEvent, RunSession
from toolbound.core.call import CallState, call_id_of
from toolbound.core.errors import AlreadyDecided, Code, ConfigurationError
from toolbound.core.events import CallProgress, Event
from toolbound.core.messages import JsonObject
from toolbound.mcp import memory, replies
from toolbound.mcp.policy import Policy
from toolbound.mcp.request import Request
from toolbound.records import checked_name
from toolbound.runs import direct
from toolbound.runs.batch import is_ordered
from toolbound.runs.deliveries import IncomingCall, canonical, propose
from toolbound.runs.proposals import proposal_of
from toolbound.toolbox import AsyncToolbox

CONVERSATION = "toolbound/conversation"  # in a call's `_meta`, from a host that knows its chats
DRAIN_SECONDS = 30.0
MAX_ANSWERS = 10  # looked at in one request


class Calls:
    def __init__(self, toolbox: AsyncToolbox, policy: Policy) -> None:
        self._toolbox, self._policy = toolbox, policy
        self._writes: set[asyncio.Task[None]] = set()

    async def drain(self) -> None:
        """Give the writes under way time to end, so that their outcomes are known."""
        if self._writes:
            await asyncio.wait(self._writes, timeout=DRAIN_SECONDS)

    async def answer(self, request: Request) -> JsonObject:
        toolbox, conversation = self._toolbox, await self._conversation(request)
        incoming = toolbox.incoming(request.params["name"], request.arguments, None)
        session, is_placed = await toolbox.session(
            request.user, conversation, on_event=_reporter(request)
        )
        # An answer counts only under the id of a question on this very call, so there is no
        # state for a client to hold or to alter.
        given = request.params.get("inputResponses") if request.is_modern else None
        answers = given if isinstance(given, dict) else {}
        call = await _answered_call(incoming, answers, session)
        answered = call
        while True:
            if call is None or (call.outcome and call.outcome.waits_for):
                (call,) = await propose([incoming], session, is_placed)
            tool = session.tools.by_name.get(call.tool)
            approvers = tool.options.approvers if tool else ()
            session.caller.can_ask = self._may_ask(request, approvers)
            await self._process(call, session)
            asked = (await direct.answer(call, session.journal)).asked
            pending = await shown_question(session.journal, asked) if asked else None
            if not (asked and pending and self._may_ask(request, pending.approvers)):
                break
            if "budget" in pending.questions:  # that is never the user's own to decide
                break
            message, form = replies.question(pending)
            question = {"message": message, "requestedSchema": form}
            answer: Any
            if not request.is_modern:
                answer = await request.ask(question)
            elif (answer := answers.get(pending.id)) is None:
                asking = {"method": "elicitation/create", "params": {"mode": "form", **question}}
                return {"resultType": "input_required", "inputRequests": {pending.id: asking}}
            if not await _decide(asked, pending.id, answer, session):
                break
        if call.outcome and (error := call.outcome.error) and error.code == Code.UNKNOWN_TOOL:
            raise MCPError(INVALID_PARAMS, error.message)
        outcome = call.outcome
        # Two requests can bring the answer to one question, and only one has the effect.
        is_anothers = call is answered and call.id not in session.caller.claimed_writes
        if is_anothers and outcome and outcome.applied == "yes" and not outcome.error:
            return replies.repeated_result(call.id, outcome)
        # Only now, because a result takes the notices along, and a question would lose them.
        result = await toolbox.result_of(call, session)
        return replies.call_result(result, self._policy.mark_untrusted)

    def _may_ask(self, request: Request, approvers: Collection[str]) -> bool:
        """Tell whether the client's user may be asked. They are never a second person."""
        return request.shows_forms and self._policy.elicits and not approvers

    async def _process(self, call: CallState, session: RunSession) -> None:
        if not is_ordered(call.tool, session.tools):
            await direct.process_direct(call, session)
            return
        # A write is left to finish: stopped halfway, nobody would know what became of it.
        task = asyncio.create_task(direct.process_direct(call, session))
        self._writes.add(task)
        task.add_done_callback(self._writes.discard)
        await asyncio.shield(task)

    async def _conversation(self, request: Request) -> str | None:
        if (chat := request.meta.get(CONVERSATION)) is None:
            return await memory.current(self._toolbox, request.user, self._policy.forget_after)
        try:
            return checked_name(CONVERSATION, f"mcp:{chat}")
        except ConfigurationError as error:
            raise MCPError(INVALID_PARAMS, str(error)) from None


async def _answered_call(
    incoming: IncomingCall, answers: JsonObject, session: RunSession
) -> CallState | None:
    """Return the call that a request brings answers for, so that it goes on as that same call."""
    for question_id in itertools.islice(filter(str.isprintable, answers), MAX_ANSWERS):
        asked = await session.journal.find_call(call_id_of(question_id))
        call = asked.top if asked and asked.question else None
        if call and call.is_direct and call.run.scope == session.run.scope:
            meant = proposal_of(incoming.call, session.tools)
            name, arguments = (
                meant.tool or incoming.call.name,
                meant.arguments or incoming.call.arguments,
            )
            if (call.tool, canonical(call.raw_arguments)) == (name, canonical(arguments)):
                return call
    return None


async def _decide(asked: CallState, question_id: str, answer: Any, session: RunSession) -> bool:
    """Record the user's answer. Return False if it is none, and the call still waits."""
    match answer:
        case {"action": "accept", "content": {"remember": True}}:
            decision = Decision(True, session.user, remember=True)
        case {"action": "accept" | "decline" as action}:
            decision = Decision(action == "accept", session.user)
        case _:
            return False
    with suppress(AlreadyDecided):
        await record_decision(session.store, session.journal, asked, question_id, decision, None)
    return True


def _reporter(request: Request) -> OnEvent | None:
    token, wants_logs = request.meta.get("progressToken"), request.peer.wants_logs
    last: float | None = None

    async def report(event: Event) -> None:
        nonlocal last
        if not isinstance(event, CallProgress):
            return
        if wants_logs and event.message:
            await request.log(event.tool, event.message)
        if token is not None:
            # The protocol wants a number that rises with every notice.
            rises = event.done is not None and (last is None or event.done > last)
            last = event.done if rises else (last or 0) + (0.001 if event.total else 1)
            await request.context.session.report_progress(
                last or 0, event.total or None, event.message or None
            )

    return report if wants_logs or token is not None else None
