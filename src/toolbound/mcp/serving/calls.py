"""One `tools/call`: down the call path, by way of the user where a person must be asked."""

import asyncio
import itertools
import secrets
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from mcp.shared.exceptions import MCPError
from mcp.types import INVALID_PARAMS

from toolbound.calls.decisions import shown_question
from toolbound.calls.session import OnEvent, RunSession
from toolbound.core.call import CallState, call_id_of
from toolbound.core.errors import Code, ConfigurationError
from toolbound.core.events import CallProgress, Event
from toolbound.core.messages import JsonObject
from toolbound.mcp.policy import Policy
from toolbound.mcp.remote.relay import ANSWER_SECONDS, Relay, current_relay
from toolbound.mcp.remote.tool import is_idempotent
from toolbound.mcp.serving import conversations, questions, replies
from toolbound.mcp.serving.request import Request
from toolbound.mcp.serving.tasks import Reply, Tasks
from toolbound.records import checked_name
from toolbound.runs import direct
from toolbound.runs.batch import is_ordered
from toolbound.runs.deliveries import IncomingCall, canonical, propose
from toolbound.runs.proposals import proposal_of
from toolbound.toolbox import AsyncToolbox

CONVERSATION = "toolbound/conversation"  # in a call's `_meta`, from a host that knows its chats
DRAIN_SECONDS = 30.0
MAX_ANSWERS = 10  # looked at in one request


class _Paused(NamedTuple):
    """A call that goes on here while its client takes a server's question to the user."""

    request: Request
    relay: Relay
    work: asyncio.Task[JsonObject]


class Calls:
    def __init__(self, toolbox: AsyncToolbox, policy: Policy) -> None:
        self.tasks = Tasks(toolbox, self._reply)
        self._toolbox, self._policy = toolbox, policy
        self._writes: set[asyncio.Task[None]] = set()
        self._paused: dict[str, _Paused] = {}

    async def drain(self) -> None:
        """Give the writes under way time to end, so that their outcomes are known."""
        for paused in self._paused.values():
            paused.relay.hang_up()
        if self._writes:
            await asyncio.wait(self._writes, timeout=DRAIN_SECONDS)

    async def call_tool(self, request: Request) -> JsonObject:
        reply = partial(self.tasks.reply, request) if request.takes_tasks else self._reply
        return await self.answer(request, request.params["name"], request.arguments, reply)

    async def answer(
        self, request: Request, name: str, arguments: str | JsonObject | None, reply: Reply
    ) -> JsonObject:
        """Make a call, or go on with one, and pass a server's questions on to the user."""
        if request.is_modern and (state := request.params.get("requestState")) is not None:
            _, relay, work = paused = self._resumed(state, request)
        else:
            relay = Relay(request.user, request.elicitation, request.takes_tasks)
            current_relay.set(relay)
            incoming = self._toolbox.incoming(name, arguments, None)
            if not relay.modes:
                return await self._run(request, incoming, relay, reply)
            work = asyncio.create_task(self._run(request, incoming, relay, reply))
            paused = _Paused(request, relay, work)
        try:
            while not work.done():
                await relay.wait(work)
                if request.is_modern and not work.done() and (asked := relay.questions):
                    return _input_required(asked) | {"requestState": self._pause(paused)}
                await request.ask_all(relay)
        except asyncio.CancelledError:
            relay.hang_up()
            work.cancel()
            raise
        if not relay.takes_tasks:
            relay.hang_up()
        return work.result()

    def _pause(self, paused: _Paused) -> str:
        state = secrets.token_urlsafe(24)
        self._paused[state] = paused
        asyncio.get_running_loop().call_later(2 * ANSWER_SECONDS, self._paused.pop, state, None)
        return state

    def _resumed(self, state: str, request: Request) -> _Paused:
        paused = self._paused.get(state)
        if not paused or not paused.request.is_repeated_by(request):
            raise MCPError(INVALID_PARAMS, "This requestState is used up, or is another call's.")
        del self._paused[state]
        paused.request.context = request.context  # where its progress goes from now on
        paused.relay.answer(request.params.get("inputResponses") or {})
        return paused

    async def _run(
        self, request: Request, incoming: IncomingCall, relay: Relay, reply: Reply
    ) -> JsonObject:
        session, is_placed = await self._toolbox.session(
            request.user, await self._conversation(request), on_event=_reporter(request)
        )
        session.caller.repeats_harmlessly = is_idempotent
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
            if (answer := answers.get(pending.id)) is None:
                question = await questions.question(asked, pending, session)
                if request.is_modern:
                    return _input_required({pending.id: question})
                answer = await request.ask(question)
            if not await questions.record_answer(asked, pending.id, answer, session):
                break
        outcome = call.outcome
        if outcome and outcome.error and outcome.error.code == Code.UNKNOWN_TOOL:
            raise MCPError(INVALID_PARAMS, outcome.error.message)
        # Two requests can bring the answer to one question, and only one has the effect.
        is_anothers = call is answered and call.id not in session.caller.claimed_writes
        if is_anothers and outcome and outcome.applied == "yes" and not outcome.error:
            return replies.repeated_result(call.id, outcome)
        # Only now, because a result takes the notices along, and a question would lose them.
        return await reply(call, session, relay)

    async def _reply(self, call: CallState, session: RunSession, relay: Relay) -> JsonObject:
        result = await self._toolbox.result_of(call, session)
        tool, is_marked = session.tools.by_name.get(call.tool), self._policy.mark_untrusted
        if result.ok and tool and replies.is_passed_on(tool, is_marked):
            return replies.passed_on(result, call, tool, relay.results.get(call.id))
        return replies.call_result(result, is_marked)

    def _may_ask(self, request: Request, approvers: Collection[str]) -> bool:
        """Tell whether the client's user may be asked. They are never a second person."""
        return "form" in (request.elicitation or ()) and self._policy.elicits and not approvers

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
            return await conversations.current(
                self._toolbox, request.user, self._policy.forget_after
            )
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


def _input_required(asked: dict[str, JsonObject]) -> JsonObject:
    return {"resultType": "input_required", "inputRequests": replies.input_requests(asked)}
