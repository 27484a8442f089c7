"""Deferred calls as the protocol's tasks. A task's id is its call's, so it outlasts a restart."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import NamedTuple

from mcp.shared.exceptions import MCPError
from mcp.shared.inbound import MCP_NAME_HEADER, decode_header_value
from mcp.types import (
    HEADER_MISMATCH,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    MISSING_REQUIRED_CLIENT_CAPABILITY,
)

from toolbound.calls.decisions import find_call
from toolbound.calls.deferral import give_up
from toolbound.calls.session import RunSession
from toolbound.core.call import CallState
from toolbound.core.errors import NotFound
from toolbound.core.messages import JsonObject
from toolbound.mcp.remote.relay import TASKS, Relay
from toolbound.mcp.serving import replies
from toolbound.mcp.serving.request import Request
from toolbound.runs import direct
from toolbound.toolbox import AsyncToolbox

# Makes the reply for a call that has gone as far as it can.
Reply = Callable[[CallState, RunSession, Relay], Awaitable[JsonObject]]

POLL_MILLISECONDS = 500
KEPT_RELAYS = 1_000  # an older task's result is read from the journal
RELATED = "io.modelcontextprotocol/related-task"

_CANCELLED = "The client has cancelled its task."


class _Task(NamedTuple):
    call: CallState
    session: RunSession
    relay: Relay


class Tasks:
    def __init__(self, toolbox: AsyncToolbox, reply: Reply) -> None:
        self._toolbox, self._reply = toolbox, reply
        self._relays: dict[str, Relay] = {}
        self._cancelled: set[str] = set()

    async def reply(
        self, request: Request, call: CallState, session: RunSession, relay: Relay
    ) -> JsonObject:
        """Answer a client that takes tasks. After a handshake it has asked for one."""
        if request.is_modern and call.status != "deferred":
            return await self._reply(call, session, relay)
        self._relays[call.id] = relay
        if len(self._relays) > KEPT_RELAYS:
            self._relays.pop(oldest := next(iter(self._relays))).hang_up()
            self._cancelled.discard(oldest)
        state = self._state(_Task(call, session, relay), request)
        return {"resultType": "task", **state} if request.is_modern else {"task": state}

    async def get(self, request: Request) -> JsonObject:
        task = await self._find(request)
        state = self._state(task, request)
        if request.is_modern and state["status"] == "completed":
            state["result"] = await self._reply(*task)
        elif request.is_modern and state["status"] == "failed":
            told = (await self._reply(*task))["content"][0]["text"]
            state["error"] = {"code": INTERNAL_ERROR, "message": told}
        elif request.is_modern and state["status"] == "input_required":
            state["inputRequests"] = replies.input_requests(task.relay.questions)
        return state

    async def update(self, request: Request) -> JsonObject:
        task, answers = await self._find(request), request.params.get("inputResponses")
        if isinstance(answers, dict):
            task.relay.answer(answers)
        return {}

    async def result(self, request: Request) -> JsonObject:
        """Wait for a task's end, and put its questions to the user meanwhile."""
        if request.is_modern:
            raise MCPError(METHOD_NOT_FOUND, "Method not found", request.context.method)
        while (task := await self._find(request)).call.status == "deferred":
            await request.ask_all(task.relay, {RELATED: {"taskId": task.call.id}})
            await asyncio.sleep(POLL_MILLISECONDS / 5000)
        reply = await self._reply(*task)
        return reply | {"_meta": reply.get("_meta", {}) | {RELATED: {"taskId": task.call.id}}}

    async def cancel(self, request: Request) -> JsonObject:
        """Stop waiting. The work may go on, so a write's outcome is then unknown."""
        call, session, relay = task = await self._find(request)
        if call.status == "deferred":
            self._cancelled.add(call.id)
            await give_up(session.journal, call, _CANCELLED)
            if following := relay.following:
                following.get_loop().call_soon_threadsafe(following.cancel)
        elif not request.is_modern:
            raise MCPError(INVALID_PARAMS, "This task has ended already.")
        return {} if request.is_modern else self._state(task, request)

    async def _find(self, request: Request) -> _Task:
        if request.is_modern:
            _check_extension(request)
        user, toolbox = request.user, self._toolbox
        try:
            journal, call = await find_call(
                toolbox.store, str(request.params.get("taskId")), None, user
            )
        except NotFound:
            raise MCPError(INVALID_PARAMS, "There is no such task.") from None
        made = call.run.submitted
        if not (call.is_direct and made.agent == toolbox.name and made.user.is_same_user(user)):
            raise MCPError(INVALID_PARAMS, "There is no such task.")
        session, _ = await toolbox.session(user, journal.state.name)
        if call.status == "deferred":  # its result may have come, or its time be up
            await direct.process_direct(call, session)
        return _Task(call, session, self._relays.get(call.id) or Relay(user, None, True))

    def _state(self, task: _Task, request: Request) -> JsonObject:
        call, _, relay = task
        status, note = "completed", ""
        if call.id in self._cancelled:
            status = "cancelled"
        elif call.status == "deferred":
            status = "input_required" if relay.questions else "working"
            note = str(relay.task.get("statusMessage") or "")
        elif not call.outcome or call.outcome.error:
            # The current revision keeps "failed" for errors of the protocol.
            has_broken = relay.task.get("status") == "failed"
            status = "failed" if has_broken or not request.is_modern else "completed"
        unit = "Ms" if request.is_modern else ""
        return {
            "taskId": call.id,
            "status": status,
            **({"statusMessage": note} if note else {}),
            "createdAt": _instant(call.at),
            "lastUpdatedAt": _instant((call.finished or call.deferral or call).at),
            f"ttl{unit}": None,
            f"pollInterval{unit}": POLL_MILLISECONDS,
        }


def _check_extension(request: Request) -> None:
    """Make the two checks of the tasks extension, which the SDK does not know."""
    if not request.takes_tasks:
        needed: JsonObject = {"requiredCapabilities": {"extensions": {TASKS: {}}}}
        raise MCPError(MISSING_REQUIRED_CLIENT_CAPABILITY, "The client takes no tasks.", needed)
    if (http := request.context.request) is not None:
        named = decode_header_value(http.headers.get(MCP_NAME_HEADER))
        if named != request.params.get("taskId"):
            raise MCPError(HEADER_MISMATCH, "The Mcp-Name header is not this task's id.")


def _instant(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")
